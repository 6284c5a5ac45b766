//! A report in each format. Text from users and clients stays text in all of them.

mod by_test;
pub mod chart;
pub mod csv;
mod endpoints;
pub mod exploration;
pub mod html;
pub mod junit;
pub mod markdown;
mod settings;
pub mod study;
mod table;
pub mod terminal;

use crate::compare::Row;
use crate::gate::{Unit, Verdict};
use crate::report::{Capacity, Rate, VariantReport};
use crate::text::{count, counted, percent, significant, some_of};

pub fn json(report: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(report).expect("a report has only string keys") + "\n"
}

/// "fail, as expected".
fn verdict_phrase(variant: &VariantReport) -> String {
    match variant.expect {
        None => variant.verdict.to_string(),
        Some(_) if variant.outcome == Verdict::Pass => format!("{}, as expected", variant.verdict),
        Some(expected) if expected == variant.verdict => format!("{} so far", variant.verdict),
        Some(expected) => format!("{}, but expected {expected}", variant.verdict),
    }
}

fn interval(rate: &Rate) -> String {
    format!("{} to {}", percent(rate.lower), percent(rate.upper))
}

fn method(rate: &Rate) -> String {
    match (&rate.clusters, rate.unit) {
        _ if rate.method == crate::judge::rate::WEIGHTED => "weighted back from boosted faults".to_owned(),
        (None, _) | (_, Unit::Operation) => "Clopper-Pearson".to_owned(),
        (Some(found), unit) if found.affected == 0 => {
            format!("the bound for {} with no failure", counted(found.clusters, unit.noun()))
        }
        (Some(found), unit) => format!("Korn-Graubard over {}", counted(found.clusters, unit.noun())),
    }
}

/// What the hosts saw besides failures, each with a label and examples.
fn findings(variant: &VariantReport) -> Vec<(&'static str, String)> {
    let examples = |total: u64, examples: Vec<String>| {
        let rest = if examples.len() > 3 { ", …" } else { "" };
        format!("{}: {}{rest}", count(total), examples[..examples.len().min(3)].join(", "))
    };
    let strays = variant.stray_targets.iter().map(|stray| {
        let verb = match stray.kind {
            crate::history::StrayKind::Lookup => "looked up",
            crate::history::StrayKind::Connection => "dialled",
        };
        format!("{verb} {} ({})", stray.target, count(stray.count))
    });
    let warnings =
        variant.warnings.iter().map(|(class, times)| format!("{} succeeded with `{class}`", count(*times)));
    let all = [
        (!variant.warnings.is_empty(), "warnings", some_of(warnings, 5)),
        (
            variant.duplicates > 0,
            "ran twice",
            examples(variant.duplicates, variant.duplicate_examples.clone()),
        ),
        (
            variant.failed_but_applied > 0,
            "applied",
            format!("{} reported as failed had taken effect", count(variant.failed_but_applied)),
        ),
        (variant.orphans > 0, "orphans", examples(variant.orphans, variant.orphan_examples.clone())),
        (variant.strays > 0, "strays", examples(variant.strays, strays.collect())),
        (!variant.never_contacted.is_empty(), "never contacted", some_of(&variant.never_contacted, 3)),
    ];
    all.into_iter().filter(|(applies, ..)| *applies).map(|(_, label, text)| (label, text)).collect()
}

/// For each task that failed with no fault, a sentence and the `script` entry that it leads up to.
fn script_hints(variant: &VariantReport) -> Vec<(String, String)> {
    let hint = |crate::history::Unanswered { task, asked_by, entry }: &_| {
        let whose =
            if task == asked_by { "its result".to_owned() } else { format!("the result of `{asked_by}`") };
        let advice = format!(
            "The task `{task}` failed with no fault. If the play depends on {whose}, add this to the hosts' `script`, \
             with what a real host gives as `stdout`:"
        );
        (advice, crate::text::printable(entry).replace('\n', " ") + ",")
    };
    variant.unanswered.iter().take(10).map(hint).collect()
}

/// Tells verdicts apart without colour.
pub fn mark(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "✓",
        Verdict::Inconclusive => "?",
        Verdict::Fail => "✗",
    }
}

/// "Seed 7, shard 1/4, sandbox mode".
fn setting(report: &crate::report::Report) -> String {
    let seeds = if report.repeat > 1 {
        format!("{} from {}", counted(report.repeat, "seed"), report.seed)
    } else {
        format!("seed {}", report.seed)
    };
    let shard = report.shard.map(|shard| format!(", shard {}/{}", shard.index, shard.of)).unwrap_or_default();
    format!("{seeds}{shard}, {} mode", report.mode.name())
}

/// What to add to the run's verdict.
fn remark(report: &crate::report::Report) -> &'static str {
    match report.verdict {
        _ if !report.complete => "the run is incomplete",
        Verdict::Pass if report.variants.iter().any(|variant| variant.verdict != Verdict::Pass) => {
            "every variant did as expected"
        }
        Verdict::Pass if report.variants.iter().all(|variant| variant.gates.is_empty()) => "no gate is set",
        _ => "",
    }
}

fn ratio(row: &Row) -> String {
    let times = |ratio: f64| format!("{}x", significant(ratio, 3));
    match (row.ratio.filter(|&ratio| ratio > 0.0), row.ratio_upper) {
        _ if (row.base_failures, row.candidate_failures) == (0, 0) => "no failure on either side".to_owned(),
        (Some(ratio), Some(upper)) => {
            format!("{} ({} to {})", times(ratio), times(row.ratio_lower), times(upper))
        }
        (Some(ratio), None) => format!("{} (at least {})", times(ratio), times(row.ratio_lower)),
        (None, Some(upper)) => format!("at most {}", times(upper)),
        (None, None) => format!("at least {}", times(row.ratio_lower)),
    }
}

/// Our own sentences put names between backticks. This gives each stretch, and whether it is such a name.
fn spans(text: &str) -> Vec<(&str, bool)> {
    let (mut spans, mut rest) = (Vec::new(), text);
    while let Some((before, after)) = rest.split_once('`')
        && let Some((name, after)) = after.split_once('`')
    {
        spans.extend([(before, false), (name, true)]);
        rest = after;
    }
    spans.push((rest, false));
    spans
}

pub fn capacity_sentences(capacity: &Capacity) -> String {
    let label =
        |is_extrapolated: bool| if is_extrapolated { " (extrapolated beyond the measured load)" } else { "" };
    let (size, target) = (
        format!("{} x {}", counted(capacity.hosts, "host"), counted(capacity.tasks, "task")),
        percent(capacity.target),
    );
    // A chance that merely rounds to one is no certainty.
    let [risk, lower, upper] =
        [capacity.risk, capacity.risk_lower, capacity.risk_upper].map(|risk| percent(risk.min(1.0 - 1e-9)));
    let range = if lower == upper { String::new() } else { format!(", {lower} to {upper}") };
    let largest = match capacity.largest_fleet {
        None => "The faults hit whole runs, so this holds for the measured fleet and gives no largest size."
            .to_owned(),
        Some(0) => format!("Not even one host is shown to stay under {target}."),
        Some(hosts) => format!(
            "The largest fleet shown to stay under {target} has {}{}.",
            counted(hosts, "host"),
            label(capacity.largest_fleet_is_extrapolated)
        ),
    };
    format!(
        "A run of {size} sees a failure {risk} of the time{range}{}. {largest}",
        label(capacity.risk_is_extrapolated)
    )
}
