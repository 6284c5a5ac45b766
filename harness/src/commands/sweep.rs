//! `flakeline sweep`.

use anyhow::Result;
use flakeline_reports::render;

use super::print;
use super::study::StudyArgs;
use super::values::{assignment, chance};
use crate::exit::{Exit, say};
use crate::studies::sweep::{Grid, Options, sweep};

const AFTER: &str = "\
The points run in random order, each from a fresh start. It exits with 0 if every curve has at least one end of its
knee, and otherwise with 3.

Example:
  flakeline sweep mine.toml --param concurrency=4,8,16,32 --param timeout=1s,5s --out curves";

#[derive(clap::Args)]
#[command(after_help = AFTER)]
pub struct Args {
    #[command(flatten)]
    study: StudyArgs,
    /// A param and its values. The knee is found along the first; a second gives a curve for each of its values
    #[arg(long, value_name = "NAME=A,B,C", required = true, value_parser = assignment)]
    param: Vec<(String, String)>,
    /// The rate that marks the knee [default: the gate's, or 1%]
    #[arg(long, value_name = "RATE", value_parser = chance)]
    max_failure_rate: Option<f64>,
    /// Run each point with this many seeds
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    repeat: u64,
    /// Also use the points at which the harness or the machine was the bottleneck
    #[arg(long)]
    keep_saturated: bool,
}

pub async fn main(args: Args) -> Result<Exit> {
    let (grid, request) = (Grid::new(&args.param)?, args.study.open()?);
    let Args { max_failure_rate, repeat, keep_saturated, .. } = args;
    let sweep = sweep(&request, &grid, Options { max_failure_rate, repeat, keep_saturated }).await?;
    let (terminal, html) = render::study::sweep(&sweep);
    say(terminal);
    print::save(request.out.as_ref(), "sweep", &sweep, &html)?;
    let is_answered =
        sweep.curves.iter().all(|curve| curve.knee.last_safe.is_some() || curve.knee.first_bad.is_some());
    Ok(match (sweep.complete, is_answered) {
        (false, _) => Exit::Interrupted,
        (true, true) => Exit::Pass,
        (true, false) => Exit::Inconclusive,
    })
}
