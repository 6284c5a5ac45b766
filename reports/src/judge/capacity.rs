//! How likely a run of some size is to see a failure, and how large a fleet can be.

use crate::gate::Unit;
use crate::report::Capacity;
use crate::stats::capacity::{largest_fleet, risk};
use crate::stats::rate::clopper_pearson;
use crate::stats::{ALPHA, Interval, REPORT_TAIL};
use crate::tally::VariantTally;

#[derive(Clone, Copy, Debug)]
pub struct Question {
    /// Hosts, and tasks on each. Unset for the size that was measured.
    pub size: Option<(u64, u64)>,
    pub target: f64,
}

impl Default for Question {
    fn default() -> Self {
        Self { size: None, target: 0.05 }
    }
}

pub(super) fn answer(variant: &VariantTally, Question { size, target }: Question) -> Capacity {
    let measured_hosts = variant.header.hosts.max(1);
    let measured_tasks =
        variant.counts.operations.div_ceil(variant.clusters(Unit::Host, None).len().max(1) as u64).max(1);
    let unit = variant.header.gate.unit;
    let (hosts, tasks) = size.filter(|_| unit != Unit::Run).unwrap_or((measured_hosts, measured_tasks));
    let (failed, trials) = match unit {
        Unit::Operation => (variant.counts.classes.total, variant.counts.operations),
        _ => {
            let clusters = variant.clusters(unit, None);
            (clusters.iter().filter(|cluster| cluster.failures > 0).count() as u64, clusters.len() as u64)
        }
    };
    // How many of the things that were counted such a run has. A host with more tasks counts as several.
    let (across, each) = match unit {
        Unit::Operation => (hosts, tasks),
        Unit::Host => (hosts, tasks.div_ceil(measured_tasks)),
        Unit::Run => (1, 1),
    };
    let weighted =
        (!variant.header.boosts.is_empty()).then(|| super::rate::estimate(variant, None, REPORT_TAIL));
    let interval = |tail| match &weighted {
        Some(rate) => Interval { lower: rate.lower, upper: rate.upper },
        None => clopper_pearson(failed as f64, trials as f64, tail),
    };
    let largest = (unit != Unit::Run).then(|| largest_fleet(interval(ALPHA).upper, each, target));
    let is_beyond = |hosts: u64| hosts > measured_hosts || tasks > measured_tasks;
    Capacity {
        hosts,
        tasks,
        risk: risk(
            weighted.as_ref().map_or(failed as f64 / trials.max(1) as f64, |rate| rate.estimate),
            across,
            each,
        ),
        risk_lower: risk(interval(REPORT_TAIL).lower, across, each),
        risk_upper: risk(interval(REPORT_TAIL).upper, across, each),
        risk_is_extrapolated: is_beyond(hosts),
        target,
        largest_fleet: largest,
        largest_fleet_is_extrapolated: largest.is_some_and(is_beyond),
        unit,
    }
}
