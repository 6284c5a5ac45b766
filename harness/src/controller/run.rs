//! What to run.

use std::collections::BTreeMap;

use flakeline_reports::history::{Boost, Shard, Weighing};
use flakeline_scenarios::document::Scenario;

use super::testbed::Testbed;
use crate::job::Focus;
use crate::job::Session;

/// Which draws a run makes.
#[derive(Clone, Copy)]
pub struct Seeds {
    pub first: u64,
    /// How many seeds each variant runs with, counting up from the first.
    pub count: u64,
    pub shard: Option<Shard>,
}

impl Seeds {
    pub fn one(seed: u64) -> Self {
        Self { first: seed, count: 1, shard: None }
    }

    pub fn contains(self, seed: u64) -> bool {
        seed.wrapping_sub(self.first) < self.count
    }
}

pub struct Run {
    pub testbed: Testbed,
    pub scenario: Scenario,
    pub seeds: Seeds,
    /// Set to run only a part of one host's operations.
    pub focus: Option<Focus>,
    /// Set to run the user's command in place of the load.
    pub session: Option<Session>,
    /// For the relay, if the user has set their number.
    pub threads: Option<usize>,
    /// The rules whose probabilities were raised and how that is weighed back, by variant.
    pub boosts: BTreeMap<String, (Vec<Boost>, Weighing)>,
}

impl Run {
    pub(super) fn boosts_of(&self, variant: &str) -> (Vec<Boost>, Weighing) {
        self.boosts.get(variant).cloned().unwrap_or_default()
    }

    /// The scenario's whole load, as it is written.
    pub fn new(testbed: &Testbed, scenario: Scenario, seeds: Seeds) -> Self {
        Self {
            testbed: testbed.clone(),
            scenario,
            seeds,
            focus: None,
            session: None,
            threads: None,
            boosts: BTreeMap::new(),
        }
    }
}
