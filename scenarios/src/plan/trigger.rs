//! `[[faults]]`: when each rule fires.

use std::time::Duration;

use flakeline_faults::address::MAX_ADDRESSES;
use flakeline_faults::kinds::{Fault, HostFeature, Needs};
use flakeline_faults::rule::{Address, Burst, Follows, Hosts, Trigger, Window, glob_matches};

use super::hosts::{FAMILIES, Group, Server};
use crate::diagnostic::Result;
use crate::read::{self, Table};
use crate::tree::Node;
use crate::units;

pub const KEYS: [&str; 16] = [
    "probability",
    "hosts",
    "family",
    "address",
    "action",
    "first",
    "between",
    "every",
    "burst",
    "when_open_over",
    "when_rate_over",
    "across",
    "follows",
    "within",
    "while_booting",
    "pinned",
];

pub(super) fn read(table: &Table<'_>, fault: &Fault, groups: &[Group]) -> Result<Trigger> {
    let every_is_time =
        table.node("every").and_then(Node::scalar).is_some_and(|text| text.contains(char::is_alphabetic));
    let follows = match table.get("follows", read::text)? {
        Some(rule) => {
            Some(Follows { rule, within: table.need("within", "\"1.5s\"", read::positive_duration)? })
        }
        None => table.forbid(&["within"], "goes with `follows`").map(|()| None)?,
    };
    let trigger = Trigger {
        hosts: table.get("hosts", |node| hosts(node, groups))?.unwrap_or(Hosts::All),
        family: table.get("family", read::choice(&FAMILIES))?,
        address: table.get("address", address)?,
        action: table.get("action", read::text)?,
        window: window(table, every_is_time)?,
        probability: table.get("probability", read::probability)?.unwrap_or(1.0),
        first: table.get("first", read::count(1..=u64::MAX))?,
        every: if every_is_time { None } else { table.get("every", read::count(1..=u64::MAX))? },
        burst: table.get("burst", burst)?,
        open_over: table.get("when_open_over", read::count(0..=u64::MAX))?,
        rate_over: table.get("when_rate_over", read::unit(units::threshold))?,
        fleet_wide: table.get("across", read::choice(&[("host", false), ("fleet", true)]))?.unwrap_or(false),
        follows,
        pinned: table.get("pinned", read::list(pin))?,
        booting: table.get("while_booting", read::unit(units::durations))?,
    };
    if !trigger.watches_load() {
        table.forbid(&["across"], "goes with `when_open_over` or `when_rate_over`")?;
    }
    let properties = fault.properties();
    if properties.point.is_dns() {
        table.forbid(
            &["family", "address"],
            "is about connections; for one record type, set `type` to \"A\" or \"AAAA\"",
        )?;
    }
    if properties.lasts.is_some() && trigger.is_certain() {
        let problem = table
            .origin_of("for")
            .problem("with nothing to draw, each outage would follow the last without a break");
        return Err(problem.help("add a `probability`, or replace `for` with between = \"10s..20s\""));
    }
    if !properties.knows_action {
        table.forbid(&["action"], "needs a fault that comes after the host has read the request")?;
    }
    check_hosts(table, fault, &trigger, groups)?;
    Ok(trigger)
}

fn hosts(node: &Node, groups: &[Group]) -> Result<Hosts> {
    if node.scalar().is_some_and(|text| !text.contains(|c: char| c.is_alphabetic() || c == '*' || c == '?')) {
        let share = Some(read::probability(node)?).filter(|&share| share > 0.0);
        return share
            .map(Hosts::Share)
            .ok_or_else(|| node.origin.problem("a share of the hosts must be above zero"));
    }
    let glob = |node: &Node| {
        let glob = read::text(node)?.to_lowercase();
        if !groups.iter().flat_map(|group| &group.names).any(|name| glob_matches(&glob, name)) {
            let example = groups.first().and_then(|group| group.names.first()).map_or("", String::as_str);
            let help = format!(
                "the pattern must match a whole name, such as `{example}`, with `*` and `?` as wildcards"
            );
            return Err(node.origin.problem(format!("no host matches `{glob}`")).help(help));
        }
        Ok(glob)
    };
    read::list(glob)(node).map(Hosts::Globs)
}

fn pin(node: &Node) -> Result<(u64, u64)> {
    match read::list(read::count(0..=u64::MAX))(node)?[..] {
        [op, opportunity] => Ok((op, opportunity)),
        _ => Err(node
            .origin
            .problem("a pin is an operation and one of its opportunities")
            .help("write pinned = [[0, 0], [0, 1]]; both count from 0")),
    }
}

fn address(node: &Node) -> Result<Address> {
    if read::text(node)?.contains(char::is_alphabetic) {
        return read::choice(&[("old", Address::Old), ("new", Address::New)])(node);
    }
    read::count(1..=MAX_ADDRESSES as u64)(node).map(|nth| Address::Nth(nth as u8))
}

fn window(table: &Table<'_>, repeats: bool) -> Result<Option<Window>> {
    let span = |node: &Node| {
        let text = read::text(node)?;
        let wrong = || {
            node.origin
                .problem(format!("`{text}` is not a span of time"))
                .help("write it like \"10s..20s\", or \"10s..\" for no end")
        };
        let (start, end) = text.split_once("..").ok_or_else(wrong)?;
        let time = |text: &str, absent| match text.trim() {
            "" => Ok(absent),
            text => units::duration(text).map_err(|(message, help)| node.origin.problem(message).help(help)),
        };
        Some(time(start, Duration::ZERO)?..time(end, Duration::MAX)?)
            .filter(|span| !span.is_empty())
            .ok_or_else(wrong)
    };
    if !repeats {
        return Ok(table.get("between", span)?.map(|span| Window { span, period: None }));
    }
    let span = table.need("between", "\"0s..2s\", the window that `every` repeats", span)?;
    let period = table.need("every", "\"10s\"", read::positive_duration)?;
    if span.end - span.start >= period {
        return Err(table
            .origin_of("every")
            .problem("the window is as long as its period, so it would never close")
            .help("shorten `between`"));
    }
    Ok(Some(Window { span, period: Some(period) }))
}

fn burst(node: &Node) -> Result<Burst> {
    let table = Table::with_keys(node, "`burst`", &["good", "bad"])?;
    let stays = [table.need("good", "200", Ok)?, table.need("bad", "5", Ok)?];
    if stays.iter().any(|node| node.scalar().is_some_and(|text| text.contains(char::is_alphabetic))) {
        return Ok(Burst::Time {
            good: read::positive_duration(stays[0])?,
            bad: read::positive_duration(stays[1])?,
        });
    }
    let operations = |node: &Node| {
        let mean = Some(read::unit(units::number)(node)?).filter(|mean| (1.0..=1e12).contains(mean));
        mean.ok_or_else(|| node.origin.problem("a stay lasts at least one operation"))
    };
    Ok(Burst::Operations { good: operations(stays[0])?, bad: operations(stays[1])? })
}

/// A rule that no host can serve would only show itself after the run, as zero opportunities.
fn check_hosts(table: &Table<'_>, fault: &Fault, trigger: &Trigger, groups: &[Group]) -> Result<()> {
    let is_covered =
        |group: &&Group| !matches!(trigger.hosts, Hosts::Globs(_)) || trigger.names_any(&group.names);
    let require = |key: &str, can: &dyn Fn(&Group) -> bool, problem: &str, help: &str| match groups
        .iter()
        .filter(is_covered)
        .any(can)
    {
        true => Ok(()),
        false => {
            Err(table.origin_of(key).problem(format!("no host that this rule covers {problem}")).help(help))
        }
    };
    if let Some(family) = trigger.family {
        require(
            "family",
            &|group| group.addresses.contains(&family),
            "has such an address",
            "give the hosts addresses = [\"ipv6\", \"ipv4\"]",
        )?;
    }
    if let Some(Address::Nth(nth)) = trigger.address {
        let help = "give the hosts addresses = [\"ipv4\", \"ipv4\"]";
        require("address", &|group| group.addresses.len() >= nth.into(), "has that many addresses", help)?;
    }
    if let Some(action) = &trigger.action {
        let known: Vec<&str> =
            groups.iter().filter(is_covered).flat_map(|group| actions(&group.server)).copied().collect();
        if !known.iter().any(|known| known.eq_ignore_ascii_case(action)) {
            return Err(table
                .origin_of("action")
                .problem(format!("no host that this rule covers knows the action `{action}`"))
                .suggest(action, known));
        }
    }
    let Needs::Host(feature) = fault.properties().needs else { return Ok(()) };
    let (can, needs): (&dyn Fn(&Server) -> bool, _) = match feature {
        HostFeature::Commands => (&|server| server.script().is_some(), "ssh or winrm hosts"),
        HostFeature::Winrm => (&|server| server.kind() == "winrm", "winrm hosts"),
        HostFeature::HttpStatus => {
            (&|server| matches!(server, Server::Http(_) | Server::Winrm(_)), "http, https or winrm hosts")
        }
        HostFeature::Http => (&|server| matches!(server, Server::Http(_)), "http or https hosts"),
        HostFeature::Http2 => (
            &|server| matches!(server, Server::Http(http) if http.offers_http2),
            "http or https hosts with HTTP/2",
        ),
        HostFeature::Https => (&|server| server.kind() == "https", "https hosts"),
    };
    require(
        "kind",
        &|group| can(&group.server),
        "can produce it",
        &format!("`{}` needs simulated {needs}", fault.kind()),
    )
}

fn actions(server: &Server) -> &'static [&'static str] {
    match server {
        Server::Http(_) => &["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"],
        Server::Winrm(_) => &["Create", "Command", "Send", "Receive", "Signal", "Delete", "Identify"],
        Server::Ssh(_) => &["exec"],
        _ => &[],
    }
}
