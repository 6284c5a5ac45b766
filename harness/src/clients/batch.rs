//! One process for the whole fleet, such as a playbook or a test suite.
//!
//! Each host always has one operation open, which its next result line closes. Lines come on standard output, or
//! on a socket that acknowledges each, so that the client's next traffic cannot overtake it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::process::Stdio;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flakeline_reports::history::Event;
use flakeline_reports::text::one_line;
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::ChildStdout;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::capture::Capture;
use super::lines::{self, Line};
use super::process::Process;
use super::{Launch, Outcome, Surroundings};
use crate::cell::pacing;

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// Between the interrupt that cancels a batch and the kill.
const CANCEL_GRACE: Duration = Duration::from_secs(3);
/// For the last output, if a daemon keeps the pipes open.
const LAST_OUTPUT: Duration = Duration::from_millis(300);
const START_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Batch {
    surroundings: Rc<Surroundings>,
    launch: Launch,
    lanes: RefCell<Vec<Lane>>,
    by_name: HashMap<&'static str, usize>,
    /// How many hosts get operations, in all shards together.
    stride: u64,
    heard_at: Cell<Instant>,
    has_spoken: Cell<bool>,
    /// Operations recorded, and how many of them failed.
    recorded: Cell<(u64, u64)>,
}

struct Lane {
    host: usize,
    position: u64,
    round: u64,
    opened_at: Instant,
    ended_at: Option<Instant>,
    /// When the client said that it was starting a task, and which.
    started: Option<(Instant, Option<String>)>,
}

impl Batch {
    pub(super) fn new(surroundings: Rc<Surroundings>, launch: Launch) -> Rc<Self> {
        let now = Instant::now();
        let lane = |&(position, host): &(u64, usize)| Lane {
            host,
            position,
            round: 0,
            opened_at: now,
            ended_at: None,
            started: None,
        };
        Rc::new(Self {
            lanes: RefCell::new(surroundings.targets.iter().map(lane).collect()),
            by_name: surroundings
                .targets
                .iter()
                .enumerate()
                .map(|(lane, &(_, host))| (surroundings.fleet.name(host), lane))
                .collect(),
            stride: surroundings.setting.plan.targets().len() as u64,
            heard_at: Cell::new(now),
            has_spoken: Cell::new(false),
            recorded: Cell::default(),
            surroundings,
            launch,
        })
    }

    pub async fn run(self: &Rc<Self>) -> Result<()> {
        let surroundings = &self.surroundings;
        let socket = surroundings.setting.scratch.join("results");
        let listener = UnixListener::bind(&socket)
            .context("cannot make a socket for results; set TMPDIR to a shorter path")?;
        self.lanes.borrow_mut().iter_mut().for_each(|lane| self.open(lane));
        let mut command =
            self.launch.command(surroundings, &[("results", socket.to_string_lossy().into_owned())]);
        command.stdin(Stdio::null()).env("FLAKELINE_RESULTS", &socket);
        let mut process = Process::spawn(command, surroundings.new_tag())?;
        let (output, errors) = process.take_output()?;
        let captures: [Arc<Mutex<Capture>>; 2] = Default::default();
        let readers = [
            spawn_local(Rc::clone(self).read_output(output, Arc::clone(&captures[0]))),
            spawn_local(Capture::follow(Arc::clone(&captures[1]), errors)),
        ];

        let ended = tokio::select! {
            status = process.child.wait() => Ok(status?),
            overdue = self.watch() => Err(overdue),
            error = self.accept(listener) => return Err(error),
        };
        if ended.is_err() {
            // As a person would: Ctrl-C first, so that the report shows what the client does to clean up.
            process.interrupt();
            let _ = timeout(CANCEL_GRACE, process.child.wait()).await;
            process.kill_all();
        }
        let _ = timeout(LAST_OUTPUT, futures_util::future::join_all(readers)).await;
        let [output, errors] = captures.map(|capture| capture.lock().text());
        let unfinished: Vec<usize> = self
            .lanes
            .borrow()
            .iter()
            .enumerate()
            .filter(|(_, lane)| lane.started.is_some())
            .map(|(lane, _)| lane)
            .collect();
        match &ended {
            Err(overdue) => {
                overdue
                    .iter()
                    .filter(|lane| unfinished.contains(lane))
                    .for_each(|&lane| self.close(lane, surroundings.judge.hung("")));
                surroundings
                    .setting
                    .recorder
                    .notice("The client was cancelled at its time-out, so any later operations never ran.");
            }
            Ok(status) => {
                let outcome = Outcome::failed(
                    "crashed",
                    format!("{errors}\nthe client ended ({status}) before it gave this result"),
                );
                unfinished.into_iter().for_each(|lane| self.close(lane, outcome.clone()));
            }
        }
        let whole = surroundings.judge.exit(ended.ok(), &output, &errors);
        match self.recorded.get() {
            (0, _) if self.launch.is_bundled => {
                let hint = if errors.contains("resolve module") {
                    "\nInstall the collection: pip install ansible, or ansible-galaxy collection install NAME"
                } else {
                    ""
                };
                bail!("the client ran no operation: {}{hint}", whole.message.unwrap_or(output));
            }
            (0, _) => self.close_all(whole),
            // The exit status may know of a failure that no line told.
            (_, 0) if whole.class.is_some() => self.close_all(whole),
            _ => {}
        }
        Ok(())
    }

    /// Waits until an operation, or the silence between two, outlasts the time-out. Gives the overdue lanes.
    async fn watch(&self) -> Vec<usize> {
        let limit = self.surroundings.setting.plan.client.timeout;
        loop {
            sleep(LOOK_EVERY).await;
            let lanes = self.lanes.borrow();
            let is_overdue =
                |lane: &usize| lanes[*lane].started.as_ref().is_some_and(|(at, _)| at.elapsed() > limit);
            let overdue: Vec<usize> = (0..lanes.len()).filter(is_overdue).collect();
            let patience = if self.launch.is_bundled { limit.max(START_TIMEOUT) } else { limit };
            if !overdue.is_empty()
                || (lanes.iter().all(|lane| lane.started.is_none())
                    && self.heard_at.get().elapsed() > patience)
            {
                return overdue;
            }
        }
    }

    async fn accept(self: &Rc<Self>, listener: UnixListener) -> anyhow::Error {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(spawn_local(Rc::clone(self).converse(stream))),
                Err(error) => return anyhow::Error::new(error).context("cannot accept the client's results"),
            }
        }
    }

    async fn converse(self: Rc<Self>, stream: UnixStream) -> std::io::Result<()> {
        let (mut stream, mut bytes) = (BufReader::new(stream), Vec::new());
        while lines::read(&mut stream, &mut bytes).await? {
            let line = Line::parse(&bytes).unwrap_or_default();
            if let Some(due) = self.due(&line) {
                self.heard_at.set(due);
                sleep_until(due).await;
            }
            self.take(&line);
            stream.write_all(b"\n").await?;
        }
        Ok(())
    }

    async fn read_output(self: Rc<Self>, output: ChildStdout, capture: Arc<Mutex<Capture>>) {
        let (mut output, mut bytes) = (BufReader::new(output), Vec::new());
        while lines::read(&mut output, &mut bytes).await.unwrap_or(false) {
            capture.lock().add(&bytes);
            if !self.launch.is_bundled {
                Line::parse(&bytes).inspect(|line| self.take(line));
            }
        }
    }

    fn lane_of(&self, line: &Line) -> Option<usize> {
        self.by_name.get(line.host.as_ref()?.to_lowercase().as_str()).copied()
    }

    /// When a starting task may go ahead, if the load paces it.
    fn due(&self, line: &Line) -> Option<Instant> {
        let lane = &self.lanes.borrow()[self.lane_of(line).filter(|_| line.start)?];
        pacing::due(self.surroundings.setting, self.op(lane), lane.ended_at)
    }

    fn take(&self, line: &Line) {
        if !(line.ready || line.start || line.skipped || line.ok.is_some()) {
            return;
        }
        self.heard_at.set(Instant::now());
        if line.ready && !self.has_spoken.replace(true) {
            self.surroundings.setting.recorder.record(&Event::Client { versions: line.versions.clone() });
        }
        let outcome = || Outcome {
            task: line.task.as_deref().map(|task| one_line(task, 200)),
            ..self.surroundings.judge.line(line)
        };
        match (self.lane_of(line), line.ok) {
            (Some(lane), Some(_)) => self.close(lane, outcome()),
            (Some(lane), None) => {
                self.lanes.borrow_mut()[lane].started =
                    line.start.then(|| (Instant::now(), line.task.clone()))
            }
            // A play on localhost is no operation on the fleet, but its failure must not be lost.
            (None, Some(true)) if line.host.is_some() => {}
            (None, Some(_)) => self.close_all(outcome()),
            (None, None) => {}
        }
    }

    fn op(&self, lane: &Lane) -> u64 {
        lane.round * self.stride + lane.position
    }

    fn open(&self, lane: &mut Lane) {
        lane.opened_at = Instant::now();
        self.surroundings.begin(lane.host, self.op(lane), lane.round);
    }

    fn count(&self, outcome: &Outcome) {
        let (operations, failures) = self.recorded.get();
        self.recorded.set((operations + 1, failures + u64::from(outcome.class.is_some())));
    }

    fn close(&self, lane: usize, outcome: Outcome) {
        self.count(&outcome);
        let lane = &mut self.lanes.borrow_mut()[lane];
        let (start, task) = lane.started.take().unwrap_or((lane.opened_at, None));
        self.surroundings.end(
            &[(lane.host, self.op(lane))],
            start.elapsed(),
            Outcome { task: outcome.task.or(task), ..outcome },
        );
        (lane.round, lane.ended_at) = (lane.round + 1, Some(Instant::now()));
        self.open(lane);
    }

    /// Records one operation for whatever has happened on any host since its last.
    fn close_all(&self, outcome: Outcome) {
        self.count(&outcome);
        let mut lanes = self.lanes.borrow_mut();
        let open: Vec<_> = lanes.iter().map(|lane| (lane.host, self.op(lane))).collect();
        self.surroundings.end(
            &open,
            lanes.iter().map(|lane| lane.opened_at.elapsed()).min().unwrap_or_default(),
            outcome,
        );
        for lane in lanes.iter_mut() {
            lane.round += 1;
            self.open(lane);
        }
    }
}
