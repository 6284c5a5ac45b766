//! Gates and comparisons on made-up histories.

mod support;

use flakeline_reports::compare::{Bounds, Comparison, Side, compare};
use flakeline_reports::gate::{Count, Gate, Limit, Traffic, Unit, Verdict};
use flakeline_reports::history::{FaultWindow, Operation};
use flakeline_reports::judge::{budget_warning, judge};
use flakeline_reports::report::VariantReport;
use flakeline_reports::tally::Tally;
use support::{header, operation, segment, tally};

fn gate(limit: Limit) -> Gate {
    Gate { limits: vec![limit], ..Gate::default() }
}

fn rate(max: f64) -> Gate {
    gate(Limit::Rate { max, class: None })
}

fn run(seed: u64, operations: u64, gate: Gate, fails: impl Fn(u64) -> bool) -> Tally {
    tally(
        header(100, operations, gate),
        segment(seed, (0..operations).map(|op| operation(op, 100, fails(op)))),
    )
}

fn judged(operations: u64, gate: Gate, fails: impl Fn(u64) -> bool) -> VariantReport {
    judge(&run(1, operations, gate, fails)).variants.remove(0)
}

#[test]
fn an_inconclusive_gate_says_how_much_more_it_needs_and_that_is_enough() {
    for every in [u64::MAX, 1501, 601] {
        let fails = |op| op % every == every - 1;
        let short = judged(2000, rate(0.001), fails);
        assert_eq!(short.verdict, Verdict::Inconclusive);
        let operations = 2000 + short.gates[0].more_operations.unwrap();
        // The forecast is for exactly the same rate, so the fraction of a failure goes the way that the rate leans.
        let exact = short.rate.estimate * operations as f64;
        let (failures, verdict) = if short.rate.estimate > 0.001 {
            (exact.ceil(), Verdict::Fail)
        } else {
            (exact.floor(), Verdict::Pass)
        };
        assert_eq!(judged(operations, rate(0.001), |op| op < failures as u64).verdict, verdict);
    }
    assert!(budget_warning(&rate(0.001), Some(2994), 100, 1).unwrap().contains("2,995"));
    assert_eq!(budget_warning(&rate(0.001), Some(2995), 100, 1), None);
}

#[test]
fn the_unit_decides_the_interval() {
    let on_two_hosts = |op| op % 100 < 2 && op < 2500;
    let naive = judged(20_000, rate(0.004), on_two_hosts);
    assert!(naive.verdict == Verdict::Pass && naive.notes.iter().any(|note| note.contains("gate.unit")));
    let by_host = judged(20_000, Gate { unit: Unit::Host, ..rate(0.004) }, on_two_hosts);
    assert_eq!((by_host.verdict, by_host.rate.method), (Verdict::Inconclusive, "korn-graubard"));
    let by_run = judged(20_000, Gate { unit: Unit::Run, ..rate(0.5) }, on_two_hosts);
    assert!(by_run.verdict == Verdict::Inconclusive && by_run.gates[0].detail.contains("--repeat"));
    let spotless = judged(20_000, Gate { unit: Unit::Host, ..rate(0.004) }, |_| false);
    assert_eq!((spotless.verdict, spotless.rate.method), (Verdict::Inconclusive, "cluster-bound"));
}

#[test]
fn slow_failures_are_not_hidden_from_the_sequential_test() {
    // The first ten fail, and finish only after enough successes for a pass.
    let order = (10..1000).chain(0..10).map(|op| operation(op, 100, op < 10));
    let report = judge(&tally(header(100, 1000, Gate { stop_early: true, ..rate(0.01) }), segment(1, order)));
    assert_eq!(report.verdict, Verdict::Fail);
}

#[test]
fn quick_failures_rank_last_in_latency() {
    let p99 = |max_ms| gate(Limit::Latency { max_ms, quantile: 0.99 });
    assert_eq!(
        [20.0, 5.0].map(|max| judged(2000, p99(max), |_| false).verdict),
        [Verdict::Pass, Verdict::Fail]
    );
    assert_eq!(judged(2000, p99(20.0), |op| op % 20 == 0).verdict, Verdict::Fail);
    assert_eq!(judged(200, p99(20.0), |_| false).gates[0].more_operations, Some(99));
}

#[test]
fn class_count_and_amplification_gates_look_at_their_own_figure() {
    let class = |name: &str| Some(name.into());
    for (limit, verdict) in [
        (Limit::Rate { max: 0.01, class: class("dns") }, Verdict::Pass),
        (Limit::Rate { max: 0.01, class: class("reset") }, Verdict::Fail),
        (Limit::PerOperation { max: 1.0, of: Traffic::Connections }, Verdict::Pass),
        (Limit::PerOperation { max: 0.9, of: Traffic::Connections }, Verdict::Fail),
        (Limit::Count { max: 0, of: Count::Unexplained }, Verdict::Pass),
        // No ledger saw these operations, so a count of zero shows nothing.
        (Limit::Count { max: 0, of: Count::Duplicates }, Verdict::Inconclusive),
    ] {
        assert_eq!(judged(1000, gate(limit.clone()), |op| op % 10 == 0).verdict, verdict, "{limit:?}");
    }
}

#[test]
fn recovery_counts_from_the_end_of_the_window() {
    let recovery = |max_ms, operations, last_failure| {
        let mut header = header(100, operations, gate(Limit::Recovery { max_ms }));
        header.variants[0].faults[0].window =
            Some(FaultWindow { start_ms: 100.0, end_ms: Some(300.0), period_ms: None });
        let each = (0..operations).map(|op| Operation {
            duration_ms: 0.0,
            ..operation(op, 100, (100..=last_failure).contains(&op))
        });
        let variant = judge(&tally(header, segment(1, each))).variants.remove(0);
        (variant.verdict, variant.recovery_ms)
    };
    assert_eq!(recovery(200.0, 1000, 450), (Verdict::Pass, Some(150.0)));
    assert_eq!(recovery(100.0, 1000, 450), (Verdict::Fail, Some(150.0)));
    assert_eq!(recovery(200.0, 400, 450), (Verdict::Inconclusive, Some(99.0)));
    assert_eq!(recovery(200.0, 250, 450), (Verdict::Inconclusive, None));
}

fn compared(base: &Tally, candidate: &Tally, bounds: Bounds) -> Comparison {
    let reports = (judge(base), judge(candidate));
    let side = |tally, report| Side { tally, report };
    compare(
        &[(
            side(&base.variants[0], &reports.0.variants[0]),
            side(&candidate.variants[0], &reports.1.variants[0]),
        )],
        bounds,
    )
}

#[test]
fn matching_seeds_pair_operations_and_see_a_smaller_change() {
    let base = run(1, 20_000, Gate::default(), |op| op % 201 == 0);
    let six_more = |op| op % 201 == 0 || (1..=6).contains(&op);
    let verdict = |seed, gate| compared(&base, &run(seed, 20_000, gate, six_more), Bounds::default());
    assert_eq!(
        [1, 2].map(|seed| (verdict(seed, Gate::default()).verdict, seed)),
        [(Verdict::Fail, 1), (Verdict::Pass, 2)]
    );
    // With four rates under test, the same evidence is no longer enough.
    let limits =
        ["reset", "dns", "tls"].map(|class| Limit::Rate { max: 0.5, class: Some(class.into()) }).into();
    let corrected = verdict(1, Gate { limits, ..Gate::default() }).rows.remove(0);
    assert_eq!((corrected.verdict, (corrected.adjusted_p_value * 64.0).round()), (Verdict::Pass, 4.0));
}

#[test]
fn two_spotless_runs_pass_only_under_a_floor() {
    let spotless = run(1, 5000, Gate::default(), |_| false);
    let verdicts = [None, Some(1e-4), Some(1e-3)]
        .map(|floor| compared(&spotless, &spotless, Bounds { floor, ..Bounds::default() }).verdict);
    assert_eq!(verdicts, [Verdict::Inconclusive, Verdict::Inconclusive, Verdict::Pass]);
}
