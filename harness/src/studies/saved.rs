//! Reads a saved run, and runs it or one of its operations again.

use std::path::{Path, PathBuf};

use anyhow::Result;
use flakeline_faults::engine::Keying;
use flakeline_faults::rule::Rule;
use flakeline_reports::gate::Gate;
use flakeline_reports::history::{Event, Header, Mode, Operation, Reader, VariantHeader, WHOLE_FLEET};
use flakeline_reports::text::count;
use flakeline_scenarios::diagnostic::Origin;
use flakeline_scenarios::document::{Heading, Scenario, Variant, read_plan};
use flakeline_scenarios::plan::client::Kind;
use flakeline_scenarios::plan::load::Pacing;
use flakeline_scenarios::plan::stacks::{Launch, Stack};
use flakeline_scenarios::plan::{Command, Plan};
use flakeline_scenarios::source::Source;
use serde_json::Value;

use super::placements::Placement;
use crate::controller::{Run, Seeds, Testbed};
use crate::exit::{Located, bad_input};
use crate::job::Focus;
use crate::record::message;

/// A saved run, or only one variant or seed of it.
#[derive(Clone, Copy)]
pub struct Pick<'a> {
    pub dir: &'a Path,
    pub variant: Option<&'a str>,
    pub seed: Option<u64>,
}

pub fn choose_variant(header: &Header, name: &str) -> Result<usize> {
    let names = || header.variants.iter().map(|variant| &variant.name);
    let unknown =
        || Origin::Nowhere.problem(format!("the run has no variant `{name}`")).suggest(name, names());
    names().position(|other| other == name).ok_or_else(unknown).within(&Source::default())
}

fn source() -> Source {
    Source { name: "the scenario in the saved run".to_owned(), ..Source::default() }
}

pub fn plan_of(saved: &VariantHeader) -> Result<Plan> {
    let mut plan = read_plan(&saved.scenario).within(&source())?;
    plan.gate = saved.gate.clone().into();
    Ok(plan)
}

/// The saved run again, with some of its variants. A `command` takes the place of their clients.
pub async fn rerun(header: &Header, variants: &[usize], command: Option<Command>) -> Result<Run> {
    let each = variants.iter().map(|&position| {
        let saved = &header.variants[position];
        let mut variant = Variant {
            name: saved.name.clone(),
            about: String::new(),
            expect: saved.expect,
            plan: plan_of(saved)?,
        };
        // A study makes many trials, and their output would bury its result.
        variant.plan.client.is_heard = false;
        let Some(command) = command.clone() else { return Ok(variant) };
        let swap = |plan: &mut Plan| {
            let has_inventory = plan.inventories().next().is_some();
            if let Kind::Stack(stack) = &mut plan.client.kind
                && take_over(stack, &command, has_inventory)
            {
                return;
            }
            plan.client.kind = match plan.client.kind {
                Kind::Worker(_) => Kind::Worker(command),
                Kind::Batch(_) => Kind::Batch(command),
                Kind::Exec(_) | Kind::Stack(_) => Kind::Exec(command),
            }
        };
        // Another client makes the old expectation meaningless.
        Ok(Variant { expect: None, ..variant.edited(swap).within(&source())? })
    });
    let variants = each.collect::<Result<_>>()?;
    let scenario = Scenario {
        name: header.scenario.clone(),
        about: header.about.clone(),
        directory: None,
        variants,
        warnings: Vec::new(),
    };
    // A run that came from another machine, such as a CI artifact, is replayed from here.
    let source = Source {
        directory: Some(PathBuf::from(&header.directory)).filter(|directory| directory.is_dir()),
        ..source()
    };
    let mode = (header.mode == Mode::Portable).then_some(Mode::Portable);
    let boosts = header
        .variants
        .iter()
        .map(|variant| (variant.name.clone(), (variant.boosts.clone(), variant.weighing)))
        .collect();
    let seeds = Seeds { first: header.seed, count: header.repeat, shard: header.shard };
    Ok(Run { boosts, ..Run::new(&Testbed::prepare(&scenario, &source, mode).await?, scenario, seeds) })
}

/// Has a stack that runs the user's own tool run `command`, if that is such a command. Otherwise it changes nothing.
fn take_over(stack: &mut Stack, command: &Command, has_inventory: bool) -> bool {
    let program = command.words.first().and_then(|word| Path::new(word).file_name()).unwrap_or_default();
    match stack.info.launch {
        Launch::Ansible(_) if has_inventory || program == "ansible-playbook" || program == "ansible" => {
            // The rest describe the generated fleet, which the new command needs too.
            let is_kept = |option: &str| match has_inventory {
                true => ["connection", "show_output", "only"].contains(&option),
                false => !["playbook", "args"].contains(&option),
            };
            stack.options.retain(|option, _| is_kept(option));
            stack.options.insert("command".to_owned(), command.words.clone().into());
            true
        }
        Launch::Pytest(_) if !command.mentions("host") && !command.mentions("address") => {
            stack.options.remove("args");
            stack.options.insert("command".to_owned(), command.words.clone().into());
            true
        }
        _ => false,
    }
}

/// One operation of a saved run.
pub struct SavedOperation {
    pub header: Header,
    pub variant: usize,
    pub seed: u64,
    /// Its host's operations up to it, in order.
    pub lead_up: Vec<Operation<'static>>,
    /// Whether its host had executed it by the time that it ended.
    was_executed: bool,
}

impl SavedOperation {
    pub fn find(pick: Pick<'_>, op: u64) -> Result<Self> {
        let (header, _) = Reader::open(pick.dir).map_err(bad_input)?;
        let wanted = pick.variant.map(|name| choose_variant(&header, name)).transpose()?;
        let (mut found, mut operations) = (None::<((usize, u64), Operation<'static>)>, 0);
        each_operation(pick, &header, |segment, operation| {
            if wanted.is_none_or(|variant| variant == segment.0)
                && pick.seed.is_none_or(|seed| seed == segment.1)
            {
                operations = operations.max(operation.op.saturating_add(1));
                if operation.op == op && found.as_ref().is_none_or(|(_, earlier)| earlier.ok && !operation.ok)
                {
                    found = Some((segment, operation.clone().into_owned()));
                }
            }
        })?;
        let Some((segment, mut operation)) = found else {
            let range = operations
                .checked_sub(1)
                .map_or("it has none".to_owned(), |last| format!("its numbers go from 0 to {}", count(last)));
            return Err(bad_input(format!("{} has no operation {op}; {range}", pick.dir.display())));
        };
        let mut lead_up = Vec::new();
        let (was_executed, mut was_applied) = (operation.executed > 0, false);
        each_event(pick, &header, |other, event| {
            was_applied |= other == segment && matches!(event, Event::Applied { op: late, .. } if *late == op)
        })?;
        operation.executed = operation.executed.max(was_applied.into());
        each_operation(pick, &header, |other, earlier| {
            if other == segment && earlier.host == operation.host && earlier.op < op {
                lead_up.push(Operation { story: Vec::new(), error: None, ..earlier.clone().into_owned() });
            }
        })?;
        lead_up.sort_by_key(|earlier| earlier.op);
        lead_up.push(operation);
        Ok(Self { header, variant: segment.0, seed: segment.1, lead_up, was_executed })
    }

    pub fn find_failed(pick: Pick<'_>, op: u64) -> Result<Self> {
        let saved = Self::find(pick, op)?;
        if saved.operation().ok {
            return Err(bad_input(format!(
                "operation {op} did not fail; the report's `first op` column names some that did"
            )));
        }
        Ok(saved)
    }

    pub fn operation(&self) -> &Operation<'static> {
        &self.lead_up[self.lead_up.len() - 1]
    }

    /// Every host's operations up to it, in the order in which they ended.
    pub(super) fn fleet_lead_up(&self, pick: Pick<'_>) -> Result<Vec<Operation<'static>>> {
        let (mut all, mut has_come) = (Vec::new(), false);
        each_operation(pick, &self.header, |segment, earlier| {
            if segment == (self.variant, self.seed) && !has_come {
                has_come = earlier.op == self.operation().op;
                all.push(Operation { story: Vec::new(), error: None, ..earlier.clone().into_owned() });
            }
        })?;
        Ok(all)
    }

    /// Whether `again` failed as this operation did.
    pub(super) fn is_repeated_by(&self, again: &Operation<'_>) -> bool {
        let failure = self.operation();
        let outline = |it: &Operation<'_>| {
            message::read(it.error.as_deref().unwrap_or_default(), |name| name == it.host).outline
        };
        // A task that runs alone may meet its fault at an earlier step, or fail for want of another task.
        let is_same_task_failure = || match failure.causes.is_empty() {
            true => outline(again) == outline(failure),
            false => (again.executed > 0) == self.was_executed || failure.test.is_some(),
        };
        again.class == failure.class
            && again.causes.is_empty() == failure.causes.is_empty()
            && (failure.task.is_none() || is_same_task_failure())
    }

    /// `whole`, which is its variant's run, with another plan and its seed alone.
    pub(super) fn edited(&self, whole: &Run, edit: impl FnOnce(&mut Plan)) -> Result<Run> {
        let variant = Variant { expect: None, ..whole.scenario.variants[0].edited(edit)? };
        let scenario = Scenario { variants: vec![variant], ..whole.scenario.clone() };
        Ok(Run::new(&whole.testbed, scenario, Seeds::one(self.seed)))
    }

    /// The operation's host alone, out of `whole`, which is its variant's run. See [`focus`] for the operations.
    pub(super) fn focused(&self, whole: &Run, from_start: bool, on_backends: &Placement) -> Run {
        let mut scenario = whole.scenario.clone();
        let variant = &mut scenario.variants[0];
        let focus = focus(&self.lead_up, &variant.plan, from_start, on_backends);
        (variant.expect, variant.plan.gate) = (None, Gate::default().into());
        let is_fleet_wide = self.operation().host == WHOLE_FLEET;
        let seeds = Seeds { shard: whole.seeds.shard.filter(|_| is_fleet_wide), ..Seeds::one(self.seed) };
        Run { focus: (!is_fleet_wide).then_some(focus), ..Run::new(&whole.testbed, scenario, seeds) }
    }
}

/// The last operation of `lead_up` and those that it depends on, or with `from_start` all of them.
fn focus(lead_up: &[Operation<'_>], plan: &Plan, from_start: bool, on_backends: &Placement) -> Focus {
    let counts_on = |rule: &Rule| rule.trigger.remembers() || rule.fault.properties().lasts.is_some();
    // A process of the user's may keep anything, and a count of the host's goes back to its first connection.
    let is_stateless = plan.keying() == Keying::Operation
        && !plan.client.is_long_lived()
        && !plan.rules.iter().any(counts_on);
    let fresh = lead_up.iter().rposition(|operation| !operation.reused);
    let needed = &lead_up[fresh.filter(|_| is_stateless && !from_start).unwrap_or(0)..];
    let is_timed = plan.rules.iter().any(|rule| {
        rule.trigger.is_timed() || rule.trigger.rate_over.is_some() || rule.fault.properties().depends_on_gaps
    }) || !matches!(&plan.load.pacing, Pacing::Gap(gap) if gap.end().is_zero());
    let pause = |pair: &[Operation<'_>]| {
        if is_timed {
            (pair[1].start_ms - pair[0].start_ms - pair[0].duration_ms).clamp(0.0, 1e9)
        } else {
            0.0
        }
    };
    Focus {
        ops: needed.iter().map(|operation| operation.op).collect(),
        pauses_ms: [0.0].into_iter().chain(needed.windows(2).map(pause)).collect(),
        clock_ms: needed[0].start_ms.clamp(0.0, 1e12),
        on_backends: on_backends.clone(),
    }
}

/// `visit` gets each operation with its variant and seed.
fn each_operation(
    pick: Pick<'_>,
    header: &Header,
    mut visit: impl FnMut((usize, u64), &Operation<'_>),
) -> Result<()> {
    each_event(pick, header, |segment, event| {
        if let Event::Operation(operation) = event {
            visit(segment, operation)
        }
    })
}

fn each_event(
    pick: Pick<'_>,
    header: &Header,
    mut visit: impl FnMut((usize, u64), &Event<'_>),
) -> Result<()> {
    let mut segment = None;
    let read = Reader::open(pick.dir).and_then(|(_, mut reader)| {
        reader.for_each(|event, _| {
            match (event, segment) {
                (Event::Start(start), _) => {
                    segment = header
                        .variants
                        .iter()
                        .position(|variant| variant.name == start.variant)
                        .zip(Some(start.seed))
                }
                (event, Some(segment)) => visit(segment, event),
                _ => {}
            }
            Ok(())
        })
    });
    read.map_err(bad_input)
}

/// The text of the file at `path` for a plan whose relative paths start at `directory`.
pub fn as_file(name: &str, about: &str, plan: &Plan, directory: &Path, path: &Path) -> Result<String> {
    let is_elsewhere = std::path::absolute(path).is_ok_and(|path| path.parent() != Some(directory));
    let directory = (is_elsewhere && (plan.dialled().is_some() || names_a_file(&plan.to_json(), directory)))
        .then(|| directory.to_string_lossy().into_owned());
    Ok(Heading { name: Some(name.to_owned()), about: about.to_owned(), directory }.file(plan)?)
}

/// Whether any value is a relative path to a file in `directory`.
fn names_a_file(value: &Value, directory: &Path) -> bool {
    match value {
        Value::String(text) => Path::new(text).is_relative() && directory.join(text).is_file(),
        Value::Array(items) => items.iter().any(|item| names_a_file(item, directory)),
        Value::Object(fields) => fields.values().any(|field| names_a_file(field, directory)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::studies::testing::variant;

    /// Of four operations that start a second apart and take 100 ms. The first and the third open a connection.
    fn focused(keys: &str, from_start: bool) -> Focus {
        let operation = |nth: u64| Operation {
            op: 3 * nth,
            reused: nth % 2 == 1,
            start_ms: 1000.0 * nth as f64,
            duration_ms: 100.0,
            ..Operation::default()
        };
        focus(&[0, 1, 2, 3].map(operation), &variant(keys).plan, from_start, &Placement::new())
    }

    #[test]
    fn the_lead_up_starts_with_the_connection_unless_something_remembers_more() {
        assert_eq!(focused("client.stack = 'hyper'", false).ops, [6, 9]);
        assert_eq!(focused("client.stack = 'hyper'", true).ops, [0, 3, 6, 9]);
        for keys in [
            "client.worker = ['true']",
            "client.stack = 'hyper'\nload.per_host = 2",
            "client.stack = 'hyper'\nfaults = [{ kind = 'reset', every = 3 }]",
            "client.stack = 'hyper'\nfaults = [{ kind = 'down', probability = 0.1, for = '1s' }]",
        ] {
            assert_eq!(focused(keys, false).ops, [0, 3, 6, 9], "{keys}");
        }
    }

    #[test]
    fn pauses_are_repeated_only_where_time_matters() {
        for (keys, pause_ms) in [
            ("faults = [{ kind = 'reset' }]", 0.0),
            ("faults = [{ kind = 'idle', after = '1s' }]", 900.0),
            ("load.gap = '1s'", 900.0),
        ] {
            let focus = focused(&format!("client.stack = 'hyper'\n{keys}"), false);
            assert_eq!((focus.clock_ms, focus.pauses_ms), (2000.0, vec![0.0, pause_ms]), "{keys}");
        }
    }
}
