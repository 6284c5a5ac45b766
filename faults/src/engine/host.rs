//! One host's state and its connections.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use smallvec::SmallVec;

use super::admission::{Door, Outage};
use super::operations::Operations;
use super::rule_state::RuleState;
use super::setbacks::Setbacks;
use super::{Engine, HostSpec, Keying, RuleId, Step};
use crate::address::Via;
use crate::draw::digest;
use crate::kinds::{Fault, Properties};

/// A cheap handle on one host of an engine.
#[derive(Clone)]
pub struct Host {
    pub(super) engine: Arc<Engine>,
    pub(super) index: usize,
    /// On a path, the position of the port that the handle's connection goes to.
    pub(super) service: Option<u16>,
}

/// What the engine can ask of whoever serves an open connection.
pub(crate) trait Connection: Send + Sync {
    /// Resets it. The rule behind that has fired already.
    fn abort(&self);
    /// Has it take up the rules of the engine's successor.
    fn rules_changed(&self);
}

pub(super) struct HostEntry {
    pub spec: HostSpec,
    pub digest: u64,
    /// By rule.
    pub covered_by: SmallVec<[bool; 16]>,
    pub door: OnceLock<Arc<dyn Door>>,
    /// Changes whenever the rules that shape open connections must be drawn again.
    pub serial: AtomicU64,
    pub state: LazyState,
}

/// It is made when it is first locked, so a large fleet pays only for the hosts that it uses.
pub(super) struct LazyState {
    rules: usize,
    made: Mutex<Option<Box<State>>>,
}

impl LazyState {
    pub fn lock(&self) -> MappedMutexGuard<'_, State> {
        let new = || {
            let rule_states = std::iter::repeat_with(RuleState::default).take(self.rules).collect();
            Box::new(State { rule_states, ..State::default() })
        };
        MutexGuard::map(self.made.lock(), |state| &mut **state.get_or_insert_with(new))
    }

    pub fn is_made(&self) -> bool {
        self.made.lock().is_some()
    }
}

#[derive(Default)]
pub(super) struct State {
    pub rule_states: Vec<RuleState>,
    /// The latest operation and how many the host had before it. Unset under [`Keying::Host`].
    pub scope: Option<(u64, u64)>,
    pub operations: Operations,
    pub links: Vec<(Via, Arc<dyn Connection>)>,
    /// Connections that the SYN filter let through and that are not accepted yet.
    pub admitted: u64,
    pub outage: Option<Outage>,
    /// The rule that keeps the door shut for the current operation.
    pub refusal: Option<RuleId>,
    pub door_shut: bool,
    /// How many connections have been accepted.
    pub accepted: u64,
    /// Of a path.
    pub setbacks: Option<Box<Setbacks>>,
    pub booted_at: Option<std::time::Duration>,
}

impl HostEntry {
    /// `name` keys its draws.
    pub fn new(name: &str, spec: HostSpec, covered_by: SmallVec<[bool; 16]>) -> Self {
        let state = LazyState { rules: covered_by.len(), made: Mutex::default() };
        Self {
            digest: digest(name),
            spec,
            covered_by,
            door: OnceLock::new(),
            serial: AtomicU64::new(0),
            state,
        }
    }
}

impl State {
    /// `earlier` gives each rule's position among the rules of `old`, if it had one.
    pub fn take_over(&mut self, old: &mut Self, earlier: &[Option<RuleId>]) {
        for (rule_state, rule) in self.rule_states.iter_mut().zip(earlier) {
            *rule_state = rule.map(|rule| std::mem::take(&mut old.rule_states[rule])).unwrap_or_default();
        }
        self.links = std::mem::take(&mut old.links);
        (self.admitted, self.accepted, self.door_shut, self.booted_at) =
            (old.admitted, old.accepted, old.door_shut, old.booted_at);
    }
}

impl Host {
    pub(super) fn new(engine: Arc<Engine>, index: usize) -> Self {
        Self { engine, index, service: None }
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn spec(&self) -> &HostSpec {
        &self.entry().spec
    }

    /// In the sandbox.
    pub fn address(&self, via: Via) -> SocketAddr {
        let fixed = self.spec().fixed.filter(|_| via.slot == 0 && !via.moved);
        (fixed.unwrap_or_else(|| via.of_host(self.served(), self.spec().rotates)), self.spec().port(via))
            .into()
    }

    pub(super) fn entry(&self) -> &HostEntry {
        &self.engine.hosts[self.index]
    }

    pub(crate) fn fault(&self, rule: RuleId) -> &Fault {
        &self.engine.rule(rule).fault
    }

    pub(crate) fn properties(&self, rule: RuleId) -> &Properties {
        &self.engine.rules[rule].properties
    }

    pub(crate) fn serial(&self) -> u64 {
        self.entry().serial.load(Relaxed)
            + self.wildcard().map_or(0, |wildcard| wildcard.serial.load(Relaxed))
    }

    /// The operation that the host's draws are keyed by.
    pub(crate) fn scope(&self) -> Option<u64> {
        self.wildcard().unwrap_or(self.entry()).state.lock().scope.map(|(op, _)| op)
    }

    /// How many operations the host had before that one.
    pub(crate) fn round(&self) -> u64 {
        self.wildcard().unwrap_or(self.entry()).state.lock().scope.map_or(0, |(_, round)| round)
    }

    /// False between operations, where those are visible.
    pub(crate) fn expects_requests(&self) -> bool {
        self.engine.keying == Keying::Host
            || self.spec().is_backend
            || self.entry().state.lock().operations.is_busy()
    }

    /// Gives the connection's number among the host's.
    pub(crate) fn opened(&self, via: Via, connection: Arc<dyn Connection>) -> u64 {
        let mut state = self.entry().state.lock();
        if self.engine.is_superseded() && self.latest().generation() != self.generation() {
            drop(state);
            return self.latest().opened(via, connection);
        }
        if self.has_operations() {
            state.operations.tell(self.engine.now(), Step::Connected(via));
        }
        state.operations.note_accepted();
        state.links.push((via, connection));
        match state.admitted.checked_sub(1) {
            Some(rest) => state.admitted = rest,
            None => {
                state.operations.note_connection();
                self.engine.open.fetch_add(1, Relaxed);
            }
        }
        state.accepted += 1;
        let number = state.accepted - 1;
        drop(state);
        self.enforce_soon();
        self.credit_wildcard(Operations::note_connection);
        self.tell_dialler(Step::Connected(via));
        if self.is_path() {
            self.opened_on_path(via);
        }
        self.credit_caller(|trace| &mut trace.connections);
        number
    }

    pub(crate) fn closed(&self, connection: &dyn Connection) {
        let mut state = self.entry().state.lock();
        if self.engine.is_superseded() && self.latest().generation() != self.generation() {
            drop(state);
            return self.latest().closed(connection);
        }
        if let Some(position) =
            state.links.iter().position(|(_, other)| std::ptr::addr_eq(&**other, connection))
        {
            state.links.swap_remove(position);
            self.engine.open.fetch_sub(1, Relaxed);
        }
    }
}
