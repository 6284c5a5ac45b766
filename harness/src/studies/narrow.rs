//! Narrows a batch to the hosts, the tasks and the fault firings that one of its operations needs.
//!
//! A batch numbers its operations by each host's turn, so the numbers change when a host or a task goes. A part
//! therefore keeps its firings with their tasks, and works out the numbers last.

use std::collections::{HashMap, HashSet};

use flakeline_faults::engine::Keying;
use flakeline_faults::rule::glob_matches;
use flakeline_reports::gate::{Count, Limit};
use flakeline_reports::history::{Operation, WHOLE_FLEET};
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::client::Kind;
use flakeline_scenarios::plan::gate::Criteria;
use flakeline_scenarios::plan::hosts::Names;

use super::pins::{Firing, pinned};

/// What the history has in place of a secret, and of the middle of a long name, and what a scenario would fill in.
const UNSPELLABLE: [&str; 4] = ["HIDDEN", "…", "{", "}"];

/// Some of a batch, up to one operation.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    /// Those that get operations.
    pub hosts: Vec<String>,
    /// In order. The last is the operation itself.
    steps: Vec<Step>,
    /// Whether the client is told to run no task but those of the steps.
    selects: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct Step {
    /// In the whole batch.
    op: u64,
    host: String,
    task: Option<String>,
    /// Set if the task may have another name in this part: a pattern for that.
    renamed: Option<String>,
    /// The task, as the option `only` names it.
    entry: Option<String>,
    firings: Vec<Firing>,
}

impl Part {
    /// The ways to run the last of `lead_up`, which are a batch's operations in the order in which they ended. The
    /// narrowest comes first and the whole batch last, because a task may need an earlier one, or another host.
    pub fn all(plan: &Plan, lead_up: &[Operation<'_>]) -> Vec<Self> {
        let Some(last) = lead_up.last() else { return Vec::new() };
        let whole = Self::whole(plan, lead_up);
        // The tests of a suite dial whichever hosts they like, so only a trial can show which they need.
        let own = match &*last.host {
            WHOLE_FLEET if last.struck.is_empty() || plan.client.is_suite() => whole.hosts.clone(),
            WHOLE_FLEET => last.struck.clone(),
            host => vec![host.to_owned()],
        };
        let alone =
            Some(whole.with_hosts(&own)).filter(|part| !part.hosts.is_empty()).unwrap_or(whole.clone());
        let mut all = Vec::new();
        if can_select(plan, last) {
            let task =
                Self { steps: whole.steps[lead_up.len() - 1..].to_vec(), selects: true, ..alone.clone() };
            let (mut reconnecting, mut delegated) = (task.clone(), task.clone());
            reconnecting.steps[0].firings =
                task.steps[0].firings.iter().map(|it| it.reconnecting(plan)).collect();
            // A task that other hosts delegate to this one comes once for each of them.
            (delegated.hosts, delegated.steps[0].entry) =
                (whole.hosts.clone(), last.task.as_deref().map(spelt));
            let renamed = whole.hostless_name(plan).map(|name| {
                let step = Step { entry: Some(name.clone()), renamed: Some(name), ..task.steps[0].clone() };
                Self { steps: vec![step], ..task.clone() }
            });
            let selecting = |part: &Self| Self { selects: true, ..part.clone() };
            all.extend([task, reconnecting].into_iter().chain(renamed));
            all.extend([selecting(&alone), alone, delegated, selecting(&whole)]);
        } else {
            all.push(alone);
        }
        all.retain(|part| *part != whole);
        all.push(whole);
        (0..all.len()).filter(|&nth| !all[..nth].contains(&all[nth])).map(|nth| all[nth].clone()).collect()
    }

    pub fn whole(plan: &Plan, lead_up: &[Operation<'_>]) -> Self {
        let mut totals = HashMap::new();
        let mut count = |operation: &Operation<'_>| {
            let total = totals.entry((operation.host.to_string(), operation.task.clone())).or_insert(0);
            *total += 1;
            *total
        };
        let turns: Vec<u64> = lead_up.iter().map(&mut count).collect();
        let repeated: HashSet<_> =
            totals.into_iter().filter(|(_, total)| *total > 1).map(|(it, _)| it.1).collect();
        let step = |(operation, turn): (&Operation<'_>, u64)| Step {
            op: if is_outside_tests(operation) { 0 } else { operation.op },
            host: operation.host.to_string(),
            task: operation.task.clone(),
            renamed: None,
            entry: operation.task.as_deref().filter(|_| !is_outside_tests(operation)).map(|task| {
                if repeated.contains(&operation.task) {
                    format!("{} #{turn}", spelt(task))
                } else {
                    spelt(task)
                }
            }),
            firings: Firing::all_in(operation),
        };
        let hosts = plan.hosts().filter(|(_, group)| group.is_target).map(|(name, _)| name.to_owned());
        Self { hosts: hosts.collect(), steps: lead_up.iter().zip(turns).map(step).collect(), selects: false }
    }

    /// Ansible renders a task's name once, for the first of its hosts. If the last task's name has another host in it,
    /// this gives a pattern without that host, unless an earlier task would match it too.
    fn hostless_name(&self, plan: &Plan) -> Option<String> {
        let (Step { host, task, .. }, earlier) = self.steps.split_last()?;
        let aliases =
            plan.inventories().flat_map(|inventory| &inventory.aliases).map(|(alias, name)| (alias, name));
        let others =
            self.hosts.iter().map(|name| (name, name)).chain(aliases).filter(|(_, name)| *name != host);
        let task = task.as_ref()?;
        let other =
            others.map(|(spelling, _)| spelling).filter(|it| task.contains(*it)).max_by_key(|it| it.len())?;
        let pattern = spelt(&task.replace(other, "*"));
        let mut earlier =
            earlier.iter().filter(|step| step.host == *host).filter_map(|step| step.task.as_ref());
        earlier.all(|name| !glob_matches(&pattern, name)).then_some(pattern)
    }

    pub fn selects_tasks(&self) -> bool {
        self.selects
    }

    pub fn operations(&self) -> usize {
        self.steps.len()
    }

    fn last(&self) -> &Step {
        &self.steps[self.steps.len() - 1]
    }

    fn retaining(&self, is_kept: impl Fn(&Step) -> bool) -> Self {
        let earlier = self.steps[..self.steps.len() - 1].iter().filter(|step| is_kept(step));
        let steps = earlier.chain([self.last()]).cloned().collect();
        Self { hosts: self.hosts.clone(), steps, selects: self.selects }
    }

    /// The hosts other than the operation's own.
    pub fn other_hosts(&self) -> Vec<String> {
        self.hosts.iter().filter(|host| **host != self.last().host).cloned().collect()
    }

    /// With only these hosts and the operation's own.
    pub fn with_hosts(&self, kept: &[String]) -> Self {
        let kept: HashSet<&String> = kept.iter().chain([&self.last().host]).collect();
        let gone: HashSet<&String> = self.hosts.iter().filter(|host| !kept.contains(host)).collect();
        let mut part = self.retaining(|step| !gone.contains(&step.host));
        part.hosts.retain(|host| !gone.contains(host));
        for step in &mut part.steps {
            step.firings.retain(|firing| firing.host.as_ref().is_none_or(|host| !gone.contains(host)));
        }
        part
    }

    /// The tasks that the client is told to run, other than the operation's own.
    pub fn other_tasks(&self) -> Vec<String> {
        let mut seen: HashSet<_> = self.last().entry.iter().collect();
        let entries = self.steps.iter().filter_map(|step| step.entry.as_ref()).filter(|_| self.selects);
        entries.filter(|entry| seen.insert(entry)).cloned().collect()
    }

    /// With only these of [`Self::other_tasks`].
    pub fn with_tasks(&self, kept: &[String]) -> Self {
        let is_kept = |entry| kept.contains(entry) || Some(entry) == self.last().entry.as_ref();
        let gone: HashSet<&String> = self
            .steps
            .iter()
            .filter_map(|step| step.entry.as_ref())
            .filter(|&entry| !is_kept(entry))
            .collect();
        self.retaining(|step| !self.selects || step.entry.as_ref().is_none_or(|entry| !gone.contains(entry)))
    }

    /// Each firing's step, and its place there.
    pub fn firings(&self) -> Vec<(usize, usize)> {
        let steps = self.steps.iter().enumerate();
        steps.flat_map(|(nth, step)| (0..step.firings.len()).map(move |place| (nth, place))).collect()
    }

    pub fn with_firings(&self, kept: &[(usize, usize)]) -> Self {
        let mut part = self.clone();
        part.steps.iter_mut().for_each(|step| step.firings.clear());
        for &(nth, place) in kept {
            part.steps[nth].firings.push(self.steps[nth].firings[place].clone());
        }
        part
    }

    /// Makes `plan` an ordinary scenario for this part, which fails until every operation succeeds.
    pub fn apply(&self, plan: &mut Plan) {
        let kept: HashSet<&String> = self.hosts.iter().collect();
        plan.groups.retain(|group| !group.is_target || group.names.iter().any(|name| kept.contains(name)));
        for group in plan.groups.iter_mut().filter(|group| group.is_target) {
            let hosts: Vec<_> = group.names.hosts().filter(|host| kept.contains(&host.name)).collect();
            group.names = match &hosts[..] {
                all if all.len() == group.names.len() => continue,
                [host] => group.names.only(&host.name),
                _ => Names::listed(hosts),
            };
            if let Some(inventory) = &mut group.inventory {
                inventory.aliases.retain(|(_, name)| kept.contains(name));
            }
        }
        if let (Kind::Stack(stack), true) = (&mut plan.client.kind, self.selects) {
            stack.select(self.other_tasks().into_iter().chain(self.last().entry.clone()).collect());
        }
        plan.rules = pinned(&plan.rules, &self.numbered_firings(plan));
        plan.gate = Criteria::of([Limit::Count { max: 0, of: Count::Failures }]);
    }

    /// The number that `pinned` has for the operation in `plan`, to which this part has been applied.
    pub fn op(&self, plan: &Plan) -> u64 {
        self.number(plan, self.steps.len() - 1, None)
    }

    fn numbered_firings(&self, plan: &Plan) -> Vec<(u64, Firing)> {
        // Where all pins have the same number, only `hosts` can tell them apart.
        let names_hosts = plan.keying() == Keying::Host && self.hosts.len() > 1;
        let number = |(nth, place): (usize, usize)| {
            let (step, mut firing) = (&self.steps[nth], self.steps[nth].firings[place].clone());
            let op = match &firing.host {
                None if nth + 1 == self.steps.len() => self.op(plan),
                host => self.number(plan, nth, host.as_ref()),
            };
            firing.host = firing.host.or(names_hosts.then(|| step.host.clone()));
            (op, firing)
        };
        self.firings().into_iter().map(number).collect()
    }

    /// A step of the whole fleet has a number on each host, so `on` says which.
    fn number(&self, plan: &Plan, nth: usize, on: Option<&String>) -> u64 {
        let (step, earlier) = (&self.steps[nth], self.steps[..nth].iter());
        if plan.keying() == Keying::Host {
            return 0;
        }
        if plan.client.is_suite() {
            return if self.selects && step.op > 0 {
                earlier.filter(|it| it.op > 0).count() as u64 + 1
            } else {
                step.op
            };
        }
        let position = |name: &String| self.hosts.iter().position(|host| host == name);
        let position = position(&step.host).or(on.and_then(position)).unwrap_or(0);
        let round =
            earlier.filter(|other| [WHOLE_FLEET, &self.hosts[position]].contains(&other.host.as_str()));
        (round.count() * self.hosts.len() + position) as u64
    }

    /// The operation among those of a run of this part.
    pub fn find<'a, 'b>(&self, operations: &'a [Operation<'b>]) -> Option<&'a Operation<'b>> {
        let last = self.last();
        let is_like = |host: &str, task: &Option<String>| {
            let is_renamed = last
                .renamed
                .as_ref()
                .zip(task.as_ref())
                .is_some_and(|(pattern, it)| glob_matches(pattern, it));
            (*task == last.task || is_renamed) && (last.host == WHOLE_FLEET || host == last.host)
        };
        let before = self.steps.iter().filter(|step| is_like(&step.host, &step.task)).count() - 1;
        operations.iter().filter(|operation| is_like(&operation.host, &operation.task)).nth(before)
    }
}

fn is_outside_tests(operation: &Operation<'_>) -> bool {
    operation.test.as_ref().is_some_and(|test| test.stage.is_outside_tests())
}

fn can_select(plan: &Plan, operation: &Operation<'_>) -> bool {
    // An entry's number counts the tasks that are left out too, and the history does not have those.
    let is_numbered =
        |entry: &str| entry.rsplit_once(" #").is_some_and(|(_, nth)| nth.parse::<u64>().is_ok());
    let stack = plan.client.stack().filter(|stack| stack.can_select() && !stack.selected().any(is_numbered));
    stack.is_some() && operation.task.is_some() && !is_outside_tests(operation)
}

fn spelt(task: &str) -> String {
    UNSPELLABLE.iter().fold(task.to_owned(), |name, text| name.replace(text, "*"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::studies::testing::variant;

    /// Each operation has its host's number, its task, and the opportunity at which `reset` met it.
    fn history(operations: &[(u64, &str, Option<u64>)]) -> Vec<Operation<'static>> {
        let each = (1..).zip(operations).map(|(op, &(host, task, draw))| Operation {
            op,
            host: format!("host-{host}.fleet.test").into(),
            task: Some(task.to_owned()),
            draws: draw.map(|nth| ("reset".to_owned(), nth)).into_iter().collect(),
            ..Operation::default()
        });
        each.collect()
    }

    fn plan(client: &str) -> Plan {
        variant(&format!("{client}\nfaults = [{{ kind = 'reset', probability = 0.1 }}]")).plan
    }

    /// The hosts of `variant` speak HTTP, so no check would pass this plan.
    fn ansible() -> Plan {
        let mut plan = plan("client.stack = 'pytest'");
        let info = flakeline_scenarios::plan::stacks::STACKS.iter().find(|info| info.name == "ansible");
        if let Kind::Stack(stack) = &mut plan.client.kind {
            stack.info = info.unwrap();
        }
        plan
    }

    /// How many hosts, which tasks, and each rule's pins.
    fn applied(part: &Part, plan: &Plan) -> Value {
        let mut plan = plan.clone();
        part.apply(&mut plan);
        let pins: Vec<_> = plan.rules.iter().map(|rule| &rule.trigger.pinned).collect();
        json!([plan.targets().len(), plan.to_json()["client"]["options"]["only"], pins])
    }

    #[test]
    fn pins_follow_their_tasks_from_the_narrowest_part_to_the_whole() {
        let lead_up =
            history(&[(1, "a", None), (2, "a", Some(1)), (3, "a", None), (1, "b", None), (2, "b", Some(4))]);
        let (plan, pins) = (ansible(), |first, second| json!([[[first, 1], [second, 4]]]));
        let parts = Part::all(&plan, &lead_up);
        assert_eq!(
            parts.iter().map(|part| applied(part, &plan)).collect::<Vec<_>>(),
            [
                json!([1, ["b"], [[[0, 4]]]]),
                json!([1, ["a", "b"], pins(0, 1)]),
                json!([1, null, pins(0, 1)]),
                json!([3, ["b"], [[[1, 4]]]]),
                json!([3, ["a", "b"], pins(1, 4)]),
                json!([3, null, pins(1, 4)]),
            ]
        );
        let two = parts[4].with_hosts(&["host-3.fleet.test".to_owned()]);
        assert_eq!(applied(&two, &plan), json!([2, ["a", "b"], pins(0, 2)]));
        assert_eq!(applied(&two.with_tasks(&[]), &plan), json!([2, ["b"], [[[0, 4]]]]));
    }

    #[test]
    fn tasks_of_one_name_are_numbered_and_found_again() {
        let lead_up = history(&[(1, "raw", None), (1, "use HIDDEN", None), (1, "raw", Some(0))]);
        let (plan, alone) = (ansible(), history(&[(1, "raw", None)]));
        let parts = Part::all(&plan, &lead_up);
        assert_eq!(applied(&parts[0], &plan)[1], json!(["raw #2"]));
        assert_eq!(applied(&parts[1], &plan)[1], json!(["raw #1", "use *", "raw #2"]));
        assert_eq!(parts[0].find(&alone).map(|found| found.op), Some(1));
        assert_eq!([&alone, &lead_up].map(|ran| parts[1].find(ran).map(|found| found.op)), [None, Some(3)]);
    }

    #[test]
    fn a_name_that_was_rendered_for_another_host_is_found_without_it() {
        let (plan, alone) = (ansible(), history(&[(2, "On host-2.fleet.test", None)]));
        let parts = Part::all(&plan, &history(&[(2, "a", None), (2, "On host-1.fleet.test", Some(0))]));
        assert_eq!(applied(&parts[1], &plan), json!([1, ["On *"], [[[0, 0]]]]));
        assert_eq!([0, 1].map(|nth| parts[nth].find(&alone).is_some()), [false, true]);
    }

    #[test]
    fn a_batch_that_hides_its_operations_is_pinned_by_each_hosts_count() {
        let plan = plan("client.batch = ['true']");
        let parts = Part::all(&plan, &history(&[(1, "a", Some(0)), (2, "a", Some(1)), (2, "b", Some(7))]));
        assert_eq!(
            parts.iter().map(|part| applied(part, &plan)).collect::<Vec<_>>(),
            [json!([1, null, [[[0, 1], [0, 7]]]]), json!([3, null, [[[0, 0]], [[0, 1], [0, 7]]]])]
        );
    }
}
