//! `flakeline shrink`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::pick::PickArgs;
use super::values::duration;
use crate::exit::{Exit, say};
use crate::os::shell::quoted;
use crate::studies::shrink::shrink;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  flakeline shrink results --op 17 --out bug.toml\n  flakeline run bug.toml"
)]
pub struct Args {
    #[command(flatten)]
    pick: PickArgs,
    /// The failed operation
    #[arg(long, value_name = "N")]
    op: u64,
    /// The scenario file to write, which must not exist
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// No trial starts after this long; the best result so far is kept [default: 60s, or 5m for a batch]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    budget: Option<Duration>,
}

pub async fn main(args: Args) -> Result<Exit> {
    let shrunk = shrink(args.pick.pick(), args.op, args.budget, &args.out).await?;
    let Some(found) = shrunk.reproducer else {
        say(match shrunk.was_out_of_time {
            true => {
                "The failure had not come back when the search ended, so no file was written. Give it a longer --budget.\n"
            }
            false => {
                "The failure did not come back with its faults pinned, so no file was written. It may depend on other hosts' load or on the clock;\n`flakeline replay` repeats the whole run, and `flakeline hunt` searches for a timing window.\n"
            }
        });
        return Ok(if shrunk.was_interrupted { Exit::Interrupted } else { Exit::Inconclusive });
    };
    let (size, evidence) = (found.size, found.evidence);
    let kept: String = found.kept.iter().map(|sentence| format!("{sentence}\n")).collect();
    let limit =
        if found.was_cut_short { " It may not be the smallest, as the search was cut short." } else { "" };
    say(format_args!(
        "Shrunk to {size}.{limit}\n{kept}{evidence}\nRun it:  flakeline run {}\n",
        quoted(&args.out.to_string_lossy())
    ));
    Ok(if shrunk.was_interrupted { Exit::Interrupted } else { Exit::Pass })
}
