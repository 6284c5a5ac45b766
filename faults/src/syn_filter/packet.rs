//! Reads TCP segments and forges the answers to them. The only module that knows pnet.

use std::net::{IpAddr, SocketAddr};

use pnet::packet::ip::{IpNextHeaderProtocol, IpNextHeaderProtocols as Protocols};
use pnet::packet::ipv4::{Ipv4Packet, MutableIpv4Packet};
use pnet::packet::ipv6::{Ipv6Packet, MutableIpv6Packet};
use pnet::packet::tcp::{MutableTcpPacket, TcpFlags, TcpPacket};
use pnet::packet::udp::UdpPacket;
use pnet::util;

const IPV4_HEADER: usize = 20;
const IPV6_HEADER: usize = 40;
const TCP_HEADER: usize = 20;
const HOP_LIMIT: u8 = 64;

/// A TCP segment inside a whole IP packet.
pub struct Segment<'a> {
    packet: &'a [u8],
    tcp: &'a [u8],
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub sequence: u32,
    pub is_syn: bool,
    pub has_ack: bool,
}

impl<'a> Segment<'a> {
    pub fn parse(packet: &'a [u8]) -> Option<Self> {
        let (from, to, protocol, header): (IpAddr, IpAddr, _, _) = match packet.first()? >> 4 {
            4 => {
                let ip = Ipv4Packet::new(packet)?;
                let header = usize::from(ip.get_header_length()) * 4;
                (ip.get_source().into(), ip.get_destination().into(), ip.get_next_level_protocol(), header)
            }
            6 => {
                let ip = Ipv6Packet::new(packet)?;
                (ip.get_source().into(), ip.get_destination().into(), ip.get_next_header(), IPV6_HEADER)
            }
            _ => return None,
        };
        let bytes = packet.get(header..).filter(|_| protocol == Protocols::Tcp && header >= IPV4_HEADER)?;
        let tcp = TcpPacket::new(bytes)?;
        Some(Self {
            packet,
            tcp: bytes,
            from: (from, tcp.get_source()).into(),
            to: (to, tcp.get_destination()).into(),
            sequence: tcp.get_sequence(),
            is_syn: tcp.get_flags() & (TcpFlags::SYN | TcpFlags::ACK) == TcpFlags::SYN,
            has_ack: tcp.get_flags() & TcpFlags::ACK != 0,
        })
    }

    /// The same segment with a real checksum, which the kernel leaves out on loopback.
    pub fn copy(&self) -> Vec<u8> {
        wrap(self.from.ip(), self.to.ip(), Protocols::Tcp, self.tcp)
    }

    /// What a kernel sends when nothing listens on the port.
    pub fn refusal(&self) -> Vec<u8> {
        let mut bytes = [0; TCP_HEADER];
        if let Some(mut tcp) = MutableTcpPacket::new(&mut bytes) {
            tcp.set_source(self.to.port());
            tcp.set_destination(self.from.port());
            tcp.set_acknowledgement(self.sequence.wrapping_add(1));
            tcp.set_data_offset((TCP_HEADER / 4) as u8);
            tcp.set_flags(TcpFlags::RST | TcpFlags::ACK);
        }
        wrap(self.to.ip(), self.from.ip(), Protocols::Tcp, &bytes)
    }

    /// What the last router sends when the host does not answer it.
    pub fn host_unreachable(&self) -> Vec<u8> {
        let (protocol, kind, code) =
            if self.to.is_ipv4() { (Protocols::Icmp, 3, 1) } else { (Protocols::Icmpv6, 1, 3) };
        let quoted = &self.packet[..self.packet.len() - self.tcp.len() + TCP_HEADER];
        wrap(self.to.ip(), self.from.ip(), protocol, &[&[kind, code, 0, 0, 0, 0, 0, 0], quoted].concat())
    }
}

/// The source and destination ports of a packet that is known to hold UDP.
pub(super) fn datagram_ports(packet: &[u8]) -> Option<[u16; 2]> {
    let header = match packet.first()? >> 4 {
        4 => {
            let ip = Ipv4Packet::new(packet).filter(|ip| ip.get_fragment_offset() == 0)?;
            usize::from(ip.get_header_length()) * 4
        }
        _ => IPV6_HEADER,
    };
    let udp = UdpPacket::new(packet.get(header..)?)?;
    Some([udp.get_source(), udp.get_destination()])
}

/// Whether a packet goes to or from the host, or is a DNS message that holds its name.
pub fn concerns(packet: &[u8], host: usize, name: &str, fixed: Option<IpAddr>) -> bool {
    match Segment::parse(packet).filter(|segment| segment.from.port() != 53 && segment.to.port() != 53) {
        Some(segment) => [segment.from, segment.to].iter().any(|end| {
            fixed == Some(end.ip())
                || crate::address::decode(end.ip()).is_some_and(|(other, _)| other == host)
        }),
        None => {
            let labels: Vec<u8> = name
                .split('.')
                .flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()))
                .collect();
            packet.windows(labels.len()).any(|window| window.eq_ignore_ascii_case(&labels))
        }
    }
}

/// Puts an IP header before `payload` and fills in the payload's checksum.
fn wrap(from: IpAddr, to: IpAddr, protocol: IpNextHeaderProtocol, payload: &[u8]) -> Vec<u8> {
    let checksum_word = if protocol == Protocols::Tcp { 8 } else { 1 };
    let header = if from.is_ipv4() { IPV4_HEADER } else { IPV6_HEADER };
    let mut packet = vec![0; header];
    packet.extend_from_slice(payload);
    let checksum = match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            // The kernel fills in the length, the identifier and the header's checksum.
            if let Some(mut ip) = MutableIpv4Packet::new(&mut packet) {
                ip.set_version(4);
                ip.set_header_length((IPV4_HEADER / 4) as u8);
                ip.set_ttl(HOP_LIMIT);
                ip.set_next_level_protocol(protocol);
                ip.set_source(from);
                ip.set_destination(to);
            }
            match protocol {
                Protocols::Icmp => util::checksum(payload, checksum_word),
                _ => util::ipv4_checksum(payload, checksum_word, &[], &from, &to, protocol),
            }
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            if let Some(mut ip) = MutableIpv6Packet::new(&mut packet) {
                ip.set_version(6);
                ip.set_payload_length(payload.len() as u16);
                ip.set_hop_limit(HOP_LIMIT);
                ip.set_next_header(protocol);
                ip.set_source(from);
                ip.set_destination(to);
            }
            util::ipv6_checksum(payload, checksum_word, &[], &from, &to, protocol)
        }
        _ => unreachable!("both addresses come from one packet"),
    };
    packet[header + checksum_word * 2..][..2].copy_from_slice(&checksum.to_be_bytes());
    packet
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_packet_that_parses_can_be_answered(first in 0x40..0x70u8, mut packet in prop::collection::vec(any::<u8>(), 10..120)) {
            (packet[0], packet[6], packet[9]) = (first, 6, 6);
            if let Some(segment) = Segment::parse(&packet) {
                let (copy, refusal) = (segment.copy(), segment.refusal());
                let (copy, refusal) = (Segment::parse(&copy).unwrap(), Segment::parse(&refusal).unwrap());
                prop_assert_eq!((copy.from, copy.to, copy.sequence), (segment.from, segment.to, segment.sequence));
                prop_assert_eq!((refusal.to, refusal.from, refusal.is_syn), (segment.from, segment.to, false));
                prop_assert!(segment.host_unreachable().len() >= 56);
            }
        }
    }
}
