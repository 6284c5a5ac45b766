//! Which list a failing test is in, and how the lists are shown.

mod support;

use flakeline_reports::gate::{Gate, Verdict};
use flakeline_reports::history::{Event, Operation, Stage, Test};
use flakeline_reports::judge::judge;
use flakeline_reports::render::{html, markdown, terminal};
use flakeline_reports::report::FailingTest;
use flakeline_reports::tally::Tally;
use support::{batch_header, operation, segment, tally};

/// Each test has a letter for each seed: it passed (`.`), or failed of a fault (`F`), near one (`N`) or far from any
/// (`X`). A space is no result. `control` is the same for a variant with no faults.
fn suite(tests: &[(&str, &str)], control: &[(&str, &str)]) -> Tally {
    let mut header = batch_header(1, Gate::default());
    header.repeat = 3;
    if !control.is_empty() {
        let mut calm = header.variants[0].clone();
        (calm.name, calm.faults) = ("calm".into(), Vec::new());
        header.variants.push(calm);
    }
    let mut events = Vec::new();
    for (variant, tests) in
        [("default", tests), ("calm", control)].into_iter().filter(|(_, tests)| !tests.is_empty())
    {
        for seed in 0..3 {
            let operations = (0..).zip(tests).filter_map(|(op, &(name, letters))| {
                let letter = Some(letters.as_bytes()[seed]).filter(|&letter| letter != b' ')?;
                let stage = if name.ends_with(".py") { Stage::Collection } else { Stage::Call };
                Some(Operation {
                    task: Some(name.into()),
                    test: Some(Test {
                        stage,
                        near: Vec::from_iter((letter == b'N').then(|| "reset".into())),
                    }),
                    causes: Vec::from_iter((letter == b'F').then(|| "reset".into())),
                    bypassed: name.starts_with("unit"),
                    ..operation(op, 1, letter != b'.')
                })
            });
            events.extend(segment(seed as u64, operations).map(|mut event| {
                if let Event::Start(start) = &mut event {
                    start.variant = variant.into();
                }
                event
            }));
        }
    }
    tally(header, events)
}

fn lists(tally: &Tally) -> [String; 3] {
    let tests = judge(tally).variants[0].tests.clone().unwrap();
    let names = |list: Vec<FailingTest>| {
        list.iter()
            .map(|test| format!("{} {}/{}", test.name, test.failures, test.runs))
            .collect::<Vec<_>>()
            .join(", ")
    };
    [tests.only_under_faults, tests.also_without_faults, tests.undecided].map(names)
}

#[test]
fn a_test_needs_a_fault_only_if_each_failure_had_one() {
    let tests = [
        ("a", "F.."),
        ("b", "FF."),
        ("c", "FX."),
        ("d", "FNN"),
        ("e", "FN."),
        ("f", "N.."),
        ("g", "..."),
        ("h.py", " F "),
    ];
    assert_eq!(lists(&suite(&tests, &[])), ["b 2/3, e 2/3, a 1/3, h.py 1/3", "c 2/3", "d 3/3, f 1/3"]);
}

#[test]
fn a_variant_with_no_faults_decides() {
    let tests = [("a", "FFF"), ("b", "NNN"), ("c", "NNN"), ("d", "X.."), ("e.py", "N  ")];
    let control = [("a", ".X."), ("b", "..."), ("c", "XXX"), ("d", "...")];
    assert_eq!(lists(&suite(&tests, &control)), ["b 3/3, e.py 1/3", "a 3/3, c 3/3", "d 1/3"]);
}

#[test]
fn tests_that_need_no_host_do_not_keep_a_suite_from_passing() {
    let report = judge(&suite(&[("unit 1", "..."), ("unit 2", "..."), ("a", "...")], &[]));
    assert_eq!(report.verdict, Verdict::Pass);
    assert_eq!(judge(&suite(&[("unit 1", "...")], &[])).verdict, Verdict::Inconclusive);
}

#[test]
fn each_format_has_the_lists_and_keeps_a_name_as_text() {
    let tally = suite(&[("a[<b>|\x1b]", "F.."), ("broken", "XXX")], &[]);
    let report = judge(&tally);
    for (text, name) in [
        (terminal::render(&report), r"a[<b>|\u{1b}]"),
        (
            markdown::render(&report),
            r"| a\[&lt;b&gt;\|\\u{1b}\] | 1 of 3 | 33.3% | 0.84% to 90.6% | reset 1 | reset 1 |",
        ),
        (html::render(&report, &tally), r">a[&#60;b&#62;|\u{1b}]<"),
    ] {
        let places = ["fail only under a fault", name, "also fail with no fault", "broken"]
            .map(|words| text.find(words));
        assert!(places[0].is_some() && places.is_sorted(), "{places:?} in {text}");
    }
}
