//! `flakeline report`.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use flakeline_reports::history::Reader;
use flakeline_reports::judge::capacity::Question;
use flakeline_reports::judge::judge_for;
use flakeline_reports::render::terminal::{self, Page};
use flakeline_reports::render::{self, capacity_sentences};
use flakeline_reports::text::one_line;
use flakeline_scenarios::units;

use super::values::chance;
use crate::controller::out::{OutDir, create, read};
use crate::exit::{Exit, bad_input, say};

const AFTER: &str = "\
Examples:
  flakeline report results
  flakeline report results --fleet 500x25 --target 1%
  flakeline report results --csv operations.csv";

#[derive(clap::Args)]
#[command(after_help = AFTER)]
pub struct Args {
    /// The folder that a run's --out wrote
    dir: PathBuf,
    /// Export the operations to this new file instead, or to standard output for -
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Say how likely a run of this many hosts and tasks is to see a failure
    #[arg(long, value_name = "HOSTSxTASKS", value_parser = size)]
    fleet: Option<(u64, u64)>,
    /// Say how large a fleet keeps that chance under this [default: 5%]
    #[arg(long, value_name = "CHANCE", value_parser = chance)]
    target: Option<f64>,
}

fn size(text: &str) -> Result<(u64, u64), String> {
    let number = |text: &str| units::count(text).ok().filter(|&number| number > 0);
    text.split_once(['x', 'X', '×'])
        .and_then(|(hosts, tasks)| number(hosts).zip(number(tasks)))
        .ok_or("write it like 80x25".to_owned())
}

pub fn main(args: &Args) -> Result<Exit> {
    // Also before an export, which a damaged history would leave half written.
    let tally = read(&args.dir)?;
    if let Some(file) = &args.csv {
        let (_, mut history) = Reader::open(&args.dir).map_err(bad_input)?;
        let written = match file.to_str() {
            Some("-") => render::csv::write(&mut history, std::io::stdout().lock()),
            _ => render::csv::write(&mut history, create(file)?),
        };
        return written.map(|()| Exit::Pass).map_err(|error| anyhow!(error));
    }
    let report = judge_for(
        &tally,
        Question { size: args.fleet, target: args.target.unwrap_or(Question::default().target) },
    );
    let folder = if args.dir.is_file() { args.dir.parent().unwrap_or(&args.dir) } else { &args.dir };
    OutDir(folder.to_owned()).write_reports(&report, &tally)?;
    say(terminal::render(&report));
    if args.fleet.is_some() || args.target.is_some() {
        let mut page = Page("\n".to_owned());
        for variant in &report.variants {
            page.wrapped(
                &format!("{}: ", one_line(&variant.name, 30)),
                &capacity_sentences(&variant.capacity),
            );
        }
        say(page.0);
    }
    Ok(Exit::of(&report))
}
