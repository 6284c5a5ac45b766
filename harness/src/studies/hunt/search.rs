//! Chooses the values to try. It does no I/O.
//!
//! A race lies where behaviour changes: on one side of it the client reuses its connection, and on the other it
//! opens a new one. So a change in the number of connections is bisected first, and finds a window of any width in a
//! few steps. Failing that, the widest untried stretches are halved.

use flakeline_reports::study::Probe;

/// Connections per operation that differ by less than this are the same behaviour.
const CHANGE: f64 = 0.1;

pub(super) struct Search {
    pub range: [f64; 2],
    pub precision: f64,
    /// In order of value.
    pub probes: Vec<Probe>,
}

impl Search {
    pub fn add(&mut self, probe: Probe) {
        self.probes.insert(self.probes.partition_point(|other| other.value < probe.value), probe);
    }

    /// The positions of the first and last probe of the window: the hits around the strongest, across single misses.
    pub fn window(&self) -> Option<(usize, usize)> {
        let strongest = (0..self.probes.len())
            .filter(|&at| self.probes[at].hits > 0)
            .max_by_key(|&at| self.probes[at].hits)?;
        let is_hit = |at: &usize| self.probes.get(*at).is_some_and(|probe| probe.hits > 0);
        let extend = |step: isize| {
            std::iter::successors(Some(strongest), |at| {
                [step, 2 * step].into_iter().filter_map(|step| at.checked_add_signed(step)).find(is_hit)
            })
            .last()
        };
        extend(-1).zip(extend(1))
    }

    /// Up to `most` values to try side by side. None means that the search is over.
    pub fn next(&self, most: usize) -> Vec<f64> {
        if self.probes.len() < 2 {
            return self.range.into_iter().skip(self.probes.len()).take(most).collect();
        }
        let width = |at: usize| self.probes[at + 1].value - self.probes[at].value;
        let rate = |at: usize| self.probes[at].connections as f64 / self.probes[at].operations.max(1) as f64;
        let open = (0..self.probes.len() - 1).filter(|&at| width(at) > self.precision);
        let change = |at: usize| (rate(at + 1) - rate(at)).abs();
        let mut stretches: Vec<usize> = match self.window() {
            Some((first, last)) => open.filter(|&at| at + 1 == first || at == last).collect(),
            None => match open
                .clone()
                .filter(|&at| change(at) > CHANGE)
                .max_by(|&a, &b| change(a).total_cmp(&change(b)))
            {
                Some(sharpest) => vec![sharpest],
                None => open.collect(),
            },
        };
        stretches.sort_by(|&a, &b| width(b).total_cmp(&width(a)));
        stretches.into_iter().take(most).map(|at| self.probes[at].value + width(at) / 2.0).collect()
    }

    pub fn widest_untried(&self) -> f64 {
        let inside = self.window().map_or(0..0, |(first, last)| first..last);
        let stretches = self.probes.windows(2).enumerate().filter(|(at, _)| !inside.contains(at));
        let widest = stretches.map(|(_, pair)| pair[1].value - pair[0].value).reduce(f64::max);
        widest.unwrap_or(if inside.is_empty() { self.range[1] - self.range[0] } else { 0.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The window found in 0..500 at a precision of 1, and the trials that it took.
    fn hunt(window: std::ops::Range<f64>, has_clue: bool) -> (f64, f64, usize) {
        let mut search = Search { range: [0.0, 500.0], precision: 1.0, probes: Vec::new() };
        while let values @ [_, ..] = &search.next(4)[..] {
            for &value in values {
                search.add(Probe {
                    value,
                    operations: 2,
                    hits: window.contains(&value).into(),
                    connections: 1 + u64::from(has_clue && value >= window.end),
                });
            }
        }
        let (first, last) = search.window().unwrap();
        (search.probes[first].value, search.probes[last].value, search.probes.len())
    }

    #[test]
    fn a_window_anywhere_takes_under_a_fifth_of_an_even_scan() {
        for start in (0..490).map(f64::from) {
            for (has_clue, most_trials) in [(true, 22), (false, 80)] {
                let (from, to, trials) = hunt(start..start + 10.0, has_clue);
                assert!(
                    from - start <= 1.0 && start + 10.0 - to <= 1.0 && trials <= most_trials,
                    "{start}: {from}..{to} in {trials}"
                );
            }
        }
    }
}
