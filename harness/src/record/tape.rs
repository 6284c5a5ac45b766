//! All that happens on the hosts while a runner works, kept until its files say when each test ran.

use std::ops::Range;
use std::time::Duration;

use flakeline_faults::engine::{Hit, Place, Step, Trace};

/// Beyond this many steps, only the hits are kept.
const MOST_STEPS: usize = 2_000_000;

/// For each host, in the order of time, the stretches in which something happened.
pub struct Tape {
    hosts: Vec<Vec<Stretch>>,
    /// When the latest stretch ended.
    until: Duration,
    steps: usize,
}

struct Stretch {
    time: Range<Duration>,
    trace: Trace,
    /// Its connections and look-ups have been handed out.
    is_counted: bool,
}

impl Tape {
    pub fn new(hosts: usize, now: Duration) -> Self {
        Self { hosts: std::iter::repeat_with(Vec::new).take(hosts).collect(), until: now, steps: 0 }
    }

    /// `traces` has what happened on each host from the last call until `now`.
    pub fn add(&mut self, traces: Vec<Trace>, now: Duration) {
        for (stretches, mut trace) in self.hosts.iter_mut().zip(traces) {
            if trace.steps.is_empty() && trace.delays.is_empty() && trace.draws.is_empty() && !trace.contacted
            {
                continue;
            }
            if self.steps > MOST_STEPS {
                trace.steps.retain(|(_, step)| matches!(step, Step::Hit(_)));
                trace.calls = Vec::new();
            }
            trace.steps.shrink_to_fit();
            self.steps += trace.steps.len() + trace.calls.len();
            stretches.push(Stretch { time: self.until..now, trace, is_counted: false });
        }
        self.until = now;
    }

    /// What happened on each host in that time. It counts no connection or look-up.
    pub fn during(&self, time: &Range<Duration>) -> Vec<Trace> {
        let each = self.hosts.iter().map(|stretches| {
            let mut trace = Trace::default();
            overlapping(stretches, time).for_each(|stretch| trace.absorb(&stretch.trace, time));
            trace
        });
        each.collect()
    }

    /// The same, after the fault that ended an idle connection before that time, if the client may still hold it.
    pub fn during_with_aftermath(&self, time: &Range<Duration>) -> Vec<Trace> {
        let mut traces = self.during(time);
        for (trace, stretches) in traces.iter_mut().zip(&self.hosts) {
            let begun = &stretches[..stretches.partition_point(|stretch| stretch.time.start < time.start)];
            let earlier = begun.iter().flat_map(|stretch| &stretch.trace.steps).rev();
            let idle = earlier
                .skip_while(|(at, _)| *at >= time.start)
                .take_while(|(_, step)| !matches!(step, Step::Connected(_)))
                .find_map(|&(_, step)| match step {
                    Step::Hit(hit) if hit.place == Place::Idle => Some(Hit { place: Place::Earlier, ..hit }),
                    _ => None,
                });
            idle.inspect(|&hit| trace.steps.insert(0, (time.start, Step::Hit(hit))));
        }
        traces
    }

    /// Gives `traces` the contact that there was in that time, and the connections, look-ups and draws up to its end
    /// that have not been handed out yet, so that each counts once.
    pub fn hand_out(&mut self, time: &Range<Duration>, traces: &mut [Trace]) {
        for (trace, stretches) in traces.iter_mut().zip(&mut self.hosts) {
            trace.contacted |= overlapping(stretches, time).any(|stretch| stretch.trace.contacted);
            let begun = stretches.partition_point(|stretch| stretch.time.start < time.end);
            for stretch in stretches[..begun].iter_mut().rev() {
                if std::mem::replace(&mut stretch.is_counted, true) {
                    break;
                }
                trace.connections = trace.connections.saturating_add(stretch.trace.connections);
                trace.lookups = trace.lookups.saturating_add(stretch.trace.lookups);
                trace.draws.splice(0..0, std::mem::take(&mut stretch.trace.draws));
            }
        }
    }
}

fn overlapping<'a>(stretches: &'a [Stretch], time: &Range<Duration>) -> impl Iterator<Item = &'a Stretch> {
    let first = stretches.partition_point(|stretch| stretch.time.end < time.start);
    let end = if time.is_empty() { Duration::ZERO } else { time.end };
    stretches[first..].iter().take_while(move |stretch| stretch.time.start < end)
}

#[cfg(test)]
mod tests {
    use flakeline_faults::address::Via;
    use flakeline_faults::engine::Cause;

    use super::*;

    fn ms(ms: u64) -> Duration {
        Duration::from_millis(ms)
    }

    /// A stretch of 10 ms, with one connection, for each step.
    fn tape(steps: &[(u64, Step)]) -> Tape {
        let mut tape = Tape::new(1, ms(0));
        for &(at, step) in steps {
            tape.add(vec![Trace::default()], ms(at - 5));
            let trace =
                Trace { steps: vec![(ms(at), step)], connections: 1, contacted: true, ..Trace::default() };
            tape.add(vec![trace], ms(at + 5));
        }
        tape
    }

    fn hit(id: u64, place: Place) -> Step {
        Step::Hit(Hit { id, cause: Cause::Rule(0), symptom: None, place })
    }

    #[test]
    fn a_time_has_its_own_hits_and_an_idle_one_that_no_connection_followed() {
        let connected = Step::Connected(Via::FIRST_IPV4);
        let tape = tape(&[(100, hit(1, Place::Idle)), (200, hit(2, Place::Traffic)), (300, connected)]);
        let hits = |time| -> Vec<_> {
            tape.during_with_aftermath(&time)[0].hits().map(|hit| (hit.id, hit.place)).collect()
        };
        assert_eq!(hits(ms(150)..ms(250)), [(1, Place::Earlier), (2, Place::Traffic)]);
        assert_eq!(hits(ms(201)..ms(250)), [(1, Place::Earlier)]);
        assert_eq!(hits(ms(350)..ms(400)), []);
        assert_eq!(hits(ms(0)..ms(0)), []);
    }

    #[test]
    fn each_connection_is_handed_out_once() {
        let mut tape = tape(&[100, 200, 300].map(|at| (at, Step::Executed)));
        let handed = [(0, 50), (0, 250), (0, 150), (280, 400)].map(|(start, end)| {
            let mut traces = [Trace::default()];
            tape.hand_out(&(ms(start)..ms(end)), &mut traces);
            (traces[0].connections, traces[0].contacted)
        });
        assert_eq!(handed, [(0, false), (2, true), (0, true), (1, true)]);
    }
}
