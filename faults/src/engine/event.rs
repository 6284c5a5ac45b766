//! What the engine tells its observer.

use std::net::SocketAddr;

use super::Identity;
use crate::destination::Owner;

#[derive(Debug)]
pub enum Event<'a> {
    /// Sent before the client can see the effect.
    Fired {
        rule: &'a str,
        host: &'a str,
        host_index: usize,
        op: Option<u64>,
    },
    /// An opportunity of these `rules`, which never fire. Only after [`super::Engine::list_steps`].
    Step {
        host: &'a str,
        port: Option<u16>,
        identity: Identity<'a>,
        rules: Vec<&'a str>,
        /// Another rule has selected it.
        is_hit: bool,
    },
    /// Bytes from the host. Only after [`super::Engine::list_steps`].
    Answer {
        host: &'a str,
        connection: u64,
        bytes: u64,
    },
    StrayLookup {
        name: &'a str,
    },
    StrayConnection {
        target: SocketAddr,
    },
    /// A command connected to a destination, or found its port closed.
    Dialled {
        /// The machine and the port.
        place: &'a str,
        target: SocketAddr,
        /// The host that stands for the server there, if there is one.
        server: Option<(&'a str, Owner)>,
    },
    /// The first bytes of a connection have shown whether it carries HTTP/1.
    Detected {
        host: &'a str,
        is_http: bool,
    },
    /// Some of a command's traffic does not pass through the relay.
    Unfaulted {
        what: &'a str,
    },
    /// A real server did not take the connection, so the client got a reset that no rule asked for.
    ServerUnreachable {
        host: &'a str,
        error: &'a std::io::Error,
    },
    /// A rule's pattern cannot be searched for, because the client speaks this protocol to a real server.
    Encrypted {
        rule: &'a str,
        host: &'a str,
        protocol: &'static str,
    },
    /// Packets came faster than they were read, so the kernel dropped some that no rule chose.
    Overflow {
        of: &'a str,
    },
    /// The harness could not do its job, so the run's figures cannot be trusted.
    Trouble {
        what: &'a str,
    },
}
