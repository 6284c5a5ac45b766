//! Groups queries into look-ups. It reads no clock and does no I/O.
//!
//! One call of a resolver asks for A and AAAA, repeats each when it fails, and does all that again for each name of
//! its search list. A probability per query would almost never fail the call, so its queries share one decision.
//! A client that calls its resolver again makes a new look-up.
//!
//! glibc (and so Java), musl and c-ares send both types from one socket, and a repeat keeps its ID, so a new ID for a
//! question that was asked already is a new look-up. Go opens a socket and draws an ID for every try. Its repeats
//! are known by their number, which is `attempts`, by their time, and by the process that sends them.

#[cfg(test)]
mod tests;

use std::time::Duration;

use hickory_proto::rr::RecordType;

use super::Resolver;
use crate::engine::RuleId;

/// Longer than any resolver's time-out, after which it repeats a query.
const REPEAT_WITHIN: Duration = Duration::from_secs(65);
/// How soon the query for the other record type follows, when it comes from another port.
const SIBLING_WITHIN: Duration = Duration::from_secs(1);
/// How long a resolver on a busy machine may take to act on a reply.
const REACTS_WITHIN: Duration = Duration::from_secs(5);
/// How far from its time-out Go's repeat may be seen. A query at another time is the client's own retry.
const EARLY: Duration = Duration::from_millis(250);
const LATE: Duration = Duration::from_millis(750);
/// How many look-ups are kept that have their address and may yet ask for the other record type.
const KEPT_ANSWERED: usize = 64;
const KEPT: usize = 2048;
/// How many look-ups may begin between a reply and the query that it prompts.
const RECENT: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Question<'a> {
    pub name: &'a str,
    pub record_type: RecordType,
    pub id: u16,
    pub port: u16,
    pub over_tcp: bool,
    pub looks_like_go: bool,
    /// The sender, if it is known.
    pub process: Option<i32>,
}

/// What a query got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Address,
    /// There is no such name or record, so the resolver goes on to its next name.
    Nothing,
    Failure,
    Truncation,
    Silence,
}

/// Why a query belongs to a look-up, from the weakest reason to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tie {
    /// The client has other settings than `resolv.conf`.
    LaterName,
    /// glibc leaves out the rest of its search list after a refusal or silence.
    LaterNameAfterFailure,
    /// After a failure, glibc and Go go on to another name, and musl and c-ares give up.
    NextNameAfterFailure,
    NextName,
    OtherTypeSoon,
    GoRepeat,
    OtherTypeFromSameSocket,
    SameId,
}

/// The latest try of one name and record type.
struct Try {
    name: Box<str>,
    record_type: RecordType,
    id: u16,
    port: u16,
    /// It was repeated from the same port.
    keeps_socket: bool,
    number: u32,
    asked_at: Duration,
    outcome: Outcome,
    /// When the resolver has the reply, or stops waiting for it.
    ends_at: Duration,
}

pub(super) struct Lookup {
    /// The rules drawn for it, and whether each has fired.
    pub rules: Vec<(RuleId, bool)>,
    tries: Vec<Try>,
    /// The position of the query that joined last.
    current: usize,
    /// Whether a rule touched a reply, after which a resolver may ask again.
    expects_repeat: bool,
    has_waited: bool,
    /// Its other query went to an earlier look-up. If it took the next call's in turn, every later call would be split.
    is_paired: bool,
    looks_like_go: bool,
    /// It was given up, or it has used a socket or an ID twice, as a c-ares does that otherwise looks like Go.
    takes_no_new_id: bool,
    process: Option<i32>,
}

/// The recent look-ups of one host, or of all unknown names.
#[derive(Default)]
pub(super) struct Lookups {
    recent: Vec<Lookup>,
    keeps_calls_apart: bool,
}

impl Lookups {
    /// For a host, a call for each record type is one look-up, since a client needs only one of them to succeed.
    /// Here each is its own.
    pub fn of_unknown_names() -> Self {
        Self { keeps_calls_apart: true, ..Self::default() }
    }

    /// The look-up that `question` belongs to, which takes it that there is no such name unless it is told of
    /// another [`Lookup::reply`]. A new one gets its rules from `begin`.
    pub fn join(
        &mut self,
        question: Question<'_>,
        resolver: &Resolver,
        now: Duration,
        begin: impl FnOnce() -> Vec<RuleId>,
    ) -> &mut Lookup {
        self.forget_old(now);
        let may_change_socket = !self.keeps_calls_apart || question.looks_like_go || resolver.reopens;
        let ties = self.recent.iter().enumerate().filter_map(|(position, lookup)| {
            let is_recent = self.recent.len() - position <= RECENT;
            let tie = lookup.tie(question, resolver, now, is_recent)?;
            (tie != Tie::OtherTypeSoon || may_change_socket).then_some((tie, position))
        });
        let (tie, position) = ties.max().unzip();
        let position = position.unwrap_or_else(|| {
            if question.looks_like_go {
                self.recent.iter_mut().for_each(|earlier| earlier.give_up_for(question));
            }
            let is_paired = !question.looks_like_go
                && self.recent.iter().rev().take(RECENT).any(|earlier| earlier.took_sibling_of(question));
            // Most hosts have one look-up at a time, and a vector's first growth makes room for four.
            self.recent.reserve_exact(usize::from(self.recent.is_empty()));
            self.recent.push(Lookup {
                rules: begin().into_iter().map(|rule| (rule, false)).collect(),
                tries: Vec::with_capacity(2),
                current: 0,
                expects_repeat: false,
                has_waited: false,
                is_paired,
                looks_like_go: question.looks_like_go,
                takes_no_new_id: false,
                process: None,
            });
            self.recent.len() - 1
        });
        let lookup = &mut self.recent[position];
        lookup.add(question, tie, now);
        lookup
    }

    /// Those that succeed go first, so that however many there are, they push out none that waits for a time-out.
    fn forget_old(&mut self, now: Duration) {
        let is_answered = |lookup: &Lookup| !lookup.expects_repeat && lookup.has_address();
        let mut surplus =
            self.recent.iter().filter(|lookup| is_answered(lookup)).count().saturating_sub(KEPT_ANSWERED);
        self.recent.retain(|lookup| {
            let age = now.saturating_sub(lookup.tries[lookup.current].asked_at);
            if !is_answered(lookup) {
                return age < if lookup.expects_repeat { REPEAT_WITHIN } else { REACTS_WITHIN };
            }
            // Go's two queries reach different sockets of the server, so many may come between them.
            let is_surplus = surplus > 0 && (!lookup.looks_like_go || age >= SIBLING_WITHIN);
            let is_kept = !is_surplus && age < REPEAT_WITHIN && !lookup.is_complete();
            surplus = surplus.saturating_sub(usize::from(!is_kept));
            is_kept
        });
        if self.recent.len() >= KEPT {
            self.recent.remove(0);
        }
    }
}

impl Lookup {
    /// Notes what the query that joined last gets, and whether a rule had a part in that.
    pub fn reply(&mut self, outcome: Outcome, delay: Duration, is_faulted: bool, resolver: &Resolver) {
        let current = &mut self.tries[self.current];
        let is_heard = outcome != Outcome::Silence && delay < resolver.timeout;
        current.outcome = if is_heard { outcome } else { Outcome::Silence };
        current.ends_at = current.asked_at + if is_heard { delay } else { resolver.timeout };
        self.expects_repeat |= is_faulted;
        self.has_waited |= !is_heard || !delay.is_zero();
    }

    fn tie(
        &self,
        question: Question<'_>,
        resolver: &Resolver,
        now: Duration,
        is_recent: bool,
    ) -> Option<Tie> {
        if self.process.zip(question.process).is_some_and(|(ours, theirs)| ours != theirs) {
            return None;
        }
        let is_alike = self.looks_like_go == question.looks_like_go;
        let of_name = || self.tries.iter().filter(|earlier| *earlier.name == *question.name);
        if let Some(earlier) = of_name().find(|earlier| earlier.record_type == question.record_type) {
            // IDs are short, so among thousands of look-ups an equal one needs a second reason.
            let was_invited =
                question.over_tcp || earlier.outcome == Outcome::Failure && !earlier.keeps_socket;
            let is_likely = is_recent && was_invited || earlier.port == question.port || self.has_waited;
            if self.expects_repeat && earlier.id == question.id && is_likely {
                return Some(Tie::SameId);
            }
            let is_go =
                is_alike && self.looks_like_go && !self.takes_no_new_id && earlier.port != question.port;
            return (is_go && earlier.number < resolver.attempts && earlier.is_repeated_at(now))
                .then_some(Tie::GoRepeat);
        }
        if let Some(sibling) = of_name().next_back() {
            if sibling.port == question.port {
                return Some(Tie::OtherTypeFromSameSocket);
            }
            // With `single-request`, Go asks for the second type when it has done with the first.
            let since = if self.looks_like_go { sibling.ends_at } else { sibling.asked_at };
            return (is_alike && !self.is_paired && now < since + SIBLING_WITHIN)
                .then_some(Tie::OtherTypeSoon);
        }
        let last = self.tries.last()?;
        if !is_alike || self.has_address() || now >= self.tries[self.current].ends_at + REACTS_WITHIN {
            return None;
        }
        let mut of_last_name = self.tries.iter().filter(|earlier| earlier.name == last.name);
        let is_due =
            of_last_name.all(|earlier| earlier.outcome == Outcome::Nothing && earlier.ends_at <= now);
        Some(match (resolver.follows(&last.name, question.name)?, is_due) {
            (true, true) => Tie::NextName,
            (true, false) => Tie::NextNameAfterFailure,
            (false, false) => Tie::LaterNameAfterFailure,
            (false, true) => Tie::LaterName,
        })
    }

    fn add(&mut self, question: Question<'_>, tie: Option<Tie>, now: Duration) {
        self.process = self.process.or(question.process);
        self.takes_no_new_id |=
            tie == Some(Tie::OtherTypeFromSameSocket) || tie == Some(Tie::SameId) && !question.over_tcp;
        self.current =
            self.tries.iter().position(|earlier| earlier.is_same(question)).unwrap_or(self.tries.len());
        match self.tries.get_mut(self.current) {
            Some(earlier) if tie == Some(Tie::GoRepeat) => {
                (earlier.id, earlier.port, earlier.asked_at) = (question.id, question.port, now);
                earlier.number += 1;
            }
            Some(earlier) if question.over_tcp => earlier.asked_at = now,
            Some(earlier) => {
                earlier.keeps_socket = earlier.port == question.port;
                (earlier.port, earlier.asked_at) = (question.port, now);
            }
            None => self.tries.push(Try {
                name: question.name.into(),
                record_type: question.record_type,
                id: question.id,
                port: question.port,
                keeps_socket: false,
                number: 1,
                asked_at: now,
                outcome: Outcome::Nothing,
                ends_at: now,
            }),
        }
    }

    /// Callers in one Go process share a look-up while it runs. So if the process asks anew, the caller that waited
    /// has given up, and no repeat will come.
    fn give_up_for(&mut self, question: Question<'_>) {
        let is_awaited = |earlier: &Try| earlier.outcome == Outcome::Silence && earlier.is_same(question);
        self.takes_no_new_id |=
            self.process.is_some() && self.process == question.process && self.tries.iter().any(is_awaited);
    }

    fn took_sibling_of(&self, question: Question<'_>) -> bool {
        let is_on_socket = |earlier: &&Try| earlier.port == question.port && *earlier.name == *question.name;
        let mut on_socket = self.tries.iter().filter(is_on_socket).peekable();
        on_socket.peek().is_some() && on_socket.all(|earlier| earlier.record_type != question.record_type)
    }

    fn has_address(&self) -> bool {
        self.tries.iter().any(|earlier| earlier.outcome == Outcome::Address)
    }

    /// It has asked for both types of each name, and has taken no query that may be the first of another call.
    fn is_complete(&self) -> bool {
        let for_ipv4 = self.tries.iter().filter(|earlier| earlier.record_type == RecordType::A).count();
        for_ipv4 * 2 == self.tries.len() && (self.looks_like_go || self.takes_no_new_id)
    }
}

impl Try {
    fn is_same(&self, question: Question<'_>) -> bool {
        self.record_type == question.record_type && *self.name == *question.name
    }

    /// Whether Go would send its next try at this time.
    fn is_repeated_at(&self, now: Duration) -> bool {
        match self.outcome {
            Outcome::Failure => (self.ends_at..self.ends_at + REACTS_WITHIN).contains(&now),
            Outcome::Silence => (self.ends_at.saturating_sub(EARLY)..self.ends_at + LATE).contains(&now),
            Outcome::Address | Outcome::Nothing | Outcome::Truncation => false,
        }
    }
}
