//! Private user, process, network and mount namespaces, made without root. They keep clients' traffic in and
//! their processes accounted for. They are no security boundary: clients still see the user's files.

mod broker;
pub mod capture;
pub mod kernel;
mod listeners;
mod loopback;
mod mounts;
mod pids;
mod remedy;
mod user;

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use flakeline_faults::address::Via;
use flakeline_faults::dns::{CANARY, CANARY_ADDRESS};
use flakeline_faults::engine::Host;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::capabilities::Capabilities;
use rustix::process::{Signal, getegid, geteuid, set_parent_process_death_signal};
use rustix::thread::UnshareFlags;
use tokio::net::TcpSocket;

use self::broker::Broker;
use self::pids::Pids;
pub use self::pids::can_separate_pids;
pub use self::remedy::remedy;
pub use self::user::user_name;
use super::{Listening, Network};
use crate::os::sys;

/// In the scratch folder. In the sandbox it is also the system-wide configuration, so a plain `ssh` finds it.
pub const SSH_CONFIG: &str = "ssh/config";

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
}

impl Network for Sandbox {
    fn capabilities(&self) -> &'static Capabilities {
        &Capabilities {
            name: "the sandbox",
            packets: true,
            own_addresses: true,
            sees_attempts: true,
            private_system: true,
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
        for (flag, name) in
            [(UnshareFlags::NEWNET, "network"), (UnshareFlags::NEWNS, "mount"), (UnshareFlags::NEWUTS, "UTS")]
        {
            sys::unshare(flag).with_context(|| format!("cannot create a {name} namespace"))?;
        }
        rustix::system::sethostname(HOSTNAME.as_bytes()).context("cannot set the sandbox's host name")?;
        mounts::set_up(plan, scratch)?;
        self.maintain();
        tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(loopback::set_up(plan))
    }

    fn maintain(&self) {
        self.pids.iter().for_each(Pids::keep_within);
    }

    fn listen(&self, plan: &Plan, listening: Listening) -> Result<Vec<&'static str>> {
        listeners::open(plan, Arc::new(listening)).map(|()| Vec::new())
    }

    /// Asks the C library, as a client would, for a name that only the fleet's DNS server knows.
    fn verify(&self) -> Result<()> {
        let found = (format!("{CANARY}."), 0)
            .to_socket_addrs()
            .map(|found| found.map(|address| address.ip()).collect::<Vec<_>>());
        let is_ours = found.as_ref().is_ok_and(|found| found.contains(&IpAddr::V4(CANARY_ADDRESS)));
        ensure!(is_ours, "look-ups bypass the sandbox's DNS server: the canary {CANARY} gave {found:?}");
        Ok(())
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
}
