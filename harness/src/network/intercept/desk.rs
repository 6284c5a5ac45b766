//! Answers the library's questions, on the fleet's thread.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use flakeline_faults::engine::{Answer, Event};
use flakeline_faults::switchboard::{Order, Switchboard};
use flakeline_scenarios::plan::Plan;
use parking_lot::Mutex;
use rustix::process::geteuid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::bypass::{Bypass, Inspector, Starter};
use super::wire::{self, NOTED, Question};
use crate::network::Listening;

const LONGEST_QUESTION: u64 = 64 << 10;
const MOST_UNFAULTED: usize = 4;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

/// Where the run's own processes have listened.
pub(super) type OwnPorts = Arc<Mutex<HashSet<u16>>>;

pub(super) struct Desk {
    fleet: Listening,
    switchboard: Arc<Switchboard>,
    inspector: Mutex<Inspector>,
    own_ports: OwnPorts,
    /// What has been reported as beyond the faults' reach.
    unfaulted: Mutex<HashSet<String>>,
    /// A port of the machine's may be a tunnel to one of the user's real hosts.
    shuns_machine: bool,
}

impl Desk {
    /// The socket has the scratch folder's name.
    pub fn open(plan: &Plan, fleet: Listening, own_ports: OwnPorts, scratch: &Path) -> io::Result<()> {
        let name = net::SocketAddr::from_abstract_name(scratch.file_name().unwrap_or_default().as_bytes())?;
        let listener = net::UnixListener::bind_addr(&name)?;
        listener.set_nonblocking(true)?;
        let is_guarded = fleet.engine.guards_connects() || fleet.rules_may_change;
        let this = Self {
            switchboard: Switchboard::open(Arc::clone(&fleet.engine), is_guarded)?,
            fleet,
            inspector: Mutex::default(),
            own_ports,
            unfaulted: Mutex::default(),
            shuns_machine: plan.inventories().next().is_some(),
        };
        tokio::spawn(Arc::new(this).attend(UnixListener::from_std(listener)?));
        Ok(())
    }

    async fn attend(self: Arc<Self>, listener: UnixListener) {
        loop {
            match listener.accept().await {
                // An error there means that the client has gone.
                Ok((line, _)) => drop(tokio::spawn(Arc::clone(&self).converse(line))),
                Err(error) => {
                    self.trouble(&format!("cannot accept a client's call: {error}"));
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    async fn converse(self: Arc<Self>, mut line: UnixStream) -> io::Result<()> {
        // Anybody can reach an abstract socket. Only root's children can have become other users.
        let caller = line.peer_cred()?;
        if !geteuid().is_root() && ![0, geteuid().as_raw()].contains(&caller.uid()) {
            return Ok(());
        }
        let mut bytes = Vec::with_capacity(512);
        (&mut line).take(LONGEST_QUESTION).read_to_end(&mut bytes).await?;
        let answer = match Question::read(&bytes).ok_or(io::ErrorKind::InvalidData)? {
            Question::Connect(target) => {
                let tell =
                    |error: &io::Error| self.trouble(&format!("cannot take a connection attempt: {error}"));
                wire::order(self.connect(target).await.inspect_err(tell)?)
            }
            Question::Held { to, from } => {
                self.switchboard.dialled(from, to);
                NOTED.into()
            }
            Question::Refused(target) => {
                if !self.is_server(target) {
                    self.fleet.engine.report(Event::StrayConnection { target });
                }
                NOTED.into()
            }
            Question::Listen(address) => {
                self.own_ports.lock().insert(address.port());
                NOTED.into()
            }
            Question::Peer(dialled) => wire::endpoint(self.switchboard.target_of(dialled).unwrap_or(dialled)),
            Question::Unfaulted { socket } => {
                let what = socket.map_or("over UDP, which gets only to loopback".to_owned(), |path| {
                    format!("over the Unix socket {path}")
                });
                let mut unfaulted = self.unfaulted.lock();
                if unfaulted.len() < MOST_UNFAULTED && unfaulted.insert(what.clone()) {
                    self.fleet.engine.report(Event::Unfaulted { what: &what });
                }
                NOTED.into()
            }
            Question::Exec { program, can_read_library, offline } => {
                let starter = Starter { user: caller.uid(), group: caller.gid(), can_read_library, offline };
                let bypass = self.inspector.lock().inspect(&program, &starter);
                bypass.iter().map(Bypass::to_string).for_each(|what| self.trouble(&what));
                vec![bypass.is_none().into()]
            }
        };
        line.write_all(&answer).await
    }

    /// Nothing for an attempt that is none of the fleet's business.
    async fn connect(&self, mut target: SocketAddr) -> io::Result<Option<Order>> {
        if target.ip() == Ipv4Addr::UNSPECIFIED {
            target.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        if let Some(destinations) = self.fleet.dialled.clone() {
            return Ok(Some(match destinations.admit(target).await {
                Ok(destination) => {
                    let (host, via) = (destination.host.clone(), destination.via);
                    let serve = Box::new(move |stream| destinations.serve(destination, stream));
                    self.switchboard.attempt(target, host, via, serve)?
                }
                Err(answer) => self.switchboard.failure(answer),
            }));
        }
        if let Some((host, via)) = self.fleet.engine.locate(target) {
            let (serve, served) = (Arc::clone(&self.fleet.serve), host.clone());
            let serve = Box::new(move |stream| serve(served, via, stream));
            return self.switchboard.attempt(target, host, via, serve).map(Some);
        }
        let is_own = || self.is_server(target) || self.own_ports.lock().contains(&target.port());
        if is_this_machine(target.ip()) && (!self.shuns_machine || is_own()) {
            return Ok(None);
        }
        self.fleet.engine.report(Event::StrayConnection { target });
        Ok(Some(self.switchboard.failure(Answer::Refuse)))
    }

    fn is_server(&self, target: SocketAddr) -> bool {
        self.fleet.servers.iter().any(|server| server.port() == target.port())
    }

    fn trouble(&self, what: &str) {
        self.fleet.engine.report(Event::Trouble { what });
    }
}

/// The rest of 127/8 is the hosts'. A port that one of them lacks must not lead to the machine's own server.
fn is_this_machine(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(v4) => matches!(v4.octets(), [127, 0, ..]),
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unspecified(),
    }
}
