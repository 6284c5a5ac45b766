//! The files that clients see differently in the sandbox.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use flakeline_faults::address::RESOLVER;
use flakeline_scenarios::plan::Plan;
use rustix::fs::CWD;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount, mount_change, move_mount,
    open_tree,
};

use super::HOSTNAME;

/// Daemons that answer look-ups over Unix sockets, from outside the sandbox.
const HIDDEN: [&str; 4] = ["/run/nscd", "/var/run/nscd", "/run/systemd/resolve", "/run/avahi-daemon"];

pub(super) fn set_up(plan: &Plan, scratch: &Path) -> Result<()> {
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context("cannot make the sandbox's mounts private")?;
    mount("proc", "/proc", "proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None)
        .context("cannot mount a fresh /proc")?;

    let line = |key: &str, words: &[String]| {
        if words.is_empty() { String::new() } else { format!("{key} {}\n", words.join(" ")) }
    };
    let network = &plan.network;
    let resolv = format!(
        "nameserver {RESOLVER}\n{}{}",
        line("search", &network.search),
        line("options", &network.options)
    );
    let nsswitch = fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default();
    let nsswitch = nsswitch
        .lines()
        .filter(|line| !line.trim_start().starts_with("hosts:"))
        .chain(["hosts: files dns\n"]);
    replace("/etc/resolv.conf", &resolv, scratch)?;
    replace("/etc/hosts", &format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n"), scratch)?;
    replace("/etc/nsswitch.conf", &nsswitch.collect::<Vec<_>>().join("\n"), scratch)?;
    for folder in HIDDEN.into_iter().filter(|folder| Path::new(folder).is_dir()) {
        mount("tmpfs", folder, "tmpfs", MountFlags::RDONLY, None)
            .with_context(|| format!("cannot hide {folder}"))?;
    }
    Ok(())
}

/// Mounts `text` over `target`, if that exists. A symbolic link is covered, not followed, so it may dangle.
fn replace(target: &str, text: &str, scratch: &Path) -> Result<()> {
    if fs::symlink_metadata(target).is_err() {
        return Ok(());
    }
    let copy = scratch.join(target.replace('/', "_"));
    fs::write(&copy, text).with_context(|| format!("cannot write {}", copy.display()))?;
    let tree = open_tree(CWD, &copy, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC);
    let moved =
        tree.and_then(|tree| move_mount(tree, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH));
    moved.with_context(|| format!("cannot mount over {target}"))
}
