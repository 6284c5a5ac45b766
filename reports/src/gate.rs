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

/// What counts as independent: the operations within one may fail together.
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

/// An enum whose variants each have a key in `[gate]`, and a description of it for editors.
macro_rules! figures {
    ($name:ident { $($variant:ident => $key:literal, $about:literal;)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name {
            $(#[doc = $about] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub const fn key(self) -> &'static str {
                match self {
                    $(Self::$variant => $key,)*
                }
            }

            pub const fn about(self) -> &'static str {
                match self {
                    $(Self::$variant => $about,)*
                }
            }
        }
    };
}

figures!(Count {
    Failures => "max_failures", "A plain count of failures.";
    Unexplained => "max_unexplained", "Failures that no injected fault explains.";
    Duplicates => "max_duplicates", "Work that a host executed twice.";
    Orphans => "max_orphans", "Work or sessions left open on a host.";
    Strays => "max_strays", "Look-ups and connections aimed outside the fleet.";
    FailedButApplied => "max_failed_but_applied", "Operations that were reported as failed, though the host acted.";
    Warnings => "max_warnings", "Successes that came with a warning.";
    Survivals => "max_survivals", "Successes that a fault touched, for a fault that a client must notice.";
});

figures!(Traffic {
    Connections => "max_connections_per_operation", "The mean number of connections.";
    Lookups => "max_lookups_per_operation", "The mean number of look-ups.";
});

/// What must be there to see the figure that a limit is about. Without it, the limit tests nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Witness {
    /// The outcomes and connections that every run records.
    Run,
    /// A host's record of the operations that it executed.
    Ledger,
    SimulatedHost,
    /// A view of everything that the client looks up and dials.
    Network,
    /// A client that reports warnings, or patterns that find them.
    Warnings,
}

impl Count {
    /// Whether an operation adds at most one to it.
    pub fn counts_operations(self) -> bool {
        match self {
            Self::Failures
            | Self::Unexplained
            | Self::FailedButApplied
            | Self::Warnings
            | Self::Survivals => true,
            Self::Duplicates | Self::Orphans | Self::Strays => false,
        }
    }
}

impl Limit {
    pub const FAILURE_RATE: &str = "max_failure_rate";
    pub const CLASS_RATE: &str = "max_class_rate";
    pub const CLASS_FAILURES: &str = "max_class_failures";
    pub const LATENCY: &str = "max_latency";
    pub const RECOVERY: &str = "max_recovery";

    /// The limit's key in a scenario's `[gate]`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Rate { class: None, .. } => Self::FAILURE_RATE,
            Self::Rate { class: Some(_), .. } => Self::CLASS_RATE,
            Self::Count { of, .. } => of.key(),
            Self::ClassCount { .. } => Self::CLASS_FAILURES,
            Self::Latency { .. } => Self::LATENCY,
            Self::Recovery { .. } => Self::RECOVERY,
            Self::PerOperation { of, .. } => of.key(),
        }
    }

    /// Its name, with its class or quantile.
    pub fn key(&self) -> String {
        match (self, self.class()) {
            (Self::Latency { quantile, .. }, _) => {
                format!("{}.{}", self.name(), crate::text::quantile(*quantile))
            }
            (_, Some(class)) => format!("{}.{class}", self.name()),
            (_, None) => self.name().to_owned(),
        }
    }

    /// The one class of failure that it limits.
    pub fn class(&self) -> Option<&Class> {
        match self {
            Self::Rate { class, .. } => class.as_ref(),
            Self::ClassCount { class, .. } => Some(class),
            Self::Count { .. } | Self::Latency { .. } | Self::Recovery { .. } | Self::PerOperation { .. } => {
                None
            }
        }
    }

    pub fn witness(&self) -> Witness {
        match self {
            Self::Rate { .. } | Self::ClassCount { .. } | Self::Latency { .. } | Self::Recovery { .. } => {
                Witness::Run
            }
            Self::Count { of, .. } => match of {
                Count::Failures | Count::Unexplained | Count::Survivals => Witness::Run,
                Count::Duplicates | Count::FailedButApplied => Witness::Ledger,
                Count::Orphans => Witness::SimulatedHost,
                Count::Strays => Witness::Network,
                Count::Warnings => Witness::Warnings,
            },
            Self::PerOperation { of: Traffic::Connections, .. } => Witness::Run,
            Self::PerOperation { of: Traffic::Lookups, .. } => Witness::Network,
        }
    }
}
