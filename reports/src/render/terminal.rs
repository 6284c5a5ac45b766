//! The report for a terminal. It always has colour codes; the writer strips them where they do not belong.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use comfy_table::{CellAlignment, Table, presets};

use super::{by_test, findings, interval, method, ratio, remark, setting, verdict_phrase};
use crate::compare::Comparison;
use crate::gate::Verdict;
use crate::history::Operation;
use crate::report::{Report, VariantReport};
use crate::tally::ranked;
use crate::text::{self, count, counted, duration, gist, one_line, percent, printable, significant};

const WIDTH: usize = 110;
const LABEL_WIDTH: usize = 16;
const MESSAGES_SHOWN: usize = 6;
const MESSAGE_LENGTH: usize = 240;
const TESTS_SHOWN: usize = 20;
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

pub fn style(verdict: Verdict) -> Style {
    let colour = match verdict {
        Verdict::Pass => AnsiColor::Green,
        Verdict::Inconclusive => AnsiColor::Yellow,
        Verdict::Fail => AnsiColor::Red,
    };
    colour.on_default().bold()
}

/// Text under construction. Whatever goes through `wrapped`, `field` or `table` is made printable.
#[derive(Default)]
pub struct Page(pub String);

impl Page {
    /// `text` must be ours, or printable already.
    pub fn line(&mut self, text: impl std::fmt::Display) {
        let _ = writeln!(self.0, "{text}");
    }

    pub fn blank(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    pub fn wrapped(&mut self, lead: &str, text: &str) {
        let indent = " ".repeat(textwrap::core::display_width(lead));
        let options = textwrap::Options::new(WIDTH).initial_indent(lead).subsequent_indent(&indent);
        self.line(textwrap::fill(
            &one_line(text, 4000),
            options.word_splitter(textwrap::WordSplitter::NoHyphenation).break_words(false),
        ));
    }

    pub fn field(&mut self, label: &str, text: &str) {
        self.wrapped(&format!("  {DIM}{label:LABEL_WIDTH$}{DIM:#}"), text);
    }

    /// A heading that begins with `>` makes its column right-aligned.
    pub fn table(&mut self, headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        let mut table = Table::new();
        table
            .load_style(presets::NOTHING)
            .set_header(headings.iter().map(|heading| one_line(heading.trim_start_matches('>'), 60)));
        table.add_rows(
            rows.into_iter().map(|row| row.iter().map(|cell| one_line(cell, 200)).collect::<Vec<_>>()),
        );
        for (column, heading) in table.column_iter_mut().zip(headings) {
            column.set_padding((2, 0));
            column.set_cell_alignment(if heading.starts_with('>') {
                CellAlignment::Right
            } else {
                CellAlignment::Left
            });
        }
        if table.row_count() > 0 {
            self.blank();
            for (number, line) in table.trim_fmt().lines().enumerate() {
                if number == 0 { self.line(format_args!("{DIM}{line}{DIM:#}")) } else { self.line(line) }
            }
            self.blank();
        }
    }
}

pub fn render(report: &Report) -> String {
    let mut page = Page::default();
    page.line(format_args!("{BOLD}{}{BOLD:#} ({})", one_line(&report.scenario, 80), setting(report)));
    for variant in &report.variants {
        page.blank();
        render_variant(&mut page, variant);
    }
    let overall = report.comparisons.iter().filter(|row| row.class.is_none());
    let rows =
        overall.map(|row| vec![row.candidate.clone(), row.base.clone(), ratio(row), row.reading.to_owned()]);
    page.table(&["variant", "against", "failure rate ratio (90% interval)", ""], rows);
    page.blank();
    for trouble in &report.troubles {
        let lead = style(Verdict::Fail);
        page.wrapped(&format!("{lead}harness trouble:{lead:#} "), trouble);
    }
    let verdict = style(report.verdict);
    let remark = Some(remark(report))
        .filter(|remark| !remark.is_empty())
        .map(|remark| format!(" ({remark})"))
        .unwrap_or_default();
    page.line(format_args!("Verdict: {verdict}{}{verdict:#}{remark}", report.verdict));
    page.line(format_args!("Repeat:  {}", printable(&report.command)));
    page.0
}

fn render_variant(page: &mut Page, variant: &VariantReport) {
    let verdict = style(variant.verdict);
    page.line(format_args!(
        "{BOLD}{}{BOLD:#}: {verdict}{}{verdict:#}",
        one_line(&variant.name, 80),
        verdict_phrase(variant)
    ));
    page.wrapped("  ", &variant.summary);
    if variant.operations > 0 {
        page.blank();
        render_figures(page, variant);
        render_tables(page, variant);
    }
    for (label, text) in findings(variant) {
        page.field(label, &text);
    }
    for check in &variant.gates {
        let verdict = style(check.verdict);
        let lead = format!("  {DIM}{:LABEL_WIDTH$}{DIM:#}{verdict}{}{verdict:#} ", "gate", check.verdict);
        page.wrapped(&lead, &format!("{} = {}: {}", check.key, check.limit, check.detail));
    }
    let doubt = style(Verdict::Inconclusive);
    variant
        .doubts
        .iter()
        .for_each(|text| page.wrapped(&format!("  {doubt}{:LABEL_WIDTH$}{doubt:#}", "cannot pass"), text));
    variant.notes.iter().for_each(|text| page.field("note", text));
    for (advice, entry) in super::script_hints(variant) {
        page.field("script", &advice);
        page.line(format_args!("    {:LABEL_WIDTH$}{entry}", ""));
    }
}

fn render_figures(page: &mut Page, variant: &VariantReport) {
    let (rate, hosts) = (&variant.rate, &variant.host_rate);
    let (failures, operations) = (count(variant.failures), count(variant.operations));
    page.field(
        "failure rate",
        &format!(
            "{} ({failures} of {operations}); 95% interval {} ({})",
            percent(rate.estimate),
            interval(rate),
            method(rate)
        ),
    );
    if variant.failures > 0 && hosts.hosts > 1 && variant.dialled.is_empty() {
        let (share, lower, upper) = (percent(hosts.estimate), percent(hosts.lower), percent(hosts.upper));
        page.field(
            "hosts affected",
            &format!(
                "{share} ({} of {}); 95% interval {lower} to {upper}",
                count(hosts.affected),
                count(hosts.hosts)
            ),
        );
    }
    let quantiles = variant.latency.iter().take(3).map(|found| {
        format!(
            "{} {}",
            text::quantile(found.quantile),
            found.estimate_ms.map_or("failed".to_owned(), duration)
        )
    });
    page.field("latency", &quantiles.collect::<Vec<_>>().join(", "));
    let pace = match variant.elapsed_ms > 0.0 {
        true => format!(
            "{} operations/s for {}; ",
            significant(variant.operations_per_second, 3),
            duration(variant.elapsed_ms)
        ),
        false => String::new(),
    };
    let (connections, lookups) =
        (significant(variant.connections_per_operation, 3), significant(variant.lookups_per_operation, 3));
    page.field(
        "load",
        &format!(
            "{}; {pace}per operation: connections {connections}, look-ups {lookups}",
            counted(variant.hosts, "host")
        ),
    );
    if !variant.client_versions.is_empty() {
        let versions: Vec<_> =
            variant.client_versions.iter().map(|(name, version)| format!("{name} {version}")).collect();
        page.field("client", &versions.join(", "));
    }
}

fn render_tables(page: &mut Page, variant: &VariantReport) {
    let share = |failures: u64| percent(failures as f64 / variant.operations as f64);
    let classes = ranked(&variant.classes)
        .into_iter()
        .map(|(class, failures)| vec![class.to_owned(), count(failures), share(failures)]);
    page.table(&["class", ">failures", ">rate"], classes);

    let faults = variant.faults.iter().map(|fault| {
        let classes: Vec<_> = ranked(&fault.classes)
            .into_iter()
            .map(|(class, failures)| format!("{class} {}", count(failures)))
            .collect();
        let numbers = [fault.opportunities, fault.fired, fault.survived, fault.failed].map(count);
        [vec![fault.name.clone()], numbers.into(), vec![classes.join(", ")]].concat()
    });
    let unexplained =
        ["(unexplained)", "", "", "", &count(variant.unexplained), "no injected fault explains these"];
    let unexplained = (variant.unexplained > 0).then(|| unexplained.map(str::to_owned).into());
    page.table(
        &["fault", ">opportunities", ">fired", ">survived", ">failed", "as"],
        faults.chain(unexplained),
    );
    super::endpoints::tables(variant).into_iter().for_each(|table| page.table(table.headings, table.rows));

    let failing = variant
        .tasks
        .iter()
        .filter(|task| task.failures > 0 && variant.tasks.len() > 1 && variant.tests.is_none())
        .take(MESSAGES_SHOWN);
    page.table(
        &["task", ">operations", ">failures"],
        failing.map(|task| vec![task.name.clone(), count(task.operations), count(task.failures)]),
    );

    let headings = by_test::HEADINGS.map(str::to_lowercase);
    for list in by_test::lists(variant, TESTS_SHOWN) {
        page.line(format_args!("  {BOLD}{}{BOLD:#}", list.title));
        page.table(&headings.each_ref().map(String::as_str), list.rows);
    }

    render_messages(page, variant);
}

/// As a table whose last column wraps.
fn render_messages(page: &mut Page, variant: &VariantReport) {
    let shown = &variant.messages[..variant.messages.len().min(MESSAGES_SHOWN)];
    let times = shown.iter().map(|message| count(message.count).len()).fold("times".len(), usize::max);
    let op = shown.iter().map(|message| message.op.to_string().len()).fold("first op".len(), usize::max);
    page.blank();
    if !shown.is_empty() {
        page.line(format_args!("{DIM}  {:>times$}  {:>op$}  the client said{DIM:#}", "times", "first op"));
    }
    for message in shown {
        let mark = if message.unexplained { "(unexplained) " } else { "" };
        let lead = format!("  {:>times$}  {:>op$}  ", count(message.count), message.op);
        page.wrapped(&lead, &format!("{mark}{}", gist(&message.error, MESSAGE_LENGTH)));
    }
    page.blank();
}

pub fn comparison(comparison: &Comparison) -> String {
    let mut page = Page::default();
    for row in &comparison.rows {
        let verdict = style(row.verdict);
        let of = |failures: u64, operations: u64| {
            format!(
                "{} ({} of {})",
                percent(failures as f64 / operations.max(1) as f64),
                count(failures),
                count(operations)
            )
        };
        page.line(format_args!(
            "{BOLD}{}{BOLD:#}: {verdict}{}{verdict:#}",
            one_line(&row.title(), 200),
            row.verdict
        ));
        page.field("base", &of(row.base_failures, row.base_operations));
        page.field("candidate", &of(row.candidate_failures, row.candidate_operations));
        page.field("ratio", &ratio(row));
        page.field(
            "test",
            &format!(
                "{}; p = {}, corrected {}",
                row.method,
                p_value(row.p_value),
                p_value(row.adjusted_p_value)
            ),
        );
        page.field("so", &row.detail);
        page.blank();
    }
    let verdict = style(comparison.verdict);
    page.line(format_args!("Verdict: {verdict}{}{verdict:#}", comparison.verdict));
    page.0
}

fn p_value(p: f64) -> String {
    if p < 1e-4 { format!("{p:.1e}") } else { significant(p, 2) }
}

/// One operation, in time order.
pub fn timeline(operation: &Operation<'_>, seed: u64) -> String {
    let mut page = Page::default();
    let (outcome, colour) = match &operation.class {
        Some(class) => (format!("failed as {}", one_line(class.name(), 60)), style(Verdict::Fail)),
        None => ("succeeded".to_owned(), style(Verdict::Pass)),
    };
    let task = operation.task.as_ref().map(|task| format!(", task {task}")).unwrap_or_default();
    let place =
        one_line(&format!("on {} (variant {}, seed {seed}{task})", operation.host, operation.variant), 200);
    page.line(format_args!("{BOLD}Operation {}{BOLD:#} {place}: {colour}{outcome}{colour:#}", operation.op));
    let at = |ms: f64| format!("{:.1} ms", ms.max(0.0));
    let inherited =
        if operation.reused { ", after earlier operations have used a connection to this host" } else { "" };
    let start = vec![at(0.0), format!("starts, {} into the run{inherited}", duration(operation.start_ms))];
    let steps =
        operation.story.iter().map(|step| vec![at(step.at_ms - operation.start_ms), step.what.clone()]);
    page.table(
        &[">time", "what happened"],
        [start].into_iter().chain(steps).chain([vec![at(operation.duration_ms), format!("ends: {outcome}")]]),
    );
    if operation.story.is_empty() && !operation.bypassed {
        page.field("steps", "not kept, since it succeeded and no fault cut in");
    }
    let causes = if operation.causes.is_empty() { "none".to_owned() } else { operation.causes.join(", ") };
    page.field("faults", &causes);
    page.field(
        "traffic",
        &format!(
            "{}, {}",
            counted(operation.lookups.into(), "look-up"),
            counted(operation.connections.into(), "connection attempt")
        ),
    );
    page.field("host's ledger", &format!("executed {}", counted(operation.executed.into(), "time")));
    for (number, line) in operation.error.iter().flat_map(|error| error.lines()).enumerate() {
        page.field(if number == 0 { "the client said" } else { "" }, line);
    }
    page.0
}
