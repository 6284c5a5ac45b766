//! Puts an operation's steps into words for the history.

use std::net::SocketAddr;
use std::sync::Arc;

use flakeline_faults::address::{Family, Via};
use flakeline_faults::engine::{Answer, Cause, Engine, Hit, Place, Standing, Step, Trace};
use flakeline_faults::kinds::Reply;
use flakeline_reports::history::{self, millis};
use flakeline_reports::text::counted;

/// `place` gives what the client dialled for an address of the host.
pub fn describe(
    trace: &Trace,
    engine: &Arc<Engine>,
    place: impl Fn(Via) -> SocketAddr,
) -> Vec<history::TimelineEntry> {
    let ends = |path: u32, port: Option<u16>| {
        let path = engine.host(path as usize);
        let (agent, host) = (path.agent().map(|agent| agent.spec().name.clone()), &path.spec().name);
        (agent.unwrap_or_default(), port.map_or(host.clone(), |port| format!("{host}:{port}")))
    };
    let words = |step: Step, place: &dyn Fn(Via) -> String| match step {
        Step::Query { family, reply } => format!(
            "the client asks DNS for {}: {}",
            if family == Family::Ipv4 { "A" } else { "AAAA" },
            reply_words(reply)
        ),
        Step::Attempt { via, answer } => {
            let answer = match answer {
                Answer::Admit => "the handshake is held up",
                Answer::Refuse => "refused",
                Answer::Unreachable => "host unreachable",
                Answer::Silence(_) => "no answer",
            };
            format!("the client dials {}: {answer}", place(via))
        }
        Step::Connected(via) => format!("the client connects to {}", place(via)),
        Step::AgentConnected { path, port } => {
            let (agent, host) = ends(path, Some(port));
            format!("{agent} connects to {host}")
        }
        Step::Sent(bytes) => format!("the client sends {}", counted(bytes, "byte")),
        Step::Answered(bytes) => format!("the host sends {}", counted(bytes, "byte")),
        Step::Hit(Hit { cause: Cause::Limit(limit), .. }) => {
            format!("the host's `{limit}` turns a client away")
        }
        Step::Hit(Hit { cause: Cause::Rule(rule), place, .. }) => {
            let rule = engine.rule(rule);
            let kind = if rule.name == rule.fault.kind() {
                String::new()
            } else {
                format!(" ({})", rule.fault.kind())
            };
            let verb = match place {
                Place::Traffic | Place::Idle => "fires",
                Place::Earlier => "has fired earlier",
                Place::Backend => "fires on a back end",
                Place::Agent { path, port, standing } => {
                    let (agent, host) = ends(path, port);
                    let way = format!("on the way from {agent} to {host}");
                    &match standing {
                        Standing::Fresh => format!("fires {way}"),
                        Standing::Lasting => {
                            format!("has fired earlier {way}, and the agent has not recovered")
                        }
                        Standing::Overcome => {
                            format!("has fired earlier {way}, and the agent has tried again")
                        }
                    }
                }
            };
            format!("FAULT `{}`{kind} {verb}", rule.name)
        }
        Step::Executed => "the host executes the request".to_owned(),
        Step::HungUp { by_client, is_reset } => {
            format!(
                "the {} {} a connection",
                if by_client { "client" } else { "host" },
                if is_reset { "resets" } else { "closes" }
            )
        }
        Step::LeftOut => "(steps left out)".to_owned(),
    };
    // Where the client dials what it likes, its calls repeat all the steps but what it inherited.
    let is_news =
        |step: &Step| trace.calls.is_empty() || matches!(step, Step::Hit(hit) if hit.place == Place::Earlier);
    let own = trace.steps.iter().filter(|(_, step)| is_news(step));
    let own = own.map(|&(at, step)| (at, step, words(step, &|via| place(via).to_string())));
    let calls = trace.calls.iter().map(|&(at, host, step)| {
        let name = engine.host(host).spec().name.clone();
        let what = words(step, &|_| name.clone());
        let is_named = matches!(step, Step::Attempt { .. } | Step::Connected(_) | Step::LeftOut);
        (at, step, if is_named { what } else { format!("{name}: {what}") })
    });
    own.chain(calls)
        .map(|(at, step, what)| history::TimelineEntry {
            at_ms: millis(at),
            what,
            connected: matches!(step, Step::Connected(_)),
            sent: if let Step::Sent(bytes) = step { Some(bytes) } else { None },
            answered: if let Step::Answered(bytes) = step { Some(bytes) } else { None },
            left_out: matches!(step, Step::LeftOut),
        })
        .collect()
}

fn reply_words(reply: Reply) -> &'static str {
    match reply {
        Reply::Answer => "answered",
        Reply::Servfail => "SERVFAIL",
        Reply::Refused => "REFUSED",
        Reply::Nxdomain => "NXDOMAIN",
        Reply::Empty => "no record",
        Reply::Drop => "no reply",
        Reply::Truncate => "truncated",
        Reply::Moved => "answered with the new address",
    }
}
