//! What happened on a host during one operation, step by step.

use std::time::Duration;

use super::{Answer, RuleId};
use crate::address::Via;
use crate::fault::{Family, Reply};

/// A long operation keeps its first steps and its latest.
const MOST_STEPS: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Query {
        family: Family,
        reply: Reply,
    },
    /// An attempt that was not simply admitted.
    Attempt {
        via: Via,
        answer: Answer,
    },
    Connected(Via),
    /// Bytes that reached the relay from the client.
    Sent(u64),
    /// Bytes that reached the relay from the server.
    Answered(u64),
    Fired(RuleId),
    Executed,
    /// The client, or else the server, ended its side.
    HungUp {
        by_client: bool,
        is_reset: bool,
    },
    LeftOut,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Story(pub Vec<(Duration, Step)>);

impl Story {
    pub(super) fn add(&mut self, now: impl FnOnce() -> Duration, step: Step) {
        match (self.0.last_mut(), step) {
            (Some((_, Step::Sent(total))), Step::Sent(bytes))
            | (Some((_, Step::Answered(total))), Step::Answered(bytes)) => *total += bytes,
            _ => {
                if self.0.len() == MOST_STEPS {
                    self.0.drain(MOST_STEPS / 2 + 1..MOST_STEPS * 3 / 4);
                    self.0[MOST_STEPS / 2].1 = Step::LeftOut;
                }
                self.0.push((now(), step));
            }
        }
    }
}
