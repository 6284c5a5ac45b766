//! What the controller tells a cell.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::fd::RawFd;

use flakeline_reports::history::{Boost, Mode, Shard, Weighing};
use flakeline_scenarios::plan::Plan;
use serde::{Deserialize, Serialize};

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
    pub lists_steps: bool,
    /// For the relay, if the user has set their number.
    pub threads: Option<usize>,
    pub boosts: Vec<Boost>,
    pub weighing: Weighing,
    /// The pcapng file to append to.
    pub capture: Option<OsString>,
    /// The folder for the output of real servers.
    pub logs: Option<OsString>,
    pub session: Option<Session>,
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

/// Begins the trouble of a config whose proxies cannot listen, which only the sandbox can find out.
pub const BAD_CONFIG: &str = "--config: ";

/// The command of `flakeline serve SCENARIO -- CMD`, which runs in place of the load.
#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    pub command: Vec<String>,
    pub directory: OsString,
    /// The controller's standard input and output.
    pub descriptors: [RawFd; 2],
    pub port: u16,
    pub config: Option<String>,
    /// Those of the proxies, and those of the process.
    pub metrics: [bool; 2],
}

/// A host that gets operations.
#[derive(Clone, Copy)]
pub struct Target {
    pub host: usize,
    /// Among all such hosts, in every shard.
    pub position: u64,
}

impl Job {
    /// The targets that fall to this cell.
    pub fn targets(&self, plan: &Plan) -> Vec<Target> {
        let all = plan.targets();
        let focused = self.focus.as_ref().and_then(|focus| Some(focus.ops.first()? % all.len() as u64));
        let is_ours = |&Target { position, .. }: &Target| {
            focused.is_none_or(|only| position == only)
                && self.shard.is_none_or(|shard| position % shard.of + 1 == shard.index)
        };
        (0..).zip(all).map(|(position, host)| Target { host, position }).filter(is_ours).collect()
    }
}
