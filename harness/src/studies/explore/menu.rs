//! The faults that a step can meet.
//!
//! Each is one line of [`FAULTS`], written as in a scenario. Where it applies is not listed: every run carries it as a
//! probe, a rule that never fires, and it applies wherever that rule has an opportunity.

use std::collections::BTreeSet;

use flakeline_faults::kinds::{Fault, Point};
use flakeline_faults::rule::{Rule, Trigger};
use flakeline_reports::exploration::Phase::{self, Connect, Lookup, Request, Response};
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::capabilities::Capabilities;
use flakeline_scenarios::tree::Node;

use self::Role::{Rare, ShortBody, ShortTurn, Typical};

const PROBE: &str = "probe-";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It stands for its like, so it is tried early, and in pairs.
    Typical,
    Rare,
    /// A typical fault that the client must not take for a whole answer.
    ShortBody,
    /// The same where the protocol is unknown, so that the cut is placed by the answer's size.
    ShortTurn,
}

#[derive(Debug)]
pub struct Line {
    pub name: &'static str,
    pub phase: Phase,
    pub role: Role,
    keys: &'static str,
    /// What happens, with `{}` for the look-up, the connection or the request.
    pub words: &'static str,
    /// What clients tend to say of it, in lower case and parted by `|`. It only orders the trials.
    pub hints: &'static str,
}

const fn line(
    name: &'static str,
    phase: Phase,
    role: Role,
    keys: &'static str,
    words: &'static str,
    hints: &'static str,
) -> Line {
    Line { name, phase, role, keys, words, hints }
}

const RESET: &str = "reset|broken pipe|aborted";
const CLOSED: &str = "closed|eof|disconnected|empty reply|hang up";
const SILENT: &str = "timed out|timeout|deadline";
const SHORT: &str = "incomplete|unexpected|truncated|remaining";

#[rustfmt::skip]
const FAULTS: &[Line] = &[
    line("servfail", Lookup, Typical, "kind = 'dns'", "{} fails (SERVFAIL)", "resol|eai_again|lookup"),
    line("nxdomain", Lookup, Rare, "kind = 'dns', reply = 'nxdomain'", "{} finds no such name (NXDOMAIN)", "not known|no such host|enotfound"),
    line("no_reply", Lookup, Rare, "kind = 'dns', reply = 'drop'", "{} gets no reply", SILENT),
    line("refuse", Connect, Typical, "kind = 'refuse'", "{} is refused", "refused"),
    line("unreachable", Connect, Rare, "kind = 'unreachable'", "{} finds no route", "no route|unreachable"),
    line("blackhole", Connect, Typical, "kind = 'blackhole'", "{} gets no answer", SILENT),
    line("reset", Connect, Rare, "kind = 'reset', at = 'handshake'", "{} is reset at the client's first bytes", RESET),
    line("close", Connect, Rare, "kind = 'close', at = 'accept'", "{} is accepted and closed at once", CLOSED),
    line("stall", Connect, Rare, "kind = 'stall', at = 'accept'", "{} is accepted and then stays silent", SILENT),
    line("late_version", Connect, Rare, "kind = 'stall', at = 'banner', for = '3s'", "{} gets its SSH version 3 s after the banner", "banner"),
    line("expired", Connect, Rare, "kind = 'certificate'", "{} meets an expired certificate", "expired|certificate"),
    line("wrong_name", Connect, Rare, "kind = 'certificate', problem = 'wrong_name'", "{} meets a certificate for another name", "mismatch|certificate"),
    line("unknown_ca", Connect, Rare, "kind = 'certificate', problem = 'unknown_authority'", "{} meets a certificate of an unknown authority", "issuer|certificate"),
    line("reset", Request, Typical, "kind = 'reset'", "the connection is reset before the host acts on {}", RESET),
    line("close", Request, Rare, "kind = 'close'", "the connection is closed before the host acts on {}", CLOSED),
    line("stall", Request, Typical, "kind = 'stall'", "{} never reaches the host", SILENT),
    line("503", Request, Typical, "kind = 'status', code = 503", "{} is answered with 503", "503|unavailable"),
    line("429", Request, Rare, "kind = 'status', code = 429, retry_after = '1s'", "{} is answered with 429 and Retry-After", "429|too many"),
    line("goaway", Request, Rare, "kind = 'goaway'", "{} is turned away with GOAWAY", "goaway"),
    line("stream_reset", Request, Rare, "kind = 'stream_reset', code = 'REFUSED_STREAM'", "the stream of {} is refused", "stream"),
    line("wsman_fault", Request, Rare, "kind = 'wsman_fault', code = 2150859173", "{} is answered with a WS-Management fault", "wsman|ws-man"),
    line("reset", Response, Typical, "kind = 'reset', at = 'response'", "the connection is reset after the host has acted on {}", RESET),
    line("close", Response, Rare, "kind = 'close', at = 'response'", "the connection is closed after the host has acted on {}", CLOSED),
    line("stall", Response, Typical, "kind = 'stall', at = 'response'", "the host acts on {} and its answer never comes", SILENT),
    line("stream_reset", Response, Rare, "kind = 'stream_reset', at = 'response'", "the stream of {} is reset in the middle of the answer", "stream"),
    line("split", Response, Rare, "kind = 'slice', at = 'response', size = 1", "the answer to {} comes in small pieces", SHORT),
    line("short_body", Response, ShortBody, "kind = 'short_body'", "the body of the answer to {} is cut short", SHORT),
    line("short_answer", Response, ShortTurn, "kind = 'close', at = 'response'", "the answer to {} is cut short", SHORT),
];

/// Of all faults, each once.
pub fn fault_names() -> BTreeSet<&'static str> {
    FAULTS.iter().map(|line| line.name).collect()
}

impl Line {
    /// Whether only a time-out ends the client's wait.
    pub fn is_silent(&self) -> bool {
        self.hints == SILENT
    }
}

impl Role {
    pub fn is_short(self) -> bool {
        matches!(self, ShortBody | ShortTurn)
    }
}

pub struct Item {
    pub line: &'static Line,
    pub fault: Fault,
    /// Why the mode cannot produce it.
    pub obstacle: Option<String>,
}

/// The faults that some host of a plan can produce. Elsewhere, a fault is its position here.
pub struct Menu(pub Vec<Item>);

impl Menu {
    pub fn new(plan: &Plan, mode: &Capabilities) -> Self {
        let item = |line: &'static Line| {
            let written = Node::parse(&format!("faults = [{{ {}, nth = 1 }}]", line.keys)).ok()?.to_json();
            let mut alone = plan.with_written_rules(&written["faults"]).ok()?;
            let obstacle = mode.obstacle(&alone).map(|obstacle| obstacle.message);
            Some(Item { line, fault: alone.rules.pop()?.fault, obstacle })
        };
        Self(FAULTS.iter().filter_map(item).collect())
    }

    pub fn probes(&self) -> impl Iterator<Item = Rule> {
        self.0.iter().enumerate().filter(|(_, item)| item.obstacle.is_none()).map(|(fault, item)| Rule {
            name: format!("{PROBE}{fault}"),
            fault: item.fault.clone(),
            trigger: Trigger { probability: 0.0, ..Trigger::default() },
        })
    }

    /// The fault that a probe stands for.
    pub fn probed(&self, rule: &str) -> Option<usize> {
        rule.strip_prefix(PROBE)?.parse().ok().filter(|&fault| fault < self.0.len())
    }

    pub fn point(&self, fault: usize) -> Point {
        self.0[fault].fault.properties().point
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use flakeline_reports::history::Mode;

    use super::*;
    use crate::network::capabilities;
    use crate::studies::testing::variant;

    #[test]
    fn each_line_is_a_valid_rule_with_a_name_of_its_own() {
        let mut hosts = ["https", "winrm", "ssh"]
            .map(|serve| serde_json::json!({ "name": format!("{serve}.test"), "serve": serve }));
        hosts[2]["banner"] = "Keep out.".into();
        let scenario = serde_json::json!({ "hosts": hosts, "client": { "exec": ["true"] } });
        let plan = flakeline_scenarios::document::read_plan(&scenario).unwrap();
        let menu = Menu::new(&plan, capabilities(Mode::Sandbox));
        let names: HashSet<_> = menu.0.iter().map(|item| (item.line.phase, item.line.name)).collect();
        assert_eq!(names.len(), FAULTS.len());
    }

    #[test]
    fn hosts_and_the_mode_decide_what_can_be_tried() {
        let menu = Menu::new(&variant("client.exec = ['true']").plan, capabilities(Mode::Portable));
        let find =
            |name| menu.0.iter().find(|item| item.line.name == name).map(|item| item.obstacle.is_some());
        assert_eq!(
            ["503", "refuse", "blackhole", "wsman_fault"].map(find),
            [Some(false), Some(true), Some(true), None]
        );
    }
}
