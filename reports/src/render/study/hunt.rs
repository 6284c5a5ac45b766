//! The window that `hunt` found.

use super::plot::{Mark, Plot};
use super::{Part, Study, both, incomplete};
use crate::gate::Verdict;
use crate::render::chart::Scale;
use crate::study::Hunt;
use crate::text::{count, counted, percent, significant};

const STRIP_WIDTH: usize = 100;

pub fn hunt(hunt: &Hunt) -> (String, String) {
    let show = |value: f64| {
        let size = match (hunt.is_duration, value.abs()) {
            (true, size @ 0.9995..) => format!("{} s", significant(size, 4)),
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
    let across = |value: f64| scale.at(value) * 100.0;
    let marks = hunt.probes.iter().map(|probe| Mark {
        x: across(probe.value),
        estimate: Some(probe.hits as f64 / probe.operations.max(1) as f64),
        interval: None,
        is_solid: probe.hits > 0,
    });
    let plot = Plot {
        caption: &format!("Share of operations that hit, by {param}"),
        marks: marks.collect(),
        band: hunt.window.as_ref().map(|window| ([window.from, window.to].map(across), "window")),
        ..Plot::default()
    };
    let part = Part {
        sentences,
        charts: vec![plot.draw(&percent).scaled_axis(scale, show)],
        caption: "Each dot is a value that was tried. A hollow one had no hit.",
        strip: vec![format!("[{}]", String::from_iter(strip)), legend],
        ..Part::default()
    };
    let (verdict, words) = match &hunt.window {
        Some(window) if window.confirmed => (Verdict::Fail, "a window"),
        Some(_) => (Verdict::Inconclusive, "not confirmed"),
        None if hunt.complete => (Verdict::Pass, "no window"),
        None => (Verdict::Inconclusive, "no window so far"),
    };
    both(&Study {
        title: format!("{}: hunt in {param}", hunt.scenario),
        setting: format!("seed {}{}", hunt.seed, incomplete(hunt.complete)),
        badge: Some((verdict.into(), words.to_owned())),
        parts: vec![part],
    })
}
