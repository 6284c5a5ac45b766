//! Finds the other end of a local connection, which a silenced socket can no longer hear from.
//!
//! A socket is named by the address that it is bound to and the one that it is connected to. The kernel's socket
//! diagnostics find it at once. They are an optional module, and without them the tables under `/proc` serve.

mod holder;
mod netlink;
mod table;

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

pub use self::holder::Holders;
pub use self::netlink::is_available;
pub use self::table::listening_ports;
use crate::namespace::{beside, is_claimed};

/// The inode of a TCP socket, while a process still holds it.
pub fn inode(from: SocketAddr, to: SocketAddr) -> io::Result<Option<u32>> {
    if !is_available()? {
        return beside(from.ip(), || table::tcp_inode(from, to));
    }
    Ok(find(from, to)?.map(|found| found.inode))
}

/// The inode of the IPv4 UDP socket that sends from `from`.
pub fn udp_inode(from: SocketAddr) -> io::Result<Option<u32>> {
    beside(from.ip(), || table::udp_inode(from))
}

fn find(from: SocketAddr, to: SocketAddr) -> io::Result<Option<netlink::Found>> {
    beside(from.ip(), || netlink::find(from, to))
}

/// Whether a listener would take a connection to `target`. It makes none.
pub fn has_listener(target: SocketAddr) -> io::Result<bool> {
    if is_available()? { netlink::has_listener(target) } else { table::has_listener(target) }
}

/// Whether a process still holds a socket that has been connected for at least `age`. It is cheap enough to ask
/// again and again for thousands of sockets, and may say yes for a little too long.
pub fn is_held(from: SocketAddr, to: SocketAddr, age: Duration) -> io::Result<bool> {
    // An agent's tables are short, and are not the ones that are kept.
    if is_claimed(from.ip()) {
        return Ok(inode(from, to)?.is_some());
    }
    if !is_available()? {
        return table::may_hold(from, to, Instant::now() - age);
    }
    Ok(find(from, to)?.is_some())
}

/// How long ago the socket got its last acknowledgement, which may be the answer to a keepalive probe. It needs
/// diagnostics to be available.
pub fn acknowledged_ago(from: SocketAddr, to: SocketAddr) -> io::Result<Option<Duration>> {
    Ok(find(from, to)?.and_then(|found| found.info).map(|info| info.acknowledged_ago))
}

/// How many segments with data the socket has sent, if diagnostics can tell.
pub fn data_segments_out(from: SocketAddr, to: SocketAddr) -> Option<u32> {
    Some(netlink::find(from, to).ok()??.info?.data_segments_out)
}

/// A duplicate of the socket that [`inode`] finds, taken from the process that holds it.
pub fn borrow(from: SocketAddr, to: SocketAddr) -> io::Result<Option<OwnedFd>> {
    let Some(inode) = inode(from, to)? else { return Ok(None) };
    let Some((pid, fd)) = holder::search(inode, usize::MAX) else { return Ok(None) };
    let Some(pid) = Pid::from_raw(pid) else { return Ok(None) };
    match pidfd_open(pid, PidfdFlags::empty())
        .and_then(|process| pidfd_getfd(process, fd, PidfdGetfdFlags::empty()))
    {
        // The number may have been closed and used again since it was read.
        Ok(copy) => Ok((rustix::fs::fstat(&copy)?.st_ino == u64::from(inode)).then_some(copy)),
        Err(rustix::io::Errno::SRCH | rustix::io::Errno::BADF) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// An IPv6 socket shows an IPv4 address in its mapped form.
fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener, UdpSocket};

    use socket2::{Domain, Socket, Type};

    use super::*;

    fn inode_of(socket: &impl std::os::fd::AsFd) -> Option<u32> {
        Some(rustix::fs::fstat(socket).unwrap().st_ino.try_into().unwrap())
    }

    #[test]
    fn every_kind_of_socket_is_found_until_it_is_closed_with_or_without_diagnostics() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let to = listener.local_addr().unwrap();
        let mapped = SocketAddr::from((Ipv4Addr::LOCALHOST.to_ipv6_mapped(), to.port()));
        let has_ipv6 = Socket::new(Domain::IPV6, Type::STREAM, None).is_ok();
        for dialled in [to].into_iter().chain(has_ipv6.then_some(mapped)) {
            for device in [None, Some(&b"lo"[..])] {
                let client = Socket::new(Domain::for_address(dialled), Type::STREAM, None).unwrap();
                client.bind_device(device).unwrap();
                client.connect(&dialled.into()).unwrap();
                let (_accepted, from) = listener.accept().unwrap();
                let found = || [inode(from, to).unwrap(), table::tcp_inode(from, to).unwrap()];
                assert_eq!(found(), [inode_of(&client); 2], "{dialled} {device:?}");
                assert!(table::may_hold(from, to, Instant::now()).unwrap());
                drop(client);
                assert_eq!(found(), [None; 2], "{dialled} {device:?}");
            }
        }
    }

    #[test]
    fn a_listener_on_the_port_is_not_the_socket() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        assert_eq!(inode(listener.local_addr().unwrap(), (Ipv4Addr::LOCALHOST, 9).into()).unwrap(), None);
    }

    #[test]
    fn a_listener_is_found_at_its_own_address_with_or_without_diagnostics() {
        let listener = TcpListener::bind("127.0.0.77:0").unwrap();
        let at = listener.local_addr().unwrap();
        let found = |at| [has_listener(at).unwrap(), table::has_listener(at).unwrap()];
        assert_eq!(found(at), [true; 2]);
        assert_eq!(found((Ipv4Addr::new(127, 0, 0, 78), at.port()).into()), [false; 2]);
    }

    #[test]
    fn a_datagram_socket_is_found_by_its_address() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        assert_eq!(udp_inode(socket.local_addr().unwrap()).unwrap(), inode_of(&socket));
    }
}
