//! The fleet's sockets in each mode.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use flakeline_faults::address::{Family, RESOLVER, Via};
use flakeline_faults::dns::{self, Layout};
use flakeline_faults::engine::{Door, Event};
use flakeline_faults::kinds::{Needs, Point, Properties};
use flakeline_faults::listen::{self, Port};
use flakeline_faults::syn_filter::{self, SynFilter, Unaccepted};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, UdpSocket};

use super::{Fleet, Portable};
use crate::network::sandbox;

/// The kernel spreads queries over them. On a stock kernel, one socket's buffer holds only some 250 look-ups.
const DNS_SOCKETS: usize = 8;

/// Every address is local, so one listener for each port serves all hosts, and the address dialled names the host.
pub(super) fn sandboxed(fleet: &Arc<Fleet>) -> Result<()> {
    let ports: BTreeSet<u16> = fleet.setting.plan.groups.iter().map(|group| group.port).collect();
    // A session may add a rule about connecting at any time.
    let is_filtered = fleet.engine.guards_connects() || fleet.setting.job.session.is_some();
    let ipv6 = sandbox::has_ipv6().then_some((Family::Ipv6, Ipv6Addr::UNSPECIFIED.into()));
    for (family, any) in [(Family::Ipv4, IpAddr::from(Ipv4Addr::UNSPECIFIED))].into_iter().chain(ipv6) {
        let guarded = if is_filtered { ports.iter().copied().collect() } else { Vec::new() };
        let own = fleet.backends.iter().flatten().copied().collect();
        let syn_filter = SynFilter::open(Arc::clone(&fleet.engine), family, guarded, own)
            .context("cannot open the SYN filter's raw sockets")?;
        for &port in &ports {
            let listener = listen::bind((any, port).into())
                .with_context(|| format!("cannot listen on port {port} in the sandbox"))?;
            if is_filtered {
                syn_filter::guard(&listener).context("cannot filter a listener's packets")?;
            }
            tokio::spawn(accept(Arc::clone(fleet), listener, is_filtered.then(|| syn_filter.unaccepted())));
        }
        tokio::spawn(syn_filter.run());
    }
    let address = SocketAddr::from((RESOLVER, 53));
    let share = |_| {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
        socket.set_reuse_port(true)?;
        socket.bind(&address.into()).map(|()| socket.into())
    };
    let udp = (0..DNS_SOCKETS).map(share).collect::<std::io::Result<_>>()?;
    serve_dns(fleet, Layout::OwnAddresses, listen::bind(address)?, udp)
}

async fn accept(fleet: Arc<Fleet>, listener: TcpListener, unaccepted: Option<Arc<Unaccepted>>) {
    loop {
        let (stream, client) = listen::accept_from(&listener, &fleet.engine).await;
        let Ok(target) = stream.local_addr() else { continue };
        unaccepted.iter().for_each(|unaccepted| unaccepted.accepted(client, target));
        match fleet.engine.locate(target) {
            Some((host, via)) => fleet.serve(host, via, stream),
            None => {
                fleet.engine.report(Event::StrayConnection { target });
                let _ = stream.set_zero_linger();
            }
        }
    }
}

pub(super) fn portable(fleet: &Arc<Fleet>) -> Result<()> {
    // The built-in client asks the engine about each attempt. For the others, a refusal shuts the listener.
    let has_doors = !fleet.setting.plan.client.is_built_in() && fleet.engine.guards_connects();
    let mut ports = Vec::new();
    for host in fleet.engine.hosts() {
        let port = Port::reserve().context("cannot get a loopback port for each host; use fewer hosts")?;
        port.set_open(true)?;
        ports.push(port.number());
        if has_doors {
            host.fit_door(port.clone());
        }
        let serving = Arc::clone(fleet);
        tokio::spawn(port.serve(Arc::clone(&fleet.engine), move |stream| {
            serving.serve(host.clone(), Via::FIRST_IPV4, stream)
        }));
    }
    if has_doors
        && fleet.setting.plan.rules.iter().any(|rule| {
            matches!(rule.fault.properties(), Properties { point: Point::Connect, needs: Needs::Refusal, .. })
                && !rule.trigger.is_certain()
        })
    {
        fleet.setting.recorder.notice("In portable mode a refusal lasts for the whole operation, so a client's own retries are refused too.");
    }

    // The port that the kernel picks for TCP may be taken for UDP.
    let pair = || {
        let tcp = listen::bind((Ipv4Addr::LOCALHOST, 0).into())?;
        std::io::Result::Ok((std::net::UdpSocket::bind(tcp.local_addr()?)?, tcp))
    };
    let (udp, tcp) = (0..20).find_map(|_| pair().ok()).context("cannot get a loopback port for DNS")?;
    let dns: SocketAddr = tcp.local_addr()?;
    let shut = Port::reserve()?;
    fleet.portable.get_or_init(|| Portable { ports, dns, shut });
    serve_dns(fleet, Layout::Localhost, tcp, vec![udp])
}

fn serve_dns(fleet: &Fleet, layout: Layout, tcp: TcpListener, udp: Vec<std::net::UdpSocket>) -> Result<()> {
    let network = &fleet.setting.plan.network;
    let resolver = dns::Resolver::new(network.search.clone(), &network.options);
    let server = dns::Server::new(Arc::clone(&fleet.engine), layout, resolver);
    for socket in udp {
        socket.set_nonblocking(true)?;
        tokio::spawn(Arc::clone(&server).serve_udp(UdpSocket::from_std(socket)?));
    }
    tokio::spawn(server.serve_tcp(tcp));
    Ok(())
}
