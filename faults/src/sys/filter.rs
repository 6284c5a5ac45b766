//! Classic BPF programs. On a TCP socket offset 0 is the TCP header; on a packet socket it is the IP header.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD,
    BPF_LDX, BPF_LEN, BPF_MSH, BPF_RET, BPF_W, SKF_AD_MARK, SKF_AD_OFF, SKF_AD_RANDOM,
};
use socket2::SockFilter;

use crate::address::Family;

/// The mark on the packets that the SYN filter sends.
pub const MARK: u32 = 0xf1a;

const FLAGS_OFFSET: u32 = 13;
const SYN: u32 = 0x02;
const RST: u32 = 0x04;
const ACK: u32 = 0x10;
const DROP: SockFilter = step(BPF_RET, 0);
const KEEP: SockFilter = step(BPF_RET, u32::MAX);
const LOAD_MARK: SockFilter = step(BPF_LD | BPF_W | BPF_ABS, (SKF_AD_OFF + SKF_AD_MARK) as u32);

const LOAD_DEVICE: SockFilter = step(BPF_LD | BPF_W | BPF_ABS, (SKF_AD_OFF + libc::SKF_AD_IFINDEX) as u32);
const LOOPBACK: u32 = 1;

const fn step(code: u32, k: u32) -> SockFilter {
    SockFilter::new(code as u16, 0, 0, k)
}

/// Skips `yes` instructions if the accumulator equals `k`, and otherwise `no`.
const fn if_equal(k: u32, yes: u8, no: u8) -> SockFilter {
    SockFilter::new((BPF_JMP | BPF_JEQ) as u16, yes, no, k)
}

/// For a packet socket, which sees each loopback packet both leave and arrive.
pub const ARRIVALS: [SockFilter; 6] = [
    LOAD_DEVICE,
    if_equal(LOOPBACK, 0, 2),
    step(BPF_LD | BPF_W | BPF_ABS, (SKF_AD_OFF + libc::SKF_AD_PKTTYPE) as u32),
    if_equal(libc::PACKET_OUTGOING as u32, 1, 0),
    KEEP,
    DROP,
];

/// For a packet socket of IPv6: keeps what comes over another device than loopback, from or to an address in `::/32`.
pub const ASTRAY_LOOPBACK: [SockFilter; 8] = [
    LOAD_DEVICE,
    if_equal(LOOPBACK, 5, 0),
    step(BPF_LD | BPF_W | BPF_ABS, 8),
    if_equal(0, 2, 0),
    step(BPF_LD | BPF_W | BPF_ABS, 24),
    if_equal(0, 0, 1),
    KEEP,
    DROP,
];

/// For a packet socket: keeps UDP.
pub fn datagrams(family: Family) -> [SockFilter; 4] {
    let protocol_offset = if family == Family::Ipv4 { 9 } else { 6 };
    [step(BPF_LD | BPF_B | BPF_ABS, protocol_offset), if_equal(libc::IPPROTO_UDP as u32, 0, 1), KEEP, DROP]
}

/// For a listener: drops every SYN that the SYN filter did not send.
pub const ONLY_MARKED_SYNS: [SockFilter; 7] = [
    step(BPF_LD | BPF_B | BPF_ABS, FLAGS_OFFSET),
    step(BPF_ALU | BPF_AND, SYN | ACK),
    if_equal(SYN, 0, 2),
    LOAD_MARK,
    if_equal(MARK, 0, 1),
    KEEP,
    DROP,
];

/// The same, and drops the segments from each of these ports that are longer than its limit.
pub fn only_marked_syns_and_short(limits: impl IntoIterator<Item = (u16, u32)>) -> Vec<SockFilter> {
    let from_port = |(port, most): (u16, u32)| {
        [step(BPF_LD | BPF_H | BPF_ABS, 0), if_equal(port.into(), 0, 3)].into_iter().chain(drop_longer(most))
    };
    limits.into_iter().flat_map(from_port).chain(ONLY_MARKED_SYNS).collect()
}

/// Goes on to the next step with a packet that it does not drop.
const fn drop_longer(most: u32) -> [SockFilter; 3] {
    [step(BPF_LD | BPF_W | BPF_LEN, 0), SockFilter::new((BPF_JMP | BPF_JGT) as u16, 0, 1, most), DROP]
}

pub fn drop_longer_and_share(most: u32, share: f64) -> Vec<SockFilter> {
    drop_longer(most).into_iter().chain(drop_share(share)).collect()
}

pub fn drop_share(share: f64) -> [SockFilter; 4] {
    [
        step(BPF_LD | BPF_W | BPF_ABS, (SKF_AD_OFF + SKF_AD_RANDOM) as u32),
        SockFilter::new((BPF_JMP | BPF_JGE) as u16, 0, 1, (share * f64::from(u32::MAX)) as u32),
        KEEP,
        DROP,
    ]
}

/// For a packet socket: keeps the kernel's refusals (RST+ACK with sequence number 0) and, if asked, SYNs and
/// the bare RSTs that take them back. The SYN filter's own packets are left out.
pub fn attempts(family: Family, with_syns: bool) -> [SockFilter; 14] {
    let (protocol_offset, load_header_length) = match family {
        Family::Ipv4 => (9, step(BPF_LDX | BPF_B | BPF_MSH, 0)),
        Family::Ipv6 => (6, step(BPF_LDX | BPF_IMM, 40)),
    };
    [
        step(BPF_LD | BPF_B | BPF_ABS, protocol_offset),
        if_equal(libc::IPPROTO_TCP as u32, 0, 11),
        load_header_length,
        step(BPF_LD | BPF_B | BPF_IND, FLAGS_OFFSET),
        step(BPF_ALU | BPF_AND, SYN | RST | ACK),
        if_equal(SYN, if with_syns { 4 } else { 7 }, 0),
        if_equal(RST, if with_syns { 3 } else { 6 }, 0),
        if_equal(RST | ACK, 0, 5),
        step(BPF_LD | BPF_W | BPF_IND, 4),
        if_equal(0, 0, 3),
        LOAD_MARK,
        if_equal(MARK, 1, 0),
        KEEP,
        DROP,
    ]
}
