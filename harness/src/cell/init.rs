//! Makes sure that no process outlives the run, whatever it does and whatever becomes of the controller.

use std::time::{Duration, Instant};

use anyhow::Result;
use flakeline_scenarios::plan::Plan;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Signal, WaitOptions, set_parent_process_death_signal, setsid, wait};

use super::runner;
use crate::exit::Exit;
use crate::job::Job;
use crate::network::Network;
use crate::os::scratch::Scratch;
use crate::os::sys;

/// How long the runner gets to stop its servers and write its last lines.
const GRACE: Duration = Duration::from_secs(5);
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

pub(super) fn main(job: Job, plan: Plan, mut network: Box<dyn Network>, scratch: Scratch) -> Result<Exit> {
    // With no terminal, a client that wants to prompt fails instead of hanging.
    if job.session.is_none() {
        setsid()?;
    }
    network.enter(&plan, &scratch.0)?;
    let (runner_lives, held_by_runner) = pipe_with(PipeFlags::CLOEXEC)?;
    let Some(runner) = sys::fork()? else {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        std::mem::forget(held_by_runner);
        return runner::main(job, plan, network.into(), scratch);
    };
    drop((held_by_runner, job, plan));

    let (control, mut stopped_at) = (std::io::stdin(), None::<Instant>);
    let exit = loop {
        let mut watched =
            [PollFd::new(&runner_lives, PollFlags::IN), PollFd::new(&control, PollFlags::RDHUP)];
        let count = if stopped_at.is_some() { 1 } else { 2 };
        let _ = poll(&mut watched[..count], Some(&TICK));
        network.maintain();
        if !watched[1].revents().is_empty() {
            stopped_at = Some(Instant::now());
        }
        let mut reaped = std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok().flatten());
        match reaped.find(|&(pid, _)| pid == runner) {
            Some((_, status)) if status.exit_status() == Some(0) => break Exit::Pass,
            Some(_) => break Exit::Broke,
            None if stopped_at.is_some_and(|then| then.elapsed() > GRACE) => break Exit::Broke,
            None => {}
        }
    };
    network.leave();
    Ok(exit)
}
