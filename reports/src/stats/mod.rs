//! Intervals and tests. `docs/statistics.md` explains when each applies.

mod beta;
pub mod capacity;
pub mod compare;
pub mod importance;
pub mod quantile;
pub mod rate;
pub mod sequential;
pub mod spread;

/// The error on each side of an interval that is reported: two-sided 95%.
pub const REPORT_TAIL: f64 = 0.025;
/// The error that a verdict may make in each direction.
pub const ALPHA: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub lower: f64,
    pub upper: f64,
}
