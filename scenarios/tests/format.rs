//! Scenario files, right and wrong.

use std::time::Duration;

use flakeline_faults::kinds::{Cut, Fault, Interruption, Stage};
use flakeline_reports::gate::{Unit, Verdict};
use flakeline_scenarios::diagnostic::{Diagnostic, Origin, Severity};
use flakeline_scenarios::document::{Document, Overrides, Scenario};
use flakeline_scenarios::plan::capabilities::Capabilities;
use flakeline_scenarios::source::Source;
use flakeline_scenarios::{catalogue, inline};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const BASE: &str = r#"
version = 1
[params]
size = 20
path = "/"
[[hosts]]
name = "web-{n}.fleet.test"
count = "{size}"
serve = "http"
[client]
exec = ["curl", "http://{host}:{port}{path}"]
"#;

fn source(text: &str) -> Source {
    Source { name: "test.toml".into(), text: text.into(), directory: None }
}

fn resolve_with(text: &str, overrides: &Overrides) -> Result<Scenario, Diagnostic> {
    Document::parse(&source(text))?.resolve(overrides)
}

fn resolve(extra: &str) -> Result<Scenario, Diagnostic> {
    resolve_with(&format!("{BASE}{extra}"), &Overrides::default())
}

#[test]
fn the_catalogue_and_the_starter_resolve_with_no_warning() {
    for (name, text) in catalogue::ENTRIES.iter().chain(&[("my-client", catalogue::STARTER)]) {
        let scenario = resolve_with(text, &Overrides::default())
            .unwrap_or_else(|error| panic!("{}", error.render(&source(text), Severity::Error)));
        assert_eq!((scenario.name.as_str(), scenario.warnings), (*name, vec![]));
        assert!(scenario.variants.iter().all(|variant| variant.expect.is_some()), "{name}");
    }
}

#[test]
fn variants_override_keys_params_and_named_faults() {
    let text = format!(
        r#"{BASE}
        [[faults]]
        kind = "reset"
        probability = "1%"
        [variants.plain]
        [variants.other]
        expect = "FAIL"
        params.path = "/x"
        faults.reset.at = "response"
        [variants.built-in]
        client.stack = "hyper"
        faults = []
        "#
    );
    let set = |name: &str, value: &str| (name.to_owned(), value.to_owned(), Origin::Nowhere);
    let overrides = Overrides {
        params: vec![set("size", "3"), set("path", "/set")],
        operations: Some(7),
        ..Overrides::default()
    };
    let [plain, other, built_in] = resolve_with(&text, &overrides).unwrap().variants.try_into().unwrap();
    assert_eq!(plain.plan.groups[0].names[..], ["web-1.fleet.test", "web-2.fleet.test", "web-3.fleet.test"]);
    assert_eq!(plain.plan.client.command().unwrap().words[1], "http://{host}:{port}/set");
    assert_eq!(other.plan.client.command().unwrap().words[1], "http://{host}:{port}/x");
    assert_eq!((other.expect, other.plan.operations()), (Some(Verdict::Fail), Some(7)));
    assert_eq!(
        other.plan.rules[0].fault,
        Fault::Cut(Cut { how: Interruption::Reset, at: Stage::Response, after_bytes: 0 })
    );
    assert_eq!(other.plan.rules[0].trigger.probability, 0.01);
    assert!(built_in.plan.client.is_built_in() && built_in.plan.rules.is_empty());
}

#[test]
fn each_mistake_is_pointed_at_with_its_remedy() {
    let fault = |keys: &str| format!("[[faults]]\n{}", keys.replace("; ", "\n"));
    for (extra, marked, says) in [
        (fault("kind = 'reset'; probabilty = 0.1"), "probabilty", "did you mean `probability`?"),
        (fault("kind = 'reset'; probability = 1.5"), "1.5", "\"1.5%\""),
        (fault("kind = 'rest'"), "'rest'", "did you mean `reset`?"),
        (fault("knd = 'reset'"), "knd", "did you mean `kind`?"),
        (fault("kind = 'idle'; after = 5"), "5", "\"5s\""),
        (fault("kind = 'idle'; after = 5s"), "5s", "in quotes"),
        (fault("kind = 'latency'"), "[[faults]]", "delay = \"50ms\""),
        (fault("kind = 'reset'; hosts = 'db-*'"), "'db-*'", "`web-1.fleet.test`"),
        (fault("kind = 'refuse'; family = 'ipv6'"), "'ipv6'", "addresses = "),
        (fault("kind = 'no_close_notify'"), "'no_close_notify'", "https hosts"),
        (fault("kind = 'refuse'; follows = 'crash'; within = '1s'"), "'crash'", "none to choose"),
        (fault("kind = 'reset'; [[faults]]; kind = \"reset\""), "\"reset\"", "give each a `name`"),
        ("[gate]\nmax_failure_rate = 0".into(), "0", "max_failures = 0"),
        ("[lod]".into(), "lod", "did you mean `load`?"),
        ("[variants.a]\nparams.pth = '/'".into(), "pth", "did you mean `path`?"),
        ("[variants.a]\nclient.exec = 'curl x'".into(), "'curl x'", "a list of words"),
    ] {
        let text = format!("{BASE}{extra}");
        let error = resolve(&extra).unwrap_err();
        let Origin::Text(span) = error.origin.clone() else { panic!("{extra}: {error:?}") };
        assert_eq!(&text[span], marked, "{error:?}");
        assert!(error.help.as_ref().is_some_and(|help| help.contains(says)), "{error:?}");
    }
}

#[test]
fn a_newer_version_is_refused_before_its_keys_are_judged() {
    let error = resolve_with("version = 2\nnovelty = 1", &Overrides::default()).unwrap_err();
    assert_eq!(error.help.unwrap(), "upgrade Flakeline");
}

#[test]
fn a_near_miss_of_a_placeholder_gets_a_warning() {
    let warnings =
        resolve("[variants.a]\nclient.exec = ['curl', '{hots}', '%{http_code}']").unwrap().warnings;
    assert_eq!(
        warnings.iter().map(|warning| warning.help.as_deref().unwrap()).collect::<Vec<_>>(),
        ["did you mean `{host}`?"]
    );
}

#[test]
fn pasted_characters_and_split_numbers_get_their_own_advice() {
    for (line, says) in [
        ("operations\u{a0}= 5", "no-break space (U+00A0)"),
        ("operations =\u{a0}5", "ordinary space"),
        ("\u{a0}\u{a0}operations = 5", "ordinary space"),
        ("operations = 5\u{200b}", "invisible character (U+200B)"),
        ("\u{feff}operations = 5", "invisible character (U+FEFF)"),
        ("operations ＝ 5", "a plain `=`"),
        ("оperations = 5", "Cyrillic"),
        ("gap = “5s”", "straight quotes"),
        ("gap = \"5s”", "straight quotes"),
        ("gap = '5s\u{200b}'", "invisible character (U+200B)"),
        ("align = '–5ms'", "a plain `-`"),
        ("operations = 1,200", "nothing between: 1200"),
        ("operations = 1,200,000 # many", "nothing between: 1200000"),
        ("operations = 1\u{202f}200", "nothing between: 1200"),
        ("operations = 1'200'000", "nothing between: 1200000"),
        ("operations = 1.200.000", "nothing between: 1200000"),
        ("x = { operations = 1,200, gap = '1s' }", "nothing between: 1200"),
        ("gap = 0,5s", "with a point: \"0.5s\", in quotes"),
        ("gap = 5µs", "go in quotes"),
        ("operations = 5\rgap = '1s'", "carriage return"),
        ("```toml", "Markdown"),
        ("operations = # later", "give the key a value"),
        ("operations: 5", "joined by `=`"),
        (r#"gap = "C:\work""#, "single quotes"),
        (r#"gap = "C:\Users""#, "single quotes"),
    ] {
        let extra = format!("[load]\n{line}\n");
        let said = resolve(&extra).unwrap_err().render(&source(&format!("{BASE}{extra}")), Severity::Error);
        assert!(said.contains(says), "{said}");
        assert_eq!(said.contains("go in quotes"), says == "go in quotes", "{said}");
    }
    assert_eq!(resolve("[load]\noperations = 5\noperations = 6 # –\u{a0}").unwrap_err().help, None);
}

#[test]
fn what_is_valid_and_hardly_meant_gets_a_warning() {
    let warnings = |extra: &str| {
        let warnings = resolve(&format!("[[faults]]\nkind = 'reset'\n{extra}")).unwrap().warnings;
        warnings.into_iter().map(|warning| warning.message).collect::<Vec<_>>()
    };
    for (extra, says) in [
        ("hosts = 1", "means every host"),
        ("probability = 1", "means 100%"),
        ("[load]\noperations = 5.000", "`5.000` is read as 5"),
        ("[gate]\nmax_class_rate.dns = '1%'", "no fault makes a look-up fail"),
        ("[gate]\nmax_class_failures.tls = 0", "no host speaks TLS"),
        ("[gate]\nmax_warnings = 0", "no `warnings`"),
        ("[gate]\nmax_class_rate = {}", "has no limit"),
        ("[variants.a]\nexpect = 'fail'", "cannot fail as expected"),
        ("[variants.a]\nclient.exec = ['curl', '–fsS']", "typographic dash"),
    ] {
        let found = warnings(extra);
        assert!(found.len() == 1 && found[0].contains(says), "{extra}: {found:?}");
    }
    for extra in [
        "hosts = '100%'\nprobability = 1.0",
        "[load]\noperations = 5e3",
        "[gate]\nmax_class_failures = { reset = 0, closed = 0, other = 0 }",
        "[variants.a]\nclient.exec = ['curl', '-d', 'Привет – “café”']",
    ] {
        assert_eq!(warnings(extra), [""; 0], "{extra}");
    }
}

#[test]
fn the_triggers_choose_the_unit() {
    for (keys, unit) in [
        ("probability = '1%'", Unit::Operation),
        ("burst = { good = 100, bad = 5 }", Unit::Host),
        ("hosts = '10%'", Unit::Host),
        ("when_open_over = 3", Unit::Host),
        ("between = '1s..2s'", Unit::Run),
        ("between = '1s..2s'\n[gate]\nunit = 'host'", Unit::Host),
    ] {
        assert_eq!(
            resolve(&format!("[[faults]]\nkind = 'reset'\n{keys}")).unwrap().variants[0].plan.gate().unit,
            unit,
            "{keys}"
        );
    }
}

#[test]
fn portable_mode_names_the_fault_that_it_lacks() {
    let obstacle = |keys: &str| {
        Capabilities::PLAIN_PORTS
            .obstacle(&resolve(&format!("[[faults]]\nname = 'mine'\n{keys}")).unwrap().variants[0].plan)
    };
    for keys in [
        "kind = 'blackhole'",
        "kind = 'vanish'",
        "kind = 'dns'",
        "kind = 'idle'\nafter = '1s'\nthen = 'forget'",
        "kind = 'refuse'\nfirst = 1",
    ] {
        assert!(obstacle(keys).unwrap().message.contains("`mine`"), "{keys}");
    }
    assert_eq!(obstacle("kind = 'refuse'\nprobability = 0.1"), None);
}

#[test]
fn faults_on_the_command_line_mean_the_same_as_in_a_file() {
    let mut document = Document::parse(&source(BASE)).unwrap();
    let mut root = inline::Inline(document.root);
    root.set_list(
        "faults",
        inline::faults(&["stall:1/50,at=response,for=2s".into(), "Stall,burst.good=9,burst.bad=2".into()])
            .unwrap(),
    );
    document = Document::new(root.0);
    let rules = document.resolve(&Overrides::default()).unwrap().variants.remove(0).plan.rules;
    assert_eq!(
        rules[0].fault,
        Fault::Cut(Cut {
            how: Interruption::Stall(Some(Duration::from_secs(2))),
            at: Stage::Response,
            after_bytes: 0
        })
    );
    assert_eq!(
        (rules[0].trigger.probability, rules[1].name.as_str(), rules[1].trigger.burst.is_some()),
        (0.02, "stall-2", true)
    );
    assert!(inline::faults(&["reset:0,5%".into()]).unwrap_err().help.unwrap().contains("with a point"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1500, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_resolves_or_gets_a_message(entry: prop::sample::Index, at: prop::sample::Index, cut in 0..6usize, patch in "[\\[\\]{}\"=.,0-9a-z\né-]{0,4}") {
        let mut text: Vec<char> = entry.get(catalogue::ENTRIES).1.chars().collect();
        let at = at.index(text.len() - cut);
        text.splice(at..at + cut, patch.chars());
        let text: String = text.into_iter().collect();
        match resolve_with(&text, &Overrides::default()) {
            Ok(scenario) => prop_assert!(!scenario.variants.is_empty()),
            Err(error) => prop_assert!(error.render(&source(&text), Severity::Error).contains("test.toml")),
        }
    }
}
