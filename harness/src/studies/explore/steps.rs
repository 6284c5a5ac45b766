//! From the calls of runs to the steps that get faults.
//!
//! A step is known by its host, its kind of request and its count among those, never by its place in the whole run.
//! So it stays the same step when other requests overtake it, and when ports and identifiers change.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;

use flakeline_faults::kinds::Point;
use flakeline_faults::step::matches;
use flakeline_reports::exploration::Phase;
use flakeline_reports::text::{counted, one_line};

use super::menu::{Menu, Role};
use super::shapes::{Shapes, shown};
use super::survey::{Call, Survey};
use crate::studies::grade::is_safe_to_repeat;

/// What like calls have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub phase: Phase,
    /// With its port, and without the number that tells it from its like.
    host: String,
    /// Of the request, or of the one that a look-up or connection is known to be for.
    pub shape: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub name: String,
    /// That of its call, with the step's own phase.
    pub kind: Kind,
    pub call: Call,
    /// Such as "the request POST /orders".
    pub noun: String,
    /// Among the calls of its kind, from 1, and how many there are.
    pub number: usize,
    pub like: usize,
    pub task: Option<String>,
    /// Each fault that applies, and which of its opportunities the step is.
    pub aims: Vec<(usize, u64)>,
}

impl Step {
    /// Whether a client that meets a fault at `point` knows that another attempt can do no harm.
    pub fn is_safe_to_repeat(&self, point: Point) -> bool {
        let method = self.kind.shape.as_deref().and_then(|shape| shape.split(' ').next());
        point.is_dns() || point == Point::Connect || method.is_some_and(is_safe_to_repeat)
    }

    /// For a rule's `step`.
    pub fn pattern(&self) -> Option<&str> {
        self.kind.shape.as_deref().filter(|_| self.call.phase == Phase::Request)
    }
}

/// A destination that a command dialled has its port in its name, unless that changes from run to run.
fn has_port(host: &str) -> bool {
    host.contains(':') && host.parse::<IpAddr>().is_err()
}

/// The same for `web-1.fleet.test` and `web-2.fleet.test`.
pub fn family(host: &str) -> String {
    let is_numbered = !host.contains(':') && host.parse::<IpAddr>().is_err();
    host.chars().filter(|c| !(is_numbered && c.is_ascii_digit())).collect()
}

fn place(host: &str, port: Option<u16>) -> String {
    match (port.filter(|_| !has_port(host)), host.parse::<IpAddr>()) {
        (None, _) => host.to_owned(),
        (Some(port), Ok(address)) => std::net::SocketAddr::new(address, port).to_string(),
        (Some(port), Err(_)) => format!("{host}:{port}"),
    }
}

/// Sorts calls into kinds, by what the fault-free runs showed.
pub struct Sorter {
    shapes: Shapes,
    /// Each connection is for the same request in every run.
    is_ordered: bool,
}

fn requests(run: &Survey) -> impl Iterator<Item = &Call> {
    run.calls.iter().filter(|call| call.phase == Phase::Request)
}

impl Sorter {
    pub fn learn(controls: &[Survey]) -> Self {
        let texts: Vec<BTreeSet<&str>> = controls
            .iter()
            .map(|run| requests(run).filter_map(|call| call.text.as_deref()).collect())
            .collect();
        let mut this = Self { shapes: Shapes::learn(&texts), is_ordered: true };
        let purposes = |run: &Survey| {
            let mut connections: Vec<_> =
                run.calls.iter().filter(|call| call.phase == Phase::Connect).collect();
            connections.sort_by(|a, b| a.host.cmp(&b.host));
            connections.into_iter().map(|call| this.kind(call)).collect::<Vec<_>>()
        };
        let is_ordered =
            controls.iter().all(|run| !run.has_overlap && purposes(run) == purposes(&controls[0]));
        this.is_ordered = is_ordered;
        this
    }

    pub fn kind(&self, call: &Call) -> Kind {
        let text = call.text.as_deref().filter(|_| self.is_ordered || call.phase == Phase::Request);
        let shape = text.map(|text| self.shapes.of(text));
        Kind { phase: call.phase, host: place(&family(&call.host), call.port), shape }
    }

    /// How many calls of `run` would count as another attempt at `step`.
    pub fn attempts(&self, run: &Survey, step: &Step) -> usize {
        let is_like = |call: &&Call| {
            (call.phase, &call.host) == (step.call.phase, &step.call.host) && fits(step.pattern(), call)
        };
        run.calls.iter().filter(is_like).count()
    }

    fn tally(&self, run: &Survey) -> BTreeMap<Kind, usize> {
        let mut tally = BTreeMap::new();
        requests(run).for_each(|call| *tally.entry(self.kind(call)).or_default() += 1);
        tally
    }

    /// Each kind of request whose count differs between `controls`, in words, and whether some run lacks it.
    pub fn differences(&self, controls: &[Survey]) -> Vec<(String, bool)> {
        let tallies: Vec<_> = controls.iter().map(|run| self.tally(run)).collect();
        let kinds: BTreeSet<&Kind> = tallies.iter().flat_map(BTreeMap::keys).collect();
        let describe = |kind: &Kind| {
            let counts = tallies.iter().map(|tally| tally.get(kind).copied().unwrap_or(0));
            let (least, most) = (counts.clone().min()?, counts.max()?);
            let shape = one_line(kind.shape.as_deref()?, 80);
            (least < most)
                .then(|| (format!("{shape} comes {least} to {}", counted(most as u64, "time")), least == 0))
        };
        kinds.into_iter().filter_map(describe).collect()
    }

    /// The first, the second and the last of each kind of call that all `controls` have. `is_wanted` gets a call's kind,
    /// and the position of its operation.
    pub fn list(
        &self,
        controls: &[Survey],
        menu: &Menu,
        is_wanted: impl Fn(&Kind, usize) -> bool,
    ) -> Vec<Step> {
        let by_kind = |run: &Survey| {
            let mut kinds: BTreeMap<Kind, Vec<usize>> = BTreeMap::new();
            for (position, call) in run.calls.iter().enumerate() {
                let kind = self.kind(call);
                if is_wanted(&kind, run.operation_of(call)) {
                    kinds.entry(kind).or_default().push(position);
                }
            }
            kinds
        };
        let (sorted, first): (Vec<_>, _) = (controls.iter().map(by_kind).collect(), &controls[0]);
        let mut steps = Vec::new();
        for (kind, all) in &sorted[0] {
            let host = all.iter().map(|&position| &first.calls[position].host).min();
            let mut texts = BTreeSet::new();
            let mut members: Vec<Vec<usize>> = Vec::new();
            for (run, kinds) in controls.iter().zip(&sorted) {
                let all = kinds.get(kind).into_iter().flatten().copied();
                let own = members
                    .push_mut(all.filter(|&position| Some(&run.calls[position].host) == host).collect());
                texts.extend(own.iter().filter_map(|&position| run.calls[position].text.as_deref()));
            }
            let common = members.iter().map(Vec::len).min().unwrap_or(0);
            // A pool's size is a matter of timing, so a trial may not get as far as its last connection.
            let is_steady =
                members.iter().all(|own| own.len() == common) && (self.is_ordered || kind.shape.is_some());
            let label = kind.shape.as_deref().map(|shape| shown(shape, &texts));
            for number in (1..=common).filter(|&number| number <= 2 || (is_steady && number == common)) {
                let position = members[0][number - 1];
                let own = self.steps_of(first, position, menu, label, (number, all.len()));
                steps.extend(own.into_iter().map(|step| (position, step)));
            }
        }
        steps.sort_by_key(|(position, _)| *position);
        steps.into_iter().map(|(_, step)| step).collect()
    }

    /// The steps that a fault made the client take in `trial`, and that `control` does not have: the look-up,
    /// connection and request that come next, and the first of each other kind of request that there is more of.
    pub fn uncovered(&self, trial: &Survey, control: &Survey, menu: &Menu) -> Vec<Step> {
        let Some(hit) = trial.calls.iter().position(|call| call.is_hit) else { return Vec::new() };
        let (usual, now) = (self.tally(control), self.tally(trial));
        let is_extra = |kind: &Kind| now.get(kind) > usual.get(kind);
        if trial.calls.len() <= control.calls.len() && trial.failure().is_none() && !now.keys().any(is_extra)
        {
            return Vec::new();
        }
        let (mut steps, mut seen, mut is_next) = (Vec::new(), HashSet::new(), true);
        let operation = trial.operation_of(&trial.calls[hit]);
        for (position, call) in trial.calls.iter().enumerate().skip(hit + 1) {
            let kind = self.kind(call);
            if (is_next || is_extra(&kind))
                && trial.operation_of(call) == operation
                && seen.insert(kind.clone())
            {
                let texts = control.calls.iter().filter(|other| self.kind(other) == kind);
                let texts = texts.filter_map(|other| other.text.as_deref()).collect();
                let label = kind.shape.as_deref().map(|shape| shown(shape, &texts));
                // A look-up or connection that a fault hit never showed what it was for.
                let is_like = |other: &&Call| {
                    self.kind(other) == kind
                        || (other.text.is_none() && other.is_hit && other.phase == call.phase)
                };
                let earlier = trial.calls[..position].iter().filter(is_like).count();
                steps.extend(self.steps_of(trial, position, menu, label, (earlier + 1, 1)));
            }
            is_next &= call.phase != Phase::Request;
        }
        steps
    }

    /// A request is two steps, and any other call is one.
    fn steps_of(
        &self,
        run: &Survey,
        position: usize,
        menu: &Menu,
        label: Option<&str>,
        (number, like): (usize, usize),
    ) -> Vec<Step> {
        let call = &run.calls[position];
        let (kind, place) = (self.kind(call), place(&call.host, call.port));
        let label = label.map(|label| one_line(label, 100));
        let purpose = |comma| label.as_ref().map(|label| format!("{comma} for {label}")).unwrap_or_default();
        let (detail, noun) = match (call.phase, label.as_deref().unwrap_or_default()) {
            (Phase::Lookup, _) => (purpose(","), format!("the look-up of {place}{}", purpose(""))),
            (Phase::Connect, _) => (purpose(","), format!("the connection to {place}{}", purpose(""))),
            (_, label) => (format!(", {label}"), format!("the request {label}")),
        };
        let pattern = kind.shape.as_deref().filter(|_| call.phase == Phase::Request);
        let aim = |fault: usize| {
            let item = &menu.0[fault];
            let is_offered = call.offers.contains(&fault) || item.obstacle.is_some();
            let has_inside = !call.is_understood(menu) && call.answered > Some(1);
            let is_its =
                |other: &&Call| (&other.host, other.port) == (&call.host, call.port) && fits(pattern, other);
            let earlier = run.calls[..position].iter().filter(is_its).flat_map(|other| &other.offers);
            (is_offered && (item.line.role != Role::ShortTurn || has_inside))
                .then(|| (fault, earlier.filter(|&&other| other == fault).count() as u64 + 1))
        };
        let operation = run.evidence.operations.get(run.operation_of(call));
        let step = |phase: Phase| Step {
            name: format!("{place} {} {number}{detail}", phase.noun()),
            kind: Kind { phase, ..kind.clone() },
            call: call.clone(),
            noun: noun.clone(),
            number,
            like,
            task: operation.and_then(|operation| operation.task.clone()),
            aims: (0..menu.0.len())
                .filter(|&fault| menu.0[fault].line.phase == phase)
                .filter_map(aim)
                .collect(),
        };
        [call.phase].into_iter().chain(call.answered.map(|_| Phase::Response)).map(step).collect()
    }
}

fn fits(pattern: Option<&str>, call: &Call) -> bool {
    pattern.is_none_or(|pattern| call.text.as_deref().is_some_and(|text| matches(pattern, text)))
}

#[cfg(test)]
mod tests {
    use flakeline_reports::history::{Event, Mode, Sighting};

    use super::*;
    use crate::network::capabilities;
    use crate::studies::testing::variant;

    fn menu() -> Menu {
        Menu::new(&variant("client.exec = ['true']").plan, capabilities(Mode::Sandbox))
    }

    /// `+` opens a connection and `!` is refused one. `N:TEXT` is a request on connection N, with its response.
    fn run(menu: &Menu, script: &[impl AsRef<str>]) -> Survey {
        let (mut survey, mut accepted) = (Survey::default(), 0);
        let mut sight = |point, connection, step: Option<&str>, hit| {
            let rules =
                menu.probes().filter(|rule| rule.fault.properties().point == point).map(|rule| rule.name);
            let (host, step) = ("web-1.test".to_owned(), step.map(str::to_owned));
            let sighting = Sighting { host, port: Some(80), connection, step, rules: rules.collect(), hit };
            survey.add(&Event::Step(sighting), menu);
        };
        for line in script.iter().map(AsRef::as_ref) {
            match line.split_once(':') {
                Some((number, text)) => [Point::Request, Point::Protocol, Point::Response]
                    .into_iter()
                    .for_each(|point| sight(point, number.parse().ok(), Some(text), false)),
                None if line == "!" => sight(Point::Connect, None, None, true),
                None => {
                    sight(Point::Connect, None, None, false);
                    sight(Point::Accept, Some(accepted), None, false);
                    accepted += 1;
                }
            }
        }
        survey
    }

    /// Each step but the responses, with the opportunity that its first fault takes.
    fn summary(steps: &[Step]) -> Vec<(&str, u64)> {
        let shown = steps.iter().filter(|step| step.kind.phase != Phase::Response);
        shown.map(|step| (step.name.trim_start_matches("web-1.test:80 "), step.aims[0].1)).collect()
    }

    #[test]
    fn a_thousand_like_requests_are_three_steps() {
        let (menu, items) = (menu(), (0..1000).map(|nth| format!("0:GET /items/{nth}")));
        let script: Vec<_> =
            ["+".to_owned()].into_iter().chain(items).chain(["0:POST /done".to_owned()]).collect();
        let controls = [run(&menu, &script)];
        assert_eq!(
            summary(&Sorter::learn(&controls).list(&controls, &menu, |_, _| true)),
            [
                ("connect 1, for GET /items/0", 1),
                ("request 1, GET /items/*", 1),
                ("request 2, GET /items/*", 2),
                ("request 1000, GET /items/*", 1000),
                ("request 1, POST /done", 1)
            ]
        );
    }

    #[test]
    fn steps_are_the_same_whichever_request_comes_first() {
        let menu = menu();
        let list = |scripts: [[&str; 4]; 2]| {
            let controls = scripts.map(|script| run(&menu, &script));
            let steps = Sorter::learn(&controls).list(&controls, &menu, |_, _| true);
            summary(&steps).into_iter().map(|(name, nth)| (name.to_owned(), nth)).collect::<BTreeMap<_, _>>()
        };
        let (one, other) = (["+", "+", "0:GET /a", "1:POST /b/17"], ["+", "0:POST /b/4", "+", "1:GET /a"]);
        assert_eq!(list([one, other]), list([other, one]));
        assert_eq!(
            Vec::from_iter(list([one, other]).keys()),
            ["connect 1", "connect 2", "request 1, GET /a", "request 1, POST /b/*"]
        );
    }

    #[test]
    fn a_request_that_some_run_lacks_is_reported_and_is_no_step() {
        let menu = menu();
        let controls =
            [run(&menu, &["+", "0:GET /a", "0:GET /b"]), run(&menu, &["+", "0:GET /a", "0:GET /a"])];
        let sorter = Sorter::learn(&controls);
        assert_eq!(
            sorter.differences(&controls),
            [("GET /a comes 1 to 2 times".to_owned(), false), ("GET /b comes 0 to 1 time".to_owned(), true)]
        );
        assert_eq!(
            summary(&sorter.list(&controls, &menu, |_, _| true)),
            [("connect 1, for GET /a", 1), ("request 1, GET /a", 1)]
        );
    }

    #[test]
    fn a_fault_uncovers_the_retry_and_nothing_after_it() {
        let menu = menu();
        let controls = [run(&menu, &["+", "0:GET /a", "+", "1:GET /b"])];
        let trial = run(&menu, &["!", "+", "0:GET /a", "+", "1:GET /b"]);
        let steps = Sorter::learn(&controls).uncovered(&trial, &controls[0], &menu);
        assert_eq!(summary(&steps), [("connect 2, for GET /a", 2), ("request 1, GET /a", 1)]);
    }
}
