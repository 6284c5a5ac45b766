//! `flakeline shrink`: delta debugging from one failure to the least that still fails the same way.

mod case;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use flakeline_faults::engine::Keying;
use flakeline_reports::history::Operation;
use flakeline_reports::stats::REPORT_TAIL;
use flakeline_reports::stats::rate::clopper_pearson;
use flakeline_reports::text::{counted, one_line, percent};
use flakeline_scenarios::document::{Document, Overrides, Variant};
use flakeline_scenarios::tree;
use serde_json::Value;

use self::case::Case;
use super::placements::placements;
use super::saved::{Pick, Saved, as_file, rerun};
use super::values::duration;
use crate::controller::out::{check_new, create_new};
use crate::controller::{Interrupt, Run};
use crate::exit::{Exit, bad_input, log, say};
use crate::os::shell::quoted;

const CONFIRMATIONS: u32 = 20;
/// Trials that decide whether the failure is deterministic.
const CALIBRATIONS: u32 = 3;
const MOST_TRIES: u32 = 30;
/// The share of the budget for shrinking. The rest measures how well the result reproduces.
const SEARCH_SHARE: f64 = 0.75;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  flakeline shrink results --op 17 --out bug.toml\n  flakeline run bug.toml"
)]
pub struct Args {
    #[command(flatten)]
    pick: Pick,
    /// The failed operation
    #[arg(long, value_name = "N")]
    op: u64,
    /// The scenario file to write, which must not exist
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// No trial starts after this long; the best result so far is kept
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration)]
    budget: Duration,
}

struct Shrinker<'a> {
    run: Run,
    original: Variant,
    failure: &'a Operation<'static>,
    interrupt: Interrupt,
    deadline: Instant,
    /// How often a candidate is tried before it counts as not failing.
    tries: u32,
}

pub async fn main(args: Args) -> Result<Exit> {
    check_new(&args.out)?;
    let saved = Saved::find_failed(&args.pick, args.op)?;
    let run = Run { seed: saved.seed, ..rerun(&saved.header, &[saved.variant], |_| None).await? };
    let original = run.scenario.variants[0].clone();
    if original.plan.keying() == Keying::Host {
        return Err(bad_input(
            "faults can be pinned only where each host has one visible operation at a time, so not with `per_host` or `batch`; `replay --op` still works",
        ));
    }
    let (started, interrupt) = (Instant::now(), Interrupt::listen()?);
    let base = Run {
        is_traced: false,
        repeat: 1,
        shard: None,
        shows_progress: false,
        boosts: Default::default(),
        ..run.clone()
    };
    let mut shrinker = Shrinker {
        run: base,
        original,
        failure: saved.operation(),
        interrupt,
        deadline: started + args.budget.mul_f64(SEARCH_SHARE),
        tries: 1,
    };
    let Some(case) = shrinker.first_case(&saved, &run).await? else {
        say(
            "The failure did not come back with its faults pinned, so no file was written. It may depend on other hosts' load or on the clock;\n`flakeline replay` repeats the whole run, and `flakeline hunt` searches for a timing window.\n",
        );
        return Ok(if shrinker.interrupt.has_come() { Exit::Interrupted } else { Exit::Inconclusive });
    };
    let case = shrinker.shrink(case).await?;
    let was_cut_short = shrinker.is_spent();

    shrinker.deadline = started + args.budget;
    let (mut hits, mut trials) = (0, 0);
    while trials < CONFIRMATIONS && !shrinker.is_spent() {
        let failed = shrinker.trial(&case).await?;
        (hits, trials) = if shrinker.interrupt.has_come() {
            (hits, trials)
        } else {
            (hits + u32::from(failed), trials + 1)
        };
    }
    let interval = clopper_pearson(hits.into(), trials.into(), REPORT_TAIL);
    let evidence = match trials {
        0 => "It failed the same way at least once; there was no time to measure how often.".to_owned(),
        _ => format!(
            "It failed the same way in {hits} of {trials} fresh trials (95% interval {} to {}).",
            percent(interval.lower),
            percent(interval.upper)
        ),
    };
    create_new(&args.out, &tree::to_toml(&shrinker.file(&case, &saved, &evidence, &args.out))?)?;
    let (operations, firings) = (
        counted(case.rounds.len() as u64, "operation"),
        counted(case.firings().len() as u64, "fault firing"),
    );
    let limit = if was_cut_short { " It may not be the smallest, as the search was cut short." } else { "" };
    say(format_args!(
        "Shrunk to 1 host, {operations} and {firings}.{limit}\n{evidence}\nRun it:  flakeline run {}\n",
        quoted(&args.out.to_string_lossy())
    ));
    Ok(if shrinker.interrupt.has_come() { Exit::Interrupted } else { Exit::Pass })
}

impl Shrinker<'_> {
    fn is_spent(&self) -> bool {
        self.interrupt.has_come() || Instant::now() >= self.deadline
    }

    fn is_same(&self, operation: &Operation<'_>) -> bool {
        operation.class == self.failure.class && operation.causes.is_empty() == self.failure.causes.is_empty()
    }

    /// Replays the operation to learn which draws it met, pins them, and finds how often that fails.
    async fn first_case(&mut self, saved: &Saved, run: &Run) -> Result<Option<Case>> {
        let placements = placements(self.failure, &self.original.plan)?;
        for (attempt, placement) in
            (0..MOST_TRIES).flat_map(|attempt| placements.iter().map(move |placement| (attempt, placement)))
        {
            let focused = saved.focused(run.clone(), attempt % 2 == 1, placement);
            let (_, mut operations) = focused.collect(None, &self.interrupt).await?;
            operations.retain(|operation| operation.op <= self.failure.op);
            let case = Case::of(
                &operations,
                focused.focus.and_then(|focus| focus.pauses_ms.last().copied()).unwrap_or(0.0),
            );
            let (mut hits, mut trials) = (0, 0);
            while operations.last().is_some_and(|last| self.is_same(last))
                && !self.is_spent()
                && (trials < CALIBRATIONS || (hits < trials && hits < 3 && trials < MOST_TRIES))
            {
                hits += u32::from(self.trial(&case).await?);
                trials += 1;
            }
            if hits > 0 {
                // Enough tries that a candidate which fails as often as this one is missed one time in twenty.
                self.tries = ((0.05f64.ln() / (-f64::from(hits) / f64::from(trials)).ln_1p()).ceil() as u32)
                    .clamp(1, MOST_TRIES);
                return Ok(Some(case));
            }
            if self.is_spent() {
                break;
            }
        }
        Ok(None)
    }

    async fn shrink(&self, mut case: Case) -> Result<Case> {
        log(format_args!("Reproduced with {}. Shrinking.", counted(case.rounds.len() as u64, "operation")));
        loop {
            let before = case.clone();
            if self.original.plan.load.operations.is_some() && case.rounds.len() > 1 {
                let earlier = (0..case.rounds.len() - 1).collect();
                case = match case.reconnecting(&self.original) {
                    alone if self.fails(&alone).await? => alone,
                    _ => case.with_rounds(&self.least(earlier, |kept| case.with_rounds(kept)).await?),
                };
            }
            case = case.with_firings(&self.least(case.firings(), |kept| case.with_firings(kept)).await?);
            if case == before {
                return Ok(case);
            }
        }
    }

    /// Removes ever smaller runs of `parts` while the case that `build` makes of the rest still fails.
    async fn least<T: Clone>(&self, mut parts: Vec<T>, build: impl Fn(&[T]) -> Case) -> Result<Vec<T>> {
        let mut size = parts.len();
        while size > 0 {
            let mut start = 0;
            while start < parts.len() {
                let rest = [&parts[..start], &parts[(start + size).min(parts.len())..]].concat();
                if self.fails(&build(&rest)).await? { parts = rest } else { start += size }
            }
            size = if size == 1 { 0 } else { size.div_ceil(2).min(parts.len()) };
        }
        Ok(parts)
    }

    async fn fails(&self, case: &Case) -> Result<bool> {
        for _ in 0..self.tries {
            if !self.is_spent() && self.trial(case).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn trial(&self, case: &Case) -> Result<bool> {
        let scenario = Document::from_json(&case.scenario(&self.original, &self.failure.host))
            .resolve(&Overrides::default())?;
        let (_, operations) = Run { scenario, ..self.run.clone() }.collect(None, &self.interrupt).await?;
        Ok(operations
            .iter()
            .any(|operation| operation.op + 1 == case.rounds.len() as u64 && self.is_same(operation)))
    }

    fn file(&self, case: &Case, saved: &Saved, evidence: &str, path: &Path) -> Value {
        let Operation { op, class, error, .. } = self.failure;
        let about = format!(
            "Operation {op} of `{}` with seed {}, shrunk. It fails as `{}` until the client is fixed.\n{evidence}\nThe client said: {}\n",
            saved.header.scenario,
            saved.seed,
            class.as_deref().unwrap_or_default(),
            one_line(error.as_deref().unwrap_or_default(), 300)
        );
        let name = format!("{}-op-{op}", one_line(&saved.header.scenario, 100));
        as_file(&name, &about, &case.scenario(&self.original, &self.failure.host), &self.run.directory, path)
    }
}
