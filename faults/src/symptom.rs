//! What a fault looks like from the client's side of the wire.

use std::time::Duration;

use crate::kinds::{Cut, Expiry, Fault, Protocol, Reply, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    LookupFailed,
    Refused,
    Unreachable,
    /// No answer to a connection attempt or a request, ever.
    Silence,
    Reset,
    /// An orderly end where the client expected an answer, or the rest of one.
    Closed,
    /// A reset if the client writes, and silence if it only waits.
    Forgotten,
    BadStatus,
    /// An error in the host's own protocol, over a healthy connection.
    Rejected,
    /// A right answer that takes the client another way: over TCP, or to a new address.
    Detour,
    /// A whole answer in a form that only some clients take.
    OddAnswer,
    /// Segments are dropped, so the stream may pause for any length of time.
    Loss,
}

impl Fault {
    /// Nothing for a fault that only delays. An outage also resets the connections that it finds open.
    pub fn symptom(&self) -> Option<Symptom> {
        Some(match self {
            Self::Refuse | Self::Down { .. } => Symptom::Refused,
            Self::Unreachable => Symptom::Unreachable,
            Self::Blackhole => Symptom::Silence,
            Self::SlowConnect { .. } => return None,
            Self::Cut { how, .. } => match how {
                Cut::Reset => Symptom::Reset,
                Cut::Close => Symptom::Closed,
                Cut::Vanish | Cut::Stall(None) => Symptom::Silence,
                Cut::Stall(Some(_)) => return None,
            },
            Self::Shape { shape, .. } => return matches!(shape, Shape::Loss { .. }).then_some(Symptom::Loss),
            Self::Idle { then, .. } => match then {
                Expiry::Close | Expiry::Race => Symptom::Closed,
                Expiry::Reset => Symptom::Reset,
                Expiry::Forget => Symptom::Forgotten,
                Expiry::Vanish => Symptom::Silence,
            },
            Self::Dns { reply, .. } => match reply {
                Reply::Answer => return None,
                Reply::Truncate | Reply::Moved => Symptom::Detour,
                Reply::Servfail | Reply::Refused | Reply::Nxdomain | Reply::Empty | Reply::Drop => {
                    Symptom::LookupFailed
                }
            },
            Self::Protocol(protocol) => match protocol {
                Protocol::Status { code: 400.., .. } => Symptom::BadStatus,
                Protocol::Status { .. } | Protocol::NoCloseNotify => Symptom::OddAnswer,
                Protocol::GoAway | Protocol::ShortBody => Symptom::Closed,
                Protocol::Endless => Symptom::Silence,
                Protocol::Error { .. } | Protocol::WsmanFault { .. } => Symptom::Rejected,
            },
        })
    }

    /// How long one firing holds the client up, where that does not depend on the traffic.
    pub(crate) fn pause(&self) -> Option<Duration> {
        match *self {
            Self::SlowConnect { delay }
            | Self::Dns { delay, .. }
            | Self::Cut { how: Cut::Stall(Some(delay)), .. } => Some(delay).filter(|delay| !delay.is_zero()),
            _ => None,
        }
    }

    /// Whether it ends a connection that the client may not be using, and so may never notice.
    pub(crate) fn hits_idle_connections(&self) -> bool {
        matches!(self, Self::Idle { then, .. } if *then != Expiry::Race)
    }
}
