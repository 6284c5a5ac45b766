use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::jobs::Order;
use super::*;
use crate::fleet::modules::files::Content;

const FOLDER: &str = "/home/me/.ansible/tmp/ansible-tmp-1.2-3-4";

fn account() -> Account {
    Account { machine: Arc::default(), host: "web.corp.test".into(), user: "me".into() }
}

fn call(name: &str, mut arguments: Value) -> ModuleCall {
    arguments["_ansible_module_name"] = json!(name);
    ModuleCall::new(arguments.as_object().unwrap().clone()).unwrap()
}

fn run(account: &Account, name: &str, arguments: Value) -> Value {
    account.clone().perform(&call(name, arguments), &Output::success("out\n"))
}

fn in_shell(command: &str) -> String {
    format!("/bin/sh -c {}", shlex::try_quote(command).unwrap())
}

fn step(account: &Account, command: &str) -> Step {
    account.step(&Line::read(&in_shell(command)), b"")
}

fn plumbing(account: &Account, command: &str) -> Output {
    match step(account, command) {
        Step::Plumbing(_, chore) => account.attend_to(chore),
        other => panic!("{command} is {other:?}"),
    }
}

const WRAPPER: &str = r#"params='{"ANSIBLE_MODULE_ARGS": {"_raw_params": "echo \'a\\\\b\' \\"\\u00e9\\"", "_ansible_module_name": "ansible.legacy.command"}}',"#;
const CALL: &str = r#"command {"_raw_params":"echo 'a\\b' \"é\""}"#;

#[test]
fn a_piped_module_is_found_behind_each_way_of_becoming() {
    let inside = in_shell("echo BECOME-SUCCESS-abc ; LANG=C A='b c' /usr/bin/python3.11");
    let sudo = format!("sudo -H -S -p \"[sudo via ansible, key=abc] password:\" -u app {inside}");
    let su = format!("su  app -c {}", shlex::try_quote(&inside).unwrap());
    for command in [format!("{sudo} && sleep 0"), sudo, su] {
        let line = Line::read(&in_shell(&command));
        assert!(line.reads_program(), "{line:?}");
        assert_eq!(line.marker.as_deref(), Some("BECOME-SUCCESS-abc"));
        assert_eq!(account().running(&line).user, "app");
        assert_eq!(account().step(&line, WRAPPER.as_bytes()).text(), CALL);
    }
}

#[test]
fn a_command_that_is_not_ansibles_stays_whole() {
    for command in
        ["test -e /x", "whoami", "rm -f -r /x > /dev/null", "chmod u+x /x", "reboot", "python3 x.py", "'"]
    {
        assert!(
            matches!(step(&account(), command), Step::Command(text) if text == in_shell(command)),
            "{command}"
        );
    }
    let raw = Line::read("sudo -n -u root /bin/sh -c 'echo BECOME-SUCCESS-abc ; apt-get update'");
    assert_eq!(account().step(&raw, b"").text(), "apt-get update");
}

#[test]
fn an_uploaded_module_runs_until_its_folder_is_removed() {
    let account = account();
    let make = format!(
        "( umask 77 && mkdir -p \"` echo /x `\"&& mkdir \"` echo {FOLDER} `\" && echo name=\"` echo {FOLDER} `\" )"
    );
    assert_eq!(plumbing(&account, &make).stdout, format!("name={FOLDER}\n"));
    let module = format!("{FOLDER}/AnsiballZ_command.py");
    account.files().put(&module, Content::of(WRAPPER.as_bytes()));
    assert_eq!(step(&account, &format!("/usr/bin/python3 {module}")).text(), CALL);
    // The arguments of the wrapper in 2.16 and in 2.22.
    for (rest, folder) in
        [(format!("{module} _"), Some(FOLDER.into())), (format!("true {module} py {module}"), None)]
    {
        let Step::Module(_, order) =
            step(&account, &format!("python3 {FOLDER}/async_wrapper.py j7 20 {rest}"))
        else {
            panic!("{rest}");
        };
        assert_eq!(order, Some(Order { id: "j7".into(), limit: Duration::from_secs(20), folder }));
    }
    plumbing(&account, &format!("rm -f -r {FOLDER}/ > /dev/null 2>&1"));
    assert_eq!(plumbing(&account, &format!("/usr/bin/python3 {module}")).exit, 2);
}

#[test]
fn a_script_is_named_without_its_random_path() {
    let account = account();
    let ansible = step(&account, &format!("cd /opt && A=b bash {FOLDER}/set-up.sh --fast"));
    assert_eq!(ansible.text(), r#"script {"_raw_params":"set-up.sh --fast"}"#);
    account.files().put("/tmp/terraform_81.sh", Content::of(b"#!/bin/sh\nuptime\n"));
    let terraform = |command| account.step(&Line::read(command), b"");
    assert!(matches!(terraform("chmod 0777 /tmp/terraform_81.sh\n"), Step::Plumbing(..)));
    assert!(matches!(terraform("/tmp/terraform_81.sh\n"), Step::Command(text) if text == "uptime"));
}

#[test]
fn a_copy_is_seen_through_a_link_until_it_is_removed() {
    let (account, source) = (account(), format!("{FOLDER}/.source"));
    account.files().put(&source, Content::of(b"abc"));
    let copy = json!({"src": source, "dest": "/opt/app/", "_original_basename": "x", "mode": "0600"});
    assert_eq!(run(&account, "copy", copy.clone())["dest"], "/opt/app/x");
    assert_eq!(run(&account, "copy", copy)["failed"], true);
    let link = json!({"path": "/opt/now", "src": "app/x", "state": "link"});
    assert_eq!([0, 1].map(|_| run(&account, "file", link.clone())["changed"] == true), [true, false]);
    let stat = &run(&account, "stat", json!({"path": "/opt/now", "follow": true}))["stat"];
    assert_eq!([&stat["mode"], &stat["size"], &stat["rgrp"]], [&json!("0600"), &json!(3), &json!(false)]);
    assert_eq!(run(&account, "slurp", json!({"src": "/opt/now"}))["content"], "YWJj");
    assert_eq!(
        run(&account, "find", json!({"paths": "/opt", "recurse": true, "patterns": "?"}))["matched"],
        1
    );
    run(&account, "file", json!({"path": "/opt/app", "state": "absent"}));
    assert_eq!(run(&account, "slurp", json!({"src": "/opt/now"}))["msg"], "file not found: /opt/now");
    assert_eq!(run(&account, "slurp", json!({"src": "/opt/other"}))["encoding"], "base64");
}

#[test]
fn a_task_changes_the_host_once_and_never_in_check_mode() {
    for (name, arguments) in [
        ("file", json!({"path": "~/a", "state": "directory"})),
        ("systemd", json!({"name": "nginx", "state": "started", "enabled": "yes"})),
        ("apt", json!({"name": ["git", "curl"]})),
        ("command", json!({"_raw_params": "make", "creates": "/opt/made"})),
    ] {
        let (account, mut check) = (account(), arguments.clone());
        check["_ansible_check_mode"] = json!(true);
        let changes = [&check, &arguments, &arguments]
            .map(|given| run(&account, name, given.clone())["changed"] == true);
        assert_eq!(changes, [true, true, false], "{name}");
        assert_eq!(account.skips(&call(name, arguments)), name == "command");
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_ends_with_its_work_or_at_its_limit() {
    for (takes, key, value) in [(Some(5), "rc", json!(0)), (None, "msg", json!("Timeout exceeded"))] {
        let account = account();
        let ends = takes.map(|takes| tokio::time::Instant::now() + Duration::from_secs(takes));
        let order = Order { id: "j1".into(), limit: Duration::from_secs(9), folder: None };
        let started: Value =
            serde_json::from_str(&account.start_job(order, r#"{"rc": 0}"#, ends).stdout).unwrap();
        let status = || run(&account, "async_status", json!({"jid": started["ansible_job_id"]}));
        tokio::time::advance(Duration::from_secs(takes.unwrap_or(9) - 1)).await;
        assert_eq!(status()["finished"], false);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!((&status()["finished"], &status()[key]), (&json!(true), &value));
    }
}

#[test]
fn a_saved_run_gets_no_credential_and_nothing_of_a_no_log_task() {
    assert_eq!(call("user", json!({"name": "a", "password": "b"})).label(), r#"user {"name":"a"}"#);
    assert_eq!(call("command", json!({"_raw_params": "b", "_ansible_no_log": true})).label(), "command {}");
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_path_has_one_spelling(path in "[~/.aé]{0,12}") {
        let absolute = account().path(&path);
        prop_assert!(absolute.starts_with('/') && !absolute.contains("//") && !absolute.contains("/../"));
        prop_assert_eq!(account().path(&absolute), absolute);
    }
}
