//! Tells the operations' traces and the requests' receipts what the relay sees.

use std::sync::Arc;
use std::time::Duration;

use super::flow::Stall;
use super::pace::PIECE_SECONDS;
use super::{DOWN, Framing, Relay, UP};
use crate::engine::{Hold, RuleId, Step};
use crate::kinds::{Direction, Shape, Shaping};

/// A client that ends its side sooner than this after its request has half-closed, and still waits for the answer.
const LEAST_PATIENCE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Reported {
    /// When the client began the request that it has had no byte of answer to.
    waiting_since: Option<Duration>,
    /// For each rule that slows a flow, when it lets go of the last bytes that it was given.
    held_until: Vec<(RuleId, usize, Duration)>,
    held_request: Option<Arc<()>>,
}

impl Relay {
    pub(super) fn fire(&self, rule: RuleId) {
        self.host.fire_for(rule, self.mailbox.audience());
    }

    pub(super) fn saw_bytes(&mut self, side: usize, length: usize) {
        if side == DOWN {
            return self.host.tell_for(Step::Answered(length as u64), self.mailbox.audience());
        }
        let origin = self.host.note_sent(length as u64);
        self.reported.waiting_since.get_or_insert(origin.at);
        self.mailbox.receipts.lock().origin = origin;
    }

    pub(super) fn saw_end(&mut self, side: usize, is_reset: bool) {
        self.host.tell_for(Step::HungUp { by_client: side == UP, is_reset }, self.mailbox.audience());
        if side == UP && self.host.has_operations() {
            self.stalled_by = None;
            let mut receipts = self.mailbox.receipts.lock();
            receipts.client_has_finished = true;
            let now = self.host.engine().now();
            if is_reset || self.reported.waiting_since.is_some_and(|since| now >= since + LEAST_PATIENCE) {
                receipts.give_up();
            }
        }
    }

    /// Some bytes have gone to the client.
    pub(super) fn saw_delivery(&mut self) {
        self.reported.waiting_since = None;
        if self.framing == Framing::Announced && self.flows[DOWN].is_empty() {
            self.mailbox.receipts.lock().flushed(|| self.host.engine().now());
        }
    }

    /// Notes what each of the rules that shape the flow costs `length` new bytes.
    pub(super) fn saw_shaping(&mut self, side: usize, length: usize) {
        let sliced_by = self.flows[side].sliced_by();
        if (self.flows[side].pace.is_none() && sliced_by.is_none()) || !self.host.has_operations() {
            return;
        }
        let (now, held_until) = (self.host.engine().now(), &mut self.reported.held_until);
        let other_way = if side == UP { Direction::Downstream } else { Direction::Upstream };
        for &(rule, Shaping { shape, direction }) in self.turns.shaped_by.iter().chain(&sliced_by) {
            let position = held_until.iter().position(|held| (held.0, held.1) == (rule, side));
            let free_at = position.map_or(now, |position| held_until[position].2.max(now));
            let queued = |seconds: f64| free_at.saturating_add(Duration::from_secs_f64(seconds.min(1e9)));
            let (until, piece) = match shape {
                _ if direction == other_way => continue,
                Shape::Latency { delay, jitter } => (free_at.max(now + delay.max(jitter / 2)), f64::INFINITY),
                Shape::Throttle { bytes_per_second: rate } => {
                    (queued(length as f64 / rate), rate * PIECE_SECONDS)
                }
                Shape::Slice { size, delay, .. } => {
                    (queued(length.div_ceil(size.max(1)) as f64 * delay.as_secs_f64()), size as f64)
                }
                Shape::Loss { .. } | Shape::Valve(_) => continue,
            };
            match position {
                Some(position) => held_until[position].2 = until,
                None => held_until.push((rule, side, until)),
            }
            let hold =
                Hold { rule, lasts: until - now, added: until - free_at, splits: length as f64 > piece };
            self.host.hold(hold, self.mailbox.audience());
        }
    }

    /// Lets the end of a run wait for a request that is still on its way to a simulated host.
    pub(super) fn note_held_request(&mut self) {
        let flow = &self.flows[UP];
        let is_held = self.framing == Framing::Announced
            && !flow.is_empty()
            && !matches!(flow.stall, Some(Stall::ForEver));
        if is_held != self.reported.held_request.is_some() {
            self.reported.held_request = is_held.then(|| self.host.engine().hold_request());
        }
    }
}
