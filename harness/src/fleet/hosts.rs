//! The hosts as a client knows them: their names, where they are, and which of them get operations.

use std::net::SocketAddr;
use std::sync::Arc;

use flakeline_faults::address::Via;
use flakeline_faults::engine::Engine;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::hosts::{Group, Member, Service};
use smallvec::SmallVec;

use crate::job::Target;
use crate::network::Network;

pub struct Hosts {
    plan: Arc<Plan>,
    network: Arc<dyn Network>,
    engine: Arc<Engine>,
    /// Those that the scenario lists.
    listed: Vec<Listed>,
    /// Those that this cell gives operations.
    pub targets: Vec<Target>,
}

struct Listed {
    /// The position of its first service's group, and its own in that group.
    group: usize,
    nth: usize,
    /// What a client must be given, if that is not its name.
    alias: Option<Box<str>>,
    /// For each of its ports, the position in [`Plan::servers`] of what answers there.
    servers: SmallVec<[usize; 2]>,
}

impl Hosts {
    pub fn new(
        plan: Arc<Plan>,
        network: Arc<dyn Network>,
        engine: Arc<Engine>,
        targets: Vec<Target>,
    ) -> Self {
        let firsts = plan.servers().enumerate().filter(|(_, server)| server.nth == 0);
        let firsts: Vec<usize> = firsts.map(|(number, _)| number).collect();
        let server = |service: &Service<'_>| {
            firsts[service.position] + if service.group.is_each() { service.nth } else { 0 }
        };
        let list = |member: &Member<'_>| Listed {
            group: member.services[0].position,
            nth: member.services[0].nth,
            alias: Some(member.dial_name()).filter(|name| name != member.name).map(Into::into),
            servers: member
                .services
                .iter()
                .filter(|service| !service.group.is_agents())
                .map(server)
                .collect(),
        };
        let listed = plan.members().iter().map(list).collect();
        Self { plan, network, engine, listed, targets }
    }

    /// Those that the scenario lists.
    pub fn all(&self) -> std::ops::Range<usize> {
        0..self.listed.len()
    }

    /// A name under a wildcard has the wildcard's entry, and an agent's path that of its host.
    fn listed(&self, host: usize) -> &Listed {
        self.listed.get(host).unwrap_or_else(|| {
            let late = self.engine.host(host);
            let origin = late.spec().wildcard.or(late.agent().map(|_| late.served()));
            self.listed(origin.expect("only wildcards and agents add hosts"))
        })
    }

    pub fn group_number(&self, host: usize) -> usize {
        self.listed(host).group
    }

    /// Of the service that the host's operations go to.
    pub fn group(&self, host: usize) -> &Group {
        &self.plan.groups[self.group_number(host)]
    }

    /// The position in [`Plan::servers`] of what answers at one of the host's ports.
    pub(super) fn server(&self, host: usize, via: Via) -> usize {
        self.listed(host).servers[usize::from(via.service)]
    }

    /// The first host that the server at that position in [`Plan::servers`] answers for.
    pub fn served_by(&self, server: usize) -> Option<usize> {
        self.listed.iter().position(|listed| listed.servers.contains(&server))
    }

    /// The name and port at which an outside client finds that server.
    pub fn place_of(&self, server: usize) -> Option<String> {
        let host = self.served_by(server)?;
        let (_, address) =
            self.listed[host].servers.iter().zip(self.services(host)).find(|(other, _)| **other == server)?;
        let name = self.dial_name(host);
        Some(if name.contains(':') { address.to_string() } else { format!("{name}:{}", address.port()) })
    }

    pub fn name(&self, host: usize) -> &str {
        &self.group(host).names[self.listed(host).nth]
    }

    fn name_to_look_up(&self, host: usize) -> &str {
        self.listed(host).alias.as_deref().unwrap_or_else(|| self.name(host))
    }

    /// The name that an outside client is given for the host.
    pub fn dial_name(&self, host: usize) -> &str {
        if self.network.capabilities().own_addresses { self.name_to_look_up(host) } else { "127.0.0.1" }
    }

    /// The host and port in a URL of the built-in client, which can look names up in any mode.
    pub fn authority(&self, host: usize) -> String {
        let (name, address) = (self.name_to_look_up(host), self.address(host));
        if name.contains(':') { address.to_string() } else { format!("{name}:{}", address.port()) }
    }

    /// The host's first address, with the port to dial.
    pub fn address(&self, host: usize) -> SocketAddr {
        self.address_via(host, self.first_via(host))
    }

    /// The host's first address, with each of its ports.
    pub fn services(&self, host: usize) -> impl Iterator<Item = SocketAddr> {
        let services = (0..).zip(&self.listed(host).servers);
        services.map(move |(service, _)| self.address_via(host, Via { service, ..self.first_via(host) }))
    }

    fn first_via(&self, host: usize) -> Via {
        Via { family: self.engine.host(host).spec().addresses[0], ..Via::FIRST_IPV4 }
    }

    pub fn address_via(&self, host: usize, via: Via) -> SocketAddr {
        self.network.address(&self.engine.host(host), via)
    }
}
