//! For a run whose probabilities were raised: how much likelier its draws are at the real ones.

use std::collections::HashMap;
use std::ops::{Add, Sub};

use parking_lot::Mutex;

use super::{Engine, Host, RuleId};

/// Sums over some draws.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Luck {
    /// Of their probability in reality to that in this run.
    pub log_ratio: f64,
    /// How many of them come up on average in this run, and how many did.
    pub expected: f64,
    pub drawn: u64,
}

impl Add for Luck {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            log_ratio: self.log_ratio + more.log_ratio,
            expected: self.expected + more.expected,
            drawn: self.drawn + more.drawn,
        }
    }
}

impl Sub for Luck {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            log_ratio: self.log_ratio - earlier.log_ratio,
            expected: self.expected - earlier.expected,
            drawn: self.drawn - earlier.drawn,
        }
    }
}

pub(super) struct Boosting {
    /// By rule, for those that were raised.
    real: Vec<Option<f64>>,
    sums: Mutex<Sums>,
}

#[derive(Default)]
struct Sums {
    fleet: Luck,
    by_host: HashMap<usize, Luck>,
}

impl Engine {
    /// Has the draws summed. `real` gives a raised rule's real probability, by its name.
    pub fn weigh_draws(&self, real: impl Fn(&str) -> Option<f64>) {
        let real = self.rules.iter().map(|active| real(&active.rule.name)).collect();
        self.boosting.get_or_init(|| Boosting { real, sums: Mutex::default() });
    }

    /// Of all the draws so far on one host, or on every host.
    pub fn luck(&self, host: Option<usize>) -> Luck {
        let Some(sums) = self.boosting.get().map(|boosting| boosting.sums.lock()) else {
            return Luck::default();
        };
        host.map_or(sums.fleet, |host| sums.by_host.get(&host).copied().unwrap_or_default())
    }
}

impl Host {
    pub(super) fn note_luck(&self, rule: RuleId, is_drawn: bool) {
        let Some(boosting) = self.engine.boosting.get() else { return };
        let Some(real) = boosting.real[rule] else { return };
        let raised = self.engine.rule(rule).trigger.probability;
        let log_ratio = if is_drawn { (real / raised).ln() } else { (-real).ln_1p() - (-raised).ln_1p() };
        let (luck, sums) =
            (Luck { log_ratio, expected: raised, drawn: is_drawn.into() }, &mut *boosting.sums.lock());
        for sum in [&mut sums.fleet, sums.by_host.entry(self.index).or_default()] {
            *sum = *sum + luck;
        }
    }
}
