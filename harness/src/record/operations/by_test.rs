//! Records the tests of a suite. Each is one operation on all the hosts.
//!
//! What happened on the wire cannot always be pinned to one test. A fault that may have been another test's is offered
//! to the attribution only if this test's message names a network error, or the test hung.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use flakeline_faults::engine::{Cause, Hit, Place, RuleId, Step, Trace};
use flakeline_faults::rule::Rule;
use flakeline_faults::symptom::Symptom;
use flakeline_reports::class::Class;
use flakeline_reports::history::{Operation, Stage, Test, TimelineEntry, millis};

use super::OperationLog;
use crate::record::attribution::Attribution;
use crate::record::outcome::Outcome;
use crate::record::timeline;

const LONGEST_STORY: usize = 200;

pub struct TestLog {
    log: Rc<OperationLog>,
    hosts: Vec<usize>,
    /// The latest fault that failed a test by ending a connection, which a fixture may still hold.
    cut: Cell<Option<Hit>>,
    /// By message. A runner repeats the error of a shared fixture for each test that needs it.
    setups: RefCell<HashMap<String, (Class, Vec<Cause>)>>,
}

/// One run of one test.
pub struct Trial {
    pub op: u64,
    pub name: String,
    pub stage: Stage,
    /// On the engine's clock.
    pub start: Duration,
    pub duration: Duration,
    pub outcome: Outcome,
}

/// What happened around a test. Each list has a trace for each host.
pub struct Evidence {
    /// What can only have been this test's.
    pub certain: Vec<Trace>,
    /// That, and what may have been.
    pub possible: Vec<Trace>,
    /// The rules that fired too near to say that the test met none.
    pub near: BTreeSet<RuleId>,
    /// The test is known to have begun after those recorded before it.
    pub is_in_order: bool,
}

impl Evidence {
    /// For a test whose start and end were announced.
    pub fn announced(traces: Vec<Trace>) -> Self {
        let is_own = |trace: &Trace| {
            !trace.is_shared && (trace.contacted || trace.hits().any(|hit| hit.place.is_elsewhere()))
        };
        let certain = traces.iter().map(|trace| if is_own(trace) { trace.clone() } else { Trace::default() });
        Self { certain: certain.collect(), is_in_order: true, ..Self::loose(traces) }
    }

    /// For a test that ran at some time during these traces.
    pub fn loose(traces: Vec<Trace>) -> Self {
        Self {
            certain: vec![Trace::default(); traces.len()],
            near: rules_in(&traces),
            possible: traces,
            is_in_order: false,
        }
    }
}

/// The rules that touched the traces, or left a dead connection behind for them.
pub fn rules_in(traces: &[Trace]) -> BTreeSet<RuleId> {
    let hits = traces.iter().flat_map(Trace::hits).filter(|hit| hit.symptom != Some(Symptom::LookupFailed));
    let hits = hits.filter_map(|hit| if let Cause::Rule(rule) = hit.cause { Some(rule) } else { None });
    let delays = traces.iter().flat_map(|trace| &trace.delays).map(|delay| delay.rule);
    traces.iter().flat_map(|trace| trace.touched_by.iter().copied()).chain(hits).chain(delays).collect()
}

impl TestLog {
    pub fn new(log: Rc<OperationLog>) -> Self {
        Self { hosts: log.plan.targets(), log, cut: Cell::default(), setups: RefCell::default() }
    }

    pub fn hosts(&self) -> usize {
        self.hosts.len()
    }

    pub fn now(&self) -> Duration {
        self.log.engine.now()
    }

    /// Whether a fault has fired that can keep a client waiting for ever.
    pub fn has_silenced(&self) -> bool {
        let silences = |rule: &Rule| rule.fault.properties().symptom == Some(Symptom::Silence);
        self.log.engine.fired().any(|(rule, times)| times > 0 && silences(rule))
    }

    pub fn begin(&self, op: u64) {
        self.hosts.iter().for_each(|&host| self.log.begin(host, op, op));
    }

    /// What has happened since the last call. The operation goes on.
    pub fn drain(&self, op: u64) -> Vec<Trace> {
        self.hosts.iter().map(|&host| self.log.engine.host(host).drain(op)).collect()
    }

    pub fn end(&self, op: u64) -> Vec<Trace> {
        self.hosts.iter().map(|&host| self.log.engine.host(host).end(op)).collect()
    }

    /// How often the hosts executed the work of an operation that has ended.
    pub fn executions(&self, op: u64, has_failed: bool) -> u32 {
        self.log.ledger.close_operation(&self.everywhere(op), has_failed).executed
    }

    fn everywhere(&self, op: u64) -> Vec<(usize, u64)> {
        self.hosts.iter().map(|&host| (host, op)).collect()
    }

    pub fn record(&self, trial: Trial, evidence: &Evidence) {
        let (log, traces) = (&self.log, &evidence.possible);
        let attribution = trial.outcome.class.is_some().then(|| self.attribute(&trial, evidence));
        let is_unexplained = attribution.as_ref().is_some_and(|found| found.causes.is_empty());
        let near = evidence.near.iter().filter(|_| is_unexplained);
        let test =
            Test { stage: trial.stage, near: near.map(|&rule| log.engine.rule(rule).name.clone()).collect() };
        let amend = |operation: &mut Operation<'_>| {
            (operation.test, operation.start_ms) = (Some(test), millis(trial.start));
            if traces.len() > 1 && operation.error.is_some() {
                operation.story = self.story(traces);
            }
        };
        let outcome = Outcome { task: Some(trial.name), ..trial.outcome };
        log.write(&self.everywhere(trial.op), traces, trial.duration, outcome, attribution, amend);
    }

    fn attribute(&self, trial: &Trial, evidence: &Evidence) -> Attribution {
        let Trial { outcome, duration, .. } = trial;
        let said = outcome.reading.class.as_ref();
        let is_telling = said.is_some() || outcome.class.as_deref() == Some(Class::Hung.name());
        let traces = if is_telling { &evidence.possible } else { &evidence.certain };
        let mut found = self.log.attribute(traces, *duration, outcome, false);

        let is_cut = |hit: &Hit| {
            matches!(hit.symptom, Some(Symptom::Reset | Symptom::Closed)) && found.causes.contains(&hit.cause)
        };
        self.cut.set(traces.iter().flat_map(Trace::hits).filter(is_cut).last().or(self.cut.get()));
        let has_connected =
            traces.iter().flat_map(|trace| &trace.steps).any(|(_, step)| matches!(step, Step::Connected(_)));
        if found.causes.is_empty()
            && matches!(said, Some(Class::Reset | Class::Closed))
            && evidence.is_in_order
            && !has_connected
            && let Some(cut) = self.cut.get()
        {
            // Under a number of its own, because any number of tests can fail of it.
            let hit = Hit { id: u64::MAX - trial.op, place: Place::Earlier, ..cut };
            let earlier = Trace { steps: vec![(trial.start, Step::Hit(hit))], ..Trace::default() };
            found = self.log.attribute(&[earlier], *duration, outcome, false);
        }

        if let Some(message) = outcome.message.as_ref().filter(|_| trial.stage == Stage::Setup) {
            let mut setups = self.setups.borrow_mut();
            if !found.causes.is_empty() {
                setups.insert(message.clone(), (found.class.clone(), found.causes.clone()));
            } else if let Some(first) = setups.get(message) {
                (found.class, found.causes) = first.clone();
            }
        }
        found
    }

    /// The steps on all hosts, each after its host's name.
    fn story(&self, traces: &[Trace]) -> Vec<TimelineEntry> {
        let (log, mut story) = (&self.log, Vec::new());
        for (trace, &host) in traces.iter().zip(&self.hosts) {
            for mut entry in timeline::describe(trace, &log.engine, |via| (log.place)(host, via)) {
                entry.what = format!("{}: {}", log.engine.host(host).spec().name, entry.what);
                story.push(entry);
            }
        }
        story.sort_by(|one, other| one.at_ms.total_cmp(&other.at_ms));
        story.split_off(story.len().saturating_sub(LONGEST_STORY))
    }
}
