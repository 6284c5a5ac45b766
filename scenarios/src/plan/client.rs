//! `[client]`.

use std::time::Duration;

use regex::Regex;

use super::Command;
use super::stacks::{self, Stack};
use crate::diagnostic::{Origin, Result};
use crate::read::{self, Table};
use crate::tree::Node;

pub(crate) const KINDS: [&str; 4] = ["exec", "worker", "batch", "stack"];
const KEYS: [&str; 7] = ["options", "timeout", "workers", "env", "classes", "warnings", "expect_output"];

#[derive(Clone, Debug)]
pub struct Client {
    pub kind: Kind,
    /// For one operation, or for the whole of a batch.
    pub timeout: Duration,
    pub workers: Option<u64>,
    pub env: Vec<(String, String)>,
    /// The user's own classes of failure, which are tried first.
    pub classes: Vec<(String, Regex)>,
    /// Classes of "succeeded, with this warning".
    pub warnings: Vec<(String, Regex)>,
    /// What an `exec` client must print for its success to count.
    pub expect_output: Option<Regex>,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Exec(Command),
    Worker(Command),
    Batch(Command),
    Stack(Stack),
}

impl Client {
    pub fn command(&self) -> Option<&Command> {
        match &self.kind {
            Kind::Exec(command) | Kind::Worker(command) | Kind::Batch(command) => Some(command),
            Kind::Stack(_) => None,
        }
    }

    pub fn stack(&self) -> Option<&Stack> {
        match &self.kind {
            Kind::Stack(stack) => Some(stack),
            _ => None,
        }
    }

    pub fn is_batch(&self) -> bool {
        match &self.kind {
            Kind::Batch(_) => true,
            Kind::Stack(stack) => stack.info.style == stacks::Style::Batch,
            _ => false,
        }
    }

    /// Whether a process outside the harness lives from one operation to the next.
    pub fn is_long_lived(&self) -> bool {
        match &self.kind {
            Kind::Exec(_) => false,
            Kind::Stack(stack) => matches!(stack.info.style, stacks::Style::Worker | stacks::Style::Batch),
            Kind::Worker(_) | Kind::Batch(_) => true,
        }
    }

    pub fn is_built_in(&self) -> bool {
        matches!(&self.kind, Kind::Stack(stack) if stack.info.style == stacks::Style::BuiltIn)
    }
}

pub(super) fn read(node: &Node) -> Result<Client> {
    let table = Table::with_keys(node, "[client]", &[&KINDS[..], &KEYS].concat())?;
    let Some(entry) = table.one_of(&KINDS)? else {
        return Err(node
            .origin
            .problem("[client] needs one of `exec`, `worker`, `batch` and `stack`")
            .help("for example: stack = \"hyper\""));
    };
    let kind = match entry.key.as_str() {
        "exec" => Kind::Exec(Command::read(&entry.node)?),
        "worker" => Kind::Worker(Command::read(&entry.node)?),
        "batch" => Kind::Batch(Command::read(&entry.node)?),
        _ => Kind::Stack(stacks::read(&entry.node, table.node("options"))?),
    };
    match &kind {
        Kind::Stack(_) => {}
        _ => table.forbid(&["options"], "is for a `stack`")?,
    }
    match &kind {
        Kind::Exec(_) | Kind::Batch(_) => table.forbid(&["workers"], "is for a `worker` or a `stack`")?,
        _ => {}
    }
    if !matches!(kind, Kind::Exec(_)) {
        table.forbid(&["expect_output"], "is for an `exec` client")?;
    }
    if let Kind::Worker(command) | Kind::Batch(command) = &kind
        && let Some(name) = ["host", "address", "op"].into_iter().find(|name| command.mentions(name))
    {
        let help = "a worker reads each operation from standard input and a batch gets {inventory}; `exec` starts a process for each";
        return Err(command
            .origin
            .problem(format!("this process serves many operations, so `{{{name}}}` has no value"))
            .help(help));
    }
    let patterns = |key| {
        let patterns = table.get(key, read::map("a table of patterns", read::pattern))?.unwrap_or_default();
        patterns
            .into_iter()
            .map(|(name, pattern)| Ok((read::label(&name, table.origin_of(key))?, pattern)))
            .collect::<Result<_>>()
    };
    let mut client = Client {
        kind,
        timeout: Duration::from_secs(30),
        workers: table.get("workers", read::count(1..=10_000))?,
        env: table.get("env", read::environment)?.unwrap_or_default(),
        classes: patterns("classes")?,
        warnings: patterns("warnings")?,
        expect_output: table.get("expect_output", read::pattern)?,
        origin: entry.node.origin.clone(),
    };
    let usual = if client.is_batch() { Duration::from_secs(3600) } else { client.timeout };
    client.timeout = table.get("timeout", read::positive_duration)?.unwrap_or(usual);
    Ok(client)
}
