//! The standard faults, each alone, and how an outcome is graded.

use flakeline_reports::card::Grade;
use flakeline_reports::history::Operation;
use flakeline_reports::report::VariantReport;
use serde_json::{Value, json};

/// A rule that never fires, whose opportunities count the client's requests.
pub(super) const REQUESTS: &str = "requests";
/// Longer than common DNS caches last, at one operation a second.
const MOVE_OPERATIONS: u64 = 15;

/// What the run with no fault showed.
pub(super) struct Habits {
    pub reuses_connections: bool,
    pub requests_per_operation: f64,
    pub repeats_itself: bool,
    pub is_batch: bool,
    pub speaks_http: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// One operation meets it.
    Once,
    /// The same, after the server has acted. A bundled HTTP stack then sends a POST.
    AfterActing,
    ShortBody,
    Idle,
    /// The host changes for a while, and later operations must find it again.
    Lasting,
}

pub(super) struct Trial {
    pub name: &'static str,
    pub fault: &'static str,
    pub remedy: &'static str,
    pub kind: Kind,
    /// Overrides of the scenario with no fault.
    pub patch: Value,
    /// For each group of hosts.
    pub host_keys: Value,
}

pub(super) fn counter() -> Value {
    json!({"name": REQUESTS, "kind": "reset", "probability": 0})
}

pub(super) fn trials(habits: &Habits) -> Vec<Trial> {
    let trial = |name, fault, remedy, kind, operations: u64, gap: &str, faults: Value| {
        let load = if habits.is_batch { json!({}) } else { json!({"operations": operations, "gap": gap}) };
        Trial {
            name,
            fault,
            remedy,
            kind,
            patch: json!({"load": load, "faults": faults}),
            host_keys: json!({}),
        }
    };
    let with = |mut rule: Value, key: &str, value: Value| {
        rule[key] = value;
        rule
    };
    let connecting = |name, fault, remedy, rule| {
        trial(name, fault, remedy, Kind::Once, 1, "0s", json!([with(rule, "first", 1.into())]))
    };
    // On a connection that is open already, the first request is the operation's own and no handshake.
    let op = u64::from(habits.reuses_connections);
    let pinned = |rule| with(rule, "pinned", json!([[op, 0]]));
    let midway = |name, fault, remedy, kind, rule| {
        trial(name, fault, remedy, kind, op + 1, "0s", json!([pinned(rule)]))
    };
    let idle = |name, fault, remedy, then: &str| {
        trial(
            name,
            fault,
            remedy,
            Kind::Idle,
            2,
            "4s",
            json!([{"kind": "idle", "after": "3s", "then": then}]),
        )
    };
    // The change comes with the second operation, however long the first took to start.
    let cue = json!({"name": "cue", "kind": "latency", "delay": "0s", "pinned": [[1, 0]]});
    let after_cue = |rule, within: &str| with(with(rule, "follows", "cue".into()), "within", within.into());
    let short = if habits.speaks_http {
        json!({"kind": "short_body"})
    } else {
        json!({"kind": "close", "at": "response", "after_bytes": 1})
    };

    let retry = "Retry with a short back-off. Nothing was sent, so it is always safe.";
    let expire =
        "Let pooled connections expire before the server's do, or retry a request that is safe to repeat.";
    let keep_alive =
        "Turn on TCP keepalive, with probes more often than the NAT's timer, and set a time-out.";
    let moved = json!([
        cue,
        after_cue(json!({"kind": "dns", "reply": "moved"}), "1h"),
        after_cue(json!({"kind": "down", "address": "old"}), "1h")
    ]);
    vec![
        connecting("refused", "a connection is refused", retry, json!({"kind": "refuse"})),
        connecting(
            "connect-blackhole",
            "a connection attempt gets no answer",
            "Set a connect time-out.",
            json!({"kind": "blackhole"}),
        ),
        midway(
            "reset-before",
            "a reset before the server acts",
            "Retry if the request is safe to repeat.",
            Kind::Once,
            json!({"kind": "reset"}),
        ),
        midway(
            "reset-after",
            "a reset after the server has acted",
            "Send again only what is safe to repeat, or carry an idempotency key.",
            Kind::AfterActing,
            json!({"kind": "reset", "at": "response"}),
        ),
        midway(
            "stall",
            "the response never comes",
            "Set a read time-out or a deadline.",
            Kind::Once,
            json!({"kind": "stall", "at": "response"}),
        ),
        midway(
            "silent-drop",
            "the connection goes silent",
            "Set a read time-out or a deadline.",
            Kind::Once,
            json!({"kind": "vanish"}),
        ),
        trial(
            "short-body",
            "the response is cut short",
            "Check the length of what was received, and treat an early end as an error.",
            Kind::ShortBody,
            op + 1,
            "0s",
            json!([pinned(short), counter()]),
        ),
        idle(
            "idle-close",
            "the server closes an idle connection",
            "Check a pooled connection before using it.",
            "close",
        ),
        idle(
            "idle-reset",
            "the server resets an idle connection",
            "Check a pooled connection before using it.",
            "reset",
        ),
        idle("idle-race", "the server's close crosses the next request", expire, "race"),
        idle("idle-forget", "a NAT forgets an idle connection", keep_alive, "forget"),
        idle("idle-vanish", "a NAT drops an idle connection's packets", keep_alive, "vanish"),
        connecting("dns-failure", "a look-up fails", retry, json!({"kind": "dns"})),
        connecting(
            "dns-lost-reply",
            "a DNS reply is lost",
            "Allow for the resolver's own time-out, or shorten it.",
            json!({"kind": "dns", "reply": "drop", "type": "A", "per": "query"}),
        ),
        Trial {
            host_keys: json!({"ttl": "1s"}),
            ..trial(
                "dns-moved",
                "the host moves to a new address",
                "Give the DNS cache a lifetime.",
                Kind::Lasting,
                MOVE_OPERATIONS,
                "1s",
                moved,
            )
        },
        Trial {
            host_keys: json!({"addresses": ["ipv4", "ipv4"]}),
            ..trial(
                "dead-first-address",
                "the first of two addresses is dead",
                "Try each address, with a connect time-out for each, or race them.",
                Kind::Once,
                1,
                "0s",
                json!([{"kind": "blackhole", "address": 1}]),
            )
        },
        trial(
            "outage",
            "the host is down for two seconds",
            "Drop a broken connection and open a new one.",
            Kind::Lasting,
            6,
            "1s",
            json!([cue, after_cue(json!({"kind": "down"}), "2s")]),
        ),
    ]
}

impl Trial {
    pub fn why_not(&self, habits: &Habits) -> Option<&'static str> {
        match self.kind {
            Kind::Idle | Kind::Lasting if habits.is_batch => {
                Some("a batch client decides its own operations")
            }
            Kind::Idle if !habits.reuses_connections => {
                Some("the client keeps no connection between operations")
            }
            _ => None,
        }
    }

    /// The grade, the time taken and the client's words.
    pub fn grade(
        &self,
        habits: &Habits,
        report: &VariantReport,
        operations: &[Operation<'_>],
    ) -> (Grade, Option<f64>, String) {
        let touched = operations
            .iter()
            .find(|operation| !operation.causes.is_empty())
            .filter(|_| self.kind != Kind::Lasting);
        let hung = operations.iter().find(|operation| operation.class.as_deref() == Some("hung"));
        let Some(operation) = hung.or(touched).or(operations.last()) else {
            return (Grade::NotApplicable, None, "no operation ended".to_owned());
        };
        if let Some(unmet) = report.faults.iter().find(|fault| fault.opportunities == 0) {
            let why = if unmet.kind == "dns" {
                "the client looks up no name"
            } else {
                "the client's traffic never met this fault"
            };
            return (Grade::NotApplicable, None, why.to_owned());
        }
        let is_safe_to_repeat = |work: &String| {
            ["GET", "HEAD", "PUT", "DELETE"].iter().any(|method| work.contains(&format!("({method})")))
        };
        let requests =
            report.faults.iter().find(|fault| fault.name == REQUESTS).map_or(0, |fault| fault.opportunities);
        let asked_again = requests as f64 > habits.requests_per_operation * operations.len() as f64
            || operation.connections > u32::from(!operation.reused);
        let is_wrong = operation.class.as_deref() == Some("wrong_response") || (operation.ok && !asked_again);
        let grade = match operation.ok {
            // The change cuts an operation off at no set point, so whether that one had run is chance.
            _ if self.kind != Kind::Lasting
                && !habits.repeats_itself
                && !report.duplicate_examples.iter().all(is_safe_to_repeat) =>
            {
                Grade::RunsTwice
            }
            _ if hung.is_some() => Grade::Hangs,
            _ if self.kind == Kind::ShortBody && is_wrong => Grade::AcceptsWrongResponse,
            true => Grade::Recovers,
            false if self.kind == Kind::Lasting => Grade::NeverRecovers,
            false => Grade::FailsFast,
        };
        let time_ms = match operations.iter().rposition(|operation| !operation.ok).unwrap_or(0) + 1 {
            well if self.kind == Kind::Lasting && grade == Grade::Recovers => operations
                .get(1)
                .zip(operations.get(well))
                .map(|(cue, well)| well.start_ms + well.duration_ms - cue.start_ms),
            _ => Some(operation.duration_ms),
        };
        (grade, time_ms, operation.error.clone().unwrap_or_default())
    }
}
