//! The SYN filter for clients that may dial any address and port, from a network namespace of their own.
//!
//! Nothing answers such a SYN by itself, so there is time to find out what is at its destination.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use socket2::Socket;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, interval};

use super::packet::{Segment, datagram_ports};
use super::{FirstPackets, ICMP_REPEAT, SWEEP_EVERY, Sender, SynFilter, Unaccepted, raw_socket, tap};
use crate::address::{Family, Via};
use crate::engine::{Answer, Engine, Event, Host};
use crate::sys::filter;
use crate::sys::overflow::Overflows;

const LARGEST_PACKET: usize = 1 << 17;
/// What was found for a handshake that has not ended after this long is given up.
const ABANDONED_AFTER: Duration = Duration::from_secs(10);
const DNS_PORT: u16 = 53;

/// The client's address and the one that it dialled.
type Ends = (SocketAddr, SocketAddr);

/// What was found for each admitted attempt, until a listener accepts it.
pub struct Admitted<T> {
    found: Mutex<HashMap<Ends, (T, Instant)>>,
    unaccepted: Arc<Unaccepted>,
}

impl<T> Admitted<T> {
    /// To be called for each connection that is accepted.
    pub fn take(&self, from: SocketAddr, to: SocketAddr) -> Option<T> {
        self.unaccepted.accepted(from, to);
        self.found.lock().remove(&(from, to)).map(|(found, _)| found)
    }
}

/// Decides each connection attempt of one address family, whatever its port.
pub struct Anywhere<T> {
    filter: SynFilter,
    admitted: Arc<Admitted<T>>,
}

async fn read(tap: &AsyncFd<Arc<Socket>>, buffer: &mut [u8]) -> io::Result<usize> {
    tap.async_io(Interest::READABLE, |tap| (&**tap).read(buffer)).await
}

impl<T> Anywhere<T> {
    /// Call it in the listeners' namespace. `replies` is a [`raw_socket`] in the clients'.
    pub fn open(engine: &Arc<Engine>, family: Family, replies: Socket) -> io::Result<Self> {
        // With any port to guard, the tap shows every SYN.
        let mut filter = SynFilter::open(Arc::clone(engine), family, vec![0], Vec::new())?;
        filter.replier = Arc::new(Sender { socket: replies, engine: Arc::clone(engine) });
        let admitted = Arc::new(Admitted { found: Mutex::default(), unaccepted: filter.unaccepted() });
        Ok(Self { filter, admitted })
    }

    pub fn admitted(&self) -> Arc<Admitted<T>> {
        Arc::clone(&self.admitted)
    }

    pub fn first_packets(&self) -> Arc<FirstPackets> {
        self.filter.first_packets()
    }

    /// `find` gives the host at a destination once a guarded listener has its port, or else how to turn the client away.
    pub async fn run<F>(mut self, find: impl Fn(SocketAddr) -> F)
    where
        F: Future<Output = Result<(Host, Via, T), Answer>>,
    {
        let Err(error) = self.keep(find).await;
        let what = format!("the SYN filter cannot read packets: {error}");
        self.filter.engine.report(Event::Trouble { what: &what });
    }

    async fn keep<F>(&mut self, find: impl Fn(SocketAddr) -> F) -> io::Result<Infallible>
    where
        F: Future<Output = Result<(Host, Via, T), Answer>>,
    {
        let (mut buffer, mut overflows) = (vec![0; LARGEST_PACKET], Overflows::default());
        let (mut searches, mut sought) = (FuturesUnordered::new(), HashSet::new());
        let mut sweeps = interval(SWEEP_EVERY);
        loop {
            tokio::select! {
                length = read(&self.filter.tap, &mut buffer) => {
                    let packet = &buffer[..length?];
                    if overflows.have_grown(&self.filter.tap) {
                        self.filter.engine.report(Event::Overflow { of: "SYNs" });
                    }
                    let Some(segment) = Segment::parse(packet) else { continue };
                    if !segment.is_syn {
                        self.on_reset(&segment);
                    } else if !self.is_delayed(&segment) && sought.insert((segment.from, segment.to, segment.sequence)) {
                        let (search, packet) = (find(segment.to), packet.to_vec());
                        searches.push(async { (packet, search.await) });
                    }
                }
                Some((packet, found)) = searches.next() => {
                    let Some(syn) = Segment::parse(&packet) else { continue };
                    sought.remove(&(syn.from, syn.to, syn.sequence));
                    self.answer(&syn, found);
                }
                now = sweeps.tick() => self.admitted.found.lock().retain(|_, (_, due)| now < *due + ABANDONED_AFTER),
            }
        }
    }

    fn is_delayed(&self, syn: &Segment<'_>) -> bool {
        self.filter.held.get(&(syn.from, syn.to, syn.sequence)).is_some_and(|(_, due)| Instant::now() < due)
    }

    /// The refusals of the listeners' own kernel reach no client, and mean nothing.
    fn on_reset(&self, rst: &Segment<'_>) {
        if !rst.has_ack {
            self.filter.unaccepted.reset(rst);
            self.admitted.found.lock().remove(&(rst.from, rst.to));
        }
    }

    fn answer(&mut self, syn: &Segment<'_>, found: Result<(Host, Via, T), Answer>) {
        let (filter, client) = (&mut self.filter, syn.from.ip());
        let (host, via, found) = match found {
            Ok(found) => found,
            Err(Answer::Unreachable) => {
                filter.replier.send_at(syn.host_unreachable(), client, Instant::now() + ICMP_REPEAT);
                return filter.replier.send(&syn.host_unreachable(), client);
            }
            Err(_) => return filter.replier.send(&syn.refusal(), client),
        };
        filter.first_packets.prepare(syn, &host, via);
        filter.answer(syn, &host, || host.connect(via));
        let attempt = (syn.from, syn.to, syn.sequence);
        let due = match filter.held.get(&attempt).or_else(|| filter.admitted.get(&attempt)) {
            Some((Answer::Admit, due)) => due,
            Some((Answer::Silence(rule), _)) if !host.still_holds(rule) => Instant::now(),
            _ => return,
        };
        self.admitted.found.lock().insert((syn.from, syn.to), (found, due));
    }
}

/// Linux drops a packet from or to ::1 that arrives on any device but loopback. The result delivers those that come
/// to the namespace in which this was called, except for SYNs, which are the filter's. TCP makes up for any that it loses.
pub fn deliver_ipv6_loopback() -> io::Result<impl Future<Output = ()> + Send> {
    let (tap, socket) = (tap(Family::Ipv6, &filter::ASTRAY_LOOPBACK)?, raw_socket(Family::Ipv6)?);
    Ok(async move {
        let mut buffer = vec![0; LARGEST_PACKET];
        while let Ok(length) = read(&tap, &mut buffer).await {
            if let Some(segment) = Segment::parse(&buffer[..length])
                && !segment.is_syn
                && (segment.from.ip().is_loopback() || segment.to.ip().is_loopback())
            {
                let _ = socket.send_to(&segment.copy(), &SocketAddr::new(segment.to.ip(), 0).into());
            }
        }
    })
}

/// The result calls `tell` at the first datagram in this namespace that is no DNS.
pub fn watch_datagrams(family: Family, tell: impl FnOnce()) -> io::Result<impl Future<Output = ()>> {
    let tap = tap(family, &filter::datagrams(family))?;
    Ok(async move {
        let mut headers = [0; 128];
        while let Ok(length) = read(&tap, &mut headers).await {
            if datagram_ports(&headers[..length]).is_some_and(|ports| !ports.contains(&DNS_PORT)) {
                return tell();
            }
        }
    })
}
