//! The `tests` of a variant in `report.json`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::history::Stage;

/// Each test that failed is in one of the lists, the most frequent failure first.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Tests {
    /// How many different tests ran.
    pub total: u64,
    pub only_under_faults: Vec<FailingTest>,
    pub also_without_faults: Vec<FailingTest>,
    /// The run does not show whether these need a fault to fail.
    pub undecided: Vec<FailingTest>,
}

#[derive(Clone, Debug, Serialize)]
pub struct FailingTest {
    pub name: String,
    pub runs: u64,
    pub failures: u64,
    /// With a two-sided 95% interval.
    pub rate: f64,
    pub lower: f64,
    pub upper: f64,
    pub classes: BTreeMap<String, u64>,
    /// How many of its failures each rule or limit is a cause of.
    pub causes: BTreeMap<String, u64>,
    pub unexplained: u64,
    /// The rules that fired near its unexplained failures.
    pub near: BTreeSet<String>,
    pub stages: BTreeSet<Stage>,
    /// Of its first failure.
    pub seed: u64,
    pub op: u64,
    pub error: String,
}
