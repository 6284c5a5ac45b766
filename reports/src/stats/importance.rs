//! Importance sampling: faults are injected more often than they really happen, and each operation is weighted by
//! how much likelier that made its luck.

use super::Interval;

const Z: f64 = 1.96;
const LEAST_EFFECTIVE_FAILURES: f64 = 50.0;

/// The logarithm of the weight for `fired` of `opportunities`, drawn at `boosted` instead of `real`.
pub fn log_weight(opportunities: u64, fired: u64, real: f64, boosted: f64) -> f64 {
    let part = |count: u64, log_ratio: f64| if count == 0 { 0.0 } else { count as f64 * log_ratio };
    part(fired, (real / boosted).ln())
        + part(opportunities.saturating_sub(fired), (-real).ln_1p() - (-boosted).ln_1p())
}

/// A running mean and spread, by Welford's method.
#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    count: f64,
    mean: f64,
    squares: f64,
}

impl Moments {
    fn add(&mut self, value: f64) {
        let step = value - self.mean;
        self.count += 1.0;
        self.mean += step / self.count;
        self.squares += step * (value - self.mean);
    }

    fn standard_error(&self) -> f64 {
        if self.count < 2.0 { 0.0 } else { (self.squares / (self.count - 1.0) / self.count).sqrt() }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Weighted {
    weights: Moments,
    failures: Moments,
}

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub rate: f64,
    pub standard_error: f64,
    pub effective_failures: f64,
    pub mean_weight: f64,
    pub mean_weight_error: f64,
    /// Unset unless enough failures carry the weight and the weights average one, as they must.
    pub interval: Option<Interval>,
}

impl Weighted {
    pub fn add(&mut self, weight: f64, failed: bool) {
        self.weights.add(weight);
        self.failures.add(if failed { weight } else { 0.0 });
    }

    pub fn estimate(&self) -> Estimate {
        let Moments { count, mean: rate, squares } = self.failures;
        let effective_failures =
            if rate > 0.0 { (count * rate).powi(2) / (squares + count * rate * rate) } else { 0.0 };
        let (standard_error, mean_weight_error) =
            (self.failures.standard_error(), self.weights.standard_error());
        let is_sound = effective_failures >= LEAST_EFFECTIVE_FAILURES
            && (self.weights.mean - 1.0).abs() <= 4.0 * mean_weight_error + 1e-12;
        let interval = is_sound.then(|| Interval {
            lower: (rate - Z * standard_error).max(0.0),
            upper: (rate + Z * standard_error).min(1.0),
        });
        Estimate {
            rate,
            standard_error,
            effective_failures,
            mean_weight: self.weights.mean,
            mean_weight_error,
            interval,
        }
    }
}
