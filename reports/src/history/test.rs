//! What the history adds to an operation that is one test of a suite. The test's name is the operation's `task`.

use serde::{Deserialize, Serialize};

use super::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Test {
    /// Where it failed.
    #[serde(skip_serializing_if = "is_default")]
    pub stage: Stage,
    /// For a failure with no cause, the rules that fired while it may have been running.
    #[serde(skip_serializing_if = "is_default")]
    pub near: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Setup,
    Teardown,
    /// A file of tests could not be loaded.
    Collection,
    /// The runner failed outside any test.
    Runner,
    #[default]
    #[serde(other)]
    Call,
}

impl Stage {
    /// Whether it comes once in each run of the suite, and is recorded only if it fails.
    pub fn is_outside_tests(self) -> bool {
        matches!(self, Self::Collection | Self::Runner)
    }
}
