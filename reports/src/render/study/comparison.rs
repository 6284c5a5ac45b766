//! `compare.html`.

use super::{Part, Study};
use crate::compare::{Comparison, Row};
use crate::render::chart::{Chart, Scale, Shape};
use crate::render::html::finish;
use crate::render::ratio;
use crate::render::table::{Cell, Table};
use crate::text::{count, percent, significant};

pub fn comparison(comparison: &Comparison) -> String {
    let side = |failures: u64, operations: u64| Cell {
        text: percent(failures as f64 / operations.max(1) as f64),
        note: format!("{} of {}", count(failures), count(operations)),
        ..Cell::default()
    };
    let cells = |row: &Row| {
        vec![
            Cell { text: row.title(), note: row.method.clone(), ..Cell::default() },
            side(row.base_failures, row.base_operations),
            side(row.candidate_failures, row.candidate_operations),
            ratio(row).into(),
            Cell::badge(row.verdict, row.reading),
        ]
    };
    let mut worst_first: Vec<&Row> = comparison.rows.iter().collect();
    worst_first.sort_by_key(|row| std::cmp::Reverse(row.verdict));
    let headings = ["Rate", ">Base", ">Candidate", "Ratio (90% interval)", "Result"];
    let part = Part {
        sentences: worst_first
            .iter()
            .map(|row| format!("{}: {}.", row.title(), row.detail.trim_end_matches('.')))
            .collect(),
        table: Table::new(&headings, comparison.rows.iter().map(cells)),
        charts: vec![ratios(comparison)],
        caption: "The candidate's failure rate over the base's, on a logarithmic scale. A bar is the 90% interval, \
                  and a dot the ratio seen. The solid line means no change, and the dashed one is the margin.",
        ..Part::default()
    };
    let floor =
        comparison.floor.map(|floor| format!(" and a floor of {}", percent(floor))).unwrap_or_default();
    finish(&Study {
        title: "Against the baseline".to_owned(),
        setting: format!("a margin of {}{floor}", times(comparison.margin)),
        badge: Some((comparison.verdict.into(), comparison.verdict.to_string())),
        parts: vec![part],
    })
}

fn times(ratio: f64) -> String {
    format!("{}x", significant(ratio, 3))
}

fn ratios(comparison: &Comparison) -> Chart {
    let limits = comparison.rows.iter().flat_map(|row| [Some(row.ratio_lower), row.ratio_upper]).flatten();
    let limits = limits.filter(|&ratio| ratio > 0.0).chain([0.5, comparison.margin * 1.5]);
    let scale = Scale::log(limits.clone().fold(1.0, f64::min), limits.fold(1.0, f64::max));
    let across = |ratio: f64| scale.at(ratio) * 100.0;
    let mut chart = Chart::new("The ratio of the failure rates in each row, with its 90% interval");
    for row in &comparison.rows {
        let (y, x) = (chart.height + 29.0, across(row.ratio_lower));
        chart.text(0.0, y - 14.0, row.title());
        chart.shapes.push(Shape::Line { x: [0.0, 100.0], y: [y; 2], class: "grid" });
        let width = (row.ratio_upper.map_or(100.0, across) - x).max(0.2);
        chart.shapes.push(Shape::Bar {
            x,
            width,
            y: y - 4.0,
            height: 8.0,
            class: "range",
            title: ratio(row),
        });
        for (at, class) in [(1.0, "axis"), (comparison.margin, "marker")] {
            chart.shapes.push(Shape::Line { x: [across(at); 2], y: [y - 10.0, y + 13.0], class });
        }
        let seen = row.ratio.filter(|&ratio| ratio > 0.0);
        chart.shapes.extend(seen.map(|seen| Shape::Dot {
            x: across(seen),
            y,
            class: "point",
            title: times(seen),
        }));
        chart.height += 42.0;
    }
    chart.scaled_axis(scale, times)
}
