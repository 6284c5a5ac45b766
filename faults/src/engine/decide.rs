//! The decision itself: which rules select one opportunity.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::host::State;
use super::{ActiveRule, Content, Host, Identity, Keying, Role, RuleId};
use crate::address::Via;
use crate::draw::Key;
use crate::kinds::{Fault, Point, Properties};
use crate::rule::{Burst, Rule};
use crate::symptom::Symptom;

/// An opportunity for the rules of one point.
#[derive(Clone, Copy)]
pub(crate) struct Opportunity<'a> {
    pub point: Point,
    /// Unset where no address is involved.
    pub via: Option<Via>,
    pub action: Option<&'a str>,
    /// Unset where the request's content is not known, which leaves out the rules that depend on it.
    pub content: Option<&'a Content>,
    /// Where operations are not visible, draws that belong to a connection are keyed by its number.
    pub connection: Option<u64>,
    pub identity: Identity<'a>,
}

impl Opportunity<'_> {
    pub fn at(point: Point, via: Option<Via>) -> Self {
        Self { point, via, action: None, content: None, connection: None, identity: Identity::default() }
    }
}

impl Host {
    /// The rules that select this opportunity, in the order given, among those that `applies` accepts.
    ///
    /// Every rule is drawn even after one is selected, so that no rule's counts depend on another rule.
    pub(crate) fn decide(
        &self,
        opportunity: Opportunity<'_>,
        applies: impl Fn(&Rule) -> bool,
    ) -> Vec<RuleId> {
        let mut selected = Vec::new();
        let candidates = &self.engine.by_point[opportunity.point as usize];
        if self.engine.has_boots && opportunity.point != Point::Outage {
            self.entry().state.lock().booted_at.get_or_insert_with(|| self.engine.now());
        }
        if candidates.is_empty() || self.spec().role == Role::Agent {
            return selected;
        }
        self.follow_wildcard();
        let now = if self.engine.needs_clock { self.engine.now() } else { Duration::ZERO };
        let mut probes = Vec::new();
        let mut state = self.entry().state.lock();
        for &id in candidates {
            let active = &self.engine.rules[id];
            let trigger = &active.rule.trigger;
            let is_opportunity = applies(&active.rule)
                && (active.is_plain
                    || self.is_covered_by(id)
                        && opportunity.via.is_none_or(|via| trigger.covers(via, &self.spec().ports))
                        && trigger.action.as_ref().is_none_or(|wanted| {
                            opportunity.action.is_some_and(|action| action.eq_ignore_ascii_case(wanted))
                        })
                        && (!trigger.reads_content() || opportunity.content.is_some_and(|content| content.meets(trigger)))
                        && trigger.step.as_ref().is_none_or(|wanted| {
                            opportunity.identity.step.is_some_and(|step| crate::step::matches(wanted, step))
                        })
                        // A short window may have closed again before the relay comes to its opening.
                        && trigger.window.as_ref().is_none_or(|window| opportunity.point == Point::Now || window.contains(now)));
            if is_opportunity && trigger.probability == 0.0 && self.engine.lists_steps() {
                probes.push(id);
            }
            if is_opportunity && self.selects_here(id, opportunity, &mut state, now) {
                selected.push(id);
                let nth = state.rule_states[id].in_operation - 1;
                state.operations.note_draw(id, nth);
            }
        }
        drop(state);
        if !probes.is_empty() {
            self.report_step(opportunity, &probes, !selected.is_empty());
        }
        selected
    }

    /// The faults of [`Point::Connection`] that a connection which is about to be admitted will meet, without drawing
    /// them. One that depends on the load, or on other hosts' operations, is taken to fire.
    pub(crate) fn foresee(&self, via: Via) -> Vec<&Fault> {
        self.follow_wildcard();
        let (now, state) = (self.engine.now(), &mut *self.entry().state.lock());
        let ahead = state.admitted;
        let opportunity = Opportunity {
            connection: Some(state.accepted + ahead),
            ..Opportunity::at(Point::Connection, Some(via))
        };
        let mut will_fire = |id: RuleId| {
            let trigger = &self.engine.rule(id).trigger;
            if !(self.is_covered_by(id)
                && trigger.covers(via, &self.spec().ports)
                && self.holds(id, state, now))
            {
                return false;
            }
            if trigger.watches_load() || self.spec().is_backend {
                return true;
            }
            let counts = &mut state.rule_states[id];
            let before = (counts.in_operation, counts.total);
            (counts.in_operation, counts.total) = (before.0 + ahead, before.1 + ahead);
            let is_selected = self.selects(id, opportunity, None, state, now);
            let counts = &mut state.rule_states[id];
            (counts.in_operation, counts.total) = before;
            is_selected
        };
        let candidates = &self.engine.by_point[Point::Connection as usize];
        candidates.iter().filter(|&&id| will_fire(id)).map(|&id| self.fault(id)).collect()
    }

    fn selects_here(
        &self,
        id: RuleId,
        opportunity: Opportunity<'_>,
        state: &mut State,
        now: Duration,
    ) -> bool {
        let Some(backends) = self.engine.backends().filter(|_| self.spec().is_backend) else {
            return self.selects(id, opportunity, None, state, now);
        };
        let active = &self.engine.rules[id];
        backends.draw(self.index, id, |place| {
            let pin = place.filter(|_| active.is_for_backends).map(|place| (place.op, place.opportunity));
            let is_drawn = self.selects(id, opportunity, pin, state, now);
            match backends.pins.get() {
                Some(pins) if !active.rule.trigger.is_certain() && active.rule.trigger.pinned.is_none() => {
                    place.is_some_and(|place| pins.contains(&place))
                }
                _ => is_drawn,
            }
        })
    }

    /// `pin` is what `pinned` calls this opportunity, where that is not the host's own operation and count.
    fn selects(
        &self,
        id: RuleId,
        opportunity: Opportunity<'_>,
        pin: Option<(u64, u64)>,
        state: &mut State,
        now: Duration,
    ) -> bool {
        let active = &self.engine.rules[id];
        let trigger = &active.rule.trigger;
        let rule_state = &mut state.rule_states[id];
        let (index, total) = (rule_state.in_operation, rule_state.total);
        rule_state.in_operation += 1;
        rule_state.total += 1;
        active.opportunities.fetch_add(1, Relaxed);
        let (op, round) = state.scope.unwrap_or((u64::MAX, total));
        let place = opportunity.connection.filter(|_| state.scope.is_none()).unwrap_or(index);
        let is_drawn = self.key(active).at(op).at(place).unit() < trigger.probability;
        if trigger.first.is_none_or(|first| index < first) {
            self.note_luck(id, is_drawn);
        }
        if active.is_plain {
            return is_drawn;
        }
        // Where operations are not visible, the whole run is operation 0.
        let is_one_run = self.engine.keying == Keying::Host && !self.spec().is_backend;
        let pin = pin.unwrap_or((if is_one_run { 0 } else { op }, index));
        self.is_over_load(id, opportunity.point, state, now)
            && is_drawn
            && trigger.pinned.as_ref().is_none_or(|pinned| pinned.contains(&pin))
            && trigger.nth.as_ref().is_none_or(|nth| nth.contains(&(total + 1)))
            && trigger.first.is_none_or(|first| index < first)
            && trigger.every.is_none_or(|every| (total + 1).is_multiple_of(every))
            && self.is_following(active, state, now)
            && self.booting_until(active, state).is_none_or(|until| now < until)
            && self.is_bursting(id, state, round, now)
    }

    pub(super) fn is_covered_by(&self, id: RuleId) -> bool {
        self.entry().covered_by[id] && self.role_admits(id)
    }

    /// Whether the conditions that depend only on the clock hold.
    pub(super) fn holds(&self, id: RuleId, state: &mut State, now: Duration) -> bool {
        let active = &self.engine.rules[id];
        let trigger = &active.rule.trigger;
        trigger.window.as_ref().is_none_or(|window| window.contains(now))
            && self.is_following(active, state, now)
            && self.booting_until(active, state).is_none_or(|until| now < until)
            && (!matches!(trigger.burst, Some(Burst::Time { .. })) || self.is_bursting(id, state, 0, now))
    }

    /// Whether a black hole that fired earlier is still among the rules, and within its time.
    pub(crate) fn still_holds(&self, id: RuleId) -> bool {
        let is_silent =
            |fault: &Properties| fault.point == Point::Connect && fault.symptom == Some(Symptom::Silence);
        self.engine.rules.get(id).is_some_and(|active| is_silent(&active.properties))
            && self.holds(id, &mut self.entry().state.lock(), self.engine.now())
    }

    /// When the clock alone can next change what the rules of `point` decide.
    pub(crate) fn next_edge(&self, point: Point) -> Duration {
        if !self.engine.needs_clock {
            return Duration::MAX;
        }
        let candidates = &self.engine.by_point[point as usize];
        let timed = candidates.iter().filter(|&&id| self.engine.rule(id).trigger.is_timed());
        let edge_of = |&id: &RuleId| {
            let active = &self.engine.rules[id];
            let (trigger, now) = (&active.rule.trigger, self.engine.now());
            let mut state = self.entry().state.lock();
            let window = trigger.window.as_ref().map(|window| window.next_edge(now));
            let follows = following_until(active, &mut state).filter(|&until| until > now);
            let burst = matches!(trigger.burst, Some(Burst::Time { .. })).then(|| {
                self.is_bursting(id, &mut state, 0, now);
                state.rule_states[id].rare().burst.next_change()
            });
            [window, follows, burst, self.booting_until(active, &state).filter(|&until| until > now)]
                .into_iter()
                .flatten()
                .min()
        };
        timed.filter_map(edge_of).min().unwrap_or(Duration::MAX)
    }

    /// When the window of a rule of these points next opens or closes.
    pub(crate) fn next_window_edge(&self, points: &[Point], now: Duration) -> Duration {
        let rules = points.iter().flat_map(|&point| &self.engine.by_point[point as usize]);
        let windows = rules.filter_map(|&id| self.engine.rule(id).trigger.window.as_ref());
        windows.map(|window| window.next_edge(now)).filter(|&edge| edge > now).min().unwrap_or(Duration::MAX)
    }

    /// A key for further draws that belong to `rule` on this host, such as jitter.
    pub(crate) fn side_key(&self, rule: RuleId) -> Key {
        let total = self.entry().state.lock().rule_states[rule].total;
        self.key(&self.engine.rules[rule]).at(u64::MAX - 2).at(total)
    }

    fn key(&self, active: &ActiveRule) -> Key {
        active.key.at(self.entry().digest)
    }

    fn is_following(&self, active: &ActiveRule, state: &mut State, now: Duration) -> bool {
        active.rule.trigger.follows.is_none()
            || following_until(active, state).is_some_and(|until| now < until)
    }

    /// Nothing for a rule that does not depend on booting. A host that nobody has contacted has yet to boot.
    fn booting_until(&self, active: &ActiveRule, state: &State) -> Option<Duration> {
        let takes = self.key(active).at(u64::MAX - 3).among(active.rule.trigger.booting.as_ref()?);
        Some(state.booted_at.map_or(Duration::MAX, |start| start + takes))
    }

    fn is_bursting(&self, id: RuleId, state: &mut State, round: u64, now: Duration) -> bool {
        let active = &self.engine.rules[id];
        active.rule.trigger.burst.is_none_or(|burst| {
            state.rule_states[id].rare().burst.is_bad(burst, self.key(active).at(u64::MAX - 1), round, now)
        })
    }

    fn is_over_load(&self, id: RuleId, point: Point, state: &mut State, now: Duration) -> bool {
        let active = &self.engine.rules[id];
        let trigger = &active.rule.trigger;
        let rate_is_over = trigger.rate_over.is_none_or(|rate| match trigger.fleet_wide {
            true => active.fleet_rate.lock().is_over(rate, now),
            false if self.is_path() => self.is_host_over(id, rate, now),
            false => state.rule_states[id].rare().rate.is_over(rate, now),
        });
        rate_is_over
            && trigger.open_over.is_none_or(|limit| {
                let open = match trigger.fleet_wide {
                    true => self.engine.open.load(Relaxed),
                    false => state.links.len() as u64 + state.admitted + self.open_beside(),
                };
                open + u64::from(point == Point::Connect) > limit
            })
    }
}

fn following_until(active: &ActiveRule, state: &mut State) -> Option<Duration> {
    let within = active.rule.trigger.follows.as_ref()?.within;
    Some(state.rule_states[active.leader?].rare().fired_at?.saturating_add(within))
}
