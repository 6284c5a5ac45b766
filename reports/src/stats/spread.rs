//! Whether groups of operations, such as hosts, differ in their failure rates.
//!
//! A chi-squared test needs groups whose sizes were fixed beforehand, but a client that drops a host at its first failure
//! makes the failing hosts small. A Bayes factor does not depend on when a group was stopped. This one sets a mixture of
//! beta-binomial models against a single rate, with the log-odds of the rate uniform in both. Where there is a single
//! rate its mean is 1, so by Markov's inequality it exceeds 1/α with a probability of at most α, averaged over rates.

use std::collections::BTreeMap;

use statrs::function::gamma::ln_gamma;

use super::ALPHA;
use super::rate::Cluster;

/// From a few groups that have all the failures, to rates that vary by a quarter.
const SHAPES: [f64; 6] = [0.01, 0.05, 0.25, 1.0, 4.0, 16.0];
/// The log-odds of the mean rate, in quarters.
const MEANS: std::ops::Range<i32> = -64..16;

/// The logarithm of the Bayes factor.
pub fn ln_evidence(groups: &[Cluster]) -> f64 {
    let mut alike = BTreeMap::new();
    let (mut failures, mut successes) = (0.0, 0.0);
    for group in groups.iter().filter(|group| group.operations > 0) {
        let counts = (group.failures, group.operations - group.failures);
        *alike.entry(counts).or_insert(0.0) += 1.0;
        (failures, successes) = (failures + counts.0 as f64, successes + counts.1 as f64);
    }
    if failures == 0.0 || successes == 0.0 {
        return f64::NEG_INFINITY;
    }

    let ln_beta = |a: f64, b: f64| ln_gamma(a) + ln_gamma(b) - ln_gamma(a + b);
    let even = ln_beta(failures, successes) - (MEANS.len() as f64 / 4.0).ln();
    let uneven = |shape: f64, mean: i32| -> f64 {
        let odds = (f64::from(mean) / 4.0).exp();
        let (a, b) = (shape * odds.max(1.0), shape / odds.min(1.0));
        let prior = ln_beta(a, b);
        alike.iter().map(|(&(k, m), times)| times * (ln_beta(a + k as f64, b + m as f64) - prior)).sum()
    };
    let models: Vec<f64> = MEANS.flat_map(|mean| SHAPES.map(|shape| uneven(shape, mean))).collect();
    let best = models.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let mean = models.iter().map(|model| (model - best).exp()).sum::<f64>() / models.len() as f64;
    best + mean.ln() - even
}

/// Whether the best of so many `tries` at grouping the operations shows a difference.
pub fn is_convincing(ln_evidence: f64, tries: usize) -> bool {
    ln_evidence > (tries as f64 / ALPHA).ln()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// In how many of 20 fleets a difference is found. Each of 30 hosts leaves each play at its first failure.
    fn findings(plays: u32, rate_of: impl Fn(usize) -> f64) -> usize {
        let random = &mut ChaCha8Rng::seed_from_u64(1);
        let mut is_found = || {
            let mut hosts = [Cluster::default(); 30];
            for (number, host) in hosts.iter_mut().enumerate() {
                for _ in 0..plays {
                    let failure = (1..=20).find(|_| random.random::<f64>() < rate_of(number));
                    host.operations += failure.unwrap_or(20);
                    host.failures += u64::from(failure.is_some());
                }
            }
            is_convincing(ln_evidence(&hosts), 1)
        };
        (0..20).filter(|_| is_found()).count()
    }

    #[test]
    fn dropping_hosts_at_their_first_failure_is_no_difference() {
        for (plays, rate) in [(1, 0.05), (1, 0.3), (10, 0.01)] {
            assert!(findings(plays, |_| rate) <= 1, "{plays} plays at {rate}");
        }
    }

    #[test]
    fn a_few_bad_hosts_are_found() {
        assert!(findings(10, |number| if number < 3 { 0.1 } else { 0.005 }) >= 17);
    }
}
