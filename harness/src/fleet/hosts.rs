//! The hosts as a client knows them: their names, where they are, and which of them get operations.

use std::net::SocketAddr;
use std::sync::Arc;

use flakeline_faults::address::Via;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::hosts::Group;

use crate::job::Target;
use crate::network::Network;

pub struct Hosts {
    plan: Arc<Plan>,
    network: Arc<dyn Network>,
    /// Each host's group, and its place there.
    places: Vec<(usize, usize)>,
    /// Those that this cell gives operations.
    pub targets: Vec<Target>,
}

impl Hosts {
    pub fn new(plan: Arc<Plan>, network: Arc<dyn Network>, targets: Vec<Target>) -> Self {
        let each = plan
            .groups
            .iter()
            .enumerate()
            .flat_map(|(position, group)| (0..group.names.len()).map(move |nth| (position, nth)));
        Self { places: each.collect(), plan, network, targets }
    }

    pub fn all(&self) -> std::ops::Range<usize> {
        0..self.places.len()
    }

    pub fn group_number(&self, host: usize) -> usize {
        self.places[host].0
    }

    pub fn group(&self, host: usize) -> &Group {
        &self.plan.groups[self.group_number(host)]
    }

    pub fn name(&self, host: usize) -> &str {
        &self.group(host).names[self.places[host].1]
    }

    /// The name that an outside client is given for the host.
    pub fn dial_name(&self, host: usize) -> &str {
        if self.network.capabilities().own_addresses { self.name(host) } else { "127.0.0.1" }
    }

    /// The host's first address, with the port to dial.
    pub fn address(&self, host: usize) -> SocketAddr {
        self.address_via(host, Via { family: self.group(host).addresses[0], ..Via::FIRST_IPV4 })
    }

    pub fn address_via(&self, host: usize, via: Via) -> SocketAddr {
        self.network.address(host, via, self.group(host).port)
    }
}
