//! Real servers: `upstream`, `command` and `container`.

use std::time::Duration;

use regex::Regex;

use crate::keys::form::{self, Form};
use crate::keys::{Keys, Slot};
use crate::plan::Command;

const MOST_OTHER_PORTS: usize = 8;

/// What Flakeline does between the relay and a real server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Front {
    /// It tells HTTP/1 requests apart.
    pub is_http: bool,
    /// It ends TLS, and the server gets plain text.
    pub is_tls: bool,
}

/// A server outside the sandbox.
#[derive(Clone, Debug, Default)]
pub struct Upstream {
    /// `host:port`.
    pub address: String,
    pub front: Front,
}

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub command: Command,
    pub env: Vec<(String, String)>,
    pub ready: Ready,
    /// Whether each host of the group has a process of its own.
    pub is_each: bool,
    /// Further ports that clients dial. The process listens for port N at `{port_N}`.
    pub other_ports: Vec<u16>,
    pub front: Front,
}

#[derive(Clone, Debug, Default)]
pub struct Container {
    pub image: String,
    pub port: u16,
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
    pub ready: Ready,
    pub front: Front,
}

/// A server is ready once it keeps a connection open and its output has matched `log`.
#[derive(Clone, Debug, Default)]
pub struct Ready {
    pub timeout: Duration,
    pub log: Option<Regex>,
}

pub(super) fn port_of(address: &str) -> Option<u16> {
    let (_, port) =
        address.rsplit_once(':').filter(|(host, _)| !host.is_empty() && !address.contains('/'))?;
    port.parse().ok().filter(|&port| port > 0)
}

pub(super) fn upstream() -> Form<'static, Upstream> {
    let address = form::text().checked(|address, node| {
        port_of(address).map(drop).ok_or_else(|| {
            node.origin
                .problem(format!("`{address}` is not HOST:PORT"))
                .help("write it like \"127.0.0.1:5432\"")
        })
    });
    address.convert(|address| Upstream { address, front: Front::default() }, |it| Some(it.address.clone()))
}

impl Front {
    pub(super) fn keys(&mut self, keys: &mut Keys<'_>) {
        let protocols = form::choice([("tcp", false), ("http", true)]);
        let about = "With http, a real server's requests are told apart exactly.";
        keys.key("protocol", about, protocols, Slot::Or(&mut self.is_http, false));
        let about = "Whether clients speak TLS, with a certificate from the run's CA.";
        keys.key("tls", about, form::flag(), Slot::Or(&mut self.is_tls, false));
    }
}

fn start_keys(env: &mut Vec<(String, String)>, ready: &mut Ready, keys: &mut Keys<'_>) {
    keys.key("env", "More variables for a real server.", form::environment(), Slot::Or(env, Vec::new()));
    let timeout = Slot::Or(&mut ready.timeout, Duration::from_secs(30));
    keys.key(
        "ready_timeout",
        "How long a real server may take to start.",
        form::positive_duration(),
        timeout,
    );
    let about = "A pattern that a real server prints once it is ready.";
    keys.key("ready_log", about, form::pattern(), Slot::Optional(&mut ready.log));
}

impl Process {
    pub(super) fn keys(&mut self, keys: &mut Keys<'_>) {
        start_keys(&mut self.env, &mut self.ready, keys);
        keys.key(
            "each",
            "Starts the command once for each host.",
            form::flag(),
            Slot::Or(&mut self.is_each, false),
        );
        let about = "Further ports of the same process. For port N, it must listen on {port_N}.";
        keys.key("other_ports", about, form::list(form::port()), Slot::Or(&mut self.other_ports, Vec::new()));
        keys.on_read(|table| {
            let origin = table.origin_of("other_ports");
            if self.other_ports.len() > MOST_OTHER_PORTS || self.other_ports.contains(&53) {
                let problem =
                    format!("`other_ports` has at most {MOST_OTHER_PORTS} ports, and 53 is the DNS server's");
                return Err(origin.problem(problem));
            }
            let texts = || self.command.words.iter().chain(self.env.iter().map(|(_, value)| value));
            let mut places = self.other_ports.iter().map(|port| format!("{{port_{port}}}"));
            places.find(|place| !texts().any(|text| text.contains(place))).map_or(Ok(()), |place| {
                let problem = origin.problem(format!("neither `command` nor `env` has {place}"));
                Err(problem.help(format!("tell the server to listen on {place}, as it does on {{port}}")))
            })
        });
        self.front.keys(keys);
    }
}

impl Container {
    /// The table `container`.
    pub(super) fn form() -> Form<'static, Self> {
        form::table("container", "`container`", Self::default(), |container, keys| {
            let image = Slot::Required(&mut container.image, "\"postgres:17\"");
            keys.key("image", "The image, such as postgres:17.", form::text(), image);
            keys.key(
                "port",
                "The port inside the container.",
                form::port(),
                Slot::Required(&mut container.port, "5432"),
            );
            let words =
                Command::form().convert(|command| command.words, |words| Some(Command::new(words.clone())));
            keys.key(
                "command",
                "Replaces the image's command.",
                words,
                Slot::Or(&mut container.command, Vec::new()),
            );
            keys.key("env", "More variables.", form::environment(), Slot::Or(&mut container.env, Vec::new()));
        })
    }

    /// The keys beside that table. The container's own variables win over the group's.
    pub(super) fn keys(&mut self, keys: &mut Keys<'_>) {
        let mut env = Vec::new();
        start_keys(&mut env, &mut self.ready, keys);
        env.retain(|(name, _)| self.env.iter().all(|(own, _)| own != name));
        self.env.splice(..0, env);
        self.front.keys(keys);
    }
}
