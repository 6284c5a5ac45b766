//! The audit tells planted defects from a careful client, and the bundled stacks all work.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Folder, client, wait_until};

crate::tests! {
    a_client_that_takes_any_certificate_has_a_defect: [SANDBOX, CURL],
    a_careful_client_gets_no_finding_and_is_the_baseline_for_a_careless_one: [SANDBOX, PYTHON, BROWSER] Long,
    each_planted_defect_is_found_and_its_scenario_repeats_it: [SANDBOX, PYTHON] Long,
    a_plain_command_is_audited_too: [SANDBOX, CURL] Long,
    cuts_fall_between_a_real_servers_handshake_and_its_goodbye: [SANDBOX, PYTHON, OPENSSL] Long,
    rows_that_portable_mode_cannot_try_make_the_audit_inconclusive: [CURL],
    a_client_that_never_works_is_not_graded: [],
    every_http_stack_checks_its_bodies_and_gives_its_versions: [HTTP_LIBRARIES, NODE, CURL],
}

fn audit(defect: &str, flags: &str) -> String {
    format!(
        "flakeline audit --timeout 15s --idle-timeout 2s --out {defect} {flags} --worker -- python3 '{}' {defect}",
        client("planted.py")
    )
}

pub fn grades(folder: &Folder, out: &str) -> BTreeMap<String, String> {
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
    let mut careful = grades(&folder, "careful");
    careful.retain(|row, _| {
        !["mtu-blackhole", "late-banner", "stream-reset", "bad-certificate"].contains(&row.as_str())
    });
    assert!(
        careful.len() == 18 && careful.values().all(|grade| grade == "recovers" || grade == "fails_fast"),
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
        .call(&audit("uncaught", "--baseline careful"))
        .exits(1)
        .says("Worse than the baseline")
        .says("Catch the error");
    let crashed = grades(&folder, "uncaught");
    assert_eq!(
        [&crashed["reset-before"], &crashed["reset-after"], &crashed["refused"]],
        ["crashes", "crashes", "recovers"]
    );
}

fn each_planted_defect_is_found_and_its_scenario_repeats_it() {
    let folder = Folder::new();
    let planted =
        [("no-timeout", ""), ("blind-retry", ""), ("endless-cache", "--recovery 4s"), ("short-body", "")];
    let running = planted.map(|(defect, flags)| folder.start(&audit(defect, flags)));
    let [no_timeout, ..] = running.map(|audit| audit.finish().exits(0));
    no_timeout.says("Set a read time-out");
    let hangs = ["connect-blackhole", "dead-first-address", "idle-vanish", "silent-drop", "stall"];
    assert_eq!(defects(&folder, "no-timeout"), json!(BTreeMap::from(hangs.map(|row| (row, "hangs")))));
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
    let ran = folder.call("flakeline audit --out card -- curl -fsS --max-time 4 --retry 1 --retry-all-errors -d x 'http://{host}:{port}/'");
    ran.exits(0).says("the client keeps no connection between operations");
    let found = grades(&folder, "card");
    assert_eq!(
        [&found["refused"], &found["reset-after"], &found["idle-race"]],
        ["recovers", "runs_twice", "not_applicable"]
    );
}

fn cuts_fall_between_a_real_servers_handshake_and_its_goodbye() {
    let (folder, script) = (Folder::new(), client("handshaker.py"));
    folder
        .call("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=handshaker -keyout key.pem -out cert.pem")
        .exits(0);
    let running = ["tls", "upgrade"].map(|protocol| {
        let server = folder.start(&format!("python3 '{script}' {protocol} serve"));
        let port = || folder.read(&format!("{protocol}.port"));
        wait_until("the server listens", || port().ends_with('\n'));
        let flags = format!("--upstream 127.0.0.1:{} --out {protocol}", port().trim());
        (
            protocol,
            server,
            folder.start(&format!(
                "flakeline audit {flags} -- python3 '{script}' {protocol} {{host}} {{port}}"
            )),
        )
    });
    for (protocol, _server, audit) in running {
        let ran = audit.finish().exits(0).says("The cuts fell in turn");
        let card: Value = serde_json::from_str(&folder.read(&format!("{protocol}/audit.json"))).unwrap();
        for name in ["reset-before", "reset-after", "stall", "silent-drop", "short-body"] {
            let row = card["rows"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
            assert!(row["detail"].as_str().unwrap().starts_with("in the request"), "{name}: {ran}");
        }
    }
}

fn rows_that_portable_mode_cannot_try_make_the_audit_inconclusive() {
    let folder = Folder::new();
    let line = "flakeline audit --mode portable --out card -- curl -fsS --max-time 3 'http://{host}:{port}/'";
    let ran = folder.call(line).exits(3).says("Inconclusive: these rows could not be tried");
    assert!(!ran.stdout.contains("No defect"), "{ran}");
    let found = grades(&folder, "card");
    assert_eq!(
        [&found["silent-drop"], &found["dns-moved"], &found["idle-vanish"], &found["reset-after"]],
        ["not_tried", "not_tried", "not_applicable", "fails_fast"]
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
    folder.call("flakeline audit --stack hyper --recovery 0s").exits(2).says("between 1s and 1h");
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

fn a_client_that_takes_any_certificate_has_a_defect() {
    let rows = |flags: &str| {
        let folder = Folder::new();
        folder.call(&format!(
            "flakeline audit --serve https --out card -- curl -fsS --max-time 3 {flags} 'https://{{host}}/'"
        ));
        let grades = grades(&folder, "card");
        ["bad-certificate", "stream-reset"].map(|row| grades[row].clone())
    };
    assert_eq!(rows("--http2"), ["fails_fast", "fails_fast"]);
    assert_eq!(rows("--http1.1 --insecure"), ["accepts_wrong_response", "not_applicable"]);
}
