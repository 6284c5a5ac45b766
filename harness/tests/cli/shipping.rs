//! What comes with the binary: the README's examples, help, completions and the schema.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::{Folder, Ran, client};

crate::tests! {
    each_example_of_the_readme_has_a_test: [],
    the_readmes_leading_commands_run_on_a_users_own_files: [SANDBOX, PYTEST, CURL, ANSIBLE, SSH] Long,
    the_readmes_first_run_tells_a_naive_client_from_a_careful_one: [SANDBOX],
    the_readmes_audit_grades_requests: [SANDBOX, HTTP_LIBRARIES] Long,
    the_readmes_init_writes_a_valid_scenario: [CURL],
    the_manuals_scenario_and_worker_run: [SANDBOX, CURL, PYTHON] Long,
    the_faults_in_the_helps_examples_are_valid: [SANDBOX],
    bash_completes_commands_and_flags: [],
    the_schema_takes_the_catalogue_and_catches_mistakes: [JSON_SCHEMA],
}

/// The code blocks of one language in a file of the checkout.
pub fn blocks(file: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(format!("{}/../{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).map(str::to_owned).collect()
}

/// The README's command lines for Flakeline itself.
fn readme_lines() -> Vec<String> {
    let lines = blocks("README.md", "sh").concat().replace("cargo run --release --", "flakeline");
    // ci/test is what runs this, and ci/install-test covers installing.
    let is_ours = |line: &&str| !line.starts_with("ci/test") && !line.starts_with("cargo install");
    lines.lines().filter(is_ours).map(str::to_owned).collect()
}

/// The README's example of `command` as typed, with `flags` added.
pub fn readme_line(command: &str, flags: &str) -> String {
    let (start, lines) = (format!("flakeline {command}"), readme_lines());
    let rest = lines.iter().find_map(|line| line.strip_prefix(&start));
    format!("{start} {flags} {}", rest.expect("the README has no such example"))
}

fn readme_example(folder: &Folder, command: &str, flags: &str) -> Ran {
    folder.call(&readme_line(command, flags)).exits(0)
}

/// That of the second `exec` is in `rates`.
fn each_example_of_the_readme_has_a_test() {
    let lines = readme_lines();
    let commands: Vec<_> = lines.iter().map(|line| line.split(' ').nth(1).unwrap_or(line)).collect();
    assert_eq!(commands, ["wrap", "explore", "exec", "run", "exec", "audit", "init"]);
}

fn the_readmes_leading_commands_run_on_a_users_own_files() {
    let folder = Folder::new();
    // A server of the user's, which answers anything. It ends with the tests.
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", server.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten().take(10_000) {
            let _ = client
                .read(&mut [0; 4096])
                .and_then(|_| client.write(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok"));
        }
    });
    folder.call("mkdir -p tests/integration").exits(0);
    folder.write("tests/integration/test_it.py", format!("from urllib.request import urlopen\ndef test_it():\n    for _ in range(300): urlopen('{url}').read()"));
    let wrap = readme_line("wrap", "--seed 1").replace("--repeat 20", "--repeat 2");
    folder.call(&wrap).exits(0).says("test_it.py::test_it").says("reset");

    folder.write("deploy.sh", format!("#!/bin/sh\ncurl -fsS --retry 1 --retry-all-errors -X POST {url}"));
    folder.call("chmod +x deploy.sh").exits(0);
    folder.call(&readme_line("explore", "--fault reset")).exits(1).says("runs twice");

    folder.write("inventory", "web[1:2].shop.test");
    folder.write("site.yml", "[{hosts: all, gather_facts: false, tasks: [{raw: uptime}]}]");
    assert_eq!(
        readme_example(&folder, "exec --inventory inventory", "--seed 1 --out out").count("operations"),
        2
    );
}

fn the_readmes_first_run_tells_a_naive_client_from_a_careful_one() {
    let ran = readme_example(&Folder::new(), "run", "--seed 1 --out out");
    let verdicts = [0, 1].map(|variant| &ran.report["variants"][variant]["verdict"]);
    assert_eq!((json!(verdicts), ran.count("hosts")), (json!(["fail", "pass"]), 200), "{ran}");
    assert!((0..4).all(|rule| ran.count(&format!("faults/{rule}/failed")) > 0), "{ran}");
    assert_eq!((&ran.report["mode"], ran.count("unexplained")), (&json!("sandbox"), 0), "{ran}");
}

fn the_readmes_audit_grades_requests() {
    let folder = Folder::new();
    let ran = readme_example(&folder, "audit", "--out card");
    let grades = crate::audit::grades(&folder, "card");
    // By default, requests has no time-out and does not retry.
    assert_eq!([&grades["stall"], &grades["refused"]], ["hangs", "fails_fast"], "{ran}");
}

fn the_readmes_init_writes_a_valid_scenario() {
    let folder = Folder::new();
    readme_example(&folder, "init", "");
    folder.call("flakeline check scenario.toml").exits(0).says("is valid");
}

fn the_manuals_scenario_and_worker_run() {
    let folder = Folder::new();
    let ran = folder.run(&blocks("docs/scenarios.md", "toml")[0], "--variant default --operations 1000");
    let ran = ran.exits(0).says("fail, as expected");
    let failures = ran.failures();
    assert!(!failures.is_empty() && failures.iter().all(|(_, class, _)| class == "refused"), "{ran}");
    assert_eq!(ran.count("unexplained"), 0, "{ran}");

    folder.write("worker.py", &blocks("docs/clients.md", "python")[0]);
    let line = "flakeline exec --worker --hosts 2 --operations 40 --fault refuse,every=2 --out out -- python3 worker.py";
    let ran = folder.call(line).exits(0);
    assert_eq!(
        ["operations", "failures", "classes/refused"].map(|key| ran.count(key)),
        [40, 20, 20],
        "{ran}"
    );
}

/// The parser of the command line, which has a test of its own for the examples, takes a fault as any word.
fn the_faults_in_the_helps_examples_are_valid() {
    let folder = Folder::new();
    let help =
        ["", "exec"].map(|command| folder.call(&format!("flakeline {command} --help")).exits(0).stdout);
    let examples =
        help.iter().flat_map(|help| help.lines()).filter(|line| line.starts_with("  flakeline exec"));
    let faults: BTreeSet<_> = examples
        .flat_map(|line| line.split(" --fault ").skip(1))
        .flat_map(|rest| rest.split(' ').next())
        .collect();
    assert!(faults.len() >= 4, "{help:?}");
    for fault in faults {
        let line = format!("flakeline exec --hosts 1 --operations 1 --fault {fault} -- true");
        folder.call(&line).exits(3).says("None of the client's traffic reached the host");
    }
}

fn bash_completes_commands_and_flags() {
    let folder = Folder::new();
    for (shell, flag) in
        [("zsh", "'--max-failure-rate=["), ("fish", "-l max-failure-rate"), ("bash", "--max-failure-rate)")]
    {
        let script = folder.call(&format!("flakeline completions {shell}")).exits(0).says(flag).stdout;
        assert!(!script.contains("__cell"));
        folder.write("script", script);
    }
    let complete = |words: &str| {
        let script = "source ./script; COMP_WORDS=(flakeline \"$@\"); COMP_CWORD=$#; \
                      _flakeline flakeline \"${COMP_WORDS[-1]}\" \"${COMP_WORDS[-2]}\"; echo \"${COMPREPLY[*]}\"";
        folder.call(&format!("bash -c '{script}' - {words}")).exits(0).stdout
    };
    assert_eq!(["shr", "run --var", "run --mode p"].map(complete), ["shrink\n", "--variant\n", "portable\n"]);
}

fn the_schema_takes_the_catalogue_and_catches_mistakes() {
    let folder = Folder::new();
    folder.write("schema.json", folder.call("flakeline schema").exits(0).stdout);
    let validate = |files: &str| -> Value {
        let line = format!(
            "sh -c 'python3 \"$0\" schema.json {files}' '{}' '{}/..'",
            client("validate.py"),
            env!("CARGO_MANIFEST_DIR")
        );
        serde_json::from_str(&folder.call(&line).exits(0).stdout).unwrap()
    };
    let good = validate(
        r#""$1"/scenarios/catalogue/*.toml "$1"/scenarios/src/starter.toml "$1"/harness/tests/formats/*/*.toml"#,
    );
    let good = good.as_object().unwrap();
    assert!(good.len() > 20 && good.values().all(Value::is_null), "{good:#?}");

    for (text, is_valid) in [
        ("faults = [{ kind = 'RESET', at = 'Response', probability = '1 %' }]", true),
        ("load = '{load}'\nhosts.count = '{count}'", true),
        ("variants.other.faults.reset.at = 'response'", true),
        ("lod.operations = 1", false),
        ("client.timeout = 5", false),
        ("client.exec = 'curl x'", false),
        ("client = { stack = 'requests', options.ping = '1s' }", false),
        ("faults = [{ kind = 'rest' }]", false),
        ("faults = [{ kind = 'refuse', at = 'response' }]", false),
        ("faults = [{ kind = 'reset', probability = 1.5 }]", false),
        ("variants.other.faults.reset.att = 'response'", false),
    ] {
        folder.write("s.toml", text);
        assert_eq!(validate("s.toml")["s.toml"].is_null(), is_valid, "{text}");
    }
}
