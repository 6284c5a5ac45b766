//! Any history that is read gives every report, and its XML is well formed.
#![cfg_attr(not(test), no_main)]

mod extremes;

use flakeline_reports::history::Event;
use flakeline_reports::judge::judge;
use flakeline_reports::render::{self, html, junit, markdown, terminal};
use flakeline_reports::tally::Tally;

libfuzzer_sys::fuzz_target!(|history: &[u8]| {
    // Damaged lines are skipped, or few mutations would get past the first.
    let mut events = history.split(|&byte| byte == b'\n').filter_map(|line| Event::parse(line).ok());
    let Some(Event::Run(header)) = events.next() else { return };
    let mut tally = Tally::new(*header);
    events.for_each(|event| _ = tally.add(&event));
    let report = judge(&tally);
    roxmltree::Document::parse(&junit::render(&report)).unwrap();
    serde_json::from_str::<serde_json::Value>(&render::json(&report)).unwrap();
    assert!(!html::render(&report, &tally).contains("<script"));
    assert!(!(markdown::render(&report) + &terminal::render(&report)).contains(['\0', '\r', '\x07']));
});
