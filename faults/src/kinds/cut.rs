//! Faults that interrupt a stream at one place. The relay's `draws` carries them out.

use std::time::Duration;

use super::kind::{ABOUT_AT, ABOUT_FOR, Kind, Needs, Point, Properties};
use crate::keys::{Keys, Slot};
use crate::symptom::Symptom;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    pub how: Interruption,
    pub at: Stage,
    pub after_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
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
    /// Between an SSH host's banner and its version.
    Banner,
    /// As the rule's window opens, whoever is speaking.
    Now,
}

const STAGES: [(&str, Stage); 6] = [
    ("accept", Stage::Accept),
    ("handshake", Stage::Handshake),
    ("request", Stage::Request),
    ("response", Stage::Response),
    ("banner", Stage::Banner),
    ("now", Stage::Now),
];

impl Stage {
    pub(super) fn point(self) -> Point {
        match self {
            Self::Accept => Point::Accept,
            Self::Handshake => Point::Handshake,
            Self::Request => Point::Request,
            Self::Response => Point::Response,
            Self::Banner => Point::Banner,
            Self::Now => Point::Now,
        }
    }
}

impl Kind for Cut {
    fn blanks() -> Vec<Self> {
        [Interruption::Reset, Interruption::Close, Interruption::Stall(None), Interruption::Vanish]
            .map(|how| Self { how, at: Stage::Request, after_bytes: 0 })
            .into()
    }

    fn keys(&mut self, keys: &mut dyn Keys) {
        keys.choice("at", ABOUT_AT, &STAGES, Slot::Or(&mut self.at, Stage::Request));
        match self.at {
            Stage::Accept => {
                keys.forbid("after_bytes", "cannot go with at = \"accept\", which comes before any byte")
            }
            Stage::Banner => keys.forbid(
                "after_bytes",
                "cannot go with at = \"banner\", which cuts after the banner's last line",
            ),
            Stage::Now => keys.forbid("after_bytes", "cannot go with at = \"now\", which waits for no byte"),
            Stage::Handshake | Stage::Request | Stage::Response => {}
        }
        let about = "How far into the request or response it cuts.";
        keys.size("after_bytes", about, Slot::Or(&mut self.after_bytes, 0));
        match &mut self.how {
            Interruption::Reset | Interruption::Close | Interruption::Vanish => {}
            Interruption::Stall(pause) => keys.pause("for", ABOUT_FOR, Slot::Or(pause, None)),
        }
    }

    fn properties(&self) -> Properties {
        let (kind, needs, symptom, pause) = match self.how {
            Interruption::Reset => ("reset", Needs::Nothing, Some(Symptom::Reset), None),
            Interruption::Close => ("close", Needs::Nothing, Some(Symptom::Closed), None),
            Interruption::Stall(None) => ("stall", Needs::Nothing, Some(Symptom::Silence), None),
            Interruption::Stall(pause) => ("stall", Needs::Nothing, None, pause),
            Interruption::Vanish => ("vanish", Needs::Silence, Some(Symptom::Silence), None),
        };
        let knows_action = match self.at {
            Stage::Accept | Stage::Handshake | Stage::Banner | Stage::Now => false,
            Stage::Request => self.after_bytes == 0,
            Stage::Response => true,
        };
        Properties {
            kind,
            point: self.at.point(),
            needs,
            symptom,
            pause: pause.filter(|pause| !pause.is_zero()),
            lasts: None,
            only_slows: false,
            knows_action,
            outlasts_operation: false,
            depends_on_gaps: false,
            ends_idle_connections: self.at == Stage::Now,
            forces_race: false,
            largest_packet: None,
        }
    }
}
