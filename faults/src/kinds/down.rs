//! An outage: the host refuses new connections and resets open ones. The engine's `admission` carries it out.

use std::time::Duration;

use super::kind::{ABOUT_FOR, Kind, Needs, Point, Properties};
use crate::keys::{Keys, Slot};
use crate::symptom::Symptom;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Down {
    /// If unset, it ends with the operation that drew it.
    pub lasts: Option<Duration>,
}

impl Kind for Down {
    fn blanks() -> Vec<Self> {
        vec![Self { lasts: None }]
    }

    fn keys(&mut self, keys: &mut dyn Keys) {
        keys.positive_duration("for", ABOUT_FOR, Slot::Optional(&mut self.lasts));
    }

    fn properties(&self) -> Properties {
        Properties {
            kind: "down",
            point: Point::Outage,
            needs: Needs::Refusal,
            symptom: Some(Symptom::Refused),
            pause: None,
            lasts: self.lasts,
            only_slows: false,
            knows_action: false,
            outlasts_operation: self.lasts.is_some(),
            depends_on_gaps: self.lasts.is_some(),
            // The engine records those resets itself, with their own symptom.
            ends_idle_connections: false,
            forces_race: false,
            largest_packet: None,
        }
    }
}
