//! `junit.xml`: a test case for each variant. An inconclusive one is an error, since a skip would look green.

use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::verdict_phrase;
use crate::gate::Verdict;
use crate::report::{Report, VariantReport};
use crate::text::{count, printable};

pub fn render(report: &Report) -> String {
    let mut suite = TestSuite::new(&*printable(&report.scenario));
    suite.add_properties([
        ("seed", report.seed.to_string().as_str()),
        ("mode", report.mode.name()),
        ("command", &printable(&report.command)),
    ]);
    suite.add_test_cases(report.variants.iter().map(|variant| case(variant, report)));
    let mut junit = quick_junit::Report::new("flakeline");
    junit.add_test_suite(suite);
    junit.to_string().expect("a String takes every byte")
}

fn case(variant: &VariantReport, report: &Report) -> TestCase {
    let gates = variant
        .gates
        .iter()
        .map(|check| format!("{}: {} = {}: {}", check.verdict, check.key, check.limit, check.detail));
    let messages = variant
        .messages
        .iter()
        .take(10)
        .map(|message| format!("{} x {}: {}", count(message.count), message.class, message.error));
    let remarks = [&report.troubles, &variant.doubts, &variant.notes].into_iter().flatten().cloned();
    let lines: Vec<String> =
        [variant.summary.clone()].into_iter().chain(gates).chain(remarks).chain(messages).collect();
    let details = printable(&format!("{}\nRepeat: {}", lines.join("\n"), report.command)).into_owned();
    let mut status = match variant.outcome {
        Verdict::Pass => TestCaseStatus::success(),
        Verdict::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Verdict::Inconclusive => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    status
        .set_type(variant.outcome.to_string())
        .set_message(format!("{}: {}", verdict_phrase(variant), variant.summary))
        .set_description(&details);
    let mut case = TestCase::new(&*printable(&variant.name), status);
    case.set_classname(&*printable(&report.scenario))
        .set_time(Duration::try_from_secs_f64(variant.elapsed_ms / 1000.0).unwrap_or_default());
    case.set_system_out(details);
    case
}
