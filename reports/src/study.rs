//! The results of the commands that make many runs: `sweep` and `hunt`.

use serde::Serialize;

use crate::report::{Quantile, Rate, VariantReport};
use crate::stats::capacity::knee;
use crate::stats::{ALPHA, Interval};
use crate::tally::VariantTally;
use crate::text::percent;

const HARNESS_BUSY: f64 = 0.85;
const MACHINE_BUSY: f64 = 0.9;
const WORST_LAG_MS: f64 = 250.0;
const BATCHES: usize = 10;
/// Student's t for a two-sided 95% interval from ten batches.
const T: f64 = 2.262;

#[derive(Serialize)]
pub struct Sweep {
    pub version: u32,
    pub scenario: String,
    pub seed: u64,
    pub complete: bool,
    /// The one along which the knee is found comes first.
    pub params: Vec<String>,
    pub max_failure_rate: f64,
    pub curves: Vec<Curve>,
}

/// One variant at one value of the second param.
#[derive(Serialize)]
pub struct Curve {
    pub variant: String,
    pub second: Option<String>,
    pub points: Vec<Point>,
    pub knee: Knee,
}

#[derive(Clone, Serialize)]
pub struct Point {
    pub value: String,
    pub operations: u64,
    pub failures: u64,
    pub rate: Rate,
    /// Successes a second.
    pub throughput: Throughput,
    pub latency: Vec<Quantile>,
    /// Why the point does not count towards the knee.
    pub unused: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct Throughput {
    pub estimate: f64,
    pub lower: Option<f64>,
    pub upper: Option<f64>,
}

#[derive(Default, Serialize)]
pub struct Knee {
    pub last_safe: Option<String>,
    pub first_bad: Option<String>,
}

impl Point {
    pub fn new(value: String, report: &VariantReport, tally: &VariantTally, keeps_saturated: bool) -> Self {
        let usage = &report.usage;
        let saturation = [
            (
                usage.harness_busy > HARNESS_BUSY,
                format!("the harness was the bottleneck ({} busy)", percent(usage.harness_busy)),
            ),
            (
                usage.machine_busy > MACHINE_BUSY,
                format!("the machine was the bottleneck ({} busy)", percent(usage.machine_busy)),
            ),
            (usage.worst_lag_ms > WORST_LAG_MS, "the harness's event loop was starved".to_owned()),
        ];
        let saturation =
            saturation.into_iter().find(|(applies, _)| *applies && !keeps_saturated).map(|(_, why)| why);
        Self {
            value,
            operations: report.operations,
            failures: report.failures,
            rate: report.rate.clone(),
            throughput: throughput(report, tally),
            latency: report.latency.clone(),
            unused: report.doubts.first().cloned().or(saturation),
        }
    }
}

/// The interval comes from the spread of ten equal stretches of the run.
fn throughput(report: &VariantReport, tally: &VariantTally) -> Throughput {
    let estimate = report.operations_per_second * (1.0 - report.rate.estimate);
    let buckets = &tally.timeline.buckets;
    let successes = |batch: &[crate::tally::Bucket]| {
        batch.iter().map(|bucket| (bucket.operations - bucket.failures) as f64).sum()
    };
    let batches: Vec<f64> =
        buckets.chunks_exact((buckets.len() / BATCHES).max(1)).take(BATCHES).map(successes).collect();
    let mean = batches.iter().sum::<f64>() / BATCHES as f64;
    let error = (batches.iter().map(|batch| (batch - mean).powi(2)).sum::<f64>()
        / (BATCHES * (BATCHES - 1)) as f64)
        .sqrt();
    let half = (batches.len() == BATCHES && mean > 0.0).then(|| estimate * T * error / mean);
    Throughput {
        estimate,
        lower: half.map(|half| (estimate - half).max(0.0)),
        upper: half.map(|half| estimate + half),
    }
}

impl Knee {
    /// `points` are in order of rising load.
    pub fn of(points: &[(&Point, &VariantTally)], limit: f64) -> Self {
        let used: Vec<_> = points.iter().filter(|(point, _)| point.unused.is_none()).collect();
        let interval = |at: usize, tail| {
            let rate = crate::judge::rate::estimate(used[at].1, None, tail);
            // One run says nothing about faults that hit a whole run.
            if rate.unit == used[at].1.header.gate.unit {
                Interval { lower: rate.lower, upper: rate.upper }
            } else {
                Interval { lower: 0.0, upper: 1.0 }
            }
        };
        let (safe, bad) = knee(used.len(), limit, ALPHA, interval);
        Self {
            last_safe: safe.map(|at| used[at].0.value.clone()),
            first_bad: bad.map(|at| used[at].0.value.clone()),
        }
    }
}

#[derive(Serialize)]
pub struct Hunt {
    pub version: u32,
    pub scenario: String,
    pub seed: u64,
    pub complete: bool,
    pub param: String,
    /// If so, values are in seconds.
    pub is_duration: bool,
    pub range: [f64; 2],
    pub precision: f64,
    /// Runs of the scenario, confirmations included.
    pub trials: u64,
    /// How many an even scan at the same precision would take.
    pub uniform_trials: u64,
    /// The widest stretch, outside the window, in which no value was tried.
    pub widest_untried: f64,
    pub window: Option<RaceWindow>,
    pub probes: Vec<Probe>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Probe {
    pub value: f64,
    pub operations: u64,
    /// Failures, and successes with a warning.
    pub hits: u64,
    pub connections: u64,
}

#[derive(Serialize)]
pub struct RaceWindow {
    /// The lowest and highest values that hit.
    pub from: f64,
    pub to: f64,
    /// The nearest values beyond them that did not, or the ends of the range.
    pub outer: [f64; 2],
    pub centre: f64,
    /// Whether fresh trials at the centre hit too.
    pub confirmed: bool,
    pub hits: u64,
    pub operations: u64,
    /// The 95% interval of the hit rate in those trials.
    pub hit_rate: [f64; 2],
}
