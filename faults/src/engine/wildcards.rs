//! The hosts that a wildcard gains during a run.
//!
//! A wildcard is a host itself, and takes the operations. Each name under it is a back end that keeps step with those
//! operations, since they are what calls it.

use std::sync::Arc;

use super::host::HostEntry;
use super::operations::Operations;
use super::{Engine, Event, Host, HostSpec};
use crate::address::MAX_HOSTS;
use crate::wildcard;

impl Engine {
    /// The host of that name. It is added if the name is new, and reserved or under a wildcard.
    pub fn resolve(self: &Arc<Self>, name: &str) -> Option<Host> {
        if let Some(host) = self.host_named(name) {
            return Some(host);
        }
        let reserved = self.hosts.reserved.read().get(name).cloned();
        if let Some(spec) = reserved {
            return self.add_host(spec);
        }
        let above = wildcard::above(name).find_map(|above| self.host_named(&above))?;
        if wildcard::example(&above.spec().name).is_some_and(|example| example == name) {
            return Some(above);
        }
        let added = self.add_host(HostSpec {
            name: name.to_owned(),
            is_backend: true,
            is_shared: false,
            wildcard: Some(above.index),
            ..above.spec().clone()
        });
        if added.is_none() {
            let what = format!("the names under `{}` make more than {MAX_HOSTS} hosts", above.spec().name);
            self.report(Event::Trouble { what: &what });
        }
        added
    }
}

impl Host {
    pub(super) fn wildcard(&self) -> Option<&HostEntry> {
        self.spec().wildcard.map(|index| &self.engine.hosts[index])
    }

    /// Lets traffic to a name count for the operations of its wildcard. No lock of this host may be held.
    pub(super) fn credit_wildcard(&self, note: impl FnOnce(&mut Operations)) {
        if let Some(wildcard) = self.wildcard() {
            note(&mut wildcard.state.lock().operations);
        }
    }

    /// Keys the draws by the wildcard's latest operation. No lock of this host may be held.
    pub(super) fn follow_wildcard(&self) {
        let Some(wildcard) = self.wildcard() else { return };
        let scope = wildcard.state.lock().scope;
        let mut state = self.entry().state.lock();
        if std::mem::replace(&mut state.scope, scope) != scope {
            state.rule_states.iter_mut().for_each(|rule_state| rule_state.in_operation = 0);
            drop(state);
            self.draw_outage();
        }
    }
}
