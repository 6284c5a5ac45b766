//! How the faults on an agent's paths get into the traces of the operations that measure it.
//!
//! An agent's traffic does not follow the operations, and a fault between two of them can fail every later one. So a
//! path remembers each fault as a setback, until the agent has got over it and an operation has proved that.

use std::cmp::Reverse;
use std::time::Duration;

use super::operations::{Audience, Operations};
use super::{Cause, Hit, Hold, Host, Place, Standing, Step, Trace};
use crate::address::Via;
use crate::symptom::Symptom;

/// What one path remembers.
#[derive(Default)]
pub(super) struct Setbacks {
    /// The latest for each cause and service.
    list: Vec<Setback>,
    /// The services that the agent has connected to.
    services: Vec<u16>,
    /// An operation that measured the agent has succeeded.
    has_worked: bool,
}

#[derive(Clone, Copy)]
struct Setback {
    hit: Hit,
    /// Unset for a look-up.
    service: Option<u16>,
    /// The agent was known to work before it.
    follows_success: bool,
    overcome_at: Option<Duration>,
}

impl Setbacks {
    fn add(&mut self, hit: Hit, service: Option<u16>) {
        // An outage cuts the connections to every port at once.
        let services = match service {
            None if hit.symptom == Some(Symptom::Reset) => self.services.iter().copied().map(Some).collect(),
            service => vec![service],
        };
        for service in services {
            self.list.retain(|other| (other.hit.cause, other.service) != (hit.cause, service));
            self.list.push(Setback { hit, service, follows_success: self.has_worked, overcome_at: None });
        }
    }

    /// Of an agent that has never worked, only what still stands can explain a failure.
    fn overcome(&mut self, now: Duration, is_over: impl Fn(&Setback) -> bool) {
        self.list.retain(|setback| setback.follows_success || !is_over(setback));
        for setback in self.list.iter_mut().filter(|setback| is_over(setback)) {
            setback.overcome_at.get_or_insert(now);
        }
    }
}

/// An agent that waits on a connection which a NAT has forgotten meets no reset. It hears nothing.
fn while_waiting(symptom: Option<Symptom>) -> Option<Symptom> {
    symptom.map(|symptom| if symptom == Symptom::Forgotten { Symptom::Silence } else { symptom })
}

/// Of a path.
impl Host {
    fn with_setbacks<T>(&self, change: impl FnOnce(&mut Setbacks) -> T) -> T {
        change(self.entry().state.lock().setbacks.get_or_insert_default())
    }

    fn place(&self, service: Option<u16>, standing: Standing) -> Place {
        let port = service.map(|service| self.spec().ports[usize::from(service)]);
        Place::Agent { path: self.index as u32, port, standing }
    }

    /// Visits the operations in flight that measure the agent, host by host. No lock may be held.
    pub(super) fn for_measuring(&self, visit: impl Fn(&mut Operations, usize)) {
        let Some(agent) = self.agent() else { return };
        let mut hosts = match self.engine.backends().filter(|_| agent.spec().is_backend) {
            Some(backends) => backends.served().into_iter().map(|(_, host)| host).collect(),
            None => vec![agent.index],
        };
        hosts.sort_unstable();
        hosts.dedup();
        for host in hosts {
            let operations = &mut self.engine.hosts[host].state.lock().operations;
            if host == agent.index || host == self.served() {
                operations.note_contact();
            }
            visit(operations, agent.index);
        }
    }

    pub(super) fn record_on_path(&self, hit: Hit) {
        if hit.symptom.is_some() {
            self.with_setbacks(|setbacks| setbacks.add(hit, self.service));
        }
        let place = self.place(self.service, Standing::Fresh);
        let (now, hit) = (self.engine.now(), Hit { symptom: while_waiting(hit.symptom), place, ..hit });
        self.for_measuring(|operations, agent| {
            operations.traces(Audience::ALL).for_each(|trace| trace.add_of_agent(now, hit, agent));
        });
    }

    pub(super) fn hold_on_path(&self, hold: Hold) {
        let now = self.engine.now();
        self.for_measuring(|operations, agent| {
            for trace in operations.traces(Audience::ALL) {
                trace.hold(now, hold, 1);
                trace.note_backend(Cause::Rule(hold.rule), agent);
            }
        });
    }

    /// A new connection gets over all that befell the earlier ones to its port, and over a failed look-up.
    pub(super) fn opened_on_path(&self, via: Via) {
        let now = self.engine.now();
        self.with_setbacks(|setbacks| {
            setbacks.overcome(now, |setback| setback.service.is_none_or(|service| service == via.service));
            if !setbacks.services.contains(&via.service) {
                setbacks.services.push(via.service);
            }
        });
        let step = Step::AgentConnected { path: self.index as u32, port: self.spec().port(via) };
        self.for_measuring(|operations, _| {
            operations.count_agents(|trace| &mut trace.connections);
            operations.tell(now, step);
        });
    }

    /// A new request gets over an error that left the connection open.
    pub(super) fn sent_on_path(&self) {
        let is_over = |setback: &Setback| {
            setback.service == self.service
                && matches!(setback.hit.symptom, Some(Symptom::BadStatus | Symptom::Rejected))
        };
        self.with_setbacks(|setbacks| setbacks.overcome(self.engine.now(), is_over));
    }

    /// The earlier faults, and how long each that only holds a connection up will go on doing so.
    fn earlier(&self) -> Vec<(Hit, Option<Hold>)> {
        let (now, state) = (self.engine.now(), self.entry().state.lock());
        let list = state.setbacks.as_ref().map_or(&[][..], |setbacks| &setbacks.list);
        let mut lingering = state.operations.lingering().to_vec();
        lingering.sort_unstable_by_key(|&(rule, until, service)| (rule, service, Reverse(until)));
        lingering.dedup_by_key(|&mut (rule, _, service)| (rule, service));
        let held = lingering.iter().map(|&(rule, until, service)| {
            let (cause, symptom) = (Cause::Rule(rule), while_waiting(self.properties(rule).symptom));
            let hit = Hit {
                id: self.engine.next_hit(),
                cause,
                symptom,
                place: self.place(service, Standing::Lasting),
            };
            (hit, symptom.is_none().then(|| Hold::once(rule, until.saturating_sub(now))))
        });
        let is_held = |setback: &Setback| {
            let place = (setback.hit.cause, setback.service);
            lingering.iter().any(|&(rule, _, service)| (Cause::Rule(rule), service) == place)
        };
        let rest = list.iter().filter(|setback| !is_held(setback)).map(|setback| {
            let standing = if setback.overcome_at.is_some() { Standing::Overcome } else { Standing::Lasting };
            (Hit { place: self.place(setback.service, standing), ..setback.hit }, None)
        });
        held.chain(rest).collect()
    }
}

/// Of a host or an agent that gets operations.
impl Host {
    fn measured_paths(&self) -> Vec<Self> {
        self.engine.paths(|agent, _| agent == self.index || self.engine.hosts[agent].spec.is_backend)
    }

    /// Tells operation `op` what has befallen the agents that it measures. No lock may be held.
    pub(super) fn inherit_setbacks(&self, op: u64) {
        let (mut earlier, mut was_contacted) = (Vec::new(), false);
        for path in self.measured_paths() {
            let Some(agent) = path.agent().map(|agent| agent.index) else { continue };
            was_contacted |= (agent == self.index || path.served() == self.index) && path.was_contacted();
            earlier.extend(path.earlier().into_iter().map(|(hit, hold)| (hit, hold, agent)));
        }
        if earlier.iter().any(|(hit, ..)| hit.symptom.is_some() && !hit.place.is_overcome()) {
            earlier.retain(|(hit, ..)| !hit.place.is_overcome());
        }
        let (now, operations) = (self.engine.now(), &mut self.entry().state.lock().operations);
        if was_contacted {
            operations.note_contact();
        }
        let Some(trace) = operations.trace_of(op) else { return };
        for (hit, hold, agent) in earlier {
            trace.add_of_agent(now, hit, agent);
            hold.into_iter().for_each(|hold| trace.hold(now, hold, 1));
        }
    }

    /// An operation that began at `began` has succeeded, so what its agents had got over by then did no lasting harm.
    pub fn note_success(&self, began: Duration) {
        for path in self.measured_paths() {
            path.with_setbacks(|setbacks| {
                setbacks.has_worked = true;
                setbacks.list.retain(|setback| setback.overcome_at.is_none_or(|then| then > began));
            });
        }
    }

    /// Whether this agent has met a fault that it has not got over.
    pub fn is_set_back(&self) -> bool {
        let paths = self.engine.paths(|agent, _| agent == self.index);
        paths.iter().flat_map(Self::earlier).any(|(hit, _)| !hit.place.is_overcome())
    }
}

impl Trace {
    fn add_of_agent(&mut self, now: Duration, hit: Hit, agent: usize) {
        self.add(now, Step::Hit(hit));
        self.note_backend(hit.cause, agent);
        if let Cause::Rule(rule) = hit.cause {
            self.touch(rule);
        }
    }
}
