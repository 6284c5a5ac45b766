//! `[[faults]]`: what each rule does.

use std::time::Duration;

use flakeline_faults::address::Family;
use flakeline_faults::keys::{Keys, Slot};
use flakeline_faults::kinds::{Cut, Direction, Expiry, Fault, Protocol, Reply, Shape, Stage};
use flakeline_faults::rule::Rule;

use super::hosts::Group;
use super::trigger;
use crate::diagnostic::{Origin, Result};
use crate::read::{self, Table};
use crate::tree::Node;
use crate::{keys, units};

const MOST_RULES: usize = 256;

type Reader = fn(&Table<'_>) -> Result<Fault>;

/// Each kind with its own keys.
const KINDS: &[(&str, (&[&str], Reader))] = &[
    ("refuse", (&[], |_| Ok(Fault::Refuse))),
    ("blackhole", (&[], |_| Ok(Fault::Blackhole))),
    ("unreachable", (&[], |_| Ok(Fault::Unreachable))),
    (
        "slow_connect",
        (&["delay"], |table| {
            Ok(Fault::SlowConnect { delay: table.need("delay", "\"2s\"", read::duration)? })
        }),
    ),
    ("down", (&["for"], |table| Ok(Fault::Down { lasts: table.get("for", read::positive_duration)? }))),
    ("reset", (&["at", "after_bytes"], |table| cut(table, Cut::Reset))),
    ("close", (&["at", "after_bytes"], |table| cut(table, Cut::Close))),
    (
        "stall",
        (&["at", "after_bytes", "for"], |table| cut(table, Cut::Stall(table.get("for", pause)?.flatten()))),
    ),
    ("vanish", (&["at", "after_bytes"], |table| cut(table, Cut::Vanish))),
    ("latency", (&["delay", "jitter", "direction"], latency)),
    ("throttle", (&["rate", "direction"], throttle)),
    ("slice", (&["size", "delay", "direction"], slice)),
    (
        "loss",
        (&["share", "direction"], |table| {
            shaped(table, Shape::Loss { share: table.need("share", "\"5%\"", read::probability)? })
        }),
    ),
    ("idle", (&["after", "then"], idle)),
    ("dns", (&["reply", "delay", "type", "per"], dns)),
    ("status", (&["code", "retry_after"], status)),
    ("goaway", (&[], |_| Ok(Fault::Protocol(Protocol::GoAway)))),
    ("short_body", (&[], |_| Ok(Fault::Protocol(Protocol::ShortBody)))),
    ("no_close_notify", (&[], |_| Ok(Fault::Protocol(Protocol::NoCloseNotify)))),
    ("endless", (&[], |_| Ok(Fault::Protocol(Protocol::Endless)))),
    ("error", (&["exit", "message", "at"], error)),
    ("wsman_fault", (&["code", "message", "at"], wsman_fault)),
];

pub(crate) fn kinds() -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
    KINDS.iter().map(|&(kind, (keys, _))| (kind, keys))
}

pub(super) fn read(node: &Node, groups: &[Group]) -> Result<Vec<(Rule, Origin)>> {
    let nodes = read::list(Ok)(node)?;
    if let Some(excess) = nodes.get(MOST_RULES) {
        let problem = excess.origin.problem(format!("a scenario has at most {MOST_RULES} faults"));
        return Err(problem.help("let one rule cover many hosts, with a glob or a list in `hosts`"));
    }
    let rules: Vec<_> = nodes.iter().map(|node| read_rule(node, groups)).collect::<Result<_>>()?;
    for (position, (rule, origin)) in rules.iter().enumerate() {
        if rules[..position].iter().any(|(earlier, _)| earlier.name == rule.name) {
            return Err(origin
                .problem(format!("two faults are called `{}`", rule.name))
                .help("give each a `name`; it also keys the rule's draws"));
        }
        let others = || rules.iter().map(|(other, _)| &other.name).filter(|name| **name != rule.name);
        if let Some((follows, node)) = rule.trigger.follows.as_ref().zip(nodes[position].get("follows"))
            && others().all(|name| *name != follows.rule)
        {
            return Err(node
                .origin
                .problem(format!("there is no other fault called `{}`", follows.rule))
                .suggest(&follows.rule, others()));
        }
    }
    Ok(rules)
}

fn read_rule(node: &Node, groups: &[Group]) -> Result<(Rule, Origin)> {
    let common = [&["kind", "name"], &trigger::KEYS[..]].concat();
    let Some(kind) = node.get("kind") else {
        let every_key: Vec<&str> =
            KINDS.iter().flat_map(|(_, (keys, _))| *keys).chain(&common).copied().collect();
        let table = Table::with_keys(node, "[[faults]]", &every_key)?;
        return Err(table
            .origin
            .problem("a fault needs `kind`")
            .suggest("", KINDS.iter().map(|(name, _)| name)));
    };
    let (keys, read_fault) = read::choice(KINDS)(kind)?;
    let title = format!("the fault `{}`", read::text(kind)?);
    let table = Table::with_keys(node, &title, &[keys, &common].concat())?;
    let fault = read_fault(&table)?;
    let name = table
        .get("name", |node| read::label(&read::text(node)?, &node.origin))?
        .unwrap_or(fault.kind().to_owned());
    let trigger = trigger::read(&table, &fault, groups)?;
    Ok((Rule { name, fault, trigger }, kind.origin.clone()))
}

/// A duration, or nothing for "forever".
pub(super) fn pause(node: &Node) -> Result<Option<Duration>> {
    if read::text(node)?.eq_ignore_ascii_case("forever") { Ok(None) } else { read::duration(node).map(Some) }
}

fn cut(table: &Table<'_>, how: Cut) -> Result<Fault> {
    let stages = [
        ("accept", Stage::Accept),
        ("handshake", Stage::Handshake),
        ("request", Stage::Request),
        ("response", Stage::Response),
    ];
    let at = table.get("at", read::choice(&stages))?.unwrap_or(Stage::Request);
    if at == Stage::Accept {
        table.forbid(&["after_bytes"], "cannot go with at = \"accept\", which comes before any byte")?;
    }
    Ok(Fault::Cut { how, at, after_bytes: table.get("after_bytes", read::unit(units::size))?.unwrap_or(0) })
}

fn shaped(table: &Table<'_>, shape: Shape) -> Result<Fault> {
    let directions =
        [("upstream", Direction::Upstream), ("downstream", Direction::Downstream), ("both", Direction::Both)];
    Ok(Fault::Shape {
        shape,
        direction: table.get("direction", read::choice(&directions))?.unwrap_or(Direction::Both),
    })
}

fn latency(table: &Table<'_>) -> Result<Fault> {
    let jitter = table.get("jitter", read::duration)?.unwrap_or_default();
    shaped(table, Shape::Latency { delay: table.need("delay", "\"50ms\"", read::duration)?, jitter })
}

fn throttle(table: &Table<'_>) -> Result<Fault> {
    shaped(
        table,
        Shape::Throttle {
            bytes_per_second: table.need("rate", "\"100kB/s\"", read::unit(units::bandwidth))?,
        },
    )
}

fn slice(table: &Table<'_>) -> Result<Fault> {
    let size = table.need("size", "16", read::unit(units::size))?;
    if size == 0 {
        return Err(table.origin_of("size").problem("a slice holds at least one byte"));
    }
    // With no pause, the receiver's kernel would join the slices again.
    let delay = table.get("delay", read::duration)?.unwrap_or(Duration::from_millis(1));
    shaped(table, Shape::Slice { size: size as usize, variation: 0, delay })
}

fn idle(table: &Table<'_>) -> Result<Fault> {
    let expiries = [
        ("close", Expiry::Close),
        ("reset", Expiry::Reset),
        ("race", Expiry::Race),
        ("forget", Expiry::Forget),
        ("vanish", Expiry::Vanish),
    ];
    let then = table.get("then", read::choice(&expiries))?.unwrap_or(Expiry::Close);
    // A race after no time at all is a race on every reuse.
    let read_after = if then == Expiry::Race { read::duration } else { read::positive_duration };
    Ok(Fault::Idle { after: table.need("after", "\"5s\"", read_after)?, then })
}

fn dns(table: &Table<'_>) -> Result<Fault> {
    let replies = [
        ("servfail", Reply::Servfail),
        ("refused", Reply::Refused),
        ("nxdomain", Reply::Nxdomain),
        ("empty", Reply::Empty),
        ("drop", Reply::Drop),
        ("truncate", Reply::Truncate),
        ("moved", Reply::Moved),
        ("answer", Reply::Answer),
    ];
    let delay = table.get("delay", read::duration)?;
    let usual = if delay.is_some() { Reply::Answer } else { Reply::Servfail };
    Ok(Fault::Dns {
        reply: table.get("reply", read::choice(&replies))?.unwrap_or(usual),
        delay: delay.unwrap_or_default(),
        record: table.get("type", read::choice(&[("A", Family::Ipv4), ("AAAA", Family::Ipv6)]))?,
        per_query: table.get("per", read::choice(&[("lookup", false), ("query", true)]))?.unwrap_or(false),
    })
}

fn status(table: &Table<'_>) -> Result<Fault> {
    let (mut code, mut retry_after) = (0, None);
    keys::read(table, |keys| status_keys(&mut code, &mut retry_after, keys))?;
    Ok(Fault::Protocol(Protocol::Status { code, retry_after }))
}

fn status_keys(code: &mut u16, retry_after: &mut Option<Duration>, keys: &mut dyn Keys) {
    keys.count("code", "The HTTP status.", 200..=599, Slot::Or(code, 503));
    keys.duration("retry_after", "The value of Retry-After.", Slot::Optional(retry_after));
    if retry_after.is_some_and(|wait| wait.subsec_nanos() > 0) {
        keys.reject("retry_after", "Retry-After is a whole number of seconds");
    }
}

fn is_after_acting(table: &Table<'_>) -> Result<bool> {
    Ok(table.get("at", read::choice(&[("request", false), ("response", true)]))?.unwrap_or(false))
}

fn error(table: &Table<'_>) -> Result<Fault> {
    Ok(Fault::Protocol(Protocol::Error {
        exit: table.get("exit", read::count(1..=255))?.unwrap_or(1) as u32,
        message: table.get("message", read::text)?.unwrap_or("The command failed.".to_owned()),
        after_acting: is_after_acting(table)?,
    }))
}

fn wsman_fault(table: &Table<'_>) -> Result<Fault> {
    Ok(Fault::Protocol(Protocol::WsmanFault {
        code: table.need("code", "2150859173", read::count(0..=u32::MAX.into()))? as u32,
        message: table
            .get("message", read::text)?
            .unwrap_or("The WS-Management service cannot process the request.".to_owned()),
        after_acting: is_after_acting(table)?,
    }))
}
