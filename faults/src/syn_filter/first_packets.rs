//! Drops a connection's large packets from the moment that it is made.
//!
//! A client can send a whole message before its connection is accepted and given a filter of its own. Until then it
//! has the filter that its listener had when the handshake ended, so that one is set for it before its SYN goes on.

use std::collections::{HashMap, VecDeque};
use std::io;

use parking_lot::Mutex;
use socket2::{SockRef, Socket};
use tokio::net::TcpListener;

use super::packet::Segment;
use crate::address::Via;
use crate::engine::{Event, Host};
use crate::kinds::{Direction, Fault};
use crate::sys::filter;

/// An admitted handshake ends at once, so only the latest clients matter.
const MOST_CLIENTS: usize = 64;

/// The listeners, by port.
#[derive(Default)]
pub struct FirstPackets(Mutex<HashMap<u16, Listener>>);

struct Listener {
    socket: Socket,
    /// The ports of its latest clients, with the longest segment that each may send.
    limits: VecDeque<(u16, u32)>,
}

impl FirstPackets {
    /// For a guarded listener, where some rule limits packets.
    pub fn add(&self, listener: &TcpListener) -> io::Result<()> {
        let (port, socket) = (listener.local_addr()?.port(), SockRef::from(listener).try_clone()?);
        self.0.lock().insert(port, Listener { socket, limits: VecDeque::new() });
        Ok(())
    }

    pub(super) fn prepare(&self, syn: &Segment<'_>, host: &Host, via: Via) {
        let mut listeners = self.0.lock();
        let Some(Listener { socket, limits }) = listeners.get_mut(&syn.to.port()) else { return };
        let limit = |fault: &Fault| match fault {
            Fault::Mtu(mtu) if mtu.direction != Direction::Downstream => {
                Some(mtu.largest_segment(via.family))
            }
            _ => None,
        };
        let (port, most) = (syn.from.port(), host.foresee(via).into_iter().filter_map(limit).min());
        let earlier = limits.iter().position(|&(other, _)| other == port).and_then(|at| limits.remove(at));
        if most.is_none() && earlier.is_none() {
            return;
        }
        limits.truncate(MOST_CLIENTS - 1);
        most.into_iter().for_each(|most| limits.push_front((port, most)));
        if let Err(error) = socket.attach_filter(&filter::only_marked_syns_and_short(limits.iter().copied()))
        {
            host.engine()
                .report(Event::Trouble { what: &format!("cannot filter a listener's packets: {error}") });
        }
    }
}
