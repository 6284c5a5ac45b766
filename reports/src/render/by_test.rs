//! The lists of failing tests, as tables that each format draws in its own way.

use crate::history::Stage;
use crate::report::{FailingTest, VariantReport};
use crate::tally::ranked;
use crate::text::{count, gist, percent, some_of};

/// A heading that begins with `>` is that of a column of numbers.
pub(super) const HEADINGS: [&str; 6] = ["Test", ">Failed", ">Rate", "95% interval", "Class", "Cause"];

pub(super) struct List {
    pub title: String,
    pub rows: Vec<Vec<String>>,
    /// For each row, what the test said when it first failed.
    pub errors: Vec<String>,
}

/// Each list that has a test, with at most `shown` of them.
pub(super) fn lists(variant: &VariantReport, shown: usize) -> Vec<List> {
    let Some(tests) = &variant.tests else { return Vec::new() };
    let all = [
        ("Tests that fail only under a fault", &tests.only_under_faults),
        ("Tests that also fail with no fault", &tests.also_without_faults),
        ("Tests that may or may not need a fault to fail", &tests.undecided),
    ];
    let each = all.into_iter().filter(|(_, tests)| !tests.is_empty()).map(|(title, tests)| List {
        title: match tests.len() > shown {
            true => format!("{title} (the first {shown}; report.json has all {})", count(tests.len() as u64)),
            false => title.to_owned(),
        },
        rows: tests.iter().take(shown).map(row).collect(),
        errors: tests.iter().take(shown).map(|test| gist(&test.error, 200)).collect(),
    });
    each.collect()
}

fn row(test: &FailingTest) -> Vec<String> {
    let stages = test.stages.iter().filter_map(|stage| match stage {
        Stage::Setup => Some("set-up"),
        Stage::Teardown => Some("tear-down"),
        Stage::Collection => Some("collection"),
        Stage::Call | Stage::Runner => None,
    });
    let name = match some_of(stages, 3) {
        stages if stages.is_empty() => test.name.clone(),
        stages if test.stages.contains(&Stage::Call) => format!("{} (also in {stages})", test.name),
        stages => format!("{} (in {stages})", test.name),
    };
    let counts = |counts| -> Vec<String> {
        ranked(counts).into_iter().map(|(name, times)| format!("{name} {}", count(times))).collect()
    };
    let mut causes = counts(&test.causes);
    if test.unexplained > 0 {
        let near =
            if test.near.is_empty() { String::new() } else { format!(" (near {})", some_of(&test.near, 3)) };
        causes.push(format!("unexplained {}{near}", count(test.unexplained)));
    }
    vec![
        name,
        format!("{} of {}", count(test.failures), count(test.runs)),
        percent(test.rate),
        format!("{} to {}", percent(test.lower), percent(test.upper)),
        counts(&test.classes).join(", "),
        causes.join(", "),
    ]
}
