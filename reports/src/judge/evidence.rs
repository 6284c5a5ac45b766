//! How far the figures can be trusted.

use std::collections::BTreeSet;

use crate::gate::{Unit, Witness};
use crate::history::{Shard, WHOLE_FLEET};
use crate::report::Rate;
use crate::stats::rate::looks_clustered;
use crate::tally::{RunTally, Tally, VariantTally};
use crate::text::{count, counted, duration, percent, some_of};

const FEW_AFFECTED: u64 = 5;
const FEW_RUNS: u64 = 30;
const NOTABLE_LAG_MS: f64 = 250.0;
/// Leaving out more operations than this could hide failures that are the client's.
const STARVED_SHARE: f64 = 0.01;
/// A client does not work if this share of the operations fails, leaving aside the failures that a fault explains.
const BROKEN_SHARE: f64 = 0.9;
/// Where faults fail nearly everything, a few other failures are no sign of that.
const STRAY_FAILURES: f64 = 0.1;

/// What is missing from the variant's history, if anything is.
pub(super) fn gap(variant: &VariantTally, tally: &Tally) -> Option<String> {
    let header = &tally.header;
    if tally.is_cut_off {
        return Some("The history is cut off in the middle of a line, so the run is incomplete.".to_owned());
    }
    let missing = variant.runs.iter().flat_map(missing_shards).collect::<BTreeSet<_>>();
    if header.shard.is_none() && !missing.is_empty() {
        return Some(format!(
            "The run is incomplete: it lacks shard {}.",
            some_of(missing.iter().map(u64::to_string), 20)
        ));
    }
    let finished =
        variant.runs.iter().filter(|run| run.segments.iter().all(|&(_, finished)| finished)).count() as u64;
    (finished < header.repeat).then(|| match (variant.header.operations, header.shard) {
        (Some(planned), None) => {
            let (done, planned) =
                (count(variant.counts.operations), count(planned.saturating_mul(header.repeat)));
            format!("The run is incomplete: it ended after {done} of {planned} operations.")
        }
        _ => "The run is incomplete: it ended before its client did.".to_owned(),
    })
}

fn missing_shards(run: &RunTally) -> Vec<u64> {
    let shards: Vec<_> = run.segments.iter().filter_map(|&(shard, _)| shard).collect();
    let all = 1..=shards.first().map_or(0, |shard| shard.of);
    all.filter(|&index| shards.iter().all(|shard| shard.index != index)).take(1000).collect()
}

pub(super) fn never_contacted(variant: &VariantTally) -> Vec<&str> {
    if variant.header.is_dialled() {
        return Vec::new();
    }
    let mut hosts: Vec<&str> =
        variant.hosts().filter(|(_, host)| !host.was_contacted).map(|(name, _)| name.as_str()).collect();
    let is_unknown = |name: &&String| variant.runs.iter().all(|run| !run.hosts.contains_key(*name));
    hosts.extend(variant.counts.abandoned_hosts.counts.keys().filter(is_unknown).map(String::as_str));
    hosts.extend(variant.runs.iter().flat_map(|run| &run.never_contacted).map(String::as_str));
    hosts.retain(|name| *name != WHOLE_FLEET);
    hosts.sort_by_key(|name| (name.len(), *name));
    hosts.dedup();
    hosts
}

/// How many of a batch's hosts had neither traffic nor an operation, and how many it had, over its finished seeds.
fn skipped_hosts(variant: &VariantTally) -> (u64, u64) {
    let is_finished =
        |run: &&RunTally| variant.header.is_batch() && run.segments.iter().all(|&(_, finished)| finished);
    let each = variant.runs.iter().filter(is_finished).filter_map(|run| match run.batch_hosts {
        Some(hosts) => Some((
            run.never_contacted.iter().filter(|host| !run.hosts.contains_key(*host)).count() as u64,
            hosts,
        )),
        // With no `reach` event, only operations that name their hosts can tell.
        None if run.hosts.contains_key(WHOLE_FLEET) => None,
        None => {
            let all = variant.header.hosts;
            let share = |shard: Option<Shard>| {
                shard.map_or(all, |Shard { index, of }| {
                    all.saturating_sub(index.saturating_sub(1)).div_ceil(of.max(1))
                })
            };
            let hosts = run.segments.iter().map(|&(shard, _)| share(shard)).fold(0, u64::saturating_add);
            Some((hosts.saturating_sub(run.hosts.len() as u64), hosts))
        }
    });
    each.fold((0, 0), |sum, (skipped, hosts)| (skipped.saturating_add(sum.0), hosts.saturating_add(sum.1)))
}

/// Says how many hosts a batch left out, and whether that is most of them.
fn skipping(variant: &VariantTally) -> Option<(String, bool)> {
    let (skipped, hosts) = Some(skipped_hosts(variant)).filter(|&(skipped, _)| skipped > 0)?;
    let seeds = if variant.runs.len() > 1 { ", counting each seed's" } else { "" };
    Some((
        format!("The batch skipped {} of its {}{seeds}", count(skipped), counted(hosts, "host")),
        skipped > hosts / 2,
    ))
}

/// The doubt about a client that fails whether or not it meets a fault.
pub(crate) fn broken_client(variant: &VariantTally) -> Option<String> {
    let counts = &variant.counts;
    let (unexplained, successes) = (counts.unexplained, counts.operations - counts.classes.total);
    let is_broken = unexplained as f64 >= BROKEN_SHARE * (unexplained + successes) as f64
        && unexplained as f64 > STRAY_FAILURES * counts.operations as f64;
    is_broken.then(|| {
        format!(
            "{} of {} failed with no fault to blame, and {} succeeded, so the run shows nothing about faults. \
             Mend the client's set-up, going by its messages. If these failures are the bug under test, set max_unexplained = 0.",
            count(unexplained),
            counted(counts.operations, "operation"),
            if successes == 0 { "none".to_owned() } else { format!("only {}", count(successes)) }
        )
    })
}

/// Reasons why the variant cannot pass, whatever its gate says.
pub(super) fn doubts(variant: &VariantTally, tally: &Tally) -> Vec<String> {
    let counts = &variant.counts;
    if tally.troubles.total > 0 {
        return vec![
            "The harness had trouble of its own, so these figures say nothing about the client.".to_owned(),
        ];
    }
    if counts.operations == 0 {
        return Vec::from_iter(
            (!variant.runs.is_empty() && !variant.is_decided())
                .then(|| "No operation ran to its end.".to_owned()),
        );
    }
    let advice = "The client must connect to the {host} and {port} that each operation gives it, and through no proxy.";
    let advice = if variant.header.is_dialled() { super::dialled::BYPASS_ADVICE } else { advice };
    if !variant.made_contact() && variant.header.is_dialled() {
        return vec![super::dialled::NO_CONTACT.to_owned()];
    }
    if !variant.made_contact() {
        return vec![format!(
            "None of the client's traffic reached the host that it was meant for, so no fault was tested. {advice}"
        )];
    }
    let mut doubts = Vec::from_iter(broken_client(variant));
    if let Some((skipped, true)) = skipping(variant) {
        doubts.push(format!(
            "{skipped}, so the run says little about the fleet. Let it work on every host in {{inventory}}, or give the \
             scenario only the hosts that it uses."
        ));
    }
    if counts.starved as f64 > STARVED_SHARE * counts.operations as f64 {
        doubts.push("The harness fell behind during more than 1% of the operations. Run it on a quieter machine, or with less load.".to_owned());
    }
    let successes = counts.operations - counts.classes.total;
    if counts.bypassed_successes * 2 > successes {
        let (bypassed, successes) = (count(counts.bypassed_successes), count(successes));
        doubts.push(format!(
            "{bypassed} of {successes} successful operations sent nothing to their own host. {advice}"
        ));
    }
    for (fault, _) in
        variant.header.faults.iter().zip(&variant.faults).filter(|(_, fault)| fault.opportunities == 0)
    {
        let lasted_ms = counts.elapsed_ms
            / variant.runs.iter().map(|run| run.segments.len()).sum::<usize>().max(1) as f64;
        let why = match (fault.window, &fault.if_missed) {
            (Some(window), _) if lasted_ms < window.start_ms => &format!(
                "The load ended after {}, and its window opens at {}. Lengthen the load, or move the window.",
                duration(lasted_ms),
                duration(window.start_ms)
            ),
            (_, Some(advice)) => advice,
            _ if fault.kind == "dns" && variant.header.is_dialled() => {
                "Only the names that --allow covers are looked up in DNS."
            }
            _ if fault.kind == "dns" => {
                "The client looked up no host that the rule covers: give it {host}, not {address}."
            }
            _ => "Check that the rule's conditions match what the client does.",
        };
        doubts.push(format!(
            "The fault `{}` had no opportunity to fire, so the traffic bypassed it. {why}",
            fault.name
        ));
    }
    doubts.extend(super::boost::doubt(variant, tally));
    if let Some(limit) = variant
        .header
        .gate
        .limits
        .iter()
        .find(|limit| limit.witness() == Witness::Ledger && counts.executions == 0)
    {
        let advice = "Only simulated hosts and those with protocol = \"http\" keep one, and an HTTP request must carry ?op={op}.";
        let advice = if variant.header.is_dialled() { super::dialled::LEDGER_ADVICE } else { advice };
        doubts.push(format!(
            "No ledger saw any operation executed, so {} was not tested. {advice}",
            limit.key()
        ));
    }
    doubts
}

pub(super) fn notes(variant: &VariantTally, tally: &Tally, rate: &Rate, stopped_early: bool) -> Vec<String> {
    let counts = &variant.counts;
    let mut notes: Vec<String> = (counts.notices.ranked().into_iter().take(10))
        .map(
            |(notice, times)| {
                if times > 1 { format!("{notice} ({} times)", count(times)) } else { notice.to_owned() }
            },
        )
        .collect();
    notes.extend(super::dialled::notes(variant));
    for (header, fault) in variant.header.faults.iter().zip(&variant.faults) {
        if fault.opportunities > 0 && fault.fired == 0 {
            let opportunities = if fault.opportunities == 1 { "opportunity" } else { "opportunities" };
            notes.push(format!(
                "The fault `{}` never fired in {} {opportunities}.",
                header.name,
                count(fault.opportunities)
            ));
        } else if header.forces_race && !fault.classes.is_empty() {
            notes.push(format!(
                "The fault `{}` forces a race, so the rate is conditional: it is how often the client fails when the race \
                 happens, not how often that is in the field.",
                header.name
            ));
        }
    }
    if let Some((skipped, false)) = skipping(variant) {
        notes.push(format!("{skipped}."));
    }
    let operations = match variant.header.operations {
        Some(each) => Some(each.saturating_mul(tally.header.repeat)),
        None => Some(counts.operations)
            .filter(|&all| all > 0 && tally.header.shard.is_none() && gap(variant, tally).is_none()),
    };
    for found in super::leniences(&variant.header.gate, operations, variant.header.timeout_ms) {
        notes.push(format!("The limit {}: {}.", found.problem, found.remedy));
    }
    notes.extend(super::boost::notes(variant));
    if stopped_early && !variant.weights.has_sample {
        notes.push(
            "The run stopped as soon as the gate had decided, so the interval is only descriptive."
                .to_owned(),
        );
    }
    if counts.usage.worst_lag_ms > NOTABLE_LAG_MS {
        let lag = duration(counts.usage.worst_lag_ms);
        notes.push(format!("The harness's event loop was starved for up to {lag}, which adds to latencies and can cause time-outs."));
    }
    if counts.starved > 0 {
        let starved = counted(counts.starved, "operation");
        notes.push(format!("Left out: {starved} that ran out of time while the harness fell behind."));
    }
    if counts.operations > 0 {
        notes.extend(clustering_notes(variant, rate));
    }
    notes
}

fn clustering_notes(variant: &VariantTally, rate: &Rate) -> Vec<String> {
    let unit = variant.header.gate.unit;
    let mut notes = Vec::new();
    if rate.unit != unit {
        notes.push(match unit {
            Unit::Run => "The faults hit the whole fleet at once, so the interval holds for this run only. --repeat runs more seeds.".to_owned(),
            _ => "The operations of one host are not independent, so the interval is too narrow. Add hosts, or use --repeat.".to_owned(),
        });
    } else if let Some(found) = &rate.clusters {
        let clusters = counted(found.clusters, unit.noun());
        if unit == Unit::Run && found.clusters < FEW_RUNS {
            notes.push(format!(
                "With only {clusters}, a rare kind of bad run may have been missed; 30 or more are safer."
            ));
        }
        if (1..FEW_AFFECTED).contains(&found.affected) {
            let (affected, upper) = (found.affected, percent(found.affected_upper));
            notes.push(format!("Only {affected} of {clusters} had a failure, so the interval is rough. Up to {upper} of them may be affected."));
        }
    } else if looks_clustered(&variant.clusters(Unit::Host, None)) {
        notes.push("Failures gather on some hosts more than chance explains, so the interval is too narrow. Set gate.unit = \"host\".".to_owned());
    }
    notes
}
