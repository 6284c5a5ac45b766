//! The few calls that need `unsafe`, and process-wide set-up.
#![allow(unsafe_code)]

use std::io;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::UnshareFlags;

pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// The child's id in the parent, and nothing in the child. Fails unless the process has a single thread.
pub fn fork() -> io::Result<Option<Pid>> {
    if std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() > 1) {
        return Err(io::Error::other("cannot fork a process that has threads"));
    }
    // SAFETY: with one thread, no lock can be held by a thread that the child lacks.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

pub fn unshare(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: the one unsound flag, which splits the descriptor table between threads, is taken out.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags - UnshareFlags::FILES) }?)
}

/// Raises the soft limit on descriptors as far as it goes, and returns it.
pub fn raise_descriptor_limit() -> u64 {
    let limit = getrlimit(Resource::Nofile);
    // Clients inherit the limit, and some close every possible descriptor one by one.
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(1 << 20).max(limit.current.unwrap_or(0));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Short enough to type, and exact in any JSON reader.
pub fn random_number() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(0) % 1_000_000_000
}
