//! One host's operations and connections, and the attribution of faults to them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::admission::{Door, Outage};
use super::memory::Memory;
use super::{Engine, Event, HostSpec, Keying, RuleId, Step, Story};
use crate::address::Via;
use crate::draw::digest;
use crate::fault::Fault;
use crate::relay::Mailbox;

const MOST_DRAWS: usize = 10_000;

/// A cheap handle on one host of an engine.
#[derive(Clone)]
pub struct Host {
    pub(super) engine: Arc<Engine>,
    pub(super) index: usize,
}

pub(super) struct Slot {
    pub spec: HostSpec,
    pub digest: u64,
    pub door: OnceLock<Arc<dyn Door>>,
    /// Changes whenever the rules that shape open connections must be drawn again.
    serial: AtomicU64,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub memories: Vec<Memory>,
    /// The latest operation and how many the host had before it. Unset under [`Keying::Host`].
    pub scope: Option<(u64, u64)>,
    in_flight: Vec<(u64, Touches)>,
    /// Faults that fired between operations. They belong to the next one.
    carried: Vec<RuleId>,
    /// Faults behind dead connections that the client still holds.
    lingering: Vec<RuleId>,
    pub links: Vec<(Via, Arc<Mailbox>)>,
    /// Connections that the gate let through and that are not accepted yet.
    pub admitted: u64,
    pub outage: Option<Outage>,
    /// The rule that keeps the door shut for the current operation.
    pub refusal: Option<RuleId>,
    pub door_shut: bool,
    /// How many connections have been accepted.
    accepted: u64,
    pub booted_at: Option<std::time::Duration>,
}

/// What happened on a host during one operation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Touches {
    pub causes: Vec<RuleId>,
    /// Earlier faults whose dead connections the client still held when the operation began.
    pub suspects: Vec<RuleId>,
    pub connections: u32,
    pub lookups: u32,
    /// Whether any of the client's traffic reached the host or its name.
    pub contacted: bool,
    /// The client had a connection to the host, live or dead, when the operation began.
    pub reused: bool,
    /// Each rule that was selected, and at which of its opportunities in the operation.
    pub draws: Vec<(RuleId, u64)>,
    pub story: Story,
}

impl Slot {
    pub fn new(spec: HostSpec, rules: usize) -> Self {
        let memories = std::iter::repeat_with(Memory::default).take(rules).collect();
        Self {
            digest: digest(&spec.name),
            spec,
            door: OnceLock::new(),
            serial: AtomicU64::new(0),
            state: Mutex::new(State { memories, ..State::default() }),
        }
    }
}

impl State {
    /// `earlier` gives each rule's position among the rules of `old`, if it had one.
    pub fn take_over(&mut self, old: &mut Self, earlier: &[Option<RuleId>]) {
        for (memory, rule) in self.memories.iter_mut().zip(earlier) {
            *memory = rule.map(|rule| std::mem::take(&mut old.memories[rule])).unwrap_or_default();
        }
        self.links = std::mem::take(&mut old.links);
        (self.admitted, self.accepted, self.door_shut, self.booted_at) =
            (old.admitted, old.accepted, old.door_shut, old.booted_at);
    }

    pub fn is_busy(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub fn tell(&mut self, engine: &Engine, step: Step) {
        self.in_flight.iter_mut().for_each(|(_, touches)| touches.story.add(|| engine.now(), step));
    }

    pub fn note_draw(&mut self, rule: RuleId, opportunity: u64) {
        if let [(_, touches)] = &mut self.in_flight[..]
            && touches.draws.len() < MOST_DRAWS
        {
            touches.draws.push((rule, opportunity));
        }
    }

    /// With several operations in flight there is no telling whose traffic it is, so all are marked.
    pub fn touch(&mut self, mark: impl Fn(&mut Touches)) {
        for (_, touches) in &mut self.in_flight {
            touches.contacted = true;
            mark(touches);
        }
    }
}

fn add(causes: &mut Vec<RuleId>, rule: RuleId) {
    if !causes.contains(&rule) {
        causes.push(rule);
    }
}

impl Host {
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn spec(&self) -> &HostSpec {
        &self.slot().spec
    }

    pub(super) fn slot(&self) -> &Slot {
        &self.engine.hosts[self.index]
    }

    pub(crate) fn fault(&self, rule: RuleId) -> &Fault {
        &self.engine.rule(rule).fault
    }

    pub(crate) fn serial(&self) -> u64 {
        self.slot().serial.load(Relaxed)
    }

    /// The operation that the host's draws are keyed by.
    pub(crate) fn scope(&self) -> Option<u64> {
        self.slot().state.lock().scope.map(|(op, _)| op)
    }

    /// False between operations, where those are visible.
    pub(crate) fn expects_requests(&self) -> bool {
        self.engine.keying == Keying::Host || self.spec().is_backend || self.slot().state.lock().is_busy()
    }

    /// Announces operation `op`, before which the host had `round` others.
    pub fn begin(&self, op: u64, round: u64) {
        {
            let mut state = self.slot().state.lock();
            let causes = std::mem::take(&mut state.carried);
            let mut suspects = Vec::new();
            state.lingering.iter().for_each(|&rule| add(&mut suspects, rule));
            let reused = !(state.links.is_empty() && causes.is_empty() && suspects.is_empty());
            let story = Story(causes.iter().map(|&rule| (self.engine.now(), Step::Fired(rule))).collect());
            self.engine.tells_stories.store(true, Relaxed);
            state.in_flight.push((op, Touches { causes, suspects, reused, story, ..Touches::default() }));
            if self.engine.keying == Keying::Operation {
                state.scope = Some((op, round));
                state.memories.iter_mut().for_each(|memory| memory.in_operation = 0);
                self.slot().serial.fetch_add(1, Relaxed);
            }
        }
        self.admit_operation();
    }

    /// The operations that have begun and not ended.
    pub fn in_flight(&self) -> Vec<(u64, Touches)> {
        self.slot().state.lock().in_flight.clone()
    }

    pub fn end(&self, op: u64) -> Touches {
        let touches = {
            let mut state = self.slot().state.lock();
            let position = state.in_flight.iter().position(|(other, _)| *other == op);
            position.map(|position| state.in_flight.swap_remove(position).1)
        };
        self.release_operation();
        touches.unwrap_or_default()
    }

    /// Records that `rule` takes effect. Callers do this first and act afterwards, so that the operation
    /// cannot end before its cause is known.
    pub(crate) fn fire(&self, rule: RuleId) {
        let loaded = &self.engine.rules[rule];
        loaded.fired.fetch_add(1, Relaxed);
        let op = {
            let mut state = self.slot().state.lock();
            if !state.is_busy() {
                add(&mut state.carried, rule);
            }
            state.in_flight.iter_mut().for_each(|(_, touches)| add(&mut touches.causes, rule));
            state.tell(&self.engine, Step::Fired(rule));
            if loaded.is_followed {
                state.memories[rule].rare().fired_at = Some(self.engine.now());
                self.slot().serial.fetch_add(1, Relaxed);
            }
            match state.in_flight[..] {
                [(op, _)] => Some(op),
                _ => None,
            }
        };
        for other in self.engine.hosts.iter().take_while(|_| self.spec().is_backend) {
            let mut state = other.state.lock();
            state.in_flight.iter_mut().for_each(|(_, touches)| add(&mut touches.causes, rule));
            state.tell(&self.engine, Step::Fired(rule));
        }
        tracing::debug!(rule = loaded.rule.name, host = self.spec().name, op, "fault fired");
        self.engine.report(Event::Fired {
            rule: &loaded.rule.name,
            host: &self.spec().name,
            host_index: self.index,
            op,
        });
        if loaded.is_followed {
            self.enforce();
        }
    }

    /// Adds a step to the story of the operations in flight.
    pub fn tell(&self, step: Step) {
        if self.engine.tells_stories.load(Relaxed) {
            self.slot().state.lock().tell(&self.engine, step);
        }
    }

    /// How many opportunities `rule` has had in the current operation.
    pub fn opportunities_in_operation(&self, rule: RuleId) -> u64 {
        self.slot().state.lock().memories[rule].in_operation
    }

    pub(crate) fn note_traffic(&self) {
        self.slot().state.lock().touch(|_| {});
    }

    pub(crate) fn note_lookup(&self) {
        self.slot().state.lock().touch(|touches| touches.lookups += 1);
    }

    /// Gives the connection's number among the host's.
    pub(crate) fn opened(&self, via: Via, mailbox: &Arc<Mailbox>) -> u64 {
        let mut state = self.slot().state.lock();
        if self.engine.is_superseded() && self.latest().generation() != self.generation() {
            drop(state);
            return self.latest().opened(via, mailbox);
        }
        state.tell(&self.engine, Step::Connected(via));
        state.links.push((via, Arc::clone(mailbox)));
        match state.admitted.checked_sub(1) {
            Some(rest) => state.admitted = rest,
            None => {
                state.touch(|touches| touches.connections += 1);
                self.engine.open.fetch_add(1, Relaxed);
            }
        }
        state.accepted += 1;
        state.accepted - 1
    }

    pub(crate) fn closed(&self, mailbox: &Arc<Mailbox>) {
        let mut state = self.slot().state.lock();
        if let Some(position) = state.links.iter().position(|(_, other)| Arc::ptr_eq(other, mailbox)) {
            state.links.swap_remove(position);
            self.engine.open.fetch_sub(1, Relaxed);
        }
    }

    /// Makes `rule` a suspect in every operation that begins while the guard lives.
    pub(crate) fn linger(&self, rule: RuleId) -> Lingering {
        self.slot().state.lock().lingering.push(rule);
        Lingering { host: self.clone(), rule }
    }
}

pub(crate) struct Lingering {
    host: Host,
    rule: RuleId,
}

impl Drop for Lingering {
    fn drop(&mut self) {
        let lingering = &mut self.host.slot().state.lock().lingering;
        if let Some(position) = lingering.iter().position(|&rule| rule == self.rule) {
            lingering.swap_remove(position);
        }
    }
}
