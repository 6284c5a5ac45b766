//! Gives a failure its class and its causes. It is a pure function of the operation's traces and the client's words.
//!
//! The wire is the witness: the last thing that the client met there gives the class. The message decides only where
//! the wire shows several things or nothing. A fault is a cause only if it could have produced this failure.

use std::time::Duration;

use flakeline_faults::engine::{Cause, Delay, Hit, Place, RuleId, Step, Trace};
use flakeline_faults::symptom::Symptom;
use flakeline_reports::class::Class;

use super::message::Reading;

/// Less time than this explains no time-out.
const LEAST_DELAY: Duration = Duration::from_millis(5);
/// A delay explains a time-out if it took this share of the operation, or beside another cause the larger share.
const SHARE_ALONE: f64 = 0.05;
const SHARE_BESIDE_ANOTHER: f64 = 0.25;
/// A client that leaves this long after something was held back has run out of time, whatever it says.
const LEAST_WAIT: Duration = Duration::from_millis(20);
/// A slow operation outlasts many quick ones on its host, whose messages are held too. It is charged for this many.
const MOST_SHARED_HOLDS: u32 = 10;

/// All that is known of one failed operation.
pub struct Failure<'a> {
    /// One for its host, or one for each host if it belongs to the whole fleet.
    pub traces: &'a [Trace],
    pub duration: Duration,
    /// Set if the wire has no say in the class: the client hung, crashed, or named the class itself.
    pub settled: Option<Class>,
    pub said: &'a Reading,
    /// It is made of many unrelated requests, so a later success says nothing about an earlier one.
    pub is_batch: bool,
    /// The client outlives its operations, and so can remember a failed look-up.
    pub has_memory: bool,
    /// The host's ledger shows that this very operation had its answer.
    pub was_answered: bool,
    /// Whether a failure with another message has been put down to this hit already.
    pub is_taken: &'a dyn Fn(u64) -> bool,
    pub delays_lookups: &'a dyn Fn(RuleId) -> bool,
}

#[derive(Debug, PartialEq)]
pub struct Attribution {
    pub class: Class,
    pub causes: Vec<Cause>,
    /// The hits among the causes that another operation could also be put down to.
    pub takes: Vec<u64>,
}

/// What the client did after a hit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Sequel {
    /// It tried again and had its answer, and nothing went wrong after that.
    Recovered,
    /// It went on, to a retry or to other work.
    WentOn,
    /// The hit may have been another operation's.
    Unknown,
    /// Nothing: this is where it stopped.
    Stopped,
}

/// A hit that can fail an operation.
struct Harm {
    hit: Hit,
    /// The class that it gives. An error of the host's protocol has none of its own.
    class: Option<Class>,
    sequel: Sequel,
    /// Until the client next connected, or to the end.
    cost: Option<Duration>,
}

fn class_of(symptom: Symptom) -> Option<Option<Class>> {
    Some(Some(match symptom {
        Symptom::LookupFailed => Class::Dns,
        Symptom::Refused => Class::Refused,
        Symptom::Unreachable => Class::Unreachable,
        Symptom::Silence => Class::Timeout,
        Symptom::Reset | Symptom::StreamReset | Symptom::Forgotten => Class::Reset,
        Symptom::Closed => Class::Closed,
        Symptom::BadStatus => Class::WrongResponse,
        Symptom::BadCertificate => Class::Tls,
        Symptom::Rejected => return Some(None),
        Symptom::Detour | Symptom::OddAnswer | Symptom::Loss => return None,
    }))
}

impl Harm {
    fn is_named_by(&self, said: &Class) -> bool {
        self.class.as_ref() == Some(said)
            || (self.hit.symptom == Some(Symptom::Forgotten) && *said == Class::Timeout)
    }

    /// Whether clients are known to report it in such words.
    fn may_read_as(&self, said: &Class) -> bool {
        match &self.class {
            Some(Class::Reset | Class::Closed) => matches!(said, Class::Reset | Class::Closed | Class::Tls),
            Some(Class::Dns) => matches!(said, Class::Timeout | Class::Refused),
            Some(Class::Unreachable | Class::Timeout) => *said == Class::Refused,
            None => *said == Class::WrongResponse,
            _ => false,
        }
    }

    /// The client may never have touched what it hit.
    fn is_dormant(&self) -> bool {
        matches!(self.hit.place, Place::Idle | Place::Earlier)
    }
}

pub fn attribute(failure: &Failure<'_>) -> Attribution {
    let harms: Vec<Harm> = failure.traces.iter().flat_map(|trace| harms(trace, failure)).collect();
    let said = failure.said.class.as_ref();
    let (wire, mut blamed) = blame(&harms, failure);
    // Words about an attempt that was made good are no account of this failure.
    let said =
        said.filter(|said| !(blamed.is_empty() && harms.iter().any(|harm| is_history(harm, said, failure))));
    // Some clients report their own time-out in the words for a close, as paramiko does for a late version line.
    let left_first = |trace: &Trace| {
        let first_end = trace.steps.iter().find(|(_, step)| matches!(step, Step::HungUp { .. }));
        !trace.reused && !matches!(first_end, Some((_, Step::HungUp { by_client: false, .. })))
    };
    let is_misworded =
        said == Some(&Class::Closed) && harms.is_empty() && failure.traces.iter().all(left_first);
    let wire = wire.or_else(|| is_misworded.then(|| unspoken(failure)).flatten());
    let class = wire.or(said.cloned()).or_else(|| unspoken(failure)).unwrap_or(Class::Other);

    let is_late = class == Class::Timeout || failure.settled == Some(Class::Hung);
    let share = if blamed.is_empty() { SHARE_ALONE } else { SHARE_BESIDE_ANOTHER };
    let is_long = |time: Duration| time >= LEAST_DELAY.max(failure.duration.mul_f64(share));
    if is_late {
        blamed.extend(harms.iter().filter(|harm| !harm.is_dormant() && harm.cost.is_some_and(is_long)));
    }
    let delays = failure.traces.iter().flat_map(|trace| trace.delays.iter().map(move |delay| (trace, delay)));
    let slow = delays
        .filter(|(trace, delay)| is_long(time_lost(trace, delay)))
        .map(|(_, delay)| delay)
        .filter(|delay| is_late || (class == Class::Dns && (failure.delays_lookups)(delay.rule)));

    blamed.sort_by_key(|harm| harm.hit.id);
    let mut causes = Vec::new();
    blamed.iter().map(|harm| harm.hit.cause).chain(slow.map(|delay| Cause::Rule(delay.rule))).for_each(
        |cause| {
            if !causes.contains(&cause) {
                causes.push(cause);
            }
        },
    );
    if causes.is_empty() {
        causes.extend(failure.traces.iter().find_map(|trace| last_resort(trace, &class, is_late)));
    }
    let takes = blamed.iter().filter(|harm| harm.sequel == Sequel::Unknown).map(|harm| harm.hit.id);
    // An operation meets its end once, so of several like hits the rest are left for others.
    let takes = takes.filter(|&id| !(failure.is_taken)(id)).take(1).collect();
    Attribution { class: failure.settled.clone().unwrap_or(class), causes, takes }
}

fn time_lost(trace: &Trace, delay: &Delay) -> Duration {
    let most = if trace.is_shared { delay.longest.saturating_mul(MOST_SHARED_HOLDS) } else { Duration::MAX };
    delay.total.min(most).max(delay.longest)
}

/// The class that the wire gives, if any, and the hits behind the failure.
fn blame<'a>(harms: &'a [Harm], failure: &Failure<'_>) -> (Option<Class>, Vec<&'a Harm>) {
    let said = failure.said.class.as_ref();
    let is_open = |harm: &&Harm| match harm.sequel {
        Sequel::Recovered => failure.said.is_blank,
        Sequel::WentOn => !harm.is_dormant(),
        // One dead connection can fail any number of operations, in any words.
        Sequel::Unknown if matches!(harm.hit.place, Place::Agent { .. }) => true,
        Sequel::Unknown => {
            (harm.hit.place == Place::Backend || !failure.was_answered) && !(failure.is_taken)(harm.hit.id)
        }
        Sequel::Stopped => true,
    };
    let open: Vec<&Harm> = harms.iter().filter(is_open).collect();
    let of =
        |wanted: &dyn Fn(&Harm) -> bool| open.iter().copied().filter(|harm| wanted(harm)).collect::<Vec<_>>();
    // Each of these used up an attempt, or ended one.
    let own = of(&|harm| harm.sequel != Sequel::Unknown);

    let Some(said) = said else {
        let likely = [own, of(&|harm| !harm.is_dormant()), open].into_iter().find(|harms| !harms.is_empty());
        let likely = likely.unwrap_or_default();
        let last = likely.iter().max_by_key(|harm| (harm.sequel, harm.hit.id));
        return (last.and_then(|harm| harm.class.clone()), likely);
    };
    let named = harms.iter().filter(|harm| harm.is_named_by(said) && !is_history(harm, said, failure));
    let (mut named, dormant): (Vec<_>, Vec<_>) = named.partition(|harm| !harm.is_dormant() || is_open(harm));
    let stopped = own.iter().rfind(|harm| harm.sequel == Sequel::Stopped);

    if let Some(last) = stopped.filter(|_| !named.iter().any(|harm| harm.sequel > Sequel::Recovered))
        && (last.class.is_some() || named.is_empty())
    {
        return (last.class.clone(), own);
    }
    if named.is_empty() && own.is_empty() {
        let misread = of(&|harm| harm.may_read_as(said));
        if let Some(last) = misread.last() {
            return (last.class.clone(), misread);
        }
        // A server in between can turn a back end's fault into anything.
        named = if dormant.is_empty() { of(&|harm| harm.hit.place.is_elsewhere()) } else { dormant };
    }
    (None, [own, named].concat())
}

fn is_history(harm: &Harm, said: &Class, failure: &Failure<'_>) -> bool {
    harm.sequel == Sequel::Recovered
        && failure.said.is_superseded
        && (harm.is_named_by(said) || harm.may_read_as(said))
}

fn harms(trace: &Trace, failure: &Failure<'_>) -> Vec<Harm> {
    let mut harms: Vec<Harm> = Vec::new();
    for (position, &(at, step)) in trace.steps.iter().enumerate().rev() {
        let Step::Hit(hit) = step else { continue };
        let Some(class) = hit.symptom.and_then(class_of).filter(|_| !hit.place.is_overcome()) else {
            continue;
        };
        let is_cached = hit.place == Place::Earlier && class == Some(Class::Dns);
        let is_forgotten = !failure.has_memory && failure.said.class != Some(Class::Dns);
        if is_cached && (trace.contacted || is_forgotten) {
            continue;
        }
        let (before, after) = (&trace.steps[..position], &trace.steps[position + 1..]);
        let sequel = match sequel(hit, before, after) {
            _ if hit.place.is_elsewhere() || trace.is_shared || failure.is_batch => Sequel::Unknown,
            // What it survived may have used up the retry that a later fault needed.
            Sequel::Recovered
                if harms.iter().any(|later| later.sequel > Sequel::Recovered && !later.is_dormant()) =>
            {
                Sequel::WentOn
            }
            sequel => sequel,
        };
        let reconnected = after.iter().find(|(_, step)| matches!(step, Step::Connected(_)));
        let cost =
            reconnected.filter(|_| sequel != Sequel::Unknown).map(|&(then, _)| then.saturating_sub(at));
        harms.push(Harm { hit, class, sequel, cost });
    }
    harms.reverse();
    // A dead connection that was there before does not explain what happened to a live one afterwards.
    let latest =
        harms.iter().rposition(|harm| !harm.is_dormant() && harm.sequel != Sequel::Unknown).unwrap_or(0);
    harms[..latest].iter_mut().filter(|harm| harm.is_dormant()).for_each(|harm| harm.sequel = Sequel::WentOn);
    harms
}

fn sequel(hit: Hit, before: &[(Duration, Step)], after: &[(Duration, Step)]) -> Sequel {
    let steps = || after.iter().map(|&(_, step)| step);
    // A connection that is still up carries acknowledgements, pings and goodbyes, which are no new attempt.
    let is_dead = !matches!(
        hit.symptom,
        Some(
            Symptom::Silence
                | Symptom::StreamReset
                | Symptom::BadStatus
                | Symptom::BadCertificate
                | Symptom::Rejected
        )
    ) && steps().next().is_none_or(|step| !matches!(step, Step::Answered(_)));
    let went_on = steps().any(|step| match step {
        Step::Connected(_) => true,
        Step::Query { .. } | Step::Attempt { .. } => matches!(hit.place, Place::Idle | Place::Earlier),
        Step::Sent(_) => is_dead,
        Step::Answered(_) => hit.place == Place::Earlier,
        _ => false,
    });
    // The size of a request stands for the request, since it survives encryption.
    let mut connection =
        before.iter().rev().map(|&(_, step)| step).take_while(|step| !matches!(step, Step::Connected(_)));
    let is_connecting =
        matches!(hit.symptom, Some(Symptom::LookupFailed | Symptom::Refused | Symptom::Unreachable))
            || matches!(steps().next(), Some(Step::Attempt { .. }));
    let request =
        connection.find(|step| matches!(step, Step::Sent(_) | Step::LeftOut)).filter(|_| !is_connecting);
    let is_retry =
        |step: &Step| matches!(step, Step::Sent(_)) && request.is_none_or(|request| request == *step);
    match steps().skip_while(|step| !is_retry(step)).any(|step| matches!(step, Step::Answered(_))) {
        true if hit.place == Place::Traffic => Sequel::Recovered,
        _ if went_on => Sequel::WentOn,
        _ => Sequel::Stopped,
    }
}

/// The class that the wire shows without any harmful fault, for a client whose words name none.
fn unspoken(failure: &Failure<'_>) -> Option<Class> {
    failure.traces.iter().find_map(|trace| {
        let least = if trace.is_shared { LEAST_WAIT.max(failure.duration / 2) } else { LEAST_WAIT };
        let is_awaited = |delay: &&Delay| {
            delay.last_wait >= least
                && time_lost(trace, delay) >= failure.duration.mul_f64(SHARE_ALONE).max(LEAST_DELAY)
        };
        if let Some(delay) = trace.delays.iter().filter(is_awaited).max_by_key(|delay| delay.last_wait) {
            return Some(if (failure.delays_lookups)(delay.rule) { Class::Dns } else { Class::Timeout });
        }
        let is_traffic = |step: &Step| matches!(step, Step::Connected(_) | Step::Sent(_) | Step::Answered(_));
        let steps: Vec<Step> = trace.steps.iter().map(|&(_, step)| step).collect();
        let last = steps.iter().rposition(is_traffic).filter(|_| !trace.is_shared && !failure.is_batch)?;
        // The server itself ended the connection while it owed an answer.
        match (steps[last], steps[last..].iter().find(|step| matches!(step, Step::HungUp { .. }))?) {
            (Step::Answered(_), _) => None,
            (_, &Step::HungUp { by_client: false, is_reset }) => {
                Some(if is_reset { Class::Reset } else { Class::Closed })
            }
            _ => None,
        }
    })
}

/// A fault that most clients never notice, and that could have tripped this one.
fn last_resort(trace: &Trace, class: &Class, is_late: bool) -> Option<Cause> {
    let got_through = trace.steps.iter().any(|(_, step)| matches!(step, Step::Answered(_)));
    let is_about_content = !is_late && !matches!(class, Class::Dns | Class::Refused | Class::Unreachable);
    let could_trip = |hit: &Hit| match hit.symptom {
        // An agent may connect again and still not work, as when it fails to subscribe anew.
        symptom if hit.place.is_overcome() => symptom.and_then(class_of).is_some(),
        Some(Symptom::Detour) => !got_through || *class == Class::Dns,
        Some(Symptom::OddAnswer) => is_about_content,
        // What measures an agent seldom knows why the agent is late.
        Some(Symptom::Loss) => {
            is_late || (*class == Class::Other && matches!(hit.place, Place::Agent { .. }))
        }
        _ => false,
    };
    let split = trace.delays.iter().find(|delay| delay.splits && is_about_content);
    trace.hits().find(could_trip).map(|hit| hit.cause).or(split.map(|delay| Cause::Rule(delay.rule)))
}

#[cfg(test)]
mod tests;
