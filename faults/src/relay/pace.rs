//! When bytes may leave: latency, throttling and slicing. Given the time, it returns a deadline.

use std::time::Duration;

use tokio::time::Instant;

use crate::draw::Key;
use crate::kinds::Shape;

/// A throttled stream moves in pieces worth this many seconds.
pub(super) const PIECE_SECONDS: f64 = 0.01;
/// How much lateness a throttle makes up for. Timers are always a little late, which would lower the rate.
const CATCH_UP: Duration = Duration::from_millis(50);
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Default)]
pub(super) struct Pace {
    /// Delay, jitter and the key of the jitter's draws.
    latencies: Vec<(Duration, Duration, Key)>,
    draws: u64,
    slices: u64,
    bytes_per_second: Option<f64>,
    /// The mean size, how far it varies, the pause before each, and the key of the sizes' draws.
    slice: Option<(usize, usize, Duration, Key)>,
    /// The rest of the current piece, and when it may go.
    piece: Option<(usize, Instant)>,
}

impl Pace {
    /// Latencies add up. Of several throttles or slices, the tightest holds.
    pub fn add(&mut self, shape: Shape, key: Key) {
        match shape {
            Shape::Latency { delay, jitter } => self.latencies.push((delay, jitter, key)),
            Shape::Throttle { bytes_per_second: rate } => {
                self.bytes_per_second = Some(self.bytes_per_second.map_or(rate, |other| other.min(rate)));
            }
            Shape::Slice { size, variation, delay, .. } => {
                self.slice = self.slice.into_iter().chain([(size, variation, delay, key)]).min()
            }
            Shape::Loss { .. } | Shape::Valve(_) => {}
        }
    }

    pub fn latencies(&self) -> impl Iterator<Item = (Duration, Duration)> {
        self.latencies.iter().map(|&(delay, jitter, _)| (delay, jitter))
    }

    pub fn largest_slice(&self) -> Option<usize> {
        self.slice.map(|(mean, variation, ..)| mean.saturating_add(variation))
    }

    pub fn has_latency(&self) -> bool {
        !self.latencies.is_empty()
    }

    /// How long the next bytes to arrive spend on the wire.
    pub fn transit(&mut self) -> Duration {
        self.draws += 1;
        let each = self.latencies.iter().map(|&(delay, jitter, key)| {
            (delay + jitter.mul_f64(2.0 * key.at(self.draws).unit())).saturating_sub(jitter)
        });
        each.sum()
    }

    /// How many of `wanted` bytes, which have waited since `since`, may go now; or else when to ask again.
    pub fn allowance(&mut self, wanted: usize, since: Instant, now: Instant) -> Result<usize, Instant> {
        let (size, ready) = match self.piece {
            Some((size, ready)) if size > 0 => (size, ready),
            spent => {
                self.slices += 1;
                let (mut size, mut ready) =
                    self.slice.map_or((wanted, since), |(mean, variation, delay, key)| {
                        let size = mean as f64 + variation as f64 * (2.0 * key.at(self.slices).unit() - 1.0);
                        ((size as usize).clamp(1, wanted.max(1)), now + delay)
                    });
                if let Some(rate) = self.bytes_per_second {
                    size = size.min(((rate * PIECE_SECONDS) as usize).max(1));
                    let start = spent.map_or(since, |(_, last)| last.max(since));
                    let start = now.checked_sub(CATCH_UP).map_or(start, |floor| start.max(floor));
                    let cost = Duration::try_from_secs_f64(size as f64 / rate)
                        .map_or(LONGEST, |cost| cost.min(LONGEST));
                    ready = ready.max(start + cost);
                }
                *self.piece.insert((size, ready))
            }
        };
        if now < ready { Err(ready) } else { Ok(size.min(wanted)) }
    }

    pub fn spend(&mut self, bytes: usize) {
        if let Some((size, _)) = &mut self.piece {
            *size = size.saturating_sub(bytes);
        }
    }
}
