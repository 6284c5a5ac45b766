//! Finds the other end of a local connection, which a silenced socket can no longer hear from.

use std::fs;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const HEADER: usize = 16;
/// Of `idiag_inode` in a reply.
const INODE_OFFSET: usize = HEADER + 68;

/// The inode of the socket that is bound to `from` and connected to `to`, while a process still holds it.
pub fn inode(from: SocketAddr, to: SocketAddr) -> io::Result<Option<u32>> {
    let socket = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    net::send(&socket, &request(from, to), SendFlags::empty())?;
    let mut reply = [0u8; 512];
    let (length, _) = net::recv(&socket, &mut reply[..], RecvFlags::DONTWAIT)?;
    let word = |at: usize| u32::from_ne_bytes([reply[at], reply[at + 1], reply[at + 2], reply[at + 3]]);
    if reply[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes() && length >= INODE_OFFSET + 4 {
        return Ok(Some(word(INODE_OFFSET)).filter(|&inode| inode != 0));
    }
    match (word(HEADER) as i32).wrapping_neg() {
        libc::ENOENT => Ok(None),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

/// An `nlmsghdr` and an `inet_diag_req_v2` that asks for exactly one socket.
fn request(from: SocketAddr, to: SocketAddr) -> Vec<u8> {
    let family = if from.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let mut message = Vec::with_capacity(72);
    message.extend(72u32.to_ne_bytes());
    message.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    message.extend((libc::NLM_F_REQUEST as u16).to_ne_bytes());
    message.extend([0; 8]);
    message.extend([family as u8, libc::IPPROTO_TCP as u8, 0, 0]);
    message.extend([0xff; 4]); // any state
    message.extend(from.port().to_be_bytes());
    message.extend(to.port().to_be_bytes());
    for address in [from.ip(), to.ip()] {
        match address {
            IpAddr::V4(v4) => message.extend(v4.octets().into_iter().chain([0; 12])),
            IpAddr::V6(v6) => message.extend(v6.octets()),
        }
    }
    message.extend([0; 4]); // any interface
    message.extend([0xff; 8]); // no cookie
    message
}

/// A duplicate of the socket that [`inode`] finds, taken from the process that holds it.
pub fn borrow(from: SocketAddr, to: SocketAddr) -> io::Result<Option<OwnedFd>> {
    let Some(inode) = inode(from, to)? else { return Ok(None) };
    let wanted = format!("socket:[{inode}]");
    // Newest first: the client that has just connected is probably the one that was started last.
    for pid in numbered_entries(Path::new("/proc")).into_iter().rev() {
        let descriptors = Path::new("/proc").join(pid.to_string()).join("fd");
        let is_wanted = |fd: &i32| {
            fs::read_link(descriptors.join(fd.to_string())).is_ok_and(|link| link == Path::new(&wanted))
        };
        let Some((fd, pid)) =
            numbered_entries(&descriptors).into_iter().rev().find(is_wanted).zip(Pid::from_raw(pid))
        else {
            continue;
        };
        return match pidfd_open(pid, PidfdFlags::empty())
            .and_then(|process| pidfd_getfd(process, fd, PidfdGetfdFlags::empty()))
        {
            // The number may have been closed and used again since it was read.
            Ok(copy) => Ok((rustix::fs::fstat(&copy)?.st_ino == u64::from(inode)).then_some(copy)),
            Err(rustix::io::Errno::SRCH | rustix::io::Errno::BADF) => Ok(None),
            Err(error) => Err(error.into()),
        };
    }
    Ok(None)
}

fn numbered_entries(directory: &Path) -> Vec<i32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_socket_is_found_until_it_is_closed() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (from, to) = (client.local_addr().unwrap(), client.peer_addr().unwrap());
        assert_eq!(inode(from, to).unwrap().map(u64::from), Some(rustix::fs::fstat(&client).unwrap().st_ino));
        drop(client);
        assert_eq!(inode(from, to).unwrap(), None);
    }
}
