//! The HTTP libraries.

use super::{
    Build, CLIENT, CONNECT, Info, KEEPALIVE, Launch, Need, Options, POOL_IDLE, PROGRAM, PYTHON, Type,
    adapter, words,
};
use crate::plan::hosts::{HTTP, HTTPS};

pub(super) const REQUEST: Options = &[
    ("method", Type::Choice(&["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"])),
    ("path", Type::Path),
    ("scheme", Type::Choice(&["http", "https"])),
];
pub(super) const VERSION: Options = &[("http", Type::Choice(&["1.1", "2"]))];

pub(super) const HYPER: Info = Info {
    name: "hyper",
    launch: Launch::BuiltIn,
    speaks: &[&HTTP, &HTTPS],
    server: None,
    needs: |_, _| Vec::new(),
    options: &[
        REQUEST,
        CLIENT,
        CONNECT,
        POOL_IDLE,
        KEEPALIVE,
        VERSION,
        &[
            ("backoff", Type::Duration),
            ("retry", Type::Choice(&["any", "unprocessed"])),
            ("ping", Type::Duration),
        ],
    ],
};

pub(super) const REQUESTS: Info = Info {
    name: "requests",
    launch: Launch::PythonWorker(adapter!("with_requests.py")),
    speaks: &[&HTTP, &HTTPS],
    server: None,
    needs: |_, _| vec![Need::Module("requests", "requests")],
    options: &[PYTHON, REQUEST, CLIENT, CONNECT, POOL_IDLE, KEEPALIVE],
};

pub(super) const HTTPX: Info = Info {
    name: "httpx",
    launch: Launch::PythonWorker(adapter!("with_httpx.py")),
    speaks: &[&HTTP, &HTTPS],
    server: None,
    needs: |stack, _| match stack.text("http") {
        Some("2") => vec![Need::Module("httpx", "httpx[http2]"), Need::Module("h2", "httpx[http2]")],
        _ => vec![Need::Module("httpx", "httpx")],
    },
    options: &[PYTHON, REQUEST, CLIENT, CONNECT, POOL_IDLE, KEEPALIVE, VERSION],
};

pub(super) const AIOHTTP: Info = Info {
    name: "aiohttp",
    launch: Launch::PythonWorker(adapter!("with_aiohttp.py")),
    speaks: &[&HTTP, &HTTPS],
    server: None,
    needs: |_, _| vec![Need::Module("aiohttp", "aiohttp")],
    options: &[PYTHON, REQUEST, CLIENT, CONNECT, POOL_IDLE, &[("dns_cache", Type::Lifetime)]],
};

pub(super) const NODE: Info = Info {
    name: "node",
    launch: Launch::ScriptWorker { program: "node", adapter: adapter!("with_node.mjs") },
    speaks: &[&HTTP, &HTTPS],
    server: None,
    needs: |_, _| vec![Need::Program("node", "sudo apt-get install nodejs")],
    options: &[REQUEST, CLIENT, POOL_IDLE, PROGRAM, &[("api", Type::Choice(&["agent", "fetch"]))]],
};

pub(super) const GO: Info = Info {
    name: "go",
    launch: Launch::CompiledWorker(Build {
        program: "go",
        version_flag: "version",
        sources: &[adapter!("with_go.go")],
        compile: |_| words(["build", "-o", "worker", "with_go.go"]),
        run: |_, _, folder| vec![format!("{folder}/worker")],
    }),
    speaks: &[&HTTP, &HTTPS],
    server: None,
    needs: |_, _| vec![Need::Program("go", "sudo apt-get install golang-go")],
    options: &[PROGRAM, REQUEST, CLIENT, CONNECT, POOL_IDLE, KEEPALIVE, VERSION],
};

pub(super) const RUBY: Info = Info {
    name: "ruby",
    launch: Launch::ScriptWorker { program: "ruby", adapter: adapter!("with_ruby.rb") },
    speaks: &[&HTTP, &HTTPS],
    server: None,
    needs: |_, _| vec![Need::Program("ruby", "sudo apt-get install ruby")],
    options: &[PROGRAM, REQUEST, CLIENT, CONNECT, POOL_IDLE],
};
