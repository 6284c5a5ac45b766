//! The sandbox's address plan. An address that it gives out encodes its host, so finding the host takes no table.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Hosts whose addresses differ only in the last byte, and in the last two.
const HOSTS_PER_ROW: usize = 250;
const HOSTS_PER_BLOCK: usize = 256 * HOSTS_PER_ROW;
pub const MAX_HOSTS: usize = FIRST_BLOCKS.len() * HOSTS_PER_BLOCK;
pub const MAX_ADDRESSES: usize = 8;
/// For each 64,000 hosts, the second byte of their first address, and of their first once the record has moved.
const FIRST_BLOCKS: [[u8; 2]; 4] = [[1, 101], [17, 25], [33, 41], [49, 57]];
/// Added to the block of a host whose answers rotate. A resolver puts first the address that shares the longest prefix
/// with its own (RFC 6724, rule 9), which would undo the rotation. In these blocks all share the same prefix.
const ROTATING: u8 = 127;
const PREFIX: [u16; 2] = [0xfd00, 0xf1a];

/// Where the sandbox's DNS server listens.
pub const RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
/// The source of the clients' IPv6 connections.
pub const CLIENT_IPV6: Ipv6Addr = Ipv6Addr::new(PREFIX[0], PREFIX[1], 0, 0, 0, 0, 0, 1);
/// The source of the connections that a client or a server makes to an agent.
pub const TOWARDS_AGENTS: Ipv4Addr = Ipv4Addr::new(198, 19, 255, 254);
const AGENTS_IPV6: Ipv6Addr = Ipv6Addr::new(PREFIX[0], PREFIX[1], 0, 1, 0, 0, 0, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    Ipv4,
    Ipv6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::Ipv4 } else { Self::Ipv6 }
    }
}

/// One of a host's addresses, and one of its ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Via {
    pub family: Family,
    /// The position in the host's list of addresses.
    pub slot: u8,
    /// Whether this is the address that a moved record gives.
    pub moved: bool,
    /// The position in the host's list of ports.
    pub service: u16,
}

impl Via {
    pub const FIRST_IPV4: Self = Self { family: Family::Ipv4, slot: 0, moved: false, service: 0 };

    pub fn of_host(self, host: usize, rotates: bool) -> IpAddr {
        let first = FIRST_BLOCKS[host / HOSTS_PER_BLOCK][usize::from(self.moved)];
        let (block, host) = (first + self.slot + if rotates { ROTATING } else { 0 }, host % HOSTS_PER_BLOCK);
        match self.family {
            Family::Ipv4 => {
                [127, block, (host / HOSTS_PER_ROW) as u8, (host % HOSTS_PER_ROW) as u8 + 1].into()
            }
            Family::Ipv6 => [PREFIX[0], PREFIX[1], 0, 0, 0, 0, block.into(), host as u16 + 1].into(),
        }
    }
}

/// The inverse of [`Via::of_host`], with the first port. The fleet may have no such host or address.
pub(crate) fn decode(address: IpAddr) -> Option<(usize, Via)> {
    let (family, block, host) = match address.to_canonical() {
        IpAddr::V4(v4) => match v4.octets() {
            [127, block, high, low] if (1..=HOSTS_PER_ROW).contains(&low.into()) => {
                (Family::Ipv4, block, usize::from(high) * HOSTS_PER_ROW + usize::from(low) - 1)
            }
            _ => return None,
        },
        IpAddr::V6(v6) => match v6.segments() {
            [a, b, 0, 0, 0, 0, block, host] if [a, b] == PREFIX => {
                (Family::Ipv6, u8::try_from(block).ok()?, usize::from(host).checked_sub(1)?)
            }
            _ => return None,
        },
    };
    let block = if block > ROTATING { block - ROTATING } else { block };
    let (nth, slot) = FIRST_BLOCKS.as_flattened().iter().enumerate().find_map(|(nth, &first)| {
        Some((nth, block.checked_sub(first).filter(|&slot| usize::from(slot) < MAX_ADDRESSES)?))
    })?;
    (host < HOSTS_PER_BLOCK)
        .then_some((nth / 2 * HOSTS_PER_BLOCK + host, Via { family, slot, moved: nth % 2 == 1, service: 0 }))
}

/// The address of the `nth` agent, if the scenario gives it none. RFC 2544 keeps 198.18.0.0/15 for tests.
pub fn of_agent(nth: usize) -> Ipv4Addr {
    Ipv4Addr::new(198, 18, (nth / HOSTS_PER_BLOCK) as u8, (nth % HOSTS_PER_BLOCK) as u8 + 1)
}

/// An agent's IPv6 address ends in its IPv4 one.
pub fn agent_ipv6(address: Ipv4Addr) -> Ipv6Addr {
    Ipv6Addr::from_bits(AGENTS_IPV6.to_bits() | u128::from(address.to_bits()))
}

/// The IPv4 address of the agent that has `address`, if one has it.
pub(crate) fn agent_ipv4(address: IpAddr) -> Option<Ipv4Addr> {
    match address.to_canonical() {
        IpAddr::V4(v4) => Some(v4),
        IpAddr::V6(v6) => Some(Ipv4Addr::from_bits(v6.to_bits() as u32)).filter(|&v4| agent_ipv6(v4) == v6),
    }
}

/// Why a scenario cannot put a host at `address`, if it cannot.
pub fn why_unfit(address: IpAddr) -> Option<&'static str> {
    match address {
        _ if address.is_unspecified() || address.is_multicast() || address == Ipv4Addr::BROADCAST => {
            Some("that is not the address of one machine")
        }
        IpAddr::V6(v6) if v6.is_unicast_link_local() => {
            Some("a link-local address needs a network interface")
        }
        _ if address == CLIENT_IPV6
            || decode(address).is_some_and(|(host, via)| {
                host < HOSTS_PER_BLOCK && via.of_host(host, false) == address.to_canonical()
            }) =>
        {
            Some("Flakeline gives out that address itself")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_address_decodes_to_its_host() {
        for host in [0, 1, 249, 250, 9_999, 63_999, 64_000, 130_000, MAX_HOSTS - 1] {
            for family in [Family::Ipv4, Family::Ipv6] {
                for (slot, moved) in [(0, false), (7, false), (0, true), (7, true)] {
                    let via = Via { family, slot, moved, service: 0 };
                    assert_eq!(
                        [false, true].map(|rotates| decode(via.of_host(host, rotates))),
                        [Some((host, via)); 2]
                    );
                }
            }
        }
    }

    #[test]
    fn other_addresses_name_no_host() {
        for text in ["127.0.0.1", "127.0.0.53", "127.1.0.0", "127.1.0.251", "::1", "fd00:f1a::1"] {
            assert_eq!(decode(text.parse().unwrap()), None, "{text}");
        }
    }
}
