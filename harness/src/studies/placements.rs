//! Where a replay puts the faults that an operation met on back ends.
//!
//! A back end draws by the order in which traffic reaches it, so one operation alone would meet other draws. Its
//! faults are pinned instead. Where operations overlapped, the history has only an upper bound on each place.

use anyhow::Result;
use flakeline_faults::rule::Rule;
use flakeline_reports::history::Operation;
use flakeline_scenarios::plan::Plan;

use crate::exit::bad_input;

const MOST_PLACEMENTS: usize = 48;
const MOST_FIRINGS: usize = 3;

/// Each firing's rule and back end, and which of the rule's opportunities there it takes in the operation.
pub type Placement = Vec<(String, String, u64)>;

/// The placements to try, the likeliest first. There is one if it is known exactly.
pub fn placements(operation: &Operation<'_>, plan: &Plan) -> Result<Vec<Placement>> {
    let is_drawn = |rule: &&Rule| !rule.trigger.is_certain() && rule.trigger.pinned.is_none();
    let causes: Vec<&Rule> =
        plan.rules.iter().filter(is_drawn).filter(|rule| operation.causes.contains(&rule.name)).collect();
    let is_behind = |rule: &&&Rule| {
        let named = |is_target| {
            plan.groups
                .iter()
                .any(|group| group.is_target == is_target && rule.trigger.names_any(&group.names))
        };
        // An agent draws by its own counts, which a replay repeats.
        named(false) && !named(true) && plan.agent_count() == 0
    };
    if let Some(rule) = causes
        .iter()
        .filter(is_behind)
        .find(|rule| operation.backend_draws.iter().all(|draw| draw.0 != rule.name))
    {
        return Err(bad_input(format!(
            "operation {} failed of `{}` on a back end, and the history does not say where that fault was drawn, so it \
             cannot be repeated alone; `flakeline replay` without --op repeats the whole run",
            operation.op, rule.name
        )));
    }
    if plan.concurrency() == 1 {
        return Ok(vec![operation.backend_draws.clone()]);
    }
    let is_cause = |draw: &&(String, String, u64)| causes.iter().any(|rule| rule.name == draw.0);
    Ok(candidates(&operation.backend_draws.iter().filter(is_cause).cloned().collect::<Vec<_>>()))
}

/// Runs of the recorded firings, moved to each earlier place. Firings of one rule on one host follow each other, as
/// they do when a client retries.
fn candidates(recorded: &[(String, String, u64)]) -> Vec<Placement> {
    let mut all = Vec::new();
    for start in 0..=recorded.iter().map(|draw| draw.2).max().unwrap_or(0).min(MOST_PLACEMENTS as u64) {
        for run in (1..=MOST_FIRINGS).flat_map(|length| recorded.windows(length)) {
            let moved = |(position, (rule, host, _)): (usize, &(String, String, u64))| {
                let before =
                    run[..position].iter().filter(|other| (&other.0, &other.1) == (rule, host)).count();
                (rule.clone(), host.clone(), start + before as u64)
            };
            let placement: Placement = run.iter().enumerate().map(moved).collect();
            if all.len() < MOST_PLACEMENTS && !all.contains(&placement) {
                all.push(placement);
            }
        }
    }
    if !all.iter().any(|placement| placement == recorded) {
        all.push(recorded.to_vec());
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn firings_move_to_each_earlier_place_and_stay_in_order() {
        let places = |recorded: &[u64]| -> Vec<Vec<u64>> {
            let recorded: Vec<_> =
                recorded.iter().map(|&nth| ("reset".to_owned(), "back".to_owned(), nth)).collect();
            candidates(&recorded)
                .iter()
                .map(|placement| placement.iter().map(|draw| draw.2).collect())
                .collect()
        };
        assert_eq!(places(&[]), [[0; 0]]);
        assert_eq!(places(&[2]), [[0], [1], [2]]);
        assert_eq!(places(&[0, 2]), [&[0][..], &[0, 1], &[1], &[1, 2], &[2], &[2, 3], &[0, 2]]);
    }
}
