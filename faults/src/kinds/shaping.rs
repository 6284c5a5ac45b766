//! Faults that act on all the traffic of a connection. The relay's `draws` sets them on its flows.

use std::time::Duration;

use super::cut::Stage;
use super::kind::{ABOUT_AT, ABOUT_DELAY, Kind, Needs, Point, Properties};
use crate::keys::{Keys, Slot};
use crate::symptom::Symptom;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shaping {
    pub shape: Shape,
    pub direction: Direction,
}

/// How a stream is slowed. Only a valve can lose a byte of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Latency {
        delay: Duration,
        jitter: Duration,
    },
    Throttle {
        bytes_per_second: f64,
    },
    /// With `at`, of one message or exchange only.
    Slice {
        size: usize,
        variation: usize,
        delay: Duration,
        at: Option<Stage>,
    },
    Loss {
        share: f64,
    },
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

const DIRECTIONS: [(&str, Direction); 3] =
    [("upstream", Direction::Upstream), ("downstream", Direction::Downstream), ("both", Direction::Both)];

const SLICED: [(&str, Stage); 3] =
    [("handshake", Stage::Handshake), ("request", Stage::Request), ("response", Stage::Response)];

impl Direction {
    pub(super) fn key(&mut self, keys: &mut dyn Keys) {
        keys.choice("direction", "Which way it acts.", &DIRECTIONS, Slot::Or(self, Self::Both));
    }
}

impl Kind for Shaping {
    fn blanks() -> Vec<Self> {
        let shapes = [
            Shape::Latency { delay: Duration::ZERO, jitter: Duration::ZERO },
            Shape::Throttle { bytes_per_second: 1.0 },
            Shape::Slice { size: 1, variation: 0, delay: Duration::ZERO, at: None },
            Shape::Loss { share: 0.0 },
        ];
        shapes.map(|shape| Self { shape, direction: Direction::Both }).into()
    }

    fn keys(&mut self, keys: &mut dyn Keys) {
        match &mut self.shape {
            Shape::Latency { delay, jitter } => {
                keys.duration("delay", ABOUT_DELAY, Slot::Required(delay, "\"50ms\""));
                let about = "How far a latency varies either way.";
                keys.duration("jitter", about, Slot::Or(jitter, Duration::ZERO));
            }
            Shape::Throttle { bytes_per_second } => {
                let about = "A throttle's bandwidth, such as 100kB/s or 10Mbit/s.";
                keys.bandwidth("rate", about, Slot::Required(bytes_per_second, "\"100kB/s\""));
            }
            Shape::Slice { size, delay, at, .. } => {
                let mut bytes = *size as u64;
                keys.size("size", "The size of each slice.", Slot::Required(&mut bytes, "16"));
                if bytes == 0 {
                    keys.reject("size", "a slice holds at least one byte");
                }
                *size = bytes as usize;
                // With no pause, the receiver's kernel would join the slices again.
                keys.duration("delay", ABOUT_DELAY, Slot::Or(delay, Duration::from_millis(1)));
                keys.choice("at", ABOUT_AT, &SLICED, Slot::Optional(at));
                if matches!(at, Some(Stage::Request | Stage::Response)) {
                    keys.forbid(
                        "direction",
                        "cannot go with this `at`, since a request or a response goes one way",
                    );
                }
            }
            Shape::Loss { share } => {
                let about = "The share of packets that is lost.";
                keys.probability("share", about, Slot::Required(share, "\"5%\""));
            }
            Shape::Valve(_) => {}
        }
        self.direction.key(keys);
    }

    fn properties(&self) -> Properties {
        let (kind, needs, symptom) = match self.shape {
            Shape::Latency { .. } => ("latency", Needs::Nothing, None),
            Shape::Throttle { .. } => ("throttle", Needs::Nothing, None),
            Shape::Slice { .. } => ("slice", Needs::Nothing, None),
            Shape::Loss { .. } => ("loss", Needs::Packets, Some(Symptom::Loss)),
            Shape::Valve(_) => ("valve", Needs::Nothing, None),
        };
        let point = match self.shape {
            Shape::Slice { at: Some(at), .. } => at.point(),
            _ => Point::Use,
        };
        Properties {
            kind,
            point,
            needs,
            symptom,
            pause: None,
            lasts: None,
            only_slows: true,
            knows_action: point == Point::Response,
            outlasts_operation: false,
            depends_on_gaps: false,
            ends_idle_connections: false,
            forces_race: false,
            largest_packet: None,
        }
    }
}
