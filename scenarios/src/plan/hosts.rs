//! `[[hosts]]`.

use std::collections::HashSet;
use std::time::Duration;

use flakeline_faults::address::{Family, MAX_ADDRESSES, MAX_HOSTS};
use flakeline_faults::engine::HostSpec;
use regex::Regex;

use super::Command;
use super::shell::{self, Script, Ssh, Winrm};
use crate::diagnostic::{Origin, Result};
use crate::read::{self, Table};
use crate::template;
use crate::tree::Node;

pub(crate) const SERVERS: [&str; 4] = ["serve", "upstream", "command", "container"];
const COMMON: [&str; 6] = ["name", "count", "port", "addresses", "ttl", "target"];
/// The keys that only some kinds of server have.
const SPECIAL: [(&[&str], &[&str]); 6] = [
    (&["takes"], &["http", "https", "ssh", "winrm"]),
    (&["http2"], &["http", "https"]),
    (&["script", "user", "password"], &["ssh", "winrm"]),
    (&["max_startups", "max_sessions"], &["ssh"]),
    (&["max_shells", "max_operations"], &["winrm"]),
    (&["env", "ready_timeout", "ready_log"], &["command", "container"]),
];
pub(super) const FAMILIES: [(&str, Family); 2] = [("ipv4", Family::Ipv4), ("ipv6", Family::Ipv6)];

/// Hosts that differ only in their name and address.
#[derive(Clone, Debug)]
pub struct Group {
    pub names: Vec<String>,
    pub port: u16,
    pub addresses: Vec<Family>,
    pub ttl: Duration,
    /// Whether operations go to it. A back end that only another server talks to gets none.
    pub is_target: bool,
    pub server: Server,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum Server {
    Echo,
    Http(Http),
    Ssh(Ssh),
    Winrm(Winrm),
    /// `host:port`, outside the sandbox.
    Upstream(String),
    Command(Process),
    Container(Container),
}

#[derive(Clone, Copy, Debug)]
pub struct Http {
    pub is_tls: bool,
    pub offers_http2: bool,
    /// How long the host works on each request.
    pub takes: Duration,
}

#[derive(Clone, Debug)]
pub struct Process {
    pub command: Command,
    pub env: Vec<(String, String)>,
    pub ready: Ready,
}

#[derive(Clone, Debug)]
pub struct Container {
    pub image: String,
    pub port: u16,
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
    pub ready: Ready,
}

/// A server is ready once it keeps a connection open and its output has matched `log`.
#[derive(Clone, Debug)]
pub struct Ready {
    pub timeout: Duration,
    pub log: Option<Regex>,
}

impl Group {
    pub fn spec(&self, name: &str) -> HostSpec {
        HostSpec {
            name: name.to_owned(),
            ports: vec![self.port],
            addresses: self.addresses.clone(),
            ttl: self.ttl,
            is_backend: !self.is_target,
        }
    }
}

impl Server {
    /// As a scenario names it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Echo => "echo",
            Self::Http(Http { is_tls: false, .. }) => "http",
            Self::Http(Http { is_tls: true, .. }) => "https",
            Self::Ssh(_) => "ssh",
            Self::Winrm(_) => "winrm",
            Self::Upstream(_) => "upstream",
            Self::Command(_) => "command",
            Self::Container(_) => "container",
        }
    }

    /// Of a host that takes commands.
    pub fn script(&self) -> Option<&Script> {
        match self {
            Self::Ssh(Ssh { script, .. }) | Self::Winrm(Winrm { script, .. }) => Some(script),
            _ => None,
        }
    }

    pub fn is_simulated(&self) -> bool {
        !SERVERS.contains(&self.kind())
    }
}

pub(super) fn read(node: &Node) -> Result<Vec<Group>> {
    let total = std::cell::Cell::new(0);
    let groups = read::list(|node| {
        let group = read_group(node)?;
        total.set(total.get() + group.names.len());
        if total.get() > MAX_HOSTS {
            return Err(group
                .origin
                .problem(format!("a fleet has at most {MAX_HOSTS} hosts"))
                .help("lower a `count`"));
        }
        Ok(group)
    })(node)?;
    let mut seen = HashSet::new();
    for group in &groups {
        if let Some(name) = group.names.iter().find(|name| !seen.insert(*name)) {
            return Err(group
                .origin
                .problem(format!("two hosts are called `{name}`"))
                .help("give each group a `name` of its own"));
        }
    }
    if !groups.iter().any(|group| group.is_target) {
        return Err(node
            .origin
            .problem("no host gets any operation")
            .help("add a [[hosts]] table without `target = false`"));
    }
    Ok(groups)
}

fn read_group(node: &Node) -> Result<Group> {
    let keys = [&COMMON[..], &SERVERS, &SPECIAL.map(|(keys, _)| keys).concat()].concat();
    let table = Table::with_keys(node, "[[hosts]]", &keys)?;
    let (server, usual_port) = read_server(&table)?;
    for (keys, kinds) in SPECIAL.iter().filter(|(_, kinds)| !kinds.contains(&server.kind())) {
        table.forbid(keys, &format!("is only for hosts of these kinds: {}", kinds.join(", ")))?;
    }
    let port = match usual_port {
        Some(usual) => table.get("port", read::port)?.unwrap_or(usual),
        None => table.need("port", "6379", read::port)?,
    };
    if port == 53 {
        return Err(table
            .origin_of("port")
            .problem("port 53 belongs to the fleet's DNS server")
            .help("choose another `port`"));
    }
    let addresses =
        table.get("addresses", read::list(read::choice(&FAMILIES)))?.unwrap_or(vec![Family::Ipv4]);
    if !(1..=MAX_ADDRESSES).contains(&addresses.len()) {
        return Err(table
            .origin_of("addresses")
            .problem(format!("a host has 1 to {MAX_ADDRESSES} addresses")));
    }
    Ok(Group {
        names: read_names(&table)?,
        port,
        addresses,
        ttl: table.get("ttl", read::duration)?.unwrap_or(Duration::from_secs(30)),
        is_target: table.get("target", read::boolean)?.unwrap_or(true),
        server,
        origin: node.origin.clone(),
    })
}

fn read_names(table: &Table<'_>) -> Result<Vec<String>> {
    let count = table.get("count", read::count(1..=MAX_HOSTS as u64))?.unwrap_or(1);
    let pattern = table.get("name", read::text)?.unwrap_or("host-{n}.fleet.test".to_owned()).to_lowercase();
    let origin = table.origin_of("name");
    if count > 1 && !pattern.contains("{n}") {
        return Err(origin
            .problem(format!("{count} hosts cannot share one name"))
            .help("put {n} in it: \"web-{n}.fleet.test\""));
    }
    let name =
        |n: u64| template::fill(pattern.trim_end_matches('.'), |name| (name == "n").then(|| n.to_string()));
    let longest = name(count);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
    };
    let last = longest.rsplit('.').next().unwrap_or_default();
    if longest.len() > 253 || !longest.split('.').all(is_label) || last.bytes().all(|c| c.is_ascii_digit()) {
        return Err(origin
            .problem(format!("`{longest}` is not a host name"))
            .help("use letters, digits, `-` and dots: \"web-{n}.fleet.test\""));
    }
    if ["localhost", "onion", "invalid"].contains(&last) {
        return Err(origin
            .problem(format!("clients do not ask DNS about `{last}` names"))
            .help("end the name in `.test`"));
    }
    Ok((1..=count).map(name).collect())
}

/// The server and the port that goes with it.
fn read_server(table: &Table<'_>) -> Result<(Server, Option<u16>)> {
    let Some(entry) = table.one_of(&SERVERS)? else {
        let help = "add serve = \"http\", or a real server with `upstream`, `command` or `container`";
        return Err(table.origin.problem("these hosts serve nothing").help(help));
    };
    let node = &entry.node;
    let env = table.get("env", read::environment)?.unwrap_or_default();
    let ready = Ready {
        timeout: table.get("ready_timeout", read::positive_duration)?.unwrap_or(Duration::from_secs(30)),
        log: table.get("ready_log", read::pattern)?,
    };
    Ok(match entry.key.as_str() {
        "serve" => {
            let port =
                read::choice(&[("echo", 7), ("http", 80), ("https", 443), ("ssh", 22), ("winrm", 5985)])(
                    node,
                )?;
            let server = match port {
                7 => Server::Echo,
                22 => Server::Ssh(shell::read_ssh(table)?),
                5985 => Server::Winrm(shell::read_winrm(table)?),
                _ => Server::Http(Http {
                    is_tls: port == 443,
                    offers_http2: table.get("http2", read::boolean)?.unwrap_or(true),
                    takes: table.get("takes", read::duration)?.unwrap_or_default(),
                }),
            };
            (server, Some(port))
        }
        "upstream" => {
            let address = read::text(node)?;
            let port = address
                .rsplit_once(':')
                .filter(|(host, _)| !host.is_empty())
                .and_then(|(_, port)| port.parse().ok());
            let wrong = || {
                node.origin
                    .problem(format!("`{address}` is not HOST:PORT"))
                    .help("write it like \"127.0.0.1:5432\"")
            };
            let port = port.filter(|&port| port > 0 && !address.contains('/')).ok_or_else(wrong)?;
            (Server::Upstream(address), Some(port))
        }
        "command" => (Server::Command(Process { command: Command::read(node)?, env, ready }), None),
        _ => {
            let inner = Table::with_keys(node, "`container`", &["image", "port", "command", "env"])?;
            let container = Container {
                image: inner.need("image", "\"postgres:17\"", read::text)?,
                port: inner.need("port", "5432", read::port)?,
                command: inner
                    .get("command", Command::read)?
                    .map(|command| command.words)
                    .unwrap_or_default(),
                env: [env, inner.get("env", read::environment)?.unwrap_or_default()].concat(),
                ready,
            };
            let port = container.port;
            (Server::Container(container), Some(port))
        }
    })
}
