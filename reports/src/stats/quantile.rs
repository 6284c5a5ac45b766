//! Distribution-free limits for a quantile.

use super::beta;

/// P(X <= k) for X ~ Binomial(n, p).
pub fn binomial_cdf(k: u64, n: u64, p: f64) -> f64 {
    if k >= n { 1.0 } else { 1.0 - beta::cdf(p, k as f64 + 1.0, (n - k) as f64) }
}

/// The ranks, counted from 1, of the sorted values that bracket `quantile`. Rank 0 stands for zero, and a rank
/// past `n` for no limit.
pub fn ranks(n: u64, quantile: f64, tail: f64) -> (u64, u64) {
    let inverse = |probability: f64| {
        let (mut low, mut high) = (0, n);
        while low < high {
            let middle = low.midpoint(high);
            if binomial_cdf(middle, n, quantile) < probability { low = middle + 1 } else { high = middle }
        }
        low
    };
    (inverse(tail), inverse(1.0 - tail) + 1)
}
