//! `flakeline explain`.

use anyhow::Result;
use flakeline_reports::render::terminal;

use super::pick::PickArgs;
use crate::exit::{Exit, say};
use crate::studies::saved::SavedOperation;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  flakeline explain results --op 17")]
pub struct Args {
    #[command(flatten)]
    pick: PickArgs,
    /// The operation's number, as the report gives it
    #[arg(long, value_name = "N")]
    op: u64,
}

pub fn main(args: &Args) -> Result<Exit> {
    let saved = SavedOperation::find(args.pick.pick(), args.op)?;
    say(terminal::timeline(saved.operation(), saved.seed));
    Ok(Exit::Pass)
}
