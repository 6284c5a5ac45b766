//! Which draws each operation of a boosted run is weighed by.
//!
//! A weight covers the draws from the start of an earlier operation to the end of its own. That operation is picked by
//! the order in which they began, which no draw in between can change, so the weights average one.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use flakeline_faults::engine::{Engine, Luck};
use flakeline_reports::history::Weighing;

use crate::job::Job;

pub(super) struct Weigher {
    engine: Arc<Engine>,
    weighing: Weighing,
    /// For each host or for the whole fleet, the luck so far when each of its latest operations began.
    beginnings: HashMap<Option<usize>, VecDeque<Luck>>,
    /// By host and operation, the luck that its weight leaves out.
    left_out: HashMap<(usize, u64), Luck>,
}

impl Weigher {
    /// Nothing for a run that is not boosted.
    pub fn new(job: &Job, engine: &Arc<Engine>) -> Option<Self> {
        job.boosts.first()?;
        engine.weigh_draws(|rule| job.boosts.iter().find(|boost| boost.rule == rule).map(|boost| boost.real));
        Some(Self {
            engine: Arc::clone(engine),
            weighing: job.weighing,
            beginnings: HashMap::new(),
            left_out: HashMap::new(),
        })
    }

    fn scope(&self, host: usize) -> Option<usize> {
        (!self.weighing.is_fleet_wide).then_some(host)
    }

    /// It must come before the operation's first draw.
    pub fn begin(&mut self, host: usize, op: u64) {
        if self.weighing.memory == Weighing::ALL {
            return;
        }
        let scope = self.scope(host);
        let beginnings = self.beginnings.entry(scope).or_default();
        beginnings.truncate(self.weighing.memory as usize);
        beginnings.push_front(self.engine.luck(scope));
        self.left_out.extend(beginnings.back().map(|&luck| ((host, op), luck)));
    }

    /// `open` has each host that the operation spans, with its number there.
    pub fn end(&mut self, open: &[(usize, u64)]) -> Luck {
        let each: Vec<_> = open
            .iter()
            .map(|place| {
                self.engine.luck(self.scope(place.0)) - self.left_out.remove(place).unwrap_or_default()
            })
            .collect();
        let counted = if self.weighing.is_fleet_wide { 1 } else { each.len() };
        each.into_iter().take(counted).fold(Luck::default(), |sum, luck| sum + luck)
    }
}
