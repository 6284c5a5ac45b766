//! What the simulated hosts have executed. It catches the retry that succeeds by doing the work twice.

use std::collections::BTreeMap;

use flakeline_faults::engine::Host;
use flakeline_reports::history::{Event, millis};
use parking_lot::Mutex;

use crate::cell::Setting;

pub struct Ledger {
    setting: &'static Setting,
    /// How many of its latest operations a host remembers.
    memory: usize,
    books: Vec<Mutex<Book>>,
}

#[derive(Default)]
struct Book {
    /// Executions by the operation number that the request carried.
    numbered: BTreeMap<u64, u32>,
}

impl Ledger {
    pub(super) fn new(setting: &'static Setting, hosts: usize) -> Self {
        let memory =
            if setting.plan.client.is_batch() { 4096 } else { 8 * setting.plan.load.per_host as usize };
        Self { setting, memory, books: (0..hosts).map(|_| Mutex::default()).collect() }
    }

    /// Notes work that names its operation.
    pub(super) fn execute_numbered(&self, host: &Host, op: u64) {
        let mut book = self.books[host.index()].lock();
        let times = book.numbered.entry(op).or_default();
        *times += 1;
        if *times == 2 {
            self.duplicate(host, &format!("operation {op}"));
        }
        if book.numbered.len() > self.memory {
            book.numbered.pop_first();
        }
    }

    fn duplicate(&self, host: &Host, work: &str) {
        let at_ms = millis(host.engine().now());
        self.setting.recorder.record(&Event::Duplicate {
            host: host.spec().name.as_str().into(),
            work: work.into(),
            at_ms,
        });
    }

    /// How often the host executed the operation.
    pub fn executed(&self, host: usize, op: u64) -> u32 {
        self.books[host].lock().numbered.get(&op).copied().unwrap_or(0)
    }
}
