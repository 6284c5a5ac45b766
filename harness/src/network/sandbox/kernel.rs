//! The newest system calls that Flakeline makes, and whether this kernel has them.

use rustix::fs::CWD;
use rustix::io::Errno;
use rustix::mount::{OpenTreeFlags, open_tree};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

pub struct Call {
    name: &'static str,
    /// The first release of Linux that has it.
    since: (u32, u32),
    needed_by: &'static str,
    /// Fails with `ENOSYS` only if the call is missing. Distributions backport calls, so a version does not tell.
    attempt: fn() -> Result<(), Errno>,
}

pub const OPEN_TREE: Call = Call {
    name: "open_tree",
    since: (5, 2),
    needed_by: "the sandbox",
    attempt: || open_tree(CWD, "/", OpenTreeFlags::OPEN_TREE_CLOEXEC).map(drop),
};

pub const PIDFD_GETFD: Call = Call {
    name: "pidfd_getfd",
    since: (5, 6),
    needed_by: "`loss` towards the client",
    attempt: || {
        let process = pidfd_open(getpid(), PidfdFlags::empty())?;
        pidfd_getfd(&process, 0, PidfdGetfdFlags::empty()).map(drop)
    },
};

pub fn release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

impl Call {
    /// Says so if the call is missing here.
    pub fn lack(&self) -> Option<String> {
        ((self.attempt)() == Err(Errno::NOSYS)).then(|| self.missing_from(&release()))
    }

    fn missing_from(&self, release: &str) -> String {
        let Self { name, since: (major, minor), needed_by, .. } = self;
        let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
        if numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|found| found >= self.since) {
            format!(
                "{needed_by} needs the system call {name}, which Linux has from {major}.{minor} on; this is {release}, so a seccomp filter or an emulated kernel hides it"
            )
        } else {
            format!("{needed_by} needs Linux {major}.{minor} or later, for {name}, and this is {release}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernel_is_told_from_a_filter() {
        for (call, release, words) in [
            (OPEN_TREE, "4.19.0-27-amd64", "needs Linux 5.2 or later, for open_tree, and this is 4.19.0"),
            (OPEN_TREE, "5.2.0", "seccomp"),
            (PIDFD_GETFD, "5.4.0-200-generic", "needs Linux 5.6 or later"),
            (PIDFD_GETFD, "5.15.0", "seccomp"),
            (PIDFD_GETFD, "odd", "needs Linux 5.6 or later"),
        ] {
            assert!(call.missing_from(release).contains(words), "{release}");
        }
    }
}
