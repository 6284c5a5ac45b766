//! A server or a NAT gives up on an idle connection. The relay's `idle` carries it out.

use std::time::Duration;

use super::kind::{Kind, Needs, Point, Properties};
use crate::keys::{Keys, Slot};
use crate::symptom::Symptom;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Idle {
    pub after: Duration,
    pub then: Expiry,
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

pub(super) const EXPIRIES: [(&str, Expiry); 5] = [
    ("close", Expiry::Close),
    ("reset", Expiry::Reset),
    ("race", Expiry::Race),
    ("forget", Expiry::Forget),
    ("vanish", Expiry::Vanish),
];

pub(super) const ABOUT_AFTER: &str = "How long a connection may be idle, or how old it may get.";
pub(super) const ABOUT_THEN: &str = "What becomes of the connection.";

impl Expiry {
    pub(super) fn needs_and_symptom(self) -> (Needs, Symptom) {
        match self {
            Self::Close | Self::Race => (Needs::Nothing, Symptom::Closed),
            Self::Reset => (Needs::Nothing, Symptom::Reset),
            Self::Forget => (Needs::Silence, Symptom::Forgotten),
            Self::Vanish => (Needs::Silence, Symptom::Silence),
        }
    }

    /// A NAT watches packets, so keepalives refresh it. A server watches requests, so they do not.
    pub fn is_nat(self) -> bool {
        match self {
            Self::Forget | Self::Vanish => true,
            Self::Close | Self::Reset | Self::Race => false,
        }
    }
}

impl Kind for Idle {
    fn blanks() -> Vec<Self> {
        vec![Self { after: Duration::ZERO, then: Expiry::Close }]
    }

    fn keys(&mut self, keys: &mut dyn Keys) {
        let about = ABOUT_AFTER;
        // Messages list `after` first, though its least value depends on `then`.
        keys.duration("after", about, Slot::Optional(&mut None));
        let then = Slot::Or(&mut self.then, Expiry::Close);
        keys.choice("then", ABOUT_THEN, &EXPIRIES, then);
        let after = Slot::Required(&mut self.after, "\"5s\"");
        // A race after no time at all is a race on every reuse.
        if self.then == Expiry::Race {
            keys.duration("after", about, after);
        } else {
            keys.positive_duration("after", about, after);
        }
    }

    fn properties(&self) -> Properties {
        let (needs, symptom) = self.then.needs_and_symptom();
        Properties {
            kind: "idle",
            point: Point::Use,
            needs,
            symptom: Some(symptom),
            pause: None,
            lasts: None,
            only_slows: false,
            knows_action: false,
            outlasts_operation: false,
            depends_on_gaps: true,
            ends_idle_connections: self.then != Expiry::Race,
            forces_race: self.then == Expiry::Race,
            largest_packet: None,
        }
    }
}
