//! Tells the tests that need a fault to fail from those that do not.

use crate::report::{FailingTest, Tests};
use crate::stats::REPORT_TAIL;
use crate::stats::rate::clopper_pearson;
use crate::tally::{Tally, TestTally, VariantTally};

pub(super) fn judge(variant: &VariantTally, tally: &Tally) -> Option<Tests> {
    let all = Some(&variant.tests.0).filter(|all| !all.is_empty())?;
    let is_control = |other: &&VariantTally| {
        let is_same = |key: &&str| other.header.scenario[key] == variant.header.scenario[key];
        other.header.faults.is_empty() && ["client", "hosts", "files"].iter().all(is_same)
    };
    let controls: Vec<_> = tally.variants.iter().filter(is_control).collect();
    let is_outside = |test: &TestTally| test.stages.iter().any(|stage| stage.is_outside_tests());
    let total = all.values().filter(|test| !is_outside(test)).count() as u64;
    let mut tests = Tests { total, ..Tests::default() };
    for (name, test) in all {
        let Some((seed, op, error)) = test.first.clone() else { continue };
        let runs = if is_outside(test) { test.runs.max(variant.runs.len() as u64) } else { test.runs };
        let fails_in = |control: &&VariantTally| match control.tests.0.get(name) {
            None if is_outside(test) && control.counts.operations > 0 => Some(false),
            found => found.map(|test| test.failures > 0),
        };
        let list = match controls.iter().filter_map(fails_in).max() {
            Some(true) => &mut tests.also_without_faults,
            // A fault may have left something behind for it to trip over.
            Some(false) if test.undisturbed > 0 => &mut tests.undecided,
            Some(false) => &mut tests.only_under_faults,
            None if test.undisturbed > 0 => &mut tests.also_without_faults,
            None if test.unexplained == 0 => &mut tests.only_under_faults,
            None if test.unexplained < test.failures && test.failures < runs => &mut tests.only_under_faults,
            None => &mut tests.undecided,
        };
        let interval = clopper_pearson(test.failures as f64, runs as f64, REPORT_TAIL);
        list.push(FailingTest {
            name: name.clone(),
            runs,
            failures: test.failures,
            rate: test.failures as f64 / runs as f64,
            lower: interval.lower,
            upper: interval.upper,
            classes: test.classes.clone(),
            causes: test.causes.clone(),
            unexplained: test.unexplained,
            near: test.near.clone(),
            stages: test.stages.clone(),
            seed,
            op,
            error,
        });
    }
    for list in [&mut tests.only_under_faults, &mut tests.also_without_faults, &mut tests.undecided] {
        list.sort_by(|one, other| other.rate.total_cmp(&one.rate));
    }
    Some(tests)
}
