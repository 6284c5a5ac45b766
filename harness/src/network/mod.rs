//! The modes: how a client's look-ups and connections get to the fleet. Each is one module behind [`Network`].

pub mod dialled;
pub mod intercept;
mod lookups;
mod portable;
pub mod sandbox;
mod unconfined;

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use flakeline_faults::address::Via;
use flakeline_faults::dns::{self, CANARY, CANARY_ADDRESS, Layout};
use flakeline_faults::engine::{Engine, Host};
use flakeline_reports::history::Mode;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::capabilities::Capabilities;
use futures_util::future::BoxFuture;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};

use self::dialled::Destinations;
use self::intercept::Intercept;
use self::portable::Portable;
use self::sandbox::Sandbox;

/// One cell's network. Its steps are called in this order, each in the process that its comment names.
pub trait Network: Send + Sync {
    fn capabilities(&self) -> &'static Capabilities;

    /// In the controller, with the command that starts the cell.
    fn equip(&self, _cell: &mut tokio::process::Command) -> Result<()> {
        Ok(())
    }

    /// In the supervisor, before it starts the init process.
    fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// In the supervisor, afterwards. It may block until the cell's other processes have ended.
    fn supervise(self: Box<Self>) {}

    /// In the init process, before it starts the runner.
    fn enter(&mut self, plan: &Plan, scratch: &Path) -> Result<()>;

    /// In the init process, a few times a second.
    fn maintain(&self) {}

    /// In the init process, last: no client or server may be left once that process has ended.
    fn leave(&self) {}

    /// On each of the fleet's threads, before it does anything else.
    fn enter_thread(&self) -> Result<()> {
        Ok(())
    }

    /// On the fleet's first thread: starts to take the hosts' connections and look-ups. Gives remarks for the report.
    fn listen(&self, plan: &Plan, listening: Listening) -> Result<Vec<&'static str>>;

    /// On the load's thread: proves that a client's traffic will come to the fleet.
    fn verify(&self) -> Result<()> {
        Ok(())
    }

    /// What a client dials to reach one of a host's addresses and ports.
    fn address(&self, host: &Host, via: Via) -> SocketAddr;

    /// Where the `nth` real server that the run starts can listen.
    fn server_address(&self, plan: &Plan, nth: usize) -> io::Result<SocketAddr>;

    /// A socket that can reach a server outside the run.
    fn outside_socket(&self, server: SocketAddr) -> io::Result<TcpSocket> {
        socket_for(server)
    }

    /// What the machine's own resolver gives for `name`. It blocks.
    fn outside_addresses(&self, name: &str) -> Vec<IpAddr> {
        addresses_of(name)
    }

    /// A socket that can reach the server at `target`, if the client has started one there and it is not outside.
    fn own_server(&self, _target: SocketAddr) -> io::Result<Option<TcpSocket>> {
        Ok(None)
    }

    /// Where the built-in client must dial for `host`, if its own look-up and connection attempt would go unseen.
    fn redirect<'a>(&'a self, _host: &'a Host) -> Option<BoxFuture<'a, io::Result<SocketAddr>>> {
        None
    }
}

pub struct Listening {
    pub engine: Arc<Engine>,
    /// Takes each connection that is accepted for a host.
    pub serve: Arc<dyn Fn(Host, Via, TcpStream) + Send + Sync>,
    /// Where real servers listen. Connections to those are the harness's, and no strays.
    pub servers: Vec<SocketAddr>,
    /// Rules about connecting may be added at any time.
    pub rules_may_change: bool,
    /// Set if the hosts are whatever the client dials. It then takes the connections, in place of `serve`.
    pub dialled: Option<Arc<Destinations>>,
}

pub fn new(mode: Mode) -> Box<dyn Network> {
    match mode {
        Mode::Sandbox => Box::<Sandbox>::default(),
        Mode::Intercept => Box::<Intercept>::default(),
        Mode::Portable => Box::<Portable>::default(),
    }
}

pub fn capabilities(mode: Mode) -> &'static Capabilities {
    new(mode).capabilities()
}

pub fn socket_for(server: SocketAddr) -> io::Result<TcpSocket> {
    if server.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }
}

/// Empty if the look-up fails.
fn addresses_of(name: &str) -> Vec<IpAddr> {
    (name, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip()).collect()
}

/// Asks the C library, as a client would, for a name that only the fleet's DNS server knows.
fn check_canary(whose: &str) -> Result<()> {
    let found = (format!("{CANARY}."), 0)
        .to_socket_addrs()
        .map(|found| found.map(|address| address.ip()).collect::<Vec<_>>());
    let is_ours = found.as_ref().is_ok_and(|found| found.contains(&CANARY_ADDRESS.into()));
    ensure!(is_ours, "look-ups bypass {whose} DNS server: the canary {CANARY} gave {found:?}");
    Ok(())
}

fn serve_dns(
    plan: &Plan,
    engine: &Arc<Engine>,
    layout: Layout,
    tcp: TcpListener,
    udp: Vec<std::net::UdpSocket>,
    dialled: Option<Arc<Destinations>>,
) -> Result<()> {
    let resolver = dns::Resolver::new(plan.network.search().to_vec(), &plan.network.options());
    let server = dns::Server::new(Arc::clone(engine), layout, resolver);
    if let Some(destinations) = dialled {
        server.answer_from(destinations);
    }
    for socket in udp {
        socket.set_nonblocking(true)?;
        tokio::spawn(Arc::clone(&server).serve_udp(UdpSocket::from_std(socket)?));
    }
    tokio::spawn(server.serve_tcp(tcp));
    Ok(())
}
