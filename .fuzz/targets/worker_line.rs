//! A line is a result only if it is a JSON object that says the same.
#![cfg_attr(not(test), no_main)]

use flakeline::parsers::lines;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(line) = lines::Line::parse(bytes) else { return };
    // Fields that are skipped may be deeper or larger than a `Value` takes.
    if let Ok(json) = serde_json::from_slice::<serde_json::Value>(bytes) {
        assert_eq!((line.op, line.ok), (json["op"].as_u64(), json["ok"].as_bool()));
    }
    let class = flakeline_reports::text::one_line(&line.class.unwrap_or_default(), 60);
    assert!(!class.contains(char::is_control));
});
