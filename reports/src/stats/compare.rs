//! Whether a candidate fails more than its baseline. The p-values are one-sided.

use super::rate::clopper_pearson;
use super::{Interval, beta};

/// Failures and trials, which may be fractional.
pub type Sample = (f64, f64);

/// The conditional binomial test: given all the failures, how surprising is the candidate's share of them?
pub fn unpaired_p_value((k1, n1): Sample, (k0, n0): Sample) -> f64 {
    if k1 <= 0.0 { 1.0 } else { beta::cdf(n1 / (n1 + n0), k1, k0 + 1.0) }
}

/// For the candidate's rate over the baseline's.
pub fn ratio_interval((k1, n1): Sample, (k0, n0): Sample, tail: f64) -> Interval {
    let share = clopper_pearson(k1, k1 + k0, tail);
    let ratio = |share: f64| share / (1.0 - share) * n0 / n1;
    Interval { lower: ratio(share.lower), upper: ratio(share.upper) }
}

/// McNemar's exact test, on the pairs in which only one side did worse.
pub fn paired_p_value(candidate_worse: u64, baseline_worse: u64) -> f64 {
    unpaired_p_value((candidate_worse as f64, 1.0), (baseline_worse as f64, 1.0))
}

/// Holm's correction for testing several things at once, in the order given.
pub fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..p_values.len()).collect();
    order.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let (mut adjusted, mut highest) = (vec![1.0; p_values.len()], 0f64);
    for (rank, at) in order.into_iter().enumerate() {
        highest = highest.max((p_values.len() - rank) as f64 * p_values[at]);
        adjusted[at] = highest.min(1.0);
    }
    adjusted
}
