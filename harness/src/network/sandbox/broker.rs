//! Gives the relay sockets that belong to the machine's network, so that it can dial upstreams although no route
//! leads out of the sandbox. Clients never get one.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};

use parking_lot::Mutex;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use tokio::net::TcpSocket;

/// Sockets for each round trip.
const BATCH: usize = 16;
const SPACE: usize = rustix::cmsg_space!(ScmRights(BATCH));

pub(super) struct Broker {
    line: OwnedFd,
    /// For IPv4 and for IPv6.
    spares: Mutex<[Vec<OwnedFd>; 2]>,
}

/// The supervisor's end, and the runner's.
pub(super) fn pair() -> io::Result<(OwnedFd, Broker)> {
    let (desk, line) =
        net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    Ok((desk, Broker { line, spares: Mutex::default() }))
}

/// Answers requests until the other end has closed.
pub(super) fn serve(desk: &OwnedFd) {
    let mut is_ipv6 = [0];
    while let Ok((1, _)) = net::recv(desk, &mut is_ipv6[..], RecvFlags::empty()) {
        let family = if is_ipv6 == [1] { AddressFamily::INET6 } else { AddressFamily::INET };
        let make = |_| net::socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK, None).ok();
        let sockets: Vec<_> = (0..BATCH).filter_map(make).collect();
        let sockets: Vec<_> = sockets.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); SPACE];
        let mut message = SendAncillaryBuffer::new(&mut space);
        message.push(SendAncillaryMessage::ScmRights(&sockets));
        if net::sendmsg(desk, &[IoSlice::new(&[0])], &mut message, SendFlags::NOSIGNAL).is_err() {
            return;
        }
    }
}

impl Broker {
    pub fn socket_for(&self, address: SocketAddr) -> io::Result<TcpSocket> {
        let spares = &mut self.spares.lock()[usize::from(address.is_ipv6())];
        if spares.is_empty() {
            net::send(&self.line, &[address.is_ipv6().into()], SendFlags::NOSIGNAL)?;
            let mut space = [MaybeUninit::uninit(); SPACE];
            let mut message = RecvAncillaryBuffer::new(&mut space);
            net::recvmsg(
                &self.line,
                &mut [IoSliceMut::new(&mut [0])],
                &mut message,
                RecvFlags::CMSG_CLOEXEC,
            )?;
            for part in message.drain() {
                if let RecvAncillaryMessage::ScmRights(sockets) = part {
                    spares.extend(sockets);
                }
            }
        }
        Ok(TcpSocket::from_std_stream(spares.pop().ok_or(rustix::io::Errno::MFILE)?.into()))
    }
}
