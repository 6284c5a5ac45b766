//! Gathers the weighted operations of a boosted variant, and says when there are enough.

use std::collections::BTreeMap;

use crate::history::{Operation, VariantHeader, Weighing};
use crate::stats::importance::{Estimate, Group, LEAST_EFFECTIVE_FAILURES, Weighted};

/// In memories. Neighbouring groups then share few of their draws.
const GROUP_LENGTH: u64 = 4;
/// A weight that covers more faults than this is nearly always far too small, and now and then far too large.
const MOST_EXPECTED_FAULTS: f64 = 8.0;
const NEGLIGIBLE: f64 = 0.02;
/// After this many operations, their effective failures show whether further seeds could be enough.
const FAIR_TRIAL: u64 = 2000;

pub struct Weights {
    weighing: Weighing,
    hosts: u64,
    closed: Weighted,
    /// By host, or under one name for the whole fleet.
    open: BTreeMap<String, Group>,
    operations: u64,
    failures: u64,
    overlong_failures: u64,
    has_dropped_host: bool,
    /// The part that was to stand for a long batch is complete, and later operations do not count.
    pub has_sample: bool,
}

/// Why the weights cannot be trusted, however many there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    DroppedHosts,
    OverlongFailures,
}

impl Weights {
    pub(super) fn new(header: &VariantHeader) -> Self {
        let has_open_count = header.is_batch() && header.weighing.memory == Weighing::ALL;
        Self {
            weighing: header.weighing,
            hosts: header.hosts.max(1),
            closed: if has_open_count { Weighted::with_open_count() } else { Weighted::default() },
            open: BTreeMap::new(),
            operations: 0,
            failures: 0,
            overlong_failures: 0,
            has_dropped_host: false,
            has_sample: false,
        }
    }

    /// `is_uniform` says that all operations so far have been the same task.
    pub(super) fn add(&mut self, operation: &Operation<'_>, is_uniform: bool) {
        if self.has_sample {
            return;
        }
        self.operations += 1;
        operation.weight.inspect(|&weight| self.weigh(operation, weight));
        // Within a round, the quick failures come first.
        let may_stop = is_uniform && self.operations.is_multiple_of(self.hosts);
        self.has_sample = self.weighing.sample.is_some_and(|least| may_stop && self.operations >= least)
            && (operation.weight.is_none() || self.estimate().interval.is_some());
    }

    fn weigh(&mut self, operation: &Operation<'_>, weight: f64) {
        let is_overlong =
            operation.boosted_faults.is_some_and(|(expected, _)| expected > MOST_EXPECTED_FAULTS);
        self.failures += u64::from(!operation.ok);
        self.overlong_failures += u64::from(!operation.ok && is_overlong);
        self.has_dropped_host |= operation.drops_host;
        if self.weighing.memory == 0 {
            return self.closed.add(weight, !operation.ok);
        }
        let name = if self.weighing.is_fleet_wide { "" } else { &*operation.host };
        let group = self.open.entry(name.to_owned()).or_default();
        group.add(weight, !operation.ok);
        if group.operations >= GROUP_LENGTH * (u64::from(self.weighing.memory) + 1) {
            self.open.remove(name).into_iter().for_each(|group| self.closed.add_group(group));
        }
    }

    pub(super) fn end_seed(&mut self) {
        std::mem::take(&mut self.open).into_values().for_each(|group| self.closed.add_group(group));
    }

    pub fn flaw(&self) -> Option<Flaw> {
        if self.has_dropped_host && self.weighing.memory != Weighing::ALL {
            return Some(Flaw::DroppedHosts);
        }
        (self.overlong_failures as f64 > NEGLIGIBLE * self.failures as f64).then_some(Flaw::OverlongFailures)
    }

    pub fn estimate(&self) -> Estimate {
        let mut all = self.closed;
        self.open.values().for_each(|&group| all.add_group(group));
        let estimate = all.estimate();
        Estimate { interval: estimate.interval.filter(|_| self.flaw().is_none()), ..estimate }
    }

    /// Whether another seed, after so many, can help.
    pub fn wants_more(&self, seeds: u64) -> bool {
        let found = self.estimate();
        let attainable = found.effective_failures * Weighing::MOST_SEEDS as f64 / seeds.max(1) as f64;
        self.weighing.seeks_interval
            && found.effective_failures < LEAST_EFFECTIVE_FAILURES
            && self.flaw().is_none()
            && seeds < Weighing::MOST_SEEDS
            && (self.operations < FAIR_TRIAL || attainable >= LEAST_EFFECTIVE_FAILURES)
    }
}
