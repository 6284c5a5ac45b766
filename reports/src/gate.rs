//! What a run must achieve.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::class::Class;

/// Ordered from best to worst, so that `max` combines verdicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Inconclusive,
    Fail,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::Inconclusive => "inconclusive",
            Self::Fail => "fail",
        })
    }
}

/// The largest thing whose operations share their luck.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    #[default]
    Operation,
    Host,
    Run,
}

impl Unit {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Operation => "operation",
            Self::Host => "host",
            Self::Run => "run",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    pub limits: Vec<Limit>,
    pub unit: Unit,
    pub stop_early: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// Of all failures, or of those of one class.
    Rate {
        max: f64,
        class: Option<Class>,
    },
    Count {
        max: u64,
        of: Count,
    },
    ClassCount {
        max: u64,
        class: Class,
    },
    Latency {
        max_ms: f64,
        quantile: f64,
    },
    Recovery {
        max_ms: f64,
    },
    PerOperation {
        max: f64,
        of: Traffic,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Count {
    Failures,
    Unexplained,
    Duplicates,
    Orphans,
    Strays,
    FailedButApplied,
    Warnings,
}

impl Count {
    pub const ALL: [Self; 7] = [
        Self::Failures,
        Self::Unexplained,
        Self::Duplicates,
        Self::Orphans,
        Self::Strays,
        Self::FailedButApplied,
        Self::Warnings,
    ];

    pub const fn key(self) -> &'static str {
        match self {
            Self::Failures => "max_failures",
            Self::Unexplained => "max_unexplained",
            Self::Duplicates => "max_duplicates",
            Self::Orphans => "max_orphans",
            Self::Strays => "max_strays",
            Self::FailedButApplied => "max_failed_but_applied",
            Self::Warnings => "max_warnings",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Traffic {
    Connections,
    Lookups,
}

impl Traffic {
    pub const fn key(self) -> &'static str {
        match self {
            Self::Connections => "max_connections_per_operation",
            Self::Lookups => "max_lookups_per_operation",
        }
    }
}

impl Limit {
    /// The limit's key in a scenario's `[gate]`.
    pub fn key(&self) -> String {
        match self {
            Self::Rate { class: None, .. } => "max_failure_rate".to_owned(),
            Self::Rate { class: Some(class), .. } => format!("max_class_rate.{class}"),
            Self::Count { of, .. } => of.key().to_owned(),
            Self::ClassCount { class, .. } => format!("max_class_failures.{class}"),
            Self::Latency { quantile, .. } => format!("max_latency.{}", crate::text::quantile(*quantile)),
            Self::Recovery { .. } => "max_recovery".to_owned(),
            Self::PerOperation { of, .. } => of.key().to_owned(),
        }
    }
}
