//! Stream resets, retired connections and the `grpc` host.

use serde_json::json;

use crate::support::{Folder, Ran, faults};

crate::tests! {
    a_stream_reset_has_its_code_and_comes_before_or_after_the_work: [CURL],
    a_connection_is_retired_after_its_last_request: [CURL],
    streams_beyond_the_last_request_are_refused_unprocessed: [],
    grpc_calls_come_back_and_meet_faults: [GRPC, CURL],
}

fn curl(hosts: &str, rules: &[&str], arguments: &str) -> Ran {
    let exec = json!(["sh", "-c", format!("curl -sS {arguments}")]);
    Folder::new().run(
        &format!("{}hosts = [{{ {hosts} }}]\nload.operations = 1\nclient.exec = {exec}", faults(rules)),
        "",
    )
}

fn a_stream_reset_has_its_code_and_comes_before_or_after_the_work() {
    for (keys, words, applied) in [
        ("at = 'request'", "INTERNAL_ERROR (err 2)", 0),
        ("at = 'response', code = 'cancel'", "CANCEL (err 8)", 1),
        ("code = 11", "ENHANCE_YOUR_CALM (err 11)", 0),
    ] {
        let rule = format!("kind = 'stream_reset', {keys}");
        let ran = curl(
            "serve = 'https'",
            &[&rule],
            "-o body -w '%{stderr}got %{size_download}' 'https://{host}:{port}/bytes/1000?op={op}'",
        );
        assert_eq!(
            (ran.failures(), ran.count("failed_but_applied")),
            (vec![(0, json!("reset"), json!(["stream_reset"]))], applied),
            "{ran}"
        );
        assert!(
            ran.history.contains(words) && ran.history.contains(&format!("got {}", applied * 500)),
            "{}",
            ran.history
        );
    }
}

fn a_connection_is_retired_after_its_last_request() {
    for version in ["1.1", "2"] {
        let arguments = format!(
            "--http{version} -w '%{{num_connects}}' -o 'body#1' 'https://{{host}}:{{port}}/[1-7]' | grep -x 1001001"
        );
        assert_eq!(
            curl("serve = 'https', max_requests = 3", &[], &arguments).count("failures"),
            0,
            "HTTP/{version}"
        );
    }
}

fn streams_beyond_the_last_request_are_refused_unprocessed() {
    let scenario = "hosts = [{ serve = 'https', takes = '20ms', max_requests = 5 }]\nload = { operations = 80, per_host = 8 }\n\
                    client = { stack = 'hyper', options = { http = '2', method = 'POST' } }";
    let ran = Folder::new().run(scenario, "");
    assert!(ran.count("failures") > 0 && ran.count("failed_but_applied") == 0, "{ran}");
    assert!(
        ran.failures()
            .iter()
            .all(|(_, class, causes)| class == "closed" && *causes == json!(["max_requests"])),
        "{ran}"
    );
}

fn grpc_calls_come_back_and_meet_faults() {
    let rules = faults(&[
        "kind = 'stream_reset', at = 'response', pinned = [[1, 0]]",
        "kind = 'status', pinned = [[2, 0]]",
        "kind = 'reset', at = 'response', pinned = [[3, 0]]",
    ]);
    for tls in [false, true] {
        let scenario = format!(
            "{rules}hosts = [{{ serve = 'grpc', tls = {tls} }}]\nclient.stack = 'grpcio'\nload.operations = 4"
        );
        let ran = Folder::new().run(&scenario, "").says("INTERNAL").says("UNAVAILABLE");
        let causes: Vec<_> = ran.failures().into_iter().map(|(op, _, causes)| json!([op, causes])).collect();
        assert_eq!(
            (json!(causes), ran.count("failed_but_applied")),
            (json!([[1, ["stream_reset"]], [2, ["status"]], [3, ["reset"]]]), 2),
            "{ran}"
        );
    }
    // A client of another make.
    let call = r"-i --http2-prior-knowledge -H 'content-type: application/grpc' --data-binary @- http://{host}:{port}/a.B/C";
    let script =
        format!(r"-V >/dev/null; printf '\0\0\0\0\2hi' | curl -sS {call} | grep -a 'higrpc-status: 0'");
    assert_eq!(curl("serve = 'grpc'", &[], &script).count("failures"), 0);
}
