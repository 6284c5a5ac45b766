//! `history.jsonl`: one JSON object a line, only ever appended to.
//!
//! A `run` line comes first. Then each variant, seed and shard has a segment from `start` to `end`. Times count
//! in milliseconds from the start of the segment's load. Readers skip events and fields that they do not know.

mod dialled;
mod read;
mod test;

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::dialled::{Dialled, DialledServer};
pub use self::read::{Error, Reader};
pub use self::test::{Stage, Test};
use crate::class::Class;
use crate::gate::{Gate, Verdict};

pub const VERSION: u32 = 1;
pub const FILE: &str = "history.jsonl";
/// The host of a batch's operation that belongs to no single one.
pub const WHOLE_FLEET: &str = "*";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "nearly every event is an operation, and none is kept")]
pub enum Event<'a> {
    Run(Box<Header>),
    Start(Start),
    #[serde(borrow)]
    Operation(Operation<'a>),
    /// The run stopped with this operation in flight, or the machine made it fail, so it counts neither way.
    Abandoned {
        op: u64,
        host: Cow<'a, str>,
        bypassed: bool,
        /// It ran out of time while the harness fell behind.
        #[serde(default, skip_serializing_if = "is_default")]
        starved: bool,
    },
    /// A rule took effect.
    Fault {
        rule: Cow<'a, str>,
        host: Cow<'a, str>,
        op: Option<u64>,
        at_ms: f64,
    },
    Stray {
        kind: StrayKind,
        target: Cow<'a, str>,
        at_ms: f64,
    },
    /// A host executed the same work for the second time.
    Duplicate {
        host: Cow<'a, str>,
        work: Cow<'a, str>,
        /// Of an HTTP request.
        #[serde(default, skip_serializing_if = "is_default")]
        method: Option<Cow<'a, str>>,
        at_ms: f64,
    },
    /// A host executed an operation for the first time after its client had reported it as failed.
    Applied {
        op: u64,
        host: Cow<'a, str>,
        at_ms: f64,
    },
    /// Work or a session was still open on a host when its client had finished.
    Orphan {
        host: Cow<'a, str>,
        what: Cow<'a, str>,
    },
    Unanswered(Unanswered),
    /// At the end of a segment: how the requests of one kind fared, such as those with one HTTP method and path.
    Requests {
        endpoint: Cow<'a, str>,
        request: Cow<'a, str>,
        count: u64,
        lost: u64,
    },
    /// At the end of a segment whose hosts are what its client dialled.
    Dialled(Dialled),
    /// Only `explore` asks for this and the next two, and it saves none of them.
    Step(Sighting),
    /// Bytes from a host, on one of its connections.
    Answer {
        host: Cow<'a, str>,
        connection: u64,
        bytes: u64,
    },
    /// What a process of the client has printed.
    Output {
        text: Cow<'a, str>,
    },
    /// Each rule's opportunities since the segment began.
    Tally {
        opportunities: BTreeMap<String, u64>,
    },
    /// At the end of a batch: how many hosts it was given, and which of them saw none of its traffic and had no task
    /// done on their behalf.
    Reach {
        hosts: u64,
        never_contacted: Vec<String>,
    },
    /// The software behind the client, and its versions.
    Client {
        versions: BTreeMap<String, String>,
    },
    /// Something that the reader of the figures should know.
    Notice {
        what: Cow<'a, str>,
        /// It tells of a worker that ended or broke the protocol.
        #[serde(default, skip_serializing_if = "is_default")]
        lost_worker: bool,
    },
    /// The harness could not do its job.
    Trouble {
        what: Cow<'a, str>,
    },
    /// The command of `flakeline serve` has ended.
    Exit {
        code: i32,
    },
    End(End),
    #[serde(other)]
    Unknown,
}

impl Event<'_> {
    pub fn write_to(&self, buffer: &mut Vec<u8>) {
        serde_json::to_writer(&mut *buffer, self)
            .expect("events have only string keys, and a Vec takes every byte");
        buffer.push(b'\n');
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub version: u32,
    /// The release that wrote it.
    pub flakeline: String,
    pub scenario: String,
    pub about: String,
    pub seed: u64,
    /// How many seeds, counting up from `seed`, each variant runs with.
    pub repeat: u64,
    pub mode: Mode,
    pub mode_reason: String,
    /// The command line that repeats the run, quoted for a shell.
    pub command: String,
    /// Where the client ran, and what the scenario's relative paths are relative to.
    pub directory: String,
    pub started: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    pub variants: Vec<VariantHeader>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Sandbox,
    Intercept,
    Portable,
}

impl Mode {
    /// From the most able.
    pub const ALL: [Self; 3] = [Self::Sandbox, Self::Intercept, Self::Portable];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sandbox => "sandbox",
            Self::Intercept => "intercept",
            Self::Portable => "portable",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// Counts from 1.
    pub index: u64,
    pub of: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VariantHeader {
    pub name: String,
    pub expect: Option<Verdict>,
    pub hosts: u64,
    /// For each seed. A batch client decides for itself.
    pub operations: Option<u64>,
    pub timeout_ms: Option<f64>,
    pub gate: Gate,
    pub faults: Vec<FaultHeader>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub boosts: Vec<Boost>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub weighing: Weighing,
    /// The scenario with this variant and the params applied: itself a valid scenario.
    pub scenario: serde_json::Value,
}

impl VariantHeader {
    pub fn is_batch(&self) -> bool {
        self.operations.is_none()
    }

    /// Whether the hosts are whatever the client dials.
    pub fn is_dialled(&self) -> bool {
        self.scenario["hosts"][0]["dialled"] == true
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FaultHeader {
    pub name: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<FaultWindow>,
    /// The rule makes a race happen whenever it could, so its failures give no natural rate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forces_race: bool,
    /// What to tell the user if the rule has no opportunity, although the load lasts into its window.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub if_missed: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FaultWindow {
    pub start_ms: f64,
    pub end_ms: Option<f64>,
    pub period_ms: Option<f64>,
}

impl FaultWindow {
    /// The start and end of the latest time that the window opened, as of `at_ms`.
    pub fn latest(&self, at_ms: f64) -> Option<(f64, f64)> {
        let since = Some(at_ms - self.start_ms).filter(|&since| since >= 0.0)?;
        let shift = self
            .period_ms
            .filter(|&period| period > 0.0)
            .map_or(0.0, |period| (since / period).floor() * period);
        Some((self.start_ms + shift, self.end_ms.map_or(f64::INFINITY, |end| end + shift)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub variant: String,
    pub seed: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// How long the fleet took to come up.
    pub ready_ms: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Operation<'a> {
    #[serde(borrow)]
    pub variant: Cow<'a, str>,
    pub op: u64,
    #[serde(borrow)]
    pub host: Cow<'a, str>,
    pub ok: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<Class>,
    /// For a failure, the rules and limits that could have produced it. For a success, the rules that touched it.
    #[serde(default)]
    pub causes: Vec<String>,
    /// For a failure, the hosts on which its causes took effect, unless that is its own host alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub struck: Vec<String>,
    /// The client's own words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The class of a warning that came with a success.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// Set if it is one test of a suite.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test: Option<Test>,
    #[serde(default)]
    pub start_ms: f64,
    #[serde(default)]
    pub duration_ms: f64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub connections: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lookups: u32,
    /// How often the host's ledger saw it executed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub executed: u32,
    /// None of the client's traffic reached the host or its name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bypassed: bool,
    /// It began with a connection left by an earlier operation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reused: bool,
    /// In a boosted variant, how much likelier its luck is at the real probabilities.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<f64>,
    /// Of the boosted faults that its weight covers, how many come up on average, and how many did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boosted_faults: Option<(f64, u64)>,
    /// Its failure took the host out of the batch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drops_host: bool,
    /// In a replay or a batch, each rule that was selected and at which of its opportunities.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub draws: Vec<(String, u64)>,
    /// For a failure or in a replay, what back ends drew meanwhile: the rule, the back end, and which of the rule's
    /// opportunities there since the operation began. Other operations in flight add to both. An operation of the
    /// whole fleet has all its draws here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub backend_draws: Vec<(String, String, u64)>,
    /// Kept unless the operation succeeded and met no fault that did more than slow it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub story: Vec<TimelineEntry>,
}

impl Operation<'_> {
    /// Empty for a success.
    pub fn class_name(&self) -> &str {
        self.class.as_ref().map_or("", Class::name)
    }

    pub fn into_owned(self) -> Operation<'static> {
        Operation {
            variant: self.variant.into_owned().into(),
            host: self.host.into_owned().into(),
            op: self.op,
            ok: self.ok,
            class: self.class,
            causes: self.causes,
            struck: self.struck,
            error: self.error,
            warning: self.warning,
            task: self.task,
            test: self.test,
            start_ms: self.start_ms,
            duration_ms: self.duration_ms,
            connections: self.connections,
            lookups: self.lookups,
            executed: self.executed,
            bypassed: self.bypassed,
            reused: self.reused,
            weight: self.weight,
            boosted_faults: self.boosted_faults,
            drops_host: self.drops_host,
            draws: self.draws,
            backend_draws: self.backend_draws,
            story: self.story,
        }
    }
}

/// `what` is for people. Programs read the fields after it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimelineEntry {
    pub at_ms: f64,
    pub what: String,
    /// The client opened a connection.
    #[serde(default, skip_serializing_if = "is_default")]
    pub connected: bool,
    /// Bytes from the client.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sent: Option<u64>,
    /// Bytes from the host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answered: Option<u64>,
    /// Steps are missing here, because there were too many.
    #[serde(default, skip_serializing_if = "is_default")]
    pub left_out: bool,
}

/// An opportunity of some rules that never fire.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub host: String,
    pub port: Option<u16>,
    /// Its number among the host's.
    pub connection: Option<u64>,
    /// The request in a few words.
    pub step: Option<String>,
    pub rules: Vec<String>,
    /// Another rule has selected it.
    pub hit: bool,
}

/// A task failed with no fault, perhaps for want of a `script` entry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Unanswered {
    pub task: String,
    /// The task whose call the entry answers: an earlier one, if `task` sent the host nothing.
    pub asked_by: String,
    /// In TOML.
    pub entry: String,
}

/// A rule that was drawn more often than it really happens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Boost {
    pub rule: String,
    pub real: f64,
    pub boosted: f64,
}

/// Which draws the weights of a boosted variant cover, and how long it and its unboosted check go on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Weighing {
    /// A weight covers the draws from the start of this many operations before its own to its own end.
    pub memory: u32,
    /// Those operations and draws are the whole fleet's, and not only its host's.
    pub is_fleet_wide: bool,
    /// The variant takes further seeds until its weights give an interval.
    pub seeks_interval: bool,
    /// For a long batch that repeats one task: how many operations are enough to stand for it.
    pub sample: Option<u64>,
}

impl Weighing {
    /// The `memory` that covers every earlier operation.
    pub const ALL: u32 = u32::MAX;
    pub const MOST_SEEDS: u64 = 100;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StrayKind {
    Lookup,
    Connection,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct End {
    /// False if the load was stopped: by a signal, by trouble, or because the gate had decided.
    pub finished: bool,
    pub elapsed_ms: f64,
    #[serde(default)]
    pub usage: Usage,
}

/// What a segment cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// The hosts, the relay and the load driver, with the built-in client if it is in use.
    pub harness_cpu_ms: f64,
    pub harness_peak_bytes: u64,
    /// The busy share of all the processors that the run could use.
    pub machine_busy: f64,
    /// The share of the time that the busiest of the harness's threads was working.
    pub harness_busy: f64,
    /// How late the relay's event loop was at worst.
    pub worst_lag_ms: f64,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A duration as the history writes it: in milliseconds, to the microsecond.
pub fn millis(duration: std::time::Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}
