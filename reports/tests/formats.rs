//! Reading histories, and writing reports.

mod support;

use flakeline_reports::gate::{Gate, Verdict};
use flakeline_reports::history::{Error, Operation, Reader};
use flakeline_reports::judge::judge;
use flakeline_reports::render;
use flakeline_reports::tally::Tally;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use support::{header, operation, segment, tally};

const HOSTILE: &str = "=1+1 <script>alert(1)</script> ]]> \x1b[2J\0\u{fffe} | [x](y) `z` @all\n# heading";

fn saved(bytes: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

fn small_history() -> Vec<u8> {
    let mut bytes = Vec::new();
    support::write(
        header(2, 4, Gate::default()),
        segment(1, (0..4).map(|op| operation(op, 2, op == 1))),
        &mut bytes,
    );
    bytes
}

fn all_formats(tally: &Tally) -> [String; 5] {
    let report = judge(tally);
    let terminal = anstyle_stripped(&render::terminal::render(&report));
    [
        render::html::render(&report, tally),
        render::junit::render(&report),
        render::markdown::render(&report),
        terminal,
        render::json(&report),
    ]
}

/// Without our own colour codes, which all end in `m`.
fn anstyle_stripped(text: &str) -> String {
    ["0", "1", "2", "31", "32", "33"]
        .iter()
        .fold(text.to_owned(), |text, code| text.replace(&format!("\x1b[{code}m"), ""))
}

#[test]
fn foreign_text_stays_text_in_every_format() {
    let mut header = header(2, 1, Gate::default());
    (header.scenario, header.about, header.command) =
        (HOSTILE.into(), HOSTILE.into(), "flakeline run x".into());
    let hostile = || Some(HOSTILE.to_owned());
    let failure = Operation {
        host: HOSTILE.into(),
        class: hostile().map(Into::into),
        error: hostile(),
        task: hostile(),
        ..operation(0, 2, true)
    };
    let mut bytes = Vec::new();
    support::write(header, segment(1, [failure].into_iter()), &mut bytes);
    let file = saved(&bytes);

    let [html, junit, markdown, terminal, json] = all_formats(&Tally::read(file.path()).unwrap());
    let mut csv = Vec::new();
    render::csv::write(&mut Reader::open(file.path()).unwrap().1, &mut csv).unwrap();
    let csv = String::from_utf8(csv).unwrap();
    for text in [&html, &junit, &markdown, &terminal, &csv] {
        assert!(text.contains("alert(1)") && !text.contains(['\x1b', '\0']), "{text}");
    }
    assert!(!html.contains("<script") && !markdown.contains("<script"));
    assert!(!markdown.contains("[x](y)") && !markdown.contains("\n# heading") && !markdown.contains("@all"));
    assert!(
        roxmltree::Document::parse(&junit)
            .unwrap()
            .descendants()
            .any(|node| node.text().is_some_and(|text| text.contains("<script>alert")))
    );
    let row = csv::Reader::from_reader(csv.as_bytes()).records().next().unwrap().unwrap();
    assert!(row.len() == 15 && row.iter().all(|cell| !cell.starts_with('=')) && row[14].starts_with("'=1+1"));
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&json).unwrap()["variants"][0]["messages"][0]["error"],
        HOSTILE
    );
}

#[test]
fn a_history_cut_off_anywhere_is_incomplete_and_never_passes() {
    let bytes = small_history();
    let header_ends = bytes.iter().position(|&byte| byte == b'\n').unwrap();
    assert_eq!(judge(&Tally::read(saved(&bytes).path()).unwrap()).verdict, Verdict::Pass);
    for length in (0..bytes.len() - 1).step_by(3) {
        match Tally::read(saved(&bytes[..length]).path()).map(|tally| judge(&tally)) {
            Ok(report) => assert!(!report.complete && report.verdict == Verdict::Inconclusive, "{length}"),
            Err(error) => {
                assert!(length < header_ends && matches!(error, Error::NoHeader { .. }), "{length}")
            }
        }
    }
}

#[test]
fn a_newer_version_is_refused_and_a_newer_event_is_skipped() {
    let error = Tally::read(saved(br#"{"event":"run","version":2,"novelty":[]}"#).path()).err().unwrap();
    assert!(error.to_string().contains("format version 2") && error.to_string().contains("upgrade"));
    let extended = [small_history(), b"{\"event\":\"novelty\",\"size\":1}\n".to_vec()].concat();
    assert!(judge(&Tally::read(saved(&extended).path()).unwrap()).complete);
    let damaged = [small_history(), b"{]\n".to_vec()].concat();
    assert!(Tally::read(saved(&damaged).path()).err().unwrap().to_string().contains(":9 is damaged"));
}

#[test]
fn the_page_for_a_million_operations_on_ten_thousand_hosts_is_small() {
    let each = (0..1_000_000u64).map(|op| {
        let fails = op.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58 == 0;
        // Every message differs in its words, which is the worst case for grouping.
        let words = op.to_string().bytes().map(|digit| char::from(digit + 55)).collect::<String>();
        Operation { error: fails.then(|| format!("{words} ").repeat(250)), ..operation(op, 10_000, fails) }
    });
    let tally = tally(header(10_000, 1_000_000, Gate::default()), segment(1, each));
    assert!(render::html::render(&judge(&tally), &tally).len() < 2_000_000);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_number_in_a_history_gives_a_report_or_an_error(
        at: prop::sample::Index,
        number in prop::sample::select(vec!["0", "-1", "1e300", "-1e300", "18446744073709551615", "null", "1e-300"]),
    ) {
        let text = String::from_utf8(small_history()).unwrap();
        let starts: Vec<usize> = text.match_indices("\":").map(|(at, _)| at + 2).filter(|&at| text.as_bytes()[at].is_ascii_digit()).collect();
        let start = *at.get(&starts);
        let end = start + text[start..].find([',', '}']).unwrap();
        match Tally::read(saved([&text[..start], number, &text[end..]].concat().as_bytes()).path()) {
            Ok(tally) => prop_assert!(all_formats(&tally).iter().all(|text| text.contains("made-up"))),
            Err(error) => prop_assert!(!matches!(error, Error::Unreadable { .. }), "{}", error),
        }
    }
}
