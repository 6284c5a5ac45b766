//! What a history comes to. Serialized, this is `report.json`.

mod by_test;

use std::collections::BTreeMap;

use serde::Serialize;

pub use self::by_test::{FailingTest, Tests};
use crate::compare::Row;
use crate::gate::{Unit, Verdict};
use crate::history::{Mode, Shard, StrayKind, Usage};
use crate::tally::{EndpointReport, Message, RequestReport};

pub const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub version: u32,
    pub scenario: String,
    pub about: String,
    pub seed: u64,
    pub repeat: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    pub mode: Mode,
    pub mode_reason: String,
    pub command: String,
    pub started: String,
    pub complete: bool,
    pub verdict: Verdict,
    /// What went wrong in the harness itself.
    pub troubles: Vec<String>,
    pub variants: Vec<VariantReport>,
    /// Each later variant against the first, where their faults are the same. They do not bear on the verdict.
    pub comparisons: Vec<Row>,
}

#[derive(Clone, Debug, Serialize)]
pub struct VariantReport {
    pub name: String,
    pub verdict: Verdict,
    pub expect: Option<Verdict>,
    /// What the variant contributes to the run's verdict, once `expect` is taken into account.
    pub outcome: Verdict,
    pub complete: bool,
    pub stopped_early: bool,
    /// The result in one sentence.
    pub summary: String,
    pub hosts: u64,
    pub operations: u64,
    pub failures: u64,
    pub rate: Rate,
    /// The share of hosts with any failure: the rate per deployment, where operations are its steps.
    pub host_rate: HostRate,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boost: Option<crate::judge::boost::BoostReport>,
    pub capacity: Capacity,
    pub classes: BTreeMap<String, u64>,
    /// Successes that came with a warning, by its class.
    pub warnings: BTreeMap<String, u64>,
    pub unexplained: u64,
    pub duplicates: u64,
    pub orphans: u64,
    pub strays: u64,
    pub failed_but_applied: u64,
    pub faults: Vec<FaultReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<EndpointReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<RequestReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dialled: Vec<crate::history::Dialled>,
    pub gates: Vec<Check>,
    /// Why the evidence cannot support a pass.
    pub doubts: Vec<String>,
    /// What else bears on the figures.
    pub notes: Vec<String>,
    pub latency: Vec<Quantile>,
    pub connections_per_operation: f64,
    pub lookups_per_operation: f64,
    pub recovery_ms: Option<f64>,
    pub operations_per_second: f64,
    pub ready_ms: f64,
    pub elapsed_ms: f64,
    pub usage: Usage,
    pub client_versions: BTreeMap<String, String>,
    pub tasks: Vec<TaskReport>,
    pub messages: Vec<Message>,
    /// Set if the client is a test suite.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tests: Option<Tests>,
    pub unanswered: Vec<crate::history::Unanswered>,
    pub stray_targets: Vec<Stray>,
    pub duplicate_examples: Vec<String>,
    pub orphan_examples: Vec<String>,
    /// Hosts that had operations and never saw any traffic, up to 200 of them.
    pub never_contacted: Vec<String>,
}

/// With a two-sided 95% interval.
#[derive(Clone, Debug, Serialize)]
pub struct Rate {
    pub estimate: f64,
    pub lower: f64,
    pub upper: f64,
    pub method: &'static str,
    pub unit: Unit,
    #[serde(flatten)]
    pub clusters: Option<Clusters>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Clusters {
    pub clusters: u64,
    pub affected: u64,
    pub affected_upper: f64,
    pub design_effect: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct HostRate {
    pub hosts: u64,
    pub affected: u64,
    pub estimate: f64,
    pub lower: f64,
    pub upper: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct FaultReport {
    pub name: String,
    pub kind: String,
    pub opportunities: u64,
    pub fired: u64,
    /// Operations, not firings: one operation may meet a fault several times.
    pub survived: u64,
    pub failed: u64,
    pub classes: BTreeMap<String, u64>,
}

/// One limit of the gate, judged.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub key: String,
    pub limit: String,
    pub verdict: Verdict,
    pub detail: String,
    /// About how many more operations an inconclusive check needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more_operations: Option<u64>,
}

/// Unset values fall among the failures, or have no limit.
#[derive(Clone, Debug, Serialize)]
pub struct Quantile {
    pub quantile: f64,
    pub estimate_ms: Option<f64>,
    pub lower_ms: Option<f64>,
    pub upper_ms: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TaskReport {
    pub name: String,
    pub operations: u64,
    pub failures: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Stray {
    pub kind: StrayKind,
    pub target: String,
    pub count: u64,
}

/// What the measured rate means for a run of a given size.
#[derive(Clone, Debug, Serialize)]
pub struct Capacity {
    pub hosts: u64,
    pub tasks: u64,
    /// The chance that such a run sees any failure, with a 95% interval.
    pub risk: f64,
    pub risk_lower: f64,
    pub risk_upper: f64,
    /// The run is larger than the one that was measured.
    pub risk_is_extrapolated: bool,
    pub target: f64,
    /// The most hosts whose risk stays under the target, with 95% confidence. Unknown under fleet-wide faults.
    pub largest_fleet: Option<u64>,
    pub largest_fleet_is_extrapolated: bool,
    /// What was counted to get it.
    pub unit: Unit,
}
