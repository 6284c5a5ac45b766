//! Runs any test runner, and afterwards joins the JUnit XML that it wrote to the faults, by time.

mod files;
mod place;
mod read;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use flakeline_faults::engine::{Step, Trace};
use flakeline_reports::history::Stage;
use tokio::time::{sleep, timeout};

use self::files::Files;
use self::place::{Clock, Placement};
use self::read::{Case, Verdict};
use super::{CUT_SHORT, RERUN, RUNNER, Suite};
use crate::record::operations::by_test::{Evidence, Trial, rules_in};
use crate::record::outcome::Outcome;
use crate::record::tape::Tape;

/// Steps carry their own times. Delays, connections and look-ups are placed to within this.
const STRETCH: Duration = Duration::from_millis(10);

pub(super) async fn run(suite: &Suite) -> Result<()> {
    let log = &suite.log;
    let patterns = suite.junit.iter().map(|pattern| suite.program.launcher.fill(pattern, &[])).collect();
    let files = Files::watch(patterns)?;
    let (start, started_at) = (log.now(), SystemTime::now());
    let mut tape = Tape::new(log.hosts(), start);
    log.begin(RUNNER);
    let keep = async {
        loop {
            sleep(STRETCH).await;
            tape.add(log.drain(RUNNER), log.now());
        }
    };
    let follow = async {
        let _: Result<(), _> = timeout(suite.timeout, keep).await;
        Ok(())
    };
    let ending = suite.supervise(&[], follow).await?;
    tape.add(log.end(RUNNER), log.now());
    let clock = Clock { run: start..log.now(), started_at };

    if ending.is_abrupt() {
        suite.recorder.notice(CUT_SHORT);
    }
    let groups = files.read(ending.is_abrupt())?;
    let lack = match groups.is_empty() {
        true => format!(
            "the runner wrote no JUnit XML at `{}`; check `junit`, and that the runner does not reuse old results",
            suite.junit.join("`, `")
        ),
        false => "the runner's JUnit XML has no test that passed or failed".to_owned(),
    };
    let placed = place::place(groups, &clock);
    if placed
        .iter()
        .any(|(case, place)| matches!(case.verdict, Verdict::Failed { .. }) && place.possible.is_empty())
    {
        suite
            .recorder
            .notice("The JUnit XML does not say when some tests ran, so no fault is named as their cause.");
    }
    let mut whole = Evidence::loose(tape.during(&clock.run));
    let has_tests = !placed.is_empty();
    placed.into_iter().for_each(|(case, place)| record(suite, &mut tape, case, &place));
    if !has_tests && ending.status.is_some_and(|status| status.success()) {
        // No fault explains a runner that succeeds and leaves no results.
        return suite.conclude(&ending, start, &Evidence::loose(Vec::new()), &lack);
    }
    tape.hand_out(&clock.run, &mut whole.possible);
    suite.conclude(&ending, start, &whole, &lack)
}

fn record(suite: &Suite, tape: &mut Tape, case: Case, place: &Placement) {
    let certain = tape.during(&place.certain);
    let (stage, outcome) = match &case.verdict {
        Verdict::Skipped if rules_in(&certain).is_empty() => return,
        Verdict::Skipped => return suite.note_skipped_near_fault(),
        Verdict::Passed => (Stage::Call, Outcome::default()),
        Verdict::Rerun { error } => (Stage::Call, Outcome::warned(RERUN, error)),
        Verdict::Failed { stage, error } => (*stage, suite.interpreter.failure(error)),
    };
    let is_placed = !place.possible.is_empty();
    let time = if is_placed { &place.possible } else { &place.outer };
    let has_executed = |traces: &[Trace]| {
        u32::from(traces.iter().flat_map(|trace| &trace.steps).any(|(_, step)| *step == Step::Executed))
    };
    let outcome = Outcome { executed: has_executed(&certain), ..outcome };
    let mut evidence = match outcome.class {
        None => Evidence::loose(certain),
        Some(_) => {
            let possible = tape.during_with_aftermath(&place.possible);
            let mut near = rules_in(&possible);
            if outcome.reading.class.is_some() || !is_placed {
                near.extend(rules_in(&tape.during(&place.outer)));
            }
            Evidence { certain, possible, near, is_in_order: false }
        }
    };
    tape.hand_out(&place.outer, &mut evidence.possible);
    let (start, duration) = likely(time, case.time);
    suite.record(Trial { op: suite.next_op(), name: case.name, stage, start, duration, outcome }, &evidence);
}

/// The start and the duration that the history gives a test that ran somewhere in `time`.
fn likely(time: &Range<Duration>, duration: Option<Duration>) -> (Duration, Duration) {
    let duration = duration.unwrap_or_default();
    (time.start + time.end.saturating_sub(time.start).saturating_sub(duration) / 2, duration)
}
