//! The SYN filter: decides each connection attempt before the kernel answers it.
//!
//! A filter on each listener drops every SYN that lacks our mark. A packet socket shows us the dropped SYN, and
//! we send it again with the mark, forge a refusal or an ICMP error, or stay silent. Payload never passes
//! through here. The same socket sees the kernel refuse connections to places where nothing listens: strays.

pub mod anywhere;
mod first_packets;
pub mod packet;
mod unaccepted;

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Protocol, SockFilter, SockRef, Socket, Type};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep_until};

pub use self::first_packets::FirstPackets;
use self::packet::Segment;
pub use self::unaccepted::Unaccepted;
use crate::address::Family;
use crate::engine::{Admission, Answer, Engine, Event, Host};
pub use crate::sys::diag::{has_listener, listening_ports};
use crate::sys::filter;
pub use crate::sys::filter::MARK;
use crate::sys::overflow::Overflows;
pub use crate::sys::overflow::drops;
pub use crate::sys::ready::watch;

/// Linux ignores an ICMP error that arrives while `connect()` holds the socket's lock, so it is sent twice.
const ICMP_REPEAT: Duration = Duration::from_millis(10);
/// How many SYNs are read ahead of the one that is being decided.
const READ_AHEAD: usize = 4096;
const SWEEP_EVERY: Duration = Duration::from_millis(250);

/// Puts `listener` behind the SYN filter.
pub fn guard(listener: &TcpListener) -> io::Result<()> {
    SockRef::from(listener).attach_filter(&filter::ONLY_MARKED_SYNS)
}

/// A socket that gives each IP packet of the network namespace once.
pub fn tap_everything() -> io::Result<Socket> {
    let protocol = Protocol::from(i32::from((libc::ETH_P_ALL as u16).to_be()));
    let tap = Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), Some(protocol))?;
    tap.attach_filter(&filter::ARRIVALS)?;
    tap.set_recv_buffer_size(64 << 20)?;
    Ok(tap)
}

/// A socket that gives the packets of one family that arrive in the network namespace and pass `filter`.
fn tap(family: Family, filter: &[SockFilter]) -> io::Result<AsyncFd<Arc<Socket>>> {
    let ether_type = if family == Family::Ipv4 { libc::ETH_P_IP } else { libc::ETH_P_IPV6 };
    let protocol = Protocol::from(i32::from((ether_type as u16).to_be()));
    let tap = Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), Some(protocol))?;
    tap.attach_filter(filter)?;
    tap.set_recv_buffer_size(8 << 20)?;
    watch(Arc::new(tap))
}

/// A socket that sends whole IP packets in the network namespace.
pub fn raw_socket(family: Family) -> io::Result<Socket> {
    let domain = if family == Family::Ipv4 { Domain::IPV4 } else { Domain::IPV6 };
    Socket::new(domain, Type::RAW, Some(libc::IPPROTO_RAW.into()))
}

/// The SYN filter of one address family. Needs `CAP_NET_RAW` and `CAP_NET_ADMIN` in the network namespace.
pub struct SynFilter {
    engine: Arc<Engine>,
    tap: AsyncFd<Arc<Socket>>,
    sender: Arc<Sender>,
    /// Sends what goes back to the client.
    replier: Arc<Sender>,
    guarded_ports: Vec<u16>,
    own: Vec<SocketAddr>,
    /// Kept apart from `admitted`, whose turnover would push out a SYN that is repeated a minute later.
    held: Recent,
    admitted: Recent,
    unaccepted: Arc<Unaccepted>,
    first_packets: Arc<FirstPackets>,
    swept_at: Instant,
}

impl SynFilter {
    /// `guarded_ports` are those of the listeners given to [`guard`]; with none, the SYN filter only reports strays.
    /// Refused connections to the `own` addresses are the harness's and are not strays.
    pub fn open(
        engine: Arc<Engine>,
        family: Family,
        guarded_ports: Vec<u16>,
        own: Vec<SocketAddr>,
    ) -> io::Result<Self> {
        let tap = tap(family, &filter::attempts(family, !guarded_ports.is_empty()))?;
        let socket = raw_socket(family)?;
        socket.set_mark(MARK)?;
        let sender = Arc::new(Sender { socket, engine: Arc::clone(&engine) });
        Ok(Self {
            replier: Arc::clone(&sender),
            sender,
            engine,
            tap,
            guarded_ports,
            own,
            held: Recent::default(),
            admitted: Recent::default(),
            unaccepted: Arc::default(),
            first_packets: Arc::default(),
            swept_at: Instant::now(),
        })
    }

    pub fn first_packets(&self) -> Arc<FirstPackets> {
        Arc::clone(&self.first_packets)
    }

    pub fn unaccepted(&self) -> Arc<Unaccepted> {
        Arc::clone(&self.unaccepted)
    }

    pub async fn run(mut self) {
        let Err(error) = self.keep().await;
        self.engine.report(Event::Trouble { what: &format!("the SYN filter cannot read packets: {error}") });
    }

    /// A client that has given up resets the handshake as soon as its SYN is admitted. That RST is behind the SYNs
    /// that came meanwhile, and must count before they are decided, so the tap is read out before each decision.
    async fn keep(&mut self) -> io::Result<Infallible> {
        let (mut buffer, mut overflows) = (vec![0; 1 << 16], Overflows::default());
        let mut syns: VecDeque<Vec<u8>> = VecDeque::new();
        loop {
            let read = if syns.is_empty() {
                self.tap.async_io(Interest::READABLE, |tap| (&**tap).read(&mut buffer)).await
            } else {
                tokio::task::coop::consume_budget().await;
                (&**self.tap.get_ref()).read(&mut buffer)
            };
            let is_read_out = match read {
                Ok(length) => {
                    match Segment::parse(&buffer[..length]) {
                        Some(segment) if segment.is_syn => syns.push_back(buffer[..length].to_vec()),
                        Some(segment) => self.on_reset(&segment),
                        None => {}
                    }
                    if overflows.have_grown(&self.tap) {
                        self.engine.report(Event::Overflow { of: "SYNs" });
                    }
                    false
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => true,
                Err(error) => return Err(error),
            };
            if (is_read_out || syns.len() > READ_AHEAD)
                && let Some(syn) = syns.pop_front().as_deref().and_then(Segment::parse)
            {
                self.on_syn(&syn);
            }
        }
    }

    fn on_reset(&self, rst: &Segment<'_>) {
        if !rst.has_ack {
            self.unaccepted.reset(rst);
        } else if !self.own.contains(&rst.from) {
            self.engine.report(Event::StrayConnection { target: rst.from });
        }
    }

    fn on_syn(&mut self, syn: &Segment<'_>) {
        if self.engine.agent_at(syn.to.ip()).is_some() {
            return;
        }
        if !self.guarded_ports.contains(&syn.to.port()) {
            // The kernel's refusal leaves for the agent's network without passing the tap.
            if self.engine.agent_at(syn.from.ip()).is_some() && !self.own.contains(&syn.to) {
                self.engine.report(Event::StrayConnection { target: syn.to });
            }
            return;
        }
        match self.engine.locate(syn.to) {
            Some((host, via)) => {
                let host = host.seen_from(syn.from.ip(), Some(via.service));
                self.first_packets.prepare(syn, &host, via);
                self.answer(syn, &host, || host.connect(via));
            }
            None => {
                self.engine.report(Event::StrayConnection { target: syn.to });
                self.sender.send(&syn.refusal(), syn.from.ip());
            }
        }
    }

    fn answer(&mut self, syn: &Segment<'_>, host: &Host, decide: impl FnOnce() -> Admission) {
        let attempt = (syn.from, syn.to, syn.sequence);
        let now = Instant::now();
        if now >= self.swept_at + SWEEP_EVERY {
            self.swept_at = now;
            self.unaccepted.drop_lost(now);
        }
        // A retransmitted SYN is the same opportunity, and gets the same answer.
        let (answer, due) = match self.held.get(&attempt).or_else(|| self.admitted.get(&attempt)) {
            Some((_, due)) if now < due => return,
            Some((Answer::Silence(rule), due)) if !host.still_holds(rule) => (Answer::Admit, due),
            Some(earlier) => earlier,
            None => {
                let Admission { answer, delay } = decide();
                let is_plain = answer == Answer::Admit && delay.is_zero();
                if is_plain {
                    self.unaccepted.admitted(syn, host);
                }
                if is_plain { &mut self.admitted } else { &mut self.held }
                    .insert(attempt, (answer, now + delay));
                (answer, now + delay)
            }
        };
        let (packet, to) = match answer {
            Answer::Admit => (syn.copy(), syn.to.ip()),
            Answer::Refuse => (syn.refusal(), syn.from.ip()),
            Answer::Unreachable => (syn.host_unreachable(), syn.from.ip()),
            Answer::Silence(_) => return,
        };
        let sender = if answer == Answer::Admit { &self.sender } else { &self.replier };
        if answer == Answer::Unreachable {
            sender.send_at(packet.clone(), to, due.max(now) + ICMP_REPEAT);
        }
        if due > now { sender.send_at(packet, to, due) } else { sender.send(&packet, to) }
    }
}

struct Sender {
    socket: Socket,
    engine: Arc<Engine>,
}

impl Sender {
    fn send(&self, packet: &[u8], to: IpAddr) {
        if let Err(error) = self.socket.send_to(packet, &SocketAddr::new(to, 0).into()) {
            self.engine
                .report(Event::Trouble { what: &format!("the SYN filter cannot send to {to}: {error}") });
        }
    }

    fn send_at(self: &Arc<Self>, packet: Vec<u8>, to: IpAddr, due: Instant) {
        let sender = Arc::clone(self);
        tokio::spawn(async move {
            sleep_until(due).await;
            sender.send(&packet, to);
        });
    }
}

/// Source, destination and initial sequence number.
type Attempt = (SocketAddr, SocketAddr, u32);

/// The latest answers and when they were due, in bounded memory: a full generation replaces the one before.
#[derive(Default)]
struct Recent([HashMap<Attempt, (Answer, Instant)>; 2]);

impl Recent {
    const GENERATION: usize = 14_000;

    fn get(&self, attempt: &Attempt) -> Option<(Answer, Instant)> {
        self.0.iter().find_map(|generation| generation.get(attempt)).copied()
    }

    fn insert(&mut self, attempt: Attempt, answer: (Answer, Instant)) {
        if self.0[0].len() >= Self::GENERATION {
            self.0.swap(0, 1);
            self.0[0].clear();
        }
        self.0[0].insert(attempt, answer);
    }
}
