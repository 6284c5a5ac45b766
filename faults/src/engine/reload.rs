//! Changing the rules of a running engine.
//!
//! An engine's rules never change, so deciding takes no lock on them. A change makes a successor, which takes over the
//! hosts and their connections. Whoever makes it must keep it alive; handles on earlier engines find it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::host::State;
use super::{Engine, Host};
use crate::rule::Rule;

impl Engine {
    pub(crate) fn is_superseded(&self) -> bool {
        self.is_superseded.load(Acquire)
    }

    pub fn latest(self: &Arc<Self>) -> Arc<Self> {
        self.is_superseded()
            .then(|| self.latest.lock().upgrade())
            .flatten()
            .unwrap_or_else(|| Arc::clone(self))
    }

    /// A rule that keeps its name keeps its counts. Open connections follow the new rules at their next turn, so
    /// this waits for no traffic.
    pub fn reload(self: &Arc<Self>, rules: Vec<Rule>) -> Arc<Self> {
        let no_new_hosts = self.hosts.by_name.read();
        let specs = self.hosts.initial.iter().map(|entry| entry.spec.clone()).collect();
        let next = Self::build(self.seed, rules, specs, self.keying, Arc::clone(&self.observer));
        let next = Arc::new(Self {
            latest: Arc::clone(&self.latest),
            generation: self.generation + 1,
            epoch: self.epoch.clone(),
            ..next
        });
        next.hosts.reserved.write().clone_from(&self.hosts.reserved.read());
        for late in self.hosts.iter().skip(self.hosts.initial.len()) {
            next.add_host(late.spec.clone());
        }
        let earlier: Vec<_> = next
            .rules
            .iter()
            .map(|new| self.rules.iter().position(|old| old.rule.name == new.rule.name))
            .collect();
        for (new, old) in next.rules.iter().zip(&earlier) {
            new.opportunities
                .store(old.map_or(0, |old| self.rules[old].opportunities.load(Relaxed)), Relaxed);
            new.fired.store(old.map_or(0, |old| self.rules[old].fired.load(Relaxed)), Relaxed);
        }
        // All are held at once, so that no connection can open on a host between its handover and the announcement.
        let mut states: Vec<_> = self.hosts.iter().map(|entry| entry.state.lock()).collect();
        for ((old, entry), new) in states.iter_mut().zip(self.hosts.iter()).zip(next.hosts.iter()) {
            let mut state = new.state.lock();
            State::take_over(&mut state, old, &earlier);
            entry.door.get().map(|door| new.door.set(Arc::clone(door)));
        }
        next.open.store(self.open.load(Relaxed), Relaxed);
        *self.latest.lock() = Arc::downgrade(&next);
        self.is_superseded.store(true, Release);
        drop((states, no_new_hosts));
        for host in next.hosts() {
            host.entry().state.lock().links.iter().for_each(|(_, connection)| connection.rules_changed());
            host.enforce();
        }
        next
    }
}

impl Host {
    pub fn latest(&self) -> Self {
        Self { service: self.service, ..self.engine.host(self.index) }
    }

    /// Counts the changes of rules. A `RuleId` holds only within one generation.
    pub(crate) fn generation(&self) -> u64 {
        self.engine.generation
    }
}
