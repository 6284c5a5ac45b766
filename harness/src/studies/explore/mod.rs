//! Every step, once: runs with no fault list what the client does, and then each step meets each fault that applies.
//!
//! `subject` makes those runs, and `survey`, `shapes` and `steps` read them. `menu` has the faults. `search` chooses the
//! trials, `trial` grades one, and `bench` runs them side by side. `account` words the result.

mod account;
mod bench;
mod menu;
mod progress;
mod search;
mod shapes;
mod steps;
mod subject;
mod survey;
mod trial;
mod wanted;

use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use flakeline_reports::exploration::Exploration;
use flakeline_reports::history::{Mode, Shard, millis};
use flakeline_reports::report::VERSION;
use flakeline_reports::text::counted;
use flakeline_scenarios::document::Scenario;
use flakeline_scenarios::source::Source;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use self::account::Folder;
use self::bench::Bench;
pub use self::menu::fault_names;
use self::progress::Progress;
use self::search::Search;
use self::subject::{Notes, Scout};
pub use self::wanted::Wanted;
use super::waits::words;
use crate::controller::out::OutDir;
use crate::controller::{Interrupt, Run, Seeds, Testbed};
use crate::exit::bad_input;
use crate::network::capabilities;

/// With no budget, a search that has a match looks for other ways until it has run this long.
const ENOUGH_FOR_A_MATCH: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(100);

pub struct Settings {
    pub wanted: Option<Wanted>,
    pub depth: usize,
    /// The only faults to try, unless it is empty.
    pub faults: Vec<String>,
    pub budget: Option<Duration>,
    pub shard: Option<Shard>,
    pub jobs: Option<usize>,
    pub patience: Option<Duration>,
    pub recovery: Option<Duration>,
    /// Whether the scenario's number of operations is the user's own for this search.
    pub keeps_operations: bool,
}

pub struct Request<'a> {
    pub scenario: Scenario,
    pub source: Source,
    /// What the result calls the client.
    pub subject: String,
    pub settings: Settings,
    pub mode: Option<Mode>,
    pub out: Option<&'a OutDir>,
}

/// With whether it was interrupted.
pub async fn explore(request: Request<'_>) -> Result<(Exploration, bool)> {
    let Request { mut scenario, source, subject, settings, mode, out } = request;
    // Their traffic follows no operation, so it comes in no order that a step could be found in again.
    if scenario.variants.iter().any(|variant| variant.plan.groups.iter().any(|group| group.is_agents())) {
        return Err(bad_input(
            "`explore` cannot list the steps of [[agents]]; use `flakeline run` with faults, or explore a command that does one agent's work and ends",
        ));
    }
    let (began, mut seen) = (Instant::now(), HashSet::new());
    scenario.variants.iter_mut().for_each(|variant| subject::strip(&mut variant.plan, &settings));
    // Variants that differ only in their faults are the same here.
    scenario.variants.retain(|variant| seen.insert(variant.plan.to_json().to_string()));
    let testbed = Testbed::prepare(&scenario, &source, mode).await?;
    out.map(OutDir::create).transpose()?;
    let bench = Bench::new(Run::new(&testbed, scenario, Seeds::one(1)), settings.jobs);
    let (variants, mode) = (&bench.run.scenario.variants, capabilities(testbed.mode));
    if settings.jobs.is_none() && variants.iter().any(|variant| subject::needs_solitude(&variant.plan, mode))
    {
        bench.is_serial.set(true);
    }
    let (interrupt, stop) = (Interrupt::listen()?, Interrupt::default());
    let (notes, progress) = (Notes::default(), Progress::new());

    let work = async {
        progress.say("Running the client with no fault, to list its steps.");
        let scouted = variants.iter().map(async |variant| {
            let label = (variants.len() > 1).then(|| variant.name.clone());
            Scout { bench: &bench, settings: &settings, notes: &notes, stop: &stop, label }
                .subjects(variant)
                .await
        });
        let subjects: Vec<_> = try_join_all(scouted).await?.into_iter().flatten().map(Rc::new).collect();
        let was_cut_short = stop.has_come();
        if !subjects.is_empty() {
            let steps = counted(subjects.iter().map(|subject| subject.steps.len() as u64).sum(), "step");
            let how = if bench.is_serial.get() { "one at a time" } else { "side by side" };
            progress.say(&format!("It has {steps}. Trials run {how}."));
        }
        let search = Search {
            bench: &bench,
            settings: &settings,
            notes: &notes,
            progress: &progress,
            stop: &stop,
            interrupt: &interrupt,
            topics: Default::default(),
        };
        let outcomes = search.run(&subjects).await?;
        anyhow::Ok((subjects, outcomes, was_cut_short))
    };
    let keep_time = async {
        loop {
            let has_match = settings.wanted.is_some() && progress.has_found();
            let budget = settings.budget.or(has_match.then_some(ENOUGH_FOR_A_MATCH));
            let left = budget.map(|budget| budget.saturating_sub(began.elapsed()));
            if interrupt.has_come() || left == Some(Duration::ZERO) {
                stop.raise();
            }
            progress.tick(left);
            sleep(TICK).await;
        }
    };
    let (subjects, outcomes, was_cut_short) =
        tokio::select! { done = work => done?, never = keep_time => never };

    subjects.iter().for_each(|subject| account::state_assumptions(subject, &notes));
    if variants.iter().any(|variant| !mode.sees_attempts_of(&variant.plan)) {
        notes.doubt(format!("Look-ups are not explored, since {} cannot see them.", mode.name));
    }
    let trials_left = progress.left() as usize;
    if outcomes.is_empty() && trials_left == 0 && !subjects.is_empty() && settings.shard.is_none() {
        notes.doubt("No fault applies to any step, so nothing was tried.".to_owned());
    }
    if trials_left > 0 && settings.budget.is_none() && !interrupt.has_come() {
        notes.assume(format!(
            "With a match in hand, the search ends after {}. A longer --budget may find other ways.",
            words(ENOUGH_FOR_A_MATCH)
        ));
    }
    let mut result = Exploration {
        version: VERSION,
        subject,
        mode: testbed.mode,
        wanted: settings.wanted.as_ref().map(|wanted| wanted.text.clone()),
        depth: settings.depth,
        shard: settings.shard,
        trials_left,
        complete: trials_left == 0 && !was_cut_short && !interrupt.has_come(),
        elapsed_ms: millis(began.elapsed()),
        doubts: notes.doubts.take(),
        assumptions: notes.assumptions.take(),
        ..Exploration::default()
    };
    let folder = out.map(|out| Folder { out, directory: &testbed.directory });
    account::fill(&mut result, &subjects, outcomes, folder.as_ref())?;
    Ok((result, interrupt.has_come()))
}
