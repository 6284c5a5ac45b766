//! `explore` finds planted flaws at their steps and nowhere else, and the faults behind a message.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Folder, Ran, client};

crate::tests! {
    a_careful_client_has_no_finding_and_its_shards_cover_the_same_trials: [SANDBOX, PYTHON] Long,
    a_retry_with_no_key_runs_twice_and_its_scenario_passes_once_it_has_one: [SANDBOX, PYTHON] Long,
    a_short_body_fools_only_a_client_that_reads_it: [SANDBOX, PYTHON] Long,
    a_missing_time_out_hangs: [SANDBOX, PYTHON] Long,
    a_retry_with_no_time_out_hangs_at_depth_two: [SANDBOX, PYTHON] Long,
    a_missing_retry_is_a_defect_only_where_it_would_be_safe: [SANDBOX, PYTHON] Long,
    a_worker_that_keeps_a_dead_connection_never_recovers: [SANDBOX, PYTHON] Long,
    a_message_that_takes_two_faults_is_traced_to_them: [SANDBOX, PYTHON] Long,
    a_play_is_explored_on_one_host_and_one_task: [SANDBOX, ANSIBLE] Long,
    a_client_that_differs_or_fails_with_no_fault_is_reported_as_such: [SANDBOX, PYTHON] Long,
    a_command_that_changes_its_key_runs_twice_on_the_server_that_it_starts: [SANDBOX, PYTHON] Long,
    portable_mode_lists_what_it_cannot_try: [CURL],
    the_budget_ends_the_search: [CURL],
}

fn explore_scenario(folder: &Folder, scenario: &str, out: &str, flags: &str) -> (Value, Ran) {
    folder.write(&format!("{out}.toml"), scenario);
    let ran = folder.call(&format!("flakeline explore {out}.toml --out {out} {flags}"));
    let result = serde_json::from_str(&folder.read(&format!("{out}/explore.json")));
    (result.unwrap_or_else(|_| panic!("no result\n{ran}")), ran)
}

/// The client dials an address, which spares the test the resolver's waits.
fn planted(flaw: &str) -> String {
    let exec = json!(["python3", "-S", client("explored.py"), flaw, "{address}"]);
    format!(
        "hosts = [{{ name = 'web-{{n}}.test', count = 50, serve = 'http' }}]\nclient = {{ exec = {exec}, timeout = '8s' }}"
    )
}

fn explore(folder: &Folder, flaw: &str, flags: &str) -> (Value, Ran) {
    explore_scenario(folder, &planted(flaw), flaw, flags)
}

fn each(list: &Value, describe: impl Fn(&Value) -> String) -> Vec<String> {
    list.as_array().unwrap().iter().map(describe).collect()
}

fn findings(result: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().trim_start_matches("web-1.test:80 ").to_owned();
    each(&result["findings"], |finding| format!("{}: {}", text(&finding["step"]), text(&finding["grade"])))
}

/// Runs the first finding's scenario as it is, and with the client swapped for a careful one.
fn fails_until_fixed(folder: &Folder, flaw: &str, fix: &[(&str, &str)]) {
    folder.call(&format!("flakeline run {flaw}/finding-1.toml")).exits(1);
    let source = std::fs::read_to_string(client("explored.py")).unwrap();
    folder.write("fixed.py", fix.iter().fold(source, |source, (bug, fix)| source.replace(bug, fix)));
    let scenario = folder.read(&format!("{flaw}/finding-1.toml")).replace(&client("explored.py"), "fixed.py");
    folder.run(&scenario, "").exits(0);
}

fn a_careful_client_has_no_finding_and_its_shards_cover_the_same_trials() {
    let folder = Folder::new();
    let (whole, ran) = explore(&folder, "careful", "");
    ran.exits(0);
    assert_eq!(
        each(&whole["step_list"], |step| step["name"].as_str().unwrap().to_owned()),
        ["connect 1, for", "request 1,", "response 1,"]
            .map(|step| format!("web-1.test:80 {step} POST /orders/*"))
    );
    assert_eq!(BTreeSet::from_iter(each(&whole["trial_list"], |trial| trial["grade"].to_string())).len(), 1);
    let trials = |result: &Value| each(&result["trial_list"], |trial| trial["faults"].to_string());
    let shard = |index| {
        explore_scenario(
            &folder,
            &planted("careful"),
            &format!("s{index}"),
            &format!("--shard {index}/2 --fault reset --fault close"),
        )
        .0
    };
    let (mut expected, mut sharded) = (trials(&whole), [1, 2].map(|index| trials(&shard(index))).concat());
    expected.retain(|faults| faults.contains(r#""fault":"reset""#) || faults.contains(r#""fault":"close""#));
    expected.sort();
    sharded.sort();
    assert_eq!((&whole["complete"], sharded.len()), (&json!(true), 6));
    assert_eq!(sharded, expected);
}

fn a_retry_with_no_key_runs_twice_and_its_scenario_passes_once_it_has_one() {
    let folder = Folder::new();
    let (result, ran) = explore(&folder, "no-key", "--fault reset --fault 503");
    ran.exits(1).says("the host does the work twice");
    assert_eq!(findings(&result), ["response 1, POST /orders: runs twice"]);
    fails_until_fixed(&folder, "no-key", &[(", key=None", "")]);
}

fn a_short_body_fools_only_a_client_that_reads_it() {
    let folder = Folder::new();
    let (result, _) = explore(&folder, "short-read", "--fault short_body");
    assert_eq!(findings(&result), ["response 1, GET /bytes/900: accepts a wrong response"]);
    fails_until_fixed(&folder, "short-read", &[("response.read(900) + response.read(1)", "response.read()")]);
    explore(&folder, "status-only", "--fault short_body").1.exits(0);
}

fn a_missing_time_out_hangs() {
    let folder = Folder::new();
    let (result, _) = explore(&folder, "no-timeout", "--timeout 3s --fault blackhole --fault stall");
    let steps = ["connect 1, for", "request 1,", "response 1,"];
    assert_eq!(findings(&result), steps.map(|step| format!("{step} GET /config: hangs")));
    folder.call("flakeline run no-timeout/finding-1.toml").exits(1).says("hung");
}

fn a_retry_with_no_time_out_hangs_at_depth_two() {
    let (result, ran) =
        explore(&Folder::new(), "retry-waits", "--depth 2 --timeout 3s --fault refuse --fault blackhole");
    let found =
        each(&result["findings"], |it| format!("{} {}", it["grade"], it["faults"].as_array().unwrap().len()));
    assert_eq!(found, ["\"hangs\" 2"], "{ran}");
}

fn a_missing_retry_is_a_defect_only_where_it_would_be_safe() {
    let (result, ran) = explore(&Folder::new(), "forgets-a-retry", "--fault refuse --fault 503");
    let steps = ["connect 1, for GET /users", "request 1, GET /users", "connect 1, for POST /orders"];
    assert_eq!(
        findings(&result),
        steps.map(|step| format!("{step}: fails on a fault that it survives elsewhere")),
        "{ran}"
    );
}

const STUBBORN: &str = r#"
import json, socket, sys
kept = None
for line in sys.stdin:
    task = json.loads(line)
    try:
        kept = kept or socket.create_connection((task["address"], task["port"]), 2)
        kept.sendall(b"PING\n")
        ok = kept.recv(9) == b"PING\n"
    except OSError:
        ok = False
    print(json.dumps({"op": task["op"], "ok": ok}), flush=True)
"#;

fn a_worker_that_keeps_a_dead_connection_never_recovers() {
    let folder = Folder::new();
    folder.write("stubborn.py", STUBBORN);
    let scenario =
        "hosts = [{ name = 'e.test', serve = 'echo' }]\nclient.worker = ['python3', '-S', 'stubborn.py']";
    let (result, ran) = explore_scenario(&folder, scenario, "found", "--recovery 2s --fault close");
    ran.exits(1).says("opaque");
    assert!(findings(&result).iter().all(|finding| finding.ends_with("PING: never recovers")), "{result}");
    folder.call("flakeline run found/finding-1.toml").exits(1);
}

fn a_message_that_takes_two_faults_is_traced_to_them() {
    let folder = Folder::new();
    let text = "--match 'status 503 and ConnectionRefusedError' --budget 10m";
    let (result, ran) =
        explore(&folder, "one-retry", &format!("{text} --depth 2 --fault 503 --fault refuse"));
    ran.exits(1)
        .says("is answered with 503, and then the connection to web-1.test:80 for GET /config is refused");
    assert_eq!(
        each(&result["findings"], |it| format!("{} {}", it["grade"], it["faults"])),
        [r#""matches" ["503","refuse"]"#]
    );
    folder.call("flakeline run one-retry/finding-1.toml").exits(1).says("503 and ConnectionRefusedError");
}

const PLAY: &str = r#"
hosts = [{ count = 9, serve = "winrm" }]
client.stack = "ansible"
client.options = { playbook = "{files}/site.yml", connection = "winrm", vars.ansible_winrm_operation_timeout_sec = 1 }
files."site.yml" = "[{ hosts: all, gather_facts: false, tasks: [{ ansible.windows.win_ping: }, { ansible.windows.win_ping: }] }]"
"#;

fn a_play_is_explored_on_one_host_and_one_task() {
    let folder = Folder::new();
    let flags = "--match 'error during winrm send input' --fault 503 --budget 10m";
    let (result, ran) = explore_scenario(&folder, PLAY, "found", flags);
    ran.exits(1).says("When the request Send is answered with 503, the client prints the text.");
    assert_eq!(findings(&result).len(), 1);
    let ran = folder.call("flakeline run found/finding-1.toml --out again").exits(1);
    assert_eq!(ran.count("operations"), 1);
}

fn a_client_that_differs_or_fails_with_no_fault_is_reported_as_such() {
    let folder = Folder::new();
    explore(&folder, "wanders", "--fault refuse")
        .1
        .exits(3)
        .says("differs between runs with no fault: GET /a comes 0 to 1");
    let broken = "hosts = [{ serve = 'http' }]\nclient.exec = ['sh', '-c', 'echo no licence >&2; exit 1']";
    let (result, ran) = explore_scenario(&folder, broken, "broken", "");
    ran.exits(3).says("fails with no fault, in 3 of 3 runs: no licence");
    assert_eq!(result["trials"], 0);
}

const OWN_SERVER: &str = r#"
import http.server, runpy, sys, threading
class Orders(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Orders)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.argv = [sys.argv[1], "new-key", f"127.0.0.1:{server.server_port}"]
runpy.run_path(sys.argv[0])
"#;

fn a_command_that_changes_its_key_runs_twice_on_the_server_that_it_starts() {
    let folder = Folder::new();
    folder.write("own.py", OWN_SERVER);
    let line = format!(
        "flakeline explore --fault reset --out found -- python3 -S own.py '{}'",
        client("explored.py")
    );
    folder.call(&line).exits(1).says("side by side");
    let result = serde_json::from_str(&folder.read("found/explore.json")).unwrap();
    assert_eq!(findings(&result), ["localhost:own response 1, POST /orders: runs twice"]);
    folder.call("flakeline run found/finding-1.toml").exits(1).says("max_duplicates");
    folder.write("own.py", OWN_SERVER.replace("new-key", "same-key"));
    folder.call("flakeline run found/finding-1.toml").exits(0);
}

const FETCH: &str =
    "hosts = [{ serve = 'http' }]\nclient.exec = ['curl', '-fsS', '-m', '{wait}', 'http://{host}:{port}/']";

fn portable_mode_lists_what_it_cannot_try() {
    let (result, ran) = explore_scenario(
        &Folder::new(),
        &FETCH.replace("{wait}", "2"),
        "found",
        "--mode portable --fault blackhole --fault reset",
    );
    ran.exits(3).says("portable mode cannot produce the fault `blackhole`");
    let grades =
        BTreeSet::from_iter(each(&result["trial_list"], |trial| trial["grade"].as_str().unwrap().to_owned()));
    assert_eq!(Vec::from_iter(grades), ["fails fast", "not tried"]);
}

fn the_budget_ends_the_search() {
    let (result, ran) = explore_scenario(
        &Folder::new(),
        &FETCH.replace("{wait}", "900"),
        "found",
        "--budget 2s --timeout 10m",
    );
    ran.exits(3);
    assert_eq!(result["complete"], false);
}
