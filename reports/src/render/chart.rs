//! Charts as lists of shapes, which a template draws as SVG. Across is in percent and down in pixels, so that a
//! chart fits any screen while its text stays the same size.

use crate::history::FaultHeader;
use crate::report::VariantReport;
use crate::tally::{Latencies, Timeline};
use crate::text::{self, count, duration, one_line, percent};

const AXIS_HEIGHT: f64 = 22.0;

#[derive(Default)]
pub struct Chart {
    /// For screen readers.
    pub label: String,
    pub height: f64,
    pub shapes: Vec<Shape>,
}

pub enum Shape {
    Bar { x: f64, width: f64, y: f64, height: f64, class: &'static str, title: String },
    Line { x: [f64; 2], y: [f64; 2], class: &'static str },
    Dot { x: f64, y: f64, class: &'static str, title: String },
    Text { x: f64, y: f64, anchor: &'static str, text: String },
}

/// Maps values to the range from 0 to 1.
#[derive(Clone, Copy)]
pub struct Scale {
    low: f64,
    high: f64,
    is_log: bool,
}

impl Scale {
    pub fn linear(low: f64, high: f64) -> Self {
        Self { low, high: if high > low { high } else { low + 1.0 }, is_log: false }
    }

    /// From 0 to the first round value that is at least `high`.
    pub fn up_to(high: f64) -> Self {
        let step = Self::linear(0.0, high).ticks().get(1).copied().unwrap_or(1.0);
        Self::linear(0.0, (high / step - 1e-9).ceil() * step)
    }

    pub fn is_log(&self) -> bool {
        self.is_log
    }

    /// Widened to whole powers of ten.
    pub fn log(low: f64, high: f64) -> Self {
        let low = low.clamp(1e-12, 1e15).log10().floor();
        Self { low, high: high.clamp(1e-12, 1e15).log10().ceil().max(low + 1.0), is_log: true }
    }

    pub fn at(&self, value: f64) -> f64 {
        let value = if self.is_log { value.max(1e-300).log10() } else { value };
        ((value - self.low) / (self.high - self.low)).clamp(0.0, 1.0)
    }

    /// At most six round values.
    pub fn ticks(&self) -> Vec<f64> {
        let span = self.high - self.low;
        let power = 10f64.powf((span / 5.0).log10().floor());
        let step = [1.0, 2.0, 5.0, 10.0]
            .map(|factor| factor * power)
            .into_iter()
            .find(|step| span / step <= 5.0)
            .unwrap_or(span);
        let step = if self.is_log { step.max(1.0) } else { step };
        let ticks = (0..7)
            .map(|tick| ((self.low / step).ceil() + f64::from(tick)) * step)
            .filter(|&tick| tick <= self.high + span * 1e-9);
        ticks.map(|tick| if self.is_log { 10f64.powf(tick) } else { tick }).collect()
    }
}

impl Chart {
    pub fn new(label: impl Into<String>) -> Self {
        Self { label: label.into(), ..Self::default() }
    }

    /// Keeps text at the edges inside the chart.
    pub fn text(&mut self, x: f64, y: f64, text: impl AsRef<str>) {
        let anchor = if x < 6.0 {
            "start"
        } else if x > 92.0 {
            "end"
        } else {
            "middle"
        };
        self.shapes.push(Shape::Text { x, y, anchor, text: one_line(text.as_ref(), 60) });
    }

    /// Ends the chart with an axis under what it has so far.
    pub fn axis(mut self, ticks: impl IntoIterator<Item = (f64, String)>) -> Self {
        self.shapes.push(Shape::Line { x: [0.0, 100.0], y: [self.height; 2], class: "axis" });
        for (x, label) in ticks {
            self.shapes.push(Shape::Line { x: [x; 2], y: [self.height, self.height + 4.0], class: "axis" });
            self.text(x, self.height + 17.0, label);
        }
        self.height += AXIS_HEIGHT;
        self
    }

    pub fn scaled_axis(self, scale: Scale, label: impl Fn(f64) -> String) -> Self {
        self.axis(
            scale
                .ticks()
                .into_iter()
                .map(|tick| (scale.at(tick) * 100.0, if tick == 0.0 { "0".to_owned() } else { label(tick) })),
        )
    }

    /// Adds a captioned row of bars. Each has its left edge, width, value and description.
    fn bars(&mut self, caption: &str, height: f64, class: &'static str, bars: Vec<(f64, f64, u64, String)>) {
        let most = bars.iter().map(|bar| bar.2).max().unwrap_or(0);
        self.text(
            0.0,
            self.height + 14.0,
            if most > 0 {
                format!("{caption} (tallest: {})", count(most))
            } else {
                format!("{caption}: none")
            },
        );
        self.height += 20.0 + if most > 0 { height } else { 0.0 };
        for (x, width, value, title) in bars.into_iter().filter(|bar| bar.2 > 0) {
            let height = (height * value as f64 / most as f64).max(2.0);
            self.shapes.push(Shape::Bar { x, width, y: self.height - height, height, class, title });
        }
    }
}

/// Each variant's rate and interval on one logarithmic scale.
pub(super) fn rates(variants: &[VariantReport]) -> Chart {
    let ran = || variants.iter().filter(|variant| variant.operations > 0);
    let lowest = ran().map(|variant| {
        if variant.failures > 0 {
            variant.rate.lower.max(variant.rate.estimate / 100.0)
        } else {
            variant.rate.upper / 3.0
        }
    });
    let scale =
        Scale::log(lowest.fold(1.0, f64::min), ran().map(|variant| variant.rate.upper).fold(0.0, f64::max));
    let mut chart = Chart::new("The failure rate of each variant, with its 95% interval");
    for variant in ran() {
        let [lower, estimate, upper] = [variant.rate.lower, variant.rate.estimate, variant.rate.upper]
            .map(|rate| scale.at(rate) * 100.0);
        let (y, title) = (chart.height + 27.0, super::interval(&variant.rate));
        chart.text(
            0.0,
            y - 12.0,
            format!("{}: {}", one_line(&variant.name, 30), percent(variant.rate.estimate)),
        );
        chart.shapes.push(Shape::Line { x: [0.0, 100.0], y: [y; 2], class: "grid" });
        chart.shapes.push(Shape::Bar {
            x: lower,
            width: (upper - lower).max(0.2),
            y: y - 4.0,
            height: 8.0,
            class: "range",
            title: title.clone(),
        });
        chart.shapes.extend((variant.failures > 0).then_some(Shape::Dot {
            x: estimate,
            y,
            class: "point",
            title,
        }));
        chart.height += 42.0;
    }
    chart.scaled_axis(scale, percent)
}

pub(super) fn timeline(timeline: &Timeline, faults: &[FaultHeader]) -> Chart {
    let length_ms = timeline.bucket_ms * timeline.buckets.len() as f64;
    let (scale, width) = (Scale::linear(0.0, length_ms), 100.0 / timeline.buckets.len().max(1) as f64);
    let mut chart = Chart::new("Operations, faults and failures over time");
    type Series = (&'static str, &'static str, fn(&crate::tally::Bucket) -> u64);
    let series: [Series; 3] = [
        ("Operations started", "plain", |bucket| bucket.operations),
        ("Faults fired", "fault", |bucket| bucket.faults),
        ("Failures", "bad", |bucket| bucket.failures),
    ];
    for (caption, class, value) in series {
        let bar = |(at, bucket)| {
            (
                at as f64 * width,
                width,
                value(bucket),
                format!("{} from {}", count(value(bucket)), duration(at as f64 * timeline.bucket_ms)),
            )
        };
        chart.bars(caption, 40.0, class, timeline.buckets.iter().enumerate().map(bar).collect());
    }
    for (fault, window) in faults.iter().filter_map(|fault| Some((fault, fault.window?))).take(12) {
        chart.text(0.0, chart.height + 14.0, format!("Window of {}", fault.name));
        let shifts = (0..400)
            .map_while(|nth| if nth == 0 { Some(0.0) } else { Some(f64::from(nth) * window.period_ms?) });
        for shift in shifts.take_while(|shift| window.start_ms + shift < length_ms) {
            let [start, end] =
                [window.start_ms, window.end_ms.unwrap_or(length_ms)].map(|ms| scale.at(ms + shift) * 100.0);
            let title = format!("from {}", duration(window.start_ms + shift));
            chart.shapes.push(Shape::Bar {
                x: start,
                width: end - start,
                y: chart.height + 19.0,
                height: 10.0,
                class: "window",
                title,
            });
        }
        chart.height += 32.0;
    }
    chart.height += 2.0;
    chart.scaled_axis(scale, duration)
}

pub(super) fn latency(latencies: &Latencies, variant: &VariantReport) -> Option<Chart> {
    const BINS: usize = 60;
    let scale = Scale::log(latencies.bins().next()?.0.max(0.001), latencies.bins().last()?.0);
    let mut bins = [(0, 0.0); BINS];
    for (ms, successes) in latencies.bins() {
        let bin = &mut bins[((scale.at(ms) * BINS as f64) as usize).min(BINS - 1)];
        *bin = (bin.0 + successes, ms);
    }
    let width = 100.0 / BINS as f64;
    let bars = bins.iter().enumerate().map(|(at, &(successes, ms))| {
        (at as f64 * width, width * 0.9, successes, format!("{} up to {}", count(successes), duration(ms)))
    });
    let mut chart = Chart::new("How long the successful operations took");
    chart.height = 18.0;
    chart.bars("Successes", 90.0, "plain", bars.collect());
    for (found, y) in [(&variant.latency[0], 12.0), (&variant.latency[2], 24.0)] {
        let Some(x) = found.estimate_ms.map(|ms| scale.at(ms) * 100.0) else { continue };
        chart.shapes.push(Shape::Line { x: [x; 2], y: [y + 3.0, chart.height], class: "marker" });
        chart.text(x, y, text::quantile(found.quantile));
    }
    Some(chart.scaled_axis(scale, duration))
}
