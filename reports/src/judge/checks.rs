//! Judges each limit of a gate.

use super::rate;
use crate::class::Class;
use crate::gate::{Gate, Limit, Traffic, Unit, Verdict};
use crate::report::Check;
use crate::stats::ALPHA;
use crate::stats::rate::trials_to_decide;
use crate::stats::sequential::Sequential;
use crate::tally::VariantTally;
use crate::text::{count, counted, duration, percent, significant};

/// A verdict, the reason for it, and how many more operations an inconclusive one needs.
type Finding = (Verdict, String, Option<u64>);

pub(super) fn check(limit: &Limit, variant: &VariantTally) -> Check {
    let within = |is_within: bool| if is_within { Verdict::Pass } else { Verdict::Fail };
    let counting =
        |seen: u64, max: u64| (count(max), (within(seen <= max), format!("counted {}", count(seen)), None));
    let (limit_text, (verdict, detail, more_operations)) = match limit {
        Limit::Rate { max, class } => match variant.sequential(class.as_ref().map(Class::name)) {
            Some(test) => (percent(*max), sequential(test, variant)),
            None => (percent(*max), fixed_rate(*max, class.as_ref().map(Class::name), variant)),
        },
        Limit::Count { max, of } => counting(variant.count(*of), *max),
        Limit::ClassCount { max, class } => counting(variant.total(Some(class.name())).failures, *max),
        Limit::Latency { max_ms, quantile } => (duration(*max_ms), latency(*max_ms, *quantile, variant)),
        Limit::Recovery { max_ms } => (duration(*max_ms), recovery(*max_ms, variant)),
        Limit::PerOperation { max, of } => {
            let total = match of {
                Traffic::Connections => variant.counts.connections,
                Traffic::Lookups => variant.counts.lookups,
            };
            let mean = total as f64 / variant.counts.operations.max(1) as f64;
            (
                significant(*max, 6),
                (within(mean <= *max), format!("the mean is {}", significant(mean, 4)), None),
            )
        }
    };
    Check { key: limit.key(), limit: limit_text, verdict, detail, more_operations }
}

fn more_of(unit: Unit) -> &'static str {
    match unit {
        Unit::Operation => "--operations",
        Unit::Host => "more hosts, or --repeat",
        Unit::Run => "--repeat",
    }
}

/// `more` is in the gate's unit.
fn undecided(so_far: String, more: Option<u64>, variant: &VariantTally) -> Finding {
    let unit = variant.header.gate.unit;
    let Some(more) = more else {
        return (
            Verdict::Inconclusive,
            format!("{so_far}; the rate is too close to the limit for any practical run to decide"),
            None,
        );
    };
    let size = match unit {
        Unit::Operation => 1,
        _ => variant.counts.operations.div_ceil(variant.clusters(unit, None).len().max(1) as u64),
    };
    let operations = more.saturating_mul(size);
    let needed = match unit {
        Unit::Operation => format!("{} more operations", count(more)),
        _ => format!("{} more {}s, which is {} operations", count(more), unit.noun(), count(operations)),
    };
    (
        Verdict::Inconclusive,
        format!("{so_far}; at this rate a verdict needs about {needed} ({})", more_of(unit)),
        Some(operations),
    )
}

fn fixed_rate(max: f64, class: Option<&str>, variant: &VariantTally) -> Finding {
    let unit = variant.header.gate.unit;
    let rate = rate::estimate(variant, class, ALPHA);
    if rate.unit != unit {
        let noun = unit.noun();
        let why = format!(
            "the faults make the {noun} the unit, and one {noun} gives no interval ({}, or set gate.unit)",
            more_of(unit)
        );
        return (Verdict::Inconclusive, why, None);
    }
    if rate.upper <= max {
        return (Verdict::Pass, format!("at most {}, with 95% confidence", percent(rate.upper)), None);
    }
    if rate.lower > max {
        return (Verdict::Fail, format!("at least {}, with 95% confidence", percent(rate.lower)), None);
    }
    if rate.method == rate::WEIGHTED {
        return (
            Verdict::Inconclusive,
            format!("could be {} to {}; run more operations", percent(rate.lower), percent(rate.upper)),
            None,
        );
    }
    let needed = trials_to_decide(rate.estimate, max, ALPHA);
    let more = needed.map(|needed| match &rate.clusters {
        None => needed.saturating_sub(variant.counts.operations),
        Some(found) if found.affected == 0 => needed.saturating_sub(found.clusters),
        Some(found) => {
            let growth = needed as f64 * found.design_effect / variant.counts.operations as f64;
            (found.clusters as f64 * (growth - 1.0)).ceil() as u64
        }
    });
    undecided(
        format!("could be {} to {}", percent(rate.lower), percent(rate.upper)),
        more.map(|more| more.max(1)),
        variant,
    )
}

fn sequential(test: &Sequential, variant: &VariantTally) -> Finding {
    let unit = variant.header.gate.unit;
    let failed = if unit == Unit::Operation { "failed" } else { "had a failure" };
    let so_far = format!(
        "sequential test: {} of {} {failed}",
        count(test.failures),
        counted(test.trials, unit.noun())
    );
    match test.verdict {
        Some(verdict) => (verdict, so_far, None),
        None => undecided(so_far, test.trials_to_go(), variant),
    }
}

fn latency(max_ms: f64, quantile: f64, variant: &VariantTally) -> Finding {
    let limits = variant.latencies.limits(quantile, ALPHA);
    if limits.upper <= max_ms {
        return (Verdict::Pass, format!("at most {}, with 95% confidence", duration(limits.upper)), None);
    }
    if limits.lower.is_infinite() {
        return (Verdict::Fail, "the quantile falls among the failures, which rank last".to_owned(), None);
    }
    if limits.lower > max_ms {
        return (Verdict::Fail, format!("at least {}, with 95% confidence", duration(limits.lower)), None);
    }
    let operations = variant.counts.operations;
    let quick: u64 = variant.latencies.bins().filter(|&(ms, _)| ms <= max_ms).map(|(_, count)| count).sum();
    let slow_share = (operations - quick) as f64 / operations.max(1) as f64;
    let more = trials_to_decide(slow_share, 1.0 - quantile, ALPHA)
        .map(|needed| needed.saturating_sub(operations).max(1));
    let upper = if limits.upper.is_finite() {
        format!("to {}", duration(limits.upper))
    } else {
        "or more".to_owned()
    };
    let needs = more.map_or("it is too close to the limit to decide".to_owned(), |more| {
        format!("a verdict needs about {} more operations", count(more))
    });
    (Verdict::Inconclusive, format!("could be {} {upper}; {needs}", duration(limits.lower)), more)
}

fn recovery(max_ms: f64, variant: &VariantTally) -> Finding {
    let Some(recovery) = variant.counts.recovery_ms else {
        return (
            Verdict::Inconclusive,
            "no operation ended after a fault window; lengthen the load".to_owned(),
            None,
        );
    };
    let failing = variant.hosts().filter(|(_, host)| host.is_recovering).count() as u64;
    let seen = format!("the last failure ended {} after its window", duration(recovery));
    let unrecovered = format!("{} never succeeded again", counted(failing, "host"));
    match (recovery <= max_ms, failing) {
        (true, 0) if recovery == 0.0 => (Verdict::Pass, "no failure outlasted its window".to_owned(), None),
        (true, 0) => (Verdict::Pass, seen, None),
        (true, _) => {
            (Verdict::Inconclusive, format!("{unrecovered} before the load ended; lengthen the load"), None)
        }
        (false, 0) => (Verdict::Fail, seen, None),
        (false, _) => (Verdict::Fail, format!("{seen}, and {unrecovered}"), None),
    }
}

/// Says so if a limit could not pass even with no failure at all. The sizes are totals over all seeds.
pub fn budget_warning(gate: &Gate, operations: Option<u64>, hosts: u64, runs: u64) -> Option<String> {
    gate.limits.iter().find_map(|limit| {
        let (needed, unit) = match *limit {
            Limit::Rate { max, .. } if gate.stop_early => {
                (Sequential::new(max, ALPHA).trials_to_go()?, gate.unit)
            }
            Limit::Rate { max, .. } => (trials_to_decide(0.0, max, ALPHA)?, gate.unit),
            Limit::Latency { quantile, .. } => {
                (trials_to_decide(0.0, 1.0 - quantile, ALPHA)?, Unit::Operation)
            }
            Limit::Count { .. }
            | Limit::ClassCount { .. }
            | Limit::Recovery { .. }
            | Limit::PerOperation { .. } => return None,
        };
        let budget = match unit {
            Unit::Operation => operations?,
            Unit::Host => hosts,
            Unit::Run => runs,
        };
        (budget < needed).then(|| {
            let (budget, needed) = (counted(budget, unit.noun()), count(needed));
            format!(
                "a run with no failure cannot pass {} on {budget}: that takes {needed} ({})",
                limit.key(),
                more_of(unit)
            )
        })
    })
}
