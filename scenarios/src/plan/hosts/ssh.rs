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

/// In bytes. OpenSSH takes no longer line.
const LONGEST_BANNER: usize = 8000;

#[derive(Clone, Debug, Default)]
pub struct Ssh {
    /// Lines that it sends before its version, as RFC 4253 allows in section 4.2.
    pub banner: Option<String>,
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
        let about = "Lines that an SSH host sends before its version.";
        keys.key(
            "banner",
            about,
            form::text().checked(|text, node| check_banner(text, node)),
            Slot::Optional(&mut self.banner),
        );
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

fn check_banner(text: &str, node: &Node) -> Result<()> {
    let (problem, help) = match text.len() {
        0 => ("the banner is empty".to_owned(), "leave the key out, or write \"\\n\" for one blank line"),
        length if length > LONGEST_BANNER => {
            (format!("a banner has at most {LONGEST_BANNER} bytes"), "shorten it")
        }
        _ if text.lines().any(|line| line.starts_with("SSH-")) => (
            "a client would take a line that starts with `SSH-` for the version".to_owned(),
            "give only the lines before the version, which the host sends itself",
        ),
        _ => return Ok(()),
    };
    Err(node.origin.problem(problem).help(help))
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
