//! `flakeline explore`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use flakeline_reports::history::Shard;
use flakeline_reports::render::exploration;
use flakeline_scenarios::document::{Document, Overrides};
use flakeline_scenarios::source::Source;

use super::open::Selection;
use super::print;
use super::run::shard;
use super::values::{ModeChoice, assignment, duration};
use super::wrap::Wrapping;
use crate::controller::out::OutDir;
use crate::exit::{Exit, Located, say};
use crate::os::shell::quoted;
use crate::studies::explore::{Request, Settings, Wanted, explore, fault_names};

const AFTER: &str = "\
It exits with 1 if there is a defect or a match, with 0 if every trial ran and there is none, and otherwise with 3.

Examples:
  flakeline explore --out found -- ./deploy.sh
  flakeline explore --budget 10m -- pytest tests/integration
  flakeline explore scenario.toml --out found
  flakeline explore --match 'ERROR DURING WINRM SEND INPUT' winrm-fleet";

#[derive(clap::Args)]
#[command(after_help = AFTER)]
pub struct Args {
    /// A scenario file, or a name from `flakeline list`; its own faults and gate are left out
    #[arg(required_unless_present = "command", conflicts_with_all = ["command", "allow", "junit"])]
    scenario: Option<PathBuf>,
    /// Search for the faults that make the client print this text, whatever its case and line breaks
    #[arg(long = "match", value_name = "TEXT", allow_hyphen_values = true)]
    wanted: Option<String>,
    /// With 2, add a second fault at the steps that the first one uncovers, such as a retry
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=2))]
    depth: u8,
    /// Try only this fault; may be repeated
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(fault_names()), hide_possible_values = true)]
    fault: Vec<String>,
    /// Stop the trials after this long [default: never, or after 1m once there is a match]
    #[arg(long, value_name = "DURATION", value_parser = wait)]
    budget: Option<Duration>,
    /// Try only this share of the faults, such as 1/4
    #[arg(long, value_name = "I/N", value_parser = shard)]
    shard: Option<Shard>,
    /// The most trials at a time [default: what the machine has room for, or 1 if they share a real server]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    jobs: Option<u16>,
    /// How long the client may wait after a fault before it counts as hanging [default: the scenario's client.timeout, or 20s]
    #[arg(long, value_name = "DURATION", value_parser = wait)]
    timeout: Option<Duration>,
    /// How long a long-lived client may take to recover from a fault [default: 65s]
    #[arg(long, value_name = "DURATION", value_parser = wait)]
    recovery: Option<Duration>,
    /// Give one of the scenario's params a value
    #[arg(long, value_name = "PARAM=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// Keep only this variant; may be repeated
    #[arg(long, value_name = "NAME")]
    variant: Vec<String>,
    /// Explore this many operations, if they differ [default: one for each kind of host, or two for a long-lived client]
    #[arg(long, value_name = "N")]
    operations: Option<u64>,
    /// Write explore.json, explore.html and a scenario for each finding to this folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    mode: ModeChoice,
    #[command(flatten)]
    wrapping: Wrapping,
    /// In place of a scenario, a program and its arguments, which runs many times against the servers that it dials
    #[arg(last = true, value_name = "CMD", conflicts_with_all = ["set", "variant", "operations"])]
    command: Vec<String>,
}

fn wait(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(86_400);
    Some(duration(text)?)
        .filter(|wait| allowed.contains(wait))
        .ok_or("it must lie between 1s and 24h".to_owned())
}

pub async fn main(args: Args) -> Result<Exit> {
    let out = args.out.as_deref().map(OutDir::check).transpose()?;
    let settings = Settings {
        wanted: args.wanted.as_deref().map(Wanted::new).transpose()?,
        depth: args.depth.into(),
        faults: args.fault,
        budget: args.budget,
        shard: args.shard,
        jobs: args.jobs.map(usize::from),
        patience: args.timeout,
        recovery: args.recovery,
        keeps_operations: args.operations.is_some(),
    };
    let (source, document, overrides) = match args.scenario {
        Some(scenario) => {
            Selection { scenario, set: args.set, variant: args.variant, operations: args.operations }
                .open()?
        }
        None => {
            let tree = args.wrapping.tree(&args.command).within(&Source::default())?;
            (Source::default(), Document::new(tree.0), Overrides::default())
        }
    };
    let scenario = document.resolve(&overrides).within(&source)?;
    let words: Vec<_> = args.command.iter().map(|word| quoted(word)).collect();
    let subject = if words.is_empty() { scenario.name.clone() } else { words.join(" ") };
    let request =
        Request { scenario, source, subject, settings, mode: args.mode.forced(), out: out.as_ref() };
    let (result, was_interrupted) = explore(request).await?;
    say(exploration::terminal(&result));
    print::save(out.as_ref(), "explore", &result, &exploration::html(&result))?;
    Ok(if was_interrupted { Exit::Interrupted } else { result.verdict().into() })
}
