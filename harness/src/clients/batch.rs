//! One process for the whole fleet, such as a playbook or a test suite.
//!
//! Each host always has an operation open, which its next result line closes, and one more for each further task
//! that it runs at once. Lines come on standard output, or on a socket that acknowledges each, so that the client's
//! next traffic cannot overtake it.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::process::Stdio;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flakeline_reports::history::Event;
use flakeline_reports::text::{one_line, printable};
use flakeline_scenarios::plan::load::Load;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until, timeout};

use super::interpreter::Interpreter;
use super::launcher::Program;
use super::lines::{self, Line};
use super::{Setup, pacing};
use crate::exit;
use crate::fleet::Hosts;
use crate::job::Target;
use crate::record::operations::OperationLog;
use crate::record::outcome::Outcome;
use crate::record::play;
use crate::record::recorder::Recorder;

use crate::os::output::Output;

/// Tasks that become overdue this close together are taken to have hung together.
const TOGETHER: Duration = Duration::from_millis(50);
/// Between the interrupt that cancels a batch and the kill.
const CANCEL_GRACE: Duration = Duration::from_secs(3);
/// For the last output, if a daemon keeps the pipes open.
const LAST_OUTPUT: Duration = Duration::from_millis(300);
const START_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Batch {
    program: Program,
    hosts: Arc<Hosts>,
    interpreter: Interpreter,
    log: Rc<OperationLog>,
    recorder: Arc<Recorder>,
    timeout: Duration,
    /// With the seed, it paces the tasks.
    load: Load,
    seed: u64,
    by_host: RefCell<Vec<HostTasks>>,
    /// Also by the names that the hosts have in an inventory.
    by_name: HashMap<String, usize>,
    shows_output: bool,
    /// The command is the user's own, and may start anything.
    expects_ansible: bool,
    notices: RefCell<HashSet<String>>,
    /// How many hosts get operations, in all shards together.
    stride: u64,
    heard_at: Cell<Instant>,
    has_spoken: Cell<bool>,
    /// Operations recorded, and how many of them failed.
    recorded: Cell<(u64, u64)>,
}

struct HostTasks {
    host: usize,
    position: u64,
    /// How many operations have been opened.
    rounds: u64,
    /// Either one that waits for its task, or one for each task that runs.
    open: Vec<Open>,
    ended_at: Option<Instant>,
    /// A task has run on its behalf, here or on another host.
    was_served: bool,
}

struct Open {
    op: u64,
    opened_at: Instant,
    task: Option<Task>,
}

/// One that the client said it was starting.
struct Task {
    started_at: Instant,
    name: Option<String>,
    origin: Origin,
}

/// On whose behalf a task runs, if the client says.
type Origin = Option<String>;

impl HostTasks {
    /// The operation that a line about a task for `origin` belongs to, unless other tasks have taken all.
    fn find(&self, origin: &Origin) -> Option<usize> {
        self.open.iter().position(|open| open.task.as_ref().is_none_or(|task| task.origin == *origin))
    }
}

impl Batch {
    pub(super) fn new(setup: &Setup<'_>, program: Program, log: Rc<OperationLog>, seed: u64) -> Rc<Self> {
        let (plan, hosts) = (setup.plan, Arc::clone(&setup.fleet.hosts));
        let now = Instant::now();
        let tasks = |&Target { host, position }: &Target| HostTasks {
            host,
            position,
            rounds: 0,
            open: Vec::new(),
            ended_at: None,
            was_served: false,
        };
        let names = hosts.targets.iter().map(|target| hosts.name(target.host).to_owned());
        let mut by_name: HashMap<_, _> = names.zip(0..).collect();
        let aliases = plan.inventories().flat_map(|inventory| &inventory.aliases);
        let aliases = aliases.filter_map(|(alias, name)| Some((alias.clone(), *by_name.get(name)?)));
        by_name.extend(aliases.collect::<Vec<_>>());
        Rc::new(Self {
            by_host: RefCell::new(hosts.targets.iter().map(tasks).collect()),
            by_name,
            shows_output: plan.client.shows_output(),
            expects_ansible: plan.client.stack().is_some_and(|stack| stack.options.contains_key("command")),
            notices: RefCell::default(),
            stride: plan.targets().len() as u64,
            heard_at: Cell::new(now),
            has_spoken: Cell::new(false),
            recorded: Cell::default(),
            program,
            hosts,
            interpreter: Interpreter::new(plan),
            log,
            recorder: Arc::clone(setup.recorder),
            timeout: plan.client.timeout(),
            load: plan.load.clone(),
            seed,
        })
    }

    pub async fn run(self: &Rc<Self>) -> Result<()> {
        let socket = self.program.launcher.scratch.path("results");
        let listener = UnixListener::bind(&socket)
            .context("cannot make a socket for results; set TMPDIR to a shorter path")?;
        self.by_host.borrow_mut().iter_mut().for_each(|tasks| self.open(tasks));
        let mut process =
            self.program.spawn(&[("results", socket.to_string_lossy().into_owned())], Stdio::null())?;
        let (output, errors) = process.take_output()?;
        let captures: [Arc<Mutex<Output>>; 2] = Default::default();
        let readers = [
            spawn_local(Rc::clone(self).read_output(
                output,
                Arc::clone(&captures[0]),
                !self.program.is_bundled,
            )),
            spawn_local(Rc::clone(self).read_output(errors, Arc::clone(&captures[1]), false)),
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
        self.recorder.output(&[&errors, &output]);
        match &ended {
            Err(overdue) => {
                for (tasks, origin) in
                    self.running(Duration::ZERO).iter().filter(|task| overdue.contains(task))
                {
                    self.close(*tasks, origin, self.interpreter.hung(""));
                }
                self.recorder
                    .notice("The client was cancelled at its time-out, so any later operations never ran.");
            }
            Ok(status) => {
                let outcome = Outcome::failed(
                    "crashed",
                    format!("{errors}\nthe client ended ({status}) before it gave this result"),
                );
                for (tasks, origin) in self.running(Duration::ZERO) {
                    self.close(tasks, &origin, outcome.clone());
                }
            }
        }
        let whole = self.interpreter.exit(ended.ok(), &output, &errors);
        match self.recorded.get() {
            (0, _) if self.program.is_bundled => {
                let hint = if errors.contains("resolve module") {
                    "\nInstall the collection: pip install ansible, or ansible-galaxy collection install NAME"
                } else if self.expects_ansible && !self.has_spoken.get() {
                    "\nNo play started. With an inventory, the command must start Ansible and keep \
                     ANSIBLE_CALLBACK_PLUGINS, or else have {host} in it."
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

    /// The tasks that have run for at least `age`, each after its host.
    fn running(&self, age: Duration) -> Vec<(usize, Origin)> {
        let mut running = Vec::new();
        for (index, tasks) in self.by_host.borrow().iter().enumerate() {
            let tasks = tasks.open.iter().filter_map(|open| open.task.as_ref());
            running.extend(
                tasks
                    .filter(|task| task.started_at.elapsed() >= age)
                    .map(|task| (index, task.origin.clone())),
            );
        }
        running
    }

    /// Waits until an operation, or the silence between two, outlasts the time-out. Gives the overdue tasks.
    async fn watch(&self) -> Vec<(usize, Origin)> {
        let limit = self.timeout;
        let patience = if self.program.is_bundled { limit.max(START_TIMEOUT) } else { limit };
        loop {
            let overdue = self.running(limit);
            let oldest = self
                .by_host
                .borrow()
                .iter()
                .flat_map(|tasks| &tasks.open)
                .filter_map(|open| Some(open.task.as_ref()?.started_at))
                .min();
            let (now, silent_at) = (Instant::now(), self.heard_at.get() + patience);
            if !overdue.is_empty() || (oldest.is_none() && now > silent_at) {
                return overdue;
            }
            // Whatever starts or ends from now on cannot be overdue any sooner.
            sleep_until(oldest.map_or(silent_at.min(now + limit), |oldest| oldest + limit) + TOGETHER).await;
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

    async fn read_output(
        self: Rc<Self>,
        output: impl AsyncRead + Unpin,
        capture: Arc<Mutex<Output>>,
        has_results: bool,
    ) {
        let (mut output, mut bytes) = (BufReader::new(output), Vec::new());
        while lines::read(&mut output, &mut bytes).await.unwrap_or(false) {
            capture.lock().add(&bytes);
            if self.shows_output {
                exit::log(printable(String::from_utf8_lossy(&bytes).trim_end()));
            }
            if has_results {
                Line::parse(&bytes).inspect(|line| self.take(line));
            }
        }
    }

    /// A task that goes to a host with no operations, such as a back end, counts for the host that it is done for.
    fn host_of(&self, line: &Line) -> Option<usize> {
        let mut names = line.host.iter().chain(&line.origin);
        names.find_map(|name| self.by_name.get(name.to_lowercase().as_str()).copied())
    }

    /// When a starting task may go ahead, if the load paces it.
    fn due(&self, line: &Line) -> Option<Instant> {
        let tasks = &self.by_host.borrow()[self.host_of(line).filter(|_| line.start)?];
        let op = tasks.find(&line.origin).map_or(self.next_op(tasks), |place| tasks.open[place].op);
        pacing::due(&self.load, self.seed, op, tasks.ended_at)
    }

    fn take(&self, line: &Line) {
        if self.program.is_bundled && !line.secrets.is_empty() {
            self.recorder.hide(&line.secrets);
        }
        if let Some(notice) = line.notice.as_ref().filter(|_| self.program.is_bundled)
            && self.notices.borrow_mut().insert(notice.clone())
        {
            self.recorder.notice(notice);
        }
        if !(line.ready || line.start || line.skipped || line.ok.is_some()) {
            return;
        }
        self.heard_at.set(Instant::now());
        if line.ready && !self.has_spoken.replace(true) {
            self.recorder.record(&Event::Client { versions: line.versions.clone() });
        }
        let outcome = || {
            let mut outcome = self.interpreter.line(line);
            outcome.task = line.task.as_deref().map(|task| one_line(task, 200));
            if line.rescued && outcome.class.take().is_some() {
                outcome.warning = Some("rescued".to_owned());
            }
            outcome
        };
        match (self.host_of(line), line.ok) {
            (Some(tasks), Some(_)) => self.close(tasks, &line.origin, outcome()),
            (Some(tasks), None) if line.start => self.start(tasks, line),
            (Some(tasks), None) => self.withdraw(tasks, &line.origin),
            // A play on localhost is no operation on the fleet, but its failure must not be lost.
            (None, Some(true)) if line.host.is_some() => {}
            (None, Some(_)) => self.close_all(outcome()),
            (None, None) => {}
        }
    }

    fn next_op(&self, tasks: &HostTasks) -> u64 {
        tasks.rounds * self.stride + tasks.position
    }

    fn open(&self, tasks: &mut HostTasks) {
        let op = self.next_op(tasks);
        self.log.begin(tasks.host, op, tasks.rounds);
        tasks.open.push(Open { op, opened_at: Instant::now(), task: None });
        tasks.rounds += 1;
    }

    /// The place of the operation for `origin`, which is opened if need be.
    fn claim(&self, tasks: &mut HostTasks, origin: &Origin) -> usize {
        tasks.find(origin).unwrap_or_else(|| {
            self.open(tasks);
            tasks.open.len() - 1
        })
    }

    fn start(&self, tasks: usize, line: &Line) {
        let tasks = &mut self.by_host.borrow_mut()[tasks];
        let place = self.claim(tasks, &line.origin);
        if let (Some(name), Some(origin)) = (line.task.clone(), line.origin.clone().or(line.host.clone())) {
            let task = play::tasks::Task { name, origin, source: line.source.clone() };
            self.log.start_task(tasks.host, tasks.open[place].op, task);
        }
        tasks.open[place].task =
            Some(Task { started_at: Instant::now(), name: line.task.clone(), origin: line.origin.clone() });
    }

    fn withdraw(&self, tasks: usize, origin: &Origin) {
        let tasks = &mut self.by_host.borrow_mut()[tasks];
        match tasks.find(origin) {
            Some(place) if tasks.open.len() > 1 => {
                self.log.withdraw(tasks.host, tasks.open.remove(place).op);
            }
            Some(place) => tasks.open[place].task = None,
            None => {}
        }
    }

    fn count(&self, outcome: &Outcome) {
        let (operations, failures) = self.recorded.get();
        self.recorded.set((operations + 1, failures + u64::from(outcome.class.is_some())));
    }

    /// A host whose task was delegated to another has had its turn.
    pub fn record_reach(&self) {
        let by_host = self.by_host.borrow();
        let missed = by_host.iter().filter(|tasks| !tasks.was_served && !self.log.was_contacted(tasks.host));
        let never_contacted = missed.map(|tasks| self.hosts.name(tasks.host).to_owned()).collect();
        self.recorder.record(&Event::Reach { hosts: by_host.len() as u64, never_contacted });
    }

    fn close(&self, tasks: usize, origin: &Origin, outcome: Outcome) {
        self.count(&outcome);
        if let Some(&served) = origin.as_ref().and_then(|name| self.by_name.get(name.to_lowercase().as_str()))
        {
            self.by_host.borrow_mut()[served].was_served = true;
        }
        let tasks = &mut self.by_host.borrow_mut()[tasks];
        let place = self.claim(tasks, origin);
        let Open { op, opened_at, task } = tasks.open.remove(place);
        let (start, task) = task.map_or((opened_at, None), |task| (task.started_at, task.name));
        self.log.end(
            &[(tasks.host, op)],
            start.elapsed(),
            Outcome { task: outcome.task.or(task), ..outcome },
        );
        tasks.ended_at = Some(Instant::now());
        if tasks.open.is_empty() {
            self.open(tasks);
        }
    }

    /// Records one operation for whatever has happened on any host since its last. Tasks that run go on.
    fn close_all(&self, outcome: Outcome) {
        self.count(&outcome);
        let mut by_host = self.by_host.borrow_mut();
        let open: Vec<_> = by_host.iter().map(|tasks| (tasks.host, tasks.open[0].op)).collect();
        self.log.end(
            &open,
            by_host.iter().map(|tasks| tasks.open[0].opened_at.elapsed()).min().unwrap_or_default(),
            outcome,
        );
        for tasks in by_host.iter_mut() {
            self.open(tasks);
            let ended = tasks.open.swap_remove(0);
            tasks.open[0].task = ended.task;
        }
    }
}
