//! The fleet's DNS server: what it answers, and how rules change that.

mod lookup;
mod transport;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use parking_lot::Mutex;

use self::lookup::{Lookups, Question};
use crate::engine::{Chance, Engine, Event, Host, RuleId, Step};
use crate::fault::{Family, Fault, Point, Reply};
use crate::rule::Rule;

/// A name that only this server resolves, to prove that a client's resolver reaches it.
pub const CANARY: &str = "canary.flakeline.test";
pub const CANARY_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 54);

/// Where the hosts are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    OwnAddresses,
    /// All at 127.0.0.1, each on its own port.
    Localhost,
}

pub struct Server {
    engine: Arc<Engine>,
    layout: Layout,
    search: Vec<String>,
    lookups: Vec<Mutex<Lookups>>,
}

pub struct Response {
    pub bytes: Vec<u8>,
    pub delay: Duration,
}

impl Server {
    /// `search` lists the clients' search domains, whose guesses at a host's name are not strays.
    pub fn new(engine: Arc<Engine>, layout: Layout, search: Vec<String>) -> Arc<Self> {
        let lookups = engine.hosts().map(|_| Mutex::default()).collect();
        Arc::new(Self { engine, layout, search, lookups })
    }

    /// The response to a query from `port`, unless it is malformed or a rule drops it.
    pub fn respond(&self, query: &[u8], port: u16, over_tcp: bool) -> Option<Response> {
        let query = Message::from_vec(query)
            .ok()
            .filter(|query| query.metadata.message_type == MessageType::Query)?;
        let asked = query.queries.first()?.clone();
        let mut response = Message::response(query.metadata.id, query.metadata.op_code);
        response.metadata.authoritative = true;
        response.metadata.recursion_available = true;
        response.metadata.recursion_desired = query.metadata.recursion_desired;

        let name = asked.name.to_lowercase().to_ascii();
        let name = name.trim_end_matches('.');
        let family = match asked.query_type {
            RecordType::A => Some(Family::Ipv4),
            RecordType::AAAA => Some(Family::Ipv6),
            _ => None,
        };
        let mut answer = |address: IpAddr, ttl: Duration| {
            let data = match address {
                IpAddr::V4(v4) => RData::A(v4.into()),
                IpAddr::V6(v6) => RData::AAAA(v6.into()),
            };
            response.answers.push(Record::from_rdata(asked.name.clone(), ttl.as_secs() as u32, data));
        };
        let (reply, delay) = match (self.engine.host_named(name), family) {
            (Some(host), Some(family)) => {
                let (reply, delay) =
                    self.decide(&host, Question { family, id: query.metadata.id, port, over_tcp });
                if matches!(reply, Reply::Answer | Reply::Moved) {
                    for via in host.spec().vias(reply == Reply::Moved).filter(|via| via.family == family) {
                        match self.layout {
                            Layout::OwnAddresses => answer(via.of_host(host.index()), host.spec().ttl),
                            Layout::Localhost => answer(Ipv4Addr::LOCALHOST.into(), host.spec().ttl),
                        }
                    }
                }
                (reply, delay)
            }
            (Some(_), None) => (Reply::Empty, Duration::ZERO),
            (None, _) if name == CANARY => {
                if family == Some(Family::Ipv4) {
                    answer(CANARY_ADDRESS.into(), Duration::ZERO);
                }
                (Reply::Answer, Duration::ZERO)
            }
            (None, _) => {
                // One stray for each look-up, not one for each record type.
                if family == Some(Family::Ipv4) && !self.is_search_guess(name) {
                    self.engine.report(Event::StrayLookup { name });
                }
                (Reply::Nxdomain, Duration::ZERO)
            }
        };
        match reply {
            Reply::Answer | Reply::Moved | Reply::Empty => {}
            Reply::Servfail => response.metadata.response_code = ResponseCode::ServFail,
            Reply::Refused => response.metadata.response_code = ResponseCode::Refused,
            Reply::Nxdomain => response.metadata.response_code = ResponseCode::NXDomain,
            Reply::Truncate => response.metadata.truncation = true,
            Reply::Drop => return None,
        }
        response.add_query(asked);
        Some(Response { bytes: response.to_vec().ok()?, delay })
    }

    fn decide(&self, host: &Host, question: Question) -> (Reply, Duration) {
        let concerns = |rule: &Rule| match rule.fault {
            Fault::Dns { reply: Reply::Truncate, .. } if question.over_tcp => false,
            Fault::Dns { record, .. } => record.is_none_or(|record| record == question.family),
            _ => false,
        };
        let mut lookups = self.lookups[host.index()].lock();
        let lookup =
            lookups.join(question, host.scope().or(Some(host.generation())), self.engine.now(), || {
                host.note_lookup();
                host.decide(Chance::at(Point::Lookup, None), |_| true)
            });
        let per_query = host.decide(Chance::at(Point::Query, None), concerns);
        let mut per_query: Vec<(RuleId, bool)> = per_query.into_iter().map(|rule| (rule, false)).collect();
        let mut rules: Vec<_> = lookup.rules.iter_mut().chain(&mut per_query).collect();
        rules.sort();

        let mut outcome = (Reply::Answer, Duration::ZERO);
        for (rule, has_fired) in rules.into_iter().filter(|(rule, _)| concerns(host.engine().rule(*rule))) {
            let Fault::Dns { reply, delay, per_query, .. } = *host.fault(*rule) else { continue };
            // One lost reply is a lost datagram, which TCP would send again.
            if reply == Reply::Drop && per_query && question.over_tcp {
                continue;
            }
            // The first reply wins, except that a moved record does not keep a server from failing.
            if matches!(outcome.0, Reply::Answer | Reply::Moved) && reply != Reply::Answer {
                outcome.0 = reply;
            } else if reply != Reply::Answer {
                continue;
            }
            outcome.1 += delay;
            if !std::mem::replace(has_fired, true) {
                host.fire(*rule);
            }
        }
        host.tell(Step::Query { family: question.family, reply: outcome.0 });
        lookup.expects_repeat |= outcome != (Reply::Answer, Duration::ZERO);
        outcome
    }

    /// Whether a resolver could have made `name` on its way to a host: by adding a search domain to the host's
    /// name, or by trying a short name bare or under the wrong domain.
    fn is_search_guess(&self, name: &str) -> bool {
        let stems = self.search.iter().filter_map(|domain| name.strip_suffix(domain)?.strip_suffix('.'));
        let is_host = |name: &str| self.engine.host_named(name).is_some();
        stems.chain([name]).any(|stem| {
            is_host(stem) || self.search.iter().any(|domain| is_host(&format!("{stem}.{domain}")))
        })
    }
}
