//! The settings of the hosts that take commands: `ssh` and `winrm`. They execute nothing; a script gives each
//! command its result.

use std::time::Duration;

use regex::Regex;

use super::faults::pause;
use crate::diagnostic::Result;
use crate::read::{self, Table};
use crate::tree::Node;
use crate::units;

/// The user and the password that the generated inventory and the bundled stacks log in with.
pub const LOGIN: &str = "flakeline";

#[derive(Clone, Debug)]
pub struct Ssh {
    pub script: Script,
    /// Any user may log in if it is unset.
    pub user: Option<String>,
    pub password: String,
    pub max_startups: Option<MaxStartups>,
    pub max_sessions: u64,
}

/// As in `sshd_config`: from `start` connections that have not logged in, `percent` of new ones are dropped,
/// rising to all at `full`.
#[derive(Clone, Copy, Debug)]
pub struct MaxStartups {
    pub start: u64,
    pub percent: u64,
    pub full: u64,
}

#[derive(Clone, Debug)]
pub struct Winrm {
    pub script: Script,
    pub user: String,
    pub password: String,
    pub max_shells: u64,
    /// Commands in one shell that the client has not cleaned up.
    pub max_operations: u64,
}

#[derive(Clone, Debug)]
pub struct Script {
    matching: Vec<(Regex, ScriptEntry)>,
    otherwise: ScriptEntry,
}

#[derive(Clone, Debug)]
pub struct ScriptEntry {
    /// Unset for the usual answer.
    pub stdout: Option<String>,
    pub stderr: String,
    pub exit: u32,
    /// Unset if it never ends.
    pub takes: Option<Duration>,
    /// Running it again does no harm, so the ledger ignores it.
    pub is_idempotent: bool,
}

impl Script {
    pub fn entry_for(&self, command: &str) -> &ScriptEntry {
        self.matching
            .iter()
            .find(|(pattern, _)| pattern.is_match(command))
            .map_or(&self.otherwise, |(_, step)| step)
    }
}

fn read_script(host: &Table<'_>) -> Result<Script> {
    let takes = host.get("takes", pause)?.unwrap_or(Some(Duration::ZERO));
    let step = |node: &Node| {
        let table = Table::with_keys(
            node,
            "a step of `script`",
            &["match", "stdout", "stderr", "exit", "takes", "idempotent"],
        )?;
        let step = ScriptEntry {
            stdout: table.get("stdout", read::text)?,
            stderr: table.get("stderr", read::text)?.unwrap_or_default(),
            exit: table.get("exit", read::count(0..=255))?.unwrap_or(0) as u32,
            takes: table.get("takes", pause)?.unwrap_or(takes),
            is_idempotent: table.get("idempotent", read::boolean)?.unwrap_or(false),
        };
        Ok((table.need("match", "\"^apt-get\"", read::pattern)?, step))
    };
    let otherwise = ScriptEntry { stdout: None, stderr: String::new(), exit: 0, takes, is_idempotent: false };
    Ok(Script { matching: host.get("script", read::list(step))?.unwrap_or_default(), otherwise })
}

pub(super) fn read_ssh(table: &Table<'_>) -> Result<Ssh> {
    Ok(Ssh {
        script: read_script(table)?,
        user: table.get("user", read::text)?,
        password: table.get("password", read::text)?.unwrap_or(LOGIN.to_owned()),
        max_startups: table.get("max_startups", max_startups)?,
        max_sessions: table.get("max_sessions", read::count(1..=10_000))?.unwrap_or(1000),
    })
}

fn max_startups(node: &Node) -> Result<MaxStartups> {
    let numbers: Option<Vec<u64>> =
        read::text(node)?.split(':').map(|number| units::count(number).ok()).collect();
    match numbers.as_deref() {
        Some(&[limit]) if limit > 0 => Ok(MaxStartups { start: limit, percent: 100, full: limit }),
        Some(&[start, percent, full]) if start > 0 && percent <= 100 && start <= full => {
            Ok(MaxStartups { start, percent, full })
        }
        _ => Err(node
            .origin
            .problem("expected a number, or START:PERCENT:FULL")
            .help("sshd's default is \"10:30:100\"")),
    }
}

pub(super) fn read_winrm(table: &Table<'_>) -> Result<Winrm> {
    Ok(Winrm {
        script: read_script(table)?,
        user: table.get("user", read::text)?.unwrap_or(LOGIN.to_owned()),
        password: table.get("password", read::text)?.unwrap_or(LOGIN.to_owned()),
        max_shells: table.get("max_shells", read::count(1..=10_000))?.unwrap_or(30),
        max_operations: table.get("max_operations", read::count(1..=10_000))?.unwrap_or(1500),
    })
}
