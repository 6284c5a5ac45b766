//! `serve = "winrm"`.

use super::script::{LOGIN, Script};
use super::server::{Protocol, Server};
use crate::keys::{Keys, Slot, form};

pub const WINRM: Protocol = Protocol {
    name: "winrm",
    port: 5985,
    actions: &["Create", "Command", "Send", "Receive", "Signal", "Delete", "Get", "Identify"],
    blank: || Server::Winrm(Winrm::default()),
};

#[derive(Clone, Debug, Default)]
pub struct Winrm {
    pub script: Script,
    pub user: String,
    pub password: String,
    /// Whatever the user and the password, as an inventory's hosts do.
    pub admits_anyone: bool,
    pub max_shells: u64,
    /// Commands in one shell that the client has not cleaned up.
    pub max_operations: u64,
}

impl Winrm {
    pub(super) fn keys(&mut self, keys: &mut Keys<'_>) {
        self.script.keys(keys);
        keys.key("user", "Who may log in.", form::text(), Slot::Or(&mut self.user, LOGIN.to_owned()));
        keys.key("password", "Their password.", form::text(), Slot::Or(&mut self.password, LOGIN.to_owned()));
        let about = "The most WinRM shells on one host.";
        keys.key("max_shells", about, form::count(1..=10_000), Slot::Or(&mut self.max_shells, 30));
        let about = "The most commands in one WinRM shell.";
        keys.key("max_operations", about, form::count(1..=10_000), Slot::Or(&mut self.max_operations, 1500));
    }
}
