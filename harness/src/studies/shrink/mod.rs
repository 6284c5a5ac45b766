//! From one failure of a saved run to the least scenario that still fails the same way.

mod batch;
mod candidate;
mod minimize;
mod openings;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use flakeline_faults::engine::Keying;
use flakeline_reports::class::Class;
use flakeline_reports::history::Operation;
use flakeline_reports::stats::REPORT_TAIL;
use flakeline_reports::stats::rate::clopper_pearson;
use flakeline_reports::text::{counted, gist, one_line, percent, some_of};
use flakeline_scenarios::document::Variant;
use flakeline_scenarios::plan::Plan;

use self::candidate::Candidate;
use self::minimize::{MOST_TRIES, calibrate, minimize};
use super::placements::placements;
use super::saved::{Pick, SavedOperation, as_file, rerun};
use crate::controller::out::{check_new, create_new};
use crate::controller::{Interrupt, Recording, Run};
use crate::exit::{bad_input, log};

const BUDGET: Duration = Duration::from_secs(60);
const CONFIRMATIONS: u32 = 20;
/// Each trial of a batch takes seconds.
const BATCH_BUDGET: Duration = Duration::from_secs(300);
const BATCH_CONFIRMATIONS: u32 = 5;
/// The share of the budget for shrinking. The rest measures how well the result reproduces.
const SEARCH_SHARE: f64 = 0.75;

pub struct Shrunk {
    /// Unset if the failure did not come back.
    pub reproducer: Option<Reproducer>,
    pub was_out_of_time: bool,
    pub was_interrupted: bool,
}

pub struct Reproducer {
    /// "1 host, 2 tasks and 1 fault firing".
    pub size: String,
    /// What could not be removed, each a sentence.
    pub kept: Vec<String>,
    pub was_cut_short: bool,
    /// How well it reproduces, in the words that its file has.
    pub evidence: String,
}

/// Some of the run, in which the failure may come back.
trait Case {
    /// Makes `plan` an ordinary scenario for it, which fails until every operation succeeds.
    fn narrow(&self, plan: &mut Plan, failure: &Operation<'_>);
    /// The one of its operations that stands for the failure.
    fn find<'a>(&self, operations: &'a [Operation<'static>]) -> Option<&'a Operation<'static>>;
    fn size(&self) -> Size;
}

struct Size {
    hosts: usize,
    operations: usize,
    firings: usize,
    /// Those other than the failing one, if the client runs only the tasks that it is told to.
    tasks: Option<Vec<String>>,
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
pub async fn shrink(pick: Pick<'_>, op: u64, budget: Option<Duration>, out: &Path) -> Result<Shrunk> {
    check_new(out)?;
    let saved = &SavedOperation::find_failed(pick, op)?;
    let mut whole = rerun(&saved.header, &[saved.variant], None).await?;
    let original = &whole.scenario.variants[0].clone();
    // The file keeps the setting, but nobody wants the output of each trial.
    whole.scenario.variants[0].plan.client.hide_output();
    let whole = &whole;
    let is_batch = original.plan.client.is_batch();
    if original.plan.keying() == Keying::Host && (!is_batch || original.plan.agent_count() > 0) {
        return Err(bad_input(
            "faults can be pinned only where each host has one operation at a time, so not with `per_host` or agents; `replay --op` still works",
        ));
    }
    let budget = budget.unwrap_or(if is_batch { BATCH_BUDGET } else { BUDGET });
    let (started, interrupt) = (Instant::now(), &Interrupt::listen()?);
    let mut shrinker =
        Shrinker { saved, whole, original, interrupt, deadline: started + budget.mul_f64(SEARCH_SHARE) };
    let (least, confirmations) = match is_batch {
        true => (batch::shrink(&shrinker, saved.fleet_lead_up(pick)?).await?.map(boxed), BATCH_CONFIRMATIONS),
        false => (shrinker.least_candidate().await?.map(boxed), CONFIRMATIONS),
    };
    let was_cut_short = shrinker.is_spent();
    let Some(least) = least else {
        return Ok(Shrunk {
            reproducer: None,
            was_out_of_time: was_cut_short,
            was_interrupted: interrupt.has_come(),
        });
    };

    shrinker.deadline = started + budget;
    let evidence = shrinker.confirm(&*least, confirmations).await?;
    create_new(out, &shrinker.file(&*least, &evidence, out)?)?;
    let kept = if was_cut_short { Vec::new() } else { shrinker.kept(&least.size()) };
    let reproducer =
        Some(Reproducer { size: shrinker.describe(&least.size()), kept, was_cut_short, evidence });
    Ok(Shrunk { reproducer, was_out_of_time: was_cut_short, was_interrupted: interrupt.has_come() })
}

fn boxed(case: impl Case + 'static) -> Box<dyn Case> {
    Box::new(case)
}

impl Shrinker<'_> {
    fn is_spent(&self) -> bool {
        self.interrupt.has_come() || Instant::now() >= self.deadline
    }

    fn noun(&self) -> &'static str {
        if self.original.plan.client.is_suite() { "test" } else { "task" }
    }

    fn describe(&self, size: &Size) -> String {
        let work = match &size.tasks {
            Some(others) => counted(others.len() as u64 + 1, self.noun()),
            None => counted(size.operations as u64, "operation"),
        };
        let (hosts, firings) =
            (counted(size.hosts as u64, "host"), counted(size.firings as u64, "fault firing"));
        format!("{hosts}, {work} and {firings}")
    }

    fn kept(&self, size: &Size) -> Vec<String> {
        let (client, noun) = (&self.original.plan.client, self.noun());
        let tasks = match &size.tasks {
            Some(others) if others.is_empty() => None,
            Some(others) => {
                let names = some_of(others.iter().map(|task| format!("`{}`", one_line(task, 100))), 5);
                Some(format!("The failing {noun} needs {names} to run first."))
            }
            None if !client.is_batch() => None,
            None if client.stack().is_some_and(|stack| stack.can_select()) => {
                Some(format!("No {noun} is left out, because the failure then did not come back."))
            }
            None => Some(format!("No {noun} is left out, because this client cannot be told which to run.")),
        };
        let hosts = (size.hosts > 1).then(|| "The client needs each host that is left.".to_owned());
        tasks.into_iter().chain(hosts).collect()
    }

    fn announce(&self, case: &dyn Case) {
        log(format_args!("Reproduced with {}. Shrinking.", self.describe(&case.size())));
    }

    async fn least_candidate(&self) -> Result<Option<Candidate>> {
        let Some((first, tries)) = self.first_candidate().await? else { return Ok(None) };
        self.announce(&first);
        let alone = |candidate: &Candidate| candidate.reconnecting(&self.original.plan);
        minimize(first, alone, async |candidate| self.fails(&candidate, tries).await).await.map(Some)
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
            let candidate =
                Candidate::of(&operations, pause_ms.unwrap_or(0.0)).timed(&operations, &self.original.plan);
            if operations.last().is_some_and(|last| self.saved.is_repeated_by(last))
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
    async fn confirm(&self, candidate: &dyn Case, most: u32) -> Result<String> {
        let (mut hits, mut trials) = (0, 0);
        while trials < most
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
    async fn trial(&self, candidate: &dyn Case) -> Result<Option<bool>> {
        if self.is_spent() {
            return Ok(None);
        }
        let operations = self.run(candidate).await?;
        Ok(Some(candidate.find(&operations).is_some_and(|again| self.saved.is_repeated_by(again))))
    }

    async fn run(&self, candidate: &dyn Case) -> Result<Vec<Operation<'static>>> {
        let run = self.saved.edited(self.whole, |plan| candidate.narrow(plan, self.saved.operation()))?;
        run.collect(Recording::default(), self.interrupt).await
    }

    fn file(&self, candidate: &dyn Case, evidence: &str, path: &Path) -> Result<String> {
        let Operation { op, class, error, .. } = self.saved.operation();
        let about = format!(
            "Operation {op} of `{}` with seed {}, shrunk. It fails as `{}` until the client is fixed.\n{evidence}\nThe client said: {}\n",
            self.saved.header.scenario,
            self.saved.seed,
            class.as_ref().map_or("", Class::name),
            gist(error.as_deref().unwrap_or_default(), 300)
        );
        let name = format!("{}-op-{op}", one_line(&self.saved.header.scenario, 100));
        let variant = self.original.edited(|plan| candidate.narrow(plan, self.saved.operation()))?;
        as_file(&name, &about, &variant.plan, &self.whole.testbed.directory, path)
    }
}
