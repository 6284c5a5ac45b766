//! Opens each operation on its host, and writes it to the history with all that touched it.

pub mod by_test;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use flakeline_faults::address::Via;
use flakeline_faults::engine::{Cause, Engine, RuleId, Trace};
use flakeline_reports::class::Class;
use flakeline_reports::history::{Event, Operation, Unanswered, millis};
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::client::Kind;

use super::attribution::{Attribution, Failure, attribute};
use super::endpoints::struck;
use super::ledger::Ledger;
use super::outcome::Outcome;
use super::play::tasks::{Hint, Task};
use super::recorder::Recorder;
use super::shortage::Shortages;
use super::timeline;
use super::weights::Weigher;
use crate::job::Job;
use crate::os::lag::LagMonitor;

const MOST_TAKEN: usize = 100_000;
const SHORTEST_RESOLVER_TIMEOUT: Duration = Duration::from_secs(1);

/// What a client dials for one of a host's addresses.
type Place = Box<dyn Fn(usize, Via) -> SocketAddr>;

pub struct OperationLog {
    job: Arc<Job>,
    plan: Arc<Plan>,
    engine: Arc<Engine>,
    ledger: Arc<Ledger>,
    recorder: Arc<Recorder>,
    place: Place,
    /// Of the harness's threads.
    lags: Vec<Arc<LagMonitor>>,
    shortages: Shortages,
    weigher: Option<RefCell<Weigher>>,
    /// The latest hits that failures were put down to, each with the outline of that failure's message.
    taken: RefCell<BTreeMap<u64, u64>>,
    /// By host, the causes of the latest failure that the client rescued.
    rescued: RefCell<BTreeMap<usize, Vec<Cause>>>,
    /// How each agent ended that will not be started again.
    lost_agents: RefCell<BTreeMap<usize, String>>,
}

impl OperationLog {
    pub fn new(
        job: &Arc<Job>,
        plan: &Arc<Plan>,
        engine: &Arc<Engine>,
        ledger: &Arc<Ledger>,
        recorder: &Arc<Recorder>,
        place: Place,
        lags: Vec<Arc<LagMonitor>>,
    ) -> Self {
        Self {
            job: Arc::clone(job),
            plan: Arc::clone(plan),
            engine: Arc::clone(engine),
            ledger: Arc::clone(ledger),
            recorder: Arc::clone(recorder),
            place,
            lags,
            shortages: Shortages::new(plan, &job.scenario),
            weigher: Weigher::new(job, engine).map(RefCell::new),
            taken: RefCell::default(),
            rescued: RefCell::default(),
            lost_agents: RefCell::default(),
        }
    }

    pub fn begin(&self, host: usize, op: u64, round: u64) {
        self.weigher.iter().for_each(|weigher| weigher.borrow_mut().begin(host, op));
        self.engine.host(host).begin(op, round);
    }

    pub fn start_task(&self, host: usize, op: u64, task: Task) {
        self.engine.host(host).announce(op);
        self.ledger.play.tasks.start(host, op, task);
    }

    /// Ends an operation that turned out to be none.
    pub fn withdraw(&self, host: usize, op: u64) {
        self.engine.host(host).end(op);
        self.ledger.play.tasks.end(host, op);
    }

    pub fn was_contacted(&self, host: usize) -> bool {
        self.engine.host(host).was_contacted()
    }

    /// From here on, each operation that measures the agent fails with `message`.
    pub fn lose_agent(&self, agent: usize, message: String) {
        self.lost_agents.borrow_mut().insert(agent, message);
    }

    /// Whatever its client says, an operation cannot have succeeded with an agent that is gone.
    fn with_lost_agents(&self, open: &[(usize, u64)], outcome: Outcome) -> Outcome {
        let is_measured = |agent: usize| {
            self.engine.host(agent).spec().is_backend || open.iter().any(|&(host, _)| host == agent)
        };
        match self.lost_agents.borrow().iter().find(|(agent, _)| is_measured(**agent)) {
            Some((_, message)) => Outcome { task: outcome.task, ..Outcome::failed("crashed", message) },
            None => outcome,
        }
    }

    /// Records one operation. `open` has the host and the number that it began with, or those of every host if it
    /// belongs to the whole fleet.
    pub fn end(&self, open: &[(usize, u64)], duration: Duration, outcome: Outcome) {
        let engine = &self.engine;
        let Some(&(first, op)) = open.first() else { return };
        let host = engine.host(first);
        let traces: Vec<Trace> = open.iter().map(|&(host, op)| engine.host(host).end(op)).collect();
        let outcome = self.with_lost_agents(open, outcome);
        if outcome.class.is_none() {
            let began = engine.now().saturating_sub(duration);
            open.iter().for_each(|&(host, _)| engine.host(host).note_success(began));
        }
        let work = self.ledger.close_operation(open, outcome.class.is_some() && outcome.executed == 0);
        if outcome.executed > 1 {
            self.ledger.duplicate(&host, &format!("operation {op}"), None);
        }
        let is_rescued = outcome.warning.as_deref() == Some("rescued");
        let mut attribution = (outcome.class.is_some() || is_rescued)
            .then(|| self.attribute(&traces, duration, &outcome, work.was_answered));
        if let Some(rescued) = attribution.take_if(|_| is_rescued) {
            self.rescued.borrow_mut().insert(first, rescued.causes);
        }
        // A `rescue` often ends by failing on purpose.
        if let Some(failure) =
            attribution.as_mut().filter(|failure| failure.causes.is_empty() && !traces[0].contacted)
        {
            failure.causes = self.rescued.borrow_mut().remove(&first).unwrap_or_default();
        }
        let outcome = Outcome { executed: outcome.executed.max(work.executed), ..outcome };
        self.write(open, &traces, duration, outcome, attribution, |_| {});
    }

    /// Writes an operation that has ended. `attribution` is set if it failed, and `amend` has the last word.
    fn write(
        &self,
        open: &[(usize, u64)],
        traces: &[Trace],
        duration: Duration,
        outcome: Outcome,
        attribution: Option<Attribution>,
        amend: impl FnOnce(&mut Operation<'_>),
    ) {
        let (engine, (first, op)) = (&self.engine, open[0]);
        let host = engine.host(first);
        let mut touched: Vec<RuleId> = Vec::new();
        for &rule in traces.iter().flat_map(|trace| &trace.touched_by) {
            touched.extend((!touched.contains(&rule)).then_some(rule));
        }
        let name = |cause| match cause {
            Cause::Rule(rule) => engine.rule(rule).name.clone(),
            Cause::Limit(limit) => limit.to_owned(),
        };
        let struck = attribution.as_ref().map(|failure| struck(&failure.causes, open, traces));
        let mut struck = struck.filter(|hosts| open.len() > 1 || *hosts != [first]).unwrap_or_default();
        struck.retain(|&host| host != first || self.plan.dialled().is_none());
        let mut operation = Operation {
            variant: self.job.variant.as_str().into(),
            op,
            host: if open.len() == 1 { host.spec().name.as_str() } else { "*" }.into(),
            ok: attribution.is_none(),
            causes: match &attribution {
                Some(attribution) => attribution.causes.iter().copied().map(name).collect(),
                None => touched.iter().map(|&rule| name(Cause::Rule(rule))).collect(),
            },
            struck: struck.into_iter().map(|host| engine.host(host).spec().name.clone()).collect(),
            class: attribution.map(|attribution| attribution.class),
            error: outcome.message,
            warning: outcome.warning,
            task: outcome.task,
            start_ms: millis(engine.now().saturating_sub(duration)),
            duration_ms: millis(duration),
            connections: traces.iter().fold(0, |sum, trace| trace.connections.saturating_add(sum)),
            lookups: traces.iter().fold(0, |sum, trace| trace.lookups.saturating_add(sum)),
            executed: outcome.executed,
            drops_host: outcome.drops_host,
            reused: traces.iter().any(|trace| trace.reused),
            ..Operation::default()
        };
        operation.bypassed = operation.causes.is_empty() && traces.iter().all(|trace| !trace.contacted);
        self.close_task(first, &mut operation);
        let is_traced = self.job.is_traced;
        // Repeating a batch only to learn its draws could take as long as the whole of it.
        let keeps_draws = is_traced || self.plan.client.is_batch();
        if let [trace] = traces {
            let cut_in = touched.iter().any(|&rule| !engine.rule(rule).fault.properties().only_slows);
            if is_traced || cut_in || operation.error.is_some() {
                operation.story = timeline::describe(trace, engine, |via| (self.place)(first, via));
            }
            if keeps_draws {
                operation.draws =
                    trace.draws.iter().map(|&(rule, nth)| (name(Cause::Rule(rule)), nth)).collect();
            }
        }
        if let Some(luck) = self.weigher.as_ref().map(|weigher| weigher.borrow_mut().end(open)) {
            (operation.weight, operation.boosted_faults) =
                (Some(luck.log_ratio.exp()), Some((luck.expected, luck.drawn)));
        }
        for (&(host, _), trace) in open.iter().zip(traces).filter(|_| keeps_draws && open.len() > 1) {
            let place = |&(rule, nth)| (name(Cause::Rule(rule)), engine.host(host).spec().name.clone(), nth);
            operation.backend_draws.extend(trace.draws.iter().map(place));
        }
        for draws in traces[0].backend_draws.iter().filter(|_| is_traced || !operation.ok) {
            let place =
                |&nth| (name(Cause::Rule(draws.rule)), engine.host(draws.host).spec().name.clone(), nth);
            operation.backend_draws.extend(draws.selected.iter().take(100).map(place));
        }
        amend(&mut operation);
        self.record(operation, duration);
    }

    /// Keeps `answers` out of the client's words, and suggests a script entry if a task has failed with no fault.
    fn close_task(&self, host: usize, operation: &mut Operation<'_>) {
        let (play, has_cause) = (&self.ledger.play, !operation.causes.is_empty());
        if let Some(error) = &mut operation.error {
            *error = if has_cause {
                play.withheld.without_lines(error)
            } else {
                play.withheld.without_words(error)
            };
        }
        if let Some((Hint { task, entry }, failed)) =
            play.tasks.end(host, operation.op).zip(operation.task.clone())
            && !has_cause
            && operation.class == Some(Class::Other)
        {
            self.recorder.record(&Event::Unanswered(Unanswered { task: failed, asked_by: task, entry }));
        }
    }

    fn attribute(
        &self,
        traces: &[Trace],
        duration: Duration,
        outcome: &Outcome,
        was_answered: bool,
    ) -> Attribution {
        let (client, taken) = (&self.plan.client, &mut *self.taken.borrow_mut());
        let attribution = attribute(&Failure {
            traces,
            duration,
            settled: outcome.class.clone().filter(|_| !outcome.is_provisional).map(Class::from),
            said: &outcome.reading,
            is_batch: matches!(client.kind, Kind::Batch(_)) || client.is_suite(),
            // Most tests have no traffic, so the lack of it does not point to a cached look-up.
            has_memory: client.is_long_lived() && !client.is_suite(),
            was_answered,
            is_taken: &|hit| taken.get(&hit).is_some_and(|&outline| outline != outcome.reading.outline),
            delays_lookups: &|rule| self.engine.rule(rule).fault.properties().point.is_dns(),
        });
        taken.extend(attribution.takes.iter().map(|&hit| (hit, outcome.reading.outline)));
        if taken.len() > MOST_TAKEN {
            taken.pop_first();
        }
        attribution
    }

    /// A failure that is the machine's or the harness's doing counts neither way.
    fn record(&self, operation: Operation<'_>, duration: Duration) {
        let recorder = &self.recorder;
        if let Some((class, error)) = operation.class.as_ref().zip(operation.error.as_deref()) {
            if let Some(what) = self.shortages.behind(class.name(), error).filter(|_| !recorder.is_troubled())
            {
                recorder.trouble(&what);
            }
            let starved = self.was_starved(&operation, duration);
            if starved || recorder.is_troubled() {
                let Operation { op, host, .. } = operation;
                return recorder.record(&Event::Abandoned { op, host, bypassed: false, starved });
            }
        }
        recorder.record(&Event::Operation(operation));
    }

    /// Whether the operation ran out of time because the harness fell behind.
    fn was_starved(&self, operation: &Operation<'_>, duration: Duration) -> bool {
        let ran_out_of_time = match operation.class {
            Some(Class::Timeout | Class::Hung) => true,
            Some(Class::Dns) => duration >= SHORTEST_RESOLVER_TIMEOUT,
            _ => false,
        };
        let only_slows = |cause: &String| {
            let mut rules = self.plan.rules.iter();
            rules.any(|rule| rule.name == *cause && rule.fault.properties().only_slows)
        };
        ran_out_of_time && operation.causes.iter().all(only_slows) && self.fell_behind(duration)
    }

    /// Whether, in the last `span`, the harness lost packets, or one of its threads was stalled for most of the time.
    fn fell_behind(&self, span: Duration) -> bool {
        self.recorder.lost_packets_within(span)
            || self.lags.iter().any(|lag| lag.stalled_within(span) > span / 2)
    }

    pub fn record_abandoned(&self) {
        for host in self.engine.hosts() {
            for (op, trace) in host.in_flight() {
                self.recorder.record(&Event::Abandoned {
                    op,
                    host: host.spec().name.as_str().into(),
                    bypassed: !trace.contacted,
                    starved: false,
                });
            }
        }
    }
}
