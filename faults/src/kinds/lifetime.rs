//! A load balancer or a firewall ends a connection at a set age, busy or not. The relay's `clock` carries it out.

use std::time::Duration;

use super::idle::{ABOUT_AFTER, ABOUT_THEN, EXPIRIES, Expiry};
use super::kind::{Kind, Point, Properties};
use crate::keys::{Keys, Slot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime {
    pub after: Duration,
    /// Never a race, which takes an idle connection.
    pub then: Expiry,
}

impl Kind for Lifetime {
    fn blanks() -> Vec<Self> {
        vec![Self { after: Duration::ZERO, then: Expiry::Close }]
    }

    fn keys(&mut self, keys: &mut dyn Keys) {
        keys.positive_duration("after", ABOUT_AFTER, Slot::Required(&mut self.after, "\"30s\""));
        let ends: Vec<_> = EXPIRIES.into_iter().filter(|&(_, then)| then != Expiry::Race).collect();
        keys.choice("then", ABOUT_THEN, &ends, Slot::Or(&mut self.then, Expiry::Close));
    }

    fn properties(&self) -> Properties {
        let (needs, symptom) = self.then.needs_and_symptom();
        Properties {
            kind: "lifetime",
            point: Point::Connection,
            needs,
            symptom: Some(symptom),
            pause: None,
            lasts: None,
            only_slows: false,
            knows_action: false,
            outlasts_operation: true,
            depends_on_gaps: true,
            ends_idle_connections: true,
            forces_race: false,
            largest_packet: None,
        }
    }
}
