//! How clients are run, and what becomes of those that misbehave.

use serde_json::json;

use crate::support::{Folder, Ran, marker, processes_with};

crate::tests! {
    a_batch_reports_through_lines_or_its_exit_status: [CURL] Sleeps,
    a_host_runs_several_tasks_of_a_batch_at_once: [],
    an_option_leaves_the_librarys_other_defaults: [HTTP_LIBRARIES, REDIS_PY, WINRM],
    a_missing_library_comes_with_its_install_command: [PYTHON],
    placeholders_reach_the_client_as_plain_words: [SANDBOX],
    each_way_to_end_has_its_class: [],
    a_hung_client_is_killed_with_its_descendants: [SANDBOX] Sleeps,
    output_is_kept_up_to_a_limit: [PYTHON],
    a_daemon_that_holds_the_pipes_does_not_hold_up_the_operation: [],
    a_host_stays_with_one_worker: [PYTHON],
    a_misbehaving_worker_is_restarted_and_cannot_corrupt_the_counts: [PYTHON] Sleeps,
}

fn shell(script: &str, keys: &str, operations: u32, flags: &str) -> (Folder, Ran) {
    let folder = Folder::new();
    let scenario = format!(
        "hosts = [{{ serve = 'echo' }}]\nload.operations = {operations}\n[client]\nexec = {}\n{keys}",
        json!(["sh", "-c", script])
    );
    let ran = folder.run(&scenario, flags);
    (folder, ran)
}

fn placeholders_reach_the_client_as_plain_words() {
    let folder = Folder::new();
    let scenario = r##"
        params.odd = "$(touch hacked); 'x"
        hosts = [{ name = "Web-{n}.fleet.test", count = 2, serve = "http", port = 8080 }]
        load = { operations = 3, concurrency = 1 }
        files."bin/note" = "#!/bin/sh\necho \"$@\" $EXTRA >> said"
        client = { exec = ["{files}/bin/note", "{op}", "{host}", "{address}:{port}", "{odd}", "{{op}}"], env.EXTRA = "op{op}" }
    "##;
    folder.run(scenario, "");
    let line =
        |op, n| format!("{op} web-{n}.fleet.test 127.1.0.{n}:8080 $(touch hacked); 'x {{op}} op{op}\n");
    assert_eq!(folder.read("said"), [line(0, 1), line(1, 2), line(2, 1)].concat());
    assert!(!folder.path("hacked").exists());
}

fn each_way_to_end_has_its_class() {
    let script = "case {op} in 0) echo good;; 1) echo bad;; 2) exit 9;; 3) kill -SEGV $$;; 4) echo pool is empty >&2; exit 1;; \
                  5) echo good; echo fell back >&2;; esac";
    let (_, ran) = shell(
        script,
        "expect_output = 'good'\nclasses.pool = 'pool is'\nwarnings.fallback = 'fell back'",
        6,
        "",
    );
    let classes: Vec<_> = ran.failures().into_iter().map(|failure| failure.1).collect();
    assert_eq!(classes, ["wrong_response", "other", "crashed", "pool"]);
    assert_eq!(ran.first()["warnings"], json!({"fallback": 1}));
}

fn a_hung_client_is_killed_with_its_descendants() {
    for mode in ["sandbox", "portable"] {
        let marker = marker();
        // The second operation looks for what the first left, while the run is still on.
        let (start, end) = marker.split_at(4);
        let script = format!(
            "m={start}; m=${{m}}{end}; if [ {{op}} = 0 ]; then trap '' TERM; sleep $m & (setsid sleep $m &); env -i setsid sleep $m & wait; \
             else while grep -qs '{start}[0]'{} /proc/[0-9]*/cmdline; do sleep 0.05; done; fi",
            &end[1..]
        );
        let (_, ran) = shell(&script, "timeout = '3s'", 2, &format!("--mode {mode}"));
        assert_eq!(ran.failures(), [(0, json!("hung"), json!([]))], "{ran}");
        assert_eq!(processes_with(&marker), 0);
    }
}

fn output_is_kept_up_to_a_limit() {
    let (_, ran) = shell(
        "echo first >&2; head -c 300000000 /dev/zero | tr '\\0' x >&2; echo Connection refused >&2; exit 1",
        "timeout = '200s'",
        1,
        "",
    );
    let error = ran.events("operation")[0]["error"].as_str().unwrap().to_owned();
    assert!(error.starts_with("first") && error.ends_with("Connection refused") && error.len() < 3000);
    assert!(ran.count("usage/harness_peak_bytes") < 100 << 20 && ran.count("classes/refused") == 1);

    let flood =
        "op or [(sys.stderr.write('x' * 10**6), print('{\"ready\": true}\\n' * 100)) for _ in range(300)]";
    let (_, ran) = worker(flood, "timeout = '200s'", "operations = 1");
    assert!(ran.count("usage/harness_peak_bytes") < 100 << 20 && ran.history.len() < 10_000, "{ran}");
    assert_eq!([ran.count("operations"), ran.count("failures")], [1, 0]);
}

fn a_daemon_that_holds_the_pipes_does_not_hold_up_the_operation() {
    let (_, ran) = shell("sleep 600 &", "timeout = '100s'", 2, "");
    assert_eq!([ran.count("operations"), ran.count("failures")], [2, 0]);
}

fn worker(body: &str, keys: &str, load: &str) -> (Folder, Ran) {
    let folder = Folder::new();
    let script = format!(
        "import json, os, sys, time\nfor line in sys.stdin:\n    task = json.loads(line)\n    op = task['op']\n    {body}\n    print(json.dumps(dict(op=op, ok=True)), flush=True)"
    );
    let ran = folder.run(
        &format!(
            "hosts = [{{ count = 6, serve = 'echo' }}]\nload = {{ {load} }}\n[client]\nworker = {}\n{keys}",
            json!(["python3", "-c", script])
        ),
        "",
    );
    (folder, ran)
}

fn a_host_stays_with_one_worker() {
    let (folder, _) = worker(
        "open('log', 'a').write(f\"{op % 6} {os.getpid()}\\n\")",
        "workers = 2",
        "operations = 60, concurrency = 6",
    );
    let log = folder.read("log");
    let pairs: std::collections::BTreeSet<_> =
        log.lines().map(|line| line.split_once(' ').unwrap()).collect();
    let workers: std::collections::BTreeSet<_> = pairs.iter().map(|pair| pair.1).collect();
    assert_eq!((log.lines().count(), pairs.len(), workers.len()), (60, 6, 2));
}

fn a_misbehaving_worker_is_restarted_and_cannot_corrupt_the_counts() {
    let misdeeds = [
        "op == 1 and sys.exit('out of cheese')",
        "op == 3 and print('debug: hello', flush=True)",
        "op == 5 and print(json.dumps(dict(op=8, ok=False)), flush=True)",
        "op == 7 and time.sleep(600)",
        "op == 9 and print('x' * 5_000_000, flush=True)",
    ];
    let (_, ran) = worker(&misdeeds.join("; "), "timeout = '8s'", "operations = 12, concurrency = 1");
    let classes: Vec<_> = ran.failures().into_iter().map(|(op, class, _)| (op, class)).collect();
    assert_eq!(
        classes,
        [(1, "crashed"), (3, "crashed"), (5, "crashed"), (7, "hung"), (9, "crashed")]
            .map(|(op, class)| (op, json!(class)))
    );
    assert_eq!(ran.says("out of cheese").says("debug: hello").says("was restarted").count("operations"), 12);
}

fn a_batch_reports_through_lines_or_its_exit_status() {
    let run = |body: &str| {
        let script = format!(
            "while read name host port rest; do url=http://${{host#*=}}:${{port#*=}}/; {body}; done < \"$0\""
        );
        let rules = crate::support::faults(&["kind = 'reset', hosts = 'host-2.*'"]);
        let client = json!(["sh", "-ec", script, "{inventory}"]);
        Folder::new().run(&format!("{rules}hosts = [{{ count = 3, serve = 'http' }}]\nclient = {{ batch = {client}, timeout = '5s' }}"), "")
    };
    let lines = run(r#"echo noise; curl -sfo /dev/null $url && ok=true || ok=false; echo "{\"host\":\"$name\",\"ok\":$ok}""#).exits(0);
    assert_eq!(
        (lines.count("operations"), lines.failures()),
        (3, vec![(1, json!("reset"), json!(["reset"]))])
    );
    let status = run("curl -fsS $url").exits(0);
    assert_eq!(
        (status.count("operations"), status.failures()),
        (1, vec![(0, json!("reset"), json!(["reset"]))])
    );
    assert_eq!(run("curl -sS $url; sleep 600").count("classes/hung"), 1);
}

fn a_host_runs_several_tasks_of_a_batch_at_once() {
    let lines = [
        ("a", json!({"start": true, "task": "first"})),
        ("b", json!({"start": true, "task": "withdrawn"})),
        ("c", json!({"start": true, "task": "second"})),
        ("d", json!({"start": true, "task": "unfinished"})),
        ("b", json!({"skipped": true})),
        ("c", json!({"ok": false, "rescued": true})),
        ("a", json!({"ok": true})),
    ];
    let folder = Folder::new();
    let text = lines.map(|(origin, mut line)| {
        (line["host"], line["for"]) = ("host-1.fleet.test".into(), origin.into());
        format!("{line}\n")
    });
    folder.write("lines", text.concat());
    let ran = folder.run("hosts = [{ serve = 'echo' }]\nclient.batch = ['cat', 'lines']", "");
    let told: Vec<_> = ran
        .events("operation")
        .iter()
        .map(|op| json!([op["op"], op["task"], op["class"], op["warning"]]))
        .collect();
    assert_eq!(
        json!(told),
        json!([[2, "second", null, "rescued"], [0, "first", null, null], [3, "unfinished", "crashed", null]])
    );
}

fn an_option_leaves_the_librarys_other_defaults() {
    let adapters = format!("{}/../scenarios/adapters", env!("CARGO_MANIFEST_DIR"));
    let script = json!([crate::support::client("defaults.py"), adapters]);
    Folder::new().call(&format!("python3 -B {} {}", script[0], script[1])).exits(0).says("5 checked");
}

fn a_missing_library_comes_with_its_install_command() {
    let folder = Folder::new();
    folder.call("python3 -m venv --without-pip bare").exits(0);
    let scenario = |client: &str| format!("hosts = [{{ serve = 'winrm' }}]\nclient = {{ {client} }}");
    folder
        .run(&scenario("stack = 'pywinrm', options.python = 'bare/bin/python'"), "")
        .exits(2)
        .says("bare/bin/python -m pip install pywinrm");
    folder
        .run(&scenario("stack = 'ansible', env.PATH = 'bare/bin'"), "")
        .exits(2)
        .says("pip install ansible");
    folder.call("flakeline run controlpersist-race --set old_ssh=absent").exits(2).says("openssh=8.7p1");
}
