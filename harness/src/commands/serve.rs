//! `flakeline serve`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use flakeline_faults::threads::Threads;
use flakeline_reports::text::{one_line, printable, some_of};

use super::open::Selection;
use super::values::{ModeChoice, assignment};
use crate::controller::Interrupt;
use crate::controller::session::{self, Ended, Request};
use crate::exit::{Exit, bad_input, log, say};
use crate::os::machine;
use crate::toxiproxy::{self, Api, Config, TOXIPROXY_VERSION};

const AFTER: &str = "\
The flags also work with one dash, as Toxiproxy's do.

Examples:
  flakeline serve --config proxies.json --seed 7
  flakeline serve fleet.toml -- pytest
  flakeline serve quickstart -- bash";

#[derive(clap::Args)]
#[command(after_help = AFTER)]
pub struct Args {
    /// Run CMD among this scenario's hosts and faults, and exit with its status
    #[arg(requires = "command")]
    scenario: Option<PathBuf>,
    /// Where the API listens
    #[arg(long, default_value = "localhost", conflicts_with = "scenario")]
    host: String,
    #[arg(long, default_value_t = 8474)]
    port: u16,
    /// A JSON array of proxies, as for /populate; each may also have `toxics` and `faults`
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Decides which connections meet which faults [default: random]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    seed: Option<i64>,
    /// How many threads relay traffic [default: one for each core]
    #[arg(long, value_name = "N", value_parser = super::values::threads(), conflicts_with = "scenario")]
    threads: Option<usize>,
    /// Serve byte counts at /metrics
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value_t = false, value_name = "BOOL", action = clap::ArgAction::Set)]
    proxy_metrics: bool,
    /// Serve the process's CPU time, memory and descriptors at /metrics
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value_t = false, value_name = "BOOL", action = clap::ArgAction::Set)]
    runtime_metrics: bool,
    /// Print the release of Toxiproxy whose API this is
    #[arg(long)]
    version: bool,
    /// Give one of the scenario's params a value
    #[arg(long, value_name = "PARAM=VALUE", value_parser = assignment, requires = "scenario")]
    set: Vec<(String, String)>,
    /// Take the hosts and faults of this variant [default: the first]
    #[arg(long, value_name = "NAME", requires = "scenario")]
    variant: Option<String>,
    /// How CMD reaches the hosts; portable mode cannot give it their names
    #[arg(long, value_enum, default_value_t, requires = "scenario")]
    mode: ModeChoice,
    #[arg(last = true, value_name = "CMD", requires = "scenario")]
    command: Vec<String>,
}

impl Args {
    fn in_config(&self, what: &str) -> String {
        format!("{}: {what}", self.config.clone().unwrap_or_default().display())
    }

    fn bad_config(&self, why: &str) -> anyhow::Error {
        bad_input(self.in_config(why))
    }
}

/// Reads Go's `-flag` as `--flag` after `serve`, which is implied when the program is called `toxiproxy-server`.
pub fn with_long_flags(mut words: Vec<OsString>) -> Vec<OsString> {
    if words
        .first()
        .and_then(|program| Path::new(program).file_name())
        .is_some_and(|name| name == "toxiproxy-server")
    {
        words.insert(1, "serve".into());
    }
    if words.get(1).is_some_and(|command| command == "serve") {
        for word in words.iter_mut().take_while(|word| *word != "--") {
            if let [b'-', b'a'..=b'z', _, ..] = word.as_encoded_bytes() {
                *word = ["-".as_ref(), word.as_os_str()].into_iter().collect();
            }
        }
    }
    words
}

pub async fn main(args: Args) -> Result<Exit> {
    if args.version {
        say(format_args!("toxiproxy-server version {TOXIPROXY_VERSION}\n"));
        return Ok(Exit::Pass);
    }
    let read = |path: &PathBuf| {
        std::fs::read_to_string(path)
            .map_err(|error| bad_input(format!("cannot read {}: {error}", path.display())))
    };
    let text = args.config.as_ref().map(read).transpose()?;
    let seed = args.seed.map_or_else(machine::random_number, |seed| seed as u64);
    let config = Config::parse(text.as_deref().unwrap_or("[]"), seed).map_err(|why| args.bad_config(&why))?;
    for warning in &config.warnings {
        log(format_args!("warning: {}", printable(&args.in_config(warning))));
    }
    if let Some(scenario) = args.scenario.clone() {
        return inside_sandbox(&args, scenario, text, seed).await;
    }

    machine::raise_descriptor_limit();
    let more = (1..args.threads.unwrap_or_else(machine::cores))
        .map(|_| machine::runtime_thread("relay", std::future::pending()));
    let runtimes =
        [Ok(tokio::runtime::Handle::current())].into_iter().chain(more).collect::<Result<Vec<_>, _>>()?;
    let proxies = config.start(seed, Threads::new(runtimes)).map_err(|why| args.bad_config(&why))?;
    let listener = toxiproxy::bind(&args.host, args.port).await?;
    let (address, interrupt) = (listener.local_addr()?, Interrupt::listen()?);
    if !address.ip().is_loopback() {
        log(
            "warning: the API has no authentication, so anyone who can reach it can make this machine connect anywhere",
        );
    }
    log(format_args!("Toxiproxy's API is at http://{address}, with --seed {}.", seed as i64));
    let api = Api {
        proxies,
        fleet: None,
        proxy_metrics: args.proxy_metrics,
        runtime_metrics: args.runtime_metrics,
    };
    tokio::select! {
        () = toxiproxy::listen(listener, api) => {}
        () = interrupt.comes() => {}
    }
    Ok(Exit::Pass)
}

async fn inside_sandbox(args: &Args, scenario: PathBuf, config: Option<String>, seed: u64) -> Result<Exit> {
    let selection = Selection {
        scenario,
        set: args.set.clone(),
        variant: Vec::from_iter(args.variant.clone()),
        operations: None,
    };
    let metrics = [args.proxy_metrics, args.runtime_metrics];
    let request = Request {
        command: args.command.clone(),
        seed,
        mode: args.mode.forced(),
        port: args.port,
        config,
        metrics,
    };
    let (status, strays) = match session::run(selection.open()?, request).await? {
        Ended::Ran { status, strays } => (status, some_of(strays.iter(), 5)),
        Ended::BadConfig(why) => return Err(args.bad_config(&why)),
    };
    log(format_args!(
        "flakeline: --seed {}{}",
        seed as i64,
        if strays.is_empty() { strays } else { format!("; strays: {}", one_line(&strays, 400)) }
    ));
    status.map_or(Ok(Exit::Interrupted), |code| std::process::exit(code))
}
