//! `serve = "ssh"`.

use super::script::{LOGIN, Script};
use super::server::{Protocol, Server};
use crate::keys::form::{self, Form, Shape};
use crate::keys::{Keys, Slot};
use crate::syntax::diagnostic::Result;
use crate::syntax::read;
use crate::syntax::tree::Node;
use crate::units;

pub const SSH: Protocol =
    Protocol { name: "ssh", port: 22, actions: &["exec", "sftp"], blank: || Server::Ssh(Ssh::default()) };

#[derive(Clone, Debug, Default)]
pub struct Ssh {
    pub script: Script,
    /// Any user may log in if it is unset.
    pub user: Option<String>,
    pub password: String,
    /// Whatever the user and the password, as an inventory's hosts do.
    pub admits_anyone: bool,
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

impl Ssh {
    pub(super) fn keys(&mut self, keys: &mut Keys<'_>) {
        self.script.keys(keys);
        keys.key("user", "Who may log in.", form::text(), Slot::Optional(&mut self.user));
        keys.key("password", "Their password.", form::text(), Slot::Or(&mut self.password, LOGIN.to_owned()));
        let limit = Form::new(Shape::Text, max_startups, |MaxStartups { start, percent, full }| {
            format!("{start}:{percent}:{full}")
        });
        let about = "As in sshd_config: a number, or START:PERCENT:FULL.";
        keys.key("max_startups", about, limit, Slot::Optional(&mut self.max_startups));
        let about = "The most channels on one SSH connection.";
        keys.key("max_sessions", about, form::count(1..=10_000), Slot::Or(&mut self.max_sessions, 1000));
    }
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
