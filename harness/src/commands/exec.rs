//! `flakeline exec`: a scenario made of flags.

use anyhow::Result;
use flakeline_scenarios::diagnostic;
use flakeline_scenarios::document::{Document, Overrides};
use flakeline_scenarios::inline::{self, Inline};
use flakeline_scenarios::plan::Command;
use flakeline_scenarios::source::Source;

use super::run;
use crate::clients::listing::AnsibleInventory;
use crate::exit::{Exit, Located};

const AFTER: &str = "\
In the command, {host}, {port}, {address} and {op} stand for each operation's own. No shell sees them.
With --inventory, a command that has no {host} or {address} runs once, and each Ansible task on each host is an operation.

Examples:
  flakeline exec --hosts 200 --operations 5000 --fault refuse:1% --fault dns:1% -- curl -fsS 'http://{host}/'
  flakeline exec --fault reset:1/500,at=response --max-failures 0 -- ./my-tool --server '{host}:{port}'
  flakeline exec --worker --gap 2s --fault idle,after=1s,then=race -- python3 my_worker.py
  flakeline exec --inventory inventory --fault reset:1% -- ansible-playbook site.yml";

#[derive(clap::Args)]
#[command(after_help = AFTER)]
pub struct Args {
    /// How many hosts to simulate
    #[arg(long, value_name = "N", default_value = "10")]
    hosts: String,
    /// Simulate the hosts of this Ansible inventory instead
    #[arg(long, value_name = "FILE", conflicts_with_all = ["hosts", "upstream"])]
    inventory: Option<String>,
    /// Keep only the inventory's hosts that match this Ansible pattern
    #[arg(long, value_name = "PATTERN", requires = "inventory")]
    limit: Option<String>,
    #[command(flatten)]
    server: ServerArgs,
    /// A fault and how often it fires, with any other keys of a scenario's [[faults]]; may be repeated
    #[arg(long, value_name = "KIND[:PROBABILITY][,KEY=VALUE]...")]
    fault: Vec<String>,
    /// How many operations to run in all [default: 1000]
    #[arg(long, value_name = "N")]
    operations: Option<String>,
    /// How many operations run at once [default: 16]
    #[arg(long, value_name = "N")]
    concurrency: Option<String>,
    /// The pause between one host's operations, such as 2s or 1s..3s
    #[arg(long, value_name = "DURATION")]
    gap: Option<String>,
    /// Start operations on a fixed schedule, such as 500/s
    #[arg(long, value_name = "RATE", conflicts_with = "gap")]
    rate: Option<String>,
    /// When to kill an operation and class it as hung [default: 30s]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    /// Fail if the failure rate is shown to be above this, such as 0.1%
    #[arg(long, value_name = "RATE")]
    max_failure_rate: Option<String>,
    /// Fail if more operations than this fail
    #[arg(long, value_name = "N")]
    max_failures: Option<String>,
    #[command(flatten)]
    options: run::Options,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Args, Clone)]
pub struct ServerArgs {
    /// What the hosts speak: echo, http, https, ssh or winrm [default: http]
    #[arg(long, value_name = "PROTOCOL")]
    pub serve: Option<String>,
    /// Put this real server behind every host instead
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "serve")]
    pub upstream: Option<String>,
    /// The port that the hosts listen on [default: the protocol's own]
    #[arg(long)]
    pub port: Option<String>,
}

#[derive(clap::Args, Clone)]
pub struct ClientArgs {
    /// The command is a long-lived worker that reads operations from standard input
    #[arg(long)]
    pub worker: bool,
    /// The client: a program and its arguments, run once for each operation
    #[arg(last = true, required = true, value_name = "CMD")]
    pub command: Vec<String>,
}

/// Sets the key at `path` if its flag was given.
pub fn set_flag(tree: &mut Inline, path: &str, flag: &str, value: Option<&String>) -> diagnostic::Result<()> {
    value.map_or(Ok(()), |value| tree.set(path, value.as_str(), &format!("--{flag} {value}")))
}

impl ServerArgs {
    pub fn apply(&self, group: &mut Inline, usual: &str) -> diagnostic::Result<()> {
        group.set("serve", usual, "--serve")?;
        set_flag(group, "serve", "serve", self.serve.as_ref())?;
        set_flag(group, "upstream", "upstream", self.upstream.as_ref())?;
        set_flag(group, "port", "port", self.port.as_ref())
    }
}

impl ClientArgs {
    pub fn apply(&self, tree: &mut Inline) -> diagnostic::Result<()> {
        let path = if self.worker { "client.worker" } else { "client.exec" };
        tree.set(path, self.command.clone(), &format!("-- {}", self.command.join(" ")))
    }
}

fn hosts(args: &Args) -> diagnostic::Result<Inline> {
    let mut group = Inline::default();
    if args.inventory.is_none() {
        set_flag(&mut group, "count", "hosts", Some(&args.hosts))?;
        return args.server.apply(&mut group, "http").map(|()| group);
    }
    let ServerArgs { serve, port, .. } = &args.server;
    for (key, value) in
        [("inventory", &args.inventory), ("limit", &args.limit), ("serve", serve), ("port", port)]
    {
        set_flag(&mut group, key, key, value.as_ref())?;
    }
    Ok(group)
}

fn set_client(args: &Args, tree: &mut Inline) -> diagnostic::Result<()> {
    let command = Command::new(args.client.command.clone());
    if args.inventory.is_none()
        || args.client.worker
        || command.mentions("host")
        || command.mentions("address")
    {
        return args.client.apply(tree);
    }
    let flag = format!("-- {}", command.words.join(" "));
    tree.set("client.stack", "ansible", &flag)?;
    tree.set("client.options.show_output", true, &flag)?;
    tree.set("client.options.command", command.words, &flag)
}

fn document(args: &Args) -> diagnostic::Result<Document> {
    let mut tree = Inline::default();
    tree.set("name", "exec", "exec")?;
    tree.set_list("hosts", vec![hosts(args)?.0]);
    set_client(args, &mut tree)?;
    tree.set_list("faults", inline::faults(&args.fault)?);
    for (path, flag, value) in [
        ("client.timeout", "timeout", &args.timeout),
        ("load.operations", "operations", &args.operations),
        ("load.concurrency", "concurrency", &args.concurrency),
        ("load.gap", "gap", &args.gap),
        ("load.rate", "rate", &args.rate),
        ("gate.max_failure_rate", "max-failure-rate", &args.max_failure_rate),
        ("gate.max_failures", "max-failures", &args.max_failures),
    ] {
        set_flag(&mut tree, path, flag, value.as_ref())?;
    }
    Ok(Document::new(tree.0))
}

pub async fn main(args: Args) -> Result<Exit> {
    let source = Source::default();
    let overrides = Overrides { lister: Some(AnsibleInventory::beside(&source)), ..Overrides::default() };
    let scenario = document(&args).and_then(|document| document.resolve(&overrides)).within(&source)?;
    run::execute(scenario, &source, args.options).await
}
