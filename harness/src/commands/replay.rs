//! `flakeline replay`.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, bail};
use flakeline_reports::history::{Event, Header, Operation, Reader};
use flakeline_reports::render::terminal;
use flakeline_reports::text::{count, one_line};
use flakeline_scenarios::plan::Plan;
use serde_json::json;

use super::placements::placements;
use super::saved::{Pick, Saved, choose_variant, rerun};
use crate::controller::out::OutDir;
use crate::controller::{Interrupt, Run};
use crate::exit::{Exit, bad_input, say};

const AFTER: &str = "\
With --op it exits with 1 if the operation fails again, and with 0 if it now succeeds.

Examples:
  flakeline replay results --out again
  flakeline replay results --op 17
  flakeline replay results --op 17 -- curl -fsS --retry 2 --retry-all-errors 'http://{host}:{port}/'";

#[derive(clap::Args)]
#[command(after_help = AFTER)]
pub struct Args {
    #[command(flatten)]
    pick: Pick,
    /// Repeat only this failed operation, and the earlier ones that built its connection
    #[arg(long, value_name = "N")]
    op: Option<u64>,
    /// Write the history and the reports to this folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Also write the packets to capture.pcapng
    #[arg(long, requires = "out")]
    pcap: bool,
    /// Another client, of the same kind as the run's (exec, worker or batch), to meet the same faults
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
}

pub async fn main(args: Args) -> Result<Exit> {
    let out = args.out.as_deref().map(OutDir::check).transpose()?;
    let Some(op) = args.op else { return whole(&args, out).await };
    let saved = Saved::find_failed(&args.pick, op)?;
    let run = prepare(&args, &saved.header, &[saved.variant]).await?;
    let interrupt = Interrupt::listen()?;
    let placements = placements(saved.operation(), &run.scenario.variants[0].plan)?;
    let placed = |placement| saved.focused(Run { seed: saved.seed, ..run.clone() }, false, placement);
    let mut found = None;
    for placement in placements.iter().take_while(|_| placements.len() > 1 && !interrupt.has_come()) {
        let (_, operations) = placed(placement).collect(None, &interrupt).await?;
        if operations.iter().any(|again| again.op == op && again.class == saved.operation().class) {
            found = Some(placement);
            break;
        }
    }
    let run = placed(found.unwrap_or(&placements[0]));
    let (_, operations) = run.collect(out.as_ref(), &interrupt).await?;
    let Some(again) = operations.into_iter().find(|other| other.op == op) else {
        return if interrupt.has_come() {
            Ok(Exit::Interrupted)
        } else {
            bail!("the client ended before it came to operation {op}")
        };
    };
    say(terminal::timeline(&again, saved.seed));
    let before = saved.operation();
    let class = |operation: &Operation<'_>| one_line(operation.class.as_deref().unwrap_or_default(), 60);
    say(match again.ok {
        true => format!("\nIt succeeded this time; it had failed as `{}`.\n", class(before)),
        false if again.class == before.class => format!("\nIt failed the same way: `{}`.\n", class(before)),
        false => format!(
            "\nIt failed in another way: `{}`, where it had been `{}`.\n",
            class(&again),
            class(before)
        ),
    });
    let is_unsure = placements.len() > 1 && again.ok;
    if is_unsure {
        say(format_args!(
            "Other operations overlapped it on a back end, so its fault there was tried in {} places, and none failed it. \
             With load.concurrency = 1 the place is known exactly.\n",
            placements.len()
        ));
    }
    out.inspect(OutDir::announce);
    Ok(match again.ok {
        true if is_unsure && args.command.is_empty() => Exit::Inconclusive,
        true => Exit::Pass,
        false => Exit::Fail,
    })
}

async fn prepare(args: &Args, header: &Header, variants: &[usize]) -> Result<Run> {
    let swap = |scenario: &serde_json::Value| {
        let kind = ["worker", "batch"]
            .into_iter()
            .find(|kind| scenario["client"].get(kind).is_some())
            .unwrap_or("exec");
        // The user typed the new command here, so its paths start here.
        let here = |word: &String| {
            std::path::absolute(word)
                .ok()
                .filter(|path| !word.is_empty() && path.is_file())
                .map(|path| path.to_string_lossy().into_owned())
        };
        let words: Vec<String> = args.command.iter().map(|word| here(word).unwrap_or(word.clone())).collect();
        (!words.is_empty()).then(|| json!({"client": {kind: words}}))
    };
    rerun(header, variants, swap).await?.capturing(args.pcap)
}

async fn whole(args: &Args, out: Option<OutDir>) -> Result<Exit> {
    let (header, mut reader) = Reader::open(&args.pick.dir).map_err(bad_input)?;
    let variants = match &args.pick.variant {
        Some(name) => vec![choose_variant(&header, name)?],
        None => (0..header.variants.len()).collect(),
    };
    let mut run = prepare(args, &header, &variants).await?;
    if let Some(seed) = args.pick.seed {
        (run.seed, run.repeat) = (seed, 1);
    }
    let (mut before, mut after) = (Failures::default(), Failures::default());
    let noted = reader.for_each(|event, _| {
        before.note(event, &run);
        Ok(())
    });
    noted.map_err(bad_input)?;
    let outcome = run.execute(out.as_ref(), &Interrupt::listen()?, |event| after.note(event, &run)).await?;
    say(terminal::render(&outcome.report));
    let same = before.all.intersection(&after.all).count();
    let [same, gone, new] =
        [same, before.all.len() - same, after.all.len() - same].map(|number| count(number as u64));
    say(format_args!(
        "Replay:  {same} failed the same way again, {gone} did not, and {new} failures are new\n"
    ));
    let overlaps_behind =
        |plan: &Plan| plan.load.concurrency > 1 && plan.groups.iter().any(|group| !group.is_target);
    if run.scenario.variants.iter().any(|variant| overlaps_behind(&variant.plan)) {
        say(
            "         A back end draws in the order of arrival, so its faults may hit other operations this time.\n",
        );
    }
    out.inspect(OutDir::announce);
    Ok(outcome.exit())
}

#[derive(Default)]
struct Failures {
    /// The variant and seed being read, if the replay has them.
    segment: Option<(usize, u64)>,
    all: HashSet<((usize, u64), u64, Option<String>)>,
}

impl Failures {
    fn note(&mut self, event: &Event<'_>, run: &Run) {
        match (event, self.segment) {
            (Event::Start(start), _) => {
                let variant = run.scenario.variants.iter().position(|variant| variant.name == start.variant);
                self.segment = variant.zip(
                    Some(start.seed)
                        .filter(|seed| (run.seed..run.seed.saturating_add(run.repeat)).contains(seed)),
                );
            }
            (Event::Operation(operation), Some(segment)) if !operation.ok => {
                _ = self.all.insert((segment, operation.op, operation.class.clone()))
            }
            _ => {}
        }
    }
}
