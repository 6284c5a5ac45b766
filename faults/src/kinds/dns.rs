//! Faults of a look-up. The DNS server carries them out.

use std::time::Duration;

use super::kind::{ABOUT_DELAY, Kind, Needs, Point, Properties};
use crate::address::Family;
use crate::keys::{Keys, Slot};
use crate::symptom::Symptom;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dns {
    pub reply: Reply,
    pub delay: Duration,
    pub record: Option<Family>,
    pub per_query: bool,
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

const REPLIES: [(&str, Reply); 8] = [
    ("servfail", Reply::Servfail),
    ("refused", Reply::Refused),
    ("nxdomain", Reply::Nxdomain),
    ("empty", Reply::Empty),
    ("drop", Reply::Drop),
    ("truncate", Reply::Truncate),
    ("moved", Reply::Moved),
    ("answer", Reply::Answer),
];

impl Kind for Dns {
    fn blanks() -> Vec<Self> {
        vec![Self { reply: Reply::Servfail, delay: Duration::ZERO, record: None, per_query: false }]
    }

    fn keys(&mut self, keys: &mut dyn Keys) {
        let (mut reply, mut delay) = (Some(self.reply), Some(self.delay).filter(|delay| !delay.is_zero()));
        keys.choice("reply", "What DNS says.", &REPLIES, Slot::Optional(&mut reply));
        keys.duration("delay", ABOUT_DELAY, Slot::Optional(&mut delay));
        self.reply = reply.unwrap_or(if delay.is_some() { Reply::Answer } else { Reply::Servfail });
        self.delay = delay.unwrap_or_default();
        let types = [("A", Family::Ipv4), ("AAAA", Family::Ipv6)];
        keys.choice("type", "Only this type of record.", &types, Slot::Optional(&mut self.record));
        let (about, units) = ("What a DNS probability is drawn for.", [("lookup", false), ("query", true)]);
        keys.choice("per", about, &units, Slot::Or(&mut self.per_query, false));
    }

    fn properties(&self) -> Properties {
        let (needs, symptom) = match self.reply {
            Reply::Answer => (Needs::Resolver, None),
            Reply::Truncate => (Needs::Resolver, Some(Symptom::Detour)),
            Reply::Moved => (Needs::SecondAddress, Some(Symptom::Detour)),
            Reply::Servfail | Reply::Refused | Reply::Nxdomain | Reply::Empty | Reply::Drop => {
                (Needs::Resolver, Some(Symptom::LookupFailed))
            }
        };
        Properties {
            kind: "dns",
            point: if self.per_query { Point::Query } else { Point::Lookup },
            needs,
            symptom,
            pause: Some(self.delay).filter(|delay| !delay.is_zero()),
            lasts: None,
            only_slows: false,
            knows_action: false,
            outlasts_operation: self.reply == Reply::Moved,
            depends_on_gaps: false,
            ends_idle_connections: false,
            forces_race: false,
            largest_packet: None,
        }
    }
}
