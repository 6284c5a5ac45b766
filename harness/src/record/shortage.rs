//! Tells a failure that the machine caused, by running out of something, from one of the client's.

use std::sync::LazyLock;

use flakeline_reports::text::one_line;
use flakeline_scenarios::plan::Plan;
use regex::Regex;

use crate::os::machine;

const PORTS: &str = "ports";
const MEMORY: (&str, &str) = ("memory", "use less concurrency, or give the run more memory");

/// Each error as the C library and as Node spell it, what has run out, and the remedy.
const SIGNS: [(&str, (&str, &str)); 4] = [
    (
        // The dynamic loader gives only the number.
        r"(?i:too many open files)|\bE[MN]FILE\b|shared object file: Error 2[34]\b",
        ("descriptors", "raise the limit (`ulimit -Hn`), or use fewer hosts or less concurrency"),
    ),
    (
        r"(?i:cannot assign requested address)|\bEADDRNOTAVAIL\b",
        (PORTS, "widen net.ipv4.ip_local_port_range, or spread the load over more hosts"),
    ),
    (r"(?i:cannot allocate memory|no buffer space available)|\bENO(MEM|BUFS)\b", MEMORY),
    (
        r"(?i:no space left on device|disk quota exceeded)|\bE(NOSPC|DQUOT)\b",
        ("disk space", "free some, or point TMPDIR at a larger disk"),
    ),
];

static COMPILED: LazyLock<[Regex; SIGNS.len()]> =
    LazyLock::new(|| SIGNS.map(|(pattern, _)| Regex::new(pattern).expect("the patterns are constants")));

pub(super) struct Shortages {
    own_classes: Vec<String>,
    narrows_ports: bool,
    /// As JSON. An error that it spells out is scripted.
    scenario: String,
    oom_kills: u64,
}

impl Shortages {
    pub fn new(plan: &Plan, scenario: &serde_json::Value) -> Self {
        Self {
            own_classes: plan.client.classes.iter().map(|(own, _)| own.clone()).collect(),
            narrows_ports: plan.network.sysctls().iter().any(|sysctl| sysctl.path.ends_with("port_range")),
            scenario: scenario.to_string(),
            oom_kills: machine::oom_kills(),
        }
    }

    /// The harness's trouble, if this failure is one.
    pub fn behind(&self, class: &str, error: &str) -> Option<String> {
        if self.own_classes.iter().any(|own| own == class) {
            return None;
        }
        let was_killed = ["SIGKILL", "exit status: 137", "Killed"].iter().any(|words| error.contains(words));
        let (what, remedy) = match was_killed && machine::oom_kills() > self.oom_kills {
            true => MEMORY,
            false => self.named_in(error)?,
        };
        let said = one_line(error.lines().last().unwrap_or_default(), 200);
        Some(format!(
            "the client ran out of {what}, which is no fault of the network: {said}.\nTo go on, {remedy}. \
             If the client is to blame, give the error a class of its own in `client.classes`."
        ))
    }

    fn named_in(&self, error: &str) -> Option<(&'static str, &'static str)> {
        let is_meant =
            |sign: &Regex, what| sign.is_match(&self.scenario) || (what == PORTS && self.narrows_ports);
        let mut signs = COMPILED.iter().zip(SIGNS);
        signs
            .find(|&(sign, (_, (what, _)))| sign.is_match(error) && !is_meant(sign, what))
            .map(|(_, sign)| sign.1)
    }
}
