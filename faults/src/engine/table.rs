//! The engine's hosts. The table only grows, so a host's index holds for the whole run.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::ops::Index;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::RwLock;
use smallvec::{SmallVec, smallvec};

use super::host::HostEntry;
use super::{ActiveRule, Engine, Host, Role, agents};
use crate::address::{self, Family, MAX_HOSTS, Via};
use crate::destination;
use crate::rule::{Hosts, glob_matches};

/// Its lists are inline, since a fleet has very many of these.
#[derive(Clone, Debug)]
pub struct HostSpec {
    pub name: String,
    /// It listens on each, at every one of its addresses.
    pub ports: SmallVec<[u16; 8]>,
    pub addresses: SmallVec<[Family; 8]>,
    /// Its first address, if that is not left to the address plan. Only an initial host can have one.
    pub fixed: Option<IpAddr>,
    pub ttl: Duration,
    /// Each look-up gets its addresses in another order.
    pub rotates: bool,
    /// It gets no operations of its own, so its faults belong to whichever are in flight on other hosts.
    pub is_backend: bool,
    /// The operations of other hosts call it too, so its faults belong to them as well as to its own.
    pub is_shared: bool,
    /// A back end that the client itself calls, so its look-ups and connections count for the operations.
    pub is_counted: bool,
    /// The index of the wildcard that it came from.
    pub wildcard: Option<usize>,
    /// It is a destination that a command dialled. Its `wildcard` takes the operations, and has no traffic of its own.
    pub is_dialled: bool,
    pub role: Role,
}

impl HostSpec {
    /// A host with one IPv4 address and one port.
    pub fn new(name: impl Into<String>, port: u16) -> Self {
        Self {
            name: name.into(),
            ports: smallvec![port],
            addresses: smallvec![Family::Ipv4],
            fixed: None,
            ttl: Duration::from_secs(30),
            rotates: false,
            is_backend: false,
            is_shared: false,
            is_counted: false,
            wildcard: None,
            is_dialled: false,
            role: Role::Host,
        }
    }

    /// Each of its addresses, with its first port.
    pub fn vias(&self, moved: bool) -> impl Iterator<Item = Via> {
        self.addresses.iter().zip(0..).map(move |(&family, slot)| Via { family, slot, moved, service: 0 })
    }

    /// The port that was dialled.
    pub fn port(&self, via: Via) -> u16 {
        self.ports[usize::from(via.service)]
    }
}

pub(super) struct HostTable {
    /// Apart from `late`, so that reaching one of them costs only a bounds check.
    pub initial: Vec<HostEntry>,
    late: boxcar::Vec<HostEntry>,
    /// Whoever adds a host holds it for writing, so a reader sees a table that stands still.
    pub by_name: RwLock<HashMap<String, usize>>,
    /// By name, the hosts that are added when they are first looked up.
    pub reserved: RwLock<HashMap<String, HostSpec>>,
    /// The hosts with a fixed address, by that and each of their ports.
    pub by_place: BTreeMap<(IpAddr, u16), usize>,
}

impl HostTable {
    pub fn new(specs: Vec<HostSpec>, rules: &[ActiveRule]) -> Self {
        let mut covered: Vec<_> = rules.iter().map(|active| covered_hosts(active, &specs)).collect();
        for (active, covers) in rules.iter().zip(&mut covered) {
            agents::covered(active, &specs)
                .into_iter()
                .for_each(|(agent, is_covered)| covers[agent] = is_covered);
        }
        let mut by_place = BTreeMap::new();
        for (index, spec) in specs.iter().enumerate() {
            by_place.extend(spec.ports.iter().filter_map(|&port| Some(((spec.fixed?, port), index))));
        }
        let by_name = specs.iter().enumerate().map(|(index, spec)| (spec.name.clone(), index)).collect();
        let entry = |(index, spec): (usize, HostSpec)| {
            HostEntry::new(&spec.name.clone(), spec, covered.iter().map(|hosts| hosts[index]).collect())
        };
        Self {
            initial: specs.into_iter().enumerate().map(entry).collect(),
            late: boxcar::Vec::new(),
            by_name: RwLock::new(by_name),
            reserved: RwLock::default(),
            by_place,
        }
    }

    pub fn len(&self) -> usize {
        self.initial.len() + self.late.count()
    }

    fn get(&self, index: usize) -> Option<&HostEntry> {
        self.initial.get(index).or_else(|| self.late.get(index - self.initial.len()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &HostEntry> {
        self.initial.iter().chain(self.late.iter().map(|(_, entry)| entry))
    }
}

impl Index<usize> for HostTable {
    type Output = HostEntry;

    #[inline]
    fn index(&self, index: usize) -> &HostEntry {
        self.get(index).expect("an index comes from the table")
    }
}

impl Engine {
    pub fn host(self: &Arc<Self>, index: usize) -> Host {
        Host::new(self.latest(), index)
    }

    /// Those that exist when it is called.
    pub fn hosts(self: &Arc<Self>) -> impl ExactSizeIterator<Item = Host> {
        (0..self.latest().hosts.len()).map(|index| self.host(index))
    }

    pub fn host_named(self: &Arc<Self>, name: &str) -> Option<Host> {
        let engine = self.latest();
        let index = *engine.hosts.by_name.read().get(name)?;
        Some(Host::new(engine, index))
    }

    /// The host that listens at a sandbox address.
    pub fn locate(self: &Arc<Self>, target: SocketAddr) -> Option<(Host, Via)> {
        let (engine, ip) = (self.latest(), target.ip().to_canonical());
        let (index, via) = match engine.hosts.by_place.get(&(ip, target.port())) {
            Some(&index) => (index, Via { family: Family::of(ip), ..Via::FIRST_IPV4 }),
            None => address::decode(ip)?,
        };
        let spec = &engine.hosts.get(index)?.spec;
        let service = spec.ports.iter().position(|&port| port == target.port())?.try_into().ok()?;
        let has_address = spec.addresses.get(usize::from(via.slot)) == Some(&via.family);
        let (host, via) = (Host::new(engine, index), Via { service, ..via });
        (has_address && host.address(via).ip() == ip).then_some((host, via))
    }

    pub(crate) fn has_fixed_address(&self, address: IpAddr) -> bool {
        self.hosts.by_place.range((address, 0)..=(address, u16::MAX)).next().is_some()
    }

    /// Has [`Engine::resolve`] add this host when it is first asked for it. A run that never does is the same as
    /// one without the host.
    pub fn reserve(&self, spec: HostSpec) {
        self.hosts.reserved.write().insert(spec.name.clone(), spec);
    }

    /// Adds a host during a run, or gives the one that has its name already. Nothing comes back once there are
    /// [`MAX_HOSTS`]. The draws of the other hosts stay as they are.
    pub fn add_host(self: &Arc<Self>, spec: HostSpec) -> Option<Host> {
        let mut by_name = self.hosts.by_name.write();
        let latest = self.latest();
        if !Arc::ptr_eq(self, &latest) {
            drop(by_name);
            return latest.add_host(spec);
        }
        let name = self.table_name(&spec);
        if let Some(&index) = by_name.get(&name) {
            return Some(Host::new(latest, index));
        }
        let index = Some(self.hosts.len()).filter(|&index| index < MAX_HOSTS)?;
        if spec.is_backend && !self.has_backends.swap(true, Relaxed) {
            for (host, entry) in self.hosts.iter().enumerate() {
                entry.state.lock().operations.numbers().for_each(|op| self.backends.adopt(op, host));
            }
        }
        let covers = |id: usize| match spec.role {
            Role::Path { agent, host } => [agent, host].iter().all(|&end| self.hosts[end].covered_by[id]),
            Role::Host | Role::Agent => covers_alone(&self.rules[id], &spec),
        };
        let covered_by = (0..self.rules.len()).map(covers).collect();
        self.hosts.late.push(HostEntry::new(&name, spec, covered_by));
        by_name.insert(name, index);
        Some(Host::new(latest, index))
    }
}

/// Among the initial hosts a share is exact.
fn covered_hosts(active: &ActiveRule, hosts: &[HostSpec]) -> Vec<bool> {
    let Hosts::Share(share) = active.rule.trigger.hosts else {
        return hosts.iter().map(|host| covers_alone(active, host)).collect();
    };
    let key = active.key.named("hosts");
    let mut order: Vec<usize> = (0..hosts.len()).filter(|&index| has_port(active, &hosts[index])).collect();
    order.sort_by_cached_key(|&index| key.named(&hosts[index].name));
    let wanted = ((share * order.len() as f64).round() as usize).max(1);
    let mut covers = vec![false; hosts.len()];
    order.into_iter().take(wanted).for_each(|index| covers[index] = true);
    covers
}

/// For a late host a share is a probability, drawn by its name, so the order in which hosts come does not matter.
fn covers_alone(active: &ActiveRule, host: &HostSpec) -> bool {
    has_port(active, host)
        && match &active.rule.trigger.hosts {
            Hosts::All => true,
            Hosts::Globs(globs) => {
                let aliases = if host.is_dialled { destination::aliases(&host.name) } else { Vec::new() };
                let mut names = aliases.iter().chain([&host.name]);
                names.any(|name| globs.iter().any(|glob| glob_matches(glob, name)))
            }
            Hosts::Share(share) => active.key.named("hosts").named(&host.name).unit() < *share,
        }
}

fn has_port(active: &ActiveRule, host: &HostSpec) -> bool {
    host.role == Role::Host && active.rule.trigger.port.is_none_or(|port| host.ports.contains(&port))
}
