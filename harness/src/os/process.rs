//! Finding programs, and ending a process with everything that it started.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};

/// Descendants inherit it, which finds them even after `setsid` and a double fork.
const TAG_VARIABLE: &str = "FLAKELINE_PROCESS";
/// Servers are installed here, and ordinary users' paths leave it out.
const SYSTEM_PATH: &str = ":/usr/local/sbin:/usr/sbin:/sbin";

pub fn find_program(program: &str, env: &[(String, String)], directory: &Path) -> Option<PathBuf> {
    let own = env.iter().rfind(|(name, _)| name == "PATH").map(|(_, path)| OsString::from(path));
    let mut path = own.or_else(|| std::env::var_os("PATH")).unwrap_or("/usr/bin:/bin".into());
    path.push(SYSTEM_PATH);
    which::which_in(program, Some(path), directory).ok()
}

pub struct Process {
    pub child: Child,
    pid: Pid,
    tag: String,
}

impl Process {
    pub fn spawn(mut command: Command, tag: String) -> Result<Self> {
        let program = command.as_std().get_program().to_string_lossy().into_owned();
        let child =
            command.env(TAG_VARIABLE, &tag).spawn().with_context(|| format!("cannot start `{program}`"))?;
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).context("the process has no id")?;
        Ok(Self { child, pid, tag })
    }

    pub fn take_output(&mut self) -> Result<(ChildStdout, ChildStderr)> {
        self.child.stdout.take().zip(self.child.stderr.take()).context("the client has no output")
    }

    /// As Ctrl-C does.
    pub fn interrupt(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process_group(self.pid, Signal::INT);
        }
    }

    pub fn kill_all(&mut self) {
        // Once the process is reaped, its id may belong to another.
        let is_ours = matches!(self.child.try_wait(), Ok(None));
        if is_ours {
            // Stopped first, so that its children are still its children when they are looked for.
            let _ = kill_process_group(self.pid, Signal::STOP);
        }
        kill_matching(is_ours.then_some(self.pid), Some(&self.tag));
        if is_ours {
            let _ = kill_process_group(self.pid, Signal::KILL);
        }
    }
}

pub fn kill_descendants(ancestor: Pid) {
    kill_matching(Some(ancestor), None);
}

/// Kills the descendants of `ancestor` and the processes that carry `tag`, until none is left.
fn kill_matching(ancestor: Option<Pid>, tag: Option<&str>) {
    let mark = tag.map(|tag| format!("{TAG_VARIABLE}={tag}"));
    let is_tagged = |pid: Pid| {
        let environment = |mark: &String| {
            Some(
                fs::read(format!("/proc/{pid}/environ"))
                    .ok()?
                    .split(|&byte| byte == 0)
                    .any(|entry| entry == mark.as_bytes()),
            )
        };
        mark.as_ref().and_then(environment).unwrap_or(false)
    };
    let mut killed = HashSet::new();
    for _ in 0..1000 {
        let living = living();
        let mut doomed: HashSet<Pid> =
            living.iter().map(|&(pid, _)| pid).filter(|&pid| is_tagged(pid)).chain(ancestor).collect();
        while let Some(&(child, _)) =
            living.iter().find(|(pid, parent)| doomed.contains(parent) && !doomed.contains(pid))
        {
            doomed.insert(child);
        }
        doomed.retain(|&pid| Some(pid) != ancestor);
        let is_news = !doomed.is_subset(&killed);
        doomed.iter().for_each(|&pid| _ = kill_process(pid, Signal::KILL));
        // The last sweep of a run waits until they are gone. An operation's need only know that they are doomed.
        if doomed.is_empty() || (!is_news && tag.is_some()) {
            return;
        }
        killed.extend(doomed);
        if !is_news {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

/// Each process that is no zombie, with its parent.
fn living() -> Vec<(Pid, Pid)> {
    let read = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        fields.next().filter(|&state| state != "Z")?;
        Some((pid, Pid::from_raw(fields.next()?.parse().ok()?)?))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}
