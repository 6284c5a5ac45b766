//! Works out when each test of a JUnit file can have run.
//!
//! Few runners say when a test began. Most say when its suite began, some only to the second, and how long each test
//! took. So a test gets bounds, not a time.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::read::{Case, Group, Stamp, Writer};

/// Runners round a time to the millisecond.
const ROUNDING: Duration = Duration::from_millis(1);
/// For the rounding of many times that are added up, and for the coarse clock that dates files.
const MARGIN: Duration = Duration::from_millis(10);
/// From the end of a class until Surefire has written its file.
const SUREFIRE_LAG: Duration = Duration::from_secs(1);
/// Maven times a test by when it hears from the forked JVM, which can be tens of milliseconds late.
const SUREFIRE_MARGIN: Duration = Duration::from_millis(100);
/// The offset of every time zone is a multiple of this, and at most so many of them.
const ZONE_STEP: Duration = Duration::from_secs(15 * 60);
const ZONE_STEPS: u32 = 14 * 4;
const NEVER: Range<Duration> = Duration::ZERO..Duration::ZERO;

/// When the runner ran, on the engine's clock, and the time of day at its start.
pub(super) struct Clock {
    pub run: Range<Duration>,
    pub started_at: SystemTime,
}

/// On the engine's clock.
#[derive(Debug, PartialEq)]
pub(super) struct Placement {
    /// When this test was running and no other can have been. Often empty.
    pub certain: Range<Duration>,
    /// When it can have run. Empty if the file does not say.
    pub possible: Range<Duration>,
    /// The same, even if the tests did not run in the file's order, one at a time.
    pub outer: Range<Duration>,
}

impl Clock {
    /// When something happened that is dated `at` or up to `precision` later. Nothing if that is outside the run.
    fn during_run(&self, at: SystemTime, precision: Duration) -> Option<Range<Duration>> {
        let on_clock =
            |at: SystemTime| self.run.start + at.duration_since(self.started_at).unwrap_or_default();
        let latest = at.checked_add(precision)?;
        (latest + MARGIN >= self.started_at && on_clock(at) <= self.run.end + MARGIN)
            .then(|| on_clock(at)..on_clock(latest))
    }

    /// A stamp with no zone is in UTC for some runners and in local time for others, so the zone is the one that puts
    /// it inside the run.
    fn read(&self, stamp: Stamp) -> Option<Range<Duration>> {
        let as_written = self.during_run(stamp.at, stamp.precision);
        // No zone but UTC is less than an hour from it.
        if stamp.has_zone || (as_written.is_some() && self.run.end - self.run.start < ZONE_STEP * 3) {
            return as_written;
        }
        let first = stamp.at.checked_sub(ZONE_STEP * ZONE_STEPS)?;
        let mut fits = (0..=2 * ZONE_STEPS)
            .filter_map(|step| self.during_run(first + ZONE_STEP * step, stamp.precision));
        fits.next().filter(|_| fits.next().is_none())
    }
}

/// Each test with its place, the earliest first.
pub(super) fn place(groups: Vec<Group>, clock: &Clock) -> Vec<(Case, Placement)> {
    let mut placed: Vec<_> = groups.into_iter().flat_map(|group| place_group(group, clock)).collect();
    let claim = |place: &Placement| {
        if place.possible.is_empty() { place.outer.clone() } else { place.possible.clone() }
    };
    placed.sort_by_key(|(_, place)| claim(place).start);
    let claims: Vec<_> = placed.iter().map(|(_, place)| claim(place)).collect();
    let mut claimed_until = Duration::ZERO;
    for (position, (_, Placement { certain, .. })) in placed.iter_mut().enumerate() {
        certain.start = certain.start.max(claimed_until);
        certain.end = claims.get(position + 1).map_or(certain.end, |next| certain.end.min(next.start));
        claimed_until = claimed_until.max(claims[position].end);
    }
    placed
}

fn place_group(group: Group, clock: &Clock) -> Vec<(Case, Placement)> {
    let written = clock.during_run(group.written_at, MARGIN).map_or(clock.run.end, |written| written.end);
    let before_written = clock.run.start..written;
    let was_repeated = group.cases.iter().any(|case| case.was_repeated);
    // The time in which all its tests ran, and the same with nothing taken on trust.
    let (span, outer) = match (group.stamp.and_then(|stamp| clock.read(stamp)), group.time, group.writer) {
        (Some(stamp), Some(time), Writer::Other | Writer::Surefire)
            if !was_repeated && stamp.start + time <= written + MARGIN =>
        {
            let span = stamp.start..written.min(stamp.end + time);
            (Some(span.clone()), span)
        }
        // The stamp is not the start, or the time is not the whole.
        (Some(stamp), Some(time), Writer::GoJunitReport) => {
            (Some(clock.run.start..written.min(stamp.end + time)), before_written)
        }
        (Some(_), ..) => (Some(before_written.clone()), before_written),
        (None, Some(time), Writer::Surefire) if !was_repeated => {
            (Some(written.saturating_sub(time + SUREFIRE_LAG).max(clock.run.start)..written), before_written)
        }
        (None, ..) => (None, before_written),
    };
    let total = group.cases.iter().map(|case| case.time).sum::<Option<Duration>>();
    let rounding = ROUNDING * group.cases.len() as u32;
    let is_in_order = !was_repeated && group.writer != Writer::Gotestsum;
    // Tests that took longer in all than their suite did must have run side by side.
    let in_turn =
        total.filter(|&total| is_in_order && group.time.is_some_and(|time| total <= time + rounding));

    let margin = if group.writer == Writer::Surefire { SUREFIRE_MARGIN } else { MARGIN };
    let mut before = Duration::ZERO;
    let each = group.cases.into_iter().map(|case| {
        let own_start = case.stamp.filter(|_| !case.was_repeated).and_then(|stamp| clock.read(stamp));
        let time = case.time.unwrap_or_default();
        // The earliest start and the latest end.
        let bounded = |start: Duration, end: Duration, margin: Duration| {
            let certain = end.saturating_sub(time) + margin..(start + time).saturating_sub(margin);
            (certain, start.saturating_sub(margin)..end.max(start + time) + margin)
        };
        let ((certain, possible), outer) = match (own_start.filter(|_| case.time.is_some()), &span, in_turn) {
            (Some(start), ..) => {
                let (certain, possible) = bounded(start.start, start.end + time, ROUNDING);
                ((certain, possible.clone()), possible)
            }
            (None, Some(span), Some(total)) => {
                let after = total - before - time;
                (bounded(span.start + before, span.end.saturating_sub(after), margin), outer.clone())
            }
            (None, span, _) => ((NEVER, span.clone().unwrap_or(NEVER)), outer.clone()),
        };
        before += time;
        (case, Placement { certain, possible, outer })
    });
    each.collect()
}
