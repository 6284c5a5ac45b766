//! `dialled = true`: the hosts are whatever the client dials.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use flakeline_faults::rule::glob_matches;
use ipnet::IpNet;

use super::{Group, Names, USUAL_TTL};
use crate::keys::form::{self, Form, Shape};
use crate::keys::{Keys, Slot};
use crate::plan::client::Client;
use crate::syntax::diagnostic::Result;
use crate::syntax::read;
use crate::syntax::tree::Node;

/// The one host of the group, which takes the operations. Each destination becomes a back end of it.
const NAME: &str = "dialled";

#[derive(Clone, Debug, Default)]
pub struct Dialled {
    /// The destinations beyond loopback that are relayed.
    pub allow: Vec<Allowance>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Allowance {
    machines: Machines,
    /// Unset for all.
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq)]
enum Machines {
    /// A glob.
    Named(String),
    At(IpNet),
}

impl Dialled {
    pub(super) fn form() -> Form<'static, Self> {
        let flag = form::flag().checked(|&is_set, node| match is_set {
            true => Ok(()),
            false => Err(node.origin.problem("`dialled` can only be true").help("remove it")),
        });
        flag.convert(|_| Self::default(), |_| Some(true))
    }

    pub(super) fn keys(&mut self, keys: &mut Keys<'_>) {
        let about =
            "With `dialled`, the destinations beyond loopback to relay: names, addresses or CIDR blocks.";
        let allowance = Form::new(Shape::Text, Allowance::read, Allowance::to_string);
        keys.key("allow", about, form::list(allowance), Slot::Or(&mut self.allow, Vec::new()));
    }

    /// Whether any name may be looked up outside the run.
    pub fn allows_names(&self) -> bool {
        self.allow.iter().any(|allowance| matches!(allowance.machines, Machines::Named(_)))
    }

    /// Whether `name` may be.
    pub fn allows_lookup(&self, name: &str) -> bool {
        self.allow.iter().any(|allowance| allowance.covers_name(name))
    }

    /// Whether the addresses of `name` may be dialled at `port`.
    pub fn allows_name(&self, name: &str, port: u16) -> bool {
        self.at(port).any(|allowance| allowance.covers_name(name))
    }

    pub fn allows_address(&self, target: SocketAddr) -> bool {
        self.at(target.port())
            .any(|it| matches!(&it.machines, Machines::At(block) if block.contains(&target.ip())))
    }

    fn at(&self, port: u16) -> impl Iterator<Item = &Allowance> {
        self.allow.iter().filter(move |allowance| allowance.port.is_none_or(|only| only == port))
    }
}

impl Allowance {
    fn covers_name(&self, name: &str) -> bool {
        matches!(&self.machines, Machines::Named(glob) if glob_matches(glob, name))
    }

    fn read(node: &Node) -> Result<Self> {
        let text = read::text(node)?;
        Self::parse(&text.trim().to_lowercase()).ok_or_else(|| {
            let help = match () {
                () if text.contains("://") => "give the host and the port alone, such as api.corp.test:443",
                () if text.contains(',') => "give each destination by itself",
                () => {
                    "write it like db.corp.test, *.corp.test:443, 10.0.0.5, 10.0.0.0/8:5432 or [fd00::5]:80"
                }
            };
            let problem = format!("`{text}` is no name, address or CIDR block, with or without a port");
            node.origin.problem(problem).help(help)
        })
    }

    fn parse(text: &str) -> Option<Self> {
        if let Some(machines) = Machines::parse(text) {
            return Some(Self { machines, port: None });
        }
        let (machines, port) = text.rsplit_once(':')?;
        Some(Self {
            machines: Machines::parse(machines)?,
            port: Some(port.parse().ok().filter(|&port| port > 0)?),
        })
    }
}

impl Machines {
    fn parse(text: &str) -> Option<Self> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        let address = || bare.parse().ok().map(|address: IpAddr| address.to_canonical().into());
        if let Some(block) = bare.parse().ok().or_else(address) {
            return Some(Self::At(block));
        }
        let glob = text.strip_suffix('.').unwrap_or(text);
        let is_label = |label: &str| {
            !label.is_empty() && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_*?".contains(&c))
        };
        // Something like `10.0.*` was meant for addresses, and would match none.
        let is_for_names = glob == "*" || glob.contains(|c: char| c.is_ascii_alphabetic());
        (glob.split('.').all(is_label) && is_for_names).then(|| Self::Named(glob.to_owned()))
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (machines, has_colons) = match &self.machines {
            Machines::Named(glob) => (glob.clone(), false),
            Machines::At(block) if block.prefix_len() == block.max_prefix_len() => {
                (block.addr().to_string(), block.addr().is_ipv6())
            }
            Machines::At(block) => (block.to_string(), block.addr().is_ipv6()),
        };
        match self.port {
            None => f.write_str(&machines),
            Some(port) if has_colons => write!(f, "[{machines}]:{port}"),
            Some(port) => write!(f, "{machines}:{port}"),
        }
    }
}

impl Group {
    /// In place of the keys that say where hosts are.
    pub(super) fn dialled_keys(&mut self, keys: &mut Keys<'_>) {
        keys.on_read(|table| {
            let places =
                ["name", "count", "names", "address", "port", "addresses", "ttl", "rotate", "target"];
            table.forbid(&places, "does not go with `dialled`, whose hosts are where the client dials")?;
            table.forbid(&["inventory", "limit", "aliases"], "does not go with `dialled`")?;
            (self.names, self.origin) = (Names::new(NAME, 1), table.origin_of("dialled").clone());
            (self.addresses, self.ttl, self.is_target) = (vec![super::Family::Ipv4], USUAL_TTL, true);
            Ok(())
        });
    }
}

/// Such a group is alone, and its client is one that chooses where to connect.
pub(crate) fn check(groups: &[Group], client: &Client) -> Result<()> {
    let Some(group) = groups.iter().find(|group| group.is_dialled()) else { return Ok(()) };
    if groups.len() > 1 {
        let problem =
            group.origin.problem("`dialled` takes every destination, so there can be no other hosts");
        return Err(problem.help("remove the other [[hosts]] tables, or list each host with its `upstream`"));
    }
    match client.stack().filter(|_| !client.is_suite()) {
        Some(stack) => Err(client
            .origin
            .problem(format!(
                "the `{}` stack must be given its hosts, and `dialled` has none",
                stack.info.name
            ))
            .help("run your own command with `exec`")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowing(patterns: &[&str]) -> Dialled {
        Dialled { allow: patterns.iter().map(|text| Allowance::parse(text).unwrap()).collect() }
    }

    #[test]
    fn a_pattern_is_written_as_it_is_read() {
        for text in [
            "*",
            "*:443",
            "db",
            "*.corp.test:443",
            "10.0.0.5",
            "10.0.0.0/8:5432",
            "fd00::5",
            "fd00::/8",
            "[fd00::5]:80",
        ] {
            assert_eq!(Allowance::parse(text).unwrap().to_string(), text);
        }
        for text in [
            "",
            "10.0.*",
            "10.0.0.256",
            "10.0.0.0/33",
            "db:0",
            "db:http",
            "a..b",
            "https://a.test",
            "a,b",
            ":80",
        ] {
            assert_eq!(Allowance::parse(text), None, "{text}");
        }
    }

    #[test]
    fn only_what_a_pattern_names_is_allowed() {
        let dialled = allowing(&["*.corp.test:443", "10.1.0.0/16", "[fd00::5]:80"]);
        assert!(dialled.allows_lookup("a.b.corp.test") && dialled.allows_name("a.corp.test", 443));
        assert!(!dialled.allows_name("a.corp.test", 80));
        assert!(!dialled.allows_lookup("corp.test") && !dialled.allows_lookup("a.corp.test.example"));
        for (target, is_allowed) in
            [("10.1.2.3:9", true), ("10.2.0.1:443", false), ("[fd00::5]:80", true), ("[fd00::5]:81", false)]
        {
            assert_eq!(dialled.allows_address(target.parse().unwrap()), is_allowed, "{target}");
        }
        assert!(!allowing(&["*"]).allows_address("10.0.0.1:80".parse().unwrap()));
        assert!(!allowing(&["0.0.0.0/0"]).allows_names());
    }
}
