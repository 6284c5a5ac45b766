//! Groups queries into look-ups.
//!
//! One `getaddrinfo` asks for A and AAAA and repeats both when they fail. A probability per query would almost
//! never fail the call, so the queries of one call share one decision.

use std::time::Duration;

use crate::engine::RuleId;
use crate::fault::Family;

/// Longer than any resolver's time-out, after which it repeats a query.
const REPEAT_WITHIN: Duration = Duration::from_secs(65);
/// How soon the query for the other record type follows, when it comes from another port.
const SIBLING_WITHIN: Duration = Duration::from_secs(1);
const KEPT: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Question {
    pub family: Family,
    pub id: u16,
    pub port: u16,
    pub over_tcp: bool,
}

pub(super) struct Lookup {
    /// The rules drawn for it, and whether each has fired.
    pub rules: Vec<(RuleId, bool)>,
    /// Whether it got a reply that makes a resolver ask again.
    pub expects_repeat: bool,
    /// The query ID for each family.
    ids: [Option<u16>; 2],
    port: u16,
    asked_at: Duration,
}

/// One host's recent look-ups.
#[derive(Default)]
pub(super) struct Lookups {
    op: Option<u64>,
    recent: Vec<Lookup>,
}

impl Lookups {
    /// The look-up that `question` belongs to. A new one gets its rules from `decide`.
    pub fn join(
        &mut self,
        question: Question,
        op: Option<u64>,
        now: Duration,
        decide: impl FnOnce() -> Vec<RuleId>,
    ) -> &mut Lookup {
        if std::mem::replace(&mut self.op, op) != op {
            self.recent.clear();
        }
        self.recent.retain(|lookup| now - lookup.asked_at < REPEAT_WITHIN);
        let slot = question.family as usize;
        let latest = |belongs: &dyn Fn(&Lookup) -> bool| self.recent.iter().rposition(belongs);
        let found = latest(&|lookup| lookup.expects_repeat && lookup.ids[slot] == Some(question.id))
            .or_else(|| latest(&|lookup| lookup.ids[slot].is_none() && lookup.port == question.port))
            .or_else(|| {
                latest(&|lookup| lookup.ids[slot].is_none() && now - lookup.asked_at < SIBLING_WITHIN)
            });
        let position = found.unwrap_or_else(|| {
            if self.recent.len() == KEPT {
                self.recent.remove(0);
            }
            let rules = decide().into_iter().map(|rule| (rule, false)).collect();
            self.recent.push(Lookup {
                rules,
                expects_repeat: false,
                ids: [None; 2],
                port: question.port,
                asked_at: now,
            });
            self.recent.len() - 1
        });
        let lookup = &mut self.recent[position];
        lookup.ids[slot] = Some(question.id);
        lookup.asked_at = now;
        lookup
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Family::{Ipv4, Ipv6};

    /// How many look-ups the queries make, if each gets a reply that invites a repeat.
    fn count(queries: &[(Family, u16, u16)]) -> usize {
        let (mut lookups, mut decided) = (Lookups::default(), 0);
        for &(family, id, port) in queries {
            let question = Question { family, id, port, over_tcp: false };
            let decide = || {
                decided += 1;
                Vec::new()
            };
            lookups.join(question, Some(0), Duration::ZERO, decide).expects_repeat = true;
        }
        decided
    }

    #[test]
    fn a_pair_and_its_repeats_are_one_lookup() {
        assert_eq!(count(&[(Ipv4, 1, 900), (Ipv6, 2, 900), (Ipv4, 1, 901), (Ipv6, 2, 901)]), 1);
        assert_eq!(count(&[(Ipv4, 1, 900), (Ipv6, 2, 901)]), 1);
    }

    #[test]
    fn new_ids_are_a_new_lookup() {
        assert_eq!(count(&[(Ipv4, 1, 900), (Ipv6, 2, 900), (Ipv4, 3, 900), (Ipv6, 4, 900)]), 2);
        assert_eq!(count(&[(Ipv4, 1, 900), (Ipv4, 3, 901), (Ipv6, 2, 900), (Ipv6, 4, 901)]), 2);
    }
}
