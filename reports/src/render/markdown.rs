//! `summary.md`, for a pull request or a job summary.

use super::{by_test, findings, interval, mark, ratio, remark, setting, spans, verdict_phrase};
use crate::compare::Comparison;
use crate::report::{Report, VariantReport};
use crate::text::{count, gist, one_line, percent, printable};

/// No character of it is markup.
fn prose(text: &str) -> String {
    escaped(&one_line(text, 1000))
}

/// One of our own sentences. A name in it becomes code, unless that could change what it or its line means.
fn sentence(text: &str) -> String {
    let is_plain = |name: &str| !name.trim().is_empty() && !name.contains(['|', '\\', '<', '[', '@']);
    let span = |(text, is_name): (&str, bool)| match is_name {
        true if is_plain(text) => format!("`{text}`"),
        true => escaped(&format!("`{text}`")),
        false => escaped(text),
    };
    spans(&one_line(text, 1000)).into_iter().map(span).collect()
}

fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        '&' => "&amp;".to_owned(),
        // A zero-width space keeps a name from becoming a mention.
        '@' => "@\u{200b}".to_owned(),
        _ if "\\`*_[]|#~$!".contains(c) => format!("\\{c}"),
        _ => c.to_string(),
    };
    text.chars().map(escape).collect()
}

fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let rows: String =
        rows.into_iter().map(|row| line(row.iter().map(|cell| prose(cell)).collect())).collect();
    let rules = headings
        .iter()
        .map(|heading| if heading.starts_with('>') { "--:" } else { "---" }.to_owned())
        .collect();
    let headings = headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect();
    if rows.is_empty() { rows } else { format!("{}{}{rows}\n", line(headings), line(rules)) }
}

pub fn render(report: &Report) -> String {
    let remark = Some(remark(report))
        .filter(|remark| !remark.is_empty())
        .map(|remark| format!(" ({remark})"))
        .unwrap_or_default();
    let mut text =
        format!("## {} {}: {}{remark}\n\n", mark(report.verdict), prose(&report.scenario), report.verdict);
    text.extend(report.troubles.iter().map(|trouble| format!("**Harness trouble:** {}\n\n", prose(trouble))));
    let rows = report.variants.iter().map(|variant| {
        let failures = format!("{} of {}", count(variant.failures), count(variant.operations));
        let verdict = format!("{} {}", mark(variant.outcome), verdict_phrase(variant));
        vec![
            variant.name.clone(),
            verdict,
            failures,
            percent(variant.rate.estimate),
            interval(&variant.rate),
            count(variant.unexplained),
        ]
    });
    text += &table(&["Variant", "Verdict", ">Failures", ">Rate", "95% interval", ">Unexplained"], rows);
    text.extend(report.variants.iter().map(section));
    // Indented code has no fence for the command to close.
    text + &format!(
        "Ran with {}. To repeat it:\n\n    {}\n",
        setting(report),
        printable(&report.command).replace('\n', " ")
    )
}

fn section(variant: &VariantReport) -> String {
    let gates = variant
        .gates
        .iter()
        .map(|check| format!("{} {} = {}: {}", mark(check.verdict), check.key, check.limit, check.detail));
    let found = findings(variant).into_iter().map(|(label, text)| format!("{label}: {text}"));
    let items = gates.chain(found).chain(variant.doubts.iter().chain(&variant.notes).cloned());
    let items: String = items.map(|item| format!("- {}\n", sentence(&item))).collect();
    let hint = |(advice, entry): (String, String)| format!("- {}\n\n      {entry}\n\n", sentence(&advice));
    let items = items + &super::script_hints(variant).into_iter().map(hint).collect::<String>();
    let faults = variant.faults.iter().map(|fault| {
        [
            vec![fault.name.clone()],
            [fault.opportunities, fault.fired, fault.survived, fault.failed].map(count).into(),
        ]
        .concat()
    });
    let messages = variant.messages.iter().take(5).map(|message| {
        let cause = if message.unexplained {
            "unexplained".to_owned()
        } else {
            Vec::from_iter(message.causes.iter().cloned()).join(", ")
        };
        vec![count(message.count), message.class.clone(), cause, gist(&message.error, 200)]
    });
    let endpoints = super::endpoints::tables(variant)
        .into_iter()
        .map(|found| table(&found.capitalized().iter().map(String::as_str).collect::<Vec<_>>(), found.rows));
    let tables = table(&["Fault", ">Opportunities", ">Fired", ">Survived", ">Failed"], faults)
        + &endpoints.collect::<String>()
        + &table(&[">Times", "Class", "Cause", "The client said"], messages);
    let tests = by_test::lists(variant, 50).into_iter();
    let tests: String =
        tests.map(|list| format!("**{}**\n\n{}", list.title, table(&by_test::HEADINGS, list.rows))).collect();
    format!(
        "### {}\n\n{}\n\n{items}{}{tests}{tables}",
        prose(&variant.name),
        sentence(&variant.summary),
        if items.is_empty() { "" } else { "\n" }
    )
}

pub fn comparison(comparison: &Comparison) -> String {
    let rows = comparison.rows.iter().map(|row| {
        let of = |failures, operations| format!("{} of {}", count(failures), count(operations));
        let sides = [
            of(row.base_failures, row.base_operations),
            of(row.candidate_failures, row.candidate_operations),
        ];
        [vec![row.title()], sides.into(), vec![ratio(row), format!("{} {}", mark(row.verdict), row.detail)]]
            .concat()
    });
    let table = table(&["Rate", ">Base", ">Candidate", "Ratio (90% interval)", "Result"], rows);
    format!("## {} Against the baseline: {}\n\n{table}", mark(comparison.verdict), comparison.verdict)
}
