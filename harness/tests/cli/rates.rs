//! The main job: rates, seeds and verdicts.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::support::{BINARY, Folder, client, faults};

crate::tests! {
    a_seed_draws_the_same_on_any_number_of_threads: [SANDBOX],
    an_unprivileged_user_measures_an_unmodified_curl: [SANDBOX, CURL] Long,
    a_clients_own_count_of_errnos_equals_the_report: [SANDBOX, PYTHON],
    observed_rates_agree_with_the_probabilities: [SANDBOX],
    no_fault_means_no_failure: [SANDBOX] Long,
    a_seed_fails_the_same_operations_at_any_concurrency: [SANDBOX],
    adding_a_rule_moves_no_other_draw: [SANDBOX],
    a_client_that_ignores_its_host_cannot_pass: [SANDBOX, CURL],
    gates_decide_the_exit_code: [],
    the_printed_command_repeats_the_run: [],
    a_fixed_schedule_counts_waiting_as_latency: [],
}

const THREE: [&str; 3] = [
    "kind = 'refuse', probability = '2%'",
    "kind = 'reset', probability = '1/25'",
    "kind = 'dns', probability = 0.03",
];

pub fn built_in(rules: &[&str], options: &str, load: &str) -> String {
    format!(
        "{}hosts = [{{ count = 100, serve = 'http' }}]\nclient = {{ stack = 'hyper', options = {{ {options} }} }}\nload = {{ {load} }}\n",
        faults(rules)
    )
}

/// The README's command, at a fifth of its size.
fn an_unprivileged_user_measures_an_unmodified_curl() {
    let folder = Folder::new();
    // By another process, since a descriptor that this one had open for writing could leak into a sibling test's child.
    folder.call(&format!("cp '{BINARY}' copy")).exits(0);
    fs::set_permissions(folder.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    let line = crate::shipping::readme_line("exec --hosts 200", "--seed 7 --out out");
    let mut command = folder
        .command(&line.replacen("flakeline", "./copy", 1).replace("--operations 5000", "--operations 1000"));
    command.env("http_proxy", "http://127.0.0.1:9");
    if rustix::process::geteuid().is_root() {
        command.uid(65534).gid(65534);
    }
    let ran = folder.spawn(command).finish().exits(0).says("95% interval").says("--seed 7");
    assert_eq!(
        (&ran.report["mode"], ran.count("operations"), ran.count("unexplained")),
        (&json!("sandbox"), 1000, 0)
    );
    for (rule, class) in ["refused", "reset", "dns"].into_iter().enumerate() {
        let failures = ran.count(&format!("classes/{class}"));
        assert!((3..=20).contains(&failures), "{ran}");
        assert_eq!(
            [ran.count(&format!("faults/{rule}/fired")), ran.count(&format!("faults/{rule}/failed"))],
            [failures; 2]
        );
    }
}

fn a_clients_own_count_of_errnos_equals_the_report() {
    let folder = Folder::new();
    let worker = json!(["python3", client("fetch_worker.py"), "log"]);
    let scenario = format!(
        "{}hosts = [{{ count = 50, serve = 'http' }}]\nclient.worker = {worker}\nload = {{ operations = 2000, concurrency = 4 }}",
        faults(&THREE)
    );
    let ran = folder.run(&scenario, "").exits(0);
    let mut logged: Vec<_> = (folder.read("log").lines())
        .map(|line| match line.split_once(' ').unwrap() {
            (op, "111") => (op.parse().unwrap(), json!("refused"), json!(["refuse"])),
            (op, "104") => (op.parse().unwrap(), json!("reset"), json!(["reset"])),
            (op, "-3") => (op.parse::<u64>().unwrap(), json!("dns"), json!(["dns"])),
            other => panic!("the client saw {other:?}"),
        })
        .collect();
    logged.sort_by_key(|failure| failure.0);
    assert_eq!(ran.failures(), logged);
    for class in ["refused", "reset", "dns"] {
        let count = logged.iter().filter(|failure| failure.1 == class).count() as u64;
        assert!(count > 20 && count == ran.count(&format!("classes/{class}")));
    }
}

fn observed_rates_agree_with_the_probabilities() {
    let ran = Folder::new().run(&built_in(&THREE, "pool = false", "operations = 10000"), "").exits(0);
    for (rule, probability) in [0.02, 0.04, 0.03].into_iter().enumerate() {
        let [trials, failed] =
            ["opportunities", "failed"].map(|key| ran.count(&format!("faults/{rule}/{key}")) as f64);
        assert!(
            trials > 9000.0 && (failed - trials * probability).abs() < 3.3 * (trials * probability).sqrt(),
            "{ran}"
        );
    }
    let expected = 1.0 - 0.98 * 0.96 * 0.97;
    assert!(
        ran.first()["rate"]["lower"].as_f64() < Some(expected)
            && ran.first()["rate"]["upper"].as_f64() > Some(expected),
        "{ran}"
    );
}

fn no_fault_means_no_failure() {
    // The rule never fires, but it sends every connection through the SYN gate.
    let never = ["kind = 'refuse', probability = 0"];
    for (rules, options, mode) in
        [(&[][..], "", "sandbox"), (&never, "pool = false", "sandbox"), (&[], "", "portable")]
    {
        let ran = Folder::new()
            .run(&built_in(rules, options, "operations = 20000, concurrency = 64"), &format!("--mode {mode}"))
            .exits(0);
        assert_eq!(
            ["operations", "failures", "duplicates", "strays"].map(|key| ran.count(key)),
            [20_000, 0, 0, 0],
            "{ran}"
        );
    }
}

fn a_seed_fails_the_same_operations_at_any_concurrency() {
    let folder = Folder::new();
    for options in ["pool = false", "pool = true"] {
        let failures = |concurrency, flags| {
            folder
                .run(
                    &built_in(&THREE, options, &format!("operations = 1000, concurrency = {concurrency}")),
                    flags,
                )
                .failures()
        };
        let alone = failures(1, "");
        assert!(alone.len() > 30);
        assert_eq!(failures(32, ""), alone);
        assert_eq!(failures(32, "--mode portable"), alone);
        assert_ne!(failures(32, "--seed 2"), alone);
    }
}

fn adding_a_rule_moves_no_other_draw() {
    let refused = |rules: &[&str]| {
        let failures =
            Folder::new().run(&built_in(rules, "pool = false", "operations = 1500"), "").failures();
        failures
            .into_iter()
            .filter(|failure| failure.1 == "refused")
            .map(|failure| failure.0)
            .collect::<Vec<_>>()
    };
    let alone = refused(&[THREE[0]]);
    assert!(alone.len() > 15);
    assert_eq!(
        refused(&["kind = 'slow_connect', delay = '1ms', probability = '50%'", THREE[1], THREE[0]]),
        alone
    );
}

fn a_client_that_ignores_its_host_cannot_pass() {
    let exec = |client: &str| {
        Folder::new().call(&format!(
            "flakeline exec --operations 50 --concurrency 1 --fault reset:1% --seed 1 --out out -- {client}"
        ))
    };
    for client in ["true", "curl -fsS http://elsewhere.test/"] {
        let ran = exec(client).exits(3).says("None of the client's traffic reached the host").says("{host}");
        assert_eq!(ran.report["verdict"], "inconclusive");
    }
    exec("curl -fsS http://host-1.fleet.test/").exits(3).says("sent nothing to their own host");
    let by_address = "flakeline exec --operations 20 --fault dns:1% -- curl -fsS 'http://{address}/'";
    Folder::new().call(by_address).exits(3).says("The fault `dns` had no opportunity to fire");
}

fn gates_decide_the_exit_code() {
    let run = |gate: &str| {
        Folder::new()
            .run(&format!("{}{gate}", built_in(&["kind = 'reset', every = 10"], "", "operations = 2000")), "")
    };
    run("gate.max_failure_rate = '20%'").exits(0);
    run("gate.max_failure_rate = '5%'").exits(1);
    run("gate.max_failure_rate = '10.5%'").exits(3).says("more operations");
    run("gate.max_failures = 200").exits(0);
    run("gate.max_failures = 199").exits(1);
    run("gate.max_failures = 0\nvariants.a.expect = 'fail'").exits(0).says("fail, as expected");
    run("variants.a.expect = 'fail'").exits(1).says("pass, but expected fail");
}

fn the_printed_command_repeats_the_run() {
    let folder = Folder::new();
    folder.write("my scenario.toml", built_in(&THREE, "", "operations = 2000"));
    let first = folder.call("flakeline run 'my scenario.toml' --out first").exits(0);
    let command = first.stdout.lines().find_map(|line| line.strip_prefix("Repeat:")).unwrap();
    assert!(first.count("failures") > 0);
    assert_eq!(folder.call(&format!("{command} --out second")).exits(0).failures(), first.failures());
}

fn a_fixed_schedule_counts_waiting_as_latency() {
    let scenario = "hosts = [{ serve = 'http', takes = '100ms' }]\nclient.stack = 'hyper'\nload = { operations = 10, rate = '100/s' }";
    let operations = Folder::new().run(scenario, "").exits(0).events("operation");
    // The last was due at 90 ms, and the host cannot finish ten before 1000 ms.
    assert!(operations[9]["duration_ms"].as_f64() >= Some(900.0), "{operations:?}");
}

fn a_seed_draws_the_same_on_any_number_of_threads() {
    let rules = ["refuse'", "reset'", "close', at = 'response'", "dns'", "status'"]
        .map(|kind| format!("kind = '{kind}, probability = '4%'"));
    let scenario = built_in(&rules.each_ref().map(String::as_str), "", "operations = 1500");
    let [one, several] = [1, 5]
        .map(|threads| Folder::new().run(&scenario, &format!("--threads {threads}")).exits(0).failures());
    assert!(one.len() > 100 && one == several);
}
