//! The curves of `sweep`.

use super::plot::{Mark, Plot};
use super::{Part, Study, both, incomplete};
use crate::render::chart::Chart;
use crate::render::table::{Cell, Table};
use crate::report::Quantile;
use crate::study::{Curve, Point, Sweep};
use crate::text::{duration, percent, significant};

/// Room for the labels of the upright axis, in percent.
const MARGIN: f64 = 12.0;
/// As many as fit across a narrow screen.
const MOST_LABELS: usize = 8;

/// A value, and its lower and upper limits.
type Figure = [Option<f64>; 3];

pub fn sweep(sweep: &Sweep) -> (String, String) {
    both(&Study {
        title: format!("{}: sweep of {}", sweep.scenario, sweep.params.join(" and ")),
        setting: format!("seed {}{}", sweep.seed, incomplete(sweep.complete)),
        badge: None,
        parts: sweep.curves.iter().map(|curve| curve_part(sweep, curve)).collect(),
    })
}

fn curve_part(sweep: &Sweep, curve: &Curve) -> Part {
    let (param, limit) = (&sweep.params[0], percent(sweep.max_failure_rate));
    let knee = match (&curve.knee.last_safe, &curve.knee.first_bad) {
        (Some(safe), Some(bad)) => format!(
            "The knee lies between {param} = {safe}, shown to stay within {limit}, and {bad}, shown to exceed it."
        ),
        (Some(safe), None) => format!(
            "Up to {param} = {safe} is shown to stay within {limit}. No value is shown to exceed it, so the knee lies beyond."
        ),
        (None, Some(bad)) => {
            format!("{param} = {bad} is shown to exceed {limit}, and no value is shown to stay within it.")
        }
        (None, None) => format!(
            "No value is shown to stay within {limit} or to exceed it. Run more operations, or at a load that this machine can carry."
        ),
    };
    let unused = curve.points.iter().filter_map(|point| {
        Some(format!("* {param} = {} is not used: {}", point.value, point.unused.as_ref()?))
    });
    let cell = |[estimate, lower, upper]: Figure, show: &dyn Fn(f64) -> String| Cell {
        text: estimate.map_or("a failure".to_owned(), show),
        aside: estimate
            .and(lower.zip(upper))
            .map(|(lower, upper)| format!("{} to {}", show(lower), show(upper))),
        ..Cell::default()
    };
    let row = |point: &Point| -> Vec<Cell> {
        let note = match Some(&point.value) {
            value if value == curve.knee.last_safe.as_ref() => "before the knee",
            value if value == curve.knee.first_bad.as_ref() => "after the knee",
            _ => "",
        };
        vec![
            Cell { text: label(point), note: note.to_owned(), ..Cell::default() },
            cell(rate(point), &percent),
            cell(throughput(point), &number),
            cell(latency(&point.latency[0]), &duration),
            cell(latency(&point.latency[2]), &duration),
        ]
    };
    let headings = [param.as_str(), "failure rate (95% interval)", "successes/s", "p50", "p99"];
    Part {
        heading: curve
            .second
            .iter()
            .zip(sweep.params.get(1))
            .fold(curve.variant.clone(), |name, (value, param)| format!("{name}, {param} = {value}")),
        sentences: [knee].into_iter().chain(unused).collect(),
        table: Table { is_by_value: true, ..Table::new(&headings, curve.points.iter().map(row)) },
        charts: vec![
            chart(curve, &format!("Failure rate, by {param}"), Some(sweep.max_failure_rate), &rate, &percent),
            chart(curve, "Successes a second", None, &throughput, &number),
            chart(curve, "Latency, p99", None, &|point| latency(&point.latency[2]), &duration),
        ],
        caption: "A whisker is the 95% interval. A hollow dot is not used for the knee, and ✗ marks a p99 that \
                  falls among the failures.",
        ..Part::default()
    }
}

fn label(point: &Point) -> String {
    format!("{}{}", point.value, if point.unused.is_some() { " *" } else { "" })
}

fn rate(point: &Point) -> Figure {
    [point.rate.estimate, point.rate.lower, point.rate.upper].map(Some)
}

fn latency(found: &Quantile) -> Figure {
    [found.estimate_ms, found.lower_ms, found.upper_ms]
}

fn throughput(point: &Point) -> Figure {
    [Some(point.throughput.estimate), point.throughput.lower, point.throughput.upper]
}

fn number(value: f64) -> String {
    significant(value, 3)
}

fn chart(
    curve: &Curve,
    caption: &str,
    limit: Option<f64>,
    figure: &dyn Fn(&Point) -> Figure,
    show: &dyn Fn(f64) -> String,
) -> Chart {
    let points = || curve.points.iter().enumerate();
    let across = |nth: usize| MARGIN + (100.0 - MARGIN) * (nth as f64 + 0.5) / curve.points.len() as f64;
    let mark = |(nth, point): (usize, &Point)| {
        let [estimate, lower, upper] = figure(point);
        Mark { x: across(nth), estimate, interval: lower.zip(upper), is_solid: point.unused.is_none() }
    };
    let place = |value: &Option<String>| {
        points().find(|(_, point)| Some(&point.value) == value.as_ref()).map(|(nth, _)| across(nth))
    };
    let band = match (place(&curve.knee.last_safe), place(&curve.knee.first_bad)) {
        (Some(safe), Some(bad)) => Some(([safe.min(bad), safe.max(bad)], "knee")),
        (Some(safe), None) => Some(([safe, 100.0], "knee →")),
        (None, Some(bad)) => Some(([MARGIN, bad], "← knee")),
        (None, None) => None,
    };
    let labelled = points().step_by(curve.points.len().div_ceil(MOST_LABELS).max(1));
    let plot = Plot { caption, marks: points().map(mark).collect(), band, limit, is_curve: true };
    plot.draw(show).axis(labelled.map(|(nth, point)| (across(nth), label(point))))
}
