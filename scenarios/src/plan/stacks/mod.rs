//! The bundled stacks: how each is launched, what it needs, and its options.

mod ansible;
mod curl;
mod databases;
mod grpc;
mod http;
mod java;
mod pytest;
mod remote;

use std::time::Duration;

use serde_json::{Map, Value as Json};

use super::client::Client;
use super::hosts::{Auth, Group, Protocol, Server};
use crate::keys::form::{self, Form};
use crate::keys::{self, Key, Keys, Slot};
use crate::syntax::diagnostic::Result;
use crate::syntax::tree::Node;

pub const STACKS: &[&Info] = &[
    &http::HYPER,
    &http::REQUESTS,
    &http::HTTPX,
    &http::AIOHTTP,
    &http::NODE,
    &http::GO,
    &java::JDK,
    &java::APACHE,
    &http::RUBY,
    &grpc::GRPCIO,
    &curl::CURL,
    &databases::REDIS_PY,
    &databases::PSYCOPG,
    &ansible::ANSIBLE,
    &remote::OPENSSH,
    &remote::PARAMIKO,
    &remote::PYWINRM,
    &remote::PYPSRP,
    &remote::SALT_SSH,
    &pytest::PYTEST,
];

/// Embeds a file of the folder `adapters`.
macro_rules! adapter {
    ($name:literal) => {
        $crate::plan::stacks::Adapter {
            name: $name,
            text: include_str!(concat!("../../../adapters/", $name)),
        }
    };
}
use adapter;

/// What the Python adapters import.
pub const PYTHON_LIBRARY: [Adapter; 6] = [
    adapter!("flakeline_batch.py"),
    adapter!("flakeline_http.py"),
    adapter!("flakeline_inventory.py"),
    adapter!("flakeline_only.py"),
    adapter!("flakeline_windows.py"),
    adapter!("flakeline_worker.py"),
];

#[derive(Debug)]
pub struct Info {
    pub name: &'static str,
    pub launch: Launch,
    /// The simulated hosts that it can talk to, the usual one first.
    pub speaks: &'static [&'static Protocol],
    /// For a stack that no simulated host can serve: a scenario whose hosts run a real server for it.
    pub server: Option<&'static str>,
    /// What must be installed, given its options and the hosts.
    pub needs: fn(&Stack, &[Group]) -> Vec<Need>,
    /// In groups, so that stacks can share them.
    options: &'static [Options],
}

impl PartialEq for Info {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Launch {
    /// Runs inside the harness.
    BuiltIn,
    PythonWorker(Adapter),
    PythonBatch(Adapter),
    /// A worker in another interpreted language. The option `program` replaces `program`.
    ScriptWorker {
        program: &'static str,
        adapter: Adapter,
    },
    CompiledWorker(Build),
    /// A process for each operation. The option `program` replaces `program`.
    Program {
        program: &'static str,
        version_flag: &'static str,
        arguments: fn(&Stack, &Target<'_>) -> Vec<String>,
    },
    /// `ansible-playbook`, with this callback plugin.
    Ansible(Adapter),
    /// `pytest`, with this plugin.
    Pytest(Adapter),
}

impl Launch {
    pub fn style(self) -> Style {
        match self {
            Self::BuiltIn => Style::BuiltIn,
            Self::Program { .. } => Style::Exec,
            Self::PythonWorker(_) | Self::ScriptWorker { .. } | Self::CompiledWorker(_) => Style::Worker,
            Self::PythonBatch(_) | Self::Ansible(_) | Self::Pytest(_) => Style::Batch,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    BuiltIn,
    Exec,
    Worker,
    Batch,
}

#[derive(Clone, Copy, Debug)]
pub struct Adapter {
    pub name: &'static str,
    pub text: &'static str,
}

/// How an adapter is compiled and run. The option `program` replaces `program`.
#[derive(Clone, Copy, Debug)]
pub struct Build {
    pub program: &'static str,
    /// It makes `program` say which release it is.
    pub version_flag: &'static str,
    pub sources: &'static [Adapter],
    /// The arguments for `program`, in the folder of the sources.
    pub compile: fn(&Stack) -> Vec<String>,
    /// The worker's command line, given `program` and that folder.
    pub run: fn(&Stack, &str, &str) -> Vec<String>,
}

/// What a program is aimed at.
pub struct Target<'a> {
    pub server: &'a Server,
    /// The arguments that let `ssh` log in.
    pub ssh_login: &'a [String],
}

#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// A program, and the command that installs it.
    Program(&'static str, &'static str),
    /// A file, and the command that installs it.
    File(&'static str, &'static str),
    /// A Python module, and its package.
    Module(&'static str, &'static str),
}

#[derive(Clone, Copy, Debug)]
enum Type {
    Text,
    /// Of a URL.
    Path,
    Flag,
    Count,
    /// Handed to the adapter in seconds.
    Duration,
    /// The same, or null for "forever".
    Lifetime,
    Choice(&'static [&'static str]),
    Words,
    /// Handed on as written.
    Table,
}

type Options = &'static [(&'static str, Type)];

const PYTHON: Options = &[("python", Type::Text)];
/// The tasks or tests to run.
const ONLY: (&str, Type) = ("only", Type::Words);
const CLIENT: Options = &[("timeout", Type::Duration), ("retries", Type::Count), ("pool", Type::Flag)];
const CONNECT: Options = &[("connect_timeout", Type::Duration)];
const POOL_IDLE: Options = &[("pool_idle", Type::Duration)];
const PROGRAM: Options = &[("program", Type::Text)];
const KEEPALIVE: Options = &[("keepalive", Type::Duration)];

#[derive(Clone, Debug)]
pub struct Stack {
    pub info: &'static Info,
    /// Only those that the scenario sets: the rest stay at the library's own defaults.
    pub options: Map<String, Json>,
}

impl Stack {
    /// Whether it can be told to run only some of its tasks or tests.
    pub fn can_select(&self) -> bool {
        self.info.options.concat().iter().any(|(name, _)| *name == ONLY.0)
    }

    pub fn select(&mut self, tasks: Vec<String>) {
        self.options.insert(ONLY.0.to_owned(), tasks.into());
    }

    pub fn selected(&self) -> impl Iterator<Item = &str> {
        self.words(ONLY.0)
    }

    pub fn text(&self, option: &str) -> Option<&str> {
        self.options.get(option)?.as_str()
    }

    pub fn flag(&self, option: &str) -> Option<bool> {
        self.options.get(option)?.as_bool()
    }

    pub fn count(&self, option: &str) -> Option<u64> {
        self.options.get(option)?.as_u64()
    }

    pub fn duration(&self, option: &str) -> Option<Duration> {
        self.options.get(option)?.as_f64().map(Duration::from_secs_f64)
    }

    pub fn words(&self, option: &str) -> impl Iterator<Item = &str> {
        self.options.get(option).and_then(Json::as_array).into_iter().flatten().filter_map(Json::as_str)
    }
}

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).into()
}

impl Type {
    /// Between the scenario's value and the adapter's.
    fn form(self) -> Form<'static, Json> {
        let text = |value: &Json| value.as_str().map(str::to_owned);
        let seconds = |value: &Json| value.as_f64().map(Duration::from_secs_f64);
        match self {
            Self::Text => form::text().convert(Json::from, text),
            Self::Path => form::text().checked(|path, node| check_path(path, node)).convert(Json::from, text),
            Self::Flag => form::flag().convert(Json::from, Json::as_bool),
            Self::Count => form::count(0..=1_000_000).convert(Json::from, Json::as_u64),
            Self::Duration => form::duration().convert(|duration| duration.as_secs_f64().into(), seconds),
            Self::Lifetime => form::pause().convert(
                |lifetime| lifetime.map(|lifetime| lifetime.as_secs_f64()).into(),
                move |value| Some(seconds(value)),
            ),
            Self::Choice(words) => form::word(words).convert(Json::from, text),
            Self::Words => form::list(form::text())
                .convert(Json::from, move |words| words.as_array()?.iter().map(text).collect()),
            Self::Table => form::any_table("this option"),
        }
    }
}

fn check_path(path: &str, node: &Node) -> Result<()> {
    if !path.starts_with('/') || path.contains(|c: char| !c.is_ascii_graphic() || "\"<>#`".contains(c)) {
        return Err(node
            .origin
            .problem("a path starts with `/` and has its spaces and special characters percent-encoded"));
    }
    Ok(())
}

impl Info {
    fn keys(&self, options: &mut Map<String, Json>, keys: &mut Keys<'_>) {
        for (name, kind) in self.options.concat() {
            let mut value = options.get(name).cloned();
            keys.key(name, "", kind.form(), Slot::Optional(&mut value));
            options.extend(value.map(|value| (name.to_owned(), value)));
        }
    }
}

/// A stack's name.
pub(super) fn form() -> Form<'static, Stack> {
    form::choice(STACKS.iter().map(|&info| (info.name, info)))
        .convert(|info| Stack { info, options: Map::new() }, |stack| Some(stack.info))
}

/// The key `options` of `[client]`.
pub(super) fn declare_options(stack: Option<&mut Stack>, keys: &mut Keys<'_>) {
    let (name, about) = ("options", "The stack's options. The rest stay at the library's defaults.");
    let Some(Stack { info, options }) = stack else {
        return keys.key(name, about, form::any_table(name), Slot::Optional(&mut None));
    };
    let (info, title) = (*info, format!("the options of `{}`", info.name));
    let table = form::table(name, &title, Map::new(), move |options, keys| info.keys(options, keys));
    keys.key(name, about, table, Slot::Or(options, Map::new()));
}

pub(crate) fn option_keys(info: &Info) -> Vec<Key> {
    keys::describe(|keys| info.keys(&mut Map::new(), keys))
}

pub(super) fn check_servers(client: &Client, groups: &[Group]) -> Result<()> {
    let Some(Stack { info, .. }) = client.stack().filter(|_| !client.is_suite()) else { return Ok(()) };
    if groups.iter().any(|group| group.is_agents() && group.is_target) {
        let problem = format!("the `{}` stack talks to hosts, and the operations go to agents", info.name);
        let help =
            "measure each agent with an `exec` command that has {host}, or give the agents target = false";
        return Err(client.origin.problem(problem).help(help));
    }
    let mut served =
        groups.iter().filter(|group| group.is_target).filter_map(|group| group.server.protocol());
    let Some(protocol) = served.find(|protocol| !info.speaks.contains(protocol)) else { return Ok(()) };
    let help = match info.speaks.first() {
        Some(usual) => format!("give the hosts serve = \"{}\"", usual.name),
        None => "give the hosts a real server".to_owned(),
    };
    Err(client
        .origin
        .problem(format!("the `{}` stack cannot talk to {} hosts", info.name, protocol.name))
        .help(help))
}

/// A client would call a method that its hosts lack a wrong password.
pub(super) fn check_login(client: &Client, groups: &[Group]) -> Result<()> {
    let asked = client.stack().and_then(|stack| stack.text("auth"));
    let Some(method) = Auth::ALL.into_iter().find(|method| Some(method.word()) == asked) else {
        return Ok(());
    };
    let lacks =
        |group: &&Group| group.is_target && group.server.winrm().is_some_and(|it| !it.accepts(method));
    groups.iter().find(lacks).map_or(Ok(()), |group| {
        let problem = format!("the client logs in by `{}`, which these hosts do not accept", method.word());
        Err(group
            .origin
            .problem(problem)
            .help("add it to their `auth`, or change the client's option `auth`"))
    })
}
