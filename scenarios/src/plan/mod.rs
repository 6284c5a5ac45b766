//! One variant, checked and ready to run.

pub mod capabilities;
pub mod client;
mod faults;
mod gate;
pub mod hosts;
pub mod load;
pub mod network;

pub mod shell;
pub(crate) mod slips;
pub mod stacks;
mod trigger;

use std::path::{Component, Path};

use flakeline_faults::engine::Keying;
use flakeline_faults::rule::Rule;
use flakeline_reports::gate::Gate;

use self::client::Client;
pub(crate) use self::client::KINDS as CLIENT_KINDS;
pub(crate) use self::faults::kinds as fault_kinds;
pub(crate) use self::hosts::SERVERS as SERVER_KINDS;
use self::hosts::{Group, Server};
use self::load::Load;
use self::network::Network;
pub use self::trigger::KEYS as TRIGGER_KEYS;
use crate::diagnostic::{Diagnostic, Origin, Result, nearest};
use crate::read::{self, Table};
use crate::template;
use crate::tree::{Node, Value};

pub(crate) const SECTIONS: [&str; 9] =
    ["hosts", "client", "load", "faults", "gate", "resolver", "kernel", "files", "requires"];

#[derive(Clone, Debug)]
pub struct Plan {
    pub groups: Vec<Group>,
    pub client: Client,
    pub load: Load,
    pub rules: Vec<Rule>,
    /// Where each rule was written.
    pub rule_origins: Vec<Origin>,
    pub gate: Gate,
    pub gate_origin: Origin,
    /// Where each of the gate's limits was written.
    pub limit_origins: Vec<Origin>,
    pub network: Network,
    /// Names and contents of the files that `{files}` holds.
    pub files: Vec<(String, String)>,
    pub requires: Vec<Requirement>,
}

/// A program that the scenario needs, and the command that installs it.
#[derive(Clone, Debug)]
pub struct Requirement {
    pub program: String,
    pub install: String,
    pub origin: Origin,
}

impl Requirement {
    fn read(node: &Node) -> Result<Self> {
        let table = Table::with_keys(node, "[[requires]]", &["program", "install"])?;
        Ok(Self {
            program: table.need("program", "\"nginx\"", read::text)?,
            install: table.need("install", "\"sudo apt-get install nginx\"", read::text)?,
            origin: table.origin_of("program").clone(),
        })
    }
}

/// A program and its arguments. No shell sees them.
#[derive(Clone, Debug)]
pub struct Command {
    pub words: Vec<String>,
    pub origin: Origin,
}

impl Command {
    fn read(node: &Node) -> Result<Self> {
        let example = "write a list of words: [\"curl\", \"-fsS\", \"http://{host}:{port}/\"]";
        let Value::Array(items) = &node.value else {
            return Err(node
                .origin
                .problem("a command is a list of words, because no shell splits it")
                .help(example));
        };
        let program = items.first().filter(|item| item.scalar().is_some_and(|word| !word.is_empty()));
        let program =
            program.ok_or_else(|| node.origin.problem("the command names no program").help(example))?;
        Ok(Self { words: read::list(read::text)(node)?, origin: program.origin.clone() })
    }

    pub fn mentions(&self, placeholder: &str) -> bool {
        self.words.iter().any(|word| template::names(word).any(|name| name == placeholder))
    }
}

impl Plan {
    pub(crate) fn read(top: &Table<'_>) -> Result<Self> {
        let empty = Node { value: Value::Table(Vec::new()), origin: Origin::Nowhere };
        let section = |key| top.node(key).unwrap_or(&empty);
        let groups = top.need(
            "hosts",
            "[{ name = \"web-{n}.fleet.test\", count = 200, serve = \"http\" }]",
            hosts::read,
        )?;
        let client =
            top.need("client", "{ exec = [\"curl\", \"-fsS\", \"http://{host}:{port}/\"] }", client::read)?;
        let load = load::read(section("load"), &groups, &client)?;
        let (rules, rule_origins): (Vec<_>, _) =
            top.get("faults", |node| faults::read(node, &groups))?.unwrap_or_default().into_iter().unzip();
        let (gate, limit_origins) = gate::read(section("gate"), &rules, &client)?;
        let plan = Self {
            gate,
            limit_origins,
            gate_origin: section("gate").origin.clone(),
            network: network::read(top.node("resolver"), top.node("kernel"))?,
            files: read_files(section("files"))?,
            requires: top.get("requires", read::list(Requirement::read))?.unwrap_or_default(),
            groups,
            client,
            load,
            rules,
            rule_origins,
        };
        stacks::check_servers(&plan)?;
        if let Some((_, origin)) =
            plan.rules.iter().zip(&plan.rule_origins).find(|(rule, _)| rule.trigger.pinned.is_some())
            && plan.keying() == Keying::Host
        {
            return Err(origin
                .problem("`pinned` needs one visible operation at a time on each host")
                .help("remove `per_host`, or use a client that is no `batch`"));
        }
        Ok(plan)
    }

    /// Each host's name with its group, in the order that numbers them.
    pub fn hosts(&self) -> impl Iterator<Item = (&str, &Group)> {
        self.groups.iter().flat_map(|group| group.names.iter().map(move |name| (name.as_str(), group)))
    }

    /// The numbers of the hosts that get operations.
    pub fn targets(&self) -> Vec<usize> {
        self.hosts().enumerate().filter(|(_, (_, group))| group.is_target).map(|(index, _)| index).collect()
    }

    pub fn keying(&self) -> Keying {
        // The bundled batch adapters wait for us at each operation's start and end, so their operations are visible.
        if self.load.per_host == 1 && !matches!(self.client.kind, client::Kind::Batch(_)) {
            Keying::Operation
        } else {
            Keying::Host
        }
    }

    /// Whether the run needs SSH keys and configuration.
    pub fn uses_ssh(&self) -> bool {
        self.groups.iter().any(|group| group.server.kind() == "ssh")
            || self.client.stack().is_some_and(|stack| stack.info.speaks.contains(&"ssh"))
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

    pub(crate) fn warnings(&self, params: &[&str]) -> Vec<Diagnostic> {
        let known = [params, &template::RUN_TIME].concat();
        let mut warnings = Vec::new();
        for command in self.commands() {
            for name in command
                .words
                .iter()
                .flat_map(|word| template::names(word))
                .filter(|name| name.len() > 2 && !known.contains(name))
            {
                warnings.extend(nearest(name, &known).map(|meant| {
                    command
                        .origin
                        .problem(format!("`{{{name}}}` is no placeholder, so it stays as it is"))
                        .help(format!("did you mean `{{{meant}}}`?"))
                }));
            }
        }
        warnings
    }
}

fn read_files(node: &Node) -> Result<Vec<(String, String)>> {
    for entry in Table::open(node, "[files]")?.entries {
        let is_inside = Path::new(&entry.key).components().all(|part| matches!(part, Component::Normal(_)));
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
    read::map("[files]", read::text)(node)
}
