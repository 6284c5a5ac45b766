//! Intercept mode: a preloaded library hands each look-up and connection attempt of a client to the cell. It needs no
//! namespace and no privilege. The library is in `harness/preload/`.

pub mod bypass;
mod covers;
mod desk;
mod library;
mod wire;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, Result};
use flakeline_faults::address::Via;
use flakeline_faults::dns::Layout;
use flakeline_faults::engine::Host;
use flakeline_faults::syn_filter::has_listener;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::capabilities::Capabilities;
use flakeline_scenarios::plan::hosts::Dialled;
use tokio::net::TcpSocket;
use tokio::process::Command;

use self::desk::{Desk, OwnPorts};
use super::lookups::Lookups;
use super::unconfined::{self, ServerPorts};
use super::{Listening, Network, check_canary, serve_dns, socket_for};
use crate::os::scratch::Scratch;

/// The library knows the DNS server's replies by it.
const DNS_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 239, 0, 53);

const REMARK: &str = "Intercept mode does not confine traffic as the sandbox does: a client can reach this machine's own \
                      servers on loopback, and one that makes its own system calls can reach anything.";

#[derive(Default)]
pub(super) struct Intercept {
    scratch: PathBuf,
    server_ports: ServerPorts,
    own_ports: OwnPorts,
    /// Set if the client may look names up outside.
    lookups: Option<Lookups>,
}

impl Network for Intercept {
    fn capabilities(&self) -> &'static Capabilities {
        &Capabilities {
            name: "intercept mode",
            packets: false,
            silences: true,
            own_addresses: true,
            sees_attempts: true,
            private_system: false,
            any_destination: true,
            preloads: true,
        }
    }

    /// The cell loads the library too, so the built-in client and the start of each process go through it.
    fn equip(&self, cell: &mut Command) -> Result<()> {
        library::preload_into(cell)
    }

    fn enter(&mut self, plan: &Plan, scratch: &Path) -> Result<()> {
        unconfined::adopt_orphans()?;
        self.scratch = scratch.to_owned();
        if plan.dialled().is_some_and(Dialled::allows_names) {
            self.lookups = Some(Lookups::start().context("cannot start a process for look-ups")?);
        }
        covers::set_up(plan, &Scratch(scratch.to_owned()))?;
        library::start(scratch)
    }

    fn leave(&self) {
        unconfined::end_descendants();
    }

    fn enter_thread(&self) -> Result<()> {
        library::exempt_this_thread()
    }

    fn listen(&self, plan: &Plan, listening: Listening) -> Result<Vec<&'static str>> {
        let (tcp, udp) = unconfined::dns_sockets(DNS_ADDRESS)?;
        let settings = wire::settings(tcp.local_addr()?.port(), plan);
        fs::write(self.scratch.join("settings"), settings).context("cannot write the library's settings")?;
        serve_dns(plan, &listening.engine, Layout::OwnAddresses, tcp, vec![udp], listening.dialled.clone())?;
        Desk::open(plan, listening, Arc::clone(&self.own_ports), &self.scratch)
            .context("cannot listen for the clients' calls")?;
        self.server_ports.release();
        Ok(vec![REMARK])
    }

    fn verify(&self) -> Result<()> {
        check_canary("intercept mode's")
    }

    fn address(&self, host: &Host, via: Via) -> SocketAddr {
        host.address(via)
    }

    fn server_address(&self, _: &Plan, _: usize) -> io::Result<SocketAddr> {
        self.server_ports.reserve()
    }

    fn outside_addresses(&self, name: &str) -> Vec<IpAddr> {
        self.lookups.as_ref().and_then(|lookups| lookups.ask(name).ok()).unwrap_or_default()
    }

    /// A listener on every address stands only for those that the machine has.
    fn own_server(&self, target: SocketAddr) -> io::Result<Option<TcpSocket>> {
        let is_own = self.own_ports.lock().contains(&target.port())
            && has_listener(target)?
            && socket_for(target)?.bind((target.ip(), 0).into()).is_ok();
        is_own.then(|| socket_for(target)).transpose()
    }
}
