//! Back ends get no operations of their own. They work for whichever are in flight on the other hosts, and draw by
//! the order in which their traffic arrives.

use std::sync::OnceLock;

use parking_lot::Mutex;

use super::RuleId;

const MOST_SELECTED: usize = 10_000;

/// What one rule drew on one back end while an operation was in flight, for that operation or for another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BackendDraws {
    pub host: usize,
    pub rule: RuleId,
    pub opportunities: u64,
    /// Counted from the operation's start.
    pub selected: Vec<u64>,
}

/// One opportunity of a rule on a back end, counted from the start of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BackendPin {
    pub host: usize,
    pub rule: RuleId,
    pub op: u64,
    pub opportunity: u64,
}

#[derive(Default)]
pub(super) struct Backends {
    in_flight: Mutex<Vec<InFlight>>,
    /// In a replay, these take the place of the back ends' own draws.
    pub pins: OnceLock<Vec<BackendPin>>,
}

struct InFlight {
    op: u64,
    host: usize,
    draws: Vec<BackendDraws>,
}

impl InFlight {
    fn draws(&mut self, host: usize, rule: RuleId) -> &mut BackendDraws {
        match self.draws.iter().position(|draws| (draws.host, draws.rule) == (host, rule)) {
            Some(position) => &mut self.draws[position],
            None => self.draws.push_mut(BackendDraws { host, rule, ..BackendDraws::default() }),
        }
    }
}

impl Backends {
    pub fn begin(&self, op: u64, host: usize) {
        self.in_flight.lock().push(InFlight { op, host, draws: Vec::new() });
    }

    /// Takes in an operation that may have begun before there was a back end.
    pub fn adopt(&self, op: u64, host: usize) {
        if !self.served().contains(&(op, host)) {
            self.begin(op, host);
        }
    }

    pub fn end(&self, op: u64, host: usize) -> Vec<BackendDraws> {
        let mut in_flight = self.in_flight.lock();
        let position = in_flight.iter().position(|other| (other.op, other.host) == (op, host));
        position.map(|position| in_flight.swap_remove(position).draws).unwrap_or_default()
    }

    /// Each operation in flight, with its host.
    pub fn served(&self) -> Vec<(u64, usize)> {
        self.in_flight.lock().iter().map(|operation| (operation.op, operation.host)).collect()
    }

    /// Counts an opportunity. `selects` gets its place if only one operation is in flight.
    pub fn draw(&self, host: usize, rule: RuleId, selects: impl FnOnce(Option<BackendPin>) -> bool) -> bool {
        let in_flight = &mut *self.in_flight.lock();
        let is_selected = selects(match &mut in_flight[..] {
            [only] => Some(BackendPin {
                host,
                rule,
                op: only.op,
                opportunity: only.draws(host, rule).opportunities,
            }),
            _ => None,
        });
        for draws in in_flight.iter_mut().map(|operation| operation.draws(host, rule)) {
            if is_selected && draws.selected.len() < MOST_SELECTED {
                draws.selected.push(draws.opportunities);
            }
            draws.opportunities += 1;
        }
        is_selected
    }
}
