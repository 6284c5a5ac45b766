//! Faults of a connection attempt. `Host::connect` in the engine turns them into an answer.

use std::time::Duration;

use super::kind::{ABOUT_DELAY, Kind, Needs, Point, Properties};
use crate::keys::{Keys, Slot};
use crate::symptom::Symptom;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connect {
    Refuse,
    Blackhole,
    Unreachable,
    Slow { delay: Duration },
}

impl Kind for Connect {
    fn blanks() -> Vec<Self> {
        vec![Self::Refuse, Self::Blackhole, Self::Unreachable, Self::Slow { delay: Duration::ZERO }]
    }

    fn keys(&mut self, keys: &mut dyn Keys) {
        match self {
            Self::Refuse | Self::Blackhole | Self::Unreachable => {}
            Self::Slow { delay } => keys.duration("delay", ABOUT_DELAY, Slot::Required(delay, "\"2s\"")),
        }
    }

    fn properties(&self) -> Properties {
        let (kind, needs, symptom, pause) = match *self {
            Self::Refuse => ("refuse", Needs::Refusal, Some(Symptom::Refused), None),
            Self::Blackhole => ("blackhole", Needs::Silence, Some(Symptom::Silence), None),
            Self::Unreachable => ("unreachable", Needs::Silence, Some(Symptom::Unreachable), None),
            Self::Slow { delay } => ("slow_connect", Needs::Silence, None, Some(delay)),
        };
        Properties {
            kind,
            point: Point::Connect,
            needs,
            symptom,
            pause: pause.filter(|pause| !pause.is_zero()),
            lasts: None,
            only_slows: false,
            knows_action: false,
            outlasts_operation: false,
            depends_on_gaps: false,
            ends_idle_connections: false,
            forces_race: false,
            largest_packet: None,
        }
    }
}
