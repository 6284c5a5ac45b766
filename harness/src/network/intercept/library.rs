//! Gets the library that this binary carries into the cell, from which it passes itself on to every child.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, StatVfsMountFlags, memfd_create, statvfs};
use tokio::process::Command;

use crate::os::sys;

pub(super) const BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));

const PRELOAD: &str = "LD_PRELOAD";
/// Turns the library on. Its value is `LIBRARY:FOLDER`.
const RUN: &str = "FLAKELINE_INTERCEPT";
const UNLOADED: &str = "the dynamic linker did not load Flakeline's library";

/// In the controller, which keeps the library in memory, so that nothing is left behind if it is killed.
pub(super) fn preload_into(cell: &mut Command) -> Result<()> {
    static IN_MEMORY: Mutex<Option<File>> = Mutex::new(None);
    ensure!(cfg!(target_env = "gnu"), "this Flakeline was not built for glibc");
    let mut in_memory = IN_MEMORY.lock();
    let file = match &mut *in_memory {
        Some(file) => file,
        none => {
            let made =
                memfd_create("flakeline", MemfdFlags::CLOEXEC).context("cannot make a file in memory")?;
            let mut file = File::from(made);
            file.write_all(BYTES)?;
            none.insert(file)
        }
    };
    let process = fs::canonicalize("/proc/self").context("cannot read /proc")?;
    let mut list = std::env::var_os(PRELOAD).unwrap_or_default();
    list.push(format!(":{}/fd/{}", process.display(), file.as_raw_fd()));
    cell.env(PRELOAD, list).env_remove(RUN);
    Ok(())
}

/// In the init process, while it has one thread.
pub(super) fn start(scratch: &Path) -> Result<()> {
    let list = std::env::var_os(PRELOAD).unwrap_or_default();
    let mut parts = list.as_bytes().rsplitn(2, |&byte| byte == b':').map(OsStr::from_bytes);
    let (in_memory, theirs) = parts.next().zip(parts.next()).context(UNLOADED)?;
    // A file is better where it can be loaded, because a child that has become another user can still read it.
    let file = scratch.join("preload.so");
    let can_load_file = !statvfs(scratch)?.f_flag.contains(StatVfsMountFlags::NOEXEC)
        && !file.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte));
    let mut run = OsString::from(in_memory);
    if can_load_file {
        fs::write(&file, BYTES).with_context(|| format!("cannot write {}", file.display()))?;
        run = file.into();
    }
    run.extend([OsStr::new(":"), scratch.as_os_str()]);
    sys::set_variable(PRELOAD, Some(theirs).filter(|theirs| !theirs.is_empty()))?;
    sys::set_variable(RUN, Some(&run))?;
    sys::call_preloaded(c"flakeline_start").context(UNLOADED)
}

/// Its calls go straight to the machine's network from now on.
pub(super) fn exempt_this_thread() -> Result<()> {
    sys::call_preloaded(c"flakeline_exempt_thread").context(UNLOADED)
}
