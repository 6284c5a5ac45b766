//! Seeded draws. A draw is a hash of where it is made, so no draw depends on another or on scheduling.

use std::ops::RangeInclusive;
use std::time::Duration;

use siphasher::sip::SipHasher13;

/// A position in the tree of draws: start from the seed and narrow by names and numbers.
///
/// A seed must fail the same operations in every release, so the mixing is fixed and pinned by a test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(u64);

impl Key {
    pub fn new(seed: u64) -> Self {
        Self(0).at(seed)
    }

    pub fn named(self, name: &str) -> Self {
        self.at(digest(name))
    }

    /// One round of SplitMix64. A stream cipher would cost more than the rest of a decision together.
    pub fn at(self, index: u64) -> Self {
        let mut z = self.0.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(z ^ (z >> 31))
    }

    /// Uniform in [0, 1).
    pub fn unit(self) -> f64 {
        (self.0 >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Uniform in `range`.
    pub fn among(self, range: &RangeInclusive<Duration>) -> Duration {
        *range.start() + (*range.end() - *range.start()).mul_f64(self.unit())
    }
}

/// The number that stands for `name` in [`Key::at`], for callers that use a name many times.
pub fn digest(name: &str) -> u64 {
    SipHasher13::new().hash(name.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_are_the_same_in_every_release() {
        assert_eq!(Key::new(0), Key(0xe220_a839_7b1d_cdaf));
        assert_eq!(
            Key::new(7).named("refuse").named("web-1.fleet.test").at(17).at(0),
            Key(2_216_762_586_982_185_682)
        );
    }

    #[test]
    fn neighbouring_draws_are_uniform_and_independent() {
        let key = Key::new(1).named("rule");
        let mut cells = [0f64; 100];
        for op in 0..200_000 {
            let tenth = |index| (key.at(op).at(index).unit() * 10.0) as usize;
            cells[tenth(0) * 10 + tenth(1)] += 1.0;
        }
        let chi_square: f64 = cells.iter().map(|seen| (seen - 2000.0).powi(2) / 2000.0).sum();
        assert!(chi_square < 149.0, "{chi_square} is past the 99.9th percentile for 99 degrees of freedom");
    }
}
