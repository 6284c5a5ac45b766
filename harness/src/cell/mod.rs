//! A cell runs one variant with one seed. It reads its job from standard input, writes history to standard
//! output, and stops when its input closes.
//!
//! ```text
//! supervisor    makes and removes the scratch folder, and stays in the machine's network
//!   init        ends everything below it when the run ends; process 1 of the sandbox
//!     runner    the fleet on one thread, the load and the built-in client on another
//!       clients, servers and agents
//! ```

mod agents;
mod init;
mod load;

mod runner;
mod servers;
mod session;
mod threads;
mod usage;

use std::path::Path;

use anyhow::{Context, Result};
use flakeline_scenarios::document::read_plan;
use rustix::process::{WaitOptions, waitpid};

use crate::exit::Exit;
use crate::job::Job;
use crate::network;
use crate::os::scratch::Scratch;
use crate::os::sys;
use crate::record::recorder;

pub fn main() -> Result<Exit> {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    let job = serde_json::from_str(&line).context("this command is for Flakeline's own use")?;
    Ok(recorder::or_trouble(supervise(job)))
}

fn supervise(job: Job) -> Result<Exit> {
    if job.session.is_some() {
        sys::survive_terminal_signals();
    }
    let plan = read_plan(&job.scenario)?;
    let scratch = tempfile::Builder::new()
        .prefix("flakeline-")
        .tempdir()
        .context("cannot make a temporary folder; set TMPDIR")?;
    std::env::set_current_dir(&job.directory)
        .with_context(|| format!("cannot enter {}", Path::new(&job.directory).display()))?;
    let mut network = network::new(job.mode);
    network.prepare()?;
    let Some(init) = sys::fork()? else { return init::main(job, plan, network, Scratch(scratch.keep())) };
    network.supervise();
    let status = waitpid(Some(init), WaitOptions::empty())?;
    Ok(if status.is_some_and(|(_, status)| status.exit_status() == Some(0)) {
        Exit::Pass
    } else {
        Exit::Broke
    })
}
