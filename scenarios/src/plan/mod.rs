//! One variant, checked and ready to run.
//!
//! A plan holds what its scenario states. What follows from other keys, such as the gate's unit, comes from a method,
//! so that it stays right when a study edits the plan.

pub mod capabilities;
pub mod client;
mod command;
pub(crate) mod faults;
pub mod gate;
pub mod hosts;
pub mod inventory;
pub mod load;
pub mod network;
pub(crate) mod slips;
pub mod stacks;
mod trigger;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Component, Path};

use flakeline_faults::engine::{HostSpec, Keying};
use flakeline_faults::kinds::Mtu;
use flakeline_faults::rule::Rule;
use flakeline_reports::gate::Gate;
use serde_json::Value as Json;

use self::client::Client;
pub use self::command::Command;
use self::gate::Criteria;
use self::hosts::{
    Auth, Dialled, Group, Inventory, KDC_PORT, Member, Realm, Server, Service, realms, roster,
};
use self::load::Load;
use self::network::Network;
use crate::keys::form::{self, Form};
use crate::keys::{self, Keys, Slot};
use crate::syntax::diagnostic::{Origin, Result};
use crate::syntax::read::{self, Table};
use crate::syntax::tree::{Node, Value};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Those of hosts, and then those of agents.
    pub groups: Vec<Group>,
    pub client: Client,
    pub load: Load,
    pub rules: Vec<Rule>,
    pub gate: Criteria,
    pub network: Network,
    /// Names and contents of the files that `{files}` holds.
    pub files: Vec<(String, String)>,
    pub requires: Vec<Requirement>,
    /// By each rule's name.
    rule_origins: BTreeMap<String, Origin>,
}

/// A program that the scenario needs, and the command that installs it.
#[derive(Clone, Debug, Default)]
pub struct Requirement {
    pub program: String,
    pub install: String,
    pub origin: Origin,
}

impl Requirement {
    fn keys(&mut self, keys: &mut Keys<'_>) {
        keys.key(
            "program",
            "A program that must be on PATH.",
            form::text(),
            Slot::Required(&mut self.program, "\"nginx\""),
        );
        let install = Slot::Required(&mut self.install, "\"sudo apt-get install nginx\"");
        keys.key("install", "The command that installs it.", form::text(), install);
        keys.locate("program", &mut self.origin);
    }
}

impl Plan {
    pub(crate) fn keys(&mut self, keys: &mut Keys<'_>) {
        let example = "[{ name = \"web-{n}.fleet.test\", count = 200, serve = \"http\" }]";
        let mut agents: Vec<_> = self.groups.extract_if(.., |group| group.is_agents()).collect();
        let about = "Groups of long-lived clients, each with an address of its own.";
        keys.key("agents", about, hosts::agents::form(), Slot::Or(&mut agents, Vec::new()));
        let form = hosts::form(!agents.iter().any(|group| group.is_target));
        keys.key("hosts", "Groups of hosts.", form, Slot::Required(&mut self.groups, example));
        keys.on_read(|_| hosts::agents::check(&self.groups, &agents));
        self.groups.append(&mut agents);
        let example = "{ exec = [\"curl\", \"-fsS\", \"http://{host}:{port}/\"] }";
        keys.key(
            "client",
            "The client under test.",
            client::form(),
            Slot::Required(&mut self.client, example),
        );
        let load = Slot::Or(&mut self.load, Load::default());
        keys.key("load", "How many operations run, and when.", load::form(&self.client), load);
        let rules = Slot::Or(&mut self.rules, Vec::new());
        keys.key("faults", "What goes wrong, and when.", faults::form(&self.groups), rules);
        let gate = Slot::Or(&mut self.gate, Criteria::default());
        keys.key("gate", "The limits that decide the verdict.", gate::form(&self.rules, &self.client), gate);
        self.network.keys(keys);
        keys.key(
            "files",
            "Files by name, written to the folder {files}.",
            files(),
            Slot::Or(&mut self.files, Vec::new()),
        );
        let requirement =
            form::table("requirement", "[[requires]]", Requirement::default(), Requirement::keys);
        keys.key(
            "requires",
            "Programs that the scenario needs.",
            form::list(requirement),
            Slot::Or(&mut self.requires, Vec::new()),
        );
        keys.on_read(|top| {
            let kinds =
                top.node("faults").map_or(&[][..], read::items).iter().filter_map(|rule| rule.get("kind"));
            self.rule_origins = self
                .rules
                .iter()
                .zip(kinds)
                .map(|(rule, kind)| (rule.name.clone(), kind.origin.clone()))
                .collect();
            hosts::dialled::check(&self.groups, &self.client)?;
            stacks::check_servers(&self.client, &self.groups)?;
            stacks::check_login(&self.client, &self.groups)?;
            self.check_pins()
        });
    }

    fn check_pins(&self) -> Result<()> {
        let is_batch = self.client.is_batch();
        let is_blind =
            |rule: &&Rule| rule.trigger.pinned.iter().flatten().any(|&(op, _)| op > 0 || !is_batch);
        let help = match is_batch {
            true => {
                "for a `batch` client the whole run is operation 0, so write [0, N] for a host's opportunity N"
            }
            false => "remove `per_host`",
        };
        match self.rules.iter().filter(|_| self.keying() == Keying::Host).find(is_blind) {
            Some(rule) => Err(self
                .rule_origin(rule)
                .problem("`pinned` needs one visible operation at a time on each host")
                .help(help)),
            None => Ok(()),
        }
    }

    /// `root` is a scenario to which a variant and the params have been applied.
    pub(crate) fn read(root: &Node) -> Result<Self> {
        let mut plan = Self::default();
        keys::read(&Table::open(root, "the scenario")?, |keys| plan.keys(keys))?;
        Ok(plan)
    }

    /// A scenario with no params or variants that gives this plan. It leaves out every default.
    pub fn to_json(&self) -> Json {
        keys::write(|keys| self.clone().keys(keys)).into()
    }

    /// Makes of an edited plan the checks that reading makes of a file.
    pub fn check(&self) -> Result<()> {
        Self::read(&Node::from_json(&self.to_json(), &Origin::Nowhere)).map(drop)
    }

    /// A copy with the rules that `faults` lists, which are written as in a scenario.
    pub fn with_written_rules(&self, faults: &Json) -> Result<Self> {
        let rules = faults::form(&self.groups).read(&Node::from_json(faults, &Origin::Nowhere))?;
        let plan = Self { rules, rule_origins: BTreeMap::new(), ..self.clone() };
        if let Some(rule) = plan.rules.iter().find(|rule| link_mtu(rule) > self.link_mtu()) {
            let problem = format!("the fault `{}` needs a network that was set up for it", rule.name);
            return Err(Origin::Nowhere
                .problem(problem)
                .help("start from a scenario that has such a rule, if only with probability = 0"));
        }
        plan.check_pins().map(|()| plan)
    }

    /// Set if a rule drops packets by their size. The network must then carry them one by one, and none larger.
    pub fn link_mtu(&self) -> Option<u16> {
        self.rules.iter().filter_map(link_mtu).max()
    }

    pub fn rule_origin(&self, rule: &Rule) -> &Origin {
        self.rule_origins.get(&rule.name).unwrap_or(&Origin::Nowhere)
    }

    /// In total. A batch client decides for itself.
    pub fn operations(&self) -> Option<u64> {
        (!self.client.is_batch()).then(|| self.load.total.unwrap_or_else(|| self.target_count().max(1000)))
    }

    /// How many operations may be in flight.
    pub fn concurrency(&self) -> u64 {
        let wanted = self.load.concurrency.unwrap_or_else(|| self.load.usual_concurrency(&self.client));
        wanted.min(self.target_count() * self.load.per_host)
    }

    /// What the run is judged by.
    pub fn gate(&self) -> Gate {
        self.gate.for_rules(&self.rules, &self.groups)
    }

    fn target_count(&self) -> u64 {
        let mut targets = self.groups.iter().filter(|group| group.is_target);
        match (targets.next(), targets.next()) {
            (Some(only), None) => only.names.len() as u64,
            _ => self.targets().len() as u64,
        }
    }

    /// The hosts, in the order that numbers them.
    pub fn members(&self) -> Vec<Member<'_>> {
        roster::members(&self.groups)
    }

    /// The same, for the engine. Every operation calls the hosts that the client's command spells out.
    pub fn specs(&self) -> Vec<HostSpec> {
        let shared = match &self.client.kind {
            client::Kind::Exec(command) if self.target_count() > 1 => roster::spelt_out(command),
            _ => HashSet::new(),
        };
        let spec =
            |member: &Member<'_>| HostSpec { is_shared: shared.contains(member.name), ..member.spec() };
        self.members().iter().map(spec).collect()
    }

    /// What answers for the hosts: one server for each group, or with `each` one for each of its hosts.
    pub fn servers(&self) -> impl Iterator<Item = Service<'_>> {
        self.groups.iter().take_while(|group| !group.is_agents()).enumerate().flat_map(|(position, group)| {
            let count = if group.is_each() { group.names.len() } else { 1 };
            (0..count).map(move |nth| Service { group, position, nth })
        })
    }

    pub fn agent_count(&self) -> usize {
        self.groups.iter().filter(|group| group.is_agents()).map(|group| group.names.len()).sum()
    }

    /// Each host's name with the group of its first service, in the same order.
    pub fn hosts(&self) -> impl Iterator<Item = (&str, &Group)> {
        self.members().into_iter().map(|member| (member.name, member.group()))
    }

    /// Of each group whose hosts come from one.
    pub fn inventories(&self) -> impl Iterator<Item = &Inventory> {
        self.groups.iter().filter_map(|group| group.inventory.as_ref())
    }

    /// The numbers of the hosts that get operations.
    pub fn targets(&self) -> Vec<usize> {
        self.hosts().enumerate().filter(|(_, (_, group))| group.is_target).map(|(index, _)| index).collect()
    }

    /// Whether some hosts work for the operations of others. The names under a wildcard do, and dialled destinations.
    pub fn has_backends(&self) -> bool {
        self.groups.iter().any(|group| !group.is_target || group.names.has_wildcard() || group.is_dialled())
            || self.kerberos_wanted_by().is_some()
    }

    /// Set if the hosts are whatever the client dials.
    pub fn dialled(&self) -> Option<&Dialled> {
        match &self.groups.first()?.server {
            Server::Dialled(dialled) => Some(dialled),
            _ => None,
        }
    }

    pub fn has_winrm(&self) -> bool {
        self.groups.iter().any(|group| group.server.is_winrm())
    }

    /// The Kerberos realms of the WinRM hosts. The first is the clients' default.
    pub fn realms(&self) -> Vec<Realm> {
        realms::of(&self.groups)
    }

    /// What shows that the client will use Kerberos. A client may also do so unannounced.
    pub fn kerberos_wanted_by(&self) -> Option<&Origin> {
        if let Some(method) = self.client.stack().and_then(|stack| stack.text("auth")) {
            return (method == Auth::Kerberos.word()).then_some(&self.client.origin);
        }
        let prefers_it =
            |group: &&Group| group.server.winrm().is_some_and(|it| it.usual_auth() == Auth::Kerberos);
        self.groups.iter().find(prefers_it).map(|group| &group.origin)
    }

    /// All that the hosts listen on, with the KDCs'.
    pub fn ports(&self) -> BTreeSet<u16> {
        self.servers().map(|server| server.group.port).chain(self.has_winrm().then_some(KDC_PORT)).collect()
    }

    pub fn keying(&self) -> Keying {
        // The bundled batch adapters wait for us at each operation's start and end, so their operations are visible.
        // The traffic of agents does not follow the operations.
        if self.load.per_host == 1
            && self.agent_count() == 0
            && !matches!(self.client.kind, client::Kind::Batch(_))
        {
            Keying::Operation
        } else {
            Keying::Host
        }
    }

    /// Whether the run needs SSH keys and configuration.
    pub fn uses_ssh(&self) -> bool {
        self.groups.iter().any(|group| group.server.is_ssh())
            || self.client.stack().is_some_and(|stack| stack.info.speaks.contains(&&hosts::SSH))
            || self.commands().any(|command| {
                ["key", "known_hosts", "ssh_config", "sshd_config"].iter().any(|name| command.mentions(name))
            })
    }

    /// The client's command and those of the servers.
    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        let servers = self.groups.iter().filter_map(|group| match &group.server {
            Server::Command(server) => Some(&server.command),
            _ => None,
        });
        self.client.command().into_iter().chain(servers)
    }
}

fn link_mtu(rule: &Rule) -> Option<u16> {
    rule.fault.properties().largest_packet.map(Mtu::link_for)
}

fn files() -> Form<'static, Vec<(String, String)>> {
    form::map("[files]", form::text()).guarded(|node| {
        for entry in Table::open(node, "[files]")?.entries {
            let is_inside =
                Path::new(&entry.key).components().all(|part| matches!(part, Component::Normal(_)));
            if !is_inside || entry.key.is_empty() || entry.key.contains('\0') {
                return Err(entry.origin.problem("a file's name must be relative, with no `..`"));
            }
            if let Value::Table(_) = entry.node.value {
                return Err(entry
                    .origin
                    .problem("expected the file's text")
                    .help("put a name with a dot in quotes: \"client.py\" = '''…'''"));
            }
        }
        Ok(())
    })
}
