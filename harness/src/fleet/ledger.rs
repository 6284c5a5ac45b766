//! What the simulated hosts have executed, and what is still open on them. It catches the retry that succeeds by
//! doing the work twice.

use std::collections::{BTreeMap, HashMap};

use flakeline_faults::draw::digest;
use flakeline_faults::engine::{Host, Step};
use flakeline_reports::history::{Event, millis};
use flakeline_reports::text::one_line;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cell::Setting;

/// Different commands that one operation may run and still be checked for duplicates.
const MOST_COMMANDS: usize = 100_000;

pub struct Ledger {
    setting: &'static Setting,
    /// How many of its latest operations a host remembers.
    memory: usize,
    books: Vec<Mutex<Book>>,
    /// The hosts that get no operations, and so work for those of other hosts.
    backends: Vec<usize>,
}

#[derive(Default)]
struct Book {
    /// Executions by the operation number that the request carried.
    numbered: BTreeMap<u64, u32>,
    /// Executions by command, since the host's last operation ended.
    commands: HashMap<u64, u32>,
    /// The host's own limits that turned a client away since then.
    limits_hit: Vec<&'static str>,
    /// What is open, and when it ends of its own accord.
    open: BTreeMap<u64, (String, Option<Instant>)>,
    opened: u64,
}

/// What the ledger knows of one operation.
#[derive(Default)]
pub struct Entry {
    pub executed: u32,
    pub limits_hit: Vec<&'static str>,
}

impl Ledger {
    pub(super) fn new(setting: &'static Setting, hosts: usize) -> Self {
        let memory =
            if setting.plan.client.is_batch() { 4096 } else { 8 * setting.plan.load.per_host as usize };
        let backends = setting
            .plan
            .hosts()
            .enumerate()
            .filter(|(_, (_, group))| !group.is_target)
            .map(|(host, _)| host)
            .collect();
        Self { setting, memory, backends, books: (0..hosts).map(|_| Mutex::default()).collect() }
    }

    /// Notes work that names its operation.
    pub(super) fn execute_numbered(&self, host: &Host, op: u64, action: &str) {
        host.tell(Step::Executed);
        let mut book = self.books[host.index()].lock();
        let times = book.numbered.entry(op).or_default();
        *times += 1;
        if *times == 2 {
            self.duplicate(host, &format!("operation {op} ({action})"));
        }
        if book.numbered.len() > self.memory {
            book.numbered.pop_first();
        }
    }

    /// Notes a command. Unless it holds `op=N`, it belongs to the host's current operation.
    pub(super) fn execute(&self, host: &Host, command: &str) {
        let words = command.split(|c: char| !c.is_ascii_alphanumeric() && c != '=');
        if let Some(op) =
            words.filter_map(|word| word.strip_prefix("op=")).find_map(|number| number.parse().ok())
        {
            return self.execute_numbered(host, op, "a command");
        }
        host.tell(Step::Executed);
        let mut book = self.books[host.index()].lock();
        // Without a number, work can be told apart only where one operation runs at a time.
        let is_attributable = self.setting.plan.load.per_host == 1 && !host.spec().is_backend;
        if is_attributable && book.commands.len() < MOST_COMMANDS {
            let times = book.commands.entry(digest(command)).or_default();
            *times += 1;
            if *times == 2 {
                self.duplicate(host, &format!("`{}`", one_line(command, 80)));
            }
        }
    }

    pub fn duplicate(&self, host: &Host, work: &str) {
        let at_ms = millis(host.engine().now());
        self.setting.recorder.record(&Event::Duplicate {
            host: host.spec().name.as_str().into(),
            work: work.into(),
            at_ms,
        });
    }

    /// Makes the host's setting `limit` a cause of what happens to its current operation.
    pub(super) fn hit_limit(&self, host: &Host, limit: &'static str) {
        let limits = &mut self.books[host.index()].lock().limits_hit;
        if !limits.contains(&limit) {
            limits.push(limit);
        }
    }

    pub fn close_operation(&self, host: usize, op: u64) -> Entry {
        let behind = self
            .backends
            .iter()
            .filter_map(|&backend| self.books[backend].lock().numbered.get(&op).copied())
            .max();
        let mut book = self.books[host].lock();
        let most_repeated = book.commands.drain().map(|(_, times)| times).max();
        let executed = book.numbered.get(&op).copied().max(most_repeated).max(behind).unwrap_or(0);
        // With several operations in flight, a limit may be behind the failure of any of them.
        let limits_hit = if self.setting.plan.load.per_host == 1 {
            std::mem::take(&mut book.limits_hit)
        } else {
            book.limits_hit.clone()
        };
        Entry { executed, limits_hit }
    }

    /// Notes something that is an orphan unless it is closed, or `ends`, before the run does.
    pub(super) fn open(&self, host: &Host, what: String, ends: Option<Instant>) -> u64 {
        let book = &mut *self.books[host.index()].lock();
        book.opened += 1;
        book.open.insert(book.opened, (what, ends));
        book.opened
    }

    pub(super) fn describe(&self, host: &Host, item: u64, what: String) {
        self.books[host.index()].lock().open.entry(item).and_modify(|(old, _)| *old = what);
    }

    pub(super) fn close(&self, host: &Host, item: u64) {
        self.books[host.index()].lock().open.remove(&item);
    }

    pub fn record_orphans(&self) {
        for ((name, _), book) in self.setting.plan.hosts().zip(&self.books) {
            for (what, _) in
                book.lock().open.values().filter(|(_, ends)| ends.is_none_or(|ends| Instant::now() < ends))
            {
                self.setting.recorder.record(&Event::Orphan { host: name.into(), what: what.into() });
            }
        }
    }
}
