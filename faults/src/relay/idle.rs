//! The timer of an `idle` rule.

use std::time::Duration;

use tokio::time::Instant;

use super::peer::Peer;
use crate::engine::RuleId;
use crate::fault::Expiry;
use crate::sys::tcp;

/// How often a NAT's timer looks for keepalives, which the kernel counts but does not announce.
const SAMPLES_PER_PERIOD: u32 = 16;

pub(super) struct Idle {
    pub rule: RuleId,
    pub then: Expiry,
    after: Duration,
    active_at: Instant,
    sampled_at: Instant,
    segments: u32,
}

impl Idle {
    /// A server's timer goes on from the `earlier` one: a request that is still on the wire has not refreshed it.
    pub fn new(rule: RuleId, after: Duration, then: Expiry, earlier: Option<&Self>) -> Self {
        let now = Instant::now();
        let is_server = |then: Expiry| matches!(then, Expiry::Close | Expiry::Reset);
        let goes_on =
            earlier.filter(|earlier| is_server(then) && is_server(earlier.then) && earlier.after == after);
        Self {
            rule,
            then,
            after,
            active_at: goes_on.map_or(now, |earlier| earlier.active_at),
            sampled_at: now,
            segments: 0,
        }
    }

    pub fn refresh(&mut self, now: Instant) {
        self.active_at = now;
    }

    pub fn deadline(&self) -> Instant {
        self.active_at + self.after
    }

    /// When to look again, or nothing if the timer has run out.
    pub fn next_look(&mut self, client: &Peer, now: Instant) -> Option<Instant> {
        if !self.then.is_nat() {
            return Some(self.deadline()).filter(|&deadline| now < deadline);
        }
        let interval = self.after / SAMPLES_PER_PERIOD;
        if now >= (self.sampled_at + interval).min(self.deadline()) {
            self.sampled_at = now;
            let segments =
                client.tcp().and_then(|client| tcp::info(client).ok()).map_or(0, |info| info.segments_in);
            if std::mem::replace(&mut self.segments, segments) != segments {
                self.active_at = now;
            }
        }
        (now < self.deadline()).then(|| (self.sampled_at + interval).min(self.deadline()))
    }
}
