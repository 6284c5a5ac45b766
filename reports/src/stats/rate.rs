//! Intervals for a failure rate.

use statrs::distribution::{ContinuousCDF, Normal};

use super::{Interval, beta};

/// Clopper and Pearson's exact interval for `k` failures in `n` trials. The counts may be fractional.
pub fn clopper_pearson(k: f64, n: f64, tail: f64) -> Interval {
    Interval {
        lower: if k <= 0.0 { 0.0 } else { beta::inverse(tail, k, n - k + 1.0) },
        upper: if k >= n { 1.0 } else { beta::inverse(1.0 - tail, k + 1.0, n - k) },
    }
}

/// The failures and operations of one host or run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cluster {
    pub failures: u64,
    pub operations: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clustered {
    pub interval: Interval,
    /// By how much clustering shrinks the sample, for the lower limit.
    pub design_effect: f64,
    /// The same for the upper limit, which also allows for the largest cluster happening again.
    pub upper_design_effect: f64,
    pub affected: u64,
    /// The upper limit for the share of clusters with any failure.
    pub affected_upper: f64,
}

fn totals(clusters: &[Cluster]) -> (f64, f64) {
    clusters
        .iter()
        .fold((0.0, 0.0), |(k, n), cluster| (k + cluster.failures as f64, n + cluster.operations as f64))
}

/// A modified Korn-Graubard interval. Nothing for fewer than two clusters, whose spread cannot be seen.
pub fn clustered(clusters: &[Cluster], tail: f64) -> Option<Clustered> {
    let m = Some(clusters.len() as f64).filter(|&m| m >= 2.0)?;
    let (k, n) = totals(clusters);
    let rate = k / n;
    let residuals =
        clusters.iter().map(|cluster| (cluster.failures as f64 - rate * cluster.operations as f64).powi(2));
    let variance = m / (m - 1.0) * residuals.sum::<f64>() / (n * n);
    let seen = if k == 0.0 || k == n { 1.0 } else { (variance * n / (rate * (1.0 - rate))).max(1.0) };
    let design_effect = seen * student_squared(tail, m - 1.0) / Normal::standard().inverse_cdf(tail).powi(2);
    let largest = clusters.iter().map(|cluster| cluster.failures).max()?;
    let upper_design_effect = design_effect.max(largest as f64);
    let affected = clusters.iter().filter(|cluster| cluster.failures > 0).count() as u64;
    Some(Clustered {
        interval: Interval {
            lower: clopper_pearson(k / design_effect, n / design_effect, tail).lower,
            upper: clopper_pearson(k / upper_design_effect, n / upper_design_effect, tail).upper,
        },
        design_effect,
        upper_design_effect,
        affected,
        affected_upper: clopper_pearson(affected as f64, m, tail).upper,
    })
}

/// The square of Student's t quantile, through t² / (t² + ν) ~ Beta(1/2, ν/2).
fn student_squared(tail: f64, freedom: f64) -> f64 {
    let x = beta::inverse(1.0 - 2.0 * tail, 0.5, freedom / 2.0);
    freedom * x / (1.0 - x)
}

/// Whether failures share a cluster far more often than independent ones would.
pub fn looks_clustered(clusters: &[Cluster]) -> bool {
    let (k, n) = totals(clusters);
    let pairs = |count: f64| count * (count - 1.0) / 2.0;
    let shared: f64 = clusters.iter().map(|cluster| pairs(cluster.failures as f64)).sum();
    let chance: f64 = clusters.iter().map(|cluster| pairs(cluster.operations as f64)).sum::<f64>() / pairs(n);
    let expected = pairs(k) * chance;
    shared > expected + 5.0 * expected.sqrt() + 3.0 && shared - expected > k / 4.0
}

/// How many trials it would take, at `rate`, for the interval to fall on one side of `limit`.
pub fn trials_to_decide(rate: f64, limit: f64, tail: f64) -> Option<u64> {
    let decides = |n: u64| {
        let interval = clopper_pearson(rate * n as f64, n as f64, tail);
        interval.upper <= limit || interval.lower > limit
    };
    let mut high = (0..34).map(|power| 1 << power).find(|&n| decides(n))?;
    let mut low = high / 2;
    while high - low > 1 {
        let middle = low.midpoint(high);
        if decides(middle) { high = middle } else { low = middle }
    }
    Some(high)
}
