//! A candidate reproducer: one host, some operations, and the faults that fire in each.

use std::time::Duration;

use flakeline_reports::gate::{Count, Limit};
use flakeline_reports::history::Operation;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::gate::Criteria;
use flakeline_scenarios::plan::load::{Load, Pacing};

use super::openings::Openings;
use super::{Case, Size};
use crate::studies::pins::{Firing, pinned};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Candidate {
    /// Each operation's firings.
    pub rounds: Vec<Vec<Firing>>,
    /// Before the last operation. It becomes the gap between all.
    pub pause_ms: f64,
    openings: Openings,
}

impl Candidate {
    pub fn of(operations: &[Operation<'_>], pause_ms: f64) -> Self {
        Self {
            rounds: operations.iter().map(Firing::all_in).collect(),
            pause_ms,
            openings: Openings::default(),
        }
    }

    /// With the cuts at `now` that the last of its `operations` met. One that came between two operations is no draw.
    pub fn timed(mut self, operations: &[Operation<'_>], plan: &Plan) -> Self {
        self.openings = Openings::of(operations, &plan.rules);
        for rule in self.openings.rules() {
            if let Some(last) =
                self.rounds.last_mut().filter(|last| last.iter().all(|firing| firing.rule != *rule))
            {
                last.push(Firing { rule: rule.clone(), host: None, opportunity: 0 });
            }
        }
        self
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
            ..self.clone()
        }
    }

    pub fn with_firings(&self, kept: &[(usize, usize)]) -> Self {
        let round = |(round, draws): (usize, &Vec<Firing>)| {
            kept.iter().filter(|firing| firing.0 == round).map(|firing| draws[firing.1].clone()).collect()
        };
        Self { rounds: self.rounds.iter().enumerate().map(round).collect(), ..self.clone() }
    }

    /// The last operation alone, which then opens the connection that it had inherited.
    pub fn reconnecting(&self, plan: &Plan) -> Self {
        let last =
            self.rounds.last().map(|draws| draws.iter().map(|firing| firing.reconnecting(plan)).collect());
        Self { rounds: last.into_iter().collect(), ..self.clone() }
    }
}

impl Case for Candidate {
    fn narrow(&self, plan: &mut Plan, failure: &Operation<'_>) {
        let host = &*failure.host;
        plan.groups.retain(|group| !group.is_target || group.names.iter().any(|name| name == host));
        for group in plan.groups.iter_mut().filter(|group| group.is_target) {
            group.names = group.names.only(host);
        }
        let firing = |(round, place): (usize, usize)| (round as u64, self.rounds[round][place].clone());
        plan.rules = pinned(&plan.rules, &self.firings().into_iter().map(firing).collect::<Vec<_>>());
        self.openings.move_windows(&mut plan.rules, self.rounds.len().saturating_sub(1), self.pause_ms);

        let pacing = match plan.load.pacing.clone() {
            pacing if plan.load.align.is_some() => pacing,
            _ if self.rounds.len() <= 1 => Pacing::NO_GAP,
            Pacing::Gap(_) if self.pause_ms < 1.0 => Pacing::NO_GAP,
            Pacing::Gap(_) | Pacing::Rate(_) => {
                Pacing::gap(Duration::from_millis(self.pause_ms.round() as u64))
            }
        };
        let total = Some(self.rounds.len() as u64);
        plan.load = Load { total, pacing, align: plan.load.align.take(), ..Load::default() };
        plan.gate = Criteria::of([Limit::Count { max: 0, of: Count::Failures }]);
    }

    fn find<'a>(&self, operations: &'a [Operation<'static>]) -> Option<&'a Operation<'static>> {
        operations.iter().find(|operation| operation.op + 1 == self.rounds.len() as u64)
    }

    fn size(&self) -> Size {
        Size { hosts: 1, operations: self.rounds.len(), firings: self.firings().len(), tasks: None }
    }
}
