//! Limits that no run of a given size can exceed. They keep their meaning, and the user is told.

use crate::gate::{Gate, Limit, Unit};
use crate::stats::ALPHA;
use crate::stats::rate::clopper_pearson;
use crate::text::{count, counted, duration, percent};

#[derive(Debug, PartialEq, Eq)]
pub struct Lenience {
    /// The limit's position in the gate.
    pub limit: usize,
    pub problem: String,
    pub remedy: String,
}

/// `operations` is the total over all seeds, if it is known.
pub fn leniences(gate: &Gate, operations: Option<u64>, timeout_ms: Option<f64>) -> Vec<Lenience> {
    let examine = |limit: &Limit| {
        let key = limit.key();
        match *limit {
            Limit::Rate { max: 1.0.., .. } => Some((
                format!("{key} is 100%, so it cannot fail"),
                "a plain 1 means 100%; for one in a hundred, write \"1%\"".to_owned(),
            )),
            Limit::Rate { max, .. } if gate.unit == Unit::Operation => {
                let all =
                    operations.filter(|&all| clopper_pearson(all as f64, all as f64, ALPHA).lower <= max)?;
                Some((
                    format!(
                        "{key} cannot fail on {}, too few to show a rate over {}",
                        counted(all, "operation"),
                        percent(max)
                    ),
                    "run more operations, or use max_failures, which is a plain count".to_owned(),
                ))
            }
            Limit::Count { of, .. } if !of.counts_operations() => None,
            Limit::ClassCount { max, .. } | Limit::Count { max, .. } => {
                let all = operations.filter(|&all| all <= max)?;
                Some((
                    format!(
                        "{key} allows {} in {}, so it cannot fail",
                        count(max),
                        counted(all, "operation")
                    ),
                    "lower the limit, or run more operations".to_owned(),
                ))
            }
            Limit::Latency { max_ms, .. } => {
                let timeout = duration(timeout_ms.filter(|&timeout_ms| timeout_ms <= max_ms)?);
                Some((
                    format!(
                        "{key} cannot fail on a slow success, because operations are stopped after {timeout}"
                    ),
                    format!("lower the limit, or raise client.timeout above {}", duration(max_ms)),
                ))
            }
            Limit::Rate { .. } | Limit::Recovery { .. } | Limit::PerOperation { .. } => None,
        }
    };
    let each = gate.limits.iter().map(examine).enumerate();
    each.filter_map(|(limit, found)| found.map(|(problem, remedy)| Lenience { limit, problem, remedy }))
        .collect()
}
