//! `[[hosts]]`.

pub(super) mod agents;
pub(super) mod dialled;
mod http;
mod inventory;
pub(super) mod names;
mod real;
pub(super) mod realms;
pub(super) mod roster;
pub(crate) mod routes;
mod script;
mod server;
mod ssh;
mod winrm;

use std::time::Duration;

use flakeline_faults::address::{Family, MAX_ADDRESSES, MAX_HOSTS};
use flakeline_faults::rule::glob_matches;
use flakeline_faults::wildcard;

pub use self::agents::Agents;
pub use self::dialled::Dialled;
pub use self::http::{GRPC, HTTP, HTTPS, Http};
pub use self::inventory::Inventory;
pub use self::names::{HostName, Names};
pub use self::real::{Container, Front, Process, Ready, Upstream};
pub use self::realms::{KDC_PORT, Realm};
pub use self::roster::{Member, Service};
pub use self::routes::Route;
pub use self::script::{LOGIN, Script, ScriptEntry};
pub use self::server::{ECHO, Protocol, Server};
pub use self::ssh::{MaxStartups, SSH, Ssh};
pub use self::winrm::{Auth, WINRM, Winrm, is_plain_name};
use crate::keys::form::{self, Form, Shape};
use crate::keys::{Keys, Slot};
use crate::syntax::diagnostic::{Origin, Result};
use crate::syntax::read;
use crate::syntax::tree::Node;

pub(super) const FAMILIES: [(&str, Family); 2] = [("ipv4", Family::Ipv4), ("ipv6", Family::Ipv6)];

const USUAL_TTL: Duration = Duration::from_secs(30);
/// Their ports must stay below the range that the kernel gives to clients.
const MOST_PROCESSES: usize = 1000;

/// Hosts that differ only in their name and address.
#[derive(Clone, Debug, Default)]
pub struct Group {
    pub names: Names,
    pub port: u16,
    pub addresses: Vec<Family>,
    pub ttl: Duration,
    /// Each look-up gets the addresses in another order.
    pub rotates: bool,
    /// Whether operations go to it. A back end that only another server talks to gets none.
    pub is_target: bool,
    pub server: Server,
    /// Set if the hosts stand for those of the user's inventory.
    pub inventory: Option<Inventory>,
    /// Set if they are agents and no hosts. Then `server` is their command, and `port` is 0.
    pub agents: Option<Agents>,
    /// It stands for one of the `other_ports` of a group above it, whose process listens for both.
    pub is_other_port: bool,
    pub origin: Origin,
}

impl Group {
    /// Whether `glob` matches one of its hosts, or one that a wildcard may gain.
    pub(super) fn is_matched_by(&self, glob: &str) -> bool {
        self.is_dialled()
            || self.names.iter().any(|name| glob_matches(glob, name) || wildcard::may_match(glob, name))
    }

    /// Whether it gains a host for each destination that the client dials.
    pub fn is_dialled(&self) -> bool {
        matches!(self.server, Server::Dialled(_))
    }

    /// Whether each host has a server of its own.
    pub fn is_each(&self) -> bool {
        matches!(&self.server, Server::Command(process) if process.is_each)
    }

    pub fn is_agents(&self) -> bool {
        self.agents.is_some()
    }

    /// A group for each of its `other_ports`.
    fn for_other_ports(&self) -> Vec<Self> {
        let Server::Command(process) = &self.server else { return Vec::new() };
        process.other_ports.iter().map(|&port| Self { port, is_other_port: true, ..self.clone() }).collect()
    }

    fn check_each(&self, origin: &Origin) -> Result<()> {
        let (problem, help) = match self.is_each() {
            true if self.names.has_wildcard() => (
                "`each` cannot start a process for every name under a wildcard".to_owned(),
                "list the hosts in `names`, or remove `each`",
            ),
            true if self.names.len() > MOST_PROCESSES => (
                format!("`each` starts at most {MOST_PROCESSES} processes"),
                "use fewer hosts, or remove `each`",
            ),
            _ => return Ok(()),
        };
        Err(origin.problem(problem).help(help))
    }

    fn keys(&mut self, is_usually_target: bool, keys: &mut Keys<'_>) {
        if !self.is_dialled() {
            self.names.keys(keys);
        }
        self.server.keys(keys);
        if self.is_dialled() {
            return self.dialled_keys(keys);
        }
        Inventory::keys(&mut self.inventory, &mut self.server, keys);
        let port = match self.server.usual_port() {
            Some(usual) => Slot::Or(&mut self.port, usual),
            None => Slot::Required(&mut self.port, "6379"),
        };
        keys.key("port", "The port that clients dial.", form::port(), port);
        let addresses = Slot::Or(&mut self.addresses, vec![Family::Ipv4]);
        keys.key(
            "addresses",
            "The addresses that each name resolves to.",
            form::list(form::choice(FAMILIES)),
            addresses,
        );
        let ttl = Slot::Or(&mut self.ttl, USUAL_TTL);
        keys.key("ttl", "The time to live of the DNS records.", form::duration(), ttl);
        let about = "Whether each look-up gets the next address first.";
        keys.key("rotate", about, form::flag(), Slot::Or(&mut self.rotates, false));
        let about = "False for a back end, which gets no operations of its own.";
        let target = Slot::Or(&mut self.is_target, is_usually_target && !self.server.is_proxy());
        keys.key("target", about, form::flag(), target);
        keys.on_read(|table| {
            self.origin = table.origin.clone();
            if self.port == 53 {
                return Err(table
                    .origin_of("port")
                    .problem("port 53 belongs to the fleet's DNS server")
                    .help("choose another `port`"));
            }
            if !(1..=MAX_ADDRESSES).contains(&self.addresses.len()) {
                return Err(table
                    .origin_of("addresses")
                    .problem(format!("a host has 1 to {MAX_ADDRESSES} addresses")));
            }
            self.check_each(table.origin_of("each"))
        });
    }
}

/// Where agents get the operations, hosts are back ends unless they say otherwise.
pub(super) fn form(are_targets: bool) -> Form<'static, Vec<Group>> {
    let group = move || {
        form::table("host", "[[hosts]]", Group::default(), move |group, keys| group.keys(are_targets, keys))
    };
    let write = move |groups: &Vec<Group>| {
        form::list(group()).write(&groups.iter().filter(|group| !group.is_other_port).cloned().collect())
    };
    let shape = Shape::List(Box::new(group().shape()));
    Form::new(shape, move |node| read_groups(node, &group(), are_targets), write)
}

fn read_groups(node: &Node, form: &Form<'_, Group>, needs_target: bool) -> Result<Vec<Group>> {
    let (mut groups, mut total) = (Vec::new(), 0);
    // Counted as they come, so that a file cannot fill the memory with names.
    for item in read::items(node) {
        let group = form.read(item)?;
        let others = group.for_other_ports();
        total += group.names.len() * (1 + others.len());
        if total > MAX_HOSTS {
            return Err(group
                .origin
                .problem(format!("a fleet has at most {MAX_HOSTS} hosts"))
                .help("lower a `count`"));
        }
        groups.push(group);
        groups.extend(others);
    }
    roster::check(&groups)?;
    if (needs_target || groups.is_empty()) && !groups.iter().any(|group| group.is_target) {
        return Err(node
            .origin
            .problem("no host gets any operation")
            .help("add a [[hosts]] table without `target = false`"));
    }
    Ok(groups)
}
