//! The bundled client adapters and their options.

use std::time::Duration;

use serde_json::{Map, Value as Json};

use super::Plan;
use super::client::Kind;
use crate::diagnostic::Result;
use crate::read::{self, Table};
use crate::tree::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Runs inside the harness.
    BuiltIn,
    Exec,
    Worker,
    Batch,
}

#[derive(Clone, Copy, Debug)]
pub enum Type {
    Text,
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

#[derive(Debug)]
pub struct Info {
    pub name: &'static str,
    pub style: Style,
    /// The kinds of simulated host that it can talk to, the usual one first.
    pub speaks: &'static [&'static str],
    /// The programs that it runs, each with the command that installs it.
    pub programs: &'static [(&'static str, &'static str)],
    /// The Python modules that it imports, each with its package.
    pub modules: &'static [(&'static str, &'static str)],
    /// For a stack that no simulated host can serve: a scenario whose hosts run a real server for it.
    pub server: Option<&'static str>,
    /// In groups, so that stacks can share them.
    pub options: &'static [&'static [(&'static str, Type)]],
}

const HTTP: &[(&str, Type)] = &[
    ("method", Type::Choice(&["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"])),
    ("path", Type::Text),
    ("scheme", Type::Choice(&["http", "https"])),
];
const CLIENT: &[(&str, Type)] =
    &[("timeout", Type::Duration), ("retries", Type::Count), ("pool", Type::Flag)];
const CONNECT: &[(&str, Type)] = &[("connect_timeout", Type::Duration)];
const POOL_IDLE: &[(&str, Type)] = &[("pool_idle", Type::Duration)];
const KEEPALIVE: &[(&str, Type)] = &[("keepalive", Type::Duration)];
const HTTP_VERSION: &[(&str, Type)] = &[("http", Type::Choice(&["1.1", "2"]))];

const PYTHON: &[(&str, Type)] = &[("python", Type::Text)];
const COMMAND: &[(&str, Type)] =
    &[("command", Type::Text), ("timeout", Type::Duration), ("retries", Type::Count)];
const SSH: (&str, &str) = ("ssh", "sudo apt-get install openssh-client");

const WORKER: Info = Info {
    name: "",
    style: Style::Worker,
    speaks: &["http", "https"],
    programs: &[],
    modules: &[],
    server: None,
    options: &[],
};

pub const STACKS: &[Info] = &[
    Info {
        name: "hyper",
        style: Style::BuiltIn,
        options: &[
            HTTP,
            CLIENT,
            CONNECT,
            POOL_IDLE,
            KEEPALIVE,
            HTTP_VERSION,
            &[
                ("backoff", Type::Duration),
                ("retry", Type::Choice(&["any", "unprocessed"])),
                ("ping", Type::Duration),
            ],
        ],
        ..WORKER
    },
    Info {
        name: "requests",
        modules: &[("requests", "requests")],
        options: &[PYTHON, HTTP, CLIENT, CONNECT, POOL_IDLE, KEEPALIVE],
        ..WORKER
    },
    Info {
        name: "httpx",
        modules: &[("httpx", "httpx")],
        options: &[PYTHON, HTTP, CLIENT, CONNECT, POOL_IDLE, KEEPALIVE, HTTP_VERSION],
        ..WORKER
    },
    Info {
        name: "aiohttp",
        modules: &[("aiohttp", "aiohttp")],
        options: &[PYTHON, HTTP, CLIENT, CONNECT, POOL_IDLE, &[("dns_cache", Type::Lifetime)]],
        ..WORKER
    },
    Info {
        name: "node",
        programs: &[("node", "sudo apt-get install nodejs")],
        options: &[
            HTTP,
            CLIENT,
            POOL_IDLE,
            &[("program", Type::Text), ("api", Type::Choice(&["agent", "fetch"]))],
        ],
        ..WORKER
    },
    Info {
        name: "curl",
        style: Style::Exec,
        programs: &[("curl", "sudo apt-get install curl")],
        options: &[
            HTTP,
            CONNECT,
            KEEPALIVE,
            HTTP_VERSION,
            &[
                ("program", Type::Text),
                ("timeout", Type::Duration),
                ("retries", Type::Count),
                ("args", Type::Words),
            ],
        ],
        ..WORKER
    },
    Info {
        name: "redis-py",
        speaks: &[],
        modules: &[("redis", "redis")],
        server: Some(include_str!("../../catalogue/nat-drops-pool.toml")),
        options: &[PYTHON, CLIENT, CONNECT, KEEPALIVE],
        ..WORKER
    },
    Info {
        name: "psycopg",
        speaks: &[],
        modules: &[("psycopg", "psycopg[binary]")],
        server: Some(include_str!("../../catalogue/nat-forgets-pool.toml")),
        options: &[PYTHON, CLIENT, CONNECT, KEEPALIVE],
        ..WORKER
    },
    Info {
        name: "ansible",
        style: Style::Batch,
        speaks: &["ssh", "winrm"],
        programs: &[("ansible-playbook", "pip install ansible")],
        options: &[&[
            ("playbook", Type::Text),
            ("connection", Type::Choice(&["ssh", "winrm", "psrp"])),
            ("forks", Type::Count),
            ("vars", Type::Table),
            ("groups", Type::Words),
            ("args", Type::Words),
        ]],
        ..WORKER
    },
    Info {
        name: "openssh",
        style: Style::Exec,
        speaks: &["ssh"],
        programs: &[SSH],
        options: &[&[
            ("program", Type::Text),
            ("command", Type::Text),
            ("control_persist", Type::Duration),
            ("args", Type::Words),
        ]],
        ..WORKER
    },
    Info {
        name: "paramiko",
        speaks: &["ssh"],
        modules: &[("paramiko", "paramiko")],
        options: &[PYTHON, COMMAND, KEEPALIVE, &[("pool", Type::Flag)]],
        ..WORKER
    },
    Info {
        name: "pywinrm",
        speaks: &["winrm"],
        modules: &[("winrm", "pywinrm")],
        options: &[PYTHON, COMMAND],
        ..WORKER
    },
    Info {
        name: "pypsrp",
        speaks: &["winrm"],
        modules: &[("pypsrp", "pypsrp")],
        options: &[
            PYTHON,
            COMMAND,
            &[("reconnection_retries", Type::Count), ("reconnection_backoff", Type::Duration)],
        ],
        ..WORKER
    },
    Info {
        name: "salt-ssh",
        style: Style::Batch,
        speaks: &["ssh"],
        programs: &[("salt-ssh", "pip install salt"), SSH],
        options: &[
            PYTHON,
            &[
                ("commands", Type::Words),
                ("retries", Type::Count),
                ("backoff", Type::Duration),
                ("wait_for", Type::Text),
            ],
        ],
        ..WORKER
    },
];

#[derive(Clone, Debug)]
pub struct Stack {
    pub info: &'static Info,
    /// Only those that the scenario sets: the rest stay at the library's own defaults.
    pub options: Map<String, Json>,
}

impl Stack {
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

pub(super) fn read(name: &Node, options: Option<&Node>) -> Result<Stack> {
    let info = read::choice(&STACKS.iter().map(|info| (info.name, info)).collect::<Vec<_>>())(name)?;
    let mut stack = Stack { info, options: Map::new() };
    let Some(options) = options else { return Ok(stack) };
    let known = info.options.concat();
    let title = format!("the options of `{}`", info.name);
    let table = Table::with_keys(options, &title, &known.iter().map(|(key, _)| *key).collect::<Vec<_>>())?;
    for (key, kind) in known {
        let Some(node) = table.node(key) else { continue };
        let value: Json = match kind {
            Type::Text => read::text(node)?.into(),
            Type::Flag => read::boolean(node)?.into(),
            Type::Count => read::count(0..=1_000_000)(node)?.into(),
            Type::Duration => read::duration(node)?.as_secs_f64().into(),
            Type::Lifetime => super::faults::pause(node)?.map(|lifetime| lifetime.as_secs_f64()).into(),
            Type::Choice(names) => {
                read::choice(&names.iter().map(|&name| (name, name)).collect::<Vec<_>>())(node)?.into()
            }
            Type::Words => read::list(read::text)(node)?.into(),
            Type::Table => Table::open(node, "this option").map(|_| node.to_json())?,
        };
        stack.options.insert(key.to_owned(), value);
    }
    if stack.text("path").is_some_and(|path| {
        !path.starts_with('/') || path.contains(|c: char| !c.is_ascii_graphic() || "\"<>#`".contains(c))
    }) {
        return Err(table
            .origin_of("path")
            .problem("a path starts with `/` and has its spaces and special characters percent-encoded"));
    }
    Ok(stack)
}

pub(super) fn check_servers(plan: &Plan) -> Result<()> {
    let Kind::Stack(Stack { info, .. }) = &plan.client.kind else { return Ok(()) };
    let simulated = plan.groups.iter().filter(|group| group.is_target && group.server.is_simulated());
    match simulated.map(|group| group.server.kind()).find(|kind| !info.speaks.contains(kind)) {
        None => Ok(()),
        Some(kind) => {
            let help = info.speaks.first().map_or("give the hosts a real server".to_owned(), |usual| {
                format!("give the hosts serve = \"{usual}\"")
            });
            Err(plan
                .client
                .origin
                .problem(format!("the `{}` stack cannot talk to {kind} hosts", info.name))
                .help(help))
        }
    }
}
