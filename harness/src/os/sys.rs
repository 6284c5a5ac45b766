//! The few calls that need `unsafe`.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use rustix::process::Pid;
use rustix::thread::UnshareFlags;

/// The child's id in the parent, and nothing in the child. Fails unless the process has a single thread.
pub fn fork() -> io::Result<Option<Pid>> {
    if has_threads() {
        return Err(io::Error::other("cannot fork a process that has threads"));
    }
    // SAFETY: with one thread, no lock can be held by a thread that the child lacks.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

fn has_threads() -> bool {
    std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() > 1)
}

/// With no value, removes it. Fails unless the process has a single thread.
pub fn set_variable(name: &str, value: Option<&OsStr>) -> io::Result<()> {
    if has_threads() {
        return Err(io::Error::other("cannot change the environment of a process that has threads"));
    }
    // SAFETY: no other thread can be reading the environment.
    unsafe {
        match value {
            Some(value) => std::env::set_var(name, value),
            None => std::env::remove_var(name),
        }
    }
    Ok(())
}

/// Calls a `flakeline_` function of intercept mode's library. Nothing if that is not loaded.
pub fn call_preloaded(name: &CStr) -> Option<()> {
    // SAFETY: the name ends with a zero. The library's own functions take nothing and give nothing, and a null
    // pointer is `None`.
    let function: Option<extern "C" fn()> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) };
    function.map(|function| function())
}

pub fn unshare(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: the one unsound flag, which splits the descriptor table between threads, is taken out.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags - UnshareFlags::FILES) }?)
}

/// Takes over a descriptor that the controller left open for this process, and closes it to children.
pub fn adopt(descriptor: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: it was inherited under this number, nothing else in this process owns it, and it is adopted once.
    let owned = unsafe { OwnedFd::from_raw_fd(descriptor) };
    rustix::io::fcntl_setfd(&owned, rustix::io::FdFlags::CLOEXEC)?;
    Ok(owned)
}

/// Leaves the terminal's Ctrl-C and Ctrl-\ to the user's command. Unlike ignoring them, this is not inherited.
pub fn survive_terminal_signals() {
    extern "C" fn nothing(_: libc::c_int) {}
    for signal in [libc::SIGINT, libc::SIGQUIT] {
        // SAFETY: a handler that does nothing is safe in any context.
        unsafe { libc::signal(signal, nothing as *const () as libc::sighandler_t) };
    }
}
