//! `report.html`: one file with no script and no outside reference.

use std::collections::BTreeMap;
use std::fmt::Write;

use askama::Template;

use super::chart::{self, Chart, Shape};
use super::{
    capacity_sentences, endpoints, findings, interval, method, ratio, remark, setting, verdict_phrase,
};
use crate::report::{Report, VariantReport};
use crate::tally::{Tally, VariantTally, ranked};
use crate::text::{self, count, counted, duration, percent, printable, significant};

const MESSAGES_SHOWN: usize = 25;

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    report: &'a Report,
    /// The variant whose sentence leads the page: the first of those that did worst.
    lead: Option<&'a VariantReport>,
    rates: Chart,
    sections: Vec<Section<'a>>,
}

struct Section<'a> {
    variant: &'a VariantReport,
    timeline: Chart,
    latency: Option<Chart>,
    map: HostMap,
    endpoints: Vec<endpoints::Table>,
}

/// A square for each host, which grows with its failures.
struct HostMap {
    columns: usize,
    rows: usize,
    /// The SVG paths of the hosts with no failure, with up to half as many as the worst, and with more.
    paths: [String; 3],
    most: u64,
    worst: String,
}

pub fn render(report: &Report, tally: &Tally) -> String {
    let sections = report.variants.iter().zip(&tally.variants).map(|(variant, tally)| Section {
        variant,
        timeline: chart::timeline(&tally.timeline, &tally.header.faults),
        latency: chart::latency(&tally.latencies, variant),
        map: host_map(tally),
        endpoints: endpoints::tables(variant),
    });
    let lead = report.variants.iter().rev().max_by_key(|variant| (variant.outcome, variant.verdict));
    finish(&Page { report, lead, rates: chart::rates(&report.variants), sections: sections.collect() })
}

/// The templates escape markup. This spells out control characters too.
pub(crate) fn finish(page: &impl Template) -> String {
    printable(&page.render().expect("a String takes every byte")).into_owned()
}

fn host_map(variant: &VariantTally) -> HostMap {
    let mut by_name: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
    for (name, host) in variant.hosts() {
        let (position, failures) = by_name.entry(name).or_insert((u64::MAX, 0));
        *position = host.first_op.min(*position);
        *failures += host.failures;
    }
    let mut hosts: Vec<_> =
        by_name.into_iter().map(|(name, (position, failures))| (position, name, failures)).collect();
    hosts.sort();
    let most = hosts.iter().map(|host| host.2).max().unwrap_or(0);
    let columns = (((hosts.len() as f64 * 3.0).sqrt() / 10.0).ceil() as usize * 10).max(20);
    let mut paths: [String; 3] = Default::default();
    for (at, &(_, _, failures)) in hosts.iter().enumerate() {
        let level = usize::from(failures > 0) + usize::from(failures * 2 > most);
        let size = [2, 6, 9][level];
        let inset = (10 - size) / 2;
        let _ = write!(
            paths[level],
            "M{} {}h{size}v{size}h-{size}z",
            at % columns * 10 + inset,
            at / columns * 10 + inset
        );
    }
    let rows = hosts.len().div_ceil(columns);
    hosts.sort_by_key(|host| std::cmp::Reverse(host.2));
    let worst = hosts
        .iter()
        .take(5)
        .filter(|host| host.2 > 0)
        .map(|(_, name, failures)| format!("{name} ({})", count(*failures)));
    HostMap { columns, rows, paths, most, worst: worst.collect::<Vec<_>>().join(", ") }
}

fn classes(counts: &BTreeMap<String, u64>) -> String {
    ranked(counts)
        .into_iter()
        .map(|(class, failures)| format!("{class} {}", count(failures)))
        .collect::<Vec<_>>()
        .join(", ")
}

fn optional_duration(ms: &Option<f64>, otherwise: &str) -> String {
    ms.map_or(otherwise.to_owned(), duration)
}
