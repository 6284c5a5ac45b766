//! The report card of `audit`.

use super::{Part, Study, both, incomplete};
use crate::card::{Card, Grade, Row};
use crate::gate::Verdict;
use crate::render::table::{Cell, Table};
use crate::text::{counted, duration, gist, one_line};

pub fn card(card: &Card) -> (String, String) {
    let cells = |row: &Row| -> Vec<Cell> {
        let was = row.was.map(|was| format!(" (was: {})", was.words())).unwrap_or_default();
        vec![
            row.name.clone().into(),
            row.fault.clone().into(),
            Cell::badge(row.result, format!("{}{was}", row.result.words())),
            row.time_ms.map(duration).unwrap_or_default().into(),
        ]
    };
    let names = |is_wanted: &dyn Fn(&&Row) -> bool| {
        card.rows.iter().filter(is_wanted).map(|row| row.name.as_str()).collect::<Vec<_>>().join(", ")
    };
    let (defects, worse) = (names(&|row| row.result.is_defect()), names(&|row| row.is_worse()));
    let (untried, lost) = (names(&|row| row.result == Grade::NotTried), names(&|row| row.is_lost()));
    let doubt = if worse.is_empty() { "Inconclusive: these" } else { "These" };
    let sentences = [
        (!defects.is_empty()).then(|| format!("Defects: {defects}.")),
        (defects.is_empty() && untried.is_empty() && lost.is_empty())
            .then(|| "No defect: the client recovers or fails fast under every fault that applies.".to_owned()),
        (!worse.is_empty()).then(|| format!("Worse than the baseline: {worse}.")),
        (!untried.is_empty())
            .then(|| format!("{doubt} rows could not be tried, and may hide defects: {untried}.")),
        (!lost.is_empty()).then(|| {
            format!(
                "{doubt} rows were tried in the baseline and not here: {lost}. If that is intended, make a new baseline."
            )
        }),
        card.rows
            .iter()
            .all(|row| row.scenario.is_none())
            .then(|| "With --out, each row gets a scenario file that repeats it.".to_owned()),
    ];
    let mut parts = vec![Part {
        sentences: sentences.into_iter().flatten().collect(),
        table: Table::new(&["row", "when", "the client", "time"], card.rows.iter().map(cells)),
        ..Part::default()
    }];
    for row in card.rows.iter().filter(|row| row.remedy.is_some()) {
        let sentences = [
            row.remedy.as_ref().map(|remedy| format!("Remedy: {remedy}")),
            row.scenario.as_ref().map(|file| format!("Repeat it with {file}.")),
        ];
        parts.push(Part {
            heading: row.name.clone(),
            badge: Some((row.result.into(), row.result.words().to_owned())),
            said: (!row.detail.is_empty()).then(|| gist(&row.detail, 300)),
            sentences: sentences.into_iter().flatten().collect(),
            ..Part::default()
        });
    }
    let reasons = |grade: Grade| {
        let rows = card.rows.iter().filter(|row| row.result == grade);
        rows.map(|row| format!("{}: {}.", row.name, one_line(&row.detail, 400))).collect::<Vec<_>>()
    };
    for (heading, sentences) in [
        ("Not tried", reasons(Grade::NotTried)),
        ("Not applicable", reasons(Grade::NotApplicable)),
        ("Assumed", card.assumptions.clone()),
    ] {
        if !sentences.is_empty() {
            parts.push(Part { heading: heading.to_owned(), sentences, ..Part::default() });
        }
    }
    let versions: String =
        card.versions.iter().map(|(name, version)| format!("{name} {version}, ")).collect();
    let (verdict, words) = match card.rows.iter().filter(|row| row.result.is_defect()).count() as u64 {
        0 if !worse.is_empty() => (Verdict::Fail, "worse".to_owned()),
        0 if card.complete && card.verdict() == Verdict::Pass => (Verdict::Pass, "no defect".to_owned()),
        0 => (Verdict::Inconclusive, "inconclusive".to_owned()),
        found => (Verdict::Fail, counted(found, "defect")),
    };
    both(&Study {
        title: format!("Audit of {}", one_line(&card.client, 100)),
        setting: format!("{versions}{} mode{}", card.mode.name(), incomplete(card.complete)),
        badge: Some((verdict.into(), words)),
        parts,
    })
}
