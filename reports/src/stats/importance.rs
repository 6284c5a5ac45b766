//! Importance sampling: faults are injected more often than they really happen, and each operation is weighted by
//! how much likelier that made its luck.

use super::Interval;
use super::rate::clopper_pearson;

const Z: f64 = 1.96;
pub const LEAST_EFFECTIVE_FAILURES: f64 = 50.0;
/// The standard error comes from the spread of the groups, so an interval needs 25 that have failures.
const MOST_FAILURES_PER_GROUP: f64 = 2.0;

/// The logarithm of the weight for `fired` of `opportunities`, drawn at `boosted` instead of `real`.
pub fn log_weight(opportunities: u64, fired: u64, real: f64, boosted: f64) -> f64 {
    let part = |count: u64, log_ratio: f64| if count == 0 { 0.0 } else { count as f64 * log_ratio };
    part(fired, (real / boosted).ln())
        + part(opportunities.saturating_sub(fired), (-real).ln_1p() - (-boosted).ln_1p())
}

/// Operations whose weights share draws. Different groups are taken to be independent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Group {
    pub operations: u64,
    weight: f64,
    squared_weights: f64,
    failed_weight: f64,
    squared_failed_weights: f64,
}

impl Group {
    pub fn add(&mut self, weight: f64, failed: bool) {
        self.operations += 1;
        self.weight += weight;
        self.squared_weights += weight * weight;
        if failed {
            self.failed_weight += weight;
            self.squared_failed_weights += weight * weight;
        }
    }
}

/// The ratio of two sums over groups.
#[derive(Clone, Copy, Debug, Default)]
struct Ratio {
    groups: f64,
    above: f64,
    below: f64,
    above_squared: f64,
    below_squared: f64,
    products: f64,
}

impl Ratio {
    fn add(&mut self, above: f64, below: f64) {
        self.groups += 1.0;
        self.above += above;
        self.below += below;
        self.above_squared += above * above;
        self.below_squared += below * below;
        self.products += above * below;
    }

    fn value(&self) -> f64 {
        if self.below > 0.0 { self.above / self.below } else { 0.0 }
    }

    fn standard_error(&self) -> f64 {
        let value = self.value();
        let residuals = self.above_squared - 2.0 * value * self.products + value * value * self.below_squared;
        if self.groups < 2.0 {
            0.0
        } else {
            (residuals.max(0.0) * self.groups / (self.groups - 1.0)).sqrt() / self.below
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Weighted {
    /// The faults decide how many operations there are, so that number is weighted back too.
    has_open_count: bool,
    weights: Ratio,
    squared_weights: f64,
    failures: Ratio,
    squared_failed_weights: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub rate: f64,
    pub standard_error: f64,
    /// How many of equal weight would tell as much, by Kish's formula.
    pub effective_failures: f64,
    pub effective_operations: f64,
    pub mean_weight: f64,
    pub mean_weight_error: f64,
    /// Unset unless enough failures carry the weight and the weights average one, as they must.
    pub interval: Option<Interval>,
}

impl Weighted {
    pub fn with_open_count() -> Self {
        Self { has_open_count: true, ..Self::default() }
    }

    /// An operation that shares no draw.
    pub fn add(&mut self, weight: f64, failed: bool) {
        let mut alone = Group::default();
        alone.add(weight, failed);
        self.add_group(alone);
    }

    pub fn add_group(&mut self, group: Group) {
        let operations = group.operations as f64;
        self.weights.add(group.weight, operations);
        self.squared_weights += group.squared_weights;
        self.squared_failed_weights += group.squared_failed_weights;
        self.failures.add(group.failed_weight, if self.has_open_count { group.weight } else { operations });
    }

    pub fn estimate(&self) -> Estimate {
        let kish = |sum: f64, squares: f64| if squares > 0.0 { sum * sum / squares } else { 0.0 };
        let (rate, standard_error) = (self.failures.value(), self.failures.standard_error());
        let (mean_weight, mean_weight_error) = (self.weights.value(), self.weights.standard_error());
        let mut effective_failures = kish(self.failures.above, self.squared_failed_weights)
            .min(MOST_FAILURES_PER_GROUP * kish(self.failures.above, self.failures.above_squared));
        let is_grouped = self.weights.groups < self.weights.below;
        if is_grouped && standard_error > 0.0 {
            effective_failures = effective_failures.min((rate / standard_error).powi(2));
        }
        let is_sound = effective_failures >= LEAST_EFFECTIVE_FAILURES
            && (self.has_open_count || (mean_weight - 1.0).abs() <= 4.0 * mean_weight_error + 1e-12);
        let interval = is_sound.then(|| match is_grouped {
            // The sums of groups are skewed, and the normal interval would miss too often.
            true => clopper_pearson(effective_failures, effective_failures / rate.min(1.0), 0.025),
            false => Interval {
                lower: (rate - Z * standard_error).max(0.0),
                upper: (rate + Z * standard_error).min(1.0),
            },
        });
        let effective_operations = kish(self.weights.above, self.squared_weights);
        Estimate {
            rate,
            standard_error,
            effective_failures,
            effective_operations,
            mean_weight,
            mean_weight_error,
            interval,
        }
    }
}
