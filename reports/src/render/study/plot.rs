//! Dots with whiskers, on an axis that fits them.

use crate::render::chart::{Chart, Scale, Shape};

const TOP: f64 = 52.0;
const HEIGHT: f64 = 130.0;
/// Values that differ by more than this factor get a logarithmic axis.
const WIDEST_LINEAR: f64 = 50.0;

pub(super) struct Mark {
    /// In percent.
    pub x: f64,
    /// Unset if it falls among the failures.
    pub estimate: Option<f64>,
    pub interval: Option<(f64, f64)>,
    pub is_solid: bool,
}

#[derive(Default)]
pub(super) struct Plot<'a> {
    pub caption: &'a str,
    pub marks: Vec<Mark>,
    /// A stretch across to shade, with its name.
    pub band: Option<([f64; 2], &'a str)>,
    /// A value to draw a line at.
    pub limit: Option<f64>,
    /// Whether lines join the dots.
    pub is_curve: bool,
}

impl Plot<'_> {
    fn scale(&self) -> Scale {
        let estimates = || self.marks.iter().filter_map(|mark| mark.estimate).chain(self.limit);
        let uppers = self.marks.iter().filter_map(|mark| Some(mark.estimate.and(mark.interval)?.1));
        let (lowest, highest) = (estimates().fold(f64::INFINITY, f64::min), estimates().fold(0.0, f64::max));
        let top = uppers.fold(highest, f64::max);
        if lowest > 0.0 && highest > lowest * WIDEST_LINEAR {
            Scale::log(lowest, top)
        } else {
            Scale::up_to(top)
        }
    }

    pub fn draw(&self, show: &dyn Fn(f64) -> String) -> Chart {
        let scale = self.scale();
        let y = |value: f64| TOP + HEIGHT * (1.0 - scale.at(value));
        let caption =
            format!("{}{}", self.caption, if scale.is_log() { ", on a logarithmic scale" } else { "" });
        let mut chart = Chart { height: TOP + HEIGHT + 8.0, ..Chart::new(&caption) };
        chart.text(0.0, 12.0, caption);
        if let Some(([from, to], name)) = self.band {
            let (width, top) = ((to - from).max(0.3), TOP - 33.0);
            let height = chart.height - top;
            chart.shapes.push(Shape::Bar {
                x: from,
                width,
                y: top,
                height,
                class: "band",
                title: name.to_owned(),
            });
            chart.text(from + width / 2.0, top + 13.0, name);
        }
        let has_values = self.marks.iter().any(|mark| mark.estimate.is_some());
        for tick in scale.ticks().into_iter().filter(|_| has_values) {
            chart.shapes.push(Shape::Line { x: [0.0, 100.0], y: [y(tick); 2], class: "grid" });
            chart.text(0.0, y(tick) - 3.0, if tick == 0.0 { "0".to_owned() } else { show(tick) });
        }
        if let Some(limit) = self.limit {
            chart.shapes.push(Shape::Line { x: [0.0, 100.0], y: [y(limit); 2], class: "marker" });
            chart.text(100.0, y(limit) - 4.0, format!("limit {}", show(limit)));
        }
        for pair in self.marks.windows(2).filter(|_| self.is_curve) {
            let join =
                |(from, to)| Shape::Line { x: [pair[0].x, pair[1].x], y: [y(from), y(to)], class: "curve" };
            chart.shapes.extend(pair[0].estimate.zip(pair[1].estimate).map(join));
        }
        for &Mark { x, estimate, interval, is_solid } in &self.marks {
            let Some(value) = estimate else {
                chart.text(x, TOP - 8.0, "✗");
                continue;
            };
            let whisker =
                |(lower, upper)| Shape::Line { x: [x; 2], y: [y(lower), y(upper)], class: "whisker" };
            chart.shapes.extend(interval.map(whisker));
            let class = if is_solid { "point" } else { "hollow" };
            chart.shapes.push(Shape::Dot { x, y: y(value), class, title: show(value) });
        }
        chart
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_axis_fits_the_values_that_were_seen() {
        let ticks = |estimates: &[Option<f64>]| {
            let mark = |&estimate: &Option<f64>| {
                let near = estimate.unwrap_or(30_000.0);
                Mark { x: 0.0, estimate, interval: Some((near * 0.9, near * 1.1)), is_solid: true }
            };
            Plot { marks: estimates.iter().map(mark).collect(), ..Plot::default() }.scale().ticks()
        };
        assert_eq!(ticks(&[Some(12.0), Some(60.0), None]), [0.0, 20.0, 40.0, 60.0, 80.0]);
        assert_eq!(ticks(&[Some(2.0), Some(800.0)]), [1.0, 10.0, 100.0, 1000.0]);
    }
}
