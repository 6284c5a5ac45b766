//! What answers on a group's hosts: a simulated protocol or a real server.

use super::dialled::Dialled;
use super::http::{GRPC, HTTP, HTTPS, Http};
use super::real::{self, Container, Front, Process, Upstream};
use super::script::Script;
use super::ssh::{SSH, Ssh};
use super::winrm::{self, WINRM, Winrm};
use crate::keys::form::{self, variant};
use crate::keys::{self, Keys};
use crate::plan::Command;
use crate::syntax::diagnostic::Result;
use crate::syntax::read::Table;
use crate::syntax::variants::SERVER_KINDS;

/// The choices of `serve`.
const PROTOCOLS: [&Protocol; 7] = [&ECHO, &HTTP, &HTTPS, &GRPC, &PROXY, &SSH, &WINRM];

pub const ECHO: Protocol = Protocol { name: "echo", port: 7, actions: &[], blank: || Server::Echo };
const PROXY: Protocol = Protocol { name: "proxy", port: 3128, actions: &[], blank: || Server::Proxy };

/// A protocol that Flakeline simulates.
#[derive(Debug)]
pub struct Protocol {
    pub name: &'static str,
    /// Unless the scenario gives another.
    pub port: u16,
    /// What a rule's `action` can name.
    pub actions: &'static [&'static str],
    /// Its server, before the keys are read into it.
    pub(super) blank: fn() -> Server,
}

impl PartialEq for Protocol {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

#[derive(Clone, Debug, Default)]
pub enum Server {
    #[default]
    Echo,
    Http(Http),
    /// A forward proxy to the rest of the fleet.
    Proxy,
    Ssh(Ssh),
    Winrm(Winrm),
    Upstream(Upstream),
    Command(Process),
    Container(Container),
    Dialled(Dialled),
}

impl Server {
    /// What it simulates, or else the key that names such a real server.
    fn identity(&self) -> std::result::Result<&'static Protocol, &'static str> {
        match self {
            Self::Echo => Ok(&ECHO),
            Self::Proxy => Ok(&PROXY),
            Self::Http(http) if http.is_grpc => Ok(&GRPC),
            Self::Http(http) => Ok(if http.is_tls { &HTTPS } else { &HTTP }),
            Self::Ssh(_) => Ok(&SSH),
            Self::Winrm(_) => Ok(&WINRM),
            Self::Upstream(_) => Err("upstream"),
            Self::Command(_) => Err("command"),
            Self::Container(_) => Err("container"),
            Self::Dialled(_) => Err("dialled"),
        }
    }

    /// Unset for a real server.
    pub fn protocol(&self) -> Option<&'static Protocol> {
        self.identity().ok()
    }

    /// As a scenario names it.
    pub fn kind(&self) -> &'static str {
        self.identity().map_or_else(|key| key, |protocol| protocol.name)
    }

    pub fn is_simulated(&self) -> bool {
        self.protocol().is_some()
    }

    /// It does nothing for a simulated host.
    pub fn front(&self) -> Front {
        match self {
            Self::Upstream(Upstream { front, .. })
            | Self::Command(Process { front, .. })
            | Self::Container(Container { front, .. }) => *front,
            Self::Dialled(_) => Front { is_http: true, is_tls: false },
            _ => Front::default(),
        }
    }

    /// Whether it answers as [`HTTP`] does with no `routes`, so that a client can check each body.
    pub fn has_known_bodies(&self) -> bool {
        matches!(self, Self::Http(http) if http.routes.is_empty() && !http.is_grpc)
    }

    /// Over TLS or not.
    pub fn is_http(&self) -> bool {
        self.front().is_http || matches!(self, Self::Http(_))
    }

    pub fn is_tls(&self) -> bool {
        self.front().is_tls
            || matches!(self, Self::Http(http) if http.is_tls)
            || self.winrm().is_some_and(|winrm| winrm.is_tls)
    }

    /// An inventory's WinRM host speaks TLS to a client that does, since only the play knows its scheme.
    pub fn may_speak_tls(&self) -> bool {
        self.is_tls() || self.winrm().is_some_and(|winrm| winrm.admits_anyone)
    }

    pub fn offers_http2(&self) -> bool {
        matches!(self, Self::Http(http) if http.offers_http2)
    }

    pub fn is_proxy(&self) -> bool {
        matches!(self, Self::Proxy)
    }

    pub fn is_ssh(&self) -> bool {
        matches!(self, Self::Ssh(_))
    }

    pub fn winrm(&self) -> Option<&Winrm> {
        if let Self::Winrm(winrm) = self { Some(winrm) } else { None }
    }

    pub fn is_winrm(&self) -> bool {
        matches!(self, Self::Winrm(_))
    }

    pub fn actions(&self) -> &'static [&'static str] {
        self.protocol().or(self.is_http().then_some(&HTTP)).map_or(&[], |protocol| protocol.actions)
    }

    /// Of a host that takes commands.
    pub fn script(&self) -> Option<&Script> {
        match self {
            Self::Ssh(Ssh { script, .. }) | Self::Winrm(Winrm { script, .. }) => Some(script),
            Self::Echo
            | Self::Http(_)
            | Self::Proxy
            | Self::Upstream(_)
            | Self::Command(_)
            | Self::Container(_)
            | Self::Dialled(_) => None,
        }
    }

    /// The user, unless any will do, and the password.
    pub fn login(&self) -> (Option<&str>, &str) {
        match self {
            Self::Ssh(ssh) => (ssh.user.as_deref(), &ssh.password),
            Self::Winrm(winrm) => (Some(&winrm.user), &winrm.password),
            Self::Echo
            | Self::Http(_)
            | Self::Proxy
            | Self::Upstream(_)
            | Self::Command(_)
            | Self::Container(_)
            | Self::Dialled(_) => (None, ""),
        }
    }

    pub(super) fn usual_port(&self) -> Option<u16> {
        match self {
            _ if self.front() == (Front { is_http: true, is_tls: true }) => Some(HTTPS.port),
            Self::Command(process) if process.front.is_http => Some(HTTP.port),
            Self::Winrm(winrm) if winrm.is_tls => Some(winrm::TLS_PORT),
            Self::Upstream(upstream) => real::port_of(&upstream.address),
            Self::Container(container) => Some(container.port),
            _ => self.protocol().map(|protocol| protocol.port),
        }
    }

    pub(super) fn keys(&mut self, keys: &mut Keys<'_>) {
        keys.on_read(|table| {
            let help = "add serve = \"http\", or a real server with `upstream`, `command` or `container`";
            let nothing = || table.origin.problem("these hosts serve nothing").help(help);
            table.one_of(&SERVER_KINDS)?.map(drop).ok_or_else(nothing)
        });
        let protocols = form::choice(PROTOCOLS.map(|protocol| (protocol.name, protocol)));
        keys.alternative(
            "serve",
            "A simulated host.",
            protocols.convert(|protocol| (protocol.blank)(), Self::protocol),
            self,
        );
        let about = "A real server outside the sandbox, as HOST:PORT.";
        keys.alternative("upstream", about, variant!(real::upstream(), Self::Upstream), self);
        let process = Command::form().convert(
            |command| Process { command, ..Process::default() },
            |process| Some(process.command.clone()),
        );
        let about = "A real server to start. It must listen on {port}.";
        keys.alternative("command", about, variant!(process, Self::Command), self);
        let about = "A real server to start in a container.";
        keys.alternative("container", about, variant!(Container::form(), Self::Container), self);
        let about = "The hosts are whatever the client dials, each relayed to its real server.";
        keys.alternative("dialled", about, variant!(Dialled::form(), Self::Dialled), self);

        if keys.is_describing() {
            return Self::blanks().for_each(|mut server| server.settings(keys));
        }
        self.settings(keys);
        keys.on_read(|table| self.forbid_others_settings(table));
    }

    /// The keys that only some kinds of server have.
    pub(super) fn settings(&mut self, keys: &mut Keys<'_>) {
        match self {
            Self::Echo | Self::Proxy => {}
            Self::Upstream(upstream) => upstream.front.keys(keys),
            Self::Http(http) => http.keys(keys),
            Self::Ssh(ssh) => ssh.keys(keys),
            Self::Winrm(winrm) => winrm.keys(keys),
            Self::Command(process) => process.keys(keys),
            Self::Container(container) => container.keys(keys),
            Self::Dialled(dialled) => dialled.keys(keys),
        }
    }

    /// One of each kind that has settings.
    fn blanks() -> impl Iterator<Item = Self> {
        let real = [
            Self::Upstream(Upstream::default()),
            Self::Command(Process::default()),
            Self::Container(Container::default()),
            Self::Dialled(Dialled::default()),
        ];
        PROTOCOLS.iter().map(|protocol| (protocol.blank)()).chain(real)
    }

    fn forbid_others_settings(&self, table: &Table<'_>) -> Result<()> {
        let settings: Vec<_> = Self::blanks()
            .map(|mut server| (server.kind(), keys::names(|keys| server.settings(keys))))
            .collect();
        for key in table.entries.iter().map(|entry| entry.key.as_str()) {
            let kinds: Vec<_> =
                settings.iter().filter(|(_, keys)| keys.contains(&key)).map(|(kind, _)| *kind).collect();
            if !kinds.is_empty() && !kinds.contains(&self.kind()) {
                table.forbid(&[key], &format!("is only for hosts of these kinds: {}", kinds.join(", ")))?;
            }
        }
        Ok(())
    }
}
