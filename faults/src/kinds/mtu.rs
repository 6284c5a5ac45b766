//! A path that drops large packets and sends no ICMP error. The relay's `path` carries it out.

use super::kind::{Kind, Needs, Point, Properties};
use super::shaping::Direction;
use crate::address::Family;
use crate::keys::{Keys, Slot};
use crate::symptom::Symptom;

/// Every IPv4 host must take a packet of this size (RFC 791).
const LEAST: u64 = 576;
const ETHERNET: u16 = 1500;
const JUMBO: u16 = 9000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mtu {
    /// Of the largest packet that passes, with its IP header.
    pub size: u16,
    pub direction: Direction,
}

impl Mtu {
    /// The MTU of the usual link whose full packets a path of `size` drops.
    pub fn link_for(size: u16) -> u16 {
        if size < ETHERNET { ETHERNET } else { JUMBO }
    }

    /// The largest segment that passes, with its TCP header.
    pub(crate) fn largest_segment(self, family: Family) -> u32 {
        let ip_header = match family {
            Family::Ipv4 => 20,
            Family::Ipv6 => 40,
        };
        self.size.saturating_sub(ip_header).into()
    }
}

impl Kind for Mtu {
    fn blanks() -> Vec<Self> {
        vec![Self { size: 1400, direction: Direction::Both }]
    }

    fn keys(&mut self, keys: &mut dyn Keys) {
        let mut bytes = self.size.into();
        keys.size("size", "The largest IP packet that passes.", Slot::Required(&mut bytes, "1400"));
        match (LEAST..JUMBO.into()).contains(&bytes) {
            true => self.size = bytes as u16,
            false => keys.reject("size", &format!("a path's MTU is from {LEAST} to {} bytes", JUMBO - 1)),
        }
        self.direction.key(keys);
    }

    fn properties(&self) -> Properties {
        Properties {
            kind: "mtu",
            point: Point::Connection,
            needs: Needs::Packets,
            symptom: Some(Symptom::Silence),
            pause: None,
            lasts: None,
            only_slows: false,
            knows_action: false,
            outlasts_operation: true,
            depends_on_gaps: false,
            ends_idle_connections: false,
            forces_race: false,
            largest_packet: Some(self.size),
        }
    }
}
