//! The hosts, and what answers for them behind the relay.

mod dialled;
mod front;
mod hosts;
mod http;
pub mod kdc;
mod modules;
mod proxy;
mod real;
mod service;
pub mod ssh;
pub mod tls;
pub mod winrm;
mod work;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use flakeline_faults::engine::{Engine, Event, Host};
use flakeline_faults::relay::{Peer, relay};
use flakeline_faults::threads::Threads;
use flakeline_reports::text::some_of;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::hosts::{Front, Server};

use self::front::Fronted;
pub use self::hosts::Hosts;
pub use self::http::content;
use self::kdc::Kdc;
use self::real::RealServer;
use self::service::{Echo, Service};
use self::tls::Authority;
use crate::job::Job;
use crate::network::dialled::Destinations;
use crate::network::{Listening, Network};
use crate::os::scratch::Scratch;
use crate::record::ledger::Ledger;

/// What the rest of a cell needs of a fleet that is up.
pub struct Fleet {
    pub hosts: Arc<Hosts>,
    /// Made if any host speaks TLS.
    pub authority: Option<Arc<Authority>>,
    /// Made if the run uses SSH.
    pub ssh_keys: Option<Arc<ssh::Keys>>,
    /// For each of [`Plan::servers`] that is real, where it listens or must.
    pub servers: Vec<Option<SocketAddr>>,
    /// For the report.
    pub remarks: Vec<&'static str>,
}

impl Fleet {
    /// Spawns the fleet's tasks on the current runtime, and its connections on `threads`.
    pub fn start(
        job: &Job,
        plan: &Arc<Plan>,
        network: &Arc<dyn Network>,
        engine: &Arc<Engine>,
        ledger: &Arc<Ledger>,
        scratch: Scratch,
        threads: Threads,
    ) -> Result<Self> {
        let hosts = Arc::new(Hosts::new(
            Arc::clone(plan),
            Arc::clone(network),
            Arc::clone(engine),
            job.targets(plan),
        ));
        let (mut authority, mut servers, mut services) = (None, Vec::new(), Vec::<Arc<dyn Service>>::new());
        let ssh_keys = plan.uses_ssh().then(ssh::Keys::new).transpose()?.map(Arc::new);
        for (number, server) in plan.servers().enumerate() {
            let (position, group) = (server.position, server.group);
            let (ledger, mut address) = (Arc::clone(ledger), None);
            if group.server.may_speak_tls() && authority.is_none() {
                authority = Some(Arc::new(Authority::new(Arc::clone(&hosts))?));
            }
            let tls = authority.clone().filter(|_| group.server.may_speak_tls());
            let endpoint = match &group.names[..] {
                [name] => format!("{name}:{}", group.port),
                names => format!("{}, port {}", some_of(names, 1), group.port),
            };
            services.push(match &group.server {
                Server::Echo => Arc::new(Echo),
                Server::Proxy => Arc::new(proxy::ProxyHost { network: Arc::clone(network) }),
                Server::Dialled(_) => continue,
                Server::Http(settings) => Arc::new(http::HttpHost::new(settings, ledger, tls, endpoint)?),
                Server::Ssh(settings) => {
                    Arc::new(ssh::SshHost::new(settings.clone(), ledger, ssh_keys.clone(), job.seed)?)
                }
                Server::Winrm(settings) => Arc::new(winrm::WinrmHost::new(settings.clone(), ledger, tls)),
                Server::Upstream(_) | Server::Command(_) | Server::Container(_) => {
                    let outside = job.outside.get(&position).copied();
                    let at =
                        *address.insert(outside.map_or_else(|| network.server_address(plan, number), Ok)?);
                    let server = Arc::new(RealServer::new(group, at, outside.map(|_| Arc::clone(network))));
                    match group.server.front() {
                        front if front == Front::default() => server,
                        front => Arc::new(Fronted { server, front, tls, ledger, endpoint }),
                    }
                }
            });
            servers.push(address);
        }
        let kdc = Kdc::new(plan, &**network, ledger, scratch)?;
        let real: Vec<_> =
            servers.iter().flatten().chain(kdc.iter().flat_map(|kdc| &kdc.addresses)).copied().collect();
        let directory = Arc::clone(&hosts);
        let serve = move |host: Host, via, stream| {
            let service: Arc<dyn Service> = match kdc.as_ref().filter(|kdc| kdc.is(&host)) {
                Some(kdc) => Arc::<Kdc>::clone(kdc),
                None => Arc::clone(&services[directory.server(host.index(), via)]),
            };
            match threads.gather(host.index(), stream) {
                Ok((seat, stream)) => drop(seat.runtime().spawn(relay(
                    host,
                    via,
                    Peer::Tcp(stream),
                    service.framing(),
                    |link| service.connect(link),
                ))),
                Err(error) => host.engine().report(Event::Trouble {
                    what: &format!("cannot move a connection to another thread: {error}"),
                }),
            }
        };
        let dialled = plan.dialled().map(|settings| {
            let ledger = Arc::clone(ledger);
            let serve = Box::new(move |destination, client| dialled::serve(&ledger, destination, client));
            Destinations::new(settings, &plan.rules, Arc::clone(engine), Arc::clone(network), serve)
        });
        let api = job.session.as_ref().map(|session| (std::net::Ipv4Addr::LOCALHOST, session.port).into());
        let listening = Listening {
            engine: Arc::clone(engine),
            serve: Arc::new(serve),
            servers: real.into_iter().chain(api).collect(),
            rules_may_change: job.session.is_some(),
            dialled,
        };
        let remarks = network.listen(plan, listening)?;
        tokio::spawn(Arc::clone(engine).keep_time());
        Ok(Self { hosts, authority, ssh_keys, servers, remarks })
    }
}
