//! `flakeline run`.

use std::path::PathBuf;

use anyhow::Result;
use flakeline_reports::render::terminal;
use flakeline_scenarios::document::Scenario;
use flakeline_scenarios::source::Source;

use super::open::Selection;
use crate::controller::mode::ModeChoice;
use crate::controller::out::OutDir;
use crate::controller::{Interrupt, Run};
use crate::exit::{Exit, Located, say};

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

/// What `run` and `exec` share.
#[derive(clap::Args)]
pub struct Options {
    /// Decides which operations meet which faults [default: random]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(..1 << 53))]
    seed: Option<u64>,
    /// Write the history and the reports to this folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The sandbox has every fault; portable mode works where namespaces are forbidden
    #[arg(long, value_enum, default_value_t)]
    mode: ModeChoice,
}

pub async fn main(args: Args) -> Result<Exit> {
    let (source, document, overrides) = args.selection.open()?;
    execute(document.resolve(&overrides).within(&source)?, &source, args.options).await
}

pub async fn execute(scenario: Scenario, source: &Source, options: Options) -> Result<Exit> {
    let out = options.out.as_deref().map(OutDir::check).transpose()?;
    let run = Run::prepare(scenario, source, options.mode, options.seed).await?;
    let interrupt = Interrupt::listen()?;
    let outcome = run.execute(out.as_ref(), &interrupt, |_| {}).await?;
    say(terminal::render(&outcome.report));
    out.inspect(OutDir::announce);
    Ok(outcome.exit())
}
