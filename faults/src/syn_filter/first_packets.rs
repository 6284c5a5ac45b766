//! Drops a connection's large packets from the moment that it is made.
//!
//! A client can send a whole message before its connection is accepted and given a filter of its own. Until then it
//! has the filter that its listener had when the handshake ended, so that one is set for it before its SYN goes on.

use std::collections::{HashMap, VecDeque};
use std::io;

use socket2::{SockRef, Socket};
use tokio::net::TcpListener;

use super::packet::Segment;
use crate::address::Via;
use crate::engine::Host;
use crate::kinds::{Direction, Fault};
use crate::sys::filter;

/// An admitted handshake ends at once, so only the latest clients matter.
const MOST_CLIENTS: usize = 64;

/// By each listener's port: the listener, and its latest clients' ports with the longest segment that each may send.
#[derive(Default)]
pub(super) struct FirstPackets(HashMap<u16, (Socket, VecDeque<(u16, u32)>)>);

impl FirstPackets {
    pub fn add(&mut self, listener: &TcpListener) -> io::Result<()> {
        self.0.insert(listener.local_addr()?.port(), (SockRef::from(listener).try_clone()?, VecDeque::new()));
        Ok(())
    }

    pub fn prepare(&mut self, syn: &Segment<'_>, host: &Host, via: Via) -> io::Result<()> {
        let Some((listener, limits)) = self.0.get_mut(&syn.to.port()) else { return Ok(()) };
        let limit = |fault: &Fault| match fault {
            Fault::Mtu(mtu) if mtu.direction != Direction::Downstream => {
                Some(mtu.largest_segment(via.family))
            }
            _ => None,
        };
        let (port, most) = (syn.from.port(), host.foresee(via).into_iter().filter_map(limit).min());
        let earlier = limits.iter().position(|&(other, _)| other == port).and_then(|at| limits.remove(at));
        if most.is_none() && earlier.is_none() {
            return Ok(());
        }
        limits.truncate(MOST_CLIENTS - 1);
        most.into_iter().for_each(|most| limits.push_front((port, most)));
        listener.attach_filter(&filter::only_marked_syns_and_short(limits.iter().copied()))
    }
}
