//! The result in one plain sentence.

use crate::gate::Unit;
use crate::report::Rate;
use crate::stats::capacity;
use crate::tally::VariantTally;
use crate::text::{count, counted, one_in, percent, significant};

/// Above this, "1 in N" reads worse than a percentage.
const COMMON: f64 = 0.1;

pub(super) fn sentence(variant: &VariantTally, rate: &Rate) -> String {
    let (operations, failures) = (variant.counts.operations, variant.counts.classes.total);
    if operations == 0 {
        return "No operation ran to its end.".to_owned();
    }
    let plain = |share: f64| if share > COMMON { percent(share) } else { one_in(share) };
    if !variant.header.boosts.is_empty() {
        return match rate.lower > 0.0 {
            true => format!(
                "If the fault model holds, {} operations fails ({} to {}).",
                one_in(rate.estimate),
                one_in(rate.upper),
                one_in(rate.lower)
            ),
            false => "The boosted faults gave no usable estimate.".to_owned(),
        };
    }
    if failures == 0 {
        return format!(
            "No failure in {}; the rate is below {}.",
            counted(operations, "operation"),
            plain(rate.upper)
        );
    }
    if !variant.tests.0.is_empty() {
        let failed = variant.runs.iter().filter(|run| !run.failed.is_empty()).count() as u64;
        let runs = counted(variant.runs.len() as u64, "run");
        return format!(
            "The suite failed in {} of {runs}, with {}.",
            count(failed),
            counted(failures, "failure")
        );
    }
    if rate.estimate > COMMON {
        return format!(
            "{} of operations fail ({} to {}).",
            percent(rate.estimate),
            percent(rate.lower),
            percent(rate.upper)
        );
    }
    let lower = if rate.lower < 1e-9 { "almost never".to_owned() } else { one_in(rate.lower) };
    let headline = format!("{} operations fails ({} to {lower})", one_in(rate.estimate), one_in(rate.upper));
    if variant.header.gate.unit != Unit::Operation {
        let unit = rate.unit.max(Unit::Host);
        let clusters = variant.clusters(unit, None);
        let affected = clusters.iter().filter(|cluster| cluster.failures > 0).count() as u64;
        return format!(
            "{headline}; {} of {} had a failure.",
            count(affected),
            counted(clusters.len() as u64, unit.noun())
        );
    }
    if variant.header.is_dialled() {
        return format!("{headline}.");
    }
    // The whole of a large run would fail for certain, which tells nobody anything; one pass over the fleet does.
    let hosts = variant.header.hosts.max(1);
    let risk = |tasks: u64| capacity::risk(rate.estimate, hosts, tasks);
    let tasks = Some(operations / variant.runs.len() as u64 / hosts)
        .filter(|&tasks| tasks > 0 && risk(tasks) < 0.995)
        .unwrap_or(1);
    let chance = if risk(tasks) < 0.995 {
        format!("{}%", significant(risk(tasks) * 100.0, 2))
    } else {
        "over 99%".to_owned()
    };
    format!(
        "{headline}; a run of {} x {} fails {chance} of the time.",
        counted(hosts, "host"),
        counted(tasks, "task")
    )
}
