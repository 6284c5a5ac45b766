//! The connections that count as open from their SYN on, and that the listener has yet to accept.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::packet::Segment;
use crate::engine::Host;

/// A handshake on loopback takes microseconds. One that has neither ended nor been reset after this long was lost,
/// as in a full accept queue.
const LOST_AFTER: Duration = Duration::from_secs(2);

struct Handshake {
    host: Host,
    sequence: u32,
    began: Instant,
}

/// Shared by a syn_filter and the loops that accept from its listeners. The keys are the client's address and the host's.
#[derive(Default)]
pub struct Unaccepted(Mutex<HashMap<(SocketAddr, SocketAddr), Handshake>>);

impl Unaccepted {
    /// To be called for each connection that a guarded listener accepts.
    pub fn accepted(&self, from: SocketAddr, to: SocketAddr) {
        self.0.lock().remove(&(from, to));
    }

    pub(super) fn admitted(&self, syn: &Segment<'_>, host: &Host) {
        let handshake = Handshake { host: host.clone(), sequence: syn.sequence, began: Instant::now() };
        // The client can have used the port again only after giving up the earlier attempt.
        if let Some(earlier) = self.0.lock().insert((syn.from, syn.to), handshake) {
            earlier.host.abandoned();
        }
    }

    /// A kernel whose socket has gone answers the SYN-ACK with an RST at the number that it acknowledged
    /// (RFC 9293, section 3.10.7.1).
    pub(super) fn reset(&self, rst: &Segment<'_>) {
        let (mut handshakes, ends) = (self.0.lock(), (rst.from, rst.to));
        if handshakes.get(&ends).is_some_and(|handshake| handshake.sequence.wrapping_add(1) == rst.sequence) {
            handshakes.remove(&ends).inspect(|handshake| handshake.host.abandoned());
        }
    }

    pub(super) fn drop_lost(&self, now: Instant) {
        let mut handshakes = self.0.lock();
        let lost = handshakes.extract_if(|_, handshake| now >= handshake.began + LOST_AFTER);
        lost.for_each(|(_, handshake)| handshake.host.abandoned());
    }
}
