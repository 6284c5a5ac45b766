//! From a rate to a fleet, and from a sweep to its knee.

use super::Interval;

/// The chance of any failure among `hosts` x `tasks` independent operations.
pub fn risk(rate: f64, hosts: u64, tasks: u64) -> f64 {
    if rate <= 0.0 { 0.0 } else { -(hosts as f64 * tasks as f64 * (-rate).ln_1p()).exp_m1() }
}

/// The most hosts whose risk stays under `target` at `rate`.
pub fn largest_fleet(rate: f64, tasks: u64, target: f64) -> u64 {
    ((-target).ln_1p() / (tasks as f64 * (-rate).ln_1p())).floor() as u64
}

/// Among `loads` in ascending order: the end of the unbroken sequence that is shown to be within `limit`, and the
/// first that is shown to be over it. `interval` gives a load's interval at a tail.
pub fn knee(
    loads: usize,
    limit: f64,
    alpha: f64,
    interval: impl Fn(usize, f64) -> Interval,
) -> (Option<usize>, Option<usize>) {
    let last_safe = (0..loads).take_while(|&load| interval(load, alpha).upper <= limit).last();
    (last_safe, (0..loads).find(|&load| interval(load, alpha / loads as f64).lower > limit))
}
