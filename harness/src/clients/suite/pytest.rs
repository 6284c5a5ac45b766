//! Follows pytest, whose plugin announces the start and the end of each test and waits until that is noted.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flakeline_faults::engine::Trace;
use flakeline_reports::history::{Event, Stage};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::Deserialize;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::sleep;

use super::{CUT_SHORT, RERUN, RUNNER, Suite};
use crate::clients::lines;
use crate::record::operations::by_test::{Evidence, Trial, rules_in};
use crate::record::outcome::Outcome;

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// The least time that pytest gets to collect its tests, and to finish, unless a fault may be what it waits for.
const LEAST_PATIENCE: Duration = Duration::from_secs(120);

/// A line from `flakeline_pytest.py`.
#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Line {
    Ready { versions: BTreeMap<String, String>, is_worker: bool },
    Uncollected { name: String, error: String },
    Start { name: String },
    Passed { rerun: Option<String> },
    Failed { stage: Stage, error: String },
    Skipped,
    Stopped,
}

struct Session<'a> {
    suite: &'a Suite,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// By operation, the name and the start of each test that runs.
    running: BTreeMap<u64, (String, Duration)>,
    heard_at: Duration,
    /// What happened before the first test, once that has begun.
    collection: Option<Vec<Trace>>,
    /// The name and the error of each file that could not be collected.
    uncollected: Vec<(String, String)>,
    has_skipped_near_fault: bool,
}

pub(super) async fn run(suite: &Suite) -> Result<()> {
    let socket = suite.program.launcher.scratch.path("results");
    let listener = UnixListener::bind(&socket)
        .context("cannot make a socket for results; set TMPDIR to a shorter path")?;
    let start = suite.log.now();
    let session = Session { suite, state: RefCell::new(State { heard_at: start, ..State::default() }) };
    suite.log.begin(RUNNER);
    let values = [("results", socket.to_string_lossy().into_owned())];
    let ending = suite.supervise(&values, session.follow(listener)).await?;

    let running: Vec<u64> = session.state.borrow().running.keys().copied().collect();
    for &op in &running {
        match ending.status {
            Some(status) => {
                session.crash(op, &format!("{}\npytest ended ({status}) during this test", ending.errors))
            }
            None => drop(suite.log.end(op)),
        }
    }
    let mut state = session.state.take();
    let has_begun = state.collection.is_some();
    let collection = Evidence::loose(state.collection.take().unwrap_or_else(|| suite.log.end(RUNNER)));
    if let Some((name, error)) =
        state.uncollected.first().filter(|_| !has_begun && collection.near.is_empty())
    {
        bail!("pytest cannot collect `{name}`, even with no fault, so it ran no test:\n{error}");
    }
    for (name, error) in state.uncollected {
        let (op, outcome) = (suite.next_op(), suite.interpreter.failure(&error));
        let trial = Trial { op, name, stage: Stage::Collection, start, duration: Duration::ZERO, outcome };
        suite.record(trial, &collection);
    }
    if ending.is_abrupt() || !running.is_empty() {
        suite.recorder.notice(CUT_SHORT);
    }
    // A test that hung or crashed accounts for the runner's end.
    if suite.has_failures.get()
        || state.has_skipped_near_fault && ending.status.is_some_and(|end| end.success())
    {
        return Ok(());
    }
    let lack = "pytest ran no test that passed or failed; `options.args` tells it which to run";
    match suite.has_results.get() {
        true => {
            let nothing = Evidence::loose(vec![Trace::default(); suite.log.hosts()]);
            suite.conclude(&ending, state.heard_at, &nothing, lack)
        }
        false => suite.conclude(&ending, start, &collection, lack),
    }
}

impl Session<'_> {
    /// Serves each of pytest's processes, until a test or a silence outlasts the time-out.
    async fn follow(&self, listener: UnixListener) -> Result<()> {
        let mut conversations = FuturesUnordered::new();
        let mut watch = std::pin::pin!(self.watch());
        loop {
            tokio::select! {
                accepted = listener.accept() => {
                    conversations.push(self.converse(accepted.context("cannot accept pytest's results")?.0));
                }
                Some(ended) = conversations.next() => ended?,
                () = &mut watch => return Ok(()),
            }
        }
    }

    async fn watch(&self) {
        let (suite, mut silenced_at) = (self.suite, None);
        loop {
            sleep(LOOK_EVERY).await;
            let (state, now) = (self.state.borrow(), suite.log.now());
            let overdue =
                state.running.iter().filter(|(_, (_, start))| now.saturating_sub(*start) >= suite.timeout);
            let overdue: Vec<u64> = overdue.map(|(&op, _)| op).collect();
            let waits_at_start = state.collection.is_none() && suite.log.has_silenced();
            silenced_at = silenced_at.or(waits_at_start.then_some(now)).filter(|_| waits_at_start);
            let is_silent = state.running.is_empty()
                && (now.saturating_sub(state.heard_at) > suite.timeout.max(LEAST_PATIENCE)
                    || silenced_at.is_some_and(|then| now.saturating_sub(then) > suite.timeout));
            drop(state);
            overdue.iter().for_each(|&op| self.close(op, Stage::Call, suite.interpreter.hung("")));
            if is_silent || !overdue.is_empty() {
                return;
            }
        }
    }

    async fn converse(&self, stream: UnixStream) -> Result<()> {
        let (mut stream, mut bytes) = (BufReader::new(stream), Vec::new());
        let (mut current, mut is_worker) = (None, false);
        // A process that dies may leave half a line.
        while lines::read(&mut stream, &mut bytes).await.unwrap_or(false) && bytes.ends_with(b"\n") {
            let line = serde_json::from_slice(&bytes).context("cannot read a result of the pytest plugin")?;
            is_worker |= matches!(line, Line::Ready { is_worker: true, .. });
            self.take(line, &mut current);
            let _ = stream.write_all(b"\n").await;
        }
        // The end of pytest's own process is dealt with when its status is known.
        if let Some(op) = current.filter(|_| is_worker) {
            self.crash(op, "the pytest-xdist worker ended during this test");
        }
        Ok(())
    }

    /// `current` is the operation of the test that the line's process runs.
    fn take(&self, line: Line, current: &mut Option<u64>) {
        let suite = self.suite;
        self.state.borrow_mut().heard_at = suite.log.now();
        match (line, *current) {
            (Line::Ready { versions, is_worker: false }, _) => {
                suite.recorder.record(&Event::Client { versions })
            }
            (Line::Uncollected { name, error }, _) => self.state.borrow_mut().uncollected.push((name, error)),
            (Line::Stopped, _) => suite.recorder.notice(CUT_SHORT),
            (Line::Start { name }, _) => {
                let (state, op) = (&mut *self.state.borrow_mut(), suite.next_op());
                state.collection.get_or_insert_with(|| suite.log.end(RUNNER));
                suite.log.begin(op);
                state.running.insert(op, (name, suite.log.now()));
                *current = Some(op);
            }
            (Line::Passed { rerun }, Some(op)) => {
                self.close(
                    op,
                    Stage::Call,
                    rerun.map(|error| Outcome::warned(RERUN, &error)).unwrap_or_default(),
                );
            }
            (Line::Failed { stage, error }, Some(op)) => {
                self.close(op, stage, suite.interpreter.failure(&error))
            }
            (Line::Skipped, Some(op)) => {
                let state = &mut *self.state.borrow_mut();
                state.running.remove(&op);
                if !rules_in(&Evidence::announced(suite.log.end(op)).certain).is_empty() {
                    state.has_skipped_near_fault = true;
                    suite.note_skipped_near_fault();
                }
            }
            _ => {}
        }
    }

    fn crash(&self, op: u64, message: &str) {
        self.close(op, Stage::Call, Outcome::failed("crashed", message));
    }

    /// Does nothing if the test has ended already.
    fn close(&self, op: u64, stage: Stage, outcome: Outcome) {
        let log = &self.suite.log;
        let Some((name, start)) = self.state.borrow_mut().running.remove(&op) else { return };
        let evidence = Evidence::announced(log.end(op));
        let outcome = Outcome { executed: log.executions(op, outcome.class.is_some()), ..outcome };
        let duration = log.now().saturating_sub(start);
        self.suite.record(Trial { op, name, stage, start, duration, outcome }, &evidence);
    }
}
