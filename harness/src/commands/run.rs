//! `flakeline run`.

use std::path::PathBuf;

use anyhow::Result;
use flakeline_reports::history::Shard;
use flakeline_reports::render::terminal;
use flakeline_scenarios::document::Scenario;
use flakeline_scenarios::source::Source;

use super::open::Selection;
use super::print;
use super::values::ModeChoice;
use crate::controller::out::OutDir;
use crate::controller::{Interrupt, Recording, Run, Seeds, Testbed, preflight};
use crate::exit::{Exit, Located, say};
use crate::os::machine;
use crate::studies::boost;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  flakeline run quickstart\n  flakeline run mine.toml --seed 7 --variant retry --out results"
)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    options: Options,
}

/// What `run`, `exec` and `wrap` share.
#[derive(clap::Args)]
pub struct Options {
    /// Decides which operations meet which faults [default: random]
    #[arg(long, value_name = "N", value_parser = super::values::seed())]
    seed: Option<u64>,
    /// Write the history and the reports to this folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The sandbox has every fault; the others need no namespaces. `doctor` compares them
    #[arg(long, value_enum, default_value_t)]
    mode: ModeChoice,
    /// Run with this many seeds, counting up from --seed; for faults that hit the whole fleet at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    pub repeat: u64,
    /// Run only the Ith of N shares of the hosts, with the draws of the whole run; `merge` joins them
    #[arg(long, value_name = "I/N", value_parser = shard, requires = "seed")]
    shard: Option<Shard>,
    /// Also write the sandbox's packets to capture.pcapng, with the faults as comments
    #[arg(long, requires = "out")]
    pcap: bool,
    /// How many threads relay the hosts' traffic [default: one for each core but the load's]
    #[arg(long, value_name = "N", value_parser = super::values::threads())]
    threads: Option<usize>,
    /// Estimate a very rare rate by injecting more faults and weighting the operations back
    #[arg(long, value_enum, value_name = "UNIT", num_args = 0..=1, require_equals = true, default_missing_value = "auto", conflicts_with = "shard")]
    boost: Option<BoostUnit>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum BoostUnit {
    /// Pilot runs choose how many earlier operations each weight covers
    Auto,
    /// Each weight covers all earlier operations on its host; slower, and right however long a fault matters
    Host,
}

pub(super) fn shard(text: &str) -> Result<Shard, String> {
    let shard = text
        .split_once('/')
        .and_then(|(index, of)| Some(Shard { index: index.parse().ok()?, of: of.parse().ok()? }));
    shard
        .filter(|shard| (1..=shard.of).contains(&shard.index))
        .ok_or("write it like 1/4; shards count from 1".to_owned())
}

pub async fn main(args: Args) -> Result<Exit> {
    let (source, document, overrides) = args.selection.open()?;
    execute(document.resolve(&overrides).within(&source)?, &source, args.options).await
}

pub async fn execute(scenario: Scenario, source: &Source, options: Options) -> Result<Exit> {
    let out = options.out.as_deref().map(OutDir::check).transpose()?;
    if options.boost.is_some() {
        boost::check(&scenario).within(source)?;
    }
    options.shard.map_or(Ok(()), |shard| preflight::check_shard(&scenario, shard)).within(source)?;
    let testbed = Testbed::prepare(&scenario, source, options.mode.forced()).await?;
    testbed.check_capture(options.pcap)?;
    let first = options.seed.unwrap_or_else(machine::random_number);
    let run = Run::new(&testbed, scenario, Seeds { first, count: options.repeat, shard: options.shard });
    let interrupt = Interrupt::listen()?;
    let run = match options.boost {
        Some(unit) => boost::boosted(run, unit == BoostUnit::Host, &interrupt).await?,
        None => run,
    };
    let run = Run { threads: options.threads, ..run };
    // A boosted rate needs no large budget.
    preflight::warn(&run.scenario, source, options.boost.is_none().then_some(options.repeat));
    let recording = Recording {
        out: out.as_ref(),
        captures_packets: options.pcap,
        shows_progress: true,
        ..Recording::default()
    };
    let result = run.execute(recording, &interrupt, |_| {}).await?;
    say(terminal::render(&result.report));
    out.inspect(print::saved_to);
    Ok(result.exit())
}
