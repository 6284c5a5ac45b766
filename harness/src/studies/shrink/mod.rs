//! From one failure of a saved run to the least scenario that still fails the same way.

mod candidate;
mod minimize;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use flakeline_faults::engine::Keying;
use flakeline_reports::class::Class;
use flakeline_reports::history::Operation;
use flakeline_reports::stats::REPORT_TAIL;
use flakeline_reports::stats::rate::clopper_pearson;
use flakeline_reports::text::{counted, one_line, percent};
use flakeline_scenarios::document::{Scenario, Variant};

use self::candidate::Candidate;
use self::minimize::{MOST_TRIES, calibrate, minimize};
use super::placements::placements;
use super::saved::{Pick, SavedOperation, as_file, rerun};
use crate::controller::out::{check_new, create_new};
use crate::controller::{Interrupt, Recording, Run, Seeds};
use crate::exit::{bad_input, log};

const CONFIRMATIONS: u32 = 20;
/// The share of the budget for shrinking. The rest measures how well the result reproduces.
const SEARCH_SHARE: f64 = 0.75;

pub struct Shrunk {
    /// Unset if the failure did not come back.
    pub reproducer: Option<Reproducer>,
    pub was_interrupted: bool,
}

pub struct Reproducer {
    pub operations: usize,
    pub firings: usize,
    pub was_cut_short: bool,
    /// How well it reproduces, in the words that its file has.
    pub evidence: String,
}

struct Shrinker<'a> {
    saved: &'a SavedOperation,
    /// The run of the operation's variant.
    whole: &'a Run,
    original: &'a Variant,
    interrupt: &'a Interrupt,
    deadline: Instant,
}

/// Writes the scenario to the new file `out`. No trial starts after `budget`.
pub async fn shrink(pick: Pick<'_>, op: u64, budget: Duration, out: &Path) -> Result<Shrunk> {
    check_new(out)?;
    let saved = &SavedOperation::find_failed(pick, op)?;
    let whole = &rerun(&saved.header, &[saved.variant], None).await?;
    let original = &whole.scenario.variants[0];
    if original.plan.keying() == Keying::Host {
        return Err(bad_input(
            "faults can be pinned only where each host has one visible operation at a time, so not with `per_host` or `batch`; `replay --op` still works",
        ));
    }
    let (started, interrupt) = (Instant::now(), &Interrupt::listen()?);
    let mut shrinker =
        Shrinker { saved, whole, original, interrupt, deadline: started + budget.mul_f64(SEARCH_SHARE) };
    let Some((first, tries)) = shrinker.first_candidate().await? else {
        return Ok(Shrunk { reproducer: None, was_interrupted: interrupt.has_come() });
    };
    log(format_args!("Reproduced with {}. Shrinking.", counted(first.rounds.len() as u64, "operation")));
    let alone = |candidate: &Candidate| original.plan.operations().map(|_| candidate.reconnecting(original));
    let least = minimize(first, alone, async |candidate| shrinker.fails(&candidate, tries).await).await?;
    let was_cut_short = shrinker.is_spent();

    shrinker.deadline = started + budget;
    let evidence = shrinker.confirm(&least).await?;
    create_new(out, &shrinker.file(&least, &evidence, out)?)?;
    let (operations, firings) = (least.rounds.len(), least.firings().len());
    let reproducer = Some(Reproducer { operations, firings, was_cut_short, evidence });
    Ok(Shrunk { reproducer, was_interrupted: interrupt.has_come() })
}

impl Shrinker<'_> {
    fn is_spent(&self) -> bool {
        self.interrupt.has_come() || Instant::now() >= self.deadline
    }

    fn is_same(&self, operation: &Operation<'_>) -> bool {
        let failure = self.saved.operation();
        operation.class == failure.class && operation.causes.is_empty() == failure.causes.is_empty()
    }

    /// Replays the operation to learn which draws it met, and pins them. Gives that, and the tries that it needs.
    async fn first_candidate(&self) -> Result<Option<(Candidate, u32)>> {
        let placements = placements(self.saved.operation(), &self.original.plan)?;
        for (attempt, placement) in
            (0..MOST_TRIES).flat_map(|attempt| placements.iter().map(move |placement| (attempt, placement)))
        {
            let focused = self.saved.focused(self.whole, attempt % 2 == 1, placement);
            let traced = Recording { is_traced: true, ..Recording::default() };
            let mut operations = focused.collect(traced, self.interrupt).await?;
            operations.retain(|operation| operation.op <= self.saved.operation().op);
            let pause_ms = focused.focus.and_then(|focus| focus.pauses_ms.last().copied());
            let candidate = Candidate::of(&operations, pause_ms.unwrap_or(0.0));
            if operations.last().is_some_and(|last| self.is_same(last))
                && let Some(tries) = calibrate(async || self.trial(&candidate).await).await?
            {
                return Ok(Some((candidate, tries)));
            }
            if self.is_spent() {
                break;
            }
        }
        Ok(None)
    }

    async fn fails(&self, candidate: &Candidate, tries: u32) -> Result<bool> {
        for _ in 0..tries {
            if self.trial(candidate).await? == Some(true) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Says how often the candidate fails in fresh trials.
    async fn confirm(&self, candidate: &Candidate) -> Result<String> {
        let (mut hits, mut trials) = (0, 0);
        while trials < CONFIRMATIONS
            && let Some(failed) = self.trial(candidate).await?
            && !self.interrupt.has_come()
        {
            (hits, trials) = (hits + u32::from(failed), trials + 1);
        }
        let interval = clopper_pearson(hits.into(), trials.into(), REPORT_TAIL);
        Ok(match trials {
            0 => "It failed the same way at least once; there was no time to measure how often.".to_owned(),
            _ => format!(
                "It failed the same way in {hits} of {trials} fresh trials (95% interval {} to {}).",
                percent(interval.lower),
                percent(interval.upper)
            ),
        })
    }

    /// Whether the candidate fails as the operation did, or nothing if the time is spent.
    async fn trial(&self, candidate: &Candidate) -> Result<Option<bool>> {
        if self.is_spent() {
            return Ok(None);
        }
        let scenario = Scenario { variants: vec![self.variant(candidate)?], ..self.whole.scenario.clone() };
        let run = Run::new(&self.whole.testbed, scenario, Seeds::one(self.saved.seed));
        let operations = run.collect(Recording::default(), self.interrupt).await?;
        let is_last = |operation: &Operation<'_>| operation.op + 1 == candidate.rounds.len() as u64;
        Ok(Some(operations.iter().any(|operation| is_last(operation) && self.is_same(operation))))
    }

    fn variant(&self, candidate: &Candidate) -> Result<Variant> {
        let variant = self.original.edited(|plan| candidate.narrow(plan, &self.saved.operation().host))?;
        Ok(Variant { expect: None, ..variant })
    }

    fn file(&self, candidate: &Candidate, evidence: &str, path: &Path) -> Result<String> {
        let Operation { op, class, error, .. } = self.saved.operation();
        let about = format!(
            "Operation {op} of `{}` with seed {}, shrunk. It fails as `{}` until the client is fixed.\n{evidence}\nThe client said: {}\n",
            self.saved.header.scenario,
            self.saved.seed,
            class.as_ref().map_or("", Class::name),
            one_line(error.as_deref().unwrap_or_default(), 300)
        );
        let name = format!("{}-op-{op}", one_line(&self.saved.header.scenario, 100));
        as_file(&name, &about, &self.variant(candidate)?.plan, &self.whole.testbed.directory, path)
    }
}
