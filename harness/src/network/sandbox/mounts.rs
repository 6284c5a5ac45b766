//! The files that clients see differently in the sandbox.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use flakeline_scenarios::plan::Plan;
use rustix::fs::CWD;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount, mount_change, move_mount,
    open_tree,
};

use super::{HOSTNAME, KRB5_CONFIG, SSH_CONFIG, machines, user};

/// Daemons that answer look-ups over Unix sockets, from outside the sandbox.
const HIDDEN: [&str; 4] = ["/run/nscd", "/var/run/nscd", "/run/systemd/resolve", "/run/avahi-daemon"];

pub(super) fn set_up(plan: &Plan, scratch: &Path) -> Result<()> {
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context("cannot make the sandbox's mounts private")?;
    mount("proc", "/proc", "proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None)
        .context("cannot mount a fresh /proc")?;

    let nsswitch = fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default();
    let nsswitch = nsswitch
        .lines()
        .filter(|line| !line.trim_start().starts_with("hosts:"))
        .chain(["hosts: files dns\n"]);
    replace("/etc/resolv.conf", &plan.network.resolv_conf(), scratch)?;
    replace("/etc/hosts", &(hosts(plan) + &machines::host_lines(plan)), scratch)?;
    replace("/etc/nsswitch.conf", &nsswitch.collect::<Vec<_>>().join("\n"), scratch)?;
    replace("/etc/passwd", &user::passwd(), scratch)?;
    replace("/etc/group", &user::group(), scratch)?;
    set_up_ssh(plan, scratch)?;
    if plan.has_winrm() {
        // It is filled in with the clients' other files.
        cover("/etc/krb5.conf", "", &scratch.join(KRB5_CONFIG))?;
    }
    for folder in HIDDEN.into_iter().filter(|folder| Path::new(folder).is_dir()) {
        mount("tmpfs", folder, "tmpfs", MountFlags::RDONLY, None)
            .with_context(|| format!("cannot hide {folder}"))?;
    }
    Ok(())
}

/// A command that dials what it likes keeps the machine's names. The machine's own may have come from another source.
fn hosts(plan: &Plan) -> String {
    if plan.dialled().is_none() {
        return format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n");
    }
    let listed = String::from_utf8_lossy(&fs::read("/etc/hosts").unwrap_or_default()).into_owned();
    let own = rustix::system::uname().nodename().to_string_lossy().into_owned();
    match listed.split_whitespace().any(|name| name == own) {
        true => listed,
        false => format!("{listed}\n127.0.0.1 {own}\n"),
    }
}

fn set_up_ssh(plan: &Plan, scratch: &Path) -> Result<()> {
    // Root's files seem to belong to nobody here, and `ssh` rejects an included file that does.
    for entry in fs::read_dir("/etc/ssh/ssh_config.d").into_iter().flatten().flatten() {
        if let (Some(path), Ok(text)) = (entry.path().to_str(), fs::read_to_string(entry.path())) {
            replace(path, &text, scratch)?;
        }
    }
    if !plan.uses_ssh() {
        return Ok(());
    }
    // It is filled in once the keys exist.
    let config = scratch.join(SSH_CONFIG);
    config.parent().map_or(Ok(()), fs::create_dir_all)?;
    cover("/etc/ssh/ssh_config", "", &config)?;
    if let Some(own) = std::env::home_dir().map(|home| home.join(".ssh")).filter(|own| own.is_dir()) {
        mount("tmpfs", &own, "tmpfs", MountFlags::empty(), c"mode=700")
            .with_context(|| format!("cannot hide {}", own.display()))?;
    }
    Ok(())
}

fn replace(target: &str, text: &str, scratch: &Path) -> Result<()> {
    cover(target, text, &scratch.join(target.replace('/', "_")))
}

/// Writes `text` to `copy` and mounts that over `target`, if that exists. A symbolic link is covered, not followed,
/// so it may dangle.
fn cover(target: &str, text: &str, copy: &Path) -> Result<()> {
    if fs::symlink_metadata(target).is_err() {
        return Ok(());
    }
    let written =
        fs::write(copy, text).and_then(|()| fs::set_permissions(copy, fs::Permissions::from_mode(0o644)));
    written.with_context(|| format!("cannot write {}", copy.display()))?;
    let tree = open_tree(CWD, copy, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC);
    let moved =
        tree.and_then(|tree| move_mount(tree, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH));
    moved.with_context(|| format!("cannot mount over {target}"))
}
