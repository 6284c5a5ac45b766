//! Each catalogue scenario at its default size, with its real clients: the bug shows and the fix holds.

use serde_json::{Value, json};

use crate::support::needs::{self, Need};
use crate::support::schedule::{Pace, Test};
use crate::support::{Folder, Ran};

crate::tests! {
    winrm_fleet: [SANDBOX, ANSIBLE, KERBEROS] Long,
    winrm_fleet_with_the_reporters_versions: [SANDBOX, ANSIBLE, OLD_ANSIBLE, KERBEROS],
    sealed_reconnect: [SANDBOX, WINRM],
    controlpersist_race: [SANDBOX, ANSIBLE, OLD_SSH] Long,
    the_systems_ssh_falls_back_in_the_window: [SANDBOX, SSH],
    runaway_task: [ANSIBLE],
    wrong_endpoint: [SANDBOX, PYTHON],
    cold_boot: [SANDBOX, ANSIBLE, SALT] Long,
    cold_boot_with_minions: [SANDBOX, ANSIBLE, SALT] Sleeps,
    deaf_minion: [SANDBOX, SALT] Long,
}

/// Each scenario, with what it needs and the symptom that its first variant must show.
pub fn from_the_field() -> Vec<Test> {
    use needs::{CURL, HTTP_LIBRARIES, IPV6, NGINX, NODE, POSTGRES, REDIS, REDIS_PY, SANDBOX, SSH};
    let cases: [(&str, &[Need], &str); _] = [
        ("keepalive-race", &[HTTP_LIBRARIES, NODE], "socket hang up"),
        ("keepalive-window", &[HTTP_LIBRARIES], "connection closed before message completed"),
        ("balancer-502", &[SANDBOX, NGINX], "HTTP 502"),
        ("nat-forgets-pool", &[SANDBOX, POSTGRES], "OperationalError"),
        ("nat-drops-pool", &[SANDBOX, REDIS, REDIS_PY], "killed after"),
        ("dns-stall", &[SANDBOX, CURL], "fail max_latency.p99"),
        ("stale-dns", &[SANDBOX, HTTP_LIBRARIES], "refused"),
        ("max-startups", &[SANDBOX, SSH], "kex_exchange_identification"),
        ("port-exhaustion", &[SANDBOX], "Cannot assign requested address"),
        ("ipv6-blackhole", &[SANDBOX, IPV6, HTTP_LIBRARIES, CURL], "killed after"),
        ("tls-handshake-reset", &[CURL], "curl: (35)"),
        ("one-stale-certificate", &[SANDBOX, CURL], "SSL certificate problem"),
        ("split-connect", &[SANDBOX, CURL, needs::PAHO, needs::PYTHON], "killed after"),
        ("goaway-race", &[], "http2 error"),
        ("h2-stream-reset", &[needs::GO], "INTERNAL_ERROR"),
        ("h2-retired", &[needs::JAVA], "GOAWAY received"),
        ("dead-h2-pool", &[SANDBOX], "timed out"),
        ("dead-grpc-channel", &[SANDBOX, needs::GRPC], "DEADLINE_EXCEEDED"),
        ("double-increment", &[REDIS, REDIS_PY], "ran twice 2"),
        ("lost-commit", &[POSTGRES], "ran twice"),
        ("deaf-subscriber", &[SANDBOX, HTTP_LIBRARIES], "killed after"),
        ("mtu-blackhole", &[SANDBOX, HTTP_LIBRARIES], "timed out"),
        ("late-banner", &[needs::PARAMIKO], "Error reading SSH protocol banner"),
        ("search-list", &[SANDBOX, CURL], "Could not resolve host"),
        ("cached-failure", &[SANDBOX, needs::PYTHON, needs::CURL_8_16], "resolve host"),
        ("no-timeout", &[HTTP_LIBRARIES], "killed after"),
    ];
    let check = |name: &str, symptom: &str| {
        let ran = run(name).says(symptom).says("fail, as expected").says("pass, as expected");
        // Running out of ports takes no injected fault.
        assert!(
            name == "port-exhaustion" || across(&ran, "unexplained").iter().all(|&count| count == 0),
            "{ran}"
        );
    };
    cases
        .map(|(name, needs, symptom)| Test {
            name: format!("catalogue::field::{name}"),
            needs,
            pace: Pace::Brief,
            body: Box::new(move || check(name, symptom)),
        })
        .into()
}

#[track_caller]
fn run(arguments: &str) -> Ran {
    Folder::new().call(&format!("flakeline run {arguments} --seed 1 --out out")).exits(0)
}

/// One figure of each variant, in order.
fn across(ran: &Ran, key: &str) -> Vec<u64> {
    let figure = |variant: &Value| variant.pointer(&format!("/{key}")).and_then(Value::as_u64).unwrap_or(0);
    ran.report["variants"].as_array().unwrap().iter().map(figure).collect()
}

#[track_caller]
fn assert_reported_errors(ran: &Ran) {
    let operations = ran.events("operation").into_iter().filter(|op| op["variant"] == "winrm");
    let errors: Vec<_> = operations.filter_map(|op| op["error"].as_str().map(str::to_owned)).collect();
    for (start, errno) in [
        ("ERROR DURING WINRM SEND INPUT", "104"),
        ("kerberos: ", "[Errno 111]"),
        ("kerberos: ", "[Errno -3]"),
    ] {
        let is_it = |error: &String| error.contains(start) && error.contains(errno);
        assert!(errors.iter().any(is_it), "no `{start}` with {errno} in {errors:?}");
    }
}

fn winrm_fleet_with_the_reporters_versions() {
    let folder = Folder::new();
    let mut command = folder.command(
        "flakeline run winrm-fleet --variant winrm --set hosts=3 --set tasks=3 --set probability=1/3 --seed 1 --out out",
    );
    command.env("PATH", needs::path_with_old_ansible());
    assert_reported_errors(&folder.spawn(command).finish().exits(0).says("ansible-core 2.16.3"));
}

fn sealed_reconnect() {
    let ran = run("sealed-reconnect").says("Code 400").says("not sealed with its connection's keys");
    assert_eq!(ran.failures(), [2, 3].map(|op| (op, json!("wrong_response"), json!(["idle"]))));
}

fn winrm_fleet() {
    let ran = run("winrm-fleet");
    assert_reported_errors(&ran);
    assert_eq!((across(&ran, "operations"), across(&ran, "unexplained")), (vec![80; 3], vec![0; 3]));
    let (dns, resets) = (across(&ran, "classes/dns"), across(&ran, "classes/reset"));
    assert!(dns[0] == dns[1] && dns[2] == 0 && resets[2] > 0, "{ran}");
}

fn controlpersist_race() {
    let ran = run("controlpersist-race");
    let deaths = across(&ran, "classes/sigpipe");
    assert!(deaths[0] > 0 && deaths[1] > 0 && deaths[2..] == [0; 3], "{ran}");
}

fn the_systems_ssh_falls_back_in_the_window() {
    let scenario = "
        hosts = [{ count = 8, serve = 'ssh' }]
        client = { stack = 'openssh', options.control_persist = '2s', warnings.fell_back = 'master hello exchange failed' }
        load = { operations = 1000, gap = '2s', align = '-50ms..0s' }
        gate = { max_warnings = 0, stop_early = true }";
    let ran = Folder::new().run(scenario, "").exits(1).says("succeeded with `fell_back`");
    assert_eq!(ran.count("failures"), 0);
}

fn runaway_task() {
    let ran = run("runaway-task").says("a shell with `ansible.windows.win_powers");
    assert_eq!(
        ["classes/hung", "classes/timeout", "orphans"].map(|key| across(&ran, key)),
        [[1, 0], [0, 1], [1, 0]]
    );
}

fn wrong_endpoint() {
    let ran = run("wrong-endpoint").says("looked up w (").says("never contacted win-1.fleet.test");
    assert_eq!((&ran.first()["stopped_early"], across(&ran, "operations")), (&json!(true), vec![0, 3]));
}

fn cold_boot() {
    // A longer boot, so that even a slow machine gets its first step in before the hosts are ready.
    let variants = ["ansible", "salt"]
        .map(|tool| format!("--variant {tool} --variant {tool}-blind-retry --variant {tool}-wait"));
    let ran = run(&format!("cold-boot --set boot=5s {}", variants.join(" ")));
    let figures = ["host_rate/affected", "failed_but_applied", "duplicates"].map(|key| across(&ran, key));
    assert_eq!(figures, [[2, 0, 0, 2, 0, 0], [1, 0, 0, 1, 0, 0], [0, 1, 0, 0, 1, 0]], "{ran}");
}

/// Each variant has an outage of its own length, so that neither depends on how long Salt takes to start.
fn cold_boot_with_minions() {
    let run = |variant: &str, outage: &str| {
        run(&format!(
            "cold-boot --set minions=2 --set patience=20 --variant {variant} --set network_back={outage}"
        ))
    };
    let ran = run("salt-minions", "1h").says("Minion did not return");
    assert_eq!(["operations", "failures", "unexplained"].map(|key| ran.count(key)), [2, 1, 0], "{ran}");
    let ran = run("salt-minions-wait", "3s");
    assert!(ran.count("failures") == 0 && ran.count("faults/0/fired") > 0, "{ran}");
}

fn deaf_minion() {
    let ran = run("deaf-minion --set minions=1").says("Minion did not return");
    let last = ran.events("operation").remove(1);
    assert_eq!((&last["causes"], &last["struck"]), (&json!(["nat"]), &json!(["minion-1.fleet.test"])));
}
