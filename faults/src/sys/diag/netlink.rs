//! The kernel's socket diagnostics, as in `sock_diag(7)`.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::OnceLock;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use super::canonical;
use crate::sys::tcp::Info;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const INET_DIAG_INFO: u16 = 2;
const TCP_LISTEN: u8 = 10;
/// A socket that is bound to a device is found only under that device, and any other under every device. Local
/// connections run over the loopback device, which has this index in every namespace.
const LOOPBACK: u32 = 1;
/// The sizes of `nlmsghdr` and `inet_diag_msg`.
const HEADER: usize = 16;
const MESSAGE: usize = 72;

pub(super) struct Found {
    pub inode: u32,
    pub info: Option<Info>,
}

/// Whether this kernel has diagnostics for TCP. Without them, it says of every socket that there is none.
pub fn is_available() -> io::Result<bool> {
    static KNOWN: OnceLock<bool> = OnceLock::new();
    match KNOWN.get() {
        Some(&known) => Ok(known),
        None => knows(libc::IPPROTO_TCP as u8).map(|answer| *KNOWN.get_or_init(|| answer)),
    }
}

/// Asks for a list of the sockets that are in no state, which fails only for want of the module.
fn knows(protocol: u8) -> io::Result<bool> {
    let nowhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
    match ask(&request(libc::NLM_F_DUMP, protocol, 0, nowhere, nowhere), &mut [0; 256]) {
        Ok(_) => Ok(true),
        Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS)) => Err(error.into()),
        Err(_) => Ok(false),
    }
}

/// The TCP socket with these ends, while a process holds it.
pub(super) fn find(from: SocketAddr, to: SocketAddr) -> io::Result<Option<Found>> {
    let request = request(0, libc::IPPROTO_TCP as u8, u32::MAX, canonical(from), canonical(to));
    let mut buffer = [0; 1024];
    let (message, attributes) = match ask(&request, &mut buffer) {
        Ok(reply) => reply.split_at_checked(MESSAGE).ok_or(io::ErrorKind::InvalidData)?,
        Err(Errno::NOENT) => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    let inode = u32::from_ne_bytes([message[68], message[69], message[70], message[71]]);
    // With no such connection, the kernel gives the listener that would take it.
    let is_held = inode != 0 && message[1] != TCP_LISTEN;
    Ok(is_held.then(|| Found { inode, info: attribute(attributes, INET_DIAG_INFO).and_then(Info::parse) }))
}

pub(super) fn has_listener(target: SocketAddr) -> io::Result<bool> {
    let target = canonical(target);
    // No connection comes from port 0.
    match ask(&request(0, libc::IPPROTO_TCP as u8, u32::MAX, target, (target.ip(), 0).into()), &mut [0; 1024])
    {
        Ok(message) => Ok(message.get(1) == Some(&TCP_LISTEN)),
        Err(Errno::NOENT) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([c, d]) == wanted {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

/// The body of the first reply.
fn ask<'a>(request: &[u8], buffer: &'a mut [u8]) -> Result<&'a [u8], Errno> {
    let socket = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    net::send(&socket, request, SendFlags::empty())?;
    let (length, _) = net::recv(&socket, &mut *buffer, RecvFlags::DONTWAIT)?;
    let (header, body) = buffer[..length].split_at_checked(HEADER).ok_or(Errno::BADMSG)?;
    // An error, and the end of a list, begin with a negated error number.
    match body.first_chunk().map(|&status| i32::from_ne_bytes(status)) {
        Some(status @ -4095..0) if header[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() => {
            Err(Errno::from_raw_os_error(-status))
        }
        _ => Ok(body),
    }
}

/// An `nlmsghdr` and an `inet_diag_req_v2`.
fn request(flags: i32, protocol: u8, states: u32, from: SocketAddr, to: SocketAddr) -> Vec<u8> {
    let family = if from.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let mut message = Vec::with_capacity(72);
    message.extend(72u32.to_ne_bytes());
    message.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    message.extend(((libc::NLM_F_REQUEST | flags) as u16).to_ne_bytes());
    message.extend([0; 8]);
    message.extend([family as u8, protocol, 1 << (INET_DIAG_INFO - 1), 0]);
    message.extend(states.to_ne_bytes());
    message.extend(from.port().to_be_bytes());
    message.extend(to.port().to_be_bytes());
    for address in [from.ip(), to.ip()] {
        match address {
            IpAddr::V4(v4) => message.extend(v4.octets().into_iter().chain([0; 12])),
            IpAddr::V6(v6) => message.extend(v6.octets()),
        }
    }
    message.extend(LOOPBACK.to_ne_bytes());
    message.extend([0xff; 8]); // no cookie
    message
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_protocol_without_a_module_is_told_from_a_missing_socket() {
        // RFC 3692 keeps this number for experiments, so no kernel has diagnostics for it.
        assert!(!super::knows(253).unwrap());
    }
}
