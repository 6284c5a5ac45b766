//! Results by endpoint: what happened on each host, and to each kind of HTTP request.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::{KEPT, RunTally};
use crate::class::Class;
use crate::history::{Dialled, Event, WHOLE_FLEET};

/// A host on which a fault fired, a failure had its cause, or work ran twice.
#[derive(Clone, Debug, Default, Serialize)]
pub struct EndpointReport {
    pub host: String,
    /// Its own. A back end has none.
    pub operations: u64,
    pub fired: u64,
    /// The operations, of any host, that failed with a cause here.
    pub failed: u64,
    pub classes: BTreeMap<String, u64>,
    pub duplicates: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct RequestReport {
    pub endpoint: String,
    /// The method and the path.
    pub request: String,
    pub count: u64,
    /// Those that were cut, were answered by a fault, or whose client gave up first.
    pub lost: u64,
}

#[derive(Default)]
pub struct Endpoints {
    hosts: BTreeMap<String, EndpointReport>,
    requests: BTreeMap<(String, String), [u64; 2]>,
    dialled: BTreeMap<String, Dialled>,
}

impl Endpoints {
    pub(super) fn add(&mut self, event: &Event<'_>) {
        match event {
            Event::Fault { host, .. } => self.host(host).fired += 1,
            Event::Duplicate { host, .. } => self.host(host).duplicates += 1,
            Event::Operation(operation) if !operation.ok && !operation.causes.is_empty() => {
                let own =
                    Some(&*operation.host).filter(|&host| host != WHOLE_FLEET && operation.struck.is_empty());
                let class = operation.class.as_ref().unwrap_or(&Class::Other).name();
                for host in operation.struck.iter().map(String::as_str).chain(own) {
                    let host = self.host(host);
                    host.failed += 1;
                    *host.classes.entry(class.to_owned()).or_default() += 1;
                }
            }
            Event::Requests { endpoint, request, count, lost } => {
                let sums = self.requests.entry((endpoint.to_string(), request.to_string())).or_default();
                *sums = [sums[0].saturating_add(*count), sums[1].saturating_add(*lost)];
            }
            Event::Dialled(more) => {
                let first = || Dialled { host: more.host.clone(), ..Dialled::default() };
                self.dialled.entry(more.host.clone()).or_insert_with(first).absorb(more);
            }
            _ => {}
        }
    }

    fn host(&mut self, name: &str) -> &mut EndpointReport {
        self.hosts.entry(name.to_owned()).or_default()
    }

    /// The worst first.
    pub fn hosts(&self, runs: &[RunTally]) -> Vec<EndpointReport> {
        let mut hosts: Vec<_> = self.hosts.iter().collect();
        hosts.sort_by_key(|(_, host)| Reverse((host.failed, host.duplicates, host.fired)));
        let each = hosts.into_iter().take(KEPT).map(|(name, host)| EndpointReport {
            host: name.clone(),
            operations: runs.iter().filter_map(|run| run.hosts.get(name)).map(|own| own.operations).sum(),
            ..host.clone()
        });
        each.collect()
    }

    /// The busiest first.
    pub fn dialled(&self) -> Vec<Dialled> {
        let mut dialled: Vec<_> = self.dialled.values().collect();
        dialled.sort_by_key(|destination| Reverse((destination.connections, destination.refused)));
        dialled.into_iter().take(KEPT).cloned().collect()
    }

    /// The worst first.
    pub fn requests(&self) -> Vec<RequestReport> {
        let mut requests: Vec<_> = self.requests.iter().collect();
        requests.sort_by_key(|&(_, &[count, lost])| Reverse((lost, count)));
        let each = requests.into_iter().take(KEPT).map(|((endpoint, request), &[count, lost])| {
            RequestReport { endpoint: endpoint.clone(), request: request.clone(), count, lost }
        });
        each.collect()
    }
}
