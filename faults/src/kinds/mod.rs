//! What can go wrong, named for the effect that a client sees.

use std::time::Duration;

use crate::address::Family;

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Refuse,
    Blackhole,
    Unreachable,
    SlowConnect {
        delay: Duration,
    },
    /// Lasts for `lasts`, or else for the operation that drew it.
    Down {
        lasts: Option<Duration>,
    },
    Cut {
        how: Cut,
        at: Stage,
        after_bytes: u64,
    },
    Shape {
        shape: Shape,
        direction: Direction,
    },
    Idle {
        after: Duration,
        then: Expiry,
    },
    Dns {
        reply: Reply,
        delay: Duration,
        record: Option<Family>,
        per_query: bool,
    },
    Protocol(Protocol),
}

/// How a stream is interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    Reset,
    Close,
    /// For the given time, or for ever.
    Stall(Option<Duration>),
    Vanish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Accept,
    /// The first bytes that the client sends on a connection.
    Handshake,
    Request,
    Response,
}

/// How a stream is slowed. None but a valve costs a byte.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Latency { delay: Duration, jitter: Duration },
    Throttle { bytes_per_second: f64 },
    Slice { size: usize, variation: usize, delay: Duration },
    Loss { share: f64 },
    Valve(Valve),
}

/// The toxics of Toxiproxy that no rule of a scenario expresses. They stand on a flow for as long as their rule exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Valve {
    /// Passes nothing and loses nothing.
    Hold,
    SlowClose(Duration),
    /// Drops all data, and closes the connection after that much quiet or when it is removed.
    Discard(Option<Duration>),
    /// Resets the connection this long after the first data.
    ResetAfter(Duration),
    /// Closes the connection after this many bytes.
    Limit(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the client to the server.
    Upstream,
    Downstream,
    Both,
}

/// What becomes of a connection that has been idle for too long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    Close,
    Reset,
    Race,
    Forget,
    Vanish,
}

impl Expiry {
    /// A NAT watches packets, so keepalives refresh it. A server watches requests, so they do not.
    pub fn is_nat(self) -> bool {
        matches!(self, Self::Forget | Self::Vanish)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The right answer, for a rule that only delays.
    Answer,
    Servfail,
    Refused,
    Nxdomain,
    Empty,
    Drop,
    Truncate,
    Moved,
}

/// Faults that only a simulated host can produce. The engine decides them and the host acts.
#[derive(Clone, Debug, PartialEq)]
pub enum Protocol {
    Status {
        code: u16,
        retry_after: Option<Duration>,
    },
    GoAway,
    ShortBody,
    NoCloseNotify,
    /// A command starts and never ends.
    Endless,
    /// A command reports failure, either instead of running or `after_acting`.
    Error {
        exit: u32,
        message: String,
        after_acting: bool,
    },
    WsmanFault {
        code: u32,
        message: String,
        after_acting: bool,
    },
}

/// A kind of opportunity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Point {
    Outage,
    Connect,
    Accept,
    Handshake,
    Request,
    Response,
    /// An operation's first use of a connection.
    Use,
    Lookup,
    Query,
    Protocol,
}

impl Point {
    pub(crate) const COUNT: usize = Self::Protocol as usize + 1;
}

impl Fault {
    /// The fault's `kind` in a scenario.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Refuse => "refuse",
            Self::Blackhole => "blackhole",
            Self::Unreachable => "unreachable",
            Self::SlowConnect { .. } => "slow_connect",
            Self::Down { .. } => "down",
            Self::Cut { how: Cut::Reset, .. } => "reset",
            Self::Cut { how: Cut::Close, .. } => "close",
            Self::Cut { how: Cut::Stall(_), .. } => "stall",
            Self::Cut { how: Cut::Vanish, .. } => "vanish",
            Self::Shape { shape: Shape::Latency { .. }, .. } => "latency",
            Self::Shape { shape: Shape::Throttle { .. }, .. } => "throttle",
            Self::Shape { shape: Shape::Slice { .. }, .. } => "slice",
            Self::Shape { shape: Shape::Loss { .. }, .. } => "loss",
            Self::Shape { shape: Shape::Valve(_), .. } => "valve",
            Self::Idle { .. } => "idle",
            Self::Dns { .. } => "dns",
            Self::Protocol(Protocol::Status { .. }) => "status",
            Self::Protocol(Protocol::GoAway) => "goaway",
            Self::Protocol(Protocol::ShortBody) => "short_body",
            Self::Protocol(Protocol::NoCloseNotify) => "no_close_notify",
            Self::Protocol(Protocol::Endless) => "endless",
            Self::Protocol(Protocol::Error { .. }) => "error",
            Self::Protocol(Protocol::WsmanFault { .. }) => "wsman_fault",
        }
    }

    /// Whether it forges or drops packets, which takes a network namespace of our own.
    pub fn is_packet_level(&self) -> bool {
        match self {
            Self::Blackhole | Self::Unreachable | Self::SlowConnect { .. } => true,
            Self::Cut { how, .. } => *how == Cut::Vanish,
            Self::Shape { shape, .. } => matches!(shape, Shape::Loss { .. }),
            Self::Idle { then, .. } => then.is_nat(),
            _ => false,
        }
    }

    pub(crate) fn point(&self) -> Point {
        match self {
            Self::Refuse | Self::Blackhole | Self::Unreachable | Self::SlowConnect { .. } => Point::Connect,
            Self::Down { .. } => Point::Outage,
            Self::Cut { at: Stage::Accept, .. } => Point::Accept,
            Self::Cut { at: Stage::Handshake, .. } => Point::Handshake,
            Self::Cut { at: Stage::Request, .. } => Point::Request,
            Self::Cut { at: Stage::Response, .. } => Point::Response,
            Self::Shape { .. } | Self::Idle { .. } => Point::Use,
            Self::Dns { per_query: false, .. } => Point::Lookup,
            Self::Dns { per_query: true, .. } => Point::Query,
            Self::Protocol(_) => Point::Protocol,
        }
    }
}
