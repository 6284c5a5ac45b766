//! `flakeline check`.

use anyhow::Result;
use flakeline_reports::history::Mode;
use flakeline_reports::text::{counted, one_line};

use super::open::Selection;
use crate::controller::preflight;
use crate::exit::{Exit, Located, say};
use crate::network;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  flakeline check mine.toml --set hosts=500")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
}

pub fn main(args: &Args) -> Result<Exit> {
    let (source, document, overrides) = args.selection.open()?;
    let scenario = document.resolve(&overrides).within(&source)?;
    preflight::check(&scenario, &source)?;
    preflight::warn(&scenario, &source, Some(1));
    say(format_args!("{} is valid.\n", one_line(&source.name, 200)));
    for variant in &scenario.variants {
        let plan = &variant.plan;
        let operations =
            plan.operations().map_or("a batch".to_owned(), |operations| counted(operations, "operation"));
        let fits = |mode| network::capabilities(mode).obstacle(plan).is_none();
        let modes = match (fits(Mode::Intercept), fits(Mode::Portable)) {
            (_, true) => "runs in any mode",
            (true, false) => "needs the sandbox or intercept mode",
            (false, false) => "needs the sandbox",
        };
        let agents = plan.agent_count() as u64;
        let (mut hosts, faults) = (
            counted(plan.hosts().count() as u64 - agents, "host"),
            counted(plan.rules.len() as u64, "fault"),
        );
        if agents > 0 {
            hosts = format!("{hosts} and {}", counted(agents, "agent"));
        }
        say(format_args!("  {}: {operations} on {hosts}, {faults}; {modes}\n", one_line(&variant.name, 80)));
    }
    Ok(Exit::Pass)
}
