//! Chooses the interval that fits the gate's unit.

use crate::gate::Unit;
use crate::report::{Clusters, Rate};
use crate::stats::rate::{clopper_pearson, clustered};
use crate::tally::VariantTally;

pub const WEIGHTED: &str = "importance-sampling";

/// The rate of one class of failure, or of all.
///
/// With too few clusters of the gate's unit it falls back to the next smaller one, and its `unit` says so.
pub fn estimate(variant: &VariantTally, class: Option<&str>, tail: f64) -> Rate {
    if !variant.header.boosts.is_empty() && class.is_none() {
        let found = variant.weights.estimate();
        let (lower, upper) = found.interval.map_or((0.0, 1.0), |interval| (interval.lower, interval.upper));
        return Rate {
            estimate: found.rate,
            lower,
            upper,
            method: WEIGHTED,
            unit: Unit::Operation,
            clusters: None,
        };
    }
    let total = variant.total(class);
    let estimate = total.failures as f64 / total.operations.max(1) as f64;
    for unit in [Unit::Run, Unit::Host].into_iter().filter(|&unit| unit <= variant.header.gate.unit) {
        let clusters = variant.clusters(unit, class);
        let Some(found) = clustered(&clusters, tail) else { continue };
        // With no failure there is no telling how large a cluster of them would be.
        let (upper, method) = match total.failures {
            0 => (found.affected_upper, "cluster-bound"),
            _ => (found.interval.upper, "korn-graubard"),
        };
        let clusters = Some(Clusters {
            clusters: clusters.len() as u64,
            affected: found.affected,
            affected_upper: found.affected_upper,
            design_effect: found.upper_design_effect,
        });
        return Rate { estimate, lower: found.interval.lower, upper, method, unit, clusters };
    }
    let interval = clopper_pearson(total.failures as f64, total.operations as f64, tail);
    Rate {
        estimate,
        lower: interval.lower,
        upper: interval.upper,
        method: "clopper-pearson",
        unit: Unit::Operation,
        clusters: None,
    }
}
