//! The counts of each test of a suite, over all seeds.

use std::collections::{BTreeMap, BTreeSet};

use crate::history::{Operation, Stage};

#[derive(Default)]
pub struct TestTally {
    pub runs: u64,
    pub failures: u64,
    pub classes: BTreeMap<String, u64>,
    pub causes: BTreeMap<String, u64>,
    pub stages: BTreeSet<Stage>,
    /// Failures with no cause.
    pub unexplained: u64,
    /// Those of them that no fault was near.
    pub undisturbed: u64,
    /// The rules that were near the others.
    pub near: BTreeSet<String>,
    /// The seed, the number and the message of its first failure.
    pub first: Option<(u64, u64, String)>,
}

/// By name.
#[derive(Default)]
pub struct TestTallies(pub BTreeMap<String, TestTally>);

impl TestTallies {
    pub(super) fn add(&mut self, operation: &Operation<'_>, seed: u64) {
        let Some(test) = &operation.test else { return };
        let tally = self.0.entry(operation.task.clone().unwrap_or_default()).or_default();
        tally.runs += 1;
        if operation.ok {
            return;
        }
        tally.failures += 1;
        tally.stages.insert(test.stage);
        *tally.classes.entry(operation.class_name().to_owned()).or_default() += 1;
        operation.causes.iter().for_each(|cause| *tally.causes.entry(cause.clone()).or_default() += 1);
        if operation.causes.is_empty() {
            tally.unexplained += 1;
            tally.undisturbed += u64::from(test.near.is_empty());
            tally.near.extend(test.near.iter().cloned());
        }
        tally.first.get_or_insert_with(|| (seed, operation.op, operation.error.clone().unwrap_or_default()));
    }
}
