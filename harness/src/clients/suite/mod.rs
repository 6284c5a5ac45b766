//! A test suite, whose tests are the operations.

mod junit;
mod pytest;

use std::cell::Cell;
use std::process::{ExitStatus, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use flakeline_reports::history::Stage;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::Setup;
use super::interpreter::Interpreter;
use super::launcher::Program;
use crate::os::output::{Output, shortened};
use crate::record::operations::OperationLog;
use crate::record::operations::by_test::{Evidence, TestLog, Trial};
use crate::record::recorder::Recorder;

/// Between the interrupt that cancels a runner and the kill.
const CANCEL_GRACE: Duration = Duration::from_secs(3);
/// For the last output, if a daemon keeps the pipes open.
const LAST_OUTPUT: Duration = Duration::from_millis(300);
/// The operation that is open while no test is known to run.
const RUNNER: u64 = 0;
const RUNNER_NAME: &str = "(outside any test)";
/// The warning on a test that passed when its runner repeated it.
const RERUN: &str = "rerun";
const CUT_SHORT: &str = "The suite was cut short, so any later tests never ran.";

pub struct Suite {
    program: Program,
    /// Where the runner writes its results. Empty for pytest, which reports each test as it goes.
    junit: Vec<String>,
    interpreter: Interpreter,
    log: TestLog,
    recorder: Arc<Recorder>,
    timeout: Duration,
    shows_output: bool,
    last_op: Cell<u64>,
    has_results: Cell<bool>,
    has_failures: Cell<bool>,
}

/// How the runner ended.
struct Ending {
    /// Unset if it was cancelled at its time-out.
    status: Option<ExitStatus>,
    output: String,
    errors: String,
}

impl Ending {
    fn is_abrupt(&self) -> bool {
        self.status.and_then(|status| status.code()).is_none()
    }
}

impl Suite {
    pub(super) fn new(setup: &Setup<'_>, program: Program, log: Rc<OperationLog>) -> Box<Self> {
        let client = &setup.plan.client;
        Box::new(Self {
            program,
            junit: client.junit.clone(),
            interpreter: Interpreter::new(setup.plan),
            log: TestLog::new(log),
            recorder: Arc::clone(setup.recorder),
            timeout: client.timeout(),
            shows_output: client.shows_output(),
            last_op: Cell::new(RUNNER),
            has_results: Cell::new(false),
            has_failures: Cell::new(false),
        })
    }

    pub async fn run(&self) -> Result<()> {
        if self.junit.is_empty() { pytest::run(self).await } else { junit::run(self).await }
    }

    /// Runs the program until it ends, or until `follow` does, which means that its time is up.
    async fn supervise(
        &self,
        values: &[(&'static str, String)],
        follow: impl Future<Output = Result<()>>,
    ) -> Result<Ending> {
        let mut process = self.program.spawn(values, Stdio::null())?;
        let (output, errors) = process.take_output()?;
        let captures = Output::pair(self.shows_output);
        let readers = [
            spawn_local(Output::follow(Arc::clone(&captures[0]), output)),
            spawn_local(Output::follow(Arc::clone(&captures[1]), errors)),
        ];
        let status = tokio::select! {
            status = process.child.wait() => Some(status?),
            followed = follow => followed.map(|()| None)?,
        };
        if status.is_none() {
            process.interrupt();
            let _ = timeout(CANCEL_GRACE, process.child.wait()).await;
            process.kill_all();
        }
        let _ = timeout(LAST_OUTPUT, futures_util::future::join_all(readers)).await;
        let [output, errors] = captures.map(|capture| capture.lock().text());
        self.recorder.output(&[&errors, &output]);
        Ok(Ending { status, output, errors })
    }

    fn next_op(&self) -> u64 {
        self.last_op.set(self.last_op.get() + 1);
        self.last_op.get()
    }

    fn record(&self, trial: Trial, evidence: &Evidence) {
        self.has_results.set(true);
        self.has_failures.set(self.has_failures.get() || trial.outcome.class.is_some());
        self.log.record(trial, evidence);
    }

    fn note_skipped_near_fault(&self) {
        self.recorder.notice(
            "A test was skipped, or failed as expected, after a fault had fired. It counts neither way.",
        );
    }

    /// Records a failure of the runner that no test accounts for. `evidence` is of the time outside the tests, which
    /// began at `start`. A suite that ran no test and met no fault has a wrong set-up, which `lack` describes.
    fn conclude(&self, ending: &Ending, start: Duration, evidence: &Evidence, lack: &str) -> Result<()> {
        let Ending { status, output, errors } = ending;
        let outcome = self.interpreter.exit(*status, output, errors);
        if !self.has_results.get() && evidence.near.is_empty() {
            let how = status
                .map_or("was cancelled at its time-out".to_owned(), |status| format!("ended ({status})"));
            bail!("{lack}. It {how} after printing:\n{}", shortened(&format!("{output}\n{errors}")));
        }
        if outcome.class.is_some() && (ending.is_abrupt() || !self.has_failures.get()) {
            let (name, duration) = (RUNNER_NAME.to_owned(), self.log.now().saturating_sub(start));
            self.record(Trial { op: RUNNER, name, stage: Stage::Runner, start, duration, outcome }, evidence);
        }
        Ok(())
    }
}
