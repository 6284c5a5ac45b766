//! From counts to verdicts.

pub(crate) mod boost;
mod by_test;
pub mod capacity;
mod checks;
mod dialled;
mod evidence;
mod lenience;
pub mod rate;
mod summary;

use self::capacity::Question;
pub use self::checks::budget_warning;
pub(crate) use self::evidence::broken_client;
pub use self::lenience::{Lenience, leniences};
use crate::compare::{Bounds, Side, compare};
use crate::gate::{Count, Unit, Verdict};
use crate::history::StrayKind;
use crate::report::{FaultReport, HostRate, Quantile, Report, Stray, TaskReport, VERSION, VariantReport};
use crate::stats::REPORT_TAIL;
use crate::stats::rate::clopper_pearson;
use crate::tally::{Counter, Tally, VariantTally};

const QUANTILES: [f64; 4] = [0.5, 0.9, 0.99, 0.999];
const EXAMPLES: usize = 20;

pub fn judge(tally: &Tally) -> Report {
    judge_for(tally, Question::default())
}

pub fn judge_for(tally: &Tally, question: Question) -> Report {
    let header = &tally.header;
    let variants: Vec<_> =
        tally.variants.iter().map(|variant| judge_variant(variant, tally, question)).collect();
    let sides: Vec<_> =
        tally.variants.iter().zip(&variants).map(|(tally, report)| Side { tally, report }).collect();
    let is_comparable = |side: &&Side<'_>| {
        ["faults", "hosts"]
            .iter()
            .all(|key| side.tally.header.scenario[key] == sides[0].tally.header.scenario[key])
            && [side.report, sides[0].report].iter().all(|report| {
                report.operations > 0 && !report.stopped_early && report.rate.method != rate::WEIGHTED
            })
    };
    let pairs: Vec<_> =
        sides.iter().skip(1).filter(is_comparable).map(|&candidate| (sides[0], candidate)).collect();
    Report {
        comparisons: compare(&pairs, Bounds::default()).rows,
        version: VERSION,
        scenario: header.scenario.clone(),
        about: header.about.clone(),
        seed: header.seed,
        repeat: header.repeat,
        shard: header.shard,
        mode: header.mode,
        mode_reason: header.mode_reason.clone(),
        command: header.command.clone(),
        started: header.started.clone(),
        complete: variants.iter().all(|variant| variant.complete),
        verdict: variants.iter().map(|variant| variant.outcome).max().unwrap_or(Verdict::Inconclusive),
        troubles: tally.troubles.counts.keys().cloned().collect(),
        variants,
    }
}

fn judge_variant(variant: &VariantTally, tally: &Tally, question: Question) -> VariantReport {
    let (header, counts) = (&variant.header, &variant.counts);
    let gap = evidence::gap(variant, tally);
    let stopped_early = gap.is_some() && variant.is_decided() && !tally.is_cut_off;
    let gap = gap.filter(|_| !stopped_early);
    let complete = gap.is_none();
    let gates: Vec<_> = header.gate.limits.iter().map(|limit| checks::check(limit, variant)).collect();
    let mut doubts: Vec<String> = gap.into_iter().collect();
    doubts.extend(evidence::doubts(variant, tally));

    let fails = |counts_for: &dyn Fn(&str) -> bool| {
        gates.iter().any(|check| check.verdict == Verdict::Fail && counts_for(&check.key))
    };
    let is_sound = tally.troubles.total == 0;
    // A client that reached no host has shown nothing about faults. Where it went instead is still a finding.
    let has_failed =
        if variant.made_contact() { fails(&|_| true) } else { fails(&|key| key == Count::Strays.key()) };
    let verdict = if has_failed && is_sound {
        Verdict::Fail
    } else if doubts.is_empty() && gates.iter().all(|check| check.verdict == Verdict::Pass) {
        Verdict::Pass
    } else {
        Verdict::Inconclusive
    };
    let outcome = match header.expect {
        None => verdict,
        Some(_) if !complete || !is_sound => Verdict::Inconclusive,
        // A client that never works fails any gate, which shows nothing unless that is the very bug.
        Some(Verdict::Fail)
            if evidence::broken_client(variant).is_some()
                && !fails(&|key| {
                    [Count::Unexplained, Count::Strays].iter().any(|count| count.key() == key)
                }) =>
        {
            Verdict::Inconclusive
        }
        Some(expected) if expected == verdict => Verdict::Pass,
        Some(_) if verdict == Verdict::Inconclusive => Verdict::Inconclusive,
        Some(_) => Verdict::Fail,
    };

    let rate = rate::estimate(variant, None, REPORT_TAIL);
    let per_operation = |count: u64| count as f64 / counts.operations.max(1) as f64;
    let examples = |counter: &Counter| counter.counts.keys().take(EXAMPLES).cloned().collect();
    VariantReport {
        name: header.name.clone(),
        verdict,
        expect: header.expect,
        outcome,
        complete,
        stopped_early,
        summary: summary::sentence(variant, &rate),
        hosts: header.hosts,
        operations: counts.operations,
        failures: counts.classes.total,
        host_rate: host_rate(variant),
        boost: boost::report(variant),
        capacity: capacity::answer(variant, question),
        classes: counts.classes.counts.clone(),
        warnings: counts.warnings.counts.clone(),
        unexplained: counts.unexplained,
        unanswered: counts.unanswered.iter().cloned().collect(),
        duplicates: counts.duplicates.total,
        orphans: counts.orphans.total,
        strays: variant.count(Count::Strays),
        failed_but_applied: counts.failed_but_applied,
        faults: faults(variant),
        endpoints: variant.endpoints.hosts(&variant.runs),
        requests: variant.endpoints.requests(),
        dialled: variant.endpoints.dialled(),
        gates,
        doubts,
        notes: evidence::notes(variant, tally, &rate, stopped_early),
        rate,
        latency: QUANTILES.map(|quantile| latency(variant, quantile)).into(),
        connections_per_operation: per_operation(counts.connections),
        lookups_per_operation: per_operation(counts.lookups),
        recovery_ms: counts.recovery_ms,
        operations_per_second: if counts.elapsed_ms > 0.0 {
            counts.operations as f64 * 1000.0 / counts.elapsed_ms
        } else {
            0.0
        },
        ready_ms: counts.ready_ms,
        elapsed_ms: counts.elapsed_ms,
        usage: counts.usage,
        client_versions: counts.versions.clone(),
        tasks: (counts.tasks.iter())
            .map(|(name, cluster)| TaskReport {
                name: name.clone(),
                operations: cluster.operations,
                failures: cluster.failures,
            })
            .collect(),
        messages: variant.messages(),
        tests: by_test::judge(variant, tally),
        stray_targets: strays(variant),
        duplicate_examples: examples(&counts.duplicates),
        orphan_examples: examples(&counts.orphans),
        never_contacted: evidence::never_contacted(variant)
            .into_iter()
            .take(200)
            .map(str::to_owned)
            .collect(),
    }
}

fn host_rate(variant: &VariantTally) -> HostRate {
    let clusters = variant.clusters(Unit::Host, None);
    let (affected, hosts) =
        (clusters.iter().filter(|host| host.failures > 0).count() as u64, clusters.len() as u64);
    let interval = clopper_pearson(affected as f64, hosts as f64, REPORT_TAIL);
    HostRate {
        hosts,
        affected,
        estimate: affected as f64 / hosts.max(1) as f64,
        lower: interval.lower,
        upper: interval.upper,
    }
}

fn faults(variant: &VariantTally) -> Vec<FaultReport> {
    let each = variant.header.faults.iter().zip(&variant.faults).map(|(header, fault)| FaultReport {
        name: header.name.clone(),
        kind: header.kind.clone(),
        opportunities: fault.opportunities,
        fired: fault.fired,
        survived: fault.survived,
        failed: fault.classes.values().sum(),
        classes: fault.classes.clone(),
    });
    each.collect()
}

pub fn latency(variant: &VariantTally, quantile: f64) -> Quantile {
    let limits = variant.latencies.limits(quantile, REPORT_TAIL);
    let finite = |ms: f64| ms.is_finite().then_some(ms);
    Quantile {
        quantile,
        estimate_ms: finite(limits.estimate),
        lower_ms: finite(limits.lower).or(variant.header.timeout_ms),
        upper_ms: finite(limits.upper),
    }
}

fn strays(variant: &VariantTally) -> Vec<Stray> {
    let kinds = [
        (StrayKind::Lookup, &variant.counts.stray_lookups),
        (StrayKind::Connection, &variant.counts.stray_connections),
    ];
    let each = kinds.into_iter().flat_map(|(kind, counter)| {
        counter.ranked().into_iter().map(move |(target, count)| Stray {
            kind,
            target: target.to_owned(),
            count,
        })
    });
    each.collect()
}
