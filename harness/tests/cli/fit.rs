//! `flakeline fit`, on logs that real Ansible wrote.

use std::fs::File;

use serde_json::{Value, json};

use crate::support::{Folder, Ran};

crate::tests! {
    each_format_of_one_play_gives_the_same_counts: [],
    a_file_that_is_no_log_is_refused_and_nothing_is_overwritten: [],
    known_rates_come_back_from_a_log_and_the_fitted_scenario_gives_them: [SANDBOX, ANSIBLE],
    a_fitted_fault_is_drawn_for_each_task_over_ssh: [SANDBOX, ANSIBLE, SSH],
}

fn sample(name: &str) -> String {
    format!("{}/tests/logs/{name}.log", env!("CARGO_MANIFEST_DIR"))
}

fn parsed(ran: Ran) -> Value {
    serde_json::from_str(&ran.exits(0).stdout).unwrap()
}

fn each_format_of_one_play_gives_the_same_counts() {
    let folder = Folder::new();
    let counts =
        |fit: Value| json!(["hosts", "operations", "failures", "classes", "connection"].map(|key| &fit[key]));
    let expected = json!([7, 25, 5, {"refused": 2, "dns": 1, "reset": 1, "other": 1}, "winrm"]);
    let [default, log_path, yaml] = ["default-2.19", "log_path-2.19", "yaml-2.16"].map(sample);
    for path in [&default, &log_path, &yaml] {
        assert_eq!(
            counts(parsed(folder.call(&format!("flakeline fit '{path}' --json")))),
            expected,
            "{path}"
        );
    }
    let mut piped = folder.command("flakeline fit --json");
    piped.stdin(File::open(&yaml).unwrap());
    assert_eq!(counts(parsed(folder.spawn(piped).finish())), expected);

    let packed = flate2::read::GzEncoder::new(File::open(&yaml).unwrap(), flate2::Compression::fast());
    std::io::copy(&mut { packed }, &mut File::create(folder.path("old.log.gz")).unwrap()).unwrap();
    let all = folder.call(&format!("flakeline fit old.log.gz '{default}' '{log_path}' ./old.log.gz"));
    all.exits(0).says("15 connection failures in 75 tasks on 7 hosts").says("3 × the output has been hidden");
}

fn a_file_that_is_no_log_is_refused_and_nothing_is_overwritten() {
    let (folder, log) = (Folder::new(), sample("yaml-2.16"));
    folder.write("access.log", b"127.0.0.1 - - \"GET /\xff\" 200\n");
    folder
        .call(&format!("flakeline fit '{log}' access.log --out a.toml"))
        .exits(2)
        .says("access.log is not a log");
    folder.call("flakeline fit absent.log --out a.toml").exits(2).says("cannot read absent.log");
    assert!(!folder.path("a.toml").exists());
    folder.call(&format!("flakeline fit '{log}' --out access.log")).exits(2).says("exists already");
}

/// Each fault reaches each task that the earlier ones spared, and fails it with its class, at the fitted rate.
fn assert_runs_as_fitted(folder: &Folder, fit: &Value, flags: &str) {
    folder.call("flakeline check fitted.toml").exits(0);
    let ran = folder.call(&format!("flakeline run fitted.toml --seed 1 --out again {flags}")).exits(0);
    let mut spared = ran.count("operations");
    for (number, fitted) in fit["faults"].as_array().unwrap().iter().enumerate() {
        let count = |key: &str| ran.count(&format!("faults/{number}/{key}"));
        let as_its_class = count(&format!("classes/{}", fitted["class"].as_str().unwrap()));
        // A client that cleans up after a failure connects again, which `first` passes by.
        assert!(count("opportunities") >= spared && count("fired") == as_its_class, "{ran}");
        spared -= as_its_class;
    }
    assert_eq!(ran.count("operations") - ran.count("failures"), spared, "{ran}");
    let [lower, upper] = ["lower", "upper"].map(|end| ran.first()["rate"][end].as_f64().unwrap());
    assert!((lower..upper).contains(&fit["rate"]["estimate"].as_f64().unwrap()), "{ran}");
}

fn known_rates_come_back_from_a_log_and_the_fitted_scenario_gives_them() {
    let folder = Folder::new();
    // A host leaves the play at its first failure, and only the recap tells of its successes.
    let play = format!(
        "- {{hosts: all, gather_facts: false, tasks: [{}]}}\n",
        "{raw: a, changed_when: false},".repeat(4)
    );
    folder.write("site.yml", play);
    let known = r#"
        hosts = [{ count = 50, serve = "winrm" }]
        faults = [
          { kind = "dns", probability = "5%" },
          { kind = "refuse", probability = "20%" },
          { kind = "reset", action = "Receive", probability = "10%" },
        ]
        [client]
        stack = "ansible"
        timeout = "4m"
        options.playbook = "site.yml"
        env = { ANSIBLE_LOG_PATH = "ansible.log", ANSIBLE_DISPLAY_OK_HOSTS = "false" }"#;
    // About one seed in ten draws a count that its 95% interval rightly excludes.
    let ran = folder.run(known, "--seed 2").exits(0);
    let fit = parsed(folder.call("flakeline fit ansible.log --json --out fitted.toml"));
    assert_eq!(
        [&fit["operations"], &fit["failures"]],
        [ran.count("operations"), ran.count("failures")].map(Value::from).each_ref()
    );
    assert_eq!((&fit["clustering"]["hosts"], fit["faults"].as_array().unwrap().len()), (&json!(false), 3));
    for (number, rate) in [0.05, 0.2, 0.1].into_iter().enumerate() {
        assert_eq!(fit["faults"][number]["failures"], ran.count(&format!("faults/{number}/fired")));
        let [lower, upper] =
            ["lower", "upper"].map(|end| fit["faults"][number]["probability"][end].as_f64().unwrap());
        assert!(lower < rate && rate < upper && upper - lower < 0.2, "{rate} in {fit}");
    }
    assert_runs_as_fitted(&folder, &fit, "--set hosts=10 --set tasks=6");
}

fn a_fitted_fault_is_drawn_for_each_task_over_ssh() {
    let folder = Folder::new();
    let failure = |words| {
        format!(
            "fatal: [a]: UNREACHABLE! => {{\"msg\": \"Failed to connect to the host via ssh: {words}\"}}\n"
        )
    };
    let failures =
        ["Connection refused", "Connection closed by 127.1.0.1 port 22", "Broken pipe"].map(failure);
    folder.write("ssh.log", failures.concat() + "ok: [b]\n");
    let fit = parsed(folder.call("flakeline fit ssh.log --json --out fitted.toml"));
    assert_eq!(fit["classes"], json!({"refused": 1, "closed": 1, "reset": 1}));
    assert_runs_as_fitted(&folder, &fit, "--set tasks=10");
}
