//! A cell runs one variant with one seed. It reads its job from standard input, writes history to standard
//! output, and stops when its input closes.
//!
//! ```text
//! supervisor        makes and removes the scratch folder; stays in the machine's network, and hands out sockets there
//!   init      process 1 of the sandbox: when it goes, so does everything below
//!     runner     the fleet on one thread, the load and the built-in client on another
//!       clients and servers
//! ```

pub mod broker;
pub mod capture;
mod init;
mod load;
pub mod pacing;
mod runner;
pub mod session;
mod usage;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use flakeline_reports::history::{Boost, Mode, Shard};
use flakeline_scenarios::document::{Document, Overrides};
use flakeline_scenarios::plan::Plan;
use rustix::process::{WaitOptions, waitpid};
use serde::{Deserialize, Serialize};

use self::broker::Broker;
use self::capture::Capture;
use crate::exit::Exit;
use crate::network::sandbox;
use crate::os::lag::LagMonitor;
use crate::os::sys;
use crate::record::recorder::{self, Recorder};

#[derive(Default, Serialize, Deserialize)]
pub struct Job {
    pub scenario: serde_json::Value,
    pub variant: String,
    pub seed: u64,
    pub mode: Mode,
    pub shard: Option<Shard>,
    pub directory: OsString,
    /// Where the upstreams and containers are, by the position of their hosts' group.
    pub outside: BTreeMap<usize, SocketAddr>,
    pub focus: Option<Focus>,
    pub is_traced: bool,
    pub boosts: Vec<Boost>,
    /// The pcapng file to append to.
    pub capture: Option<OsString>,
    pub session: Option<session::Session>,
}

/// Some of one host's operations, to be run as they were before.
#[derive(Clone, Serialize, Deserialize)]
pub struct Focus {
    pub ops: Vec<u64>,
    /// Before each.
    pub pauses_ms: Vec<f64>,
    /// What the run's clock showed when the first began.
    pub clock_ms: f64,
    /// The faults that the last of them meets on back ends: the rule, the host, and which of its opportunities.
    pub on_backends: Vec<(String, String, u64)>,
}

/// What every part of a running cell may need.
pub struct Setting {
    pub job: Job,
    pub plan: Plan,
    /// Private, and removed when the run ends.
    pub scratch: PathBuf,
    pub recorder: Recorder,
    /// Set in the sandbox.
    pub broker: Option<Broker>,
    pub capture: OnceLock<Capture>,
    pub fleet_lag: LagMonitor,
    pub load_lag: LagMonitor,
}

impl Setting {
    pub fn is_sandboxed(&self) -> bool {
        self.job.mode == Mode::Sandbox
    }

    /// Whether, in the last `span`, the harness lost packets, or one of its threads was stalled for most of the time.
    pub fn was_starved(&self, span: Duration) -> bool {
        self.recorder.lost_packets_within(span)
            || [&self.fleet_lag, &self.load_lag].iter().any(|lag| lag.stalled_within(span) > span / 2)
    }
}

pub fn main() -> Result<Exit> {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    let job = serde_json::from_str(&line).context("this command is for Flakeline's own use")?;
    Ok(recorder::or_trouble(supervise(job)))
}

fn supervise(job: Job) -> Result<Exit> {
    if job.session.is_some() {
        sys::survive_terminal_signals();
    }
    let resolved = Document::from_json(&job.scenario).resolve(&Overrides::default());
    let plan = resolved.map_err(|problem| anyhow!(problem.message))?.variants.remove(0).plan;
    let scratch = tempfile::Builder::new()
        .prefix("flakeline-")
        .tempdir()
        .context("cannot make a temporary folder; set TMPDIR")?;
    std::env::set_current_dir(&job.directory)
        .with_context(|| format!("cannot enter {}", Path::new(&job.directory).display()))?;
    if job.mode == Mode::Sandbox {
        sandbox::enter_user_namespace()?;
    }
    let (desk, broker) = broker::pair()?;
    let Some(init) = sys::fork()? else {
        drop(desk);
        let broker = (job.mode == Mode::Sandbox).then_some(broker);
        let setting = Setting {
            job,
            plan,
            scratch: scratch.keep(),
            recorder: Recorder::default(),
            broker,
            capture: OnceLock::new(),
            fleet_lag: LagMonitor::default(),
            load_lag: LagMonitor::default(),
        };
        return init::main(setting);
    };
    drop(broker);
    broker::serve(&desk);
    let status = waitpid(Some(init), WaitOptions::empty())?;
    Ok(if status.is_some_and(|(_, status)| status.exit_status() == Some(0)) {
        Exit::Pass
    } else {
        Exit::Broke
    })
}
