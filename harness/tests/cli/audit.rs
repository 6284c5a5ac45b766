//! The audit tells planted defects from a careful client, and the bundled stacks all work.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Folder, client};

crate::tests! {
    a_careful_client_gets_no_finding_and_is_the_baseline_for_a_careless_one: [SANDBOX, PYTHON, BROWSER],
    each_planted_defect_is_found_and_its_scenario_repeats_it: [SANDBOX, PYTHON],
    a_plain_command_is_audited_too: [SANDBOX, CURL],
    a_client_that_never_works_is_not_graded: [],
    every_http_stack_checks_its_bodies_and_gives_its_versions: [HTTP_LIBRARIES, NODE, CURL],
}

fn audit(defect: &str, flags: &str) -> String {
    format!(
        "flakeline audit --timeout 15s --out {defect} {flags} --worker -- python3 '{}' {defect}",
        client("planted.py")
    )
}

fn grades(folder: &Folder, out: &str) -> BTreeMap<String, String> {
    let card: Value = serde_json::from_str(&folder.read(&format!("{out}/audit.json"))).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    card["rows"].as_array().unwrap().iter().map(|row| (text(&row["name"]), text(&row["result"]))).collect()
}

fn defects(folder: &Folder, out: &str) -> Value {
    let is_fine = |grade: &str| ["recovers", "fails_fast", "not_applicable"].contains(&grade);
    json!(grades(folder, out).into_iter().filter(|(_, grade)| !is_fine(grade)).collect::<BTreeMap<_, _>>())
}

fn a_careful_client_gets_no_finding_and_is_the_baseline_for_a_careless_one() {
    let folder = Folder::new();
    let ran = folder.call(&audit("careful", "")).exits(0).says("No defect");
    let careful = grades(&folder, "careful");
    assert!(
        careful.len() == 17 && careful.values().all(|grade| grade == "recovers" || grade == "fails_fast"),
        "{ran}"
    );
    assert_eq!(
        [&careful["refused"], &careful["reset-after"], &careful["dns-moved"]],
        ["recovers", "fails_fast", "recovers"]
    );
    assert!(
        crate::reports::browse(&folder, "careful/audit.html")[1]["text"]
            .as_str()
            .unwrap()
            .contains("a look-up fails")
    );

    folder
        .call(&audit("no-timeout", "--baseline careful"))
        .exits(1)
        .says("Worse than the baseline")
        .says("Set a read time-out");
    let hangs = ["connect-blackhole", "dead-first-address", "idle-vanish", "silent-drop", "stall"];
    assert_eq!(defects(&folder, "no-timeout"), json!(BTreeMap::from(hangs.map(|row| (row, "hangs")))));
}

fn each_planted_defect_is_found_and_its_scenario_repeats_it() {
    let folder = Folder::new();
    let running =
        ["blind-retry", "endless-cache", "short-body"].map(|defect| folder.start(&audit(defect, "")));
    running.into_iter().for_each(|audit| drop(audit.finish().exits(0)));
    assert_eq!(
        defects(&folder, "blind-retry"),
        json!({"reset-after": "runs_twice", "stall": "runs_twice", "short-body": "runs_twice"})
    );
    assert_eq!(defects(&folder, "endless-cache"), json!({"dns-moved": "never_recovers"}));
    assert_eq!(defects(&folder, "short-body"), json!({"short-body": "accepts_wrong_response"}));
    folder.call("flakeline run blind-retry/reset-after.toml").exits(1).says("ran twice");
}

fn a_plain_command_is_audited_too() {
    let folder = Folder::new();
    let ran = folder.call("flakeline audit --out card -- curl -fsS --max-time 8 --retry 1 --retry-all-errors -d x 'http://{host}:{port}/'");
    ran.exits(0).says("the client keeps no connection between operations");
    let found = grades(&folder, "card");
    assert_eq!(
        [&found["refused"], &found["reset-after"], &found["idle-race"]],
        ["recovers", "runs_twice", "not_applicable"]
    );
}

fn a_client_that_never_works_is_not_graded() {
    let folder = Folder::new();
    folder
        .call("flakeline audit -- sh -c 'echo bad flag >&2; exit 1'")
        .exits(3)
        .says("does not work even with no fault")
        .says("bad flag");
    folder.call("flakeline audit --stack reqests").exits(2).says("did you mean `requests`?");
    folder.call("flakeline audit --stack hyper --option retires=1").exits(2).says("did you mean `retries`?");
    folder.call("flakeline audit --stack hyper --baseline nowhere").exits(2).says("is no baseline");
}

fn every_http_stack_checks_its_bodies_and_gives_its_versions() {
    let stacks = [
        ("requests", ""),
        ("httpx", ""),
        ("httpx", ", http = '2'"),
        ("aiohttp", ""),
        ("node", ""),
        ("node", ", api = 'fetch'"),
        ("curl", ""),
    ];
    for (stack, options) in stacks {
        let scenario = format!(
            "faults = [{{ kind = 'short_body', pinned = [[2, 0]] }}]\nhosts = [{{ count = 2, serve = 'https' }}]\nload.operations = 6\n\
             client = {{ stack = '{stack}', options = {{ path = '/bytes/70000', method = 'POST'{options} }} }}"
        );
        let ran = Folder::new().run(&scenario, "").exits(0);
        assert!(
            ran.failures().len() == 1
                && ran.failures()[0].0 == 2
                && ran.first()["client_versions"][stack].is_string(),
            "{ran}"
        );
    }
}
