//! Shrinks a batch, whose client chooses its own operations: by hosts, by tasks, and by fault firings.

use std::cell::RefCell;

use anyhow::Result;
use flakeline_reports::history::Operation;
use flakeline_scenarios::plan::Plan;

use super::minimize::{calibrate, least};
use super::{Case, Shrinker, Size};
use crate::controller::Recording;
use crate::studies::narrow::Part;

/// How often each way to run the operation is tried, before the failure counts as gone.
const PASSES: u32 = 3;

impl Case for Part {
    fn narrow(&self, plan: &mut Plan, _: &Operation<'_>) {
        self.apply(plan);
    }

    fn find<'a>(&self, operations: &'a [Operation<'static>]) -> Option<&'a Operation<'static>> {
        Part::find(self, operations)
    }

    fn size(&self) -> Size {
        let tasks = self.selects_tasks().then(|| self.other_tasks());
        Size { hosts: self.hosts.len(), operations: self.operations(), firings: self.firings().len(), tasks }
    }
}

struct Search<'a> {
    shrinker: &'a Shrinker<'a>,
    /// The operations up to the failure.
    lead_up: Vec<Operation<'static>>,
    /// Parts with no faults, and whether each ran well.
    controls: RefCell<Vec<(Part, bool)>>,
    /// Each trial takes seconds, so none is repeated for a part in which the failure has stayed away.
    rejected: RefCell<Vec<Part>>,
}

/// Nothing if the failure does not come back.
pub(super) async fn shrink(
    shrinker: &Shrinker<'_>,
    lead_up: Vec<Operation<'static>>,
) -> Result<Option<Part>> {
    let search = Search {
        shrinker,
        lead_up: with_draws(shrinker, lead_up).await?,
        controls: RefCell::default(),
        rejected: RefCell::default(),
    };
    let Some((mut best, tries)) = search.first().await? else { return Ok(None) };
    shrinker.announce(&best);
    let holds = async |part: Part| Ok(!part.hosts.is_empty() && search.holds(&part, tries).await?);
    loop {
        let before = best.clone();
        best = best
            .with_tasks(&least(best.other_tasks(), async |kept| holds(best.with_tasks(kept)).await).await?);
        best = best
            .with_hosts(&least(best.other_hosts(), async |kept| holds(best.with_hosts(kept)).await).await?);
        // With no firing left, the failure could not have the cause that it had.
        let may_do = |kept: &[(usize, usize)]| !kept.is_empty() || !search.needs_a_rule();
        let fewer = async |kept: &[(usize, usize)]| Ok(may_do(kept) && holds(best.with_firings(kept)).await?);
        best = best.with_firings(&least(best.firings(), fewer).await?);
        if best == before {
            return Ok(Some(best));
        }
    }
}

/// A history lacks the draws if an earlier release wrote it, or if operations overlapped on the host. A replay may
/// have them, and otherwise each cause is tried at its first opportunity.
async fn with_draws(
    shrinker: &Shrinker<'_>,
    mut lead_up: Vec<Operation<'static>>,
) -> Result<Vec<Operation<'static>>> {
    let (saved, plan) = (shrinker.saved, &shrinker.original.plan);
    let undrawn = |lead_up: &[Operation<'_>]| -> Vec<(String, u64)> {
        let own = lead_up.iter().filter(|earlier| earlier.host == saved.operation().host);
        let drawn = own.flat_map(|it| {
            it.draws.iter().map(|draw| &draw.0).chain(it.backend_draws.iter().map(|draw| &draw.0))
        });
        let causes =
            plan.rules.iter().map(|rule| &rule.name).filter(|rule| saved.operation().causes.contains(rule));
        causes
            .filter(|rule| drawn.clone().all(|other| other != *rule))
            .map(|rule| (rule.clone(), 0))
            .collect()
    };
    if undrawn(&lead_up).is_empty() {
        return Ok(lead_up);
    }
    let replay = saved.focused(shrinker.whole, true, &Vec::new());
    let mut again = replay.collect(Recording::default(), shrinker.interrupt).await.unwrap_or_default();
    if let Some(op) =
        Part::whole(plan, &lead_up).find(&again).filter(|it| saved.is_repeated_by(it)).map(|it| it.op)
    {
        again.truncate(again.iter().position(|other| other.op == op).map_or(0, |nth| nth + 1));
        lead_up = again;
    }
    let guesses = undrawn(&lead_up);
    if let Some(failure) = lead_up.last_mut() {
        failure.draws.extend(guesses);
    }
    Ok(lead_up)
}

impl Search<'_> {
    fn needs_a_rule(&self) -> bool {
        let (causes, rules) = (&self.shrinker.saved.operation().causes, &self.shrinker.original.plan.rules);
        !causes.is_empty() && causes.iter().all(|cause| rules.iter().any(|rule| rule.name == *cause))
    }

    /// The narrowest way to run the operation in which it fails, and the tries that a part needs.
    async fn first(&self) -> Result<Option<(Part, u32)>> {
        let parts = Part::all(&self.shrinker.original.plan, &self.lead_up);
        for pass in 0..PASSES {
            self.rejected.take();
            for part in &parts {
                if self.holds(part, 1).await? {
                    if pass == 0 {
                        return Ok(Some((part.clone(), 1)));
                    }
                    self.rejected.take();
                    let tries = calibrate(async || self.trial(part).await).await?;
                    return Ok(Some((part.clone(), tries.unwrap_or(1))));
                }
            }
        }
        Ok(None)
    }

    /// A client may refuse to run at all without a host or a task. Only for the whole batch is that trouble.
    async fn trial(&self, part: &Part) -> Result<Option<bool>> {
        match self.shrinker.trial(part).await {
            Err(_) if !self.is_whole(part) => Ok(Some(false)),
            tried => tried,
        }
    }

    fn is_whole(&self, part: &Part) -> bool {
        !part.selects_tasks() && part.hosts.len() == self.shrinker.original.plan.targets().len()
    }

    fn control(&self, calm: &Part) -> Option<bool> {
        self.controls.borrow().iter().find(|(other, _)| other == calm).map(|&(_, passes)| passes)
    }

    async fn holds(&self, part: &Part, tries: u32) -> Result<bool> {
        if self.rejected.borrow().contains(part) || self.control(&part.with_firings(&[])) == Some(false) {
            return Ok(false);
        }
        for _ in 0..tries {
            if self.trial(part).await? == Some(true) {
                return Ok(self.is_whole(part) || self.can_pass(part).await);
            }
        }
        self.rejected.borrow_mut().push(part.clone());
        Ok(false)
    }

    /// A fault can fail a task before the lack of something else does, and then no fix would make the scenario pass.
    /// So a part must also run with no fault, and with no failure that the whole batch did not have by itself.
    async fn can_pass(&self, part: &Part) -> bool {
        let calm = part.with_firings(&[]);
        if let Some(passes) = self.control(&calm).or((calm == *part).then_some(true)) {
            return passes;
        }
        let is_expected = |failure: &Operation<'_>| {
            let mut unexplained = self.lead_up.iter().filter(|other| !other.ok && other.causes.is_empty());
            !failure.causes.is_empty() || unexplained.any(|other| other.task == failure.task)
        };
        let ran = self.shrinker.run(&calm).await;
        let passes = ran.is_ok_and(|all| all.iter().all(|operation| operation.ok || is_expected(operation)));
        self.controls.borrow_mut().push((calm, passes));
        passes && !self.shrinker.interrupt.has_come()
    }
}
