//! `[[faults]]`: when each rule fires.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use flakeline_faults::address::{Family, MAX_ADDRESSES};
use flakeline_faults::kinds::{Fault, HostFeature, Needs, Point};
use flakeline_faults::pattern::Pattern;
use flakeline_faults::rule::{Address, Burst, Follows, Hosts, Trigger, Window};
use serde_json::Value as Json;

use super::hosts::{FAMILIES, Group, Member, Server, names, realms, roster, routes};
use crate::keys::form::{self, Form, Shape};
use crate::keys::{Keys, Slot};
use crate::syntax::diagnostic::{Origin, Result};
use crate::syntax::read::{self, Table};
use crate::syntax::tree::Node;
use crate::units;

pub(super) fn declare(trigger: &mut Trigger, fault: &Fault, groups: &[Group], keys: &mut Keys<'_>) {
    let (groups, agents) = groups.split_at(groups.partition_point(|group| !group.is_agents()));
    let about = "The chance that it fires at each opportunity. 1 by default.";
    keys.key("probability", about, form::probability(), Slot::Or(&mut trigger.probability, 1.0));
    let about = "Only these hosts: globs, or a share of the fleet.";
    keys.key("hosts", about, hosts("host", groups, agents), Slot::Or(&mut trigger.hosts, Hosts::All));
    keys.on_read(|table| match agents {
        [] => table.forbid(&["from"], "picks among [[agents]], and there are none"),
        _ => table
            .forbid(&["pinned"], "counts within operations, and the traffic of agents does not follow those"),
    });
    let about = "Only the traffic of these agents: globs, or a share of them.";
    keys.key("from", about, hosts("agent", agents, groups), Slot::Or(&mut trigger.from, Hosts::All));
    keys.key(
        "family",
        "Only connections of this family.",
        form::choice(FAMILIES),
        Slot::Optional(&mut trigger.family),
    );
    let about = "Only a host's Nth address, or its `old` or `new` one.";
    keys.key("address", about, address(), Slot::Optional(&mut trigger.address));
    keys.key("port", "Only connections to this port.", form::port(), Slot::Optional(&mut trigger.port));
    keys.key(
        "action",
        "Only this HTTP method or WinRM action.",
        form::text(),
        Slot::Optional(&mut trigger.action),
    );
    let about = "Only requests whose bytes match this regular expression.";
    keys.key("match", about, pattern(), Slot::Optional(&mut trigger.pattern));
    let about = "Only HTTP requests for these paths, with * for any text.";
    keys.key("path", about, routes::path(), Slot::Optional(&mut trigger.path));
    let about = "Only the first N opportunities of each operation.";
    keys.key("first", about, form::count(1..=u64::MAX), Slot::Optional(&mut trigger.first));
    let about = "Only requests that `flakeline explore` describes so, with * within a word.";
    keys.key("step", about, form::text(), Slot::Optional(&mut trigger.step));
    let about = "Only a host's Nth opportunity of the whole run, or with N.. all from that one on.";
    keys.key("nth", about, nth(), Slot::Optional(&mut trigger.nth));
    declare_schedule(trigger, keys);
    keys.key("burst", "Only while a host is in its bad state.", burst(), Slot::Optional(&mut trigger.burst));
    let about = "Only while more connections than this are open.";
    keys.key("when_open_over", about, form::count(0..=u64::MAX), Slot::Optional(&mut trigger.open_over));
    let rate = Form::new(Shape::Rate, read::unit(units::threshold), units::write_threshold);
    let about = "Only while opportunities come faster than this.";
    keys.key("when_rate_over", about, rate, Slot::Optional(&mut trigger.rate_over));
    let scopes = form::choice([("host", false), ("fleet", true)]);
    keys.key("across", "Where the load is counted.", scopes, Slot::Or(&mut trigger.fleet_wide, false));
    declare_follows(&mut trigger.follows, keys);
    let about = "Only for this long after a host's first contact.";
    keys.key("while_booting", about, form::durations(), Slot::Optional(&mut trigger.booting));
    let about = "Only at these pairs of an operation and one of its opportunities.";
    keys.key("pinned", about, form::list(pin()), Slot::Optional(&mut trigger.pinned));
    keys.on_read(|table| {
        check_fault(table, fault, trigger).and_then(|()| check_hosts(table, fault, trigger, groups))
    });
}

fn pattern() -> Form<'static, Pattern> {
    let read = |node: &Node| {
        let text = read::text(node)?;
        if text.is_empty() {
            return Err(node
                .origin
                .problem("an empty pattern matches every request")
                .help("leave the key out"));
        }
        Pattern::new(&text).map_err(|why| {
            node.origin
                .problem(format!(
                    "this is not a regular expression that Flakeline can search bytes for: {why}"
                ))
                .help("put a backslash before a literal ( [ * or +, and write any byte like \\xff")
        })
    };
    Form::new(Shape::Text, read, |pattern| pattern.as_str().to_owned())
}

fn declare_follows(follows: &mut Option<Follows>, keys: &mut Keys<'_>) {
    let (mut rule, mut within) = follows.take().map(|follows| (follows.rule, follows.within)).unzip();
    let about = "Only after the fault of this name has fired on the host.";
    keys.key("follows", about, form::text(), Slot::Optional(&mut rule));
    keys.on_read(|table| match rule {
        Some(_) => table.need("within", "\"1.5s\"", |_| Ok(())),
        None => table.forbid(&["within"], "goes with `follows`"),
    });
    keys.key("within", "For how long after.", form::positive_duration(), Slot::Optional(&mut within));
    *follows = rule.zip(within).map(|(rule, within)| Follows { rule, within });
}

/// The two meanings of the key `every`.
#[derive(Clone, Copy)]
enum Every {
    Nth(u64),
    Period(Duration),
}

fn has_letters(node: &Node) -> bool {
    node.scalar().is_some_and(|text| text.contains(char::is_alphabetic))
}

fn declare_schedule(trigger: &mut Trigger, keys: &mut Keys<'_>) {
    let (mut between, period) = trigger.window.clone().map(|window| (window.span, window.period)).unzip();
    let mut every = period.flatten().map(Every::Period).or(trigger.every.map(Every::Nth));
    keys.key(
        "between",
        "Only in this span of the run, such as 10s..20s.",
        span(),
        Slot::Optional(&mut between),
    );
    let read = |node: &Node| match has_letters(node) {
        true => form::positive_duration().read(node).map(Every::Period),
        false => read::count(1..=u64::MAX)(node).map(Every::Nth),
    };
    let form = Form::new(Shape::Text, read, |every| match *every {
        Every::Nth(nth) => Json::from(nth),
        Every::Period(period) => units::write_duration(period).into(),
    });
    let about = "Every Nth opportunity, or the period at which `between` repeats.";
    keys.key("every", about, form, Slot::Optional(&mut every));
    keys.on_read(|table| {
        let mut period = None;
        match every {
            None => {}
            Some(Every::Nth(nth)) => trigger.every = Some(nth),
            Some(Every::Period(length)) => period = Some(length),
        }
        if let Some(period) = period {
            table.need("between", "\"0s..2s\", the window that `every` repeats", |_| Ok(()))?;
            if between.as_ref().is_some_and(|span| span.end - span.start >= period) {
                return Err(table
                    .origin_of("every")
                    .problem("the window is as long as its period, so it would never close")
                    .help("shorten `between`"));
            }
        }
        trigger.window = between.map(|span| Window { span, period });
        Ok(())
    });
}

fn span() -> Form<'static, Range<Duration>> {
    let read = |node: &Node| {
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
    Form::new(Shape::Text, read, |span| {
        let end = Some(span.end).filter(|&end| end != Duration::MAX).map(units::write_duration);
        format!("{}..{}", units::write_duration(span.start), end.unwrap_or_default())
    })
}

/// `noun` says what the members of `groups` are. `others` has the agents if they are hosts, and the other way round.
fn hosts<'a>(noun: &'static str, groups: &'a [Group], others: &'a [Group]) -> Form<'a, Hosts> {
    let write = |hosts: &Hosts| match hosts {
        Hosts::All => Json::Null,
        Hosts::Globs(globs) => globs.as_slice().into(),
        Hosts::Share(share) => units::write_probability(*share).into(),
    };
    Form::new(Shape::List(Box::new(Shape::Text)), move |node| read_hosts(node, noun, groups, others), write)
}

fn read_hosts(node: &Node, noun: &str, groups: &[Group], others: &[Group]) -> Result<Hosts> {
    let is_pattern = |text: &str| {
        text.contains(|c: char| c.is_alphabetic() || "*?:".contains(c)) || names::literal(text).is_some()
    };
    if node.scalar().is_some_and(|text| !is_pattern(&text)) {
        let share = Some(form::probability().read(node)?).filter(|&share| share > 0.0);
        return share
            .map(Hosts::Share)
            .ok_or_else(|| node.origin.problem(format!("a share of the {noun}s must be above zero")));
    }
    let glob = |node: &Node| {
        let glob = names::plain(&read::text(node)?);
        let matches = |groups: &[Group]| groups.iter().any(|group| group.is_matched_by(&glob));
        if !matches(groups) && !matches(&realms::kdc_groups(groups)) {
            let example = groups.first().and_then(|group| group.names.first()).map_or("", String::as_str);
            let help = match others.iter().any(|group| group.is_matched_by(&glob)) {
                true => "`from` picks the agents that connect, and `hosts` the hosts that they connect to"
                    .to_owned(),
                false => format!(
                    "the pattern must match a whole name, such as `{example}`, with `*` and `?` as wildcards"
                ),
            };
            return Err(node.origin.problem(format!("no {noun} matches `{glob}`")).help(help));
        }
        Ok(glob)
    };
    read::items(node).iter().map(glob).collect::<Result<_>>().map(Hosts::Globs)
}

fn nth() -> Form<'static, RangeInclusive<u64>> {
    let read = |node: &Node| {
        let Some(text) = node.scalar().filter(|text| text.contains("..")) else {
            return read::count(1..=u64::MAX)(node).map(|nth| nth..=nth);
        };
        let first = text.trim().strip_suffix("..").and_then(|first| first.trim().parse().ok());
        first.filter(|&first| first > 0).map(|first| first..=u64::MAX).ok_or_else(|| {
            let problem = node.origin.problem(format!("`{text}` is not a count from 1"));
            problem.help("write nth = 3, or nth = \"3..\" for the third and all later ones")
        })
    };
    Form::new(Shape::Text, read, |nth: &RangeInclusive<u64>| match nth.start() == nth.end() {
        true => Json::from(*nth.start()),
        false => format!("{}..", nth.start()).into(),
    })
}

fn pin() -> Form<'static, (u64, u64)> {
    let pair = form::list(form::count(0..=u64::MAX)).checked(|numbers, node| match numbers.len() {
        2 => Ok(()),
        _ => Err(node
            .origin
            .problem("a pin is an operation and one of its opportunities")
            .help("write pinned = [[0, 0], [0, 1]]; both count from 0")),
    });
    pair.convert(|pair| (pair[0], pair[1]), |&(op, opportunity)| Some(vec![op, opportunity]))
}

fn address() -> Form<'static, Address> {
    let words = || form::choice([("old", Address::Old), ("new", Address::New)]);
    let read = move |node: &Node| match has_letters(node) {
        true => words().read(node),
        false => read::count(1..=MAX_ADDRESSES as u64)(node).map(|nth| Address::Nth(nth as u8)),
    };
    Form::new(Shape::Text, read, move |address| match *address {
        Address::Nth(nth) => nth.into(),
        Address::Old | Address::New => words().write(address),
    })
}

/// The stays of `burst` as they are written, since each decides how the other is read.
fn declare_stays([good, bad]: &mut [Node; 2], keys: &mut Keys<'_>) {
    let stay = || Form::new(Shape::Text, |node| Ok(node.clone()), Node::to_json);
    let about = "The mean stay in the good state, in operations or as a duration.";
    keys.key("good", about, stay(), Slot::Required(good, "200"));
    keys.key("bad", "The mean stay in the bad state.", stay(), Slot::Required(bad, "5"));
}

fn burst() -> Form<'static, Burst> {
    let node = |json: Json| Node::from_json(&json, &Origin::Nowhere);
    let table = move || form::table("burst", "`burst`", [0, 0].map(|stay| node(stay.into())), declare_stays);
    let operations = |node: &Node| {
        let mean = Some(form::number().read(node)?).filter(|mean| (1.0..=1e12).contains(mean));
        mean.ok_or_else(|| node.origin.problem("a stay lasts at least one operation"))
    };
    let read = move |node: &Node| {
        let ([good, bad], time) = (table().read(node)?, form::positive_duration());
        match has_letters(&good) || has_letters(&bad) {
            true => Ok(Burst::Time { good: time.read(&good)?, bad: time.read(&bad)? }),
            false => Ok(Burst::Operations { good: operations(&good)?, bad: operations(&bad)? }),
        }
    };
    Form::new(table().shape(), read, move |burst| {
        let stays = match *burst {
            Burst::Operations { good, bad } => [good, bad].map(form::write_number),
            Burst::Time { good, bad } => [good, bad].map(|stay| units::write_duration(stay).into()),
        };
        table().write(&stays.map(node))
    })
}

/// Whether the trigger's keys go with each other and with the fault.
fn check_fault(table: &Table<'_>, fault: &Fault, trigger: &Trigger) -> Result<()> {
    if !trigger.watches_load() {
        table.forbid(&["across"], "goes with `when_open_over` or `when_rate_over`")?;
    }
    let properties = fault.properties();
    if properties.point.is_dns() {
        table.forbid(
            &["family", "address", "port"],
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
        let why = "needs a fault that comes after the host has read the request";
        table.forbid(&["action", "match", "path", "step"], why).map_err(|problem| {
            problem.help("that is a protocol fault, a fault with at = \"response\", or a cut with at = \"request\" and no `after_bytes`")
        })?;
    }
    let opens_later = |window: &Window| !window.span.start.is_zero() || window.period.is_some();
    if properties.point == Point::Now && !trigger.window.as_ref().is_some_and(opens_later) {
        let problem = table.origin_of("at").problem("at = \"now\" cuts the connections that are open when the rule's window starts, so it needs one that starts after the load");
        return Err(problem
            .help("add between = \"5s..\", or use the kind `lifetime` to cut each connection at an age"));
    }
    Ok(())
}

/// A rule that no host can serve would only show itself after the run, as zero opportunities.
fn check_hosts(table: &Table<'_>, fault: &Fault, trigger: &Trigger, groups: &[Group]) -> Result<()> {
    let is_named = |group: &&Group| match &trigger.hosts {
        Hosts::Globs(globs) => globs.iter().any(|glob| group.is_matched_by(glob)),
        Hosts::All | Hosts::Share(_) => true,
    };
    let has_port = |group: &Group| group.is_dialled() || trigger.port.is_none_or(|port| port == group.port);
    let is_covered = |group: &&Group| is_named(group) && has_port(group);
    let covers_any = |groups: &[Group]| groups.iter().any(|group| is_covered(&group));
    let kdcs = if covers_any(groups) { Vec::new() } else { realms::kdc_groups(groups) };
    let is_for_kdcs = covers_any(&kdcs) || !groups.iter().any(|group| is_named(&group));
    let groups = if is_for_kdcs { &kdcs[..] } else { groups };
    if let Some(port) = trigger.port.filter(|_| !groups.iter().any(|group| is_covered(&group))) {
        let ports: BTreeSet<_> = groups.iter().filter(is_named).map(|group| group.port).collect();
        let ports: Vec<_> = ports.iter().map(u16::to_string).collect();
        let problem =
            table.origin_of("port").problem(format!("no host that this rule covers has the port {port}"));
        return Err(problem.help(format!("choose one of their ports: {}", ports.join(", "))));
    }
    let is_about_addresses = trigger.family.is_some() || trigger.address.is_some();
    let members = if is_about_addresses { roster::members(groups) } else { Vec::new() };
    // A host's addresses may come from another of its groups.
    let has_addresses = |group: &Group, can: &dyn Fn(&[Family]) -> bool| {
        let is_in_group =
            |member: &&Member<'_>| member.services.iter().any(|service| std::ptr::eq(service.group, group));
        (group.is_dialled() && can(&[Family::Ipv6]))
            || members.iter().filter(is_in_group).any(|member| can(&member.spec().addresses))
    };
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
            &|group| has_addresses(group, &|all| all.contains(&family)),
            "has such an address",
            "give the hosts addresses = [\"ipv6\", \"ipv4\"]",
        )?;
    }
    if let Some(Address::Nth(nth)) = trigger.address {
        let help = "give the hosts addresses = [\"ipv4\", \"ipv4\"]";
        require(
            "address",
            &|group| has_addresses(group, &|all| all.len() >= nth.into()),
            "has that many addresses",
            help,
        )?;
    }
    if fault.properties().needs == Needs::SecondAddress {
        require("kind", &|group| !group.is_dialled(), "can move", "a dialled name keeps its real addresses")?;
    }
    if let Some(action) = &trigger.action {
        let known: Vec<&str> =
            groups.iter().filter(is_covered).flat_map(|group| group.server.actions()).copied().collect();
        if !known.iter().any(|known| known.eq_ignore_ascii_case(action)) {
            return Err(table
                .origin_of("action")
                .problem(format!("no host that this rule covers knows the action `{action}`"))
                .suggest(action, known));
        }
    }
    if trigger.path.is_some() {
        let help = "`path` needs simulated http or https hosts, or a real server with protocol = \"http\"; `match` works on any bytes";
        require("path", &|group| group.server.is_http(), "tells its requests' paths", help)?;
    }
    if fault.properties().point == Point::Banner {
        let has_banner = |group: &Group| matches!(&group.server, Server::Ssh(ssh) if ssh.banner.is_some());
        require(
            "at",
            &has_banner,
            "sends a banner",
            "give hosts with serve = \"ssh\" a key such as banner = \"Authorised use only\"",
        )?;
    }
    let Needs::Host(feature) = fault.properties().needs else { return Ok(()) };
    let (can, needs): (&dyn Fn(&Server) -> bool, _) = match feature {
        HostFeature::Commands => (&|server| server.script().is_some(), "ssh or winrm hosts"),
        HostFeature::Winrm => (&Server::is_winrm, "winrm hosts"),
        HostFeature::HttpStatus => (
            &|server| server.is_http() || server.is_winrm() || server.is_proxy(),
            "http, https, proxy or winrm hosts",
        ),
        HostFeature::Http => (&Server::is_http, "http or https hosts"),
        HostFeature::Http2 => (&Server::offers_http2, "http or https hosts with HTTP/2"),
        HostFeature::Https => (&|server| matches!(server, Server::Http(http) if http.is_tls), "https hosts"),
        HostFeature::Tls => (&Server::may_speak_tls, "https hosts, or others with tls = true"),
    };
    let or_real = match feature {
        HostFeature::HttpStatus | HostFeature::Http => ", or a real server with protocol = \"http\"",
        _ => "",
    };
    require(
        "kind",
        &|group| can(&group.server),
        "can produce it",
        &format!("`{}` needs simulated {needs}{or_real}", fault.kind()),
    )
}
