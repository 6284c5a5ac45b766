//! What happens at a dialled destination, as the operations that dialled it learn of it.
//!
//! Such a host is a back end, and no operation's own. But the client holds its connections, so one that dies idle can
//! fail a later operation.

use super::{Hit, Host, Keying, Place, Step};

impl Host {
    /// The host whose operations dialled this one.
    pub(super) fn dialler(&self) -> Option<Self> {
        let index = self.spec().wildcard.filter(|_| self.spec().is_dialled)?;
        Some(Self { index, ..self.clone() })
    }

    /// No lock of this host may be held.
    pub(super) fn tell_dialler(&self, step: Step) {
        let Some(dialler) = self.wildcard().filter(|_| self.spec().is_dialled) else { return };
        let (now, operations) = (self.engine.now(), &mut dialler.state.lock().operations);
        operations.note_call(now, self.index, step);
        match step {
            Step::Connected(_) => {
                operations.tell(now, step);
                operations.left_behind.retain(|&(host, _)| host != self.index);
            }
            Step::Hit(hit) if hit.place == Place::Idle && hit.symptom.is_some() => {
                operations
                    .left_behind
                    .retain(|&(host, earlier)| (host, earlier.cause) != (self.index, hit.cause));
                operations.left_behind.push((self.index, Hit { place: Place::Earlier, ..hit }));
            }
            _ => {}
        }
    }

    /// The place of a hit on this back end in the traces of the operations that it serves. Where one operation stands
    /// for a whole suite, whoever divides it into tests must see which hits last.
    pub(super) fn place_for_served(&self, hit: Hit) -> Place {
        let lasts = hit.place == Place::Idle && self.spec().is_dialled && self.engine.keying == Keying::Host;
        if lasts { Place::Idle } else { Place::Backend }
    }
}
