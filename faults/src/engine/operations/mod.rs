//! A host's operations in flight, and how what happens there gets into their traces.

mod hits;

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::trace::{Cause, Hit, Hold, Place, Step, Trace};
use super::{Host, Keying, RuleId};
use crate::symptom::Symptom;

const MOST_DRAWS: usize = 10_000;

#[derive(Default)]
pub(super) struct Operations {
    in_flight: Vec<InFlight>,
    /// How many have begun, and the number of the latest.
    begun: u64,
    latest: Option<u64>,
    /// What has happened since the last one ended, which counts for the next.
    between: Trace,
    /// Faults whose dead connections or failed look-ups the client may still hold. A new connection clears them.
    aftermath: Vec<Hit>,
    /// Faults on connections that the client is known to hold, when each lets go, and on a path its service.
    lingering: Vec<(RuleId, Duration, Option<u16>)>,
    /// The same as `aftermath`, for the destinations that the client dialled, each with that host.
    pub left_behind: Vec<(usize, Hit)>,
    was_contacted: bool,
    /// What last cost the client a connection.
    lost_to: Option<Cause>,
}

struct InFlight {
    op: u64,
    /// How many began on the host before it.
    position: u64,
    /// The client has said that it is at work on it. A batch also has one in flight on each host that it has left alone.
    is_announced: bool,
    trace: Trace,
}

/// The operations that some traffic can belong to: those that were among the first so many on their host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Audience(u64);

impl Audience {
    pub const ALL: Self = Self(u64::MAX);
}

/// When the client sent some bytes, and for what.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub at: Duration,
    /// Unset while several operations are in flight on the host.
    pub op: Option<u64>,
    pub audience: Audience,
}

impl Default for Origin {
    fn default() -> Self {
        Self { at: Duration::ZERO, op: None, audience: Audience::ALL }
    }
}

impl Operations {
    pub fn is_busy(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.in_flight.iter().map(|operation| operation.op)
    }

    pub fn trace_of(&mut self, op: u64) -> Option<&mut Trace> {
        self.in_flight.iter_mut().find(|other| other.op == op).map(|other| &mut other.trace)
    }

    pub fn lingering(&self) -> &[(RuleId, Duration, Option<u16>)] {
        &self.lingering
    }

    /// As [`Operations::count`], for traffic that an operation in flight need not have asked for.
    pub fn count_agents(&mut self, counter: impl Fn(&mut Trace) -> &mut u32) {
        if let Some(count) = self.traces(Audience::ALL).map(counter).min_by_key(|count| **count) {
            *count = count.saturating_add(1);
        }
    }

    pub fn traces(&mut self, audience: Audience) -> impl Iterator<Item = &mut Trace> {
        self.in_flight.iter_mut().filter(move |op| op.position < audience.0).map(|op| &mut op.trace)
    }

    pub fn tell(&mut self, now: Duration, step: Step) {
        self.traces(Audience::ALL).for_each(|trace| trace.add(now, step));
    }

    pub fn note_call(&mut self, now: Duration, host: usize, step: Step) {
        self.traces(Audience::ALL).for_each(|trace| trace.add_call(now, host, step));
    }

    pub fn note_draw(&mut self, rule: RuleId, opportunity: u64) {
        if let [only] = &mut self.in_flight[..]
            && only.trace.draws.len() < MOST_DRAWS
        {
            only.trace.draws.push((rule, opportunity));
        }
    }

    pub fn note_contact(&mut self) {
        self.was_contacted = true;
        self.traces(Audience::ALL).for_each(|trace| trace.contacted = true);
    }

    pub fn note_connection(&mut self) {
        self.count(|trace| &mut trace.connections);
    }

    pub fn note_accepted(&mut self) {
        self.aftermath.clear();
    }

    /// With several operations in flight there is no telling whose it is, so it goes to one that has the fewest.
    fn count(&mut self, counter: impl Fn(&mut Trace) -> &mut u32) {
        self.note_contact();
        let counts = self.in_flight.iter_mut().map(|op| counter(&mut op.trace));
        let count = counts.min_by_key(|count| **count).unwrap_or(counter(&mut self.between));
        *count = count.saturating_add(1);
    }

    fn record(&mut self, now: Duration, hit: Hit, audience: Audience) {
        let is_between = !self.is_busy() && audience == Audience::ALL;
        if let Cause::Rule(rule) = hit.cause {
            self.traces(audience).for_each(|trace| trace.touch(rule));
            if is_between {
                self.between.touch(rule);
            }
        }
        self.traces(audience).for_each(|trace| trace.add(now, Step::Hit(hit)));
        if matches!(
            hit.symptom,
            Some(Symptom::Reset | Symptom::Closed | Symptom::Forgotten | Symptom::Silence)
        ) {
            self.lost_to = Some(hit.cause);
        }
        let outlasts = is_between || hit.place == Place::Idle || hit.symptom == Some(Symptom::LookupFailed);
        if outlasts {
            self.remember(hit, audience);
        }
    }

    fn remember(&mut self, hit: Hit, audience: Audience) {
        if audience == Audience::ALL && hit.symptom.is_some() {
            self.aftermath.retain(|earlier| (earlier.cause, earlier.symptom) != (hit.cause, hit.symptom));
            self.aftermath.push(Hit { place: Place::Earlier, ..hit });
        }
    }
}

impl Host {
    /// Announces operation `op`, before which the host had `round` others.
    pub fn begin(&self, op: u64, round: u64) {
        self.engine.has_operations.store(true, Relaxed);
        {
            let state = &mut *self.entry().state.lock();
            // Under the host's lock, so that the first back end cannot be added between this and the operation's entry.
            self.engine.backends().inspect(|backends| backends.begin(op, self.index));
            let operations = &mut state.operations;
            let mut trace = std::mem::take(&mut operations.between);
            trace.reused =
                !(state.links.is_empty() && trace.touched_by.is_empty() && operations.lingering.is_empty());
            trace.is_shared = operations.is_busy();
            self.inherit(operations, &mut trace);
            operations.traces(Audience::ALL).for_each(|other| other.is_shared = true);
            // A vector's first growth makes room for four, and most hosts only ever have one.
            operations.in_flight.reserve_exact(usize::from(operations.in_flight.is_empty()));
            operations.in_flight.push(InFlight {
                op,
                position: operations.begun,
                is_announced: false,
                trace,
            });
            (operations.begun, operations.latest) = (operations.begun + 1, Some(op));
            if self.engine.keying == Keying::Operation {
                state.scope = Some((op, round));
                state.rule_states.iter_mut().for_each(|rule_state| rule_state.in_operation = 0);
                self.entry().serial.fetch_add(1, Relaxed);
            }
        }
        if self.engine.has_agents {
            self.inherit_setbacks(op);
        }
        self.admit_operation();
    }

    /// Notes that a batch has set to work on `op`, which began earlier.
    pub fn announce(&self, op: u64) {
        let in_flight = &mut self.entry().state.lock().operations.in_flight;
        in_flight.iter_mut().filter(|other| other.op == op).for_each(|op| op.is_announced = true);
    }

    fn inherit(&self, operations: &Operations, trace: &mut Trace) {
        for &hit in &operations.aftermath {
            trace.add(self.engine.now(), Step::Hit(hit));
        }
        for &(host, hit) in &operations.left_behind {
            trace.add(self.engine.now(), Step::Hit(hit));
            trace.note_backend(hit.cause, host);
        }
        for &(rule, until, _) in &operations.lingering {
            let (now, cause, symptom) = (self.engine.now(), Cause::Rule(rule), self.properties(rule).symptom);
            if trace.hits().all(|hit| hit.cause != cause) {
                trace.add(
                    now,
                    Step::Hit(Hit { id: self.engine.next_hit(), cause, symptom, place: Place::Earlier }),
                );
                if symptom.is_none() {
                    trace.hold(now, Hold::once(rule, until.saturating_sub(now)), 1);
                }
            }
        }
    }

    /// The operations that have begun and not ended.
    pub fn in_flight(&self) -> Vec<(u64, Trace)> {
        if !self.entry().state.is_made() {
            return Vec::new();
        }
        let state = self.entry().state.lock();
        state.operations.in_flight.iter().map(|operation| (operation.op, operation.trace.clone())).collect()
    }

    /// Takes what has happened during `op` since the last call. The operation stays in flight.
    pub fn drain(&self, op: u64) -> Trace {
        let drained = self.entry().state.lock().operations.trace_of(op).map(|trace| {
            let is_shared = trace.is_shared;
            std::mem::replace(trace, Trace { is_shared, ..Trace::default() })
        });
        if self.engine.has_agents {
            self.inherit_setbacks(op);
        }
        drained.unwrap_or_default()
    }

    pub fn end(&self, op: u64) -> Trace {
        let mut trace = {
            let in_flight = &mut self.entry().state.lock().operations.in_flight;
            let position = in_flight.iter().position(|other| other.op == op);
            position.map(|position| in_flight.swap_remove(position).trace).unwrap_or_default()
        };
        if !trace.delays.is_empty() {
            trace.stop_waiting(self.engine.now());
        }
        if let Some(backends) = self.engine.backends() {
            trace.backend_draws = backends.end(op, self.index);
        }
        self.release_operation();
        trace
    }

    /// Whether any of the client's traffic has reached the host or its name.
    pub fn was_contacted(&self) -> bool {
        self.entry().state.lock().operations.was_contacted
    }

    fn works_for_others(&self) -> bool {
        self.spec().is_backend || self.spec().is_shared
    }

    /// Visits each operation of another host that this one may be working for, with the number in flight.
    fn for_served(&self, visit: impl Fn(&mut Trace, usize)) {
        let mut served = self.engine.backends().map(|backends| backends.served()).unwrap_or_default();
        let is_announced = |&(op, host): &(u64, usize)| {
            let in_flight = &self.engine.hosts[host].state.lock().operations.in_flight;
            in_flight.iter().any(|other| other.op == op && other.is_announced)
        };
        if self.spec().is_counted && served.iter().any(is_announced) {
            served.retain(is_announced);
        }
        for &(op, host) in served.iter().filter(|(_, host)| *host != self.index) {
            let in_flight = &mut self.engine.hosts[host].state.lock().operations.in_flight;
            in_flight
                .iter_mut()
                .filter(|other| other.op == op)
                .for_each(|op| visit(&mut op.trace, served.len()));
        }
    }

    /// Counts a look-up of, or a connection to, a back end that the client itself calls. With several operations in
    /// flight it goes to one that has the fewest. No lock of any host may be held.
    pub(super) fn credit_caller(&self, counter: fn(&mut Trace) -> &mut u32) {
        if !self.spec().is_counted {
            return;
        }
        let fewest = Cell::new(u32::MAX);
        self.for_served(|trace, _| fewest.set(fewest.get().min(*counter(trace))));
        let wanted = Cell::new(Some(fewest.get()));
        self.for_served(|trace, _| {
            let count = counter(trace);
            if wanted.get() == Some(*count) {
                *count = count.saturating_add(1);
                wanted.set(None);
            }
        });
    }

    /// Whether a fault has done more than slow operation `op`, on the host that it went to. Only a fleet with back
    /// ends keeps track of that.
    pub fn has_harmed(&self, op: u64) -> bool {
        let served = self.engine.backends().map(|backends| backends.served()).unwrap_or_default();
        served.into_iter().filter(|&(other, _)| other == op).any(|(_, host)| {
            let state = self.engine.hosts[host].state.lock();
            let mut traces = state.operations.in_flight.iter().filter(|other| other.op == op);
            traces.any(|op| op.trace.hits().any(|hit| hit.symptom.is_some() && hit.place == Place::Traffic))
        })
    }

    /// Adds a step to the traces of the operations in flight.
    pub fn tell(&self, step: Step) {
        self.tell_for(step, Audience::ALL);
    }

    pub(crate) fn tell_for(&self, step: Step, audience: Audience) {
        if self.has_operations() {
            self.tell_dialler(step);
            let now = self.engine.now();
            self.entry().state.lock().operations.traces(audience).for_each(|trace| trace.add(now, step));
        }
    }

    pub(crate) fn has_operations(&self) -> bool {
        self.engine.has_operations.load(Relaxed)
    }

    /// The operation that a back end is working for, if only one is in flight.
    fn caller(&self) -> Option<u64> {
        match self.engine.backends().filter(|_| self.spec().is_backend)?.served()[..] {
            [(op, _)] => Some(op),
            _ => None,
        }
    }

    /// Records bytes from the client.
    pub(crate) fn note_sent(&self, bytes: u64) -> Origin {
        if self.is_path() {
            self.sent_on_path();
        }
        if !self.has_operations() {
            return Origin::default();
        }
        self.credit_wildcard(Operations::note_contact);
        self.tell_dialler(Step::Sent(bytes));
        let caller = self.caller();
        let (at, operations) = (self.engine.now(), &mut self.entry().state.lock().operations);
        operations.tell(at, Step::Sent(bytes));
        operations.note_contact();
        let op = match &operations.in_flight[..] {
            [only] => Some(only.op),
            // A client can give its result before the relay has read its last bytes.
            [] => operations.latest.or(caller),
            _ => None,
        };
        Origin {
            at,
            op,
            audience: if self.spec().is_backend { Audience::ALL } else { Audience(operations.begun) },
        }
    }

    pub(crate) fn note_lookup(&self) {
        self.for_measuring(|operations, _| operations.count_agents(|trace| &mut trace.lookups));
        self.credit_wildcard(|operations| operations.count(|trace| &mut trace.lookups));
        self.credit_caller(|trace| &mut trace.lookups);
        let operations = &mut self.entry().state.lock().operations;
        operations.count(|trace| &mut trace.lookups);
        operations.aftermath.retain(|hit| hit.symptom != Some(Symptom::LookupFailed));
    }

    /// Puts `rule` into the trace of every operation that begins while the guard lives.
    pub(crate) fn linger(&self, rule: RuleId) -> Lingering {
        if let Some(dialler) = self.dialler() {
            return dialler.linger(rule);
        }
        let until = self.properties(rule).pause.map_or(Duration::MAX, |pause| self.engine.now() + pause);
        let entry = (rule, until, self.service);
        self.entry().state.lock().operations.lingering.push(entry);
        Lingering { host: self.clone(), entry }
    }
}

pub(crate) struct Lingering {
    host: Host,
    entry: (RuleId, Duration, Option<u16>),
}

impl Drop for Lingering {
    fn drop(&mut self) {
        let lingering = &mut self.host.entry().state.lock().operations.lingering;
        if let Some(position) = lingering.iter().position(|&entry| entry == self.entry) {
            lingering.swap_remove(position);
        }
    }
}
