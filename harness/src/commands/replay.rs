//! `flakeline replay`.

use std::path::PathBuf;

use anyhow::Result;
use flakeline_reports::history::Operation;
use flakeline_reports::render::terminal;
use flakeline_reports::text::{count, one_line};

use super::pick::PickArgs;
use super::print;
use crate::controller::out::OutDir;
use crate::exit::{Exit, say};
use crate::studies::replay::{self, Extent, OperationReplay, Request, RunReplay};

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
    pick: PickArgs,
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
    let request = Request {
        pick: args.pick.pick(),
        command: &args.command,
        out: out.as_ref(),
        captures_packets: args.pcap,
    };
    let exit = match args.op {
        None => print_run(&replay::run(&request).await?),
        Some(op) => match replay::operation(&request, op).await? {
            Some(replay) => print_operation(&replay, !args.command.is_empty()),
            None => return Ok(Exit::Interrupted),
        },
    };
    out.inspect(print::saved_to);
    Ok(exit)
}

fn print_operation(replay: &OperationReplay, is_another_client: bool) -> Exit {
    let OperationReplay { before, again, seed, placements, extent } = replay;
    say(terminal::timeline(again, *seed));
    let class = |operation: &Operation<'_>| one_line(operation.class_name(), 60);
    say(match again.ok {
        true => format!("\nIt succeeded this time; it had failed as `{}`.\n", class(before)),
        false if again.class == before.class => format!("\nIt failed the same way: `{}`.\n", class(before)),
        false => format!(
            "\nIt failed in another way: `{}`, where it had been `{}`.\n",
            class(again),
            class(before)
        ),
    });
    let noun = if before.test.is_some() { "test" } else { "task" };
    match extent {
        Some(Extent::Task) => say(format_args!("The {noun} ran alone, with the faults that it had met.\n")),
        Some(Extent::Host) => say("Its host ran alone, from the start of the batch.\n"),
        Some(Extent::Fleet) => say("The whole batch ran.\n"),
        None => {}
    }
    let is_unsure = *placements > 1 && again.ok;
    if is_unsure {
        say(format_args!(
            "Other operations overlapped it on a back end, so its fault there was tried in {placements} places, and none failed it. \
             With load.concurrency = 1 the place is known exactly.\n"
        ));
    }
    match again.ok {
        true if is_unsure && !is_another_client => Exit::Inconclusive,
        true => Exit::Pass,
        false => Exit::Fail,
    }
}

fn print_run(replay: &RunReplay) -> Exit {
    say(terminal::render(&replay.result.report));
    let [same, gone, new] = [replay.same, replay.gone, replay.new].map(|number| count(number as u64));
    say(format_args!(
        "Replay:  {same} failed the same way again, {gone} did not, and {new} failures are new\n"
    ));
    if replay.may_differ {
        say(
            "         A back end draws in the order of arrival, so its faults may hit other operations this time.\n",
        );
    }
    replay.result.exit()
}
