//! What the keys `match` and `path` know of a request.

use std::sync::atomic::Ordering::Relaxed;

use super::{Event, Host, RuleId};
use crate::address::Via;
use crate::pattern::{Pattern, Search};
use crate::rule::{Trigger, path_matches};

/// One request, as far as it has been read. It names no rule, so it outlasts a change of rules.
#[derive(Default)]
pub(crate) struct Content {
    searches: Vec<Search>,
    /// The path and the query of an HTTP request, in each of their spellings.
    targets: Vec<(String, Option<String>)>,
}

impl Content {
    pub fn read(&mut self, bytes: &[u8]) {
        self.searches.iter_mut().for_each(|search| search.read(bytes));
    }

    pub fn read_target(&mut self, path: &str, query: Option<&str>) {
        self.targets.push((path.to_owned(), query.map(str::to_owned)));
    }

    pub fn found(&self) -> impl Iterator<Item = &Pattern> {
        self.searches.iter().filter(|search| search.is_found()).map(|search| &search.pattern)
    }

    pub(super) fn meets(&self, trigger: &Trigger) -> bool {
        trigger.pattern.as_ref().is_none_or(|wanted| self.found().any(|pattern| pattern == wanted))
            && trigger.path.as_ref().is_none_or(|glob| {
                self.targets.iter().any(|(path, query)| path_matches(glob, path, query.as_deref()))
            })
    }
}

impl Host {
    fn rules_with_patterns(&self, via: Via) -> impl Iterator<Item = (RuleId, &Pattern)> {
        self.engine.rules.iter().enumerate().filter_map(move |(id, active)| {
            let trigger = &active.rule.trigger;
            let pattern = trigger.pattern.as_ref()?;
            (self.is_covered_by(id) && trigger.covers(via, &self.spec().ports)).then_some((id, pattern))
        })
    }

    /// For a request of which nothing has been read.
    pub(crate) fn new_content(&self, via: Via) -> Content {
        let mut content = Content::default();
        for (_, pattern) in self.rules_with_patterns(via) {
            if content.searches.iter().all(|search| search.pattern != *pattern) {
                content.searches.push(Search::new(pattern.clone()));
            }
        }
        content
    }

    /// Says once for each rule that it cannot see into a connection, unless it has found what it looks for, such as
    /// the CONNECT before a tunnel.
    pub(crate) fn report_encryption(&self, via: Via, protocol: &'static str) {
        for (id, _) in self.rules_with_patterns(via) {
            let (active, has_matched) =
                (&self.engine.rules[id], self.entry().state.lock().rule_states[id].total > 0);
            if !has_matched && !active.met_encryption.swap(true, Relaxed) {
                self.engine.report(Event::Encrypted {
                    rule: &active.rule.name,
                    host: &self.spec().name,
                    protocol,
                });
            }
        }
    }
}
