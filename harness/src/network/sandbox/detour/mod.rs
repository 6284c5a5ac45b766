//! Sends every TCP connection of the sandbox to the relay, whatever its address and port.
//!
//! ```text
//! near: the sandbox                            far: nothing but listeners
//!   command ------ any TCP, over a veth ------>  SYN filter, then a listener on the port that was dialled
//!   own server <-- marked sockets, over lo ----  relay ----> the machine's network, for outside servers
//! ```
//!
//! Each namespace has its own ports, so the relay never holds one that the command wants to listen on. All threads
//! stay in the near one. They visit the far one only to make sockets, which belong to it for good.

mod routes;
mod unfaulted;

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use flakeline_faults::address::Family;
use flakeline_faults::engine::Engine;
use flakeline_faults::listen;
use flakeline_faults::syn_filter::anywhere::{Admitted, Anywhere, deliver_ipv6_loopback};
use flakeline_faults::syn_filter::{self, FirstPackets, MARK};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Mutex;

use self::routes::Routes;
use super::loopback;
use crate::network::dialled::{Destination, Destinations};
use crate::network::socket_for;
use crate::os::sys;

const OWN_NAMESPACE: &str = "/proc/thread-self/ns/net";

pub(super) struct Detour {
    near: File,
    far: File,
    families: Vec<Family>,
    scratch: PathBuf,
}

/// The far side's listeners of one address family.
struct Ports {
    detour: Arc<Detour>,
    family: Family,
    engine: Arc<Engine>,
    destinations: Arc<Destinations>,
    admitted: Arc<Admitted<Destination>>,
    first_packets: Arc<FirstPackets>,
    routes: Routes,
    open: Mutex<HashSet<u16>>,
}

/// A socket whose connections stay in the sandbox.
pub(super) fn direct_socket(target: SocketAddr) -> io::Result<TcpSocket> {
    let socket = socket_for(target)?;
    SockRef::from(&socket).set_mark(MARK).map(|()| socket)
}

/// Keeps the kernel from choosing the port of an outside server for one of the command's, which would then hide it.
pub(super) fn reserve_ports(ports: &BTreeSet<u16>) {
    let list: Vec<_> = ports.iter().map(u16::to_string).collect();
    // It fails only for a list of thousands, and a clash is unlikely in any case.
    let _ = fs::write("/proc/sys/net/ipv4/ip_local_reserved_ports", list.join(","));
}

fn enter(namespace: &File) -> io::Result<()> {
    Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?)
}

impl Detour {
    /// For the init process, once the sandbox's own network is up.
    pub async fn build(scratch: &Path, mtu: Option<u16>) -> Result<Self> {
        let families = [Family::Ipv4].into_iter().chain(loopback::has_ipv6().then_some(Family::Ipv6));
        let (families, near) = (Vec::from_iter(families), File::open(OWN_NAMESPACE)?);
        let near_routes = Routes::open(&families)?;
        sys::unshare(UnshareFlags::NEWNET).context("cannot create a second network namespace")?;
        let (far, far_routes) = (File::open(OWN_NAMESPACE)?, Routes::open(&families)?);
        far_routes.link_to(&near).await?;
        far_routes.set_up_far().await?;
        enter(&near)?;
        near_routes.set_up_near().await?;
        near_routes.limit_packets(mtu).await?;
        Ok(Self { near, far, families, scratch: scratch.to_owned() })
    }

    fn in_far<T>(&self, make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        enter(&self.far)?;
        let made = make();
        enter(&self.near).and(made)
    }

    /// On the fleet's thread.
    pub fn listen(self: &Arc<Self>, engine: &Arc<Engine>, destinations: &Arc<Destinations>) -> Result<()> {
        for &family in &self.families {
            let ports = Ports::start(self, family, engine, destinations);
            ports.context("cannot open the SYN filter's raw sockets")?;
        }
        unfaulted::watch(engine, &self.families, self.scratch.clone()).context("cannot watch for datagrams")
    }
}

impl Ports {
    fn start(
        detour: &Arc<Detour>,
        family: Family,
        engine: &Arc<Engine>,
        destinations: &Arc<Destinations>,
    ) -> io::Result<()> {
        if family == Family::Ipv6 {
            tokio::spawn(deliver_ipv6_loopback()?);
            tokio::spawn(detour.in_far(deliver_ipv6_loopback)?);
        }
        let replies = syn_filter::raw_socket(family)?;
        let filter = detour.in_far(|| Anywhere::open(engine, family, replies))?;
        let ports = Arc::new(Self {
            detour: Arc::clone(detour),
            family,
            engine: Arc::clone(engine),
            destinations: Arc::clone(destinations),
            admitted: filter.admitted(),
            first_packets: filter.first_packets(),
            routes: detour.in_far(|| Routes::open(&[family]))?,
            open: Mutex::default(),
        });
        tokio::spawn(filter.run(move |target| {
            let ports = Arc::clone(&ports);
            async move {
                let destination = ports.destinations.admit(target).await?;
                let opened = ports.open(target.port()).await;
                opened.map_err(|error| ports.destinations.fail(target, &format!("{error:#}")))?;
                Ok((destination.host.clone(), destination.via, destination))
            }
        }));
        Ok(())
    }

    async fn open(self: &Arc<Self>, port: u16) -> Result<()> {
        let mut open = self.open.lock().await;
        if open.contains(&port) {
            return Ok(());
        }
        let any: IpAddr = match self.family {
            Family::Ipv4 => Ipv4Addr::UNSPECIFIED.into(),
            Family::Ipv6 => Ipv6Addr::UNSPECIFIED.into(),
        };
        let listener = self.detour.in_far(|| listen::bind_guarded((any, port).into()))?;
        if self.engine.limits_packets() {
            self.first_packets.add(&listener)?;
        }
        self.routes.answer_from(port).await?;
        tokio::spawn(Arc::clone(self).accept(listener));
        open.insert(port);
        Ok(())
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        loop {
            let (stream, client) = listen::accept_from(&listener, &self.engine).await;
            match stream.local_addr().ok().and_then(|target| self.admitted.take(client, target)) {
                Some(destination) => self.destinations.serve(destination, stream),
                None => drop(stream.set_zero_linger()),
            }
        }
    }
}
