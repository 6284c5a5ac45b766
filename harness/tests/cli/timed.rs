//! Cuts that wait for no bytes: `lifetime` and `at = "now"`.

use serde_json::json;

use crate::support::{Folder, faults, symptoms};

crate::tests! {
    a_connection_ends_at_its_age_however_busy_it_is: [SANDBOX, PYTHON] Sleeps,
    a_listener_is_cut_when_the_window_opens_and_the_rule_is_blamed: [SANDBOX, PYTHON] Sleeps,
    a_pooled_connection_that_aged_between_operations_is_blamed: [SANDBOX] Sleeps,
    a_cut_at_now_replays_and_shrinks_to_the_operation_that_it_met: [SANDBOX] Long,
    a_window_with_no_opportunity_is_told_why: [SANDBOX, PYTHON] Sleeps,
}

fn a_connection_ends_at_its_age_however_busy_it_is() {
    let script = "
        def chat():
            sock = connect(timeout=3)
            for _ in range(600):
                if ping(sock) == 'EOF': return 'EOF'
                time.sleep(0.05)
        see(lambda: takes(0.3, lambda: see(chat)))";
    for (then, symptom) in [("close", "EOF"), ("reset", "ECONNRESET"), ("vanish", "no answer")] {
        let rule = format!("kind = 'lifetime', after = '300ms', then = '{then}'");
        assert_eq!(symptoms(&[&rule], script), json!([symptom, true]), "{then}");
    }
}

fn listener(rule: &str, script: &str) -> String {
    let script =
        format!("import socket, sys, time\nsock = socket.create_connection((sys.argv[1], 7))\n{script}");
    let exec = json!(["python3", "-c", script, "{host}"]);
    format!("{}hosts = [{{ serve = 'echo' }}]\nclient.exec = {exec}\nload.operations = 1", faults(&[rule]))
}

fn a_listener_is_cut_when_the_window_opens_and_the_rule_is_blamed() {
    let folder = Folder::new();
    let rule = "kind = 'reset', at = 'now', between = '500ms..501ms', every = '500ms'";
    let ran = folder.run(&listener(rule, "sock.recv(1)"), "").exits(0).says("[Errno 104]");
    assert_eq!(ran.failures(), [(0, json!("reset"), json!(["reset"]))]);

    // It reconnects and has lost something, which its words do not tie to the connection.
    let script = "sock.recv(1)\nsocket.create_connection((sys.argv[1], 7)).close()\ntime.sleep(0.1)\nsys.exit('a gap in the events')";
    let ran = folder.run(&listener("kind = 'lifetime', after = '500ms'", script), "").exits(0);
    assert_eq!(ran.failures(), [(0, json!("closed"), json!(["lifetime"]))]);
}

fn a_pooled_connection_that_aged_between_operations_is_blamed() {
    let rules = faults(&["kind = 'lifetime', after = '2s', then = 'forget'"]);
    let scenario = format!(
        "{rules}hosts = [{{ serve = 'http' }}]\nclient.stack = 'hyper'\nload = {{ operations = 2, gap = '3s' }}"
    );
    let ran = Folder::new().run(&scenario, "").exits(0);
    assert_eq!(ran.failures(), [(1, json!("reset"), json!(["lifetime"]))], "{ran}");
}

fn a_cut_at_now_replays_and_shrinks_to_the_operation_that_it_met() {
    let folder = Folder::new();
    let rules = faults(&["kind = 'reset', at = 'now', between = '1500ms..'"]);
    let scenario = format!(
        "{rules}hosts = [{{ serve = 'http', takes = '1s' }}]\nclient.stack = 'hyper'\nload.operations = 3"
    );
    let failures = folder.run(&scenario, "--out run").exits(0).failures();
    let op = failures[0].0;
    assert_eq!(failures, [(op, json!("reset"), json!(["reset"]))]);
    folder.call(&format!("flakeline replay run --op {op}")).says("Connection reset");
    folder
        .call(&format!("flakeline shrink run --op {op} --out bug.toml --budget 10m"))
        .exits(0)
        .says("1 operation and 1 fault firing");
    assert_eq!(folder.call("flakeline run bug.toml --out again").exits(1).count("classes/reset"), 1);
}

fn a_window_with_no_opportunity_is_told_why() {
    let folder = Folder::new();
    folder
        .run(&listener("kind = 'reset', between = '100ms..'", "time.sleep(0.3)"), "")
        .exits(3)
        .says("set at = \"now\"");
    let late = listener("kind = 'reset', at = 'now', between = '1h..'", "");
    folder.run(&late, "").exits(3).says("The load ended after");
    folder.run(&listener("kind = 'reset', at = 'now'", ""), "").exits(2).says("add between");
}
