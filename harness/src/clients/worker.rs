//! Long-lived client processes, which keep their pools and caches from one operation to the next.
//!
//! A worker that breaks the protocol can no longer be believed: its operations in flight count as `crashed`, and
//! a new one takes its place.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::process::{ExitStatus, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use flakeline_reports::history::Event;
use flakeline_reports::text::one_line;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{self, Notify, oneshot};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::interpreter::Interpreter;
use super::launcher::Program;
use super::lines::{self, Line};
use super::{Assignment, Setup};
use crate::fleet::Hosts;
use crate::os::output::Output;
use crate::os::process::Process;
use crate::record::outcome::Outcome;
use crate::record::recorder::Recorder;

const START_TIMEOUT: Duration = Duration::from_secs(120);
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);
/// For a dying worker's stack trace to arrive.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub struct Workers {
    program: Program,
    hosts: Arc<Hosts>,
    interpreter: Rc<Interpreter>,
    recorder: Arc<Recorder>,
    slots: Vec<sync::Mutex<Option<Rc<Worker>>>>,
}

/// Killed, with all that it started, when its slot and its last operation have let go of it.
pub(super) struct Worker {
    process: Rc<RefCell<Process>>,
    input: sync::Mutex<Option<ChildStdin>>,
    state: Rc<State>,
    listener: JoinHandle<()>,
}

#[derive(Default)]
struct State {
    /// An operation that timed out keeps its entry, so that a late answer is no junk.
    waiting: RefCell<HashMap<u64, oneshot::Sender<Outcome>>>,
    is_retired: Cell<bool>,
    is_finishing: Cell<bool>,
    /// What its operations get once it is broken.
    fate: RefCell<Option<Outcome>>,
    /// It has become ready, or has ended.
    news: Notify,
    errors: Arc<Mutex<Output>>,
}

impl Workers {
    pub(super) async fn start(setup: &Setup<'_>, program: Program) -> Result<Self> {
        let (plan, hosts) = (setup.plan, Arc::clone(&setup.fleet.hosts));
        let most =
            plan.concurrency().min(hosts.targets.len() as u64).min(plan.operations().unwrap_or(1)).max(1);
        // The bundled adapters run many operations at once, and more interpreters than cores only take longer to start.
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
        let usual = if program.is_bundled { cores } else { most };
        let slots =
            (0..plan.client.workers.unwrap_or(usual).min(most)).map(|_| sync::Mutex::default()).collect();
        let workers = Self {
            program,
            hosts,
            interpreter: Rc::new(Interpreter::new(plan)),
            recorder: Arc::clone(setup.recorder),
            slots,
        };
        futures_util::future::try_join_all((0..workers.count()).map(|slot| workers.ready(slot))).await?;
        Ok(workers)
    }

    pub(super) fn count(&self) -> usize {
        self.slots.len()
    }

    pub(super) async fn ready(&self, slot: usize) -> Result<Rc<Worker>> {
        let mut slot = self.slots[slot].lock().await;
        if let Some(worker) = slot.as_ref().filter(|worker| !worker.state.is_retired.get()) {
            return Ok(Rc::clone(worker));
        }
        *slot = None;
        Ok(Rc::clone(slot.insert(Rc::new(Box::pin(self.spawn()).await?))))
    }

    async fn spawn(&self) -> Result<Worker> {
        let mut process = self.program.spawn(&[], Stdio::piped())?;
        let (output, errors) = process.take_output()?;
        let state = Rc::new(State::default());
        let errors = spawn_local(Output::follow(Arc::clone(&state.errors), errors));
        let (input, process) = (process.child.stdin.take().into(), Rc::new(RefCell::new(process)));
        let listen = listen(
            Rc::clone(&self.interpreter),
            Arc::clone(&self.recorder),
            Rc::clone(&state),
            Rc::clone(&process),
            output,
            errors,
        );
        let worker = Worker { input, process, state, listener: spawn_local(listen) };
        if self.program.is_bundled
            && (timeout(START_TIMEOUT, worker.state.news.notified()).await.is_err()
                || worker.state.is_retired.get())
        {
            bail!("the client's adapter did not start: {}", worker.state.errors.lock().text());
        }
        Ok(worker)
    }

    pub(super) async fn perform(&self, target: Assignment, deadline: Instant) -> Result<Outcome> {
        let worker = self.ready(target.group).await?;
        let address = self.hosts.address(target.host);
        let request = json!({"op": target.op, "host": self.hosts.dial_name(target.host), "address": address.ip(), "port": address.port()});
        let (sender, answer) = oneshot::channel();
        worker.state.waiting.borrow_mut().insert(target.op, sender);
        let exchange = async {
            if let Some(input) = &mut *worker.input.lock().await {
                // A worker that has died is noticed by its listener.
                let _ = input.write_all(format!("{request}\n").as_bytes()).await;
            }
            answer.await.ok().or_else(|| worker.state.fate.borrow().clone())
        };
        if let Ok(Some(outcome)) = timeout_at(deadline, exchange).await {
            return Ok(outcome);
        }
        // Its other operations may still finish, but it gets no new ones.
        worker.state.is_retired.set(true);
        self.slots[target.group].lock().await.take_if(|current| Rc::ptr_eq(current, &worker));
        Ok(self.interpreter.hung(""))
    }

    /// Closes the workers' input, and gives them a moment to close their sessions.
    pub(super) async fn finish(&self) {
        let finish = async |slot: &sync::Mutex<Option<Rc<Worker>>>| {
            let worker = slot.lock().await.clone()?;
            worker.state.is_finishing.set(true);
            worker.input.lock().await.take();
            while !worker.state.is_retired.get() {
                worker.state.news.notified().await;
            }
            self.recorder.output(&[&worker.state.errors.lock().text()]);
            Some(())
        };
        let _ = timeout(FINISH_TIMEOUT, futures_util::future::join_all(self.slots.iter().map(finish))).await;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.listener.abort();
        self.process.borrow_mut().kill_all();
    }
}

async fn listen(
    interpreter: Rc<Interpreter>,
    recorder: Arc<Recorder>,
    state: Rc<State>,
    process: Rc<RefCell<Process>>,
    output: ChildStdout,
    errors: JoinHandle<()>,
) {
    let (mut output, mut bytes) = (BufReader::new(output), Vec::new());
    let mut has_spoken = false;
    let (offence, evidence) = loop {
        if !lines::read(&mut output, &mut bytes).await.unwrap_or(false) {
            let _ = timeout(LAST_WORDS, errors).await;
            let status = exit_status(&process).await.map(|status| format!("\n{status}"));
            break ("ended", state.errors.lock().text() + &status.unwrap_or_default());
        }
        let quoted = || one_line(&String::from_utf8_lossy(&bytes), 200);
        match Line::parse(&bytes) {
            _ if bytes.trim_ascii().is_empty() => {}
            Some(Line { ready: true, versions, .. }) => {
                if !std::mem::replace(&mut has_spoken, true) {
                    recorder.record(&Event::Client { versions });
                }
                state.news.notify_one();
            }
            Some(line @ Line { op: Some(op), ok: Some(_), .. }) => {
                match state.waiting.borrow_mut().remove(&op) {
                    Some(sender) => drop(sender.send(interpreter.line(&line))),
                    None => break ("answered for an operation that it was not running", quoted()),
                }
            }
            _ => break ("printed a line that is no result (send logs to standard error)", quoted()),
        }
    };
    if !state.is_finishing.get() {
        recorder.lost_worker(&format!("A worker {offence}, and was restarted."));
    }
    state.is_retired.set(true);
    *state.fate.borrow_mut() = Some(Outcome::failed("crashed", format!("the worker {offence}\n{evidence}")));
    state.waiting.borrow_mut().clear();
    state.news.notify_one();
}

/// Of a process that has closed its output, and so is most likely about to end.
async fn exit_status(process: &RefCell<Process>) -> Option<ExitStatus> {
    for _ in 0..20 {
        if let Some(status) = process.borrow_mut().child.try_wait().ok()? {
            return Some(status);
        }
        sleep(LAST_WORDS / 20).await;
    }
    None
}
