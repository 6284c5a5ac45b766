//! The hosts: where they listen, and what answers behind the relay.

mod duplicates;
mod http;
pub mod ledger;
mod listeners;
pub mod real;
pub mod ssh;
pub mod tls;
mod winrm;
mod work;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use flakeline_faults::address::Via;
use flakeline_faults::engine::{BackendPin, Engine, Event, Host};
use flakeline_faults::listen::Port;
use flakeline_faults::relay::{Framing, Link, Peer, relay};
use flakeline_scenarios::plan::hosts::Server;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

pub use self::http::content;
use self::ledger::Ledger;
use self::tls::Authority;
use crate::cell::Setting;

/// Between the relay and a simulated host, in place of a socket's buffers.
const PIPE_SIZE: usize = 128 << 10;

/// How long the end of a run waits for requests that a fault is holding up.
const LONGEST_SETTLING: Duration = Duration::from_secs(30);

pub struct Fleet {
    pub setting: &'static Setting,
    pub engine: Arc<Engine>,
    pub ledger: Ledger,
    /// Made if any host speaks TLS.
    pub authority: Option<Authority>,
    /// Made if the run uses SSH.
    pub ssh: Option<ssh::Service>,
    /// By host, if any speaks WinRM.
    shells: Vec<winrm::Shells>,
    /// Each host's group.
    groups: Vec<usize>,
    /// Where each group's real server listens.
    backends: Vec<Option<SocketAddr>>,
    /// Set in portable mode.
    pub portable: OnceLock<Portable>,
    runtime: Handle,
}

pub struct Portable {
    ports: Vec<u16>,
    pub dns: SocketAddr,
    /// Refuses every connection.
    pub shut: Port,
}

impl Fleet {
    /// Spawns the fleet's tasks on the current runtime.
    pub fn start(setting: &'static Setting) -> Result<Arc<Self>> {
        let plan = &setting.plan;
        let specs = plan.hosts().map(|(name, group)| group.spec(name)).collect();
        let engine = Engine::new(setting.job.seed, plan.rules.clone(), specs, plan.keying(), |at, event| {
            if let (Some(capture), &Event::Fired { rule, host, host_index, op }) =
                (setting.capture.get(), &event)
            {
                let during = op.map(|op| format!(", operation {op}")).unwrap_or_default();
                capture.comment(host_index, host, format!("flakeline: fault `{rule}` on {host}{during}"));
            }
            setting.recorder.observe(at, event);
        });
        if let Some(focus) = &setting.job.focus {
            let pin = |(rule, host, opportunity): &(String, String, u64)| {
                let rule = plan.rules.iter().position(|other| other.name == *rule)?;
                Some(BackendPin {
                    host: engine.host_named(host)?.index(),
                    rule,
                    op: *focus.ops.last()?,
                    opportunity: *opportunity,
                })
            };
            engine.pin_backends(focus.on_backends.iter().filter_map(pin).collect());
        }
        let hosts = engine.hosts().len();
        let serves = |kind: &str| plan.groups.iter().any(|group| group.server.kind() == kind);
        let fleet = Arc::new(Self {
            setting,
            ledger: Ledger::new(setting, hosts),
            authority: serves("https").then(|| Authority::new(hosts, !setting.is_sandboxed())).transpose()?,
            groups: plan
                .groups
                .iter()
                .enumerate()
                .flat_map(|(position, group)| vec![position; group.names.len()])
                .collect(),
            backends: real::addresses(setting)?,
            ssh: plan.uses_ssh().then(|| ssh::Service::new(hosts)).transpose()?,
            shells: (0..if serves("winrm") { hosts } else { 0 }).map(|_| Default::default()).collect(),
            portable: OnceLock::new(),
            runtime: Handle::current(),
            engine,
        });
        if setting.is_sandboxed() {
            listeners::sandboxed(&fleet)?
        } else {
            listeners::portable(&fleet)?
        }
        tokio::spawn(Arc::clone(&fleet.engine).keep_time());
        Ok(fleet)
    }

    pub fn group(&self, host: usize) -> usize {
        self.groups[host]
    }

    pub fn server(&self, host: usize) -> &'static Server {
        &self.setting.plan.groups[self.groups[host]].server
    }

    /// The name that an outside client is given for the host. In portable mode names do not resolve.
    pub fn dial_name(&self, host: usize) -> &'static str {
        if self.setting.is_sandboxed() { self.name(host) } else { "127.0.0.1" }
    }

    pub fn name(&self, host: usize) -> &'static str {
        let group = self.groups[host];
        &self.setting.plan.groups[group].names[host - self.groups.partition_point(|&other| other < group)]
    }

    pub fn port(&self, host: usize) -> u16 {
        self.portable
            .get()
            .map_or(self.setting.plan.groups[self.groups[host]].port, |portable| portable.ports[host])
    }

    /// The host's first address.
    pub fn address(&self, host: usize) -> IpAddr {
        let family = self.setting.plan.groups[self.groups[host]].addresses[0];
        if self.setting.is_sandboxed() {
            Via { family, ..Via::FIRST_IPV4 }.of_host(host)
        } else {
            Ipv4Addr::LOCALHOST.into()
        }
    }

    /// Lets the last packets of the load arrive and be recorded.
    pub async fn settle(&self) {
        // On the fleet's own thread, so that it cannot still be behind.
        let _ = self.runtime.spawn(async { sleep(Duration::from_millis(5)).await }).await;
    }

    /// Waits for the requests that are still on their way, since a host executes them though their client has gone.
    pub async fn finish_work(&self) {
        let deadline = Instant::now() + LONGEST_SETTLING;
        self.settle().await;
        while self.engine.held_requests() > 0 {
            if Instant::now() > deadline {
                return self.setting.recorder.notice(
                    "Some requests were still held up 30 s after the load had ended, so the ledger lacks their execution.",
                );
            }
            self.settle().await;
        }
    }

    fn serve(self: &Arc<Self>, host: Host, via: Via, stream: TcpStream) {
        let fleet = Arc::clone(self);
        let client = Peer::Tcp(stream);
        match self.server(host.index()) {
            Server::Echo => self.simulate(host, via, client, Framing::Turns, |_, stream| echo(stream)),
            Server::Http(http) => self.simulate(host, via, client, Framing::Announced, |link, stream| {
                http::serve(fleet, http, link, stream)
            }),
            Server::Ssh(ssh) => self.simulate(host, via, client, Framing::Announced, |link, stream| {
                ssh::serve(fleet, ssh, link, stream)
            }),
            Server::Winrm(winrm) => self.simulate(host, via, client, Framing::Announced, |link, stream| {
                winrm::serve(fleet, winrm, link, stream)
            }),
            Server::Upstream(_) | Server::Command(_) | Server::Container(_) => {
                let index = host.index();
                tokio::spawn(relay(host, via, client, Framing::Turns, move |_| {
                    Box::pin(async move { real::dial(&fleet, index).await })
                }));
            }
        }
    }

    /// A host's errors are its client's doing, and end only that connection.
    fn simulate<F>(
        &self,
        host: Host,
        via: Via,
        client: Peer,
        framing: Framing,
        serve: impl FnOnce(Link, DuplexStream) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        tokio::spawn(relay(host, via, client, framing, |link| {
            let (near, far) = tokio::io::duplex(PIPE_SIZE);
            let served = Box::pin(serve(link, far));
            tokio::spawn(async {
                served.await.inspect_err(|error| tracing::debug!("a host's connection ended: {error:#}"))
            });
            std::future::ready(Ok(Peer::Memory(near)))
        }));
    }
}

async fn echo(stream: DuplexStream) -> Result<()> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    tokio::io::copy(&mut reader, &mut writer).await?;
    Ok(writer.shutdown().await?)
}
