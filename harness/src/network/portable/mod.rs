//! Portable mode: each host is a port on 127.0.0.1, in the machine's own network.

mod resolve;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use flakeline_faults::address::Via;
use flakeline_faults::dns::Layout;
use flakeline_faults::engine::{Answer, Door, Host};
use flakeline_faults::kinds::{Needs, Point, Properties};
use flakeline_faults::listen::Port;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::capabilities::Capabilities;
use futures_util::future::BoxFuture;

use super::unconfined::{self, ServerPorts};
use super::{Listening, Network, serve_dns};

#[derive(Default)]
pub(super) struct Portable {
    ports: OnceLock<Ports>,
    server_ports: ServerPorts,
}

struct Ports {
    hosts: Vec<SocketAddr>,
    dns: SocketAddr,
    /// Refuses every connection.
    shut: Port,
}

impl Network for Portable {
    fn capabilities(&self) -> &'static Capabilities {
        &Capabilities::PLAIN_PORTS
    }

    fn enter(&mut self, _: &Plan, _: &Path) -> Result<()> {
        unconfined::adopt_orphans()
    }

    fn leave(&self) {
        unconfined::end_descendants();
    }

    fn listen(&self, plan: &Plan, Listening { engine, serve, .. }: Listening) -> Result<Vec<&'static str>> {
        // The built-in client asks the engine about each attempt. For the others, a refusal shuts the listener.
        let has_doors = !plan.client.is_built_in() && engine.guards_connects();
        let mut hosts = Vec::new();
        for host in engine.hosts() {
            let port =
                Port::reserve().context("cannot get a loopback port for each host; use fewer hosts")?;
            port.set_open(true)?;
            hosts.push(port.address());
            if has_doors {
                host.fit_door(port.clone());
            }
            let serve = Arc::clone(&serve);
            tokio::spawn(
                port.serve(Arc::clone(&engine), move |stream| serve(host.clone(), Via::FIRST_IPV4, stream)),
            );
        }
        let (tcp, udp) = unconfined::dns_sockets(Ipv4Addr::LOCALHOST)?;
        let ports = Ports { hosts, dns: tcp.local_addr()?, shut: Port::reserve()? };
        self.ports.get_or_init(|| ports);
        self.server_ports.release();
        serve_dns(plan, &engine, Layout::Localhost, tcp, vec![udp], None)?;

        let draws_refusals = plan.rules.iter().any(|rule| {
            matches!(rule.fault.properties(), Properties { point: Point::Connect, needs: Needs::Refusal, .. })
                && !rule.trigger.is_certain()
        });
        let remark = "In portable mode a refusal lasts for the whole operation, so a client's own retries are refused too.";
        Ok(Vec::from_iter((has_doors && draws_refusals).then_some(remark)))
    }

    fn address(&self, host: &Host, via: Via) -> SocketAddr {
        let port = host.spec().port(via);
        self.ports.get().map_or((Ipv4Addr::LOCALHOST, port).into(), |ports| ports.hosts[host.index()])
    }

    fn server_address(&self, _: &Plan, _: usize) -> io::Result<SocketAddr> {
        self.server_ports.reserve()
    }

    /// Asks the fleet's DNS server and the engine, and gets a true refusal from a port where nothing listens.
    fn redirect<'a>(&'a self, host: &'a Host) -> Option<BoxFuture<'a, io::Result<SocketAddr>>> {
        let ports = self.ports.get()?;
        Some(Box::pin(async {
            resolve::look_up(&host.spec().name, ports.dns).await?;
            let is_admitted = host.connect(Via::FIRST_IPV4).answer == Answer::Admit;
            Ok(if is_admitted { ports.hosts[host.index()] } else { ports.shut.address() })
        }))
    }
}
