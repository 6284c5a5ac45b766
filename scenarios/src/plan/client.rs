//! `[client]`.

use std::time::Duration;

use regex::Regex;

use super::Command;
use super::stacks::{self, Stack};
use crate::keys::form::{self, Form, variant};
use crate::keys::{Keys, Slot};
use crate::syntax::diagnostic::{Origin, Result};
use crate::syntax::read::{self, Table};
use crate::syntax::variants::CLIENT_KINDS;

#[derive(Clone, Debug, Default)]
pub struct Client {
    pub kind: Kind,
    pub timeout: Option<Duration>,
    pub workers: Option<u64>,
    pub env: Vec<(String, String)>,
    /// The user's own classes of failure, which are tried first.
    pub classes: Vec<(String, Regex)>,
    /// Classes of "succeeded, with this warning".
    pub warnings: Vec<(String, Regex)>,
    /// What an `exec` client must print for its success to count.
    pub expect_output: Option<Regex>,
    /// The files, folders and patterns where a `batch` client writes JUnit XML.
    pub junit: Vec<String>,
    /// The key `show_output`.
    pub is_heard: bool,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Exec(Command),
    Worker(Command),
    Batch(Command),
    Stack(Stack),
}

impl Default for Kind {
    fn default() -> Self {
        Self::Exec(Command::default())
    }
}

impl Client {
    /// For one operation, or for the whole of a batch.
    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(if self.is_batch() { 3600 } else { 30 }))
    }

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
            Kind::Stack(stack) => stack.info.launch.style() == stacks::Style::Batch,
            _ => false,
        }
    }

    /// Whether its operations are the tests of a suite, each of which may use any host.
    pub fn is_suite(&self) -> bool {
        !self.junit.is_empty()
            || self.stack().is_some_and(|stack| matches!(stack.info.launch, stacks::Launch::Pytest(_)))
    }

    /// Whether a process outside the harness lives from one operation to the next.
    pub fn is_long_lived(&self) -> bool {
        match &self.kind {
            Kind::Exec(_) => false,
            Kind::Stack(stack) => {
                matches!(stack.info.launch.style(), stacks::Style::Worker | stacks::Style::Batch)
            }
            Kind::Worker(_) | Kind::Batch(_) => true,
        }
    }

    /// Whether what it prints is passed on to the user.
    pub fn shows_output(&self) -> bool {
        self.is_heard || self.stack().is_some_and(|stack| stack.flag("show_output") == Some(true))
    }

    pub fn hide_output(&mut self) {
        self.is_heard = false;
        if let Kind::Stack(stack) = &mut self.kind {
            stack.options.remove("show_output");
        }
    }

    pub fn is_built_in(&self) -> bool {
        matches!(&self.kind, Kind::Stack(stack) if stack.info.launch.style() == stacks::Style::BuiltIn)
    }
}

pub(super) fn form() -> Form<'static, Client> {
    form::table("client", "[client]", Client::default(), declare)
}

fn declare(client: &mut Client, keys: &mut Keys<'_>) {
    keys.on_read(|table| {
        let entry = table.one_of(&CLIENT_KINDS)?.ok_or_else(|| {
            let problem = table.origin.problem("[client] needs one of `exec`, `worker`, `batch` and `stack`");
            problem.help("for example: stack = \"hyper\"")
        })?;
        client.origin = entry.node.origin.clone();
        Ok(())
    });
    let kind = &mut client.kind;
    keys.alternative("exec", "One process for each operation.", variant!(Command::form(), Kind::Exec), kind);
    let about = "A long-lived process that reads operations and writes results.";
    keys.alternative("worker", about, variant!(Command::form(), Kind::Worker), kind);
    keys.alternative(
        "batch",
        "One process for the whole fleet.",
        variant!(Command::form(), Kind::Batch),
        kind,
    );
    let about = "A bundled adapter for a real library or tool.";
    keys.alternative("stack", about, variant!(stacks::form(), Kind::Stack), kind);
    keys.on_read(|table| check_kind(kind, table));
    stacks::declare_options(if let Kind::Stack(stack) = kind { Some(stack) } else { None }, keys);

    let about = "When an operation is killed and classed as hung.";
    keys.key("timeout", about, form::positive_duration(), Slot::Optional(&mut client.timeout));
    let about = "How many worker processes share the concurrency.";
    keys.key("workers", about, form::count(1..=10_000), Slot::Optional(&mut client.workers));
    keys.key("env", "More variables.", form::environment(), Slot::Or(&mut client.env, Vec::new()));
    let about = "Your own classes of failure, each with a pattern for the error.";
    keys.key("classes", about, patterns(), Slot::Or(&mut client.classes, Vec::new()));
    let about = "Classes of warnings that come with a success, each with a pattern.";
    keys.key("warnings", about, patterns(), Slot::Or(&mut client.warnings, Vec::new()));
    let about = "A pattern that an exec client must print.";
    keys.key("expect_output", about, form::pattern(), Slot::Optional(&mut client.expect_output));
    let about = "The files, folders or patterns where a batch client writes JUnit XML.";
    keys.key("junit", about, form::list(form::text()), Slot::Or(&mut client.junit, Vec::new()));
    let about = "Passes on what an exec or batch client, or a test suite, prints.";
    keys.key("show_output", about, form::flag(), Slot::Or(&mut client.is_heard, false));
    keys.on_read(|table| match client.is_batch() || matches!(client.kind, Kind::Exec(_)) {
        true => Ok(()),
        false => table.forbid(&["show_output"], "is for an `exec` or `batch` client, or a test suite"),
    });
}

fn patterns() -> Form<'static, Vec<(String, Regex)>> {
    form::map("a table of patterns", form::pattern())
        .checked(|patterns, node| patterns.iter().try_for_each(|(name, _)| read::label(name, &node.origin)))
}

fn check_kind(kind: &Kind, table: &Table<'_>) -> Result<()> {
    if !matches!(kind, Kind::Stack(_)) {
        table.forbid(&["options"], "is for a `stack`")?;
    }
    if matches!(kind, Kind::Exec(_) | Kind::Batch(_)) {
        table.forbid(&["workers"], "is for a `worker` or a `stack`")?;
    }
    if !matches!(kind, Kind::Exec(_)) {
        table.forbid(&["expect_output"], "is for an `exec` client")?;
    }
    if !matches!(kind, Kind::Batch(_)) {
        table.forbid(&["junit"], "is for a `batch` client, which runs the whole suite once")?;
    }
    if let Kind::Worker(command) | Kind::Batch(command) = kind
        && let Some(name) = ["host", "address", "op"].into_iter().find(|name| command.mentions(name))
    {
        let help = "a worker reads each operation from standard input and a batch gets {inventory}; `exec` starts a process for each";
        return Err(command
            .origin
            .problem(format!("this process serves many operations, so `{{{name}}}` has no value"))
            .help(help));
    }
    Ok(())
}
