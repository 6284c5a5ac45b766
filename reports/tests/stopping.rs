//! `stop_early` on simulated batches, stopped as the controller stops them.

mod support;

use flakeline_reports::gate::{Count, Gate, Limit, Unit, Verdict};
use flakeline_reports::history::{Header, Operation, WHOLE_FLEET};
use flakeline_reports::judge::judge;
use flakeline_reports::report::VariantReport;
use flakeline_reports::tally::Tally;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use support::{batch_header, header, operation, segment};

const LIMIT: f64 = 0.1;

fn gate() -> Gate {
    Gate { limits: vec![Limit::Rate { max: LIMIT, class: None }], stop_early: true, ..Gate::default() }
}

fn run(header: Header, mut each_seed: impl FnMut() -> Vec<Operation<'static>>) -> VariantReport {
    let seeds = 0..header.repeat;
    let mut tally = Tally::new(header);
    for event in seeds.flat_map(|seed| segment(seed, each_seed().into_iter())) {
        tally.add(&event).unwrap();
        if tally.variants[0].is_decided() {
            break;
        }
    }
    judge(&tally).variants.remove(0)
}

/// Each task fails with its own chance, hosts advance at random, and with `drops` a host leaves at its first failure.
fn play(random: &mut ChaCha8Rng, hosts: u64, tasks: &[f64], drops: bool) -> Vec<Operation<'static>> {
    let (mut active, mut done): (Vec<_>, _) = ((0..hosts).map(|host| (host, 0)).collect(), Vec::new());
    while !active.is_empty() {
        let (host, task) = active.swap_remove(random.random_range(0..active.len()));
        let fails = random.random_bool(tasks[task]);
        done.push(operation(task as u64 * hosts + host, hosts, fails));
        if task + 1 < tasks.len() && !(drops && fails) {
            active.push((host, task + 1));
        }
    }
    done
}

/// The shares of passes and of fails.
fn verdicts(hosts: u64, tasks: &[f64], drops: bool, repeat: u64, runs: u32) -> [f64; 2] {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let header = Header { repeat, ..batch_header(hosts, gate()) };
    let all: Vec<_> =
        (0..runs).map(|_| run(header.clone(), || play(&mut random, hosts, tasks, drops)).verdict).collect();
    [Verdict::Pass, Verdict::Fail]
        .map(|verdict| all.iter().filter(|&&other| other == verdict).count() as f64 / f64::from(runs))
}

#[test]
fn a_batch_at_its_limit_errs_at_most_5_percent_each_way() {
    let shapes =
        [(10, [LIMIT; 3], true), (60, [0.0, 0.0, 3.0 * LIMIT], false), (60, [3.0 * LIMIT, 0.0, 0.0], false)];
    for (hosts, tasks, drops) in shapes {
        let errors = verdicts(hosts, &tasks, drops, 4, 300);
        assert!(errors.iter().all(|&share| share <= 0.05), "{tasks:?}: {errors:?}");
    }
}

#[test]
fn neither_gaps_nor_the_order_of_tasks_keep_a_batch_from_the_right_verdict() {
    for repeat in [1, 10] {
        let verdicts = |tasks: &[f64], drops| verdicts(100, tasks, drops, repeat, 20);
        assert_eq!(verdicts(&[0.0, 0.0, 0.9], true), [0.0, 1.0]);
        assert_eq!(verdicts(&[0.3, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], false), [1.0, 0.0]);
        assert_eq!(verdicts(&[0.02; 5], true), [1.0, 0.0]);
    }
}

#[test]
fn operations_of_the_whole_fleet_count_and_stop_the_run_between_seeds() {
    for (fails, verdict) in [(false, Verdict::Pass), (true, Verdict::Fail)] {
        let whole = |round: u64| Operation { host: WHOLE_FLEET.into(), ..operation(round * 50, 50, fails) };
        let report = run(Header { repeat: 9, ..batch_header(50, gate()) }, || (0..60).map(whole).collect());
        assert_eq!((report.verdict, report.stopped_early, report.operations), (verdict, true, 60));
    }
}

#[test]
fn a_count_stops_a_batch_at_once() {
    let gate = Gate { limits: vec![Limit::Count { max: 0, of: Count::Failures }], ..gate() };
    let report = run(batch_header(10, gate), || (0..100).map(|op| operation(op, 10, op == 2)).collect());
    assert_eq!((report.verdict, report.operations), (Verdict::Fail, 3));
}

#[test]
fn the_first_hosts_do_not_speak_for_the_last() {
    let header = header(200, 200, Gate { unit: Unit::Host, ..gate() });
    assert_eq!(
        run(header, || (0..200).map(|op| operation(op, 200, op >= 100)).collect()).verdict,
        Verdict::Fail
    );
}
