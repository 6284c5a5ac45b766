//! Counts the connections to each destination that a command dials.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use flakeline_faults::destination::Owner;
use flakeline_reports::history::{Dialled, DialledServer};

/// A port scan must not fill the history.
const MOST_CLOSED: usize = 200;

#[derive(Default)]
pub(super) struct Dials {
    /// By host.
    open: BTreeMap<String, Dialled>,
    /// By machine and port, the attempts that found no server.
    closed: BTreeMap<String, Dialled>,
    /// The host of each machine and port that has had a server.
    hosts: HashMap<String, String>,
}

impl Dials {
    pub fn add(&mut self, place: &str, target: SocketAddr, server: Option<(&str, Owner)>) {
        let row = match server {
            Some((host, _)) => self.open.entry(host.to_owned()).or_default(),
            None => self.closed.entry(place.to_owned()).or_default(),
        };
        row.add_address(target.to_string());
        let Some((host, owner)) = server else { return row.refused += 1 };
        row.connections += 1;
        row.server = if owner == Owner::Command { DialledServer::Own } else { DialledServer::Outside };
        self.hosts.insert(place.to_owned(), host.to_owned());
    }

    pub fn detected(&mut self, host: &str, is_http: bool) {
        if let Some(row) = self.open.get_mut(host) {
            *if is_http { &mut row.http } else { &mut row.opaque } += 1;
        }
    }

    /// A port that was closed for a while, or in one address family, counts for its server.
    pub fn into_rows(mut self) -> impl Iterator<Item = Dialled> {
        self.closed.retain(|place, closed| {
            let row = self.hosts.get(place).and_then(|host| self.open.get_mut(host));
            row.map(|row| row.refused += closed.refused).is_none()
        });
        let rows = self.open.into_iter().chain(self.closed.into_iter().take(MOST_CLOSED));
        rows.map(|(host, row)| Dialled { host, ..row })
    }
}
