//! Sweeps, hunts and report cards, for a terminal and as a page.

use askama::Template;

use super::chart::{Chart, Scale, Shape};
use super::html::finish;
use super::interval;
use super::terminal::{BOLD, Page};
use crate::card::{Card, Grade, Row};
use crate::report::Quantile;
use crate::study::{Curve, Hunt, Point, Sweep};
use crate::text::{count, counted, duration, one_line, percent, significant};

const STRIP_WIDTH: usize = 100;
const PLOT_HEIGHT: f64 = 130.0;

/// What both formats show.
#[derive(Template)]
#[template(path = "study.html")]
struct Study {
    title: String,
    parts: Vec<Part>,
}

#[derive(Default)]
struct Part {
    heading: String,
    sentences: Vec<String>,
    headings: Vec<String>,
    rows: Vec<Vec<String>>,
    charts: Vec<Chart>,
    /// A plot in characters, for the terminal.
    strip: Vec<String>,
}

/// For the terminal, and as HTML.
fn both(study: &Study) -> (String, String) {
    let mut page = Page::default();
    page.line(format_args!("{BOLD}{}{BOLD:#}", one_line(&study.title, 200)));
    for part in &study.parts {
        page.blank();
        if !part.heading.is_empty() {
            page.line(format_args!("{BOLD}{}{BOLD:#}", one_line(&part.heading, 200)));
        }
        page.table(&part.headings.iter().map(String::as_str).collect::<Vec<_>>(), part.rows.clone());
        part.strip.iter().for_each(|line| page.line(format_args!("  {line}")));
        if !part.strip.is_empty() {
            page.blank();
        }
        part.sentences.iter().for_each(|sentence| page.wrapped("  ", sentence));
    }
    (page.0, finish(study))
}

pub fn sweep(sweep: &Sweep) -> (String, String) {
    let remark = if sweep.complete { "" } else { ", incomplete" };
    let title =
        format!("{}: sweep of {} (seed {}{remark})", sweep.scenario, sweep.params.join(" and "), sweep.seed);
    both(&Study { title, parts: sweep.curves.iter().map(|curve| curve_part(sweep, curve)).collect() })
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
    let label = |point: &Point| format!("{}{}", point.value, if point.unused.is_some() { " *" } else { "" });
    let range = |[estimate, lower, upper]: [Option<f64>; 3], show: &dyn Fn(f64) -> String| match (
        estimate,
        lower.zip(upper),
    ) {
        (None, _) => "a failure".to_owned(),
        (Some(estimate), None) => show(estimate),
        (Some(estimate), Some((lower, upper))) => {
            format!("{} ({} to {})", show(estimate), show(lower), show(upper))
        }
    };
    let latency = |found: &Quantile| [found.estimate_ms, found.lower_ms, found.upper_ms];
    let throughput =
        |point: &Point| [Some(point.throughput.estimate), point.throughput.lower, point.throughput.upper];
    let number = |value: f64| significant(value, 3);
    let row = |point: &Point| {
        let rate = format!("{} ({})", percent(point.rate.estimate), interval(&point.rate));
        vec![
            label(point),
            rate,
            range(throughput(point), &number),
            range(latency(&point.latency[0]), &duration),
            range(latency(&point.latency[2]), &duration),
        ]
    };
    let step = 88.0 / curve.points.len().max(1) as f64;
    let plot = |caption: &str, values: &dyn Fn(&Point) -> [Option<f64>; 3], show: &dyn Fn(f64) -> String| {
        let marks = curve
            .points
            .iter()
            .enumerate()
            .map(|(at, point)| (12.0 + step * (at as f64 + 0.5), values(point), point.unused.is_none()));
        plot(caption, marks.collect(), show).axis(
            curve
                .points
                .iter()
                .enumerate()
                .map(|(at, point)| (12.0 + step * (at as f64 + 0.5), label(point))),
        )
    };
    Part {
        heading: curve
            .second
            .iter()
            .zip(sweep.params.get(1))
            .fold(curve.variant.clone(), |name, (value, param)| format!("{name}, {param} = {value}")),
        sentences: [knee].into_iter().chain(unused).collect(),
        headings: [param, "failure rate (95% interval)", "successes/s", "p50", "p99"]
            .map(str::to_owned)
            .into(),
        rows: curve.points.iter().map(row).collect(),
        charts: vec![
            plot(
                "Failure rate",
                &|point| [point.rate.estimate, point.rate.lower, point.rate.upper].map(Some),
                &percent,
            ),
            plot("Successes a second", &throughput, &number),
            plot("Latency, p99", &|point| latency(&point.latency[2]), &duration),
        ],
        strip: Vec::new(),
    }
}

/// Dots with whiskers. Each mark has its place across, its value with limits, and whether it is solid.
fn plot(caption: &str, marks: Vec<(f64, [Option<f64>; 3], bool)>, show: &dyn Fn(f64) -> String) -> Chart {
    let scale = Scale::linear(0.0, marks.iter().flat_map(|mark| mark.1).flatten().fold(0.0, f64::max));
    let y = |value: f64| 34.0 + PLOT_HEIGHT * (1.0 - scale.at(value));
    let mut chart = Chart { height: y(0.0) + 8.0, ..Chart::new(caption) };
    chart.text(0.0, 12.0, caption);
    for tick in scale.ticks() {
        chart.shapes.push(Shape::Line { x: [0.0, 100.0], y: [y(tick); 2], class: "grid" });
        chart.text(0.0, y(tick) - 3.0, if tick == 0.0 { "0".to_owned() } else { show(tick) });
    }
    for (x, [estimate, lower, upper], is_solid) in marks {
        chart.shapes.extend(lower.zip(upper).map(|(lower, upper)| Shape::Line {
            x: [x; 2],
            y: [y(lower), y(upper)],
            class: "whisker",
        }));
        chart.shapes.extend(estimate.map(|value| Shape::Dot {
            x,
            y: y(value),
            class: if is_solid { "point" } else { "hollow" },
            title: show(value),
        }));
    }
    chart
}

pub fn hunt(hunt: &Hunt) -> (String, String) {
    let show = |value: f64| {
        let size = match (hunt.is_duration, value.abs()) {
            (true, size @ 1.0..) => format!("{} s", significant(size, 4)),
            (true, size) => format!("{} ms", significant(size * 1000.0, 3)),
            (false, size) => significant(size, 4),
        };
        format!("{}{size}", if value < 0.0 { "-" } else { "" })
    };
    let (param, missed) = (&hunt.param, show(hunt.widest_untried));
    let mut sentences = match &hunt.window {
        None => vec![format!(
            "Found no window. One narrower than {missed} could have been missed, and so could one that hits only rarely."
        )],
        Some(window) => {
            let (widths, [lower, upper]) = (
                [window.to - window.from, window.outer[1] - window.outer[0]].map(show),
                window.hit_rate.map(percent),
            );
            let fresh = format!(
                "{} of {} at {param} = {}",
                count(window.hits),
                counted(window.operations, "fresh operation"),
                show(window.centre)
            );
            vec![
                format!(
                    "Found a window from {param} = {} to {}. It is {} to {} wide.",
                    show(window.from),
                    show(window.to),
                    widths[0],
                    widths[1]
                ),
                match window.confirmed {
                    true => format!(
                        "Confirmed: {fresh} hit it (95% interval {lower} to {upper}). That is the rate when aiming, not in the field."
                    ),
                    false => format!("Not confirmed: {fresh} hit it."),
                },
                format!("Another window narrower than {missed} could have been missed."),
            ]
        }
    };
    sentences.push(format!(
        "{}, where an even scan in steps of {} takes {}.",
        counted(hunt.trials, "trial"),
        show(hunt.precision),
        count(hunt.uniform_trials)
    ));

    let scale = Scale::linear(hunt.range[0], hunt.range[1]);
    let mut strip = [' '; STRIP_WIDTH];
    for probe in &hunt.probes {
        let cell = &mut strip[((scale.at(probe.value) * STRIP_WIDTH as f64) as usize).min(STRIP_WIDTH - 1)];
        *cell = if probe.hits > 0 || *cell == '#' { '#' } else { '.' };
    }
    let (low, high) = (show(hunt.range[0]), show(hunt.range[1]));
    let legend = format!(
        "{low}{:^width$}{high}",
        "# hit   . no hit",
        width = (STRIP_WIDTH + 2).saturating_sub(low.len() + high.len())
    );
    let marks = hunt.probes.iter().map(|probe| {
        (
            scale.at(probe.value) * 100.0,
            [Some(probe.hits as f64 / probe.operations.max(1) as f64), None, None],
            probe.hits > 0,
        )
    });
    let chart = plot(&format!("Share of operations that hit, by {param}"), marks.collect(), &percent)
        .scaled_axis(scale, show);
    let part = Part {
        sentences,
        charts: vec![chart],
        strip: vec![format!("[{}]", String::from_iter(strip)), legend],
        ..Part::default()
    };
    both(&Study {
        title: format!(
            "{}: hunt in {param} (seed {}{})",
            hunt.scenario,
            hunt.seed,
            if hunt.complete { "" } else { ", incomplete" }
        ),
        parts: vec![part],
    })
}

pub fn card(card: &Card) -> (String, String) {
    let mark = |grade: Grade| match grade {
        Grade::Recovers => "✓",
        Grade::NotApplicable => " ",
        Grade::NotTried => "?",
        Grade::FailsFast => "•",
        _ => "✗",
    };
    let result = |row: &Row| {
        format!(
            "{} {}{}",
            mark(row.result),
            row.result.words(),
            row.was.map(|was| format!(" (was: {})", was.words())).unwrap_or_default()
        )
    };
    let cells = |row: &Row| {
        vec![row.name.clone(), row.fault.clone(), result(row), row.time_ms.map(duration).unwrap_or_default()]
    };
    let names = |is_wanted: &dyn Fn(&&Row) -> bool| {
        card.rows.iter().filter(is_wanted).map(|row| row.name.as_str()).collect::<Vec<_>>().join(", ")
    };
    let (defects, worse) = (names(&|row| row.result.is_defect()), names(&|row| row.is_worse()));
    let (untried, lost) = (names(&|row| row.result == Grade::NotTried), names(&|row| row.is_lost()));
    let doubt = if worse.is_empty() { "Inconclusive: these" } else { "These" };
    let sentences = [
        (!defects.is_empty()).then(|| format!("Defects: {defects}.")),
        (defects.is_empty() && untried.is_empty() && lost.is_empty())
            .then(|| "No defect: the client recovers or fails fast under every fault that applies.".to_owned()),
        (!worse.is_empty()).then(|| format!("Worse than the baseline: {worse}.")),
        (!untried.is_empty())
            .then(|| format!("{doubt} rows could not be tried, and may hide defects: {untried}.")),
        (!lost.is_empty()).then(|| {
            format!(
                "{doubt} rows were tried in the baseline and not here: {lost}. If that is intended, make a new baseline."
            )
        }),
        card.rows
            .iter()
            .all(|row| row.scenario.is_none())
            .then(|| "With --out, each row gets a scenario file that repeats it.".to_owned()),
    ];
    let headings = ["row", "when", "the client", "time"].map(str::to_owned).into();
    let mut parts = vec![Part {
        sentences: sentences.into_iter().flatten().collect(),
        headings,
        rows: card.rows.iter().map(cells).collect(),
        ..Part::default()
    }];
    for row in card.rows.iter().filter(|row| row.remedy.is_some()) {
        let said = (!row.detail.is_empty()).then(|| format!("It said: {}", one_line(&row.detail, 300)));
        let sentences = [
            said,
            row.remedy.as_ref().map(|remedy| format!("Remedy: {remedy}")),
            row.scenario.as_ref().map(|file| format!("Repeat it with {file}.")),
        ];
        parts.push(Part {
            heading: format!("{}: {}", row.name, row.result.words()),
            sentences: sentences.into_iter().flatten().collect(),
            ..Part::default()
        });
    }
    let reasons = |grade: Grade| {
        let rows = card.rows.iter().filter(|row| row.result == grade);
        rows.map(|row| format!("{}: {}.", row.name, one_line(&row.detail, 400))).collect::<Vec<_>>()
    };
    for (heading, sentences) in [
        ("Not tried", reasons(Grade::NotTried)),
        ("Not applicable", reasons(Grade::NotApplicable)),
        ("Assumed", card.assumptions.clone()),
    ] {
        if !sentences.is_empty() {
            parts.push(Part { heading: heading.to_owned(), sentences, ..Part::default() });
        }
    }
    let versions: String =
        card.versions.iter().map(|(name, version)| format!("{name} {version}, ")).collect();
    both(&Study {
        title: format!(
            "Audit of {} ({versions}{} mode{})",
            one_line(&card.client, 100),
            card.mode.name(),
            if card.complete { "" } else { ", incomplete" }
        ),
        parts,
    })
}
