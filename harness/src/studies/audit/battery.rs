//! The standard faults, and the scenario that tries each alone.

use std::time::Duration;

use flakeline_reports::history::millis;
use serde_json::{Value, json};

use super::grade::{CUE, FAULT, REQUESTS, Test};
use super::remedy::Symptom;
use super::turns::Aim;
use super::waits::{RESOLVER, Waits, pause_for};

const OUTAGE: Duration = Duration::from_secs(2);

/// What the client is, and what the run with no fault showed.
pub struct Habits {
    pub reuses_connections: bool,
    pub looks_up: bool,
    pub is_batch: bool,
    pub is_long_lived: bool,
    pub speaks_http: bool,
    /// It is a bundled HTTP stack whose method is ours to choose.
    pub takes_method: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Injection {
    /// The first attempt or look-up meets a rule of this kind.
    First(&'static str),
    CutRequest(&'static str),
    CutResponse(&'static str),
    ShortBody,
    Idle(&'static str),
    LostReply,
    Moved,
    DeadAddress,
    Outage,
}

pub struct Case {
    pub name: &'static str,
    pub when: &'static str,
    pub symptom: Symptom,
    injection: Injection,
}

const fn case(name: &'static str, when: &'static str, symptom: Symptom, injection: Injection) -> Case {
    Case { name, when, symptom, injection }
}

#[rustfmt::skip]
pub const CASES: [Case; 17] = [
    case("refused", "a connection is refused", Symptom::Rejected, Injection::First("refuse")),
    case("connect-blackhole", "a connection attempt gets no answer", Symptom::SilentConnect, Injection::First("blackhole")),
    case("reset-before", "a reset before the server acts", Symptom::Broken, Injection::CutRequest("reset")),
    case("reset-after", "a reset after the server has acted", Symptom::Broken, Injection::CutResponse("reset")),
    case("stall", "the response never comes", Symptom::SilentResponse, Injection::CutResponse("stall")),
    case("silent-drop", "the connection goes silent", Symptom::SilentResponse, Injection::CutRequest("vanish")),
    case("short-body", "the response is cut short", Symptom::ShortResponse, Injection::ShortBody),
    case("idle-close", "the server closes an idle connection", Symptom::Stale, Injection::Idle("close")),
    case("idle-reset", "the server resets an idle connection", Symptom::Stale, Injection::Idle("reset")),
    case("idle-race", "the server's close crosses the next request", Symptom::Race, Injection::Idle("race")),
    case("idle-forget", "a NAT forgets an idle connection", Symptom::NatReset, Injection::Idle("forget")),
    case("idle-vanish", "a NAT drops an idle connection's packets", Symptom::NatSilence, Injection::Idle("vanish")),
    case("dns-failure", "a look-up fails", Symptom::Rejected, Injection::First("dns")),
    case("dns-lost-reply", "a DNS reply is lost", Symptom::SlowLookUp, Injection::LostReply),
    case("dns-moved", "the host moves to a new address", Symptom::Moved, Injection::Moved),
    case("dead-first-address", "the first of two addresses is dead", Symptom::DeadAddress, Injection::DeadAddress),
    case("outage", "the host is down for two seconds", Symptom::Outage, Injection::Outage),
];

pub struct Trial {
    pub test: Test,
    /// The first operation that meets the fault.
    pub op: usize,
    /// Overrides of the scenario with no fault.
    pub patch: Value,
    /// For the group of hosts.
    pub host_keys: Value,
}

pub fn written(wait: Duration) -> String {
    format!("{}ms", wait.as_nanos().div_ceil(1_000_000))
}

pub fn counter() -> Value {
    json!({"name": REQUESTS, "kind": "reset", "probability": 0})
}

/// Makes turns repeatable. With no distance, a server's TLS tickets race the client's request, and may split its turn.
pub fn distance() -> Value {
    json!({"name": "distance", "kind": "latency", "delay": "50ms"})
}

fn with(mut rule: Value, key: &str, value: impl Into<Value>) -> Value {
    rule[key] = value.into();
    rule
}

impl Case {
    /// Whether it must be aimed at the operation's own request or response.
    pub fn is_cut(&self) -> bool {
        matches!(self.injection, Injection::CutRequest(_) | Injection::CutResponse(_) | Injection::ShortBody)
    }

    fn needs_look_up(&self) -> bool {
        matches!(
            self.injection,
            Injection::First("dns") | Injection::LostReply | Injection::Moved | Injection::DeadAddress
        )
    }

    /// Why it cannot happen to this client, in any mode.
    pub fn why_not(&self, habits: &Habits) -> Option<&'static str> {
        match self.injection {
            Injection::Idle(_) | Injection::Moved | Injection::Outage if habits.is_batch => {
                Some("a batch client decides its own operations")
            }
            Injection::Idle(_) if !habits.reuses_connections => {
                Some("the client keeps no connection between operations")
            }
            _ if self.needs_look_up() && !habits.looks_up => Some("the client looks up no name"),
            _ => None,
        }
    }

    pub fn trial(&self, habits: &Habits, waits: &Waits, aim: Aim) -> Trial {
        // On a connection that is open already, the first request is the operation's own and no handshake.
        let kept = usize::from(habits.reuses_connections);
        let once = |rule, op: usize, index: usize| match habits.is_batch {
            true => with(rule, "first", 1),
            false => with(rule, "pinned", json!([[op, index]])),
        };
        let cut = |rule| once(rule, kept, aim.index);
        // `first` tells portable mode that single attempts are meant.
        let first = |rule| once(with(rule, "first", 1), 0, 0);
        let after_cue =
            |rule, within: Duration| with(with(rule, "follows", "cue"), "within", written(within));
        let returns = |within| Test::Return { within_ms: millis(within) };
        let for_good = Duration::from_secs(86_400) + waits.recovery;

        let (mut patch, mut host_keys, mut gap) = (json!({}), json!({}), Duration::ZERO);
        let mut others = Vec::from_iter(aim.follows_handshake().then(distance));
        let (test, op, rule) = match self.injection {
            Injection::First(kind) => (Test::Survive, 0, first(json!({"kind": kind}))),
            Injection::CutRequest(kind) => {
                (Test::Survive, kept, cut(json!({"kind": kind, "after_bytes": aim.request_bytes()})))
            }
            Injection::CutResponse(kind) => {
                // A turn that follows a handshake is known by its size, which another method would change.
                if kind == "reset" && habits.takes_method && !aim.follows_handshake() {
                    patch["client"] = json!({"options": {"method": "POST"}});
                }
                (Test::Survive, kept, cut(json!({"kind": kind, "at": "response"})))
            }
            Injection::ShortBody => {
                others.push(counter());
                let rule = match habits.speaks_http {
                    true => json!({"kind": "short_body"}),
                    false => json!({"kind": "close", "at": "response", "after_bytes": aim.response_bytes()}),
                };
                (Test::Notice, kept, cut(rule))
            }
            Injection::Idle(then) => {
                let after =
                    if matches!(then, "forget" | "vanish") { waits.nat_idle } else { waits.server_idle };
                gap = pause_for(after);
                (Test::Avoid, 1, json!({"kind": "idle", "after": written(after), "then": then}))
            }
            Injection::LostReply => {
                // The resolver's wait is not the client's doing.
                patch["client"] = json!({"timeout": written(waits.patience + RESOLVER)});
                (
                    Test::Survive,
                    0,
                    first(json!({"kind": "dns", "reply": "drop", "type": "A", "per": "query"})),
                )
            }
            Injection::DeadAddress => {
                host_keys = json!({"addresses": ["ipv4", "ipv4"]});
                (Test::Survive, 0, json!({"kind": "blackhole", "address": 1}))
            }
            Injection::Moved => {
                host_keys = json!({"ttl": "1s"});
                others.push(after_cue(json!({"kind": "dns", "reply": "moved"}), for_good));
                (returns(waits.recovery), CUE, after_cue(json!({"kind": "down", "address": "old"}), for_good))
            }
            Injection::Outage => {
                (returns(OUTAGE + waits.recovery), CUE, after_cue(json!({"kind": "down"}), OUTAGE))
            }
        };
        let operations = match test {
            Test::Return { within_ms } => {
                // The change comes with an operation, however long the first took to start.
                others.push(json!({"name": "cue", "kind": "latency", "delay": "0s", "pinned": [[CUE, 0]]}));
                gap = Duration::from_secs(1);
                (within_ms / 1000.0).ceil() as usize + CUE + 2
            }
            // One more shows whether a worker outlives the fault, and not only reports it.
            Test::Survive if habits.is_long_lived && self.injection != Injection::DeadAddress => op + 2,
            _ => op + 1,
        };
        if !habits.is_batch {
            patch["load"] = json!({"operations": operations, "gap": written(gap)});
        }
        patch["faults"] = [with(rule, "name", FAULT)].into_iter().chain(others).collect();
        Trial { test, op, patch, host_keys }
    }
}
