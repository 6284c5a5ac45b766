//! What one run showed: the client's calls in order, what it printed, and the evidence for a grade.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use flakeline_faults::kinds::{Needs, Point};
use flakeline_reports::exploration::Phase;
use flakeline_reports::history::{DialledServer, Event, Sighting};

use super::menu::Menu;
use crate::studies::grade::Evidence;

/// A look-up, a connection, or a request with its response.
#[derive(Clone, Debug)]
pub struct Call {
    /// Never [`Phase::Response`].
    pub phase: Phase,
    pub host: String,
    pub port: Option<u16>,
    /// A request in words. For a connection, its first request, and for a look-up, that of the next connection.
    pub text: Option<String>,
    /// The fault of each opportunity that it gave.
    pub offers: Vec<usize>,
    pub is_hit: bool,
    /// Its connection has carried an earlier request.
    pub is_on_kept_connection: bool,
    /// The size of the response, once one has begun.
    pub answered: Option<u64>,
    /// How many operations had ended.
    ended: usize,
}

impl Call {
    /// Whether the host reads the request, and so can answer it in its own protocol.
    pub fn is_understood(&self, menu: &Menu) -> bool {
        self.offers.iter().any(|&fault| matches!(menu.0[fault].fault.properties().needs, Needs::Host(_)))
    }
}

/// A rule's first firing.
pub struct Firing {
    pub rule: String,
    pub at_ms: f64,
    /// How many operations had ended.
    pub ended: usize,
}

#[derive(Default)]
pub struct Survey {
    pub calls: Vec<Call>,
    /// A connection was opened while an earlier one to its host had yet to carry a request.
    pub has_overlap: bool,
    pub evidence: Evidence,
    pub firings: Vec<Firing>,
    pub output: String,
    pub strays: BTreeSet<String>,
    /// Why the harness could not finish the run.
    pub trouble: Option<String>,
    /// The run was stopped from outside.
    pub was_stopped: bool,
    /// It reached a server that outlives it.
    pub shares_a_server: bool,
    pub worst_lag_ms: f64,
    pub took: Duration,
    hosts: HashMap<String, Traffic>,
}

/// One host's calls that later sightings may add to, by their positions.
#[derive(Default)]
struct Traffic {
    /// Since its last connection attempt.
    lookups: Vec<usize>,
    /// Attempts that are not accepted yet, each after its look-ups.
    attempts: VecDeque<Vec<usize>>,
    latest_attempt: usize,
    connections: HashMap<u64, Connection>,
}

#[derive(Default)]
struct Connection {
    /// Its own call comes last.
    lead_up: Vec<usize>,
    requests: Vec<usize>,
}

impl Survey {
    pub fn add(&mut self, event: &Event<'_>, menu: &Menu) {
        self.evidence.add(event);
        match event {
            Event::Step(sighting) => self.sight(sighting, menu),
            Event::Answer { host, connection, bytes } => {
                let connection = self.hosts.get(&**host).and_then(|host| host.connections.get(connection));
                if let Some(&latest) = connection.and_then(|connection| connection.requests.last()) {
                    self.calls[latest].answered.iter_mut().for_each(|answered| *answered += bytes);
                }
            }
            Event::Fault { rule, at_ms, .. } if self.firings.iter().all(|firing| firing.rule != *rule) => {
                let ended = self.evidence.operations.len();
                self.firings.push(Firing { rule: rule.to_string(), at_ms: *at_ms, ended });
            }
            Event::Output { text } => self.output.extend([&**text, "\n"]),
            Event::Stray { target, .. } => drop(self.strays.insert(target.to_string())),
            Event::Trouble { what } => drop(self.trouble.get_or_insert_with(|| what.to_string())),
            Event::Dialled(dialled) => self.shares_a_server |= dialled.server == DialledServer::Outside,
            Event::End(end) => self.worst_lag_ms = end.usage.worst_lag_ms,
            _ => {}
        }
    }

    fn sight(&mut self, sighting: &Sighting, menu: &Menu) {
        let offers: Vec<usize> = sighting.rules.iter().filter_map(|rule| menu.probed(rule)).collect();
        let Some(point) = offers.first().map(|&fault| menu.point(fault)) else { return };
        let (calls, ended) = (&mut self.calls, self.evidence.operations.len());
        let traffic = self.hosts.entry(sighting.host.clone()).or_default();
        let begin = |calls: &mut Vec<Call>, phase| {
            calls.push(Call {
                phase,
                host: sighting.host.clone(),
                port: sighting.port,
                text: None,
                offers: Vec::new(),
                is_hit: false,
                is_on_kept_connection: false,
                answered: None,
                ended,
            });
            calls.len() - 1
        };
        let position = match sighting.connection {
            None if point.is_dns() => *traffic.lookups.push_mut(begin(calls, Phase::Lookup)),
            None => {
                let attempt = begin(calls, Phase::Connect);
                let lead_up = traffic.lookups.drain(..).chain([attempt]).collect();
                traffic.attempts.extend((!sighting.hit).then_some(lead_up));
                traffic.latest_attempt = attempt;
                attempt
            }
            Some(number) => {
                let connection = traffic.connections.entry(number).or_insert_with(|| {
                    let lead_up = traffic.attempts.pop_front().unwrap_or_else(|| {
                        traffic.latest_attempt = begin(calls, Phase::Connect);
                        traffic.lookups.drain(..).chain([traffic.latest_attempt]).collect()
                    });
                    Connection { lead_up, requests: Vec::new() }
                });
                let own = connection.lead_up[connection.lead_up.len() - 1];
                if point == Point::Request {
                    let request = begin(calls, Phase::Request);
                    calls[request].text.clone_from(&sighting.step);
                    calls[request].is_on_kept_connection = !connection.requests.is_empty();
                    if connection.requests.is_empty() {
                        self.has_overlap |= traffic.latest_attempt != own;
                        connection
                            .lead_up
                            .iter()
                            .for_each(|&call| calls[call].text.clone_from(&sighting.step));
                    }
                    *connection.requests.push_mut(request)
                } else if matches!(point, Point::Response | Point::Protocol) {
                    let is_its = |&&request: &&usize| {
                        calls[request].text == sighting.step && !calls[request].offers.contains(&offers[0])
                    };
                    let Some(&request) = connection.requests.iter().rev().find(is_its) else { return };
                    request
                } else {
                    own
                }
            }
        };
        let call = &mut calls[position];
        call.offers.extend(offers);
        call.is_hit |= sighting.hit;
        call.answered = call.answered.or((point == Point::Response).then_some(0));
    }

    /// The position of the operation that `call` was made for.
    pub fn operation_of(&self, call: &Call) -> usize {
        let later = self.evidence.operations.get(call.ended..).unwrap_or_default();
        let is_target = self.evidence.operations.iter().any(|operation| operation.host == call.host);
        call.ended + later.iter().position(|operation| !is_target || operation.host == call.host).unwrap_or(0)
    }

    /// What the client said of its first failure.
    pub fn failure(&self) -> Option<&str> {
        let failed = self.evidence.operations.iter().find(|operation| !operation.ok);
        let said = failed.map(|operation| operation.error.as_deref().unwrap_or_default());
        said.or(self.evidence.lost_worker.as_deref())
    }

    pub fn longest_operation(&self) -> Duration {
        let longest =
            self.evidence.operations.iter().map(|operation| operation.duration_ms).fold(0.0, f64::max);
        Duration::from_secs_f64(longest / 1000.0)
    }
}
