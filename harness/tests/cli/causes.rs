//! Classes, causes and the ledger's counts, as real clients give rise to them.

use serde_json::{Value, json};

use crate::support::{Folder, Ran, client, faults};

crate::tests! {
    each_fault_has_its_class_for_every_client: [SANDBOX, CURL, WGET, PYTHON, NODE, GO, JAVA, RUBY] Long,
    a_clients_own_bug_is_explained_by_no_fault_that_it_survived: [SANDBOX, CURL],
    a_stalled_connection_stays_the_cause_beside_a_harmless_rule: [] Sleeps,
    a_remembered_lookup_explains_the_failures_that_follow: [SANDBOX, PYTHON],
    a_rescue_that_gives_up_has_the_cause_of_what_it_rescued: [SANDBOX, ANSIBLE, SSH],
    work_that_arrives_after_its_client_has_gone_still_counts: [] Sleeps,
    a_loop_is_no_duplicate_and_starting_over_is: [CURL],
    overlapping_operations_count_each_connection_once: [SANDBOX],
    a_hosts_limit_explains_only_the_failures_that_met_it: [WINRM],
    a_fault_on_a_back_end_replays_and_shrinks: [SANDBOX, CURL],
    boost_weighs_the_draws_of_back_ends: [SANDBOX, CURL] Long,
}

/// Each rule with its class. Only a time-out of the client's ends the first two.
const CELLS: [(&str, &str); 10] = [
    ("kind = 'blackhole'", "timeout"),
    ("kind = 'stall', at = 'response'", "timeout"),
    ("kind = 'refuse'", "refused"),
    ("kind = 'unreachable'", "unreachable"),
    ("kind = 'dns'", "dns"),
    ("kind = 'dns', reply = 'drop'", "dns"),
    ("kind = 'reset'", "reset"),
    ("kind = 'close'", "closed"),
    ("kind = 'short_body'", "closed"),
    ("kind = 'status'", "wrong_response"),
];

fn each_fault_has_its_class_for_every_client() {
    let (folder, sources) = (Folder::new(), client("get"));
    folder.call(&format!("env CGO_ENABLED=0 go build -o get '{sources}/get.go'")).exits(0);
    folder.call(&format!("javac -d . '{sources}/Get.java'")).exits(0);
    let rules: Vec<String> = (1..)
        .zip(CELLS)
        .map(|(n, (rule, _))| format!("name = 'rule-{n}', hosts = 'ssl-timeout-{n}.*', {rule}"))
        .collect();
    for command in [
        "curl -fsS --max-time $2 $1".to_owned(),
        "wget --tries=1 --timeout=$2 -O /dev/null $1".to_owned(),
        format!("python3 '{sources}/get.py' $1 $2"),
        format!("node '{sources}/get.mjs' $1 $2"),
        "./get $1 $2".to_owned(),
        "java -Xshare:auto -XX:TieredStopAtLevel=1 Get $1 $2".to_owned(),
        format!("ruby '{sources}/get.rb' $1 $2"),
    ] {
        let script = format!("set -- http://{{host}}/certificates $(({{op}} < 2 ? 1 : 100)); {command}");
        let scenario = faults(&rules.iter().map(String::as_str).collect::<Vec<_>>())
            + &format!(
                "hosts = [{{ name = 'ssl-timeout-{{n}}.fleet.test', count = 11, serve = 'http' }}]\n\
                 resolver = {{ timeout = '2s', attempts = 1 }}\nload = {{ operations = 11, concurrency = 4 }}\n\
                 client = {{ exec = {}, timeout = '200s' }}",
                json!(["sh", "-c", script])
            );
        let ran = folder.run(&scenario, "");
        let found: Vec<_> = ran.failures().into_iter().map(|(_, class, _)| class).collect();
        assert_eq!(found, CELLS.map(|(_, class)| class), "{command}: {ran}");
        for (op, _, causes) in ran.failures().into_iter().skip(2) {
            assert_eq!(causes, json!([format!("rule-{}", op + 1)]), "{command}: {ran}");
        }
    }
}

/// The class and the causes of every failure, if they are all alike.
fn only_kind(ran: &Ran) -> (Value, Value) {
    let mut kinds: Vec<_> = ran.failures().into_iter().map(|(_, class, causes)| (class, causes)).collect();
    kinds.dedup();
    assert_eq!(kinds.len(), 1, "{ran}");
    kinds.remove(0)
}

fn a_clients_own_bug_is_explained_by_no_fault_that_it_survived() {
    let get = "curl -fsS http://{host}/";
    let script = format!(
        "{get} || {get} || {get}; [ $(({{op}} % 5)) != 0 ] || {{ echo 'KeyError: id' >&2; exit 1; }}"
    );
    let scenario = faults(&[
        "kind = 'latency', delay = '1ms'",
        "kind = 'refuse', first = 1",
        "kind = 'reset', first = 1",
    ]) + &format!(
        "hosts = [{{ count = 2, serve = 'http' }}]\nload.operations = 10\ngate.max_unexplained = 0\nclient.exec = {}",
        json!(["sh", "-c", script])
    );
    let ran = Folder::new().run(&scenario, "").exits(1);
    assert_eq!((ran.count("unexplained"), ran.count("faults/2/survived")), (2, 8), "{ran}");
    assert_eq!(only_kind(&ran), (json!("other"), json!([])));
}

fn a_stalled_connection_stays_the_cause_beside_a_harmless_rule() {
    let scenario = faults(&[
        "kind = 'stall', at = 'response', pinned = [[0, 0]]",
        "kind = 'latency', delay = '1ms'",
    ]) + "hosts = [{ serve = 'http' }]\nload.operations = 3\nclient = { stack = 'hyper', options = { http = '2', timeout = '1s' } }";
    let ran = Folder::new().run(&scenario, "");
    assert_eq!((ran.count("failures"), only_kind(&ran)), (3, (json!("timeout"), json!(["stall"]))));
}

fn a_remembered_lookup_explains_the_failures_that_follow() {
    let worker = "
import functools, json, socket, sys
@functools.cache
def find(host):
    try: return socket.gethostbyname(host)
    except OSError: return None
for task in map(json.loads, sys.stdin):
    print(json.dumps({'op': task['op'], 'ok': bool(find(task['host'])), 'error': 'who?'}), flush=True)";
    let scenario = faults(&["kind = 'dns', pinned = [[0, 0]]"])
        + &format!(
            "hosts = [{{ serve = 'http' }}]\nload.operations = 4\nclient.worker = {}",
            json!(["python3", "-c", worker])
        );
    let ran = Folder::new().run(&scenario, "");
    assert_eq!((ran.count("failures"), only_kind(&ran)), (4, (json!("dns"), json!(["dns"]))));
}

fn a_rescue_that_gives_up_has_the_cause_of_what_it_rescued() {
    let play = json!([{"hosts": "all", "gather_facts": false, "tasks": [{"block": [{"raw": "deploy"}], "rescue": [{"fail": {}}]}]}]);
    let scenario = faults(&["kind = 'error'"])
        + &format!(
            "hosts = [{{ serve = 'ssh' }}]\nclient = {{ stack = 'ansible', options.playbook = '{{files}}/site.yml' }}\nfiles.'site.yml' = '{play}'"
        );
    assert_eq!(only_kind(&Folder::new().run(&scenario, "")), (json!("other"), json!(["error"])));
}

fn work_that_arrives_after_its_client_has_gone_still_counts() {
    let folder = Folder::new();
    let scenario = faults(&["kind = 'latency', direction = 'upstream', delay = '3s'"])
        + "hosts = [{ count = 4, serve = 'http' }]\nload.operations = 4\ngate.max_failed_but_applied = 0\n\
           client = { stack = 'hyper', options = { method = 'POST', timeout = '1500ms' } }";
    let ran = folder.run(&scenario, "--out run").exits(1);
    assert_eq!(
        (ran.count("failed_but_applied"), only_kind(&ran)),
        (4, (json!("timeout"), json!(["latency"])))
    );
    folder.call("flakeline explain run --op 3").says("executed 1 time");
}

fn a_loop_is_no_duplicate_and_starting_over_is() {
    let duplicates = |rule: &str, script: &str| {
        let script = format!("post() {{ curl -fsS -d x http://{{host}}:{{port}}/$1; }}; {script}");
        let scenario = faults(&[rule])
            + &format!(
                "hosts = [{{ serve = 'http' }}]\nload.operations = 1\nclient.exec = {}",
                json!(["sh", "-c", script])
            );
        let ran = Folder::new().run(&scenario, "").exits(0);
        assert_eq!((ran.count("failures"), ran.count("faults/0/fired")), (0, 1), "{ran}");
        ran.count("duplicates")
    };
    let (before, after) =
        ("kind = 'reset', pinned = [[0, 1]]", "kind = 'reset', at = 'response', pinned = [[0, 1]]");
    let in_a_loop = "for turn in 1 2 3; do post 'a?op={op}' || post 'a?op={op}'; done";
    assert_eq!((duplicates(before, in_a_loop), duplicates(after, in_a_loop)), (0, 1));
    assert_eq!(duplicates(before, "post a && post b || { post a && post b; }"), 1);
    assert_eq!(duplicates(before, "post a && { post b || post b; } && post a"), 0);
}

fn overlapping_operations_count_each_connection_once() {
    let scenario = "hosts = [{ serve = 'http', takes = '20ms' }]\nclient = { stack = 'hyper', options.pool = false }\n\
                    load = { operations = 80, concurrency = 8, per_host = 8 }";
    let ran = Folder::new().run(scenario, "").exits(0);
    assert_eq!(
        [&ran.first()["connections_per_operation"], &ran.first()["lookups_per_operation"]],
        [1.0; 2],
        "{ran}"
    );
}

fn a_hosts_limit_explains_only_the_failures_that_met_it() {
    // The first operation runs into the limit on purpose, and the last two fail for a reason of their own.
    let worker = "
import json, sys, winrm
for task in map(json.loads, sys.stdin):
    host = winrm.Protocol(f\"http://{task['host']}:{task['port']}/wsman\", 'basic', 'flakeline', 'flakeline')
    shell, error = host.open_shell(), None
    try:
        if task['op'] == 0: host.open_shell()
        if task['op'] >= 8: raise KeyError('id')
    except Exception as caught: error = repr(caught)
    host.close_shell(shell)
    print(json.dumps({'op': task['op'], 'ok': not error, 'error': error}), flush=True)";
    let scenario = format!(
        "hosts = [{{ serve = 'winrm', max_shells = 1 }}]\nload = {{ operations = 10, per_host = 2 }}\nclient = {{ worker = {}, workers = 1 }}",
        json!(["python3", "-c", worker])
    );
    let ran = Folder::new().run(&scenario, "");
    let causes: Vec<_> = ran.failures().into_iter().map(|(op, _, causes)| (op, causes)).collect();
    assert_eq!(causes, [(0, json!(["max_shells"])), (8, json!([])), (9, json!([]))], "{ran}");
}

/// Four fronts, and a client that calls its front and then posts twice to a back end.
fn with_back_end(probability: &str, operations: u32) -> String {
    let post = ["--next", "-fsS", "-d", "x", "http://back.fleet.test/"];
    let exec = [&["curl", "-fsS", "--fail-early", "http://{host}/"][..], &post, &post].concat();
    faults(&[&format!("kind = 'status', action = 'POST', probability = '{probability}'")])
        + "hosts = [{ count = 4, serve = 'http' }, { name = 'back.fleet.test', serve = 'http', target = false }]\n"
        + &format!("load.operations = {operations}\nclient.exec = {}\n", json!(exec))
}

fn a_fault_on_a_back_end_replays_and_shrinks() {
    let folder = Folder::new();
    let scenario = with_back_end("10%", 24);
    let ran = folder.run(&scenario, "--out run").exits(0);
    assert_eq!(only_kind(&ran), (json!("wrong_response"), json!(["status"])));
    for (op, ..) in ran.failures() {
        folder.call(&format!("flakeline replay run --op {op}")).exits(1).says("failed the same way");
    }
    let op = ran.failures()[0].0;
    folder
        .call(&format!("flakeline shrink run --op {op} --out bug.toml --budget 5m"))
        .exits(0)
        .says("1 fault firing")
        .says("20 of 20");
    folder.call("flakeline run bug.toml").exits(1);
    assert!(folder.read("bug.toml").contains("pinned") && !folder.read("bug.toml").contains("probability"));
}

fn boost_weighs_the_draws_of_back_ends() {
    let scenario = with_back_end("1/5000", 300);
    let ran = Folder::new().run(&scenario, "--boost").exits(0);
    let [lower, upper] = ["lower", "upper"].map(|end| ran.first()["rate"][end].as_f64().unwrap());
    assert!((2e-4..4e-4).contains(&lower) && (4e-4..6e-4).contains(&upper), "{ran}");
}
