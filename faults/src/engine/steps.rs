//! Lists a client's steps, as the opportunities of rules that never fire. What is listed is thereby exactly what a
//! rule of the same kind can be aimed at.

use std::sync::atomic::Ordering::Relaxed;

use super::{Engine, Event, Host, Opportunity, RuleId};

/// What tells an opportunity from others of its host.
#[derive(Clone, Copy, Debug, Default)]
pub struct Identity<'a> {
    /// The connection's number among its host's, once it is accepted.
    pub connection: Option<u64>,
    /// See [`crate::step`].
    pub step: Option<&'a str>,
}

impl Engine {
    /// From now on, the observer hears of each opportunity of the rules whose probability is zero.
    pub fn list_steps(&self) {
        self.lists_steps.store(true, Relaxed);
    }

    pub(crate) fn lists_steps(&self) -> bool {
        self.lists_steps.load(Relaxed)
    }

    /// Whether anything reads the description of a request.
    pub(crate) fn names_steps(&self) -> bool {
        self.has_steps || self.lists_steps()
    }
}

impl Host {
    pub(super) fn report_step(&self, opportunity: Opportunity<'_>, probes: &[RuleId], is_hit: bool) {
        self.engine.report(Event::Step {
            host: &self.spec().name,
            port: opportunity.via.map(|via| self.spec().port(via)),
            identity: opportunity.identity,
            rules: probes.iter().map(|&rule| self.engine.rule(rule).name.as_str()).collect(),
            is_hit,
        });
    }
}
