//! `flakeline merge`.

use std::path::PathBuf;

use anyhow::Result;
use flakeline_reports::history::Reader;
use flakeline_reports::judge::judge;
use flakeline_reports::merge::merged_header;
use flakeline_reports::render::terminal;

use super::report::read;
use crate::controller::out::OutDir;
use crate::exit::{Exit, bad_input, say};

const LINES_PER_WRITE: u64 = 4096;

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
    // Each is read to its end first, so that a damaged one leaves nothing half written.
    let mut shards =
        args.dirs.iter().map(|dir| Ok((dir.clone(), read(dir)?.header))).collect::<Result<Vec<_>>>()?;
    shards.sort_by_key(|(_, header)| header.shard.map(|shard| shard.index));
    let mut history = out.begin(&merged_header(&shards).map_err(bad_input)?)?;
    let (mut lines, mut written) = (0u64, Ok(()));
    for (dir, _) in &shards {
        let copied = Reader::open(dir).and_then(|(_, mut reader)| {
            reader.for_each(|_, line| {
                history.append(line);
                history.append(b"\n");
                lines += 1;
                if lines.is_multiple_of(LINES_PER_WRITE) && written.is_ok() {
                    written = history.flush();
                }
                Ok(())
            })
        });
        copied.map_err(bad_input)?;
    }
    written.and(history.flush())?;
    let tally = read(&out.0)?;
    let report = judge(&tally);
    out.write_reports(&report, &tally)?;
    say(terminal::render(&report));
    out.announce();
    Ok(Exit::of(&report))
}
