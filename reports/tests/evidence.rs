//! Runs that show nothing, and gates that cannot fail.

mod support;

use flakeline_reports::compare::{Bounds, Side, compare};
use flakeline_reports::gate::{Count, Gate, Limit, Verdict};
use flakeline_reports::history::{Event, Header, Operation, Shard, WHOLE_FLEET};
use flakeline_reports::judge::{judge, leniences};
use flakeline_reports::report::VariantReport;
use flakeline_reports::tally::Tally;
use support::{batch_header, header, operation, segment, tally};

fn gate(limit: Limit) -> Gate {
    Gate { limits: vec![limit], ..Gate::default() }
}

fn none_of(of: Count) -> Gate {
    gate(Limit::Count { max: 0, of })
}

/// `reach` is how many hosts the batch was given, and how many of them, from the first, it contacted.
fn batch(header: Header, operations: Vec<Operation<'static>>, reach: Option<(u64, u64)>) -> VariantReport {
    let mut events: Vec<_> = segment(1, operations.into_iter()).collect();
    if let Event::Start(start) = &mut events[0] {
        start.shard = header.shard;
    }
    events.insert(
        1,
        Event::Fault { rule: "reset".into(), host: "web-1.fleet.test".into(), op: None, at_ms: 0.0 },
    );
    if let Some((hosts, contacted)) = reach {
        let never_contacted =
            (contacted..hosts).map(|host| operation(host, hosts, false).host.into()).collect();
        events.insert(events.len() - 1, Event::Reach { hosts, never_contacted });
    }
    judge(&tally(header, events)).variants.remove(0)
}

fn exit_status(fails: bool) -> Vec<Operation<'static>> {
    vec![Operation { host: WHOLE_FLEET.into(), ..operation(0, 1, fails) }]
}

fn lines(hosts: u64) -> Vec<Operation<'static>> {
    (0..hosts).map(|op| operation(op, hosts, false)).collect()
}

#[test]
fn a_batch_that_skips_most_of_its_fleet_cannot_pass() {
    let header = || batch_header(100, none_of(Count::Failures));
    for (operations, reach, verdict) in [
        (exit_status(false), Some((100, 1)), Verdict::Inconclusive),
        (exit_status(false), Some((100, 49)), Verdict::Inconclusive),
        (exit_status(false), Some((100, 50)), Verdict::Pass),
        (exit_status(true), Some((100, 1)), Verdict::Fail),
        (lines(3), Some((100, 3)), Verdict::Inconclusive),
        // It works on every host and has lines for a few.
        (lines(3), Some((100, 100)), Verdict::Pass),
        // It reports on every host, and reaches them through the first.
        (lines(100), Some((100, 1)), Verdict::Pass),
        // Histories with no `reach` event.
        (lines(3), None, Verdict::Inconclusive),
        (lines(100), None, Verdict::Pass),
        (exit_status(false), None, Verdict::Pass),
    ] {
        let size = operations.len();
        assert_eq!(batch(header(), operations, reach).verdict, verdict, "{size} operations, {reach:?}");
    }
    let most = batch(header(), exit_status(false), Some((100, 98)));
    assert_eq!(most.notes, ["The batch skipped 2 of its 100 hosts."]);
    assert_eq!(most.never_contacted, ["web-99.fleet.test", "web-100.fleet.test"]);
}

#[test]
fn a_shard_answers_only_for_its_own_hosts() {
    let header = || Header { shard: Some(Shard { index: 2, of: 4 }), ..batch_header(101, Gate::default()) };
    for reach in [Some((25, 25)), None] {
        let whole = batch(header(), lines(25), reach);
        assert_eq!((whole.verdict, whole.notes), (Verdict::Pass, vec![]));
    }
    assert_eq!(batch(header(), lines(2), None).verdict, Verdict::Inconclusive);
}

/// Of 1,000 operations, the first fail by themselves and the next through a fault.
fn failing(unexplained: u64, explained: u64, gate: Gate) -> Tally {
    let each = (0..1000).map(|op| {
        let mut operation = operation(op, 10, op < unexplained + explained);
        operation.causes.retain(|_| op >= unexplained);
        operation
    });
    tally(header(10, 1000, gate), segment(1, each))
}

#[test]
fn a_client_that_fails_with_no_fault_cannot_pass_and_can_still_fail() {
    for (unexplained, explained, gate, verdict) in [
        (1000, 0, Gate::default(), Verdict::Inconclusive),
        (900, 0, Gate::default(), Verdict::Inconclusive),
        (1000, 0, gate(Limit::ClassCount { max: 0, class: "dns".into() }), Verdict::Inconclusive),
        // Frequent faults do not hide that nothing else works.
        (300, 700, Gate::default(), Verdict::Inconclusive),
        (200, 0, Gate::default(), Verdict::Pass),
        (0, 1000, Gate::default(), Verdict::Pass),
        (1, 999, Gate::default(), Verdict::Pass),
        (1000, 0, none_of(Count::Unexplained), Verdict::Fail),
        (1000, 0, none_of(Count::Failures), Verdict::Fail),
    ] {
        assert_eq!(
            judge(&failing(unexplained, explained, gate)).verdict,
            verdict,
            "{unexplained}, {explained}"
        );
    }
}

#[test]
fn a_broken_candidate_is_a_regression_and_a_broken_base_is_no_yardstick() {
    let runs = [failing(0, 50, Gate::default()), failing(1000, 0, Gate::default())];
    let reports = runs.each_ref().map(judge);
    let [works, broken] =
        [0, 1].map(|at| Side { tally: &runs[at].variants[0], report: &reports[at].variants[0] });
    assert_eq!(
        [(works, broken), (broken, works), (broken, broken)]
            .map(|pair| compare(&[pair], Bounds::default()).verdict),
        [Verdict::Fail, Verdict::Inconclusive, Verdict::Inconclusive]
    );
}

#[test]
fn a_limit_is_called_lenient_exactly_when_the_worst_run_does_not_fail_it() {
    let rates = [0.5, 0.74, 0.75, 1.0].map(|max| Limit::Rate { max, class: None });
    let counts = [9, 10].into_iter().flat_map(|max| {
        [Limit::Count { max, of: Count::Failures }, Limit::ClassCount { max, class: "reset".into() }]
    });
    for limit in rates.into_iter().chain(counts) {
        let worst =
            tally(header(2, 10, gate(limit.clone())), segment(1, (0..10).map(|op| operation(op, 2, true))));
        let report = judge(&worst).variants.remove(0);
        let is_noted = report.notes.iter().any(|note| note.contains("cannot fail"));
        assert_eq!(is_noted, report.verdict != Verdict::Fail, "{limit:?}");
    }
}

#[test]
fn limits_beyond_the_time_out_or_the_size_of_a_batch_are_lenient() {
    let p99 = |max_ms| leniences(&gate(Limit::Latency { max_ms, quantile: 0.99 }), None, Some(1e4)).len();
    assert_eq!([9999.0, 1e4].map(p99), [0, 1]);
    // One operation can run twice many times over.
    assert_eq!(leniences(&gate(Limit::Count { max: 10, of: Count::Duplicates }), Some(10), None), []);
    let one = gate(Limit::Count { max: 1, of: Count::Failures });
    let report = batch(batch_header(4, one), exit_status(true), Some((4, 4)));
    assert!(report.notes[0].contains("allows 1 in 1 operation"), "{:?}", report.notes);
}
