//! Chooses how far back the weights reach and how much each fault is raised, from what the pilots saw.

use std::collections::HashMap;

use flakeline_faults::rule::{Hosts, Rule};
use flakeline_reports::history::{Boost, Operation};
use flakeline_reports::tally::RequestReport;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::client::Kind;
use flakeline_scenarios::plan::load::Pacing;
use flakeline_scenarios::plan::stacks::{Launch, Style};

/// Higher, and operations that survive a fault become too rare to weigh.
const HIGHEST: f64 = 0.3;
/// In operations on one connection. Harm that lasts longer is taken to last for good.
pub(super) const LONGEST_AFTERMATH: u64 = 4;
/// The part of the boost that goes to all rules alike, since a pilot can miss how one of them fails the client.
const EVEN_SHARE: f64 = 0.25;
const TOO_UNLIKELY: f64 = 1e-4;

pub(super) fn is_rare(rule: &Rule) -> bool {
    rule.trigger.probability > 0.0 && rule.trigger.probability < HIGHEST
}

/// Whether a rare fault can hit a host that works for the operations of others. `requests` are those of a pilot, which show
/// whether the client uses a KDC.
pub(super) fn is_fleet_wide(plan: &Plan, requests: &[RequestReport]) -> bool {
    let listed =
        plan.specs().into_iter().filter(|host| host.is_backend || host.is_shared).map(|host| host.name);
    let kdcs = plan
        .realms()
        .into_iter()
        .map(|realm| realm.kdc)
        .filter(|kdc| requests.iter().any(|row| row.endpoint.starts_with(kdc)));
    let shared: Vec<_> = listed.chain(kdcs).collect();
    let covers_shared =
        |rule: &Rule| !matches!(rule.trigger.hosts, Hosts::Globs(_)) || rule.trigger.names_any(&shared);
    plan.groups.iter().any(|group| group.names.has_wildcard())
        || plan.dialled().is_some()
        || (!shared.is_empty() && plan.rules.iter().any(|rule| is_rare(rule) && covers_shared(rule)))
}

/// Whether nothing of one operation can reach the next.
pub(super) fn is_fresh(plan: &Plan) -> bool {
    let client_forgets = match &plan.client.kind {
        Kind::Exec(_) => true,
        Kind::Stack(stack) if stack.info.launch.style() == Style::Exec => {
            stack.duration("control_persist").is_none()
        }
        // Any other library may cache its look-ups.
        Kind::Stack(stack) => {
            stack.info.launch.style() == Style::BuiltIn && stack.flag("pool") == Some(false)
        }
        Kind::Worker(_) | Kind::Batch(_) => false,
    };
    let has_real_front = plan.has_backends()
        && plan.groups.iter().any(|group| group.is_target && !group.server.is_simulated());
    let lingers = |rule: &Rule| rule.trigger.follows.is_some() || rule.fault.properties().outlasts_operation;
    client_forgets
        && !has_real_front
        && !plan.rules.iter().any(lingers)
        && plan.load.per_host == 1
        && !matches!(plan.load.pacing, Pacing::Rate(_))
}

/// Whether a fault can matter at any later time, in a way that no pilot would show.
pub(super) fn may_never_forget(plan: &Plan) -> bool {
    let tells_of_dropped_hosts =
        plan.client.stack().is_some_and(|stack| matches!(stack.info.launch, Launch::Ansible(_)));
    // One of several pooled connections can lie dead for long before it is used.
    let kills_idle = |rule: &Rule| is_rare(rule) && rule.fault.properties().depends_on_gaps;
    (plan.client.is_batch() && !tells_of_dropped_hosts)
        || (plan.load.per_host > 1 && plan.rules.iter().any(kills_idle))
}

fn met_fault(operation: &Operation<'_>) -> bool {
    operation.boosted_faults.is_some_and(|(_, drawn)| drawn > 0)
}

/// How many earlier operations on a connection a weight must cover, unless it is all of them. That is twice as many as a
/// fault was seen to harm, and one more for the connection that it broke. The pilot must also have seen the harm end.
pub(super) fn memory(pilot: &[Operation<'_>], per_host: u64) -> Option<u64> {
    let (mut since_fault, mut aftermath, mut furthest) = (HashMap::new(), 0, 0);
    for operation in pilot {
        let since = since_fault.entry(&operation.host).or_insert(None);
        *since = if met_fault(operation) { Some(0u64) } else { since.map(|since| since + 1) };
        let distance = since.map(|since| since.div_ceil(per_host));
        furthest = furthest.max(distance.unwrap_or(0));
        aftermath = aftermath.max(if operation.ok { 0 } else { distance.unwrap_or(u64::MAX) });
    }
    let has_ended = aftermath == 0 || aftermath < furthest;
    (aftermath <= LONGEST_AFTERMATH && has_ended && !pilot.iter().any(|operation| operation.drops_host))
        .then(|| 2 * aftermath + 1)
}

/// Whether the client survived its first faults far more often than its later ones, as with a budget of retries.
pub(super) fn wears_out(pilot: &[Operation<'_>]) -> bool {
    let failed: Vec<bool> =
        pilot.iter().filter(|operation| met_fault(operation)).map(|operation| !operation.ok).collect();
    let (early, late) = failed.split_at(failed.iter().position(|&failed| failed).unwrap_or(0));
    let survivors = failed.iter().filter(|&&failed| !failed).count();
    // The chance that so many survivors would all come first.
    let chance: f64 = (0..early.len())
        .map(|nth| (survivors - nth) as f64 / (early.len() + late.len() - nth) as f64)
        .product();
    chance < TOO_UNLIKELY
}

/// For each rule, its mean number of opportunities in an operation, and how many failures it had a part in.
#[derive(Clone, Copy)]
pub(super) struct Seen {
    pub opportunities: f64,
    pub failures: u64,
}

/// About one fault in `span` operations, shared among the rare rules by the failures that each causes.
pub(super) fn probabilities(rules: &[Rule], seen: &[Seen], span: f64) -> Vec<Boost> {
    let rare: Vec<_> = rules.iter().zip(seen).filter(|(rule, _)| is_rare(rule)).collect();
    let (even, failures) = (1.0 / rare.len() as f64, rare.iter().map(|(_, seen)| seen.failures).sum::<u64>());
    let boost = |&(rule, seen): &(&Rule, &Seen)| {
        let blame = if failures == 0 { even } else { seen.failures as f64 / failures as f64 };
        let share = EVEN_SHARE * even + (1.0 - EVEN_SHARE) * blame;
        let drawn = seen.opportunities.min(rule.trigger.first.map_or(f64::MAX, |first| first as f64));
        let real = rule.trigger.probability;
        Boost {
            rule: rule.name.clone(),
            real,
            boosted: (share / (drawn * span).max(1.0)).clamp(real, HIGHEST),
        }
    };
    rare.iter().map(boost).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::studies::testing::variant;

    /// One host's operations: `.` is a success, `s` a fault that was survived, `F` one that was not, and `x` a failure with
    /// no fault of its own.
    fn pilot(marks: &str) -> Vec<Operation<'static>> {
        let operation = |mark| Operation {
            ok: ".s".contains(mark),
            boosted_faults: Some((0.2, "sF".contains(mark).into())),
            ..Operation::default()
        };
        marks.chars().map(operation).collect()
    }

    #[test]
    fn the_memory_outlasts_the_harm_that_was_seen() {
        for (marks, per_host, expected) in [
            ("..F..s.", 1, Some(1)),
            (".Fx..s.x.", 1, Some(5)),
            (".Fxxxx.", 4, Some(3)),
            (".Fxxxxx.", 1, None),
            ("Fx", 1, None),
            ("x..F", 1, None),
        ] {
            assert_eq!(memory(&pilot(marks), per_host), expected, "{marks}");
        }
        assert_eq!(memory(&[Operation { drops_host: true, ..pilot("F").remove(0) }], 1), None);
    }

    #[test]
    fn a_budget_of_retries_is_told_from_luck() {
        assert!(wears_out(&pilot(&format!("s.s..s{}", "F..".repeat(60)))));
        for marks in ["", "sssss", "FFFF", &"sssssssssF".repeat(10), &format!("s{}", "F".repeat(60))] {
            assert!(!wears_out(&pilot(marks)), "{marks}");
        }
    }

    #[test]
    fn a_weight_covers_about_one_fault_shared_by_blame() {
        let chosen = |span, rules: &[(f64, f64, u64)]| {
            let written = rules.iter().enumerate().map(|(name, rule)| {
                format!("{{ name = 'r{name}', kind = 'reset', probability = {} }}", rule.0)
            });
            let plan = variant(&format!(
                "client.stack = 'hyper'\nfaults = [{}]",
                written.collect::<Vec<_>>().join(",")
            ))
            .plan;
            let seen: Vec<_> =
                rules.iter().map(|&(_, opportunities, failures)| Seen { opportunities, failures }).collect();
            probabilities(&plan.rules, &seen, span).iter().map(|boost| boost.boosted).collect::<Vec<_>>()
        };
        assert_eq!(chosen(1.0, &[(0.001, 10.0, 0)]), [0.1]);
        assert_eq!(chosen(1.0, &[(0.001, 0.0, 0)]), [0.3]);
        assert_eq!(chosen(1.0, &[(0.1, 100.0, 0)]), [0.1]);
        assert_eq!(
            chosen(1.0, &[(0.5, 1.0, 9), (0.001, 10.0, 0), (0.0, 1.0, 0), (0.002, 2.0, 0)]),
            [0.05, 0.25]
        );
        assert_eq!(chosen(4.0, &[(0.001, 1.0, 20), (0.001, 1.0, 0)]), [0.21875, 0.03125]);
    }
}
