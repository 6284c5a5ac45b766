//! When an operation is due under `gap` and `align`.

use std::time::Duration;

use flakeline_faults::draw::Key;
use flakeline_scenarios::plan::load::{Load, Pacing};
use rustix::time::{ClockId, clock_gettime};
use tokio::time::Instant;

/// `previous` is when the host's last operation ended. Nothing means at once.
pub fn due(load: &Load, seed: u64, op: u64, previous: Option<Instant>) -> Option<Instant> {
    let Pacing::Gap(gap) = &load.pacing else { return None };
    if load.align.is_none() && (previous.is_none() || gap.end().is_zero()) {
        return None;
    }
    let key = Key::new(seed).named("\0gap").at(op);
    let Some(align) = &load.align else { return Some(previous? + key.among(gap)) };
    let (now, clock) =
        (Instant::now(), Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?.as_secs_f64());
    let offset = align.start() + (align.end() - align.start()) * key.at(0).unit();
    let aim = match previous {
        Some(previous) if !gap.end().is_zero() => {
            (clock - (now - previous).as_secs_f64()).floor() + key.among(gap).as_secs_f64() + offset
        }
        // A fleet that starts together should not be spread over a second for each host.
        None => return None,
        Some(_) => (clock - offset).ceil() + offset,
    };
    Some(now + Duration::try_from_secs_f64(aim - clock).ok()?)
}
