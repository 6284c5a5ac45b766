//! A scenario gets a message, or resolves to variants that a cell can read again.
#![cfg_attr(not(test), no_main)]

mod extremes;

use flakeline_scenarios::diagnostic::Severity;
use flakeline_scenarios::document::{Document, Overrides, read_plan};
use flakeline_scenarios::source::Source;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let source = Source { name: "fuzz.toml".to_owned(), text: text.to_owned(), directory: None };
    match Document::parse(&source).and_then(|document| document.resolve(&Overrides::default())) {
        Err(problem) => assert!(problem.render(&source, Severity::Error).contains("fuzz.toml")),
        Ok(scenario) => {
            for variant in scenario.variants {
                let again = read_plan(&variant.plan.to_json()).unwrap();
                assert_eq!(again.rules, variant.plan.rules);
            }
        }
    }
});
