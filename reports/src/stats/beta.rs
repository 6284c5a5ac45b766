//! The regularised incomplete beta function and its inverse.
//!
//! statrs has both, but stops its continued fraction after 140 terms and subtracts huge log-gammas, so it
//! goes wrong at the sample sizes that rare failures need.

use statrs::function::gamma::ln_gamma;

const MOST_TERMS: u32 = 1_000_000;
const TINY: f64 = 1e-300;

/// ln Γ(x) less Stirling's approximation of it.
fn stirling_error(x: f64) -> f64 {
    if x < 15.0 {
        return ln_gamma(x) - ((x - 0.5) * x.ln() - x + 0.5 * std::f64::consts::TAU.ln());
    }
    let square = x * x;
    (1.0 / 12.0 - (1.0 / 360.0 - (1.0 / 1260.0 - 1.0 / (1680.0 * square)) / square) / square) / x
}

/// x^a (1-x)^b / B(a, b), arranged so that no two large numbers are subtracted.
fn front(x: f64, a: f64, b: f64) -> f64 {
    let n = a + b;
    let excess = x * n - a;
    let ln_ratio = |gain: f64, direct: f64| if gain.abs() < 0.5 { gain.ln_1p() } else { direct.ln() };
    let exponent = a * ln_ratio(excess / a, x * n / a) + b * ln_ratio(-excess / b, (1.0 - x) * n / b);
    let correction = stirling_error(n) - stirling_error(a) - stirling_error(b);
    (exponent + correction).exp() * (a * b / (n * std::f64::consts::TAU)).sqrt()
}

/// The continued fraction of DLMF 8.17.22, by Lentz's method.
fn fraction(x: f64, a: f64, b: f64) -> f64 {
    let nonzero = |value: f64| if value.abs() < TINY { TINY } else { value };
    let (mut c, mut d, mut value) = (1.0, 0.0, 1.0);
    for term in 1..MOST_TERMS {
        let m = f64::from(term / 2);
        let numerator = match term % 2 {
            1 => -(a + m) * (a + b + m) * x / ((a + 2.0 * m) * (a + 2.0 * m + 1.0)),
            _ => m * (b - m) * x / ((a + 2.0 * m - 1.0) * (a + 2.0 * m)),
        };
        d = 1.0 / nonzero(1.0 + numerator * d);
        c = nonzero(1.0 + numerator / c);
        value *= c * d;
        if term % 2 == 1 && (c * d - 1.0).abs() < 1e-15 {
            break;
        }
    }
    1.0 / value
}

/// P(X <= x) for X ~ Beta(a, b).
pub fn cdf(x: f64, a: f64, b: f64) -> f64 {
    if x <= 0.0 || x >= 1.0 {
        return x.clamp(0.0, 1.0);
    }
    if x < (a + 1.0) / (a + b + 2.0) {
        front(x, a, b) * fraction(x, a, b) / a
    } else {
        1.0 - front(x, a, b) * fraction(1.0 - x, b, a) / b
    }
}

/// The x at which [`cdf`] reaches `probability`.
pub fn inverse(probability: f64, a: f64, b: f64) -> f64 {
    // Positive floats are ordered like their bits, so this bisects the exponent first and finds 1e-35 as
    // precisely as 0.5.
    let (mut low, mut high) = (0, 1f64.to_bits());
    while high - low > 1 << 8 {
        let middle = low.midpoint(high);
        if cdf(f64::from_bits(middle), a, b) < probability { low = middle } else { high = middle }
    }
    f64::from_bits(high)
}
