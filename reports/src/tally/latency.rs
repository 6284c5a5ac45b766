//! The durations of operations. Failures rank after every success, so that giving up early never looks fast.

use hdrhistogram::Histogram;

use crate::stats::quantile::ranks;

const LONGEST_MICROS: u64 = 1 << 44;

#[derive(Clone, Debug)]
pub struct Latencies {
    /// Of successes, in microseconds, to three digits.
    micros: Histogram<u64>,
    failures: u64,
}

/// In milliseconds. Infinite where the rank falls among the failures or past the end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub estimate: f64,
    pub lower: f64,
    pub upper: f64,
}

impl Default for Latencies {
    fn default() -> Self {
        Self {
            micros: Histogram::new_with_max(LONGEST_MICROS, 3).expect("the bounds are constants"),
            failures: 0,
        }
    }
}

impl Latencies {
    pub fn add(&mut self, ok: bool, duration_ms: f64) {
        if ok {
            self.micros.saturating_record((duration_ms * 1000.0).round() as u64)
        } else {
            self.failures += 1
        }
    }

    pub fn limits(&self, quantile: f64, tail: f64) -> Limits {
        let n = self.micros.len() + self.failures;
        let (lower, upper) = ranks(n, quantile, tail);
        let millis = |micros: Option<u64>| micros.map_or(f64::INFINITY, |micros| micros as f64 / 1000.0);
        Limits {
            estimate: millis(self.at(((quantile * n as f64).ceil() as u64).max(1))),
            lower: if lower == 0 {
                0.0
            } else {
                millis(self.at(lower).map(|top| self.micros.lowest_equivalent(top)))
            },
            upper: millis(self.at(upper)),
        }
    }

    /// The top of the histogram's bin that holds this rank.
    fn at(&self, rank: u64) -> Option<u64> {
        let mut seen = 0;
        let mut bins = self.micros.iter_recorded();
        let bin = bins.find(|bin| {
            seen += bin.count_at_value();
            seen >= rank
        });
        bin.map(|bin| bin.value_iterated_to())
    }

    /// Each duration in milliseconds, with the number of successes that took it.
    pub fn bins(&self) -> impl Iterator<Item = (f64, u64)> {
        self.micros.iter_recorded().map(|bin| (bin.value_iterated_to() as f64 / 1000.0, bin.count_at_value()))
    }
}
