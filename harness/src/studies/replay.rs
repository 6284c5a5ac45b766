//! Repeats a saved run, or one failed operation of it, with the same draws.

use std::collections::HashSet;

use anyhow::{Result, bail};
use flakeline_faults::rule::Rule;
use flakeline_reports::class::Class;
use flakeline_reports::history::{Event, Header, Operation, Reader};
use flakeline_scenarios::plan::{Command, Plan};

use super::narrow::Part;
use super::placements::placements;
use super::saved::{Pick, SavedOperation, choose_variant, rerun};
use crate::controller::out::OutDir;
use crate::controller::{Interrupt, Recording, Run, RunResult, Seeds};
use crate::exit::bad_input;

pub struct Request<'a> {
    pub pick: Pick<'a>,
    /// Another client to meet the same faults, unless it is empty.
    pub command: &'a [String],
    pub out: Option<&'a OutDir>,
    pub captures_packets: bool,
}

pub struct OperationReplay {
    pub before: Operation<'static>,
    pub again: Operation<'static>,
    pub seed: u64,
    /// In how many places its faults on back ends may have fired.
    pub placements: usize,
    /// Set for a batch.
    pub extent: Option<Extent>,
}

/// How much of a batch was repeated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Task,
    Host,
    Fleet,
}

pub struct RunReplay {
    pub result: RunResult,
    /// The failures that came again in the same class, those that did not, and those that are new.
    pub same: usize,
    pub gone: usize,
    pub new: usize,
    /// Operations overlap on a back end, whose faults may then hit others than before.
    pub may_differ: bool,
}

impl Request<'_> {
    fn recording(&self) -> Recording<'_> {
        Recording { out: self.out, captures_packets: self.captures_packets, ..Recording::default() }
    }

    async fn prepare(&self, header: &Header, variants: &[usize]) -> Result<Run> {
        // The user typed the new command here, so its paths start here.
        let here = |word: &String| {
            std::path::absolute(word)
                .ok()
                .filter(|path| !word.is_empty() && path.is_file())
                .map(|path| path.to_string_lossy().into_owned())
        };
        let words: Vec<String> = self.command.iter().map(|word| here(word).unwrap_or(word.clone())).collect();
        let run = rerun(header, variants, (!words.is_empty()).then(|| Command::new(words))).await?;
        run.testbed.check_capture(self.captures_packets)?;
        Ok(run)
    }
}

/// Nothing if it was interrupted before the operation ended.
pub async fn operation(request: &Request<'_>, op: u64) -> Result<Option<OperationReplay>> {
    let saved = SavedOperation::find_failed(request.pick, op)?;
    let whole = request.prepare(&saved.header, &[saved.variant]).await?;
    let (before, interrupt) = (saved.operation().clone(), Interrupt::listen()?);
    if whole.scenario.variants[0].plan.client.is_batch() {
        return batch_operation(request, &saved, &whole, &interrupt).await;
    }
    let placements = placements(&before, &whole.scenario.variants[0].plan)?;
    let attempt = async |placement, recording| {
        let recording = Recording { is_traced: true, ..recording };
        let operations = saved.focused(&whole, false, placement).collect(recording, &interrupt).await?;
        anyhow::Ok(operations.into_iter().find(|again| again.op == op))
    };
    let mut found = &placements[0];
    for placement in placements.iter().take_while(|_| placements.len() > 1 && !interrupt.has_come()) {
        if attempt(placement, Recording::default()).await?.is_some_and(|again| again.class == before.class) {
            found = placement;
            break;
        }
    }
    match attempt(found, request.recording()).await? {
        Some(again) => Ok(Some(OperationReplay {
            before,
            again,
            seed: saved.seed,
            placements: placements.len(),
            extent: None,
        })),
        None if interrupt.has_come() => Ok(None),
        None => bail!("the client ended before it came to operation {op}"),
    }
}

/// Runs ever more of the batch, until the result can be believed.
async fn batch_operation(
    request: &Request<'_>,
    saved: &SavedOperation,
    whole: &Run,
    interrupt: &Interrupt,
) -> Result<Option<OperationReplay>> {
    let (plan, before) = (&whole.scenario.variants[0].plan, saved.operation().clone());
    let lead_up = saved.fleet_lead_up(request.pick)?;
    // Another client's task is no evidence of anything without the tasks before it.
    let is_alone = |part: &Part| part.selects_tasks() && part.operations() == 1 && request.command.is_empty();
    let (mut stages, can_pin) = (Vec::new(), plan.agent_count() == 0);
    for part in Part::all(plan, &lead_up).into_iter().take_while(|part| can_pin && is_alone(part)) {
        stages.push((Extent::Task, saved.edited(whole, |plan| part.apply(plan))?, part));
    }
    let host = saved.focused(whole, true, &before.backend_draws);
    let fleet =
        Run::new(&host.testbed, host.scenario.clone(), Seeds { shard: whole.seeds.shard, ..host.seeds });
    if host.focus.is_some() && plan.targets().len() > 1 {
        stages.push((Extent::Host, host, Part::whole(plan, &lead_up)));
    }
    stages.push((Extent::Fleet, fleet, Part::whole(plan, &lead_up)));

    let feels_others = |rule: &Rule| rule.trigger.is_timed() || rule.trigger.watches_load();
    let needs_fleet = plan.rules.iter().any(feels_others) || plan.has_backends();
    // In another suite, the same number would be another test.
    let may_be_renamed = !request.command.is_empty() && before.test.is_none();
    for (extent, run, part) in stages {
        let attempt = async |recording| {
            let operations = run.collect(Recording { is_traced: true, ..recording }, interrupt).await?;
            let by_number = || operations.iter().find(|it| it.op == before.op && may_be_renamed);
            anyhow::Ok(part.find(&operations).or_else(by_number).cloned())
        };
        let is_last = extent == Extent::Fleet;
        let mut found = match is_last {
            true => attempt(request.recording()).await?,
            // A client may refuse to run at all without a host or a task.
            false => attempt(Recording::default()).await.unwrap_or_default().filter(|again| {
                saved.is_repeated_by(again) || (extent == Extent::Host && again.ok && !needs_fleet)
            }),
        };
        if found.is_some() && !is_last && request.out.is_some() {
            found = attempt(request.recording()).await?;
        }
        if let Some(again) = found {
            let again = Operation { op: before.op, ..again };
            return Ok(Some(OperationReplay {
                before,
                again,
                seed: saved.seed,
                placements: 1,
                extent: Some(extent),
            }));
        }
        if interrupt.has_come() {
            return Ok(None);
        }
    }
    bail!("the client ended before it came to operation {}", before.op)
}

pub async fn run(request: &Request<'_>) -> Result<RunReplay> {
    let (header, mut reader) = Reader::open(request.pick.dir).map_err(bad_input)?;
    let variants = match request.pick.variant {
        Some(name) => vec![choose_variant(&header, name)?],
        None => (0..header.variants.len()).collect(),
    };
    let mut run = request.prepare(&header, &variants).await?;
    if let Some(seed) = request.pick.seed {
        (run.seeds.first, run.seeds.count) = (seed, 1);
    }
    let (mut before, mut after) = (Failures::default(), Failures::default());
    let noted = reader.for_each(|event, _| {
        before.note(event, &run);
        Ok(())
    });
    noted.map_err(bad_input)?;
    let recording = Recording { shows_progress: true, ..request.recording() };
    let result = run.execute(recording, &Interrupt::listen()?, |event| after.note(event, &run)).await?;
    let same = before.all.intersection(&after.all).count();
    let overlaps_behind = |plan: &Plan| plan.concurrency() > 1 && plan.has_backends();
    let may_differ = run.scenario.variants.iter().any(|variant| overlaps_behind(&variant.plan));
    Ok(RunReplay { result, same, gone: before.all.len() - same, new: after.all.len() - same, may_differ })
}

#[derive(Default)]
struct Failures {
    /// The variant and seed being read, if the replay has them.
    segment: Option<(usize, u64)>,
    all: HashSet<((usize, u64), u64, Option<Class>)>,
}

impl Failures {
    fn note(&mut self, event: &Event<'_>, run: &Run) {
        match (event, self.segment) {
            (Event::Start(start), _) => {
                let variant = run.scenario.variants.iter().position(|variant| variant.name == start.variant);
                self.segment = variant.zip(Some(start.seed).filter(|&seed| run.seeds.contains(seed)));
            }
            (Event::Operation(operation), Some(segment)) if !operation.ok => {
                _ = self.all.insert((segment, operation.op, operation.class.clone()))
            }
            _ => {}
        }
    }
}
