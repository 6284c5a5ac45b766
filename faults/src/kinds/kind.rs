//! What each family of faults has to say about itself.

use std::time::Duration;

use crate::keys::Keys;
use crate::symptom::Symptom;

pub(super) trait Kind: Sized {
    /// One value for each `kind` that a scenario can name. [`Kind::keys`] overwrites its settings.
    fn blanks() -> Vec<Self>;
    fn keys(&mut self, keys: &mut dyn Keys);
    fn properties(&self) -> Properties;
}

// The descriptions of keys that several families have.
pub(super) const ABOUT_AT: &str = "Where it acts. At `response` the server has acted.";
pub(super) const ABOUT_DELAY: &str = "How long it holds things up.";
pub(super) const ABOUT_FOR: &str = "How long a stall or an outage lasts.";

/// All that code may know of a fault without carrying it out. It has no default, so each family answers everything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Properties {
    pub kind: &'static str,
    pub point: Point,
    pub needs: Needs,
    /// Nothing for a fault that only delays.
    pub symptom: Option<Symptom>,
    /// How long one firing holds the client up, where that does not depend on the traffic.
    pub pause: Option<Duration>,
    /// How long one firing stays in force on the host, where that is a time and not an operation.
    pub lasts: Option<Duration>,
    /// It acts on all the traffic of a connection, rather than at one moment of it.
    pub only_slows: bool,
    /// It comes after a simulated host has read the request, so `action` can narrow it.
    pub knows_action: bool,
    /// One firing can fail the host's later operations too.
    pub outlasts_operation: bool,
    /// What it does depends on the time between operations.
    pub depends_on_gaps: bool,
    /// It ends a connection that the client may not be using, and so may never notice.
    pub ends_idle_connections: bool,
    /// It makes the client lose a race that is rare in the field.
    pub forces_race: bool,
    /// It drops the IP packets that are larger, so the network must carry each packet by itself.
    pub largest_packet: Option<u16>,
}

/// What it takes to produce a fault, besides a relay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    /// Dropping some of a connection's packets.
    Packets,
    /// Leaving a connection or an attempt unanswered, or answering an attempt late or with an ICMP error.
    Silence,
    /// Refusing connection attempts. Where those cannot be seen, the host's listener is closed instead.
    Refusal,
    /// A client that asks the fleet's DNS server.
    Resolver,
    /// The same, and a second address for the host.
    SecondAddress,
    /// A simulated host, which carries the fault out.
    Host(HostFeature),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostFeature {
    /// It answers with an HTTP status, whatever protocol HTTP carries.
    HttpStatus,
    /// It serves HTTP content.
    Http,
    Http2,
    Https,
    /// It ends TLS with a certificate of the run's CA, whatever protocol TLS carries.
    Tls,
    Commands,
    Winrm,
}

/// A kind of opportunity: where the rules of a fault are drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    Outage,
    Connect,
    Accept,
    Handshake,
    /// A TLS handshake that Flakeline answers.
    Tls,
    Request,
    Response,
    /// An operation's first use of a connection.
    Use,
    /// A connection as it is accepted, or as the rule's window opens on it.
    Connection,
    /// A connection that is open as the rule's window opens.
    Now,
    /// A simulated host has sent the lines that come before its version.
    Banner,
    Lookup,
    Query,
    /// A request that a simulated host has read. It stays last, since the engine sizes a table by it.
    Protocol,
}

impl Point {
    pub(crate) const COUNT: usize = Self::Protocol as usize + 1;

    pub fn is_dns(self) -> bool {
        use Point::*;
        match self {
            Lookup | Query => true,
            Outage | Connect | Accept | Handshake | Tls | Request | Response | Use | Connection | Now
            | Banner | Protocol => false,
        }
    }

    /// Whether only a client that opens a new connection comes by it.
    pub fn is_per_connection(self) -> bool {
        use Point::*;
        match self {
            Lookup | Query | Connect | Accept | Handshake | Tls | Connection | Banner => true,
            Outage | Request | Response | Use | Now | Protocol => false,
        }
    }
}
