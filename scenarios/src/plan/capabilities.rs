//! What a mode can do, and so what a plan cannot have in it. A fault that cannot be produced truly is refused, not imitated.

use flakeline_faults::address::Family;
use flakeline_faults::engine::Keying;
use flakeline_faults::kinds::Needs;
use flakeline_faults::rule::Rule;
use flakeline_faults::wildcard;
use flakeline_reports::gate::Witness;

use super::Plan;
use super::client::Kind;
use crate::diagnostic::Diagnostic;

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// As a message names the mode.
    pub name: &'static str,
    /// It can forge, drop and capture packets.
    pub packets: bool,
    /// It can leave a connection or an attempt unanswered.
    pub silences: bool,
    /// Each host has its own name, addresses and port. Otherwise each takes a listener of its own on 127.0.0.1.
    pub own_addresses: bool,
    /// It sees each look-up and connection attempt of any client.
    pub sees_attempts: bool,
    /// The network devices, the kernel's settings and the mounts are the run's own.
    pub private_system: bool,
    /// It sees a connection to any address and port, and can hold it up while it finds out what is there.
    pub any_destination: bool,
    /// It works through a library in each client, which a static program does not load.
    pub preloads: bool,
}

impl Capabilities {
    /// Of listeners on the machine's own loopback.
    pub const PLAIN_PORTS: Self = Self {
        name: "portable mode",
        packets: false,
        silences: false,
        own_addresses: false,
        sees_attempts: false,
        private_system: false,
        any_destination: false,
        preloads: false,
    };

    /// The mode's column in the table of `doctor` and the manual, each cell with the heading of its row.
    pub fn summary(&self) -> Vec<(&'static str, &'static str)> {
        let or = |is_able, otherwise| if is_able { "yes" } else { otherwise };
        vec![
            ("Runs without namespaces", or(!self.private_system, "no")),
            ("Real names, addresses and ports", or(self.own_addresses, "no")),
            ("Inventories and back ends", or(self.own_addresses, "no")),
            ("Wrapping a command", or(self.any_destination, "no")),
            ("Refusals of single attempts", or(self.sees_attempts, "built-in client")),
            ("DNS faults and strays", or(self.sees_attempts, "built-in client")),
            ("Black holes and silent drops", or(self.silences, "no")),
            ("Packet loss, MTU and captures", or(self.packets, "no")),
            ("Resolver settings", or(self.sees_attempts, "no")),
            ("Kernel settings and agents", or(self.private_system, "no")),
            ("Static, Go and musl clients", or(!self.preloads, "no")),
            ("Confines all traffic", or(self.private_system, "no")),
        ]
    }

    /// The built-in client tells the harness of each look-up and connection attempt itself.
    pub fn sees_attempts_of(&self, plan: &Plan) -> bool {
        self.sees_attempts || plan.client.is_built_in()
    }

    /// The first thing in `plan` that the mode cannot give.
    pub fn obstacle(&self, plan: &Plan) -> Option<Diagnostic> {
        let mode = self.name;
        if let Some(inventory) = plan.inventories().next().filter(|_| !self.own_addresses) {
            let problem = format!("{mode} cannot keep a client from the real hosts of an `inventory`");
            return Some(inventory.origin.problem(problem));
        }
        if let Some(agents) = plan.groups.iter().find(|group| group.is_agents() && !self.private_system) {
            return Some(
                agents.origin.problem(format!("{mode} cannot give each agent an address of its own")),
            );
        }
        if let Some(group) = plan.groups.iter().find(|group| group.is_dialled() && !self.any_destination) {
            return Some(group.origin.problem(format!("{mode} cannot see what a command dials")));
        }
        if let Some(origin) = plan.kerberos_wanted_by().filter(|_| !self.own_addresses) {
            let problem =
                format!("in {mode} names do not resolve, so a Kerberos client could not find its KDC");
            return Some(origin.problem(problem));
        }
        let rules = plan.rules.iter().find_map(|rule| {
            let named = if rule.name == rule.fault.kind() {
                String::new()
            } else {
                format!(" ({})", rule.fault.kind())
            };
            Some(plan.rule_origin(rule).problem(format!(
                "{mode} cannot produce the fault `{}`{named}: {}",
                rule.name,
                self.why_not(rule, plan)?
            )))
        });
        let addresses = || {
            let group = plan.groups.iter().find(|group| group.addresses != [Family::Ipv4])?;
            Some(
                group
                    .origin
                    .problem(format!("in {mode} every host is at 127.0.0.1, so it cannot have `addresses`")),
            )
        };
        let network = || {
            Some(
                plan.network
                    .origin()?
                    .problem(format!("{mode} cannot change the machine's resolver or kernel settings")),
            )
        };
        let kernel = || {
            Some(
                plan.network
                    .kernel_origin()?
                    .problem(format!("{mode} cannot change the machine's kernel settings")),
            )
        };
        let backends = || {
            let group = plan.groups.iter().find(|group| !group.is_target)?;
            Some(group.origin.problem(format!(
                "in {mode} names do not resolve, so another server could not find these hosts"
            )))
        };
        let port = || {
            match &plan.client.kind {
        Kind::Exec(command) if command.mentions("host") && !command.mentions("port") => {
            Some(command.origin.problem(format!("in {mode} hosts differ only by port, and the command has no {{port}}; write {{host}}:{{port}}")))
        }
        _ => None,
    }
        };
        let blind_gate = || {
            let limit = plan
                .gate
                .limits
                .iter()
                .find(|limit| limit.witness() == Witness::Network && !self.sees_attempts_of(plan))?;
            Some(plan.gate.origin.problem(format!(
                "{mode} cannot see this client's look-ups and strays, so it cannot judge {}",
                limit.key()
            )))
        };
        let shared_address = |problem: Option<Diagnostic>| problem.filter(|_| !self.own_addresses);
        (rules.or_else(blind_gate).or_else(|| shared_address(addresses().or_else(|| self.own_names(plan)))))
            .or_else(|| network().filter(|_| !self.sees_attempts))
            .or_else(|| kernel().filter(|_| !self.private_system))
            .or_else(|| shared_address(backends().or_else(port)))
    }

    /// The first host that a listener on 127.0.0.1 cannot stand for.
    fn own_names(&self, plan: &Plan) -> Option<Diagnostic> {
        plan.members().iter().find_map(|member| {
            let name = member.name;
            let why = match member.address() {
                Some(address) => format!("every host is at 127.0.0.1 on a port that the kernel picks, so `{name}` cannot have the address {address}"),
                None if wildcard::suffix(name).is_some() => format!("names do not resolve, so `{name}` cannot gain hosts"),
                None if member.services.len() > 1 => format!("a host is one port, so `{name}` cannot have several"),
                None => return None,
            };
            Some(member.group().origin.problem(format!("in {} {why}", self.name)))
        })
    }

    fn why_not(&self, rule: &Rule, plan: &Plan) -> Option<&'static str> {
        let (trigger, needs) = (&rule.trigger, rule.fault.properties().needs);
        match needs {
            Needs::Packets if !self.packets => Some("it works on packets"),
            Needs::Silence if !self.silences => Some("it works on packets"),
            _ if !self.own_addresses && (needs == Needs::SecondAddress || trigger.address.is_some()) => {
                Some("a host has only one address there")
            }
            _ if self.sees_attempts_of(plan) => None,
            Needs::Resolver | Needs::SecondAddress => {
                Some("only the built-in client asks the fleet's DNS server there")
            }
            Needs::Refusal if trigger.first.is_some() || trigger.nth.is_some() || trigger.watches_load() => {
                Some("a refusal closes the host's listener there, so single attempts cannot be told apart")
            }
            Needs::Refusal if !trigger.is_certain() && plan.keying() == Keying::Host => Some(
                "a refusal closes the host's listener there for one operation, and this client's operations cannot be told apart",
            ),
            Needs::Packets | Needs::Silence | Needs::Refusal | Needs::Host(_) | Needs::Nothing => None,
        }
    }
}
