//! Records each fault and each limit that takes effect, in the traces of the operations that it can touch.

use std::sync::atomic::Ordering::Relaxed;

use super::Audience;
use crate::engine::trace::{Cause, Hit, Hold, Place, Step};
use crate::engine::{Event, Host, RuleId};
use crate::symptom::Symptom;

impl Host {
    /// Records that `rule` takes effect. Callers do this first and act afterwards, so that the operation
    /// cannot end before its cause is known.
    pub(crate) fn fire(&self, rule: RuleId) {
        self.fire_for(rule, Audience::ALL);
    }

    pub(crate) fn fire_for(&self, rule: RuleId, audience: Audience) {
        let fault = self.properties(rule);
        let place = if fault.ends_idle_connections { Place::Idle } else { Place::Traffic };
        self.fire_as(rule, fault.symptom, place, audience);
    }

    /// For a rule that ends connections whether or not they are idle, and has met one that an operation is using.
    /// That operation may have finished with it, so it can still fail the next.
    pub(crate) fn fire_in_use(&self, rule: RuleId, audience: Audience) {
        let (symptom, place) = (self.properties(rule).symptom, Place::Traffic);
        self.fire_as(rule, symptom, place, audience);
        let hit = Hit { id: self.engine.next_hit(), cause: Cause::Rule(rule), symptom, place };
        self.entry().state.lock().operations.remember(hit, audience);
    }

    pub(in crate::engine) fn fire_as(
        &self,
        rule: RuleId,
        symptom: Option<Symptom>,
        place: Place,
        audience: Audience,
    ) {
        let active = &self.engine.rules[rule];
        active.fired.fetch_add(1, Relaxed);
        let op = self
            .record(Hit { id: self.engine.next_hit(), cause: Cause::Rule(rule), symptom, place }, audience);
        if let Some(pause) = active.properties.pause {
            self.hold(Hold::once(rule, pause), audience);
        }
        if active.is_followed {
            self.entry().state.lock().rule_states[rule].rare().fired_at = Some(self.engine.now());
            self.entry().serial.fetch_add(1, Relaxed);
        }
        tracing::debug!(rule = active.rule.name, host = self.spec().name, op, "fault fired");
        let agent = self.agent();
        let struck = agent.as_ref().unwrap_or(self);
        self.engine.report(Event::Fired {
            rule: &active.rule.name,
            host: &struck.spec().name,
            host_index: struck.index,
            op,
        });
        if active.is_followed {
            self.enforce();
        }
    }

    /// Records that the host's own setting `limit` turns a client away.
    pub fn hit_limit(&self, limit: &'static str, symptom: Symptom) {
        self.record_limit(limit, symptom, Place::Traffic);
    }

    /// Records that the host's own setting `limit` retires a connection. It says so first, so most clients cope.
    pub fn retire_connection(&self, limit: &'static str) {
        self.record_limit(limit, Symptom::Closed, Place::Idle);
    }

    fn record_limit(&self, limit: &'static str, symptom: Symptom, place: Place) {
        let (id, cause) = (self.engine.next_hit(), Cause::Limit(limit));
        self.record(Hit { id, cause, symptom: Some(symptom), place }, Audience::ALL);
    }

    /// Records that the client took no notice of the latest hit with that symptom, which then explains nothing.
    pub fn disregard(&self, symptom: Symptom) {
        if self.works_for_others() {
            self.for_served(|trace, _| trace.disregard(symptom));
        }
        let operations = &mut self.entry().state.lock().operations;
        operations.aftermath.retain(|hit| hit.symptom != Some(symptom));
        operations.traces(Audience::ALL).for_each(|trace| trace.disregard(symptom));
    }

    /// Records that the host turns a client away for relying on a connection that is gone. That is the doing of the
    /// fault that last ended one, if any has.
    pub fn hit_for_lost_connection(&self, symptom: Symptom) {
        let Some(cause) = self.entry().state.lock().operations.lost_to else { return };
        let hit = Hit { id: self.engine.next_hit(), cause, symptom: Some(symptom), place: Place::Traffic };
        self.record(hit, Audience::ALL);
    }

    /// Gives the operation that it hit, if that is known.
    fn record(&self, hit: Hit, audience: Audience) -> Option<u64> {
        if self.is_path() {
            self.record_on_path(hit);
            return None;
        }
        if !self.engine.has_operations.load(Relaxed) {
            return None;
        }
        let now = self.engine.now();
        self.tell_dialler(Step::Hit(hit));
        if self.works_for_others() {
            self.for_served(|trace, _| {
                trace.add(now, Step::Hit(Hit { place: self.place_for_served(hit), ..hit }));
                trace.note_backend(hit.cause, self.index);
                if let Cause::Rule(rule) = hit.cause {
                    trace.touch(rule);
                }
            });
        }
        let operations = &mut self.entry().state.lock().operations;
        if self.works_for_others() && !operations.is_busy() {
            return None;
        }
        operations.record(now, hit, audience);
        match &operations.in_flight[..] {
            [only] if only.position < audience.0 => Some(only.op),
            _ => None,
        }
    }

    pub(crate) fn hold(&self, hold: Hold, audience: Audience) {
        if self.is_path() {
            return self.hold_on_path(hold);
        }
        let now = self.engine.now();
        if self.works_for_others() {
            self.for_served(|trace, sharers| {
                trace.hold(now, hold, sharers);
                trace.note_backend(Cause::Rule(hold.rule), self.index);
            });
        }
        let operations = &mut self.entry().state.lock().operations;
        let sharers = operations.in_flight.len();
        operations.traces(audience).for_each(|trace| trace.hold(now, hold, sharers));
    }
}
