//! `[[agents]]`: long-lived copies of a client. They are kept as groups, since they get operations as hosts do.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use flakeline_faults::address::{self, Family, TOWARDS_AGENTS};

use super::{Group, Process, Server, USUAL_TTL, names};
use crate::keys::form::{self, Form};
use crate::keys::{Keys, Slot};
use crate::plan::{self, Command};
use crate::syntax::diagnostic::Result;

/// Each takes a network namespace and a dozen descriptors.
const MOST_AGENTS: usize = 1000;

/// What a group of agents has besides its [`Process`].
#[derive(Clone, Debug, Default)]
pub struct Agents {
    /// Names and contents of the files that each agent's `{dir}` starts with.
    pub files: Vec<(String, String)>,
    /// Whether the load waits until they are ready. Otherwise they start with it.
    pub is_awaited: bool,
    /// How long after its end an agent is started again.
    pub restart: Option<Duration>,
    /// How many agents the groups above have.
    first: usize,
}

impl Group {
    /// The address of an agent of the group, counted from 0.
    pub fn agent_address(&self, nth: usize) -> Option<IpAddr> {
        let first = self.agents.as_ref()?.first;
        Some(self.names.address(nth).unwrap_or_else(|| address::of_agent(first + nth).into()))
    }

    fn agent_keys(&mut self, keys: &mut Keys<'_>) {
        let (Server::Command(process), Some(agents)) = (&mut self.server, &mut self.agents) else { return };
        self.names.keys_with_usual("agent-{n}.fleet.test", keys);
        let command = Slot::Required(&mut process.command, "[\"./agent\", \"--id\", \"{host}\"]");
        keys.key("command", "The agent. It must stay in the foreground.", Command::form(), command);
        let env = Slot::Or(&mut process.env, Vec::new());
        keys.key("env", "More variables for the agent.", form::environment(), env);
        let files = Slot::Or(&mut agents.files, Vec::new());
        keys.key("files", "Files by name, written to each agent's {dir}.", plan::files(), files);
        let about = "False to start the agents with the load, which otherwise waits until they are ready.";
        keys.key("wait", about, form::flag(), Slot::Or(&mut agents.is_awaited, true));
        let about = "A pattern that an agent prints once it is ready. Without it, one that has connected is.";
        keys.key("ready_log", about, form::pattern(), Slot::Optional(&mut process.ready.log));
        let timeout = Slot::Or(&mut process.ready.timeout, Duration::from_secs(30));
        keys.key(
            "ready_timeout",
            "How long the agents may take to start.",
            form::positive_duration(),
            timeout,
        );
        let about = "How long after its end an agent is started again. Never by default.";
        keys.key("restart", about, form::positive_duration(), Slot::Optional(&mut agents.restart));
        let about =
            "False if the agents get no operations of their own, and each operation measures them all.";
        keys.key("target", about, form::flag(), Slot::Or(&mut self.is_target, true));
        keys.on_read(|table| {
            self.origin = table.origin.clone();
            if !agents.is_awaited {
                table.forbid(&["ready_log", "ready_timeout"], "has no effect with wait = false")?;
            }
            let Some(name) = self.names.iter().find(|name| name.contains('*') || !names::is_dns_name(name))
            else {
                return Ok(());
            };
            let key = if table.node("names").is_some() { "names" } else { "name" };
            let problem = table.origin_of(key).problem(format!("an agent cannot be called `{name}`"));
            Err(problem
                .help("give it a host name, such as \"agent-{n}.fleet.test\", and any address in `address`"))
        });
    }
}

pub(in crate::plan) fn form() -> Form<'static, Vec<Group>> {
    let group = || {
        let blank = Group {
            addresses: vec![Family::Ipv4],
            ttl: USUAL_TTL,
            server: Server::Command(Process::default()),
            agents: Some(Agents::default()),
            ..Group::default()
        };
        form::table("agent", "[[agents]]", blank, Group::agent_keys)
    };
    let read = move |node: &_| {
        let (mut groups, mut total) = (Vec::new(), 0);
        for item in crate::syntax::read::items(node) {
            let mut group = group().read(item)?;
            group.agents.iter_mut().for_each(|agents| agents.first = total);
            total += group.names.len();
            if total > MOST_AGENTS {
                let problem = group.origin.problem(format!("a scenario has at most {MOST_AGENTS} agents"));
                return Err(problem.help("lower a `count`"));
            }
            groups.push(group);
        }
        Ok(groups)
    };
    Form::new(form::list(group()).shape(), read, move |groups| form::list(group()).write(groups))
}

/// An agent shares its name and its address with nothing.
pub(in crate::plan) fn check(hosts: &[Group], agents: &[Group]) -> Result<()> {
    if agents.is_empty() {
        return Ok(());
    }
    if let Some(dialled) = hosts.iter().find(|group| group.is_dialled()) {
        let problem = dialled.origin.problem("agents can reach only hosts that the scenario names");
        return Err(problem.help("replace `dialled` with a [[hosts]] table for each server"));
    }
    let (mut names, mut owners) = (HashMap::new(), HashMap::new());
    for group in hosts {
        for (nth, name) in group.names.iter().enumerate() {
            names.insert(name, "a host");
            owners.extend(group.names.address(nth).map(|address| (address, name)));
        }
    }
    for group in agents {
        for (nth, name) in group.names.iter().enumerate() {
            if let Some(other) = names.insert(name, "another agent") {
                let problem = group.origin.problem(format!("the agent `{name}` has the name of {other}"));
                return Err(problem.help("give each a name of its own"));
            }
            let Some(address) = group.agent_address(nth) else { continue };
            let why = match owners.insert(address, name) {
                Some(other) => format!("`{other}` is there"),
                None if address.is_ipv6() => "Flakeline derives its IPv6 address from an IPv4 one".to_owned(),
                None if address.is_loopback() => "no packet can leave a machine from there".to_owned(),
                None if address == TOWARDS_AGENTS => "Flakeline uses that address itself".to_owned(),
                None => continue,
            };
            let problem = group.origin.problem(format!("the agent `{name}` cannot be at {address}: {why}"));
            return Err(problem.help("give the agents another `address`, such as \"10.40.0.{n}\""));
        }
    }
    Ok(())
}
