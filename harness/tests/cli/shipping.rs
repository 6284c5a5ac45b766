//! What comes with the binary: the README's examples, help, completions and the schema.

use serde_json::Value;

use crate::support::{Folder, client};

crate::tests! {
    the_readmes_examples_work_as_typed: [SANDBOX, CURL, HTTP_LIBRARIES],
    the_manuals_scenario_and_worker_run: [SANDBOX, CURL, PYTHON],
    every_command_has_an_example_that_parses: [],
    bash_completes_commands_and_flags: [],
    the_schema_takes_the_catalogue_and_catches_mistakes: [JSON_SCHEMA],
}

/// The code blocks of one language in a file of the checkout.
fn blocks(file: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(format!("{}/../{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).map(str::to_owned).collect()
}

fn the_readmes_examples_work_as_typed() {
    let (folder, mut ran) = (Folder::new(), 0);
    for line in blocks("README.md", "sh").iter().flat_map(|block| block.lines()) {
        let line = line.replace("cargo run --release --", "flakeline");
        // ci/test is what runs this, and ci/install-test covers installing.
        if !line.starts_with("ci/test") && !line.starts_with("cargo install") {
            folder.call(&line.replace("flakeline run", "flakeline run --seed 1")).exits(0);
            ran += 1;
        }
    }
    assert!(ran >= 4);
}

fn the_manuals_scenario_and_worker_run() {
    let folder = Folder::new();
    let ran = folder.run(&blocks("docs/scenarios.md", "toml")[0], "--variant default --operations 1000");
    ran.exits(0).says("fail, as expected");
    folder.write("worker.py", &blocks("docs/clients.md", "python")[0]);
    let line = "flakeline exec --worker --hosts 2 --operations 40 --fault refuse,every=2 --out out -- python3 worker.py";
    assert!(folder.call(line).exits(0).count("classes/refused") > 0);
}

fn every_command_has_an_example_that_parses() {
    let folder = Folder::new();
    let help = folder.call("flakeline --help").exits(0).stdout;
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).collect();
    assert!(commands.len() >= 18, "{help}");
    for command in commands.into_iter().filter(|command| !["", "help"].contains(command)) {
        let help = folder.call(&format!("flakeline {command} --help")).exits(0).stdout;
        let (flags, examples) = help.split_once("\nExample").unwrap_or_else(|| panic!("{help}"));
        let examples: Vec<_> = examples.split(&format!("  flakeline {command}")).skip(1).collect();
        assert!(!examples.is_empty() && !help.contains('\x1b'), "{help}");
        for example in examples {
            let ours = example.lines().next().unwrap_or_default().split(' ').take_while(|word| *word != "--");
            for flag in ours.filter(|word| word.starts_with("--")) {
                assert!(flags.contains(&format!("  {flag}")), "`{command}` has no {flag}");
            }
        }
    }
}

fn bash_completes_commands_and_flags() {
    let folder = Folder::new();
    for shell in ["zsh", "fish", "bash"] {
        let script =
            folder.call(&format!("flakeline completions {shell}")).exits(0).says("max-failure-rate").stdout;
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
