//! What happened on a host during one operation. It only records; the harness decides what explains a failure.

use std::ops::Range;
use std::time::Duration;

use super::{Answer, BackendDraws, RuleId};
use crate::address::{Family, Via};
use crate::kinds::Reply;
use crate::symptom::Symptom;

/// A long operation keeps its first steps, its latest, and one hit of each kind from between them.
const MOST_STEPS: usize = 96;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    pub steps: Vec<(Duration, Step)>,
    pub delays: Vec<Delay>,
    /// Every rule that fired during the operation, or on its host since the one before.
    pub touched_by: Vec<RuleId>,
    /// Each connection attempt and look-up is counted for one operation only.
    pub connections: u32,
    pub lookups: u32,
    /// Whether any of the client's traffic reached the host or its name.
    pub contacted: bool,
    /// The client had a connection to the host, live or dead, when the operation began.
    pub reused: bool,
    /// Other operations were in flight on the host, so any step may be theirs.
    pub is_shared: bool,
    /// Each rule that was selected, and at which of its opportunities in the operation.
    pub draws: Vec<(RuleId, u64)>,
    pub backend_draws: Vec<BackendDraws>,
    /// Each cause that took effect on a back end, with that host.
    pub on_backends: Vec<(Cause, usize)>,
    /// The latest steps at the destinations that the client dialled, each with that host.
    pub calls: Vec<(Duration, usize, Step)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Query {
        family: Family,
        reply: Reply,
    },
    /// An attempt that was not simply admitted.
    Attempt {
        via: Via,
        answer: Answer,
    },
    Connected(Via),
    /// An agent that the operation measures has a new connection. `path` is an index of the engine's hosts.
    AgentConnected {
        path: u32,
        port: u16,
    },
    /// Bytes that reached the relay from the client.
    Sent(u64),
    /// Bytes that reached the relay from the server.
    Answered(u64),
    Hit(Hit),
    Executed,
    /// The client, or else the server, ended its side.
    HungUp {
        by_client: bool,
        is_reset: bool,
    },
    LeftOut,
}

/// One firing of a rule, or one request that a host's own limit turned away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hit {
    /// The same in every operation that was in flight.
    pub id: u64,
    pub cause: Cause,
    pub symptom: Option<Symptom>,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Rule(RuleId),
    /// The key of the host's setting, such as `max_shells`.
    Limit(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// A look-up, a connection attempt or a request in progress.
    Traffic,
    /// A connection that may have been idle.
    Idle,
    /// Before the operation. The client may still hold the dead connection, or remember the failed look-up.
    Earlier,
    /// A back end, which the client reaches itself or through its host.
    Backend,
    /// The path of an agent that the operation measures. A look-up has no port.
    Agent { path: u32, port: Option<u16>, standing: Standing },
}

/// Where a fault on an agent's path stood when the operation began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It had yet to fire.
    Fresh,
    /// The agent still held the dead connection, or had made no new one.
    Lasting,
    /// The agent had connected again, but no operation had succeeded since.
    Overcome,
}

impl Place {
    /// Whether it is on traffic that need not be the client's own.
    pub fn is_elsewhere(self) -> bool {
        matches!(self, Self::Backend | Self::Agent { .. })
    }

    pub fn is_overcome(self) -> bool {
        matches!(self, Self::Agent { standing: Standing::Overcome, .. })
    }
}

/// The time that one rule cost the operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delay {
    pub rule: RuleId,
    /// With other operations in flight, this one's even share of it.
    pub total: Duration,
    pub longest: Duration,
    /// How long the rule had been holding something back when the client gave up, if it still was.
    pub last_wait: Duration,
    /// It broke a message into pieces.
    pub splits: bool,
    /// The latest unbroken hold, and when the first of what it holds is let go.
    since: Duration,
    until: Duration,
    next_due: Duration,
}

impl Delay {
    /// A client that has just been handed a whole message is not waiting for what trails it, such as a TLS goodbye.
    fn catch_up(&mut self, now: Duration) {
        if self.next_due <= now && !self.splits {
            (self.since, self.next_due) = (self.since.max(self.next_due), self.until);
        }
    }
}

/// A rule holds some bytes, or an answer, back.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    pub rule: RuleId,
    pub lasts: Duration,
    /// The part of that for which the connection was not held already.
    pub added: Duration,
    pub splits: bool,
}

impl Hold {
    pub fn once(rule: RuleId, lasts: Duration) -> Self {
        Self { rule, lasts, added: lasts, splits: false }
    }
}

impl Trace {
    pub(super) fn add(&mut self, now: Duration, step: Step) {
        match step {
            _ if self.is_shared => {}
            Step::HungUp { by_client: true, .. } => self.stop_waiting(now),
            // The client has left behind whatever was held.
            Step::Connected(_) => self
                .delays
                .iter_mut()
                .for_each(|delay| (delay.until, delay.last_wait) = (now, Duration::ZERO)),
            _ => {}
        }
        match (self.steps.last_mut(), step) {
            (Some((_, Step::Sent(total))), Step::Sent(bytes))
            | (Some((_, Step::Answered(total))), Step::Answered(bytes)) => *total += bytes,
            (Some((_, last)), Step::AgentConnected { .. }) if *last == step => {}
            _ => {
                if self.steps.len() >= MOST_STEPS {
                    self.leave_some_out();
                }
                self.steps.push((now, step));
            }
        }
    }

    pub(super) fn add_call(&mut self, now: Duration, host: usize, step: Step) {
        match (self.calls.last_mut().filter(|(_, last, _)| *last == host), step) {
            (Some((_, _, Step::Sent(total))), Step::Sent(bytes))
            | (Some((_, _, Step::Answered(total))), Step::Answered(bytes)) => *total += bytes,
            _ => self.calls.push((now, host, step)),
        }
        if self.calls.len() > MOST_STEPS {
            // The hits say the most, so the latest of them stay.
            let mut early: Vec<_> = self.calls.drain(..MOST_STEPS / 2).collect();
            let (at, host, _) = early[early.len() - 1];
            early.retain(|(_, _, step)| matches!(step, Step::Hit(_)));
            let hits = early.split_off(early.len().saturating_sub(MOST_STEPS / 8));
            self.calls.splice(..0, hits.into_iter().chain([(at, host, Step::LeftOut)]));
        }
    }

    fn leave_some_out(&mut self) {
        let middle = MOST_STEPS / 2..self.steps.len() - MOST_STEPS / 4;
        let mut kept: Vec<(Duration, Step)> = Vec::new();
        let kind = |step: Step| if let Step::Hit(hit) = step { Some((hit.cause, hit.symptom)) } else { None };
        for &(at, step) in self.steps[middle.clone()].iter().rev() {
            if kind(step).is_some() && kept.iter().all(|&(_, other)| kind(other) != kind(step)) {
                kept.insert(0, (at, step));
            }
        }
        let gap = (self.steps[middle.start].0, Step::LeftOut);
        self.steps.splice(middle, [gap].into_iter().chain(kept));
    }

    /// `sharers` is how many operations the held traffic may belong to.
    pub(super) fn hold(&mut self, now: Duration, hold: Hold, sharers: usize) {
        let delay = match self.delays.iter().position(|delay| delay.rule == hold.rule) {
            Some(position) => &mut self.delays[position],
            None => self.delays.push_mut(Delay { rule: hold.rule, since: now, ..Delay::default() }),
        };
        delay.catch_up(now);
        if delay.until <= now {
            (delay.since, delay.next_due) = (now, now.saturating_add(hold.lasts));
        }
        delay.until = delay.until.max(now.saturating_add(hold.lasts));
        delay.total = delay.total.saturating_add(hold.added / sharers.max(1) as u32);
        delay.longest = delay.longest.max(hold.lasts);
        delay.splits |= hold.splits;
    }

    pub(super) fn stop_waiting(&mut self, now: Duration) {
        for delay in self.delays.iter_mut().filter(|delay| now < delay.until) {
            delay.catch_up(now);
            (delay.until, delay.last_wait) = (now, now.saturating_sub(delay.since));
        }
    }

    pub(super) fn disregard(&mut self, symptom: Symptom) {
        let latest = self.steps.iter_mut().rev().find_map(|(_, step)| match step {
            Step::Hit(hit) if hit.symptom == Some(symptom) => Some(hit),
            _ => None,
        });
        latest.into_iter().for_each(|hit| hit.symptom = None);
    }

    pub(super) fn touch(&mut self, rule: RuleId) {
        if !self.touched_by.contains(&rule) {
            self.touched_by.push(rule);
        }
    }

    /// Adds the steps of a later trace that lie in `time`, and all its delays.
    pub fn absorb(&mut self, later: &Self, time: &Range<Duration>) {
        for &(at, step) in later.steps.iter().filter(|(at, _)| time.contains(at)) {
            self.add(at, step);
            if let Step::Hit(Hit { cause: Cause::Rule(rule), .. }) = step {
                self.touch(rule);
            }
        }
        for &(at, host, step) in later.calls.iter().filter(|(at, ..)| time.contains(at)) {
            self.add_call(at, host, step);
        }
        for delay in &later.delays {
            match self.delays.iter_mut().find(|other| other.rule == delay.rule) {
                Some(sum) => {
                    let (total, longest) =
                        (sum.total.saturating_add(delay.total), sum.longest.max(delay.longest));
                    *sum = Delay { total, longest, splits: sum.splits || delay.splits, ..*delay };
                }
                None => self.delays.push(*delay),
            }
        }
        self.contacted |= later.contacted;
        later.on_backends.iter().for_each(|&(cause, host)| self.note_backend(cause, host));
    }

    pub(super) fn note_backend(&mut self, cause: Cause, host: usize) {
        if !self.on_backends.contains(&(cause, host)) {
            self.on_backends.push((cause, host));
        }
    }

    pub fn hits(&self) -> impl Iterator<Item = Hit> {
        self.steps.iter().filter_map(|&(_, step)| if let Step::Hit(hit) = step { Some(hit) } else { None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The wait of a client that leaves at `end`, when each message was held for 100 ms from its start.
    fn last_wait(starts: &[u64], end: u64) -> u128 {
        let mut trace = Trace::default();
        for &start in starts {
            trace.hold(Duration::from_millis(start), Hold::once(0, Duration::from_millis(100)), 1);
        }
        trace.stop_waiting(Duration::from_millis(end));
        trace.delays[0].last_wait.as_millis()
    }

    #[test]
    fn a_wait_is_counted_from_the_last_message_that_was_let_go() {
        assert_eq!(last_wait(&[0], 80), 80);
        assert_eq!(last_wait(&[0, 101], 180), 79);
        assert_eq!(last_wait(&[0], 120), 0);
        assert_eq!(last_wait(&[0, 5], 102), 2);
        assert_eq!(last_wait(&[0, 2, 101, 104], 203), 2);
    }
}
