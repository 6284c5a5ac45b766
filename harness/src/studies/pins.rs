//! Turns the draws that operations met into rules that fire at just those places, whatever the seed.

use std::collections::BTreeMap;

use flakeline_faults::kinds::Point;
use flakeline_faults::rule::{Hosts, Rule, Trigger};
use flakeline_reports::history::Operation;
use flakeline_scenarios::plan::Plan;

#[derive(Clone, Debug, PartialEq)]
pub struct Firing {
    pub rule: String,
    /// Unset where the operation's number says which host is meant.
    pub host: Option<String>,
    /// Which of the rule's opportunities there it took.
    pub opportunity: u64,
}

impl Firing {
    pub fn all_in(operation: &Operation<'_>) -> Vec<Self> {
        let own = operation.draws.iter().map(|(rule, nth)| (rule, None, nth));
        let others = operation.backend_draws.iter().map(|(rule, host, nth)| (rule, Some(host.clone()), nth));
        own.chain(others)
            .map(|(rule, host, &opportunity)| Self { rule: rule.clone(), host, opportunity })
            .collect()
    }

    /// For an operation that must now open the connection that it had inherited. A fault that met its first look-up
    /// or connection must meet its second.
    pub fn reconnecting(&self, plan: &Plan) -> Self {
        let rule = plan.rules.iter().find(|rule| rule.name == self.rule);
        let is_per_connection = rule.is_some_and(|rule| rule.fault.properties().point.is_per_connection());
        Self { opportunity: self.opportunity + u64::from(is_per_connection), ..self.clone() }
    }
}

/// Each firing comes after its operation's number. A rule with no firing is left out.
pub fn pinned(rules: &[Rule], firings: &[(u64, Firing)]) -> Vec<Rule> {
    rules.iter().flat_map(|rule| pin(rule, firings)).collect()
}

/// Pins count one host's opportunities, so each host that a firing names takes a rule of its own.
fn pin(rule: &Rule, firings: &[(u64, Firing)]) -> Vec<Rule> {
    let mut pins: BTreeMap<Option<&String>, Vec<(u64, u64)>> = BTreeMap::new();
    for (op, firing) in firings.iter().filter(|(_, firing)| firing.rule == rule.name) {
        pins.entry(firing.host.as_ref()).or_default().push((*op, firing.opportunity));
    }
    // Such a rule has no opportunity but the opening of its window, in whichever operation that falls.
    let follows_clock = rule.fault.properties().point == Point::Now;
    let each = pins.into_iter().enumerate().map(|(position, (host, pins))| Rule {
        name: if position == 0 { rule.name.clone() } else { format!("{}-{}", rule.name, position + 1) },
        fault: rule.fault.clone(),
        trigger: Trigger {
            hosts: host.map_or(Hosts::All, |host| Hosts::Globs(vec![host.clone()])),
            pinned: (!follows_clock).then_some(pins),
            window: rule.trigger.window.clone().filter(|_| follows_clock),
            probability: 1.0,
            first: None,
            every: None,
            nth: None,
            burst: None,
            open_over: None,
            rate_over: None,
            fleet_wide: false,
            follows: None,
            booting: None,
            // The rest say what an opportunity is, and so keep their meaning beside pins.
            ..rule.trigger.clone()
        },
    });
    each.collect()
}
