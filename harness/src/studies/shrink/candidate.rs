//! A candidate reproducer: one host, some operations, and the faults that fire in each.

use std::collections::BTreeMap;
use std::time::Duration;

use flakeline_faults::rule::{Hosts, Rule, Trigger};
use flakeline_reports::gate::{Count, Limit};
use flakeline_reports::history::Operation;
use flakeline_scenarios::document::Variant;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::gate::Criteria;
use flakeline_scenarios::plan::load::{Load, Pacing};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Firing {
    rule: String,
    /// Unset on the operation's own host.
    backend: Option<String>,
    /// Which of the rule's opportunities there it took in its operation.
    opportunity: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Candidate {
    /// Each operation's firings.
    pub rounds: Vec<Vec<Firing>>,
    /// Before the last operation. It becomes the gap between all.
    pub pause_ms: f64,
}

impl Candidate {
    pub fn of(operations: &[Operation<'_>], pause_ms: f64) -> Self {
        let firings = |operation: &Operation<'_>| {
            let own = operation.draws.iter().map(|(rule, nth)| (rule, None, nth));
            let behind =
                operation.backend_draws.iter().map(|(rule, host, nth)| (rule, Some(host.clone()), nth));
            own.chain(behind)
                .map(|(rule, backend, &opportunity)| Firing { rule: rule.clone(), backend, opportunity })
                .collect()
        };
        Self { rounds: operations.iter().map(firings).collect(), pause_ms }
    }

    /// Each firing's round, and its place there.
    pub fn firings(&self) -> Vec<(usize, usize)> {
        self.rounds
            .iter()
            .enumerate()
            .flat_map(|(round, draws)| (0..draws.len()).map(move |place| (round, place)))
            .collect()
    }

    /// With only these of the earlier rounds.
    pub fn with_rounds(&self, earlier: &[usize]) -> Self {
        Self {
            rounds: earlier
                .iter()
                .map(|&round| &self.rounds[round])
                .chain(self.rounds.last())
                .cloned()
                .collect(),
            ..*self
        }
    }

    pub fn with_firings(&self, kept: &[(usize, usize)]) -> Self {
        let round = |(round, draws): (usize, &Vec<Firing>)| {
            kept.iter().filter(|firing| firing.0 == round).map(|firing| draws[firing.1].clone()).collect()
        };
        Self { rounds: self.rounds.iter().enumerate().map(round).collect(), ..*self }
    }

    /// The last operation alone. It then opens the connection that it had inherited, so the faults that met its
    /// first look-up or connection must meet its second.
    pub fn reconnecting(&self, variant: &Variant) -> Self {
        let shift = |firing: &Firing| {
            let is_per_connection = variant
                .plan
                .rules
                .iter()
                .find(|rule| rule.name == firing.rule)
                .is_some_and(|rule| rule.fault.properties().point.is_per_connection());
            Firing { opportunity: firing.opportunity + u64::from(is_per_connection), ..firing.clone() }
        };
        Self {
            rounds: self.rounds.last().map(|draws| draws.iter().map(shift).collect()).into_iter().collect(),
            ..*self
        }
    }

    /// Makes `plan` an ordinary scenario for `host` alone, which fails until every operation succeeds.
    pub fn narrow(&self, plan: &mut Plan, host: &str) {
        plan.groups.retain(|group| !group.is_target || group.names.iter().any(|name| name == host));
        for group in plan.groups.iter_mut().filter(|group| group.is_target) {
            group.names = group.names.only(host);
        }
        plan.rules = plan.rules.iter().flat_map(|rule| self.pinned(rule)).collect();

        let is_batch = plan.client.is_batch();
        let pacing = match plan.load.pacing.clone() {
            pacing if plan.load.align.is_some() || is_batch => pacing,
            _ if self.rounds.len() <= 1 => Pacing::NO_GAP,
            Pacing::Gap(_) if self.pause_ms < 1.0 => Pacing::NO_GAP,
            Pacing::Gap(_) | Pacing::Rate(_) => {
                Pacing::gap(Duration::from_millis(self.pause_ms.round() as u64))
            }
        };
        let total = (!is_batch).then_some(self.rounds.len() as u64);
        plan.load = Load { total, pacing, align: plan.load.align.take(), ..Load::default() };
        plan.gate = Criteria::of([Limit::Count { max: 0, of: Count::Failures }]);
    }

    /// `rule`, pinned to its firings. Pins count one host's opportunities, so each back end takes a rule of its own.
    fn pinned(&self, rule: &Rule) -> Vec<Rule> {
        let mut pins: BTreeMap<Option<&String>, Vec<(u64, u64)>> = BTreeMap::new();
        for (op, firings) in (0..).zip(&self.rounds) {
            for firing in firings.iter().filter(|firing| firing.rule == rule.name) {
                pins.entry(firing.backend.as_ref()).or_default().push((op, firing.opportunity));
            }
        }
        let each = pins.into_iter().enumerate().map(|(position, (backend, pins))| Rule {
            name: if position == 0 { rule.name.clone() } else { format!("{}-{}", rule.name, position + 1) },
            fault: rule.fault.clone(),
            trigger: Trigger {
                hosts: backend.map_or(Hosts::All, |backend| Hosts::Globs(vec![backend.clone()])),
                pinned: Some(pins),
                // These say what an opportunity is, and so keep their meaning beside pins.
                family: rule.trigger.family,
                address: rule.trigger.address,
                port: rule.trigger.port,
                action: rule.trigger.action.clone(),
                pattern: rule.trigger.pattern.clone(),
                path: rule.trigger.path.clone(),
                ..Trigger::default()
            },
        });
        each.collect()
    }
}
