//! By seeded simulation: intervals cover the truth, and gates keep to their error rates.

use std::collections::HashMap;

use flakeline_reports::gate::Verdict;
use flakeline_reports::stats::importance::{Group, Weighted, log_weight};
use flakeline_reports::stats::rate::{Cluster, clopper_pearson, clustered, looks_clustered};
use flakeline_reports::stats::sequential::Sequential;
use flakeline_reports::stats::{ALPHA, Interval, REPORT_TAIL};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const RATE: f64 = 5e-4;
const HOSTS: u64 = 200;
const EACH: u64 = 1000;

/// The number of trials up to and including the first that happens.
fn geometric(random: &mut ChaCha8Rng, chance: f64) -> u64 {
    1 + ((1.0 - random.random::<f64>()).ln() / (-chance).ln_1p()) as u64
}

/// Fleets whose failures come at `RATE`, in bursts of the given mean length.
fn fleets(burst: f64, count: usize) -> impl Iterator<Item = Vec<Cluster>> {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    (0..count).map(move |_| {
        let mut hosts = vec![Cluster { failures: 0, operations: EACH }; HOSTS as usize];
        let mut at = geometric(&mut random, RATE / burst) - 1;
        while at < HOSTS * EACH {
            hosts[(at / EACH) as usize].failures += geometric(&mut random, 1.0 / burst);
            at += geometric(&mut random, RATE / burst);
        }
        hosts
    })
}

/// The shares of intervals that lie wholly under the truth, and wholly over it.
fn misses(intervals: impl Iterator<Item = Interval>) -> (f64, f64) {
    let intervals: Vec<_> = intervals.collect();
    let share = |is_miss: fn(&&Interval) -> bool| {
        intervals.iter().filter(is_miss).count() as f64 / intervals.len() as f64
    };
    (share(|interval| interval.upper <= RATE), share(|interval| interval.lower > RATE))
}

fn exact(burst: f64, tail: f64) -> (f64, f64) {
    let mut known = HashMap::new();
    misses(fleets(burst, 20_000).map(|hosts| {
        let failures: u64 = hosts.iter().map(|host| host.failures).sum();
        *known
            .entry(failures)
            .or_insert_with(|| clopper_pearson(failures as f64, (HOSTS * EACH) as f64, tail))
    }))
}

fn by_host(burst: f64, tail: f64) -> (f64, f64) {
    misses(fleets(burst, 2000).map(|hosts| clustered(&hosts, tail).unwrap().interval))
}

#[test]
fn intervals_cover_at_least_94_percent() {
    for (under, over) in [exact(1.0, REPORT_TAIL), by_host(1.0, REPORT_TAIL), by_host(5.0, REPORT_TAIL)] {
        assert!(under + over <= 0.06, "{under} + {over}");
    }
    let (under, over) = exact(5.0, REPORT_TAIL);
    assert!(under + over > 0.4, "bursts should defeat the plain interval, or this test proves nothing");
}

#[test]
fn a_fixed_gate_at_its_threshold_errs_at_most_5_percent_each_way() {
    for (false_passes, false_fails) in [exact(1.0, ALPHA), by_host(5.0, ALPHA)] {
        assert!(
            false_passes <= 0.05 && false_fails <= 0.05 && false_passes > 0.0,
            "{false_passes}, {false_fails}"
        );
    }
}

#[test]
fn a_sequential_gate_at_its_threshold_errs_at_most_5_percent_each_way() {
    let (limit, runs) = (1e-3, 200_000);
    let (test, mut random) = (Sequential::new(limit, ALPHA), ChaCha8Rng::seed_from_u64(1));
    // Evidence for a pass peaks just before a failure, and for a fail just after, so only those need a look.
    let mut run = || {
        let (mut failures, mut trials) = (0, 0);
        while trials < 50_000 {
            trials += geometric(&mut random, limit);
            let before = test.judge(failures, (trials - 1).min(50_000));
            failures += 1;
            if let Some(verdict) = before.or(test.judge(failures, trials).filter(|_| trials <= 50_000)) {
                return verdict;
            }
        }
        Verdict::Inconclusive
    };
    let verdicts: Vec<_> = (0..runs).map(|_| run()).collect();
    for verdict in [Verdict::Pass, Verdict::Fail] {
        let share = verdicts.iter().filter(|&&other| other == verdict).count() as f64 / f64::from(runs);
        assert!((0.03..=0.05).contains(&share), "{verdict}: {share}");
    }
}

#[test]
fn bursts_look_clustered_and_independent_failures_do_not() {
    assert!(fleets(1.0, 2000).filter(|hosts| looks_clustered(hosts)).count() <= 10);
    assert!(fleets(5.0, 2000).filter(|hosts| looks_clustered(hosts)).count() >= 1900);
}

/// Runs rounds of one operation on each host, until the weights give an interval. An operation fails if it meets a
/// fault, or if one of the `harm` operations before it did. A weight covers `memory` earlier ones.
fn boosted(random: &mut ChaCha8Rng, hosts: usize, harm: usize, memory: usize) -> Option<Interval> {
    let raised = (1.0 / (memory + 1) as f64).min(0.3);
    let mut draw = || random.random::<f64>() < raised;
    // As in a run that is well under way, each host has a past.
    let mut faults: Vec<Vec<bool>> = (0..hosts).map(|_| (0..memory).map(|_| draw()).collect()).collect();
    let (mut closed, mut open) = (Weighted::default(), vec![Group::default(); hosts]);
    (0..2000).find_map(|_| {
        for (faults, group) in faults.iter_mut().zip(&mut open) {
            faults.push(draw());
            let among = |latest| faults.iter().rev().take(latest).filter(|&&fault| fault).count() as u64;
            let weight = log_weight(memory as u64 + 1, among(memory + 1), RATE, raised).exp();
            group.add(weight, among(harm + 1) > 0);
            if group.operations == 4 * (memory as u64 + 1) {
                closed.add_group(std::mem::take(group));
            }
        }
        let mut all = closed;
        open.iter().filter(|group| group.operations > 0).for_each(|&group| all.add_group(group));
        all.estimate().interval
    })
}

#[test]
fn weights_over_a_window_cover_the_truth_though_the_run_stops_at_its_first_interval() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for (hosts, harm, memory) in [(80, 0, 1), (4, 0, 1), (80, 1, 3), (4, 2, 5)] {
        let truth = 1.0 - (1.0 - RATE).powi(harm as i32 + 1);
        let intervals = (0..400).filter_map(|_| boosted(&mut random, hosts, harm, memory));
        let covered = intervals.filter(|interval| (interval.lower..=interval.upper).contains(&truth)).count();
        assert!(covered >= 380, "{covered} of 400 on {hosts} hosts, with harm to {harm} more");
    }
}
