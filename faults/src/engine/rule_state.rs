//! What a rule remembers about a host between opportunities.

use std::collections::VecDeque;
use std::time::Duration;

use crate::draw::Key;
use crate::rule::{Burst, Rate};

#[derive(Default)]
pub(super) struct RuleState {
    /// Opportunities since the operation began.
    pub in_operation: u64,
    pub total: u64,
    /// Boxed because most rules never need it, and there is a `RuleState` for each rule on each host.
    rare: Option<Box<Rare>>,
}

#[derive(Default)]
pub(super) struct Rare {
    pub fired_at: Option<Duration>,
    pub burst: BurstState,
    pub rate: RateLog,
}

impl RuleState {
    pub fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }
}

/// A two-state Markov chain. The length of each stay is a draw, so the state at a given position is a function
/// of the key alone, however often it is looked at.
#[derive(Default)]
pub(super) struct BurstState {
    stays: u64,
    bad: bool,
    until: f64,
}

impl BurstState {
    /// `round` counts the host's operations. Neither it nor `now` may go backwards.
    pub fn is_bad(&mut self, burst: Burst, key: Key, round: u64, now: Duration) -> bool {
        let (good, bad, position) = match burst {
            Burst::Operations { good, bad } => (good, bad, round as f64),
            Burst::Time { good, bad } => (good.as_secs_f64(), bad.as_secs_f64(), now.as_secs_f64()),
        };
        while position >= self.until {
            self.bad = if self.stays == 0 { key.at(0).unit() < bad / (good + bad) } else { !self.bad };
            self.stays += 1;
            let mean = if self.bad { bad } else { good };
            let log_uniform = (-key.at(self.stays).unit()).ln_1p();
            self.until += match burst {
                Burst::Operations { .. } => 1.0 + (log_uniform / (-1.0 / mean).ln_1p()).floor(),
                Burst::Time { .. } => -mean * log_uniform,
            };
        }
        self.bad
    }

    /// The end of the current stay, for a burst that is measured in time.
    pub fn next_change(&self) -> Duration {
        Duration::try_from_secs_f64(self.until).unwrap_or(Duration::MAX)
    }
}

/// A sliding-window limiter: the times of the opportunities that it let through.
#[derive(Default)]
pub(super) struct RateLog(VecDeque<Duration>);

impl RateLog {
    pub fn is_over(&mut self, rate: Rate, now: Duration) -> bool {
        while self.0.front().is_some_and(|&then| now.saturating_sub(then) >= rate.per) {
            self.0.pop_front();
        }
        let over = self.0.len() as u64 >= rate.count;
        if !over {
            self.0.push_back(now);
        }
        over
    }
}
