//! `report.html`: one file with no script and no outside reference.

use std::collections::BTreeMap;
use std::fmt::Write;

use askama::Template;
use askama::filters::{Html, Safe, escape};

use super::chart::{self, Chart, Shape};
use super::table::{Cell, Table};
use super::{
    by_test, capacity_sentences, endpoints, findings, interval, method, ratio, remark, setting, settings,
    spans, verdict_phrase,
};
use crate::report::{FaultReport, Quantile, Report, VariantReport};
use crate::tally::{Tally, VariantTally, ranked};
use crate::text::{self, count, counted, duration, gist, percent, printable, significant};

const MESSAGES_SHOWN: usize = 25;
const MESSAGE_LENGTH: usize = 400;
const TESTS_SHOWN: usize = 200;

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    report: &'a Report,
    /// The variant whose sentence leads the page: the first of those that did worst.
    lead: Option<&'a VariantReport>,
    variants: Table,
    rates: Chart,
    sections: Vec<Section<'a>>,
}

struct Section<'a> {
    variant: &'a VariantReport,
    client: Option<String>,
    /// Each with its heading.
    tables: Vec<(String, Table)>,
    timeline: Chart,
    latency: Option<Chart>,
    quantiles: Table,
    map: HostMap,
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
        client: settings::client(&tally.header.scenario),
        tables: tables(variant, tally),
        timeline: chart::timeline(&tally.timeline, &tally.header.faults),
        latency: chart::latency(&tally.latencies, variant),
        quantiles: quantiles(variant, tally),
        map: host_map(tally),
    });
    let lead = report.variants.iter().rev().max_by_key(|variant| (variant.outcome, variant.verdict));
    let (variants, rates) = (variants(report), chart::rates(&report.variants));
    finish(&Page { report, lead, variants, rates, sections: sections.collect() })
}

/// One of our own sentences, with its names as code.
pub(super) fn prose(text: impl AsRef<str>) -> Safe<String> {
    let span = |(text, is_name): (&str, bool)| {
        let Ok(text) = escape(text, Html);
        if is_name { format!("<code>{text}</code>") } else { text.to_string() }
    };
    Safe(spans(text.as_ref()).into_iter().map(span).collect())
}

fn variants(report: &Report) -> Table {
    let row = |variant: &VariantReport| -> Vec<Cell> {
        vec![
            variant.name.clone().into(),
            Cell::badge(variant.verdict, verdict_phrase(variant)),
            format!("{} of {}", count(variant.failures), count(variant.operations)).into(),
            percent(variant.rate.estimate).into(),
            interval(&variant.rate).into(),
        ]
    };
    Table::new(&["Variant", "Verdict", ">Failures", ">Rate", "95% interval"], report.variants.iter().map(row))
}

fn tables(variant: &VariantReport, tally: &VariantTally) -> Vec<(String, Table)> {
    let tests = by_test::lists(variant, TESTS_SHOWN).into_iter().map(|list| {
        let mut table = Table::new(&by_test::HEADINGS, list.rows);
        table.rows.iter_mut().zip(list.errors).for_each(|(row, error)| row[0].note = error);
        (list.title, table)
    });
    let failing =
        variant.tasks.iter().filter(|task| task.failures > 0 && variant.tests.is_none()).take(TESTS_SHOWN);
    let tasks = failing.map(|task| vec![task.name.clone(), count(task.operations), count(task.failures)]);
    let own = [
        ("Faults and outcomes".to_owned(), faults(variant, tally)),
        ("Tasks that failed".to_owned(), Table::new(&["Task", ">Operations", ">Failures"], tasks)),
    ];
    let endpoints = endpoints::tables(variant).into_iter().map(|table| {
        let headings = table.capitalized();
        (table.title.to_owned(), Table { headings, ..Table::new(&[], table.rows) })
    });
    tests.chain(own).chain(endpoints).filter(|(_, table)| !table.rows.is_empty()).collect()
}

fn faults(variant: &VariantReport, tally: &VariantTally) -> Table {
    let row = |fault: &FaultReport| -> Vec<Cell> {
        let settings = settings::fault(&tally.header.scenario, &fault.name);
        let numbers = [fault.opportunities, fault.fired, fault.survived, fault.failed].map(count);
        let name = Cell { text: fault.name.clone(), settings, ..Cell::default() };
        [name].into_iter().chain(numbers.map(Cell::from)).chain([classes(&fault.classes).into()]).collect()
    };
    let unexplained = (variant.unexplained > 0).then(|| {
        let mut row = vec![Cell::default(); 6];
        (row[0], row[4]) =
            (Cell::badge(crate::gate::Verdict::Fail, "unexplained"), count(variant.unexplained).into());
        row
    });
    let headings = ["Fault", ">Opportunities", ">Fired", ">Survived", ">Failed", "As"];
    Table::new(&headings, variant.faults.iter().map(row).chain(unexplained))
}

fn quantiles(variant: &VariantReport, tally: &VariantTally) -> Table {
    let row = |found: &Quantile| {
        // Where even the lower limit falls among the failures, the report has the time-out in its place.
        let lower =
            found.lower_ms.filter(|&ms| found.estimate_ms.is_some() || Some(ms) != tally.header.timeout_ms);
        let range = match (lower, found.upper_ms) {
            (None, _) => "among the failures".to_owned(),
            (Some(0.0), None) => "too few operations to say".to_owned(),
            (Some(0.0), Some(upper)) => format!("at most {}", duration(upper)),
            (Some(lower), None) => format!("at least {}", duration(lower)),
            (Some(lower), Some(upper)) => format!("{} to {}", duration(lower), duration(upper)),
        };
        vec![
            text::quantile(found.quantile),
            found.estimate_ms.map_or("a failure".to_owned(), duration),
            range,
        ]
    };
    Table::new(
        &["Quantile, with failures ranked last", ">Seen", "95% interval"],
        variant.latency.iter().map(row),
    )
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
