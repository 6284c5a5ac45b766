//! The files that clients see differently, where the sandbox would mount them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use flakeline_scenarios::plan::Plan;
use rustix::process::geteuid;

use crate::network::sandbox::{KRB5_CONFIG, SSH_CONFIG};
use crate::os::scratch::Scratch;

pub(super) fn set_up(plan: &Plan, scratch: &Scratch) -> Result<()> {
    // For resolvers other than glibc's.
    fs::write(scratch.cover("/etc/resolv.conf")?, plan.network.resolv_conf())?;
    // A command that dials what it likes keeps the machine's names.
    if plan.dialled().is_none() {
        let hosts = format!("127.0.0.1 localhost {}\n::1 localhost\n", machine_name());
        fs::write(scratch.cover("/etc/hosts")?, hosts)?;
    }
    // It is written if the run has a KDC.
    symlink(scratch.path(KRB5_CONFIG), scratch.cover("/etc/krb5.conf")?)?;
    if !plan.uses_ssh() {
        return Ok(());
    }
    // It is written once the keys exist.
    symlink(scratch.path(SSH_CONFIG), scratch.cover("/etc/ssh/ssh_config")?)?;
    // The user's own may name a master connection or a jump host that leads to the real hosts.
    for home in homes().filter(|home| home.is_absolute()) {
        let cover = scratch.cover(home.join(".ssh/config"))?;
        scratch.write(&cover.to_string_lossy(), "")?;
    }
    Ok(())
}

pub(super) fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// `ssh` takes the one in `/etc/passwd`, and libraries take `HOME`.
fn homes() -> impl Iterator<Item = PathBuf> {
    let (passwd, user) =
        (fs::read_to_string("/etc/passwd").unwrap_or_default(), geteuid().as_raw().to_string());
    let entry = passwd.lines().find(|line| line.split(':').nth(2) == Some(&user));
    let listed = entry.and_then(|line| line.split(':').nth(5)).map(|home| Path::new(home).to_owned());
    listed.into_iter().chain(std::env::home_dir())
}
