//! Joins the folders of a run's shards into the folder of the whole run.

use std::path::PathBuf;

use anyhow::Result;
use flakeline_reports::history::Reader;
use flakeline_reports::judge::judge;
use flakeline_reports::merge::merged_header;
use flakeline_reports::report::Report;
use flakeline_scenarios::document::read_plan;

use super::out::{OutDir, read};
use crate::exit::bad_input;

const LINES_PER_WRITE: u64 = 4096;

pub fn merge(dirs: &[PathBuf], out: &OutDir) -> Result<Report> {
    // Each is read to its end first, so that a damaged one leaves nothing half written.
    let mut shards =
        dirs.iter().map(|dir| Ok((dir.clone(), read(dir)?.header))).collect::<Result<Vec<_>>>()?;
    // Two versions of Flakeline may spell one scenario differently.
    for variant in shards.iter_mut().flat_map(|(_, header)| &mut header.variants) {
        if let Ok(plan) = read_plan(&variant.scenario) {
            variant.scenario = plan.to_json();
        }
    }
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
    Ok(report)
}
