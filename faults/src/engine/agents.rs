//! Agents: long-lived clients, each at an address of its own.
//!
//! An agent is a host of the table that takes operations and no connection. Its traffic to one host is a *path*, which
//! is a further entry of the table. A path has its own counts and its own key, so no agent's draws depend on another's.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{ActiveRule, Engine, Event, Host, HostSpec, RuleId};
use crate::address::{self, MAX_HOSTS};
use crate::kinds::Point;
use crate::rule::{Hosts, Rate, glob_matches};

/// What an entry of the engine's table stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Host,
    /// Its spec has a fixed IPv4 address, and the one port 0. As a back end, it works for every operation.
    Agent,
    /// The rest of its spec is the host's.
    Path {
        agent: usize,
        host: usize,
    },
}

/// Whether the rule's `from` covers each of the agents among `specs`, by its index. A share of them is exact.
pub(super) fn covered(active: &ActiveRule, specs: &[HostSpec]) -> Vec<(usize, bool)> {
    let mut agents: Vec<usize> = (0..specs.len()).filter(|&index| specs[index].role == Role::Agent).collect();
    agents.sort_by_cached_key(|&index| active.key.named("from").named(&specs[index].name));
    let covers = |rank: usize, name: &str| match &active.rule.trigger.from {
        Hosts::All => true,
        Hosts::Globs(globs) => globs.iter().any(|glob| glob_matches(glob, name)),
        Hosts::Share(share) => rank < ((share * agents.len() as f64).round() as usize).max(1),
    };
    agents.iter().enumerate().map(|(rank, &index)| (index, covers(rank, &specs[index].name))).collect()
}

impl Engine {
    /// The agent that has this address.
    pub fn agent_at(&self, address: IpAddr) -> Option<usize> {
        let address = self.has_agents.then(|| address::agent_ipv4(address)).flatten()?;
        self.hosts.by_place.get(&(address.into(), 0)).copied()
    }

    /// The name in the table, which also keys the draws.
    pub(super) fn table_name(&self, spec: &HostSpec) -> String {
        match spec.role {
            Role::Path { agent, .. } => format!("{}\n{}", self.hosts[agent].spec.name, spec.name),
            Role::Host | Role::Agent => spec.name.clone(),
        }
    }

    /// The paths for whose agent and host `wanted` holds.
    pub(super) fn paths(self: &Arc<Self>, wanted: impl Fn(usize, usize) -> bool) -> Vec<Host> {
        let late = if self.has_agents { self.hosts.initial.len()..self.hosts.len() } else { 0..0 };
        let is_wanted = |&index: &usize| matches!(self.hosts[index].spec.role, Role::Path { agent, host } if wanted(agent, host));
        late.filter(is_wanted).map(|index| Host::new(Arc::clone(self), index)).collect()
    }
}

impl Host {
    /// The host as a client at `source` meets it, which for an agent is its path. `service` is the position of the
    /// port that was dialled, if one was.
    pub fn seen_from(self, source: IpAddr, service: Option<u16>) -> Self {
        let Some(agent) = self.engine.agent_at(source).filter(|_| self.spec().role == Role::Host) else {
            return self;
        };
        let path = self.engine.add_host(HostSpec {
            role: Role::Path { agent, host: self.index },
            is_backend: false,
            is_shared: false,
            wildcard: None,
            ..self.spec().clone()
        });
        let Some(path) = path else {
            let what =
                format!("the hosts, the agents and the pairs of them that talk are more than {MAX_HOSTS}");
            self.engine.report(Event::Trouble { what: &what });
            return self;
        };
        Self { service, ..path }
    }

    /// The agent whose path this is.
    pub fn agent(&self) -> Option<Self> {
        let Role::Path { agent, .. } = self.spec().role else { return None };
        Some(Self::new(Arc::clone(&self.engine), agent))
    }

    /// The index of the host that answers: where a path leads, or else its own.
    pub fn served(&self) -> usize {
        if let Role::Path { host, .. } = self.spec().role { host } else { self.index }
    }

    /// Whether this agent has had a connection to any host.
    pub fn has_connected(&self) -> bool {
        let paths = self.engine.paths(|agent, _| agent == self.index);
        paths.iter().any(|path| path.entry().state.lock().accepted > 0)
    }

    /// Whether a rule can apply to an entry of this role now.
    pub(super) fn role_admits(&self, id: RuleId) -> bool {
        let ActiveRule { rule, properties, .. } = &self.engine.rules[id];
        let trigger = &rule.trigger;
        match self.spec().role {
            Role::Host => trigger.from == Hosts::All,
            Role::Agent => false,
            // The clock stands still while agents start, so such a rule would keep them out for ever. One
            // that is drawn for a whole connection may get no later chance.
            Role::Path { .. } => {
                self.engine.epoch.get().is_some()
                    || matches!(properties.point, Point::Use | Point::Connection)
                    || !(trigger.is_timed() || trigger.rate_over.is_some() || properties.lasts.is_some())
            }
        }
    }

    /// The connections that others have open to the same host. Only the fleet's thread may call this with a lock held.
    pub(super) fn open_beside(&self) -> u64 {
        let served = self.served();
        let paths = self.engine.paths(|_, host| host == served);
        let others = paths.iter().map(Self::index).chain([served]).filter(|&index| index != self.index);
        let open = others.map(|index| {
            let state = self.engine.hosts[index].state.lock();
            state.links.len() as u64 + state.admitted
        });
        open.sum()
    }

    /// Counts a path's opportunity towards the rate of its host. Locks are as for [`Host::open_beside`].
    pub(super) fn is_host_over(&self, id: RuleId, rate: Rate, now: Duration) -> bool {
        self.engine.hosts[self.served()].state.lock().rule_states[id].rare().rate.is_over(rate, now)
    }

    pub(super) fn is_path(&self) -> bool {
        matches!(self.spec().role, Role::Path { .. })
    }
}
