//! `flakeline merge`.

use std::path::PathBuf;

use anyhow::Result;
use flakeline_reports::render::terminal;

use super::print;
use crate::controller::merge::merge;
use crate::controller::out::OutDir;
use crate::exit::{Exit, say};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  flakeline merge shard-1 shard-2 shard-3 shard-4 --out results")]
pub struct Args {
    /// The shards' folders
    #[arg(required = true, value_name = "DIR")]
    dirs: Vec<PathBuf>,
    /// Where the whole run goes; it must be new or empty
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub fn main(args: &Args) -> Result<Exit> {
    let out = OutDir::check(&args.out)?;
    let report = merge(&args.dirs, &out)?;
    say(terminal::render(&report));
    print::saved_to(&out);
    Ok(Exit::of(&report))
}
