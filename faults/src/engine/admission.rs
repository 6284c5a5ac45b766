//! Whether a host takes a connection: the rules that act on connecting, and outages.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::host::State;
use super::operations::Operations;
use super::{Audience, Engine, Event, Host, Keying, Opportunity, Place, RuleId, Step};
use crate::address::Via;
use crate::kinds::{Connect, Fault, Needs, Point};
use crate::symptom::Symptom;

/// How closely open connections and doors follow the rules that depend on the clock.
const TICK: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admission {
    pub delay: Duration,
    pub answer: Answer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Admit,
    Refuse,
    Unreachable,
    /// No answer for as long as the rule holds.
    Silence(RuleId),
}

/// A listener that can stop listening. It stands in for the SYN filter where connection attempts are invisible.
pub trait Door: Send + Sync {
    fn set_open(&self, open: bool) -> std::io::Result<()>;
}

/// A `down` rule that was drawn. It ends at `until`, or else with the operation.
#[derive(Clone, Copy)]
pub(super) struct Outage {
    rule: RuleId,
    until: Option<Duration>,
}

/// When each host that has a connection or a door is next due for [`Host::enforce`], with its index.
pub(super) type Agenda = BTreeSet<(Duration, usize)>;

impl Host {
    /// Decides one connection attempt.
    pub fn connect(&self, via: Via) -> Admission {
        self.follow_wildcard();
        if self.engine.keying == Keying::Host {
            self.draw_outage();
        }
        let selected = self.decide(Opportunity::at(Point::Connect, Some(via)), |_| true);
        let mut admission = Admission { delay: Duration::ZERO, answer: Answer::Admit };
        let down = self.outage(via, &mut self.entry().state.lock());
        for rule in down.into_iter().chain(selected) {
            let answer = match *self.fault(rule) {
                Fault::Connect(Connect::Slow { delay }) => {
                    admission.delay += delay;
                    None
                }
                Fault::Connect(Connect::Refuse) | Fault::Down(_) => Some(Answer::Refuse),
                Fault::Connect(Connect::Unreachable) => Some(Answer::Unreachable),
                Fault::Connect(Connect::Blackhole) => Some(Answer::Silence(rule)),
                Fault::Cut(_)
                | Fault::Shaping(_)
                | Fault::Idle(_)
                | Fault::Lifetime(_)
                | Fault::Mtu(_)
                | Fault::Dns(_)
                | Fault::Protocol(_) => {
                    continue;
                }
            };
            // The first answer wins, and delays add up.
            if answer.is_some() && admission.answer != Answer::Admit {
                continue;
            }
            admission.answer = answer.unwrap_or(admission.answer);
            self.fire_during_outage(rule);
        }
        let mut state = self.entry().state.lock();
        let is_immediate = admission.answer == Answer::Admit && admission.delay.is_zero();
        if is_immediate {
            // Counted now, or a burst of SYNs would all pass `when_open_over` before the first is accepted.
            state.admitted += 1;
            self.engine.open.fetch_add(1, Relaxed);
        }
        if !is_immediate {
            state.operations.tell(self.engine.now(), Step::Attempt { via, answer: admission.answer });
        }
        // A late admission is counted when it is accepted.
        if is_immediate || admission.answer != Answer::Admit {
            state.operations.note_connection()
        } else {
            state.operations.note_contact()
        }
        drop(state);
        if !is_immediate {
            self.tell_dialler(Step::Attempt { via, answer: admission.answer });
        }
        // An admitted attempt is credited when it is accepted.
        self.credit_wildcard(match admission.answer {
            Answer::Admit => Operations::note_contact,
            _ => Operations::note_connection,
        });
        if admission.answer != Answer::Admit {
            self.credit_caller(|trace| &mut trace.connections);
        }
        admission
    }

    /// Takes back an attempt that [`Host::connect`] admitted at once, and that will never be accepted.
    pub(crate) fn abandoned(&self) {
        let host = self.latest();
        let mut state = host.entry().state.lock();
        if let Some(rest) = state.admitted.checked_sub(1) {
            state.admitted = rest;
            host.engine.open.fetch_sub(1, Relaxed);
        }
    }

    pub fn fit_door(&self, door: impl Door + 'static) {
        self.entry().door.get_or_init(|| Arc::new(door));
    }

    pub(super) fn admit_operation(&self) {
        if !self.engine.guards_connects() {
            return;
        }
        let has_door = self.entry().door.get().is_some();
        if self.engine.keying == Keying::Operation || has_door {
            self.draw_outage();
        }
        if has_door {
            // The attempts cannot be seen, so the draw for the first one stands for the whole operation.
            let selected = self.decide(Opportunity::at(Point::Connect, None), |_| true);
            let mut state = self.entry().state.lock();
            state.refusal = selected.first().copied();
            let shut_by = self.door_shut_by(&mut state).filter(|_| state.door_shut);
            drop(state);
            shut_by.inspect(|&rule| self.fire_during_outage(rule));
        }
        self.enforce();
    }

    pub(super) fn release_operation(&self) {
        if !self.engine.guards_connects() {
            return;
        }
        let mut state = self.entry().state.lock();
        state.refusal = None;
        state.outage.take_if(|outage| outage.until.is_none());
        drop(state);
        self.enforce();
    }

    pub(super) fn draw_outage(&self) {
        let selected = self.decide(Opportunity::at(Point::Outage, None), |_| true);
        let now = self.engine.now();
        let mut state = self.entry().state.lock();
        state.outage.take_if(|outage| outage.until.is_none_or(|until| until <= now));
        let drawn = selected.into_iter().find(|&rule| !self.engine.rule(rule).trigger.is_certain());
        if let (None, Some(rule)) = (state.outage, drawn) {
            let lasts = self.properties(rule).lasts;
            state.outage = Some(Outage { rule, until: lasts.map(|lasts| now.saturating_add(lasts)) });
            drop(state);
            self.enforce();
        }
    }

    /// The `down` rule that keeps this address from working, if any.
    fn outage(&self, via: Via, state: &mut State) -> Option<RuleId> {
        if !self.engine.has(Point::Outage) {
            return None;
        }
        let now = self.engine.now();
        let drawn = state.outage.filter(|outage| outage.until.is_none_or(|until| now < until));
        let drawn = drawn
            .map(|outage| outage.rule)
            .filter(|&rule| self.engine.rule(rule).trigger.covers(via, &self.spec().ports));
        drawn.or_else(|| self.standing(Point::Outage, via, state))
    }

    /// The first rule of `point` that is in force without being drawn.
    fn standing(&self, point: Point, via: Via, state: &mut State) -> Option<RuleId> {
        self.engine.by_point[point as usize].iter().copied().find(|&rule| {
            let trigger = &self.engine.rule(rule).trigger;
            trigger.is_certain()
                && trigger.covers(via, &self.spec().ports)
                && self.is_covered_by(rule)
                && self.holds(rule, state, self.engine.now())
        })
    }

    fn door_shut_by(&self, state: &mut State) -> Option<RuleId> {
        self.outage(Via::FIRST_IPV4, state)
            .or_else(|| state.refusal.filter(|&rule| self.holds(rule, state, self.engine.now())))
            .or_else(|| self.standing(Point::Connect, Via::FIRST_IPV4, state))
    }

    /// Fires a rule that may be `down`. Such a rule can act in an operation that began before its window
    /// opened, and a rule that acted must not look as if the traffic had bypassed it.
    fn fire_during_outage(&self, rule: RuleId) {
        self.engine.rules[rule].acted_undrawn.store(true, Relaxed);
        self.fire(rule);
    }

    /// Brings the door and the open connections in line with the rules that are in force now.
    pub(super) fn enforce(&self) {
        // First, so that no edge can pass between what is applied and what is planned.
        self.plan_ahead();
        let mut state = self.entry().state.lock();
        let (mut refusing, mut resetting) = (None, Vec::new());
        let mut door_error = None;
        if let Some(door) = self.entry().door.get() {
            let shut_by = self.door_shut_by(&mut state);
            if shut_by.is_some() != state.door_shut {
                state.door_shut = shut_by.is_some();
                refusing = shut_by.filter(|_| state.operations.is_busy());
                door_error = door.set_open(shut_by.is_none()).err();
            }
        }
        let mut doomed = Vec::new();
        if self.engine.has(Point::Outage) {
            for position in (0..state.links.len()).rev() {
                if let Some(rule) = self.outage(state.links[position].0, &mut state) {
                    doomed.push(state.links.swap_remove(position).1);
                    self.engine.open.fetch_sub(1, Relaxed);
                    resetting.push(rule);
                }
            }
        }
        drop(state);
        resetting.dedup();
        refusing.filter(|rule| !resetting.contains(rule)).inspect(|&rule| self.fire_during_outage(rule));
        for rule in resetting {
            self.engine.rules[rule].acted_undrawn.store(true, Relaxed);
            self.fire_as(rule, Some(Symptom::Reset), Place::Idle, Audience::ALL);
        }
        doomed.iter().for_each(|connection| connection.abort());
        if let Some(error) = door_error {
            let what = format!("cannot open or close the listener of {}: {error}", self.spec().name);
            self.engine.report(Event::Trouble { what: &what });
        }
    }

    /// For a connection that has just been accepted. An outage may have begun since it was admitted.
    pub(super) fn enforce_soon(&self) {
        if self.engine.by_point[Point::Outage as usize]
            .iter()
            .any(|&rule| self.engine.rule(rule).trigger.is_timed())
        {
            self.engine.agenda.lock().insert((Duration::ZERO, self.index));
        }
    }

    /// Puts the host on the agenda for when the clock alone can next shut its door or end its connections.
    fn plan_ahead(&self) {
        let has_door = self.entry().door.get().is_some();
        if !(self.engine.has(Point::Outage) || has_door && self.engine.has(Point::Connect)) {
            return;
        }
        let (is_idle, drawn) = {
            let state = self.entry().state.lock();
            (state.links.is_empty(), state.outage.and_then(|outage| outage.until))
        };
        let due = match has_door {
            true => {
                let ends = drawn.filter(|&until| until > self.engine.now()).unwrap_or(Duration::MAX);
                ends.min(self.next_edge(Point::Outage)).min(self.next_edge(Point::Connect))
            }
            false if is_idle => return,
            false => self.next_edge(Point::Outage),
        };
        if due != Duration::MAX {
            self.engine.agenda.lock().insert((due, self.index));
        }
    }
}

impl Engine {
    /// Applies outages as they begin and end. Returns at once if no rule needs that, and otherwise when the rules change.
    pub async fn keep_time(self: Arc<Self>) {
        let has_doors = self.hosts.iter().any(|entry| entry.door.get().is_some());
        let is_needed = self.rules.iter().any(|active| {
            let (fault, is_timed) = (&active.properties, active.rule.trigger.is_timed());
            let shuts_doors = has_doors && fault.needs == Needs::Refusal;
            (is_timed && fault.point == Point::Outage) || (shuts_doors && (is_timed || fault.lasts.is_some()))
        });
        if !is_needed {
            return;
        }
        let mut had_started = None;
        while !self.is_superseded() {
            // Windows open with the start of the clock too, which is on no agenda.
            let has_started = Some(self.epoch.get().is_some());
            if std::mem::replace(&mut had_started, has_started) != has_started {
                let in_use = |host: &Host| host.entry().door.get().is_some() || host.entry().state.is_made();
                self.hosts().filter(in_use).for_each(|host| host.enforce());
            }
            let now = self.now();
            let due: Vec<_> = self.agenda.lock().extract_if(..=(now, usize::MAX), |_| true).collect();
            due.into_iter().for_each(|(_, host)| self.host(host).enforce());
            tokio::time::sleep(TICK).await;
        }
    }
}
