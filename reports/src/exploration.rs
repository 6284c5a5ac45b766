//! The result of `explore`. Serialized, this is `explore.json`.

use serde::{Deserialize, Serialize};

use crate::card::Grade;
use crate::class::Class;
use crate::gate::Verdict;
use crate::history::{Mode, Shard, TimelineEntry};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Exploration {
    pub version: u32,
    /// The scenario's name, or the command.
    pub subject: String,
    pub mode: Mode,
    /// The text of `--match`. With it, the only findings are matches.
    #[serde(rename = "match")]
    pub wanted: Option<String>,
    /// The most faults in one trial.
    pub depth: usize,
    pub shard: Option<Shard>,
    /// The length of `step_list`.
    pub steps: usize,
    /// How many of `trial_list` were tried.
    pub trials: usize,
    /// How many more were due when the search stopped.
    pub trials_left: usize,
    /// False if the budget or a signal ended the search.
    pub complete: bool,
    pub elapsed_ms: f64,
    pub findings: Vec<Finding>,
    /// Why a lack of findings proves too little, such as a client that fails with no fault. Each is a sentence.
    pub doubts: Vec<String>,
    /// The waits and other choices that the grades rest on, each a sentence.
    pub assumptions: Vec<String>,
    /// In the order of the fault-free run, variant by variant.
    pub step_list: Vec<Step>,
    /// By step, then by fault. A trial with two faults follows the trial with its first fault alone.
    pub trial_list: Vec<Trial>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Lookup,
    Connect,
    Request,
    Response,
}

impl Phase {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Lookup => "look-up",
            Self::Connect => "connect",
            Self::Request => "request",
            Self::Response => "response",
        }
    }
}

/// One thing that the client does with no fault.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// Such as `web-1.fleet.test:80 response 1, POST /orders`. It is unique within its variant and task.
    pub name: String,
    /// Set if several were explored.
    pub variant: Option<String>,
    pub phase: Phase,
    /// How many like steps the run has, this one included. Only a few of them are listed.
    pub like: usize,
    /// The task or test in which it comes.
    pub task: Option<String>,
}

/// One fault at one step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Injection {
    /// The step's name. That of a second fault is not in `step_list`, since only the first fault uncovers it.
    pub step: String,
    /// A short name such as `reset`, which no other fault of the step has.
    pub fault: String,
    /// Such as "the connection is reset after the host has acted on POST /orders".
    pub words: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    /// The position in `step_list` of the first fault's step.
    pub step: usize,
    /// In the order in which the client meets them.
    pub faults: Vec<Injection>,
    #[serde(with = "in_words")]
    pub grade: Grade,
    /// Whether every operation succeeded. Unset if none ended.
    pub ok: Option<bool>,
    pub class: Option<Class>,
    /// The client's own words, or why the trial was not tried.
    pub message: String,
    /// What else a reader should know of the grade, as a sentence.
    pub remark: Option<String>,
    /// How long the operation took that the grade is about.
    pub time_ms: Option<f64>,
    /// Of that operation.
    pub timeline: Vec<TimelineEntry>,
    /// The position in `findings` of the finding that it shows.
    pub finding: Option<usize>,
}

/// A defect or a match at one step, which repetition has confirmed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub step: String,
    pub variant: Option<String>,
    /// The faults of the trial that was confirmed: one, or two that it takes together.
    pub faults: Vec<String>,
    #[serde(with = "in_words")]
    pub grade: Grade,
    /// The file that repeats it, beside `explore.json`.
    pub scenario: Option<String>,
    /// What happens, as a sentence.
    pub story: String,
    /// The client's own words. For a match, the line that holds the text.
    pub message: String,
    /// Other faults of the step that gave the same grade, each like `close` or `reset, then stall`.
    pub also: Vec<String>,
    /// The position in `trial_list` of the trial that was confirmed.
    pub trial: usize,
}

impl Exploration {
    pub fn verdict(&self) -> Verdict {
        let has_gaps = self.trial_list.iter().any(|trial| trial.grade == Grade::NotTried);
        if !self.findings.is_empty() {
            Verdict::Fail
        } else if !self.complete || has_gaps || !self.doubts.is_empty() {
            Verdict::Inconclusive
        } else {
            Verdict::Pass
        }
    }
}

mod in_words {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::card::Grade;

    pub fn serialize<S: Serializer>(grade: &Grade, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(grade.words())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Grade, D::Error> {
        let words = String::deserialize(deserializer)?;
        let grade = Grade::ALL.into_iter().find(|grade| grade.words() == words);
        grade.ok_or_else(|| D::Error::custom(format!("`{words}` is no grade")))
    }
}
