//! A real server behind the fleet's names.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use flakeline_faults::relay::{Framing, Link, Peer};
use flakeline_scenarios::plan::hosts::{Group, Server};
use futures_util::future::BoxFuture;

use super::service::Service;
use crate::network::{Network, socket_for};

/// Above the blocks that the hosts' own addresses take.
const FIRST_SSH_SOURCE: Ipv4Addr = Ipv4Addr::new(127, 200, 0, 1);

pub(super) struct RealServer {
    address: SocketAddr,
    /// Set if the server is outside the run.
    way_out: Option<Arc<dyn Network>>,
    /// From OpenSSH 9.8 on, sshd turns away an address whose logins broke off. With a source address for each host,
    /// each host's share of the server keeps its own count, as its own server would.
    has_source_per_host: bool,
}

impl RealServer {
    pub fn new(group: &Group, address: SocketAddr, way_out: Option<Arc<dyn Network>>) -> Self {
        // A real server does not declare its protocol, and a wrong guess changes only the source address.
        let may_be_sshd = group.port == 22
            || matches!(&group.server, Server::Command(process) if process.command.words.iter().any(|word| word.contains("sshd")));
        Self { address, way_out, has_source_per_host: may_be_sshd && address.ip() == Ipv4Addr::LOCALHOST }
    }
}

impl Service for RealServer {
    fn framing(&self) -> Framing {
        Framing::Turns
    }

    fn connect(self: Arc<Self>, link: Link) -> BoxFuture<'static, io::Result<Peer>> {
        Box::pin(async move {
            let socket = match &self.way_out {
                Some(network) => network.outside_socket(self.address)?,
                None => socket_for(self.address)?,
            };
            let agent = link.host().agent().and_then(|agent| agent.spec().fixed);
            if let Some(source) = agent.filter(|_| self.way_out.is_none()) {
                // The address belongs to the agent's namespace, and not to ours.
                socket2::SockRef::from(&socket).set_ip_transparent_v4(true)?;
                socket.bind((source, 0).into())?;
            } else if self.has_source_per_host {
                let source = Ipv4Addr::from_bits(FIRST_SSH_SOURCE.to_bits() + link.host().served() as u32);
                socket.bind((source, 0).into())?;
            }
            Peer::connect(socket, self.address).await
        })
    }
}
