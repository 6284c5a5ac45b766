//! Runs the user's command on the user's terminal, among a scenario's hosts and faults.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Result, bail};
use flakeline_reports::history::{Event, Mode};
use flakeline_scenarios::document::{Document, Overrides, Variant};
use flakeline_scenarios::inline::Inline;
use flakeline_scenarios::plan::client::{Client, Kind};
use flakeline_scenarios::plan::{Command, Plan};
use flakeline_scenarios::source::Source;

use super::execute::Recording;
use super::interrupt::Interrupt;
use super::run::{Run, Seeds};
use super::testbed::Testbed;
use crate::exit::{Located, bad_input};
use crate::job::{BAD_CONFIG, Session};

pub struct Request {
    pub command: Vec<String>,
    pub seed: u64,
    pub mode: Option<Mode>,
    /// Of the Toxiproxy API inside the sandbox.
    pub port: u16,
    /// The text of `--config`.
    pub config: Option<String>,
    /// Those of the proxies, and those of the process.
    pub metrics: [bool; 2],
}

pub enum Ended {
    /// The command has no status if it was stopped. The strays are what it dialled outside the fleet.
    Ran { status: Option<i32>, strays: Vec<String> },
    /// Why the config's proxies cannot listen.
    BadConfig(String),
}

pub async fn run(
    (source, document, overrides): (Source, Document, Overrides),
    request: Request,
) -> Result<Ended> {
    let Request { mut command, seed, mode, port, config, metrics } = request;
    if mode.is_some_and(|mode| !crate::network::capabilities(mode).own_addresses) {
        return Err(bad_input(
            "in portable mode names do not resolve, so the command could not find the hosts; use another --mode",
        ));
    }
    let mut tree = Inline(document.root.clone());
    if tree.0.get("client").is_none() {
        tree.set("client.exec", vec!["unused"], "").within(&source)?;
    }
    let mut scenario = document.with_root(tree.0).resolve(&overrides).within(&source)?;
    // The command was typed here, so it runs here, while the scenario's servers start from its own folder.
    let here = std::env::current_dir()?;
    let program = crate::os::process::find_program(&command[0], &[], &here);
    command[0] = program
        .ok_or_else(|| {
            bad_input(format!("cannot find the program `{}`; install it, or give its path", command[0]))
        })?
        .to_string_lossy()
        .into_owned();
    let alone = |plan: &mut Plan| {
        let (kind, env) = (Kind::Batch(Command::new(vec![command[0].clone()])), plan.client.env.clone());
        plan.client = Client { kind, env, ..Client::default() };
        (plan.load, plan.gate) = Default::default();
    };
    scenario.variants = vec![Variant { expect: None, ..scenario.variants[0].edited(alone).within(&source)? }];
    let testbed = Testbed::prepare_among(&[Mode::Sandbox, Mode::Intercept], &scenario, &source, mode).await?;

    // Unlike the originals' numbers, which the cell uses for itself, these copies are inherited as they are.
    let copies = [std::io::stdin().as_fd(), std::io::stdout().as_fd()].map(rustix::io::dup);
    let [Ok(input), Ok(output)] = &copies else { bail!("cannot pass on standard input and output") };
    let session = Session {
        command,
        directory: here.into(),
        descriptors: [input.as_raw_fd(), output.as_raw_fd()],
        port,
        config,
        metrics,
    };
    let mut status = None;
    let note =
        |event: &Event<'_>| status = if let Event::Exit { code } = event { Some(*code) } else { status };

    let run = Run { session: Some(session), ..Run::new(&testbed, scenario, Seeds::one(seed)) };
    let result = run.execute(Recording::default(), &Interrupt::listen_for_termination()?, note).await?;
    if let Some(why) = result.report.troubles.iter().find_map(|trouble| trouble.strip_prefix(BAD_CONFIG)) {
        return Ok(Ended::BadConfig(why.to_owned()));
    }
    let strays = result.untroubled()?.report.variants.remove(0).stray_targets;
    Ok(Ended::Ran { status, strays: strays.into_iter().map(|stray| stray.target).collect() })
}
