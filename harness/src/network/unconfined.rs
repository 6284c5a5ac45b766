//! What the modes without namespaces share: their processes and servers are among the machine's own.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};

use crate::os::process::kill_descendants;

pub(super) fn adopt_orphans() -> Result<()> {
    set_child_subreaper(Some(getpid())).context("cannot adopt the clients' orphans")
}

pub(super) fn end_descendants() {
    kill_descendants(getpid());
    while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
}

/// The real servers' ports, held until the fleet has its own, so that the kernel gives none of them out twice.
#[derive(Default)]
pub(super) struct ServerPorts(Mutex<Vec<TcpListener>>);

impl ServerPorts {
    pub fn reserve(&self) -> io::Result<SocketAddr> {
        self.0.lock().push_mut(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?).local_addr()
    }

    pub fn release(&self) {
        self.0.lock().clear();
    }
}

/// TCP and UDP on one port, for DNS.
pub(super) fn dns_sockets(ip: Ipv4Addr) -> Result<(tokio::net::TcpListener, std::net::UdpSocket)> {
    // The port that the kernel picks for TCP may be taken for UDP.
    let pair = || {
        let tcp = flakeline_faults::listen::bind((ip, 0).into())?;
        let udp = std::net::UdpSocket::bind(tcp.local_addr()?)?;
        io::Result::Ok((tcp, udp))
    };
    (0..20).find_map(|_| pair().ok()).context("cannot get a loopback port for DNS")
}
