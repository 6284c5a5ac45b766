//! A report in each format. Text from users and clients stays text in all of them.

pub mod terminal;

use crate::gate::{Unit, Verdict};
use crate::report::{Rate, Report, VariantReport};
use crate::text::{count, counted, percent, some_of};

pub fn json(report: &Report) -> String {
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
