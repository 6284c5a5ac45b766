//! From one failure to a file: explain, replay, shrink and packet captures.

use rustix::process::Signal;
use serde_json::json;

use crate::rates::built_in;
use crate::support::{Folder, Ran, faults, wait_until};

crate::tests! {
    one_failure_in_twenty_thousand_shrinks_to_its_two_faults: [] Long,
    a_replay_fails_the_same_way_every_time: [],
    another_client_meets_the_very_same_faults: [SANDBOX, CURL],
    a_failure_that_needs_an_earlier_operation_keeps_it: [] Long,
    a_flaky_failure_is_reported_as_flaky_and_ctrl_c_keeps_the_best: [CURL],
    an_operation_that_is_absent_or_did_not_fail_is_refused: [],
    tshark_reads_the_capture_and_its_comments: [SANDBOX, TSHARK],
}

/// A pooled client that retries once, on 200 hosts.
fn retrying_once(folder: &Folder, operations: u64, [reset, refuse]: [&str; 2]) -> Ran {
    let rules = [
        &format!("kind = 'reset', probability = '{reset}'"),
        &format!("kind = 'refuse', probability = '{refuse}'"),
        "kind = 'latency', delay = '1ms', probability = '50%'",
    ];
    let scenario = built_in(&rules, "retries = 1", &format!("operations = {operations}, concurrency = 64"))
        .replace("count = 100", "count = 200");
    folder.run(&scenario, "--seed 6 --out run").exits(0)
}

fn one_failure_in_twenty_thousand_shrinks_to_its_two_faults() {
    let folder = Folder::new();
    let failures = retrying_once(&folder, 20_000, ["0.15%", "2%"]).failures();
    assert!(failures.len() == 1 && failures[0].1 == "refused" && failures[0].0 > 2000, "{failures:?}");
    let op = failures[0].0;
    let story =
        folder.call(&format!("flakeline explain run --op {op}")).exits(0).says("Connection refused").stdout;
    let places =
        ["the client sends", "FAULT `reset`", "asks DNS", "FAULT `refuse`", "ends: failed as refused"]
            .map(|step| story.find(step));
    assert!(places[0].is_some() && places.is_sorted(), "{story}");

    let shrunk = folder.call(&format!("flakeline shrink run --op {op} --out bug.toml --budget 10m"));
    shrunk.exits(0).says("1 host, 1 operation and 2 fault firings").says("20 of 20 fresh trials");
    let ran = folder.call("flakeline run bug.toml --repeat 20 --out twenty").exits(1);
    assert_eq!([ran.count("hosts"), ran.count("operations"), ran.count("classes/refused")], [1, 20, 20]);
    assert_eq!(ran.failures()[0].2, json!(["reset", "refuse"]));
    folder.write("fixed.toml", folder.read("bug.toml").replace("retries = 1", "retries = 2"));
    folder.call("flakeline run fixed.toml").exits(0);
}

fn a_replay_fails_the_same_way_every_time() {
    let folder = Folder::new();
    let ran = retrying_once(&folder, 1000, ["2%", "10%"]);
    let failures = ran.failures();
    let last = failures.last().unwrap();
    let op = last.0;
    assert!(op > 400, "its host has no earlier operations: {failures:?}");
    for _ in 0..5 {
        folder
            .call(&format!("flakeline replay run --op {op}"))
            .exits(1)
            .says("It failed the same way: `refused`");
    }
    let alone = folder.call(&format!("flakeline replay run --op {op} --out alone"));
    assert!(alone.count("operations") <= op / 200 + 1 && alone.failures() == std::slice::from_ref(last));
    assert_eq!(
        folder
            .call("flakeline replay run --out whole")
            .exits(0)
            .says(&format!("{} failed the same way again, 0 did not, and 0 failures are new", failures.len()))
            .failures(),
        failures
    );
}

fn another_client_meets_the_very_same_faults() {
    let folder = Folder::new();
    let ran = folder.call("flakeline exec --operations 60 --fault reset:20%,first=1 --seed 1 --out run -- curl -fsS 'http://{host}/'").exits(0);
    let (op, retrying) = (ran.failures().last().unwrap().0, "-- curl -fsS 'http://{host}/' 'http://{host}/'");
    assert_eq!(
        folder.call(&format!("flakeline replay run --op {op} --out alone")).exits(1).count("operations"),
        1
    );
    folder
        .call(&format!("flakeline replay run --op {op} {retrying}"))
        .exits(0)
        .says("FAULT `reset` fires")
        .says("It succeeded this time");
    let whole = folder.call(&format!("flakeline replay run --out whole {retrying}")).exits(0);
    assert_eq!([whole.count("failures"), whole.count("faults/0/survived")], [0, ran.count("failures")]);
    whole.says(&format!("Replay: 0 failed the same way again, {} did not, and 0", ran.count("failures")));
}

fn a_failure_that_needs_an_earlier_operation_keeps_it() {
    let folder = Folder::new();
    let rules = ["kind = 'idle', after = '20ms', then = 'race', probability = '5%'"];
    let op = folder
        .run(&built_in(&rules, "", "operations = 800, concurrency = 100, gap = '60ms'"), "--out run")
        .failures()
        .last()
        .unwrap()
        .0;
    folder
        .call(&format!("flakeline shrink run --op {op} --out bug.toml --budget 10m"))
        .exits(0)
        .says("1 host, 2 operations and 1 fault firing.");
    assert_eq!(
        folder.call("flakeline run bug.toml --out again").exits(1).failures(),
        [(1, json!("closed"), json!(["idle"]))]
    );
}

fn a_flaky_failure_is_reported_as_flaky_and_ctrl_c_keeps_the_best() {
    let folder = Folder::new();
    // It survives the fault every other time that it runs. Once `slow` exists, its ninth run never ends.
    folder.write("client.sh", "echo >> runs; n=$(wc -l < runs); [ ! -e slow ] || [ $n -lt 9 ] || sleep 600; curl -fsS $1 || [ $((n % 2)) = 0 ]");
    let scenario = faults(&["kind = 'reset'"])
        + "hosts = [{ serve = 'http' }]\nload.operations = 1\nclient = { exec = ['sh', 'client.sh', 'http://{host}:{port}/'], timeout = '10m' }";
    folder.run(&scenario, "--out run").exits(0);
    std::fs::create_dir(folder.path("elsewhere")).unwrap();
    folder
        .call("flakeline shrink run --op 0 --out elsewhere/bug.toml --budget 10m")
        .exits(0)
        .says("1 fault firing")
        .says("in 10 of 20 fresh trials");
    assert_eq!(
        folder
            .call("flakeline run elsewhere/bug.toml --repeat 2 --out again")
            .exits(1)
            .count("classes/reset"),
        1
    );

    folder.write("runs", "");
    folder.write("slow", "");
    let running = folder.start("flakeline shrink run --op 0 --out partial.toml --budget 10m");
    wait_until("a trial hangs", || folder.read("runs").len() == 9);
    running.signal(Signal::INT);
    running.finish().exits(130).says("the search was cut short").says("no time to measure");
    folder.call("flakeline check partial.toml").exits(0);
}

fn an_operation_that_is_absent_or_did_not_fail_is_refused() {
    let folder = Folder::new();
    folder.run(&built_in(&[], "", "operations = 10"), "--out run").exits(0);
    for command in ["explain run", "replay run", "shrink run --out bug.toml"] {
        folder
            .call(&format!("flakeline {command} --op 10"))
            .exits(2)
            .says("no operation 10; its numbers go from 0 to 9");
        let ran = folder.call(&format!("flakeline {command} --op 3"));
        if command == "explain run" {
            ran.exits(0).says("succeeded")
        } else {
            ran.exits(2).says("operation 3 did not fail")
        };
    }
    assert!(!folder.path("bug.toml").exists());
}

fn tshark_reads_the_capture_and_its_comments() {
    let folder = Folder::new();
    let rules = [
        "kind = 'refuse', pinned = [[1, 0]]",
        "kind = 'reset', pinned = [[2, 0]]",
        "kind = 'dns', pinned = [[3, 0]]",
    ];
    folder.run(&built_in(&rules, "", "operations = 5"), "--pcap --repeat 2 --out run").exits(0);
    let fields = |filter: &str, field: &str| {
        folder
            .call(&format!("tshark -n -r run/capture.pcapng -Y '{filter}' -T fields -e {field}"))
            .exits(0)
            .stdout
    };
    assert_eq!(
        fields("frame.comment contains \"`refuse`\" && tcp.flags.syn == 1", "ip.dst"),
        "127.1.0.2\n".repeat(2)
    );
    assert_eq!(
        fields("frame.comment contains \"`reset`\" && ip.addr == 127.1.0.3", "frame.comment"),
        "flakeline: fault `reset` on host-3.fleet.test, operation 2\n".repeat(2)
    );
    assert_eq!(fields("frame.comment contains \"`dns`\"", "dns.qry.name"), "host-4.fleet.test\n".repeat(2));
    assert_eq!(
        (fields("http.response", "http.response.code"), fields("_ws.malformed", "frame.number")),
        ("200\n".repeat(4), String::new())
    );
    folder.run(&built_in(&[], "", ""), "--pcap --mode portable").exits(2).says("--pcap needs the sandbox");
}
