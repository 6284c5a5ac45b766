//! The fleet's sockets in the sandbox.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use flakeline_faults::address::Family;
use flakeline_faults::address::RESOLVER;
use flakeline_faults::dns::Layout;
use flakeline_faults::engine::Event;
use flakeline_faults::listen;
use flakeline_faults::syn_filter::{self, SynFilter, Unaccepted};
use flakeline_scenarios::plan::Plan;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use super::loopback;
use crate::network::{Listening, serve_dns};

/// The kernel spreads queries over them. On a stock kernel, one socket's buffer holds only some 250 look-ups.
const DNS_SOCKETS: usize = 8;

/// Every address is local, so one listener for each port serves all hosts, and the address dialled names the host.
pub(super) fn open(plan: &Plan, fleet: Arc<Listening>) -> Result<()> {
    let ports = plan.ports();

    let limits_packets = fleet.engine.limits_packets();
    // Only its SYN shows an agent's stray connection.
    let has_agents = plan.agent_count() > 0;
    let is_filtered =
        fleet.engine.guards_connects() || limits_packets || fleet.rules_may_change || has_agents;
    let ipv6 = loopback::has_ipv6().then_some((Family::Ipv6, Ipv6Addr::UNSPECIFIED.into()));
    for (family, any) in [(Family::Ipv4, IpAddr::from(Ipv4Addr::UNSPECIFIED))].into_iter().chain(ipv6) {
        let guarded = if is_filtered { ports.iter().copied().collect() } else { Vec::new() };

        let syn_filter = SynFilter::open(Arc::clone(&fleet.engine), family, guarded, fleet.servers.clone())
            .context("cannot open the SYN filter's raw sockets")?;
        for &port in &ports {
            let listener = listen::bind((any, port).into())
                .with_context(|| format!("cannot listen on port {port} in the sandbox"))?;
            if is_filtered {
                syn_filter::guard(&listener).context("cannot filter a listener's packets")?;
            }
            if limits_packets {
                syn_filter.first_packets().add(&listener).context("cannot filter a listener's packets")?;
            }
            tokio::spawn(accept(Arc::clone(&fleet), listener, is_filtered.then(|| syn_filter.unaccepted())));
        }
        tokio::spawn(syn_filter.run());
    }
    open_dns(plan, &fleet)
}

pub(super) fn open_dns(plan: &Plan, fleet: &Listening) -> Result<()> {
    let address = SocketAddr::from((RESOLVER, 53));
    let share = |_| {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
        socket.set_reuse_port(true)?;
        socket.bind(&address.into()).map(|()| socket.into())
    };
    let udp = (0..DNS_SOCKETS).map(share).collect::<std::io::Result<_>>()?;
    serve_dns(plan, &fleet.engine, Layout::OwnAddresses, listen::bind(address)?, udp, fleet.dialled.clone())
}

async fn accept(fleet: Arc<Listening>, listener: TcpListener, unaccepted: Option<Arc<Unaccepted>>) {
    loop {
        let (stream, client) = listen::accept_from(&listener, &fleet.engine).await;
        let Ok(target) = stream.local_addr() else { continue };
        unaccepted.iter().for_each(|unaccepted| unaccepted.accepted(client, target));
        match fleet.engine.locate(target) {
            Some((host, via)) => (fleet.serve)(host.seen_from(client.ip(), Some(via.service)), via, stream),
            None => {
                fleet.engine.report(Event::StrayConnection { target });
                let _ = stream.set_zero_linger();
            }
        }
    }
}
