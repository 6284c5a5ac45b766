//! The fleet's DNS server: what it answers, and how rules change that.

mod lookup;
mod message;
mod real;
mod resolver;
mod transport;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use self::lookup::{Lookups, Outcome, Question};
use self::message::Query;
use self::real::Real;
pub use self::real::RealNames;
pub use self::resolver::Resolver;
use crate::address::{self, CLIENT_IPV6, Family, RESOLVER};
use crate::engine::{Engine, Event, Host, Opportunity, RuleId, Step};
use crate::kinds::{Dns, Fault, Point, Reply};
use crate::rule::Rule;
use crate::sys::diag::{self, Holders};

/// A name that only this server resolves, to prove that a client's resolver reaches it.
pub const CANARY: &str = "canary.flakeline.test";
pub const CANARY_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 54);
/// How long a client may remember that a name is unknown.
const UNKNOWN_TTL: Duration = Duration::from_secs(30);

/// Where the hosts are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    OwnAddresses,
    /// All at 127.0.0.1, each on its own port.
    Localhost,
}

/// An operation and a generation of rules. A look-up ends with either.
type Era = (Option<u64>, u64);

#[derive(Default)]
struct HostLookups {
    era: Era,
    lookups: Lookups,
    /// How many have begun in the era.
    begun: u64,
}

pub struct Server {
    engine: Arc<Engine>,
    layout: Layout,
    resolver: Resolver,
    /// The engine's clock stands still until the load begins.
    started: Instant,
    /// By host. It grows to the highest index that is looked up.
    lookups: boxcar::Vec<Mutex<HostLookups>>,
    strays: Mutex<Lookups>,
    holders: Mutex<Holders>,
    real: OnceLock<Real>,
}

pub struct Response {
    pub bytes: Vec<u8>,
    pub delay: Duration,
}

impl Server {
    pub fn new(engine: Arc<Engine>, layout: Layout, resolver: Resolver) -> Arc<Self> {
        Arc::new(Self {
            lookups: boxcar::Vec::new(),
            engine,
            layout,
            resolver,
            started: Instant::now(),
            strays: Mutex::new(Lookups::of_unknown_names()),
            holders: Mutex::default(),
            real: OnceLock::new(),
        })
    }

    /// The response to a query from `client`, unless it is malformed or a rule drops it.
    pub fn respond(&self, query: &[u8], client: SocketAddr, over_tcp: bool) -> Option<Response> {
        let at_once = |bytes: Option<Vec<u8>>| bytes.map(|bytes| Response { bytes, delay: Duration::ZERO });
        let query = match Query::read(query, over_tcp) {
            Ok(query) => query,
            Err(refusal) => return at_once(refusal),
        };
        if query.name == CANARY {
            let address = (query.family() == Some(Family::Ipv4)).then_some(CANARY_ADDRESS.into());
            return at_once(query.reply(Reply::Answer, address.as_slice(), Duration::ZERO));
        }
        // RFC 6761, section 6.3. In intercept mode no hosts file answers first.
        if query.name == "localhost" {
            let own = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
            let address = own.into_iter().find(|&ip| Some(Family::of(ip)) == query.family());
            return at_once(query.reply(Reply::Answer, address.as_slice(), Duration::ZERO));
        }
        let real = self.real_addresses(&query.name);
        if real.as_ref().is_some_and(Vec::is_empty) {
            return at_once(query.reply(Reply::Nxdomain, &[], UNKNOWN_TTL));
        }
        let named = self.engine.resolve(&query.name);
        let is_guess = named.is_none();
        let Some(host) = named.or_else(|| self.resolver.goal(&query.name, |name| self.engine.resolve(name)))
        else {
            self.note_stray(&query, client);
            return at_once(query.reply(Reply::Nxdomain, &[], UNKNOWN_TTL));
        };
        let host = host.seen_from(client.ip(), None);
        let (reply, delay) = match query.family() {
            Some(family) => self.decide(&host, &query, family, client, is_guess),
            None => (if is_guess { Reply::Nxdomain } else { Reply::Empty }, Duration::ZERO),
        };
        let vias = host.spec().vias(reply == Reply::Moved).filter(|via| Some(via.family) == query.family());
        let mut addresses: Vec<IpAddr> = vias
            .filter(|_| matches!(reply, Reply::Answer | Reply::Moved))
            .map(|via| match self.layout {
                Layout::OwnAddresses => host.address(via).ip(),
                Layout::Localhost => Ipv4Addr::LOCALHOST.into(),
            })
            .collect();
        if host.spec().rotates && addresses.len() > 1 {
            // Counted from the operation's own place, so that a replay gets the same order.
            let turn = host.round() + self.lookups[host.index()].lock().begun.saturating_sub(1);
            let first = turn % addresses.len() as u64;
            addresses.rotate_left(first as usize);
        }
        let is_wanted = |&ip: &IpAddr| reply == Reply::Answer && Some(Family::of(ip)) == query.family();
        let addresses = real.map_or(addresses, |real| real.into_iter().filter(is_wanted).collect());
        Some(Response { bytes: query.reply(reply, &addresses, host.spec().ttl)?, delay })
    }

    /// A guess is a name that the resolver tries on its way to `host`, and that does not exist.
    fn decide(
        &self,
        host: &Host,
        query: &Query,
        family: Family,
        client: SocketAddr,
        is_guess: bool,
    ) -> (Reply, Duration) {
        let concerns = |rule: &Rule| {
            dns_fault(&rule.fault).is_some_and(|fault| {
                !(fault.reply == Reply::Truncate && query.is_over_tcp())
                    && fault.record.is_none_or(|record| record == family)
            })
        };
        let question = Question { process: self.sender(host, query, client), ..question(query, client) };
        while self.lookups.get(host.index()).is_none() {
            self.lookups.push(Mutex::default());
        }
        let HostLookups { era, lookups, begun } = &mut *self.lookups[host.index()].lock();
        let current = (host.scope(), host.generation());
        if std::mem::replace(era, current) != current {
            (*lookups, *begun) = Default::default();
        }
        let lookup = lookups.join(question, &self.resolver, self.started.elapsed(), || {
            *begun += 1;
            host.note_lookup();
            host.decide(Opportunity::at(Point::Lookup, None), |_| true)
        });
        let per_query = host.decide(Opportunity::at(Point::Query, None), concerns);
        let mut per_query: Vec<(RuleId, bool)> = per_query.into_iter().map(|rule| (rule, false)).collect();
        let mut rules: Vec<_> = lookup.rules.iter_mut().chain(&mut per_query).collect();
        rules.sort();

        let leaves_guess =
            |reply| is_guess && matches!(reply, Reply::Answer | Reply::Moved | Reply::Nxdomain);
        let (mut chosen, mut total_delay, mut is_faulted) = (Reply::Answer, Duration::ZERO, false);
        for (rule, has_fired) in rules.into_iter().filter(|(rule, _)| concerns(host.engine().rule(*rule))) {
            let Some(Dns { reply, delay, per_query, .. }) = dns_fault(host.fault(*rule)) else { continue };
            // One lost reply is a lost datagram, which TCP would send again.
            if reply == Reply::Drop && per_query && query.is_over_tcp() {
                continue;
            }
            // The first reply wins, except that a moved record does not keep a server from failing.
            if matches!(chosen, Reply::Answer | Reply::Moved) && reply != Reply::Answer {
                chosen = reply;
            } else if reply != Reply::Answer {
                continue;
            }
            total_delay += delay;
            if leaves_guess(reply) && delay.is_zero() {
                continue;
            }
            is_faulted = true;
            if !std::mem::replace(has_fired, true) {
                host.fire(*rule);
            }
        }
        if leaves_guess(chosen) {
            chosen = Reply::Nxdomain;
        } else {
            host.tell(Step::Query { family, reply: chosen });
        }
        let outcome = match chosen {
            Reply::Answer | Reply::Moved if host.spec().addresses.contains(&family) => Outcome::Address,
            Reply::Answer | Reply::Moved | Reply::Empty | Reply::Nxdomain => Outcome::Nothing,
            Reply::Servfail | Reply::Refused => Outcome::Failure,
            Reply::Truncate => Outcome::Truncation,
            Reply::Drop => Outcome::Silence,
        };
        lookup.reply(outcome, total_delay, is_faulted, &self.resolver);
        (chosen, total_delay)
    }

    /// Nothing in Go's queries tells two processes' look-ups apart. It takes a search of the sandbox's `/proc`, which is
    /// worth its time only where a rule may fail one of them.
    fn sender(&self, host: &Host, query: &Query, client: SocketAddr) -> Option<i32> {
        let has_rules = host.engine().has(Point::Lookup) || host.engine().has(Point::Query);
        if !(query.looks_like_go() && has_rules && self.layout == Layout::OwnAddresses) {
            return None;
        }
        let inode = if query.is_over_tcp() {
            diag::inode(client, (RESOLVER, 53).into())
        } else {
            diag::udp_inode(client)
        };
        self.holders.lock().process(inode.ok()??)
    }

    /// Reports one stray for each look-up. Asking for the name of one of the sandbox's own addresses is none.
    fn note_stray(&self, query: &Query, client: SocketAddr) {
        let is_own = |ip: IpAddr| {
            ip.is_loopback()
                || ip == CLIENT_IPV6
                || address::decode(ip).is_some()
                || self.engine.has_fixed_address(ip)
                || self.engine.agent_at(ip).is_some()
        };
        if query.reversed_address().is_some_and(is_own) {
            return;
        }
        self.strays.lock().join(question(query, client), &self.resolver, self.started.elapsed(), || {
            self.engine.report(Event::StrayLookup { name: self.resolver.wanted(&query.name) });
            Vec::new()
        });
    }
}

fn dns_fault(fault: &Fault) -> Option<Dns> {
    match *fault {
        Fault::Dns(dns) => Some(dns),
        Fault::Connect(_)
        | Fault::Down(_)
        | Fault::Cut(_)
        | Fault::Shaping(_)
        | Fault::Idle(_)
        | Fault::Lifetime(_)
        | Fault::Mtu(_)
        | Fault::Protocol(_) => None,
    }
}

fn question(query: &Query, client: SocketAddr) -> Question<'_> {
    Question {
        name: &query.name,
        record_type: query.record_type,
        id: query.id(),
        port: client.port(),
        over_tcp: query.is_over_tcp(),
        looks_like_go: query.looks_like_go(),
        process: None,
    }
}
