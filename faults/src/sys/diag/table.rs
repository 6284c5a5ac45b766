//! The socket tables under `/proc/net`. Reading one takes as long as it has sockets.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use parking_lot::Mutex;

use super::canonical;

/// A copy of the TCP tables serves for this many times as long as it took to make, which bounds their cost.
const REST: u32 = 10;
/// The kernel gives a table in pieces, and may skip a socket when another closes in between.
const READS: usize = 2;

type Sockets = HashMap<(SocketAddr, SocketAddr), u32>;

pub(super) fn tcp_inode(from: SocketAddr, to: SocketAddr) -> io::Result<Option<u32>> {
    Ok(tcp_sockets()?.get(&(canonical(from), canonical(to))).copied())
}

/// The ports on which anything listens in this network namespace.
pub fn listening_ports() -> io::Result<BTreeSet<u16>> {
    Ok(tcp_sockets()?.keys().filter(|(_, peer)| peer.port() == 0).map(|(at, _)| at.port()).collect())
}

/// The tables do not say whether a listener at `[::]` takes IPv4 too, as it does by default.
pub(super) fn has_listener(target: SocketAddr) -> io::Result<bool> {
    let target = canonical(target);
    let covers = |ip: IpAddr| ip == target.ip() || ip.is_unspecified() && (ip.is_ipv6() || target.is_ipv4());
    let listens = |(at, peer): &(SocketAddr, SocketAddr)| {
        peer.port() == 0 && at.port() == target.port() && covers(at.ip())
    };
    Ok(tcp_sockets()?.keys().any(listens))
}

/// False only if a copy of the tables that was begun after `connected_by` lacks the socket.
pub(super) fn may_hold(from: SocketAddr, to: SocketAddr, connected_by: Instant) -> io::Result<bool> {
    struct Snapshot {
        begun: Instant,
        serves_until: Instant,
        sockets: Sockets,
    }
    static LATEST: Mutex<Option<Snapshot>> = Mutex::new(None);

    let (mut latest, now) = (LATEST.lock(), Instant::now());
    let snapshot = match latest.take().filter(|snapshot| now < snapshot.serves_until) {
        Some(snapshot) => snapshot,
        None => {
            let sockets = tcp_sockets()?;
            Snapshot { begun: now, serves_until: now + now.elapsed() * REST, sockets }
        }
    };
    let snapshot = latest.insert(snapshot);
    Ok(snapshot.begun < connected_by || snapshot.sockets.contains_key(&(canonical(from), canonical(to))))
}

pub(super) fn udp_inode(from: SocketAddr) -> io::Result<Option<u32>> {
    let sends =
        |bound: SocketAddr| bound == from || bound.port() == from.port() && bound.ip().is_unspecified();
    for _ in 0..READS {
        if let Some((_, inode)) = read("udp")?.lines().filter_map(row).find(|((bound, _), _)| sends(*bound)) {
            return Ok(Some(inode));
        }
    }
    Ok(None)
}

fn tcp_sockets() -> io::Result<Sockets> {
    let mut sockets = Sockets::new();
    for name in ["tcp", "tcp6"].repeat(READS) {
        match read(name) {
            Err(error) if name == "tcp6" && error.kind() == io::ErrorKind::NotFound => {}
            table => sockets.extend(table?.lines().filter_map(row)),
        }
    }
    Ok(sockets)
}

fn read(name: &str) -> io::Result<String> {
    // With room from the start, the pieces are as large as the kernel makes them.
    let mut table = String::with_capacity(16 << 10);
    File::open(format!("/proc/thread-self/net/{name}"))?.read_to_string(&mut table)?;
    Ok(table)
}

/// The ends and the inode of a socket that a process holds.
fn row(line: &str) -> Option<((SocketAddr, SocketAddr), u32)> {
    let mut fields = line.split_ascii_whitespace();
    let ends = (address(fields.nth(1)?)?, address(fields.next()?)?);
    Some((ends, fields.nth(6)?.parse().ok().filter(|&inode| inode != 0)?))
}

/// Each four bytes of the address are printed as a number in the machine's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let word =
        |index: usize| Some(u32::from_str_radix(ip.get(index * 8..index * 8 + 8)?, 16).ok()?.to_ne_bytes());
    let ip = match ip.len() {
        8 => IpAddr::from(word(0)?),
        _ => {
            IpAddr::from(<[u8; 16]>::try_from([word(0)?, word(1)?, word(2)?, word(3)?].as_flattened()).ok()?)
        }
    };
    Some((ip.to_canonical(), u16::from_str_radix(port, 16).ok()?).into())
}
