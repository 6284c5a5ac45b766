//! What a command dialled.

use serde::{Deserialize, Serialize};

/// The connections to one destination.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dialled {
    /// As rules name it.
    pub host: String,
    /// The first few that were dialled.
    pub addresses: Vec<String>,
    pub server: DialledServer,
    pub connections: u64,
    /// The attempts that found no server, whatever the rules.
    pub refused: u64,
    /// The connections that carried HTTP/1, and those that carried something else.
    pub http: u64,
    pub opaque: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DialledServer {
    /// The command started it.
    Own,
    Outside,
    /// No connection was ever made.
    #[default]
    None,
}

impl Dialled {
    const MOST_ADDRESSES: usize = 4;

    pub fn add_address(&mut self, address: String) {
        if self.addresses.len() < Self::MOST_ADDRESSES && !self.addresses.contains(&address) {
            self.addresses.push(address);
        }
    }

    pub(crate) fn absorb(&mut self, other: &Self) {
        other.addresses.iter().for_each(|address| self.add_address(address.clone()));
        self.server = self.server.min(other.server);
        self.connections = self.connections.saturating_add(other.connections);
        self.refused = self.refused.saturating_add(other.refused);
        self.http = self.http.saturating_add(other.http);
        self.opaque = self.opaque.saturating_add(other.opaque);
    }
}
