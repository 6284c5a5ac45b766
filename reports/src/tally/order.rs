//! Feeds the sequential tests in the order in which operations were due, which no outcome can influence.
//! The order of completion would hide slow failures behind quick successes.
//!
//! A batch has no such order. It chooses its own, drops a host that failed, and runs tasks that differ in what they
//! risk, so no first part of it is a fair sample. It enters whole, at its end, and so do the hosts of one seed.

use std::collections::BTreeMap;

use crate::gate::{Limit, Unit};
use crate::history::VariantHeader;
use crate::stats::ALPHA;
use crate::stats::rate::Cluster;
use crate::stats::sequential::Sequential;

#[derive(Default)]
pub(super) struct InOrder {
    /// One for each rate limit, with its class.
    pub tests: Vec<(Option<String>, Sequential)>,
    takes_operations: bool,
    next: u64,
    /// The operations that are ahead of their turn.
    waiting: BTreeMap<u64, Trial>,
}

enum Trial {
    Success,
    Failure(String),
    LeftOut,
}

impl InOrder {
    pub fn new(variant: &VariantHeader, seeds: u64) -> Self {
        let (gate, is_by_operation) = (&variant.gate, variant.gate.unit == Unit::Operation);
        // For a single look, the test of a fixed size is the sharper one.
        let looks_once = variant.is_batch() && is_by_operation && seeds == 1;
        let tests = gate.limits.iter().filter_map(|limit| match limit {
            Limit::Rate { max, class } if gate.stop_early && !looks_once => {
                Some((class.clone().map(String::from), Sequential::new(*max, ALPHA)))
            }
            _ => None,
        });
        Self {
            tests: tests.collect(),
            takes_operations: is_by_operation && !variant.is_batch(),
            ..Self::default()
        }
    }

    pub fn restart(&mut self) {
        self.next = 0;
        self.waiting.clear();
    }

    pub fn add_operation(&mut self, op: u64, class: Option<&str>) {
        self.queue(op, || class.map_or(Trial::Success, |class| Trial::Failure(class.to_owned())));
    }

    /// For an operation that counts neither way, so that the later ones do not wait for it.
    pub fn skip(&mut self, op: u64) {
        self.queue(op, || Trial::LeftOut);
    }

    fn queue(&mut self, op: u64, trial: impl FnOnce() -> Trial) {
        if !self.takes_operations || self.tests.iter().all(|(_, test)| test.verdict.is_some()) {
            return;
        }
        self.waiting.insert(op, trial());
        while let Some(trial) = self.waiting.remove(&self.next) {
            self.next += 1;
            match trial {
                Trial::Success => self.add_trial(|_| false),
                Trial::Failure(class) => self.add_trial(|wanted| wanted.is_none_or(|wanted| wanted == class)),
                Trial::LeftOut => {}
            }
        }
    }

    /// Takes a finished seed, unless its operations have come one by one. `trials` counts those of a class, or all.
    pub fn add_seed(&mut self, trials: impl Fn(Option<&str>) -> Cluster) {
        for (class, test) in self.tests.iter_mut().filter(|_| !self.takes_operations) {
            let Cluster { failures, operations } = trials(class.as_deref());
            test.add_all(failures, operations);
        }
    }

    /// `failed` says whether the trial had a failure of the given class, or of any.
    fn add_trial(&mut self, failed: impl Fn(Option<&str>) -> bool) {
        self.tests.iter_mut().for_each(|(class, test)| test.add(failed(class.as_deref())));
    }
}
