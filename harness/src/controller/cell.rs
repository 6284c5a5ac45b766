//! The controller's handle on a running cell.

use std::os::fd::OwnedFd;
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStdout, Command};

use crate::job::Job;

const READ_SIZE: usize = 256 << 10;

pub struct Cell {
    child: Child,
    /// The cell stops when this closes, as it also does when the controller is killed.
    control: Option<UnixStream>,
    events: ChildStdout,
    unread: Vec<u8>,
}

/// This very program, even if its file has been replaced, out of reach of the terminal's Ctrl-C.
pub(super) fn helper(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("flakeline").arg(subcommand).stdout(Stdio::piped()).process_group(0);
    command
}

impl Cell {
    pub async fn start(job: &Job) -> Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut command = helper("__cell");
        crate::network::new(job.mode).equip(&mut command)?;
        if job.session.is_some() {
            // The user's command must be able to read the terminal.
            command.process_group(rustix::process::getpgrp().as_raw_nonzero().get());
        }
        let mut child =
            command.stdin(OwnedFd::from(theirs)).spawn().context("cannot start a process for the fleet")?;
        let events = child.stdout.take().context("the cell has no output")?;
        // A larger pipe only saves the cell some waiting.
        let _ = rustix::pipe::fcntl_setpipe_size(&events, 1 << 20);
        let mut control = UnixStream::from_std(ours)?;
        control
            .write_all((serde_json::to_string(job)? + "\n").as_bytes())
            .await
            .context("cannot hand the cell its job")?;
        Ok(Self { child, control: Some(control), events, unread: Vec::new() })
    }

    /// The next whole lines of history, or nothing at the end. Safe to cancel.
    pub async fn read_lines(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            self.unread.reserve(READ_SIZE);
            if self.events.read_buf(&mut self.unread).await? == 0 {
                return Ok(None);
            }
            if let Some(last) = self.unread.iter().rposition(|&byte| byte == b'\n') {
                let rest = self.unread.split_off(last + 1);
                return Ok(Some(std::mem::replace(&mut self.unread, rest)));
            }
        }
    }

    pub fn stop(&mut self) {
        self.control = None;
    }

    pub fn is_stopping(&self) -> bool {
        self.control.is_none()
    }

    /// Returns once none of the cell's processes is left.
    pub async fn wait(mut self) -> Result<ExitStatus> {
        Ok(self.child.wait().await?)
    }
}
