//! Who the clients and servers are inside the sandbox.
//!
//! An ordinary user keeps their id. Root gets a stand-in, because `sshd`, PostgreSQL and nginx, when they find that
//! they are root, switch to users that the sandbox does not have. Files of root's then belong to the stand-in.

use std::fs;

use rustix::process::{getegid, geteuid};

const STAND_IN: u32 = 61_184;
const STAND_IN_NAME: &str = "flakeline";

pub(super) fn inside(outside: u32) -> u32 {
    if outside == 0 { STAND_IN } else { outside }
}

fn name_in(table: &str, id: u32) -> Option<&str> {
    table.lines().find(|line| line.split(':').nth(2) == Some(&id.to_string()))?.split(':').next()
}

pub fn user_name() -> String {
    let passwd = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let known = name_in(&passwd, geteuid().as_raw()).map(str::to_owned);
    known.or_else(|| std::env::var("USER").ok()).unwrap_or(STAND_IN_NAME.to_owned())
}

/// `/etc/passwd` with an entry for us, without which `ssh` does not start.
pub(super) fn passwd() -> String {
    let (mut passwd, user, group) =
        (fs::read_to_string("/etc/passwd").unwrap_or_default(), geteuid().as_raw(), getegid().as_raw());
    if name_in(&passwd, user).is_none() {
        let home =
            std::env::var("HOME").ok().filter(|home| !home.contains([':', '\n'])).unwrap_or("/".to_owned());
        passwd = format!("{}\n{STAND_IN_NAME}:*:{user}:{group}::{home}:/bin/sh\n", passwd.trim_end());
    }
    passwd
}

/// `/etc/group` without `tty`, or `sshd` would try to give that group each terminal, and fail.
pub(super) fn group() -> String {
    let (groups, ours) = (fs::read_to_string("/etc/group").unwrap_or_default(), getegid().as_raw());
    let added = name_in(&groups, ours).is_none().then(|| format!("{STAND_IN_NAME}:*:{ours}:"));
    groups
        .lines()
        .filter(|line| !line.starts_with("tty:"))
        .chain(added.as_deref())
        .map(|line| format!("{line}\n"))
        .collect()
}
