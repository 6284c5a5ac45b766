//! Makes a variant as small as it can be, runs it with no fault, and lists its steps.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use flakeline_reports::history::Operation;
use flakeline_reports::text::{counted, gist, some_of};
use flakeline_scenarios::document::Variant;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::capabilities::Capabilities;
use flakeline_scenarios::plan::client;
use flakeline_scenarios::plan::gate::Criteria;
use flakeline_scenarios::plan::hosts::{Names, Server};
use flakeline_scenarios::plan::load::Load;
use futures_util::future::try_join_all;

use super::Settings;
use super::bench::{Bench, Order};
use super::menu::Menu;
use super::steps::{Kind, Sorter, Step, family};
use super::survey::Survey;
use crate::controller::Interrupt;
use crate::network::capabilities;
use crate::studies::narrow::Part;
use crate::studies::waits::{Timers, Waits};

const CONTROLS: usize = 3;
/// A long-lived client gets an operation on a new connection and one on a kept connection.
const EXPLORED_ROUNDS: u64 = 2;
/// Outlasts the 30 s and 60 s after which Ansible's connection plugins give up.
const PATIENCE_FOR_A_PLAY: Duration = Duration::from_secs(75);

/// A variant, or one task of it.
pub struct Subject {
    /// Set if several variants are explored.
    pub label: Option<String>,
    /// Set if it is narrowed to this task or test.
    pub task: Option<String>,
    /// With no rule and no gate.
    pub variant: Variant,
    pub waits: Waits,
    pub menu: Rc<Menu>,
    pub sorter: Rc<Sorter>,
    /// At least one.
    pub controls: Vec<Survey>,
    pub steps: Vec<Rc<Step>>,
}

/// What the reader must know besides the trials. Each sentence comes once.
#[derive(Default)]
pub struct Notes {
    pub doubts: RefCell<Vec<String>>,
    pub assumptions: RefCell<Vec<String>>,
}

impl Notes {
    pub fn doubt(&self, sentence: String) {
        add_once(&mut self.doubts.borrow_mut(), sentence);
    }

    pub fn assume(&self, sentence: String) {
        add_once(&mut self.assumptions.borrow_mut(), sentence);
    }
}

fn add_once(all: &mut Vec<String>, sentence: String) {
    all.extend((!all.contains(&sentence)).then_some(sentence));
}

/// Takes out the scenario's own faults and gate, and all the load but one operation for each kind of host.
pub fn strip(plan: &mut Plan, settings: &Settings) {
    (plan.rules, plan.gate) = (Vec::new(), Criteria::default());
    plan.client.is_heard = false;
    if let client::Kind::Stack(stack) = &mut plan.client.kind {
        stack.options.retain(|option, _| option != "show_output");
    }
    if plan.client.is_batch() {
        return;
    }
    let total = plan.load.total.filter(|_| settings.keeps_operations).unwrap_or_else(|| {
        let targets: Vec<_> = plan.hosts().filter(|(_, group)| group.is_target).collect();
        let mut seen = HashSet::new();
        let is_new: Vec<_> =
            targets.iter().map(|(name, group)| seen.insert((family(name), group.port))).collect();
        match has_memory(plan) {
            // One more round shows whether the client outlives a fault.
            true => (EXPLORED_ROUNDS + 1) * targets.len() as u64,
            false => is_new.iter().rposition(|&is_new| is_new).unwrap_or(0) as u64 + 1,
        }
    });
    plan.load = Load { total: Some(total), concurrency: Some(1), ..Load::default() };
    plan.client.workers = None;
}

/// Whether one operation can leave the client worse off for the next.
pub fn has_memory(plan: &Plan) -> bool {
    !plan.client.is_batch() && (plan.client.is_long_lived() || plan.client.is_built_in())
}

/// Keeps one of the hosts that differ only in their number.
fn keep_one_of_each(plan: &mut Plan) {
    for group in plan
        .groups
        .iter_mut()
        .filter(|group| group.is_target && !group.is_each() && group.inventory.is_none())
    {
        let mut seen = HashSet::new();
        let hosts: Vec<_> = group.names.hosts().filter(|host| seen.insert(family(&host.name))).collect();
        group.names = match &hosts[..] {
            all if all.len() == group.names.len() => continue,
            [host] => group.names.only(&host.name),
            _ => Names::listed(hosts),
        };
    }
}

/// Whether two runs of `plan` are known to disturb each other.
pub fn needs_solitude(plan: &Plan, mode: &Capabilities) -> bool {
    // The servers that a command starts would all want the same ports.
    (plan.dialled().is_some() && !mode.private_system)
        || !plan.client.junit.is_empty()
        || plan.groups.iter().any(|group| matches!(group.server, Server::Upstream(_)))
}

pub struct Scout<'a> {
    pub bench: &'a Bench,
    pub settings: &'a Settings,
    pub notes: &'a Notes,
    pub stop: &'a Interrupt,
    pub label: Option<String>,
}

impl Scout<'_> {
    fn client(&self) -> String {
        self.label
            .as_ref()
            .map_or("The client".to_owned(), |name| format!("In the variant `{name}`, the client"))
    }

    async fn control(&self, variant: &Variant, menu: &Menu) -> Result<Survey> {
        let order = Order { variant, menu, usual: Duration::ZERO, stop: self.stop, is_enough: &|_| false };
        self.bench.run(self.bench.seat().await?, order).await
    }

    fn waits(&self, plan: &Plan) -> Waits {
        let (client, settings) = (&plan.client, self.settings);
        let is_play = client.is_batch() && client.stack().is_some() && !client.is_suite();
        // The time-out of a wrapped command is for the whole of it, and says nothing of how long it may wait.
        let stated = settings.patience.or(client.timeout.filter(|_| plan.dialled().is_none()));
        let timers = client.stack().map(Timers::of).unwrap_or_default();
        Waits::new(&timers, stated.or(is_play.then_some(PATIENCE_FOR_A_PLAY)), None, settings.recovery)
    }

    /// Nothing if the client does not work with no fault, which the notes then say.
    pub async fn subjects(&self, written: &Variant) -> Result<Vec<Subject>> {
        let waits = self.waits(&written.plan);
        let prepared = |narrow: fn(&mut Plan)| {
            written.edited(|plan| {
                narrow(plan);
                strip(plan, self.settings);
                plan.client.timeout = Some(plan.client.timeout().max(waits.patience));
            })
        };
        let whole = prepared(|_| {})?;
        let menu = Rc::new(Menu::new(&whole.plan, capabilities(self.bench.run.testbed.mode)));
        let mut variant = prepared(keep_one_of_each).unwrap_or_else(|_| whole.clone());
        let mut first = self.control(&variant, &menu).await?;
        let misses_others = first.failure().is_some() || first.trouble.is_some() || !first.strays.is_empty();
        if misses_others && variant.plan.targets().len() < whole.plan.targets().len() {
            first = self.control(&whole, &menu).await?;
            variant = whole;
        }
        if let Some(trouble) = first.trouble.as_ref().filter(|_| !first.was_stopped) {
            bail!("{trouble}");
        }
        let can_select = variant.plan.client.stack().is_some_and(|stack| stack.can_select());
        let controls =
            self.repeat(&variant, &menu, first, if can_select { CONTROLS - 1 } else { CONTROLS }).await?;
        if self.stop.has_come() || !self.is_workable(&controls, can_select) {
            return Ok(Vec::new());
        }
        let sorter = Rc::new(Sorter::learn(&controls));
        self.remark_on(&controls, &sorter);
        let subject =
            |variant, task, controls: Vec<Survey>, is_wanted: &dyn Fn(&Kind, usize) -> bool| Subject {
                label: self.label.clone(),
                task,
                variant,
                waits,
                menu: Rc::clone(&menu),
                sorter: Rc::clone(&sorter),
                steps: sorter.list(&controls, &menu, is_wanted).into_iter().map(Rc::new).collect(),
                controls,
            };
        if !can_select {
            let spare = if has_memory(&variant.plan) && !self.settings.keeps_operations {
                variant.plan.targets().len()
            } else {
                0
            };
            let explored = variant.plan.operations().map_or(usize::MAX, |all| all as usize - spare);
            return Ok(vec![subject(variant, None, controls, &|_, operation| operation < explored)]);
        }

        let (is_suite, operations) = (variant.plan.client.is_suite(), &controls[0].evidence.operations);
        let chosen = choose(&controls, &sorter, is_suite);
        let parts = chosen.iter().map(|&position| self.narrowed(&variant, &menu, operations, position));
        let (mut subjects, mut covered) = (Vec::new(), HashSet::new());
        for (position, part) in chosen.iter().zip(try_join_all(parts).await?) {
            let task = operations[*position].task.clone();
            let Some((variant, control, own)) = part else {
                if !self.stop.has_come() {
                    let task = task.unwrap_or_default();
                    self.notes
                        .doubt(format!("`{task}` is not explored, since no run that ends with it passes."));
                }
                continue;
            };
            let kinds: Vec<_> = control.calls.iter().map(|call| sorter.kind(call)).collect();
            // A test needs its fixtures, whose calls may belong to no test.
            let is_wanted =
                |kind: &Kind, operation| if is_suite { !covered.contains(kind) } else { operation == own };
            subjects.push(subject(variant, task, vec![control], &is_wanted));
            covered.extend(kinds);
        }
        Ok(subjects)
    }

    /// Runs that fail only side by side share something, such as a file, so all later ones take turns.
    async fn repeat(
        &self,
        variant: &Variant,
        menu: &Menu,
        first: Survey,
        count: usize,
    ) -> Result<Vec<Survey>> {
        let others = || try_join_all((1..count).map(|_| self.control(variant, menu)));
        if first.shares_a_server && self.settings.jobs.is_none() {
            self.bench.is_serial.set(true);
        }
        let mut controls = others().await?;
        if let Some(why) = controls.iter().find_map(Survey::failure).filter(|_| first.failure().is_none())
            && !self.bench.is_serial.replace(true)
        {
            let why = gist(why, 200);
            self.notes.doubt(format!(
                "{} failed with no fault while another run was going on, so trials take turns. If its runs share a file, add --jobs 1. It said: {why}",
                self.client()
            ));
            controls = others().await?;
        }
        controls.insert(0, first);
        Ok(controls)
    }

    /// With `can_select`, the tasks that pass can be explored without those that fail.
    fn is_workable(&self, controls: &[Survey], can_select: bool) -> bool {
        let client = self.client();
        let failures: Vec<_> =
            controls.iter().filter_map(|run| run.failure().or(run.trouble.as_deref())).collect();
        if let Some(why) = failures.first() {
            let (share, why) =
                (format!("{} of {}", failures.len(), counted(controls.len() as u64, "run")), gist(why, 300));
            let failed =
                controls.iter().flat_map(|run| &run.evidence.operations).filter(|operation| !operation.ok);
            let tasks: BTreeSet<_> = failed.filter_map(|operation| operation.task.as_ref()).collect();
            let place = if tasks.is_empty() { String::new() } else { format!(", at {}", some_of(tasks, 3)) };
            self.notes.doubt(format!("{client} fails with no fault, in {share}{place}: {why}"));
        }
        let strays: BTreeSet<_> = controls.iter().flat_map(|run| &run.strays).collect();
        if !strays.is_empty() {
            self.notes.doubt(format!(
                "{client} also tried to reach {}, which is not explored. Give the scenario such a host, or a command --allow.",
                some_of(strays, 3)
            ));
        }
        if let Some(said) = self
            .settings
            .wanted
            .iter()
            .flat_map(|wanted| controls.iter().find_map(|run| wanted.find(run)))
            .next()
        {
            self.notes.doubt(format!("{client} prints the text with no fault at all: {said}"));
            return false;
        }
        if controls[0].calls.is_empty() {
            self.notes.doubt(format!("{client} made no connection that Flakeline saw, so it has no steps."));
            return false;
        }
        failures.is_empty() || can_select
    }

    fn remark_on(&self, controls: &[Survey], sorter: &Sorter) {
        let (client, differences) = (self.client(), sorter.differences(controls));
        let some = some_of(differences.iter().map(|(words, _)| words), 3);
        let sentence = format!(
            "{client} differs between runs with no fault: {some}. Only the steps that all runs have are explored."
        );
        match differences.iter().map(|&(_, is_missing)| is_missing).max() {
            Some(true) => self.notes.doubt(sentence),
            Some(false) => self.notes.assume(sentence),
            None => {}
        }
        if controls.iter().any(|run| !run.evidence.duplicates.is_empty()) {
            self.notes.assume(format!(
                "{client} repeats work even with no fault, so no trial is graded `runs twice`."
            ));
        }
    }

    /// The narrowest plan in which the operation at `position` passes, its run, and its position there.
    async fn narrowed(
        &self,
        whole: &Variant,
        menu: &Menu,
        operations: &[Operation<'_>],
        position: usize,
    ) -> Result<Option<(Variant, Survey, usize)>> {
        let (lead_up, later) = operations.split_at(position + 1);
        let comes_again = later.iter().any(|other| other.task == lead_up[position].task);
        for part in Part::all(&whole.plan, lead_up) {
            let narrow = |plan: &mut Plan| {
                part.apply(plan);
                if comes_again && !plan.client.is_suite() {
                    select_first_time_only(plan);
                }
                strip(plan, self.settings);
            };
            let Ok(variant) = whole.edited(narrow) else { continue };
            let control = self.control(&variant, menu).await?;
            let operations = &control.evidence.operations;
            let own = part
                .find(operations)
                .and_then(|own| operations.iter().position(|other| std::ptr::eq(other, own)));
            if let Some(own) = own.filter(|_| control.failure().is_none() && !control.calls.is_empty()) {
                return Ok(Some((variant, control, own)));
            }
        }
        Ok(None)
    }
}

/// Keeps the last of the selected tasks from running again, as it would in a loop.
fn select_first_time_only(plan: &mut Plan) {
    let client::Kind::Stack(stack) = &mut plan.client.kind else { return };
    let mut tasks: Vec<_> = stack.selected().map(str::to_owned).collect();
    if let Some(last) = tasks.last_mut().filter(|last| !last.contains(" #")) {
        last.push_str(" #1");
        stack.select(tasks);
    }
}

/// The positions of the operations to explore: the first of each task of a play, since each has retries and error
/// handling of its own, or each test that makes a kind of call which no earlier one does.
fn choose(controls: &[Survey], sorter: &Sorter, is_suite: bool) -> Vec<usize> {
    let operations = controls.iter().flat_map(|run| &run.evidence.operations);
    let failing: HashSet<_> =
        operations.filter(|operation| !operation.ok).map(|operation| &operation.task).collect();
    let (run, mut seen, mut chosen) = (&controls[0], HashSet::new(), BTreeSet::new());
    for call in &run.calls {
        let position = run.operation_of(call);
        let task = run.evidence.operations.get(position).map(|operation| &operation.task);
        if let Some(task) = task.filter(|task| !failing.contains(task))
            && seen.insert(if is_suite { (Some(sorter.kind(call)), &None) } else { (None, task) })
        {
            chosen.insert(position);
        }
    }
    chosen.into_iter().collect()
}
