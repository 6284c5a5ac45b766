//! What a boosted estimate rests on, and when it is not to be believed.

use serde::Serialize;

use crate::history::Weighing;
use crate::tally::{Flaw, Tally, VariantTally};
use crate::text::{count, counted, percent, significant, some_of};

#[derive(Clone, Debug, Serialize)]
pub struct BoostReport {
    /// What a weight covers: `operation`, `window`, `host` or `run`.
    pub unit: &'static str,
    pub effective_sample_size: f64,
    pub effective_failures: f64,
    pub seeds: u64,
}

pub(super) fn report(variant: &VariantTally) -> Option<BoostReport> {
    let found = (!variant.header.boosts.is_empty()).then(|| variant.weights.estimate())?;
    let unit = match variant.header.weighing {
        Weighing { memory: 0, .. } => "operation",
        Weighing { memory: Weighing::ALL, is_fleet_wide, .. } => {
            if is_fleet_wide {
                "run"
            } else {
                "host"
            }
        }
        _ => "window",
    };
    Some(BoostReport {
        unit,
        effective_sample_size: found.effective_operations,
        effective_failures: found.effective_failures,
        seeds: variant.runs.len() as u64,
    })
}

pub(super) fn doubt(variant: &VariantTally, tally: &Tally) -> Option<String> {
    let header = &variant.header;
    if header.boosts.is_empty() {
        return (variant.weights.has_sample && !header.gate.limits.is_empty()).then(|| {
            "This check ran only the start of the batch. To judge its limits, run without --boost.".to_owned()
        });
    }
    let found = variant.weights.estimate();
    let exactly = match header.weighing.memory {
        Weighing::ALL => "",
        _ => " If a fault harms the client for long, use --boost=host.",
    };
    let Some(interval) = found.interval else {
        let why = match variant.weights.flaw() {
            Some(Flaw::DroppedHosts) => "a failure took its host out of the batch, so the later tasks are too few. Use --boost=host.".to_owned(),
            Some(Flaw::OverlongFailures) => "some failures overlapped too many other operations to be weighed. Lower `per_host`, or run without --boost.".to_owned(),
            None => format!(
                "they amount to {} failures of the 50 needed, and average {} where 1 is right. Run more operations or hosts.{exactly}",
                significant(found.effective_failures, 2),
                significant(found.mean_weight, 3)
            ),
        };
        return Some(format!("The weights give no interval: {why}"));
    };
    let plain =
        tally.variants.iter().find(|other| other.header.name == format!("{} (unboosted)", header.name))?;
    let plain = super::rate::estimate(plain, None, 0.001);
    if plain.upper < interval.lower {
        return Some(format!(
            "The unboosted run fails less often than the estimate allows, so some boosted faults were not weighed. \
             Each operation must keep to its own host and the back ends.{exactly}"
        ));
    }
    (plain.lower > interval.upper)
        .then(|| "The unboosted run fails more often than the estimate allows, so the fault model misses something.".to_owned())
}

pub(super) fn notes(variant: &VariantTally) -> Vec<String> {
    let Some(report) = report(variant) else { return Vec::new() };
    let boosts =
        variant.header.boosts.iter().map(|boost| {
            format!("`{}` from {} to {}", boost.rule, percent(boost.real), percent(boost.boosted))
        });
    let Weighing { memory, is_fleet_wide, .. } = variant.header.weighing;
    let place = if is_fleet_wide { "in the run" } else { "on its host" };
    let covers = match memory {
        0 => "its own operation".to_owned(),
        Weighing::ALL => format!("every operation so far {place}"),
        _ => format!(
            "its own operation and the {} before it {place}, so no fault may matter for longer",
            count(memory.into())
        ),
    };
    let notes = [
        format!(
            "The rate is conditional on the fault model: independent faults at these probabilities, and no other cause of failure. \
             All other figures are those of the boosted run ({}).",
            some_of(boosts, 10)
        ),
        format!(
            "The effective sample size is {}, with {}, from {}. Each weight covers {covers}.",
            counted(report.effective_sample_size as u64, "operation"),
            counted(report.effective_failures as u64, "failure"),
            counted(report.seeds, "seed")
        ),
    ];
    let sample = "The batch was repeating one task, and was stopped once that gave an interval. Any later tasks are left out.";
    notes.into_iter().chain(variant.weights.has_sample.then(|| sample.to_owned())).collect()
}
