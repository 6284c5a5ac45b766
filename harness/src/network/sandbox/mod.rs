//! Private user, process, network and mount namespaces, made without root. They keep clients' traffic in and
//! their processes accounted for. They are no security boundary: clients still see the user's files.

mod broker;
pub mod capture;
mod detour;
pub mod kernel;
mod listeners;
mod loopback;
pub mod machines;
mod mounts;
mod pids;
mod remedy;
mod user;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, Result};
use flakeline_faults::address::Via;
use flakeline_faults::engine::Host;
use flakeline_faults::syn_filter::{has_listener, listening_ports};
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::capabilities::Capabilities;
use flakeline_scenarios::plan::hosts::Dialled;
use rustix::process::{Signal, getegid, geteuid, set_parent_process_death_signal};
use rustix::thread::UnshareFlags;
use tokio::net::TcpSocket;

use self::broker::Broker;
use self::detour::Detour;
use self::pids::Pids;
pub use self::pids::can_separate_pids;
pub use self::remedy::remedy;
pub use self::user::user_name;
use super::lookups::Lookups;
use super::{Listening, Network, check_canary};
use crate::os::sys;

/// In the scratch folder. In the sandbox it is also the system-wide configuration, so a plain `ssh` finds it.
pub const SSH_CONFIG: &str = "ssh/config";

/// The same for Kerberos.
pub const KRB5_CONFIG: &str = "krb5.conf";

/// It has no dot, or resolvers would take the rest for a search domain.
const HOSTNAME: &str = "flakeline";

/// For real servers, below the ephemeral range.
const FIRST_SERVER_PORT: u16 = 20_001;

#[derive(Default)]
pub(super) struct Sandbox {
    /// The two ends of the way to the machine's network. Each process keeps only its own.
    desk: Option<OwnedFd>,
    broker: Option<Broker>,
    pids: Option<Pids>,
    /// Set if the hosts are whatever the client dials.
    detour: Option<Arc<Detour>>,
    /// Set if, besides, it may look names up outside.
    lookups: Option<Lookups>,
}

impl Network for Sandbox {
    fn capabilities(&self) -> &'static Capabilities {
        &Capabilities {
            name: "the sandbox",
            packets: true,
            silences: true,
            own_addresses: true,
            sees_attempts: true,
            private_system: true,
            any_destination: true,
            preloads: false,
        }
    }

    /// Gives this process the rights to make the other namespaces, and makes its next child process 1 of a new one.
    fn prepare(&mut self) -> Result<()> {
        let (user, group) = (geteuid().as_raw(), getegid().as_raw());
        sys::unshare(UnshareFlags::NEWUSER).context("cannot create a user namespace")?;
        let map = |id: u32| format!("{} {id} 1", user::inside(id));
        for (file, text) in
            [("setgroups", "deny".to_owned()), ("uid_map", map(user)), ("gid_map", map(group))]
        {
            fs::write(Path::new("/proc/self").join(file), text)
                .context("cannot map the user into a user namespace")?;
        }
        sys::unshare(UnshareFlags::NEWPID).context("cannot create a PID namespace")?;
        (self.desk, self.broker) = Some(broker::pair()?).unzip();
        Ok(())
    }

    fn supervise(mut self: Box<Self>) {
        self.broker = None;
        self.desk.iter().for_each(broker::serve);
    }

    /// When process 1 ends, the kernel ends all the others.
    fn enter(&mut self, plan: &Plan, scratch: &Path) -> Result<()> {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        (self.desk, self.pids) = (None, Some(Pids::claim()));
        let taken = plan.dialled().map(|_| listening_ports().unwrap_or_default());
        if plan.dialled().is_some_and(Dialled::allows_names) {
            self.lookups = Some(Lookups::start().context("cannot start a process for look-ups")?);
        }
        for (flag, name) in
            [(UnshareFlags::NEWNET, "network"), (UnshareFlags::NEWNS, "mount"), (UnshareFlags::NEWUTS, "UTS")]
        {
            sys::unshare(flag).with_context(|| format!("cannot create a {name} namespace"))?;
        }
        if plan.dialled().is_none() {
            rustix::system::sethostname(HOSTNAME.as_bytes()).context("cannot set the sandbox's host name")?;
        }
        mounts::set_up(plan, scratch)?;
        self.maintain();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        runtime.block_on(loopback::set_up(plan))?;
        if let Some(taken) = taken {
            detour::reserve_ports(&taken);
            self.detour = Some(Arc::new(runtime.block_on(Detour::build(scratch, plan.link_mtu()))?));
        }
        Ok(())
    }

    fn maintain(&self) {
        self.pids.iter().for_each(Pids::keep_within);
    }

    fn listen(&self, plan: &Plan, listening: Listening) -> Result<Vec<&'static str>> {
        let opened = match self.detour.as_ref().zip(listening.dialled.as_ref()) {
            Some((detour, destinations)) => (detour.listen(&listening.engine, destinations))
                .and_then(|()| listeners::open_dns(plan, &listening)),
            None => listeners::open(plan, Arc::new(listening)),
        };
        opened.map(|()| Vec::new())
    }

    fn verify(&self) -> Result<()> {
        check_canary("the sandbox's")
    }

    fn address(&self, host: &Host, via: Via) -> SocketAddr {
        host.address(via)
    }

    fn server_address(&self, plan: &Plan, nth: usize) -> io::Result<SocketAddr> {
        let mut free =
            (FIRST_SERVER_PORT..=u16::MAX).filter(|port| plan.groups.iter().all(|group| group.port != *port));
        Ok((Ipv4Addr::LOCALHOST, free.nth(nth).ok_or(io::ErrorKind::AddrNotAvailable)?).into())
    }

    fn outside_socket(&self, server: SocketAddr) -> io::Result<TcpSocket> {
        self.broker.as_ref().ok_or(io::ErrorKind::NotConnected)?.socket_for(server)
    }

    fn outside_addresses(&self, name: &str) -> Vec<IpAddr> {
        self.lookups.as_ref().and_then(|lookups| lookups.ask(name).ok()).unwrap_or_default()
    }

    /// A listener on every address of the sandbox stands only for those that the machine has.
    fn own_server(&self, target: SocketAddr) -> io::Result<Option<TcpSocket>> {
        let is_here = || {
            let unused = self.outside_socket(target)?;
            io::Result::Ok(unused.bind((target.ip(), 0).into()).is_ok())
        };
        let is_own = has_listener(target)? && (target.ip().is_loopback() || is_here()?);
        is_own.then(|| detour::direct_socket(target)).transpose()
    }
}
