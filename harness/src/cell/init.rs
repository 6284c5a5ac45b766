//! Makes sure that no process outlives the run, whatever it does and whatever becomes of the controller.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{
    Signal, WaitOptions, getpid, set_child_subreaper, set_parent_process_death_signal, setsid, wait,
};

use super::{Setting, runner};
use crate::exit::Exit;
use crate::network::sandbox;
use crate::os::process::kill_descendants;
use crate::os::sys;

/// How long the runner gets to stop its servers and write its last lines.
const GRACE: Duration = Duration::from_secs(5);
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

pub(super) fn main(setting: Setting) -> Result<Exit> {
    // With no terminal, a client that wants to prompt fails instead of hanging.
    if setting.job.session.is_none() {
        setsid()?;
    }
    let is_sandboxed = setting.is_sandboxed();
    let pids = if is_sandboxed {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        Some(sandbox::enter(&setting.plan, &setting.scratch)?)
    } else {
        set_child_subreaper(Some(getpid())).context("cannot adopt the clients' orphans")?;
        None
    };
    let (runner_lives, held_by_runner) = pipe_with(PipeFlags::CLOEXEC)?;
    let Some(runner) = sys::fork()? else {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        std::mem::forget(held_by_runner);
        return runner::main(setting);
    };
    drop((held_by_runner, setting));

    let (control, mut stopped_at) = (std::io::stdin(), None::<Instant>);
    let exit = loop {
        let mut watched =
            [PollFd::new(&runner_lives, PollFlags::IN), PollFd::new(&control, PollFlags::RDHUP)];
        let count = if stopped_at.is_some() { 1 } else { 2 };
        let _ = poll(&mut watched[..count], Some(&TICK));
        pids.iter().for_each(sandbox::Pids::keep_within);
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
    // In the sandbox the kernel does this when process 1 ends.
    if !is_sandboxed {
        kill_descendants(getpid());
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
    }
    Ok(exit)
}
