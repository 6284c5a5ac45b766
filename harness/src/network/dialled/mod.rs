//! Makes a host of each destination that a command dials, or calls it a stray. It serves any mode that has the
//! capability `any_destination`.

mod naming;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use flakeline_faults::address::{Family, MAX_HOSTS, Via};
use flakeline_faults::destination::{LOCALHOST, Owner};
use flakeline_faults::dns::RealNames;
use flakeline_faults::engine::{Answer, Engine, Event, Host, HostSpec};
use flakeline_faults::rule::Rule;
use flakeline_scenarios::plan::hosts::Dialled;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::net::{TcpSocket, TcpStream};

use self::naming::Naming;
use super::Network;

/// The host that takes the operations.
const ROOT: usize = 0;

type Serve = Box<dyn Fn(Destination, TcpStream) + Send + Sync>;

pub struct Destinations {
    settings: Dialled,
    engine: Arc<Engine>,
    network: Arc<dyn Network>,
    serve: Serve,
    naming: Mutex<Naming>,
    /// The names that each address is known to have, from `/etc/hosts` and from look-ups.
    names: Mutex<HashMap<IpAddr, Vec<String>>>,
    /// Each allowed name keeps the addresses that it had at first.
    addresses: Mutex<HashMap<String, Vec<IpAddr>>>,
}

/// A server that is there for one connection attempt.
pub struct Destination {
    pub host: Host,
    pub via: Via,
    pub upstream: Upstream,
    place: String,
    target: SocketAddr,
}

pub enum Upstream {
    /// Only connecting shows whether a server outside the run is there.
    Outside(TcpStream),
    /// The command's own server may expect exactly one connection, so it is dialled only when the client's is made.
    Own(TcpSocket, SocketAddr),
}

/// The host of a destination. Its name says all that the engine must know, so a replay can add it before it is dialled.
pub fn host_spec(name: &str) -> HostSpec {
    let port = naming::port_in(name).unwrap_or(0);
    HostSpec { is_backend: true, is_dialled: true, wildcard: Some(ROOT), ..HostSpec::new(name, port) }
}

impl Upstream {
    fn owner(&self) -> Owner {
        if matches!(self, Self::Own(..)) { Owner::Command } else { Owner::Outside }
    }

    pub async fn connect(self) -> io::Result<TcpStream> {
        let stream = match self {
            Self::Outside(stream) => stream,
            Self::Own(socket, target) => socket.connect(target).await?,
        };
        stream.set_nodelay(true).map(|()| stream)
    }
}

impl Destinations {
    /// `serve` relays a client's connection to its destination.
    pub fn new(
        settings: &Dialled,
        rules: &[Rule],
        engine: Arc<Engine>,
        network: Arc<dyn Network>,
        serve: Serve,
    ) -> Arc<Self> {
        let listed = std::fs::read("/etc/hosts").unwrap_or_default();
        Arc::new(Self {
            settings: settings.clone(),
            engine,
            network,
            serve,
            naming: Mutex::new(Naming::new(rules)),
            names: Mutex::new(naming::listed_in(&String::from_utf8_lossy(&listed))),
            addresses: Mutex::default(),
        })
    }

    /// Finds the server at `target`. If there is none, or it is a stray, that has been reported, and the error says
    /// how to turn the client away. No rule is drawn here, so polling a closed port moves no fault.
    pub async fn admit(&self, target: SocketAddr) -> Result<Destination, Answer> {
        let target = SocketAddr::new(target.ip().to_canonical(), target.port());
        let own = self.network.own_server(target).map_err(|error| self.fail(target, &error))?;
        let unnamed = || naming::machine(target.ip());
        let Some(machine) = self.allowed(target).or_else(|| own.is_some().then(unnamed)) else {
            self.engine.report(Event::StrayConnection { target });
            return Err(Answer::Refuse);
        };
        let place = format!("{machine}:{}", target.port());
        let upstream = match own {
            Some(socket) => Upstream::Own(socket, target),
            None => Upstream::Outside(self.dial(&place, target).await?),
        };
        let name = self.naming.lock().host(&machine, target, upstream.owner());
        let host = self.add_host(host_spec(&name)).ok_or(Answer::Refuse)?;
        let via = Via { family: Family::of(target.ip()), ..Via::FIRST_IPV4 };
        Ok(Destination { host, via, upstream, place, target })
    }

    /// Relays a connection that the rules have let through.
    pub fn serve(&self, destination: Destination, client: TcpStream) {
        let Destination { host, upstream, place, target, .. } = &destination;
        let server = Some((host.spec().name.as_str(), upstream.owner()));
        self.engine.report(Event::Dialled { place, target: *target, server });
        (self.serve)(destination, client);
    }

    /// Reports that the harness cannot do its part for `target`.
    pub fn fail(&self, target: SocketAddr, error: &dyn std::fmt::Display) -> Answer {
        self.engine
            .report(Event::Trouble { what: &format!("cannot relay a connection to {target}: {error}") });
        Answer::Refuse
    }

    /// The machine's name, if traffic may go to `target`.
    fn allowed(&self, target: SocketAddr) -> Option<String> {
        if target.ip().is_loopback() {
            return Some(naming::machine(target.ip()));
        }
        let names = self.names.lock();
        let mut known = names.get(&target.ip()).into_iter().flatten();
        let name = known.find(|name| self.settings.allows_name(name, target.port())).cloned();
        name.or_else(|| self.settings.allows_address(target).then(|| naming::machine(target.ip())))
    }

    async fn dial(&self, place: &str, target: SocketAddr) -> Result<TcpStream, Answer> {
        let socket = self.network.outside_socket(target).map_err(|error| self.fail(target, &error))?;
        let answer = match socket.connect(target).await {
            Ok(stream) => return Ok(stream),
            Err(error) => match error.kind() {
                ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset => Answer::Refuse,
                // A machine with IPv6 turned off has no source address for it.
                ErrorKind::AddrNotAvailable if target.is_ipv6() => Answer::Refuse,
                ErrorKind::AddrNotAvailable | ErrorKind::OutOfMemory => return Err(self.fail(target, &error)),
                _ => Answer::Unreachable,
            },
        };
        self.engine.report(Event::Dialled { place, target, server: None });
        Err(answer)
    }

    fn add_host(&self, spec: HostSpec) -> Option<Host> {
        let host = self.engine.add_host(spec);
        if host.is_none() {
            let what = format!("the command dials more than {MAX_HOSTS} destinations");
            self.engine.report(Event::Trouble { what: &what });
        }
        host
    }

    async fn find_addresses(&self, name: &str) -> Option<Vec<IpAddr>> {
        // RFC 6761, section 6.3.
        if name.rsplit('.').next() == Some(LOCALHOST) {
            return Some(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
        }
        if !self.settings.allows_lookup(name) {
            return None;
        }
        let (network, name) = (Arc::clone(&self.network), name.to_owned());
        Some(tokio::task::spawn_blocking(move || network.outside_addresses(&name)).await.unwrap_or_default())
    }
}

impl RealNames for Destinations {
    fn look_up<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Option<Vec<IpAddr>>> {
        Box::pin(async move {
            let known = self.addresses.lock().get(name).cloned();
            if known.is_some() {
                return known;
            }
            let addresses = self.find_addresses(name).await?;
            if !addresses.is_empty() {
                let families = addresses.iter().copied().map(Family::of).collect();
                self.add_host(HostSpec { addresses: families, ..host_spec(name) })?;
                let mut names = self.names.lock();
                addresses.iter().for_each(|&address| names.entry(address).or_default().push(name.to_owned()));
                self.addresses.lock().insert(name.to_owned(), addresses.clone());
            }
            Some(addresses)
        })
    }
}
