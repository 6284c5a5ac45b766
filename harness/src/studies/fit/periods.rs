//! The log cut into periods, each a whole number of tasks. Within a task the order of the results depends on how they
//! ended, since a refusal is quick and a time-out slow, so a cut there would find clusters that are none.

use flakeline_reports::stats::rate::Cluster;
use flakeline_reports::stats::spread::{is_convincing, ln_evidence};

const MOST_PERIODS: usize = 4096;
/// How many periods are joined for each try, since an outage may last for a task or for a night.
const WIDTHS: [usize; 6] = [1, 4, 16, 64, 256, 1024];

/// A task's banner, by its number among all of them.
#[derive(Clone, Copy, Default)]
pub struct Step(usize);

#[derive(Default)]
pub struct Periods {
    counts: Vec<Cluster>,
    /// Where each begins.
    places: Vec<String>,
    steps: usize,
    /// How many times neighbours have been joined to save memory.
    halvings: u32,
}

pub struct Bursts {
    pub periods: Vec<Cluster>,
    pub worst: Cluster,
    pub place: String,
}

fn sum(periods: &[Cluster]) -> Cluster {
    let total = |count: fn(&Cluster) -> u64| periods.iter().map(count).sum();
    Cluster { failures: total(|period| period.failures), operations: total(|period| period.operations) }
}

impl Periods {
    pub fn begin(&mut self, place: impl FnOnce() -> String) -> Step {
        if self.steps >> self.halvings == MOST_PERIODS {
            self.counts = self.counts.chunks(2).map(sum).collect();
            self.places = self.places.drain(..).step_by(2).collect();
            self.halvings += 1;
        }
        if self.steps >> self.halvings == self.counts.len() {
            self.counts.push(Cluster::default());
            self.places.push(place());
        }
        self.steps += 1;
        Step(self.steps - 1)
    }

    pub fn at(&mut self, step: Step) -> &mut Cluster {
        &mut self.counts[step.0 >> self.halvings]
    }

    pub fn bursts(&self) -> Option<Bursts> {
        let joined = |width| self.counts.chunks(width).map(sum).collect::<Vec<_>>();
        let tries = WIDTHS.map(|width| (ln_evidence(&joined(width)), width));
        let (evidence, width) = tries.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
        if !is_convincing(evidence, WIDTHS.len()) {
            return None;
        }
        let (mut periods, all) = (joined(width), sum(&self.counts));
        let rate = all.failures as f64 / all.operations as f64;
        let excess = |&at: &usize| periods[at].failures as f64 - rate * periods[at].operations as f64;
        let at = (0..periods.len()).max_by(|a, b| excess(a).total_cmp(&excess(b)))?;
        let (worst, place) = (periods[at], self.places[at * width].clone());
        periods.retain(|period| period.operations > 0);
        Some(Bursts { periods, worst, place })
    }
}
