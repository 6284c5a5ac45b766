//! The settings of a flow that withhold data or end the connection, where `Pace` only delays.

use std::time::Duration;

use tokio::time::Instant;

use crate::kinds::Valve;

#[derive(Default)]
pub(super) struct Valves {
    pub is_held: bool,
    pub close_delay: Duration,
    pub discards: bool,
    /// How long after the last discarded bytes the connection closes, and when that is.
    patience: Option<(Duration, Instant)>,
    pub reset_after: Option<Duration>,
    limit: Option<u64>,
    /// Bytes that have passed under a limit.
    passed: u64,
}

impl Valves {
    pub fn add(&mut self, valve: Valve) {
        match valve {
            Valve::Hold => self.is_held = true,
            Valve::SlowClose(delay) => self.close_delay += delay,
            Valve::Discard(patience) => {
                self.discards = true;
                self.patience = self
                    .patience
                    .into_iter()
                    .chain(patience.map(|patience| (patience, Instant::now() + patience)))
                    .min();
            }
            Valve::ResetAfter(delay) => {
                self.reset_after = Some(self.reset_after.map_or(delay, |other| other.min(delay)))
            }
            Valve::Limit(bytes) => self.limit = Some(self.limit.map_or(bytes, |other| other.min(bytes))),
        }
    }

    /// A change of rules restarts neither the count nor an unchanged timer.
    pub fn inherit(&mut self, earlier: &Self) {
        self.passed = if self.limit.is_some() { earlier.passed } else { 0 };
        if self.patience.map(|timer| timer.0) == earlier.patience.map(|timer| timer.0) {
            self.patience = earlier.patience;
        }
    }

    /// How many of `length` arriving bytes go on, and whether the connection closes after them.
    pub fn admit(&mut self, length: usize) -> (usize, bool) {
        if self.discards {
            self.patience = self.patience.map(|(patience, _)| (patience, Instant::now() + patience));
            return (0, false);
        }
        let Some(limit) = self.limit else { return (length, false) };
        let admitted = limit.saturating_sub(self.passed).min(length as u64);
        self.passed += admitted;
        (admitted as usize, self.passed >= limit)
    }

    pub fn closes_at(&self) -> Option<Instant> {
        self.patience.map(|(_, due)| due)
    }
}
