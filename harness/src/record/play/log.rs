//! Reads the results out of what `ansible-playbook -v` printed, with JSON or YAML results.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::lines;

static HEADING: LazyLock<Regex> = LazyLock::new(|| {
    let banner = r"(?:TASK|RUNNING HANDLER) \[(?<task>.*?)\](?: \[CHECK MODE\])? \*+[ \t]*";
    let result = r"(?<status>ok|changed|fatal|failed): \[(?<host>[^\]\s]+)[^\]\n]*\](?<rest>.*)";
    Regex::new(&format!("(?m)^(?:{banner}|{result})$")).expect("it is valid")
});
/// Ansible writes YAML 1.1, where `1e3` is text.
static LOOKS_LIKE_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^( +(?:stdout|stderr|msg): )(\d+[eE]\d+)$").expect("it is valid"));
/// A loop's item may hold arrows too.
const MOST_ARROWS: usize = 20;
/// What Ansible adds to a module's result, and will add again.
const ADDED: [&str; 17] = [
    "ansible_index_var",
    "ansible_job_id",
    "ansible_loop",
    "ansible_loop_var",
    "attempts",
    "changed_when_result",
    "deprecations",
    "exception",
    "failed_when_result",
    "failed_when_suppressed_exception",
    "finished",
    "item",
    "results_file",
    "started",
    "stderr_lines",
    "stdout_lines",
    "warnings",
];

/// What a module returned for one task, or one item of it, on one host.
#[derive(Debug)]
pub(super) struct Logged {
    pub task: String,
    /// Tells apart the tasks that share a name.
    pub banner: usize,
    pub host: String,
    pub has_failed: bool,
    /// Only `-vvv` shows them.
    pub arguments: Option<Map<String, Value>>,
    pub result: Map<String, Value>,
}

pub(super) fn read(bytes: &[u8]) -> Vec<Logged> {
    let text = plain(bytes);
    let (mut task, mut banner, mut logged) = ("", 0, Vec::new());
    for heading in HEADING.captures_iter(&text) {
        if let Some(name) = heading.name("task") {
            (task, banner) = (name.as_str(), banner + 1);
        }
        let Some(rest) = heading.name("rest") else { continue };
        let Some(mut result) = result_in(&text[rest.start()..]).filter(is_a_modules) else { continue };
        let has_failed = heading["status"].starts_with('f');
        if has_failed && result.get("failed_when_result").is_none_or(|said| said == false) {
            result.insert("failed".to_owned(), true.into());
        }
        let variables = ["ansible_loop_var", "ansible_index_var"].map(|key| result.get(key).cloned());
        result.retain(|key, _| {
            !ADDED.contains(&key.as_str()) && !variables.iter().flatten().any(|variable| variable == key)
        });
        let arguments =
            result.shift_remove("invocation").and_then(|it| it["module_args"].as_object().cloned());
        let (task, host) = (task.to_owned(), heading["host"].to_lowercase());
        logged.push(Logged { task, banner, host, has_failed, arguments, result });
    }
    logged
}

fn plain(bytes: &[u8]) -> String {
    let mut text = String::new();
    let read = lines::each(bytes, |line| {
        text.extend([&*String::from_utf8_lossy(line.text), "\n"]);
        Ok(())
    });
    read.map(|()| text).unwrap_or_default()
}

/// The result after an arrow in the first line of `text`.
pub fn result_in(text: &str) -> Option<Map<String, Value>> {
    let mut arrows = text.lines().next()?.match_indices("=>").take(MOST_ARROWS);
    arrows.find_map(|(at, arrow)| body(&text[at + arrow.len()..]))
}

/// The result that `text` starts with. The `community.general.yaml` callback puts `changed` on the first line.
fn body(text: &str) -> Option<Map<String, Value>> {
    let (first, below) = text.split_once('\n').unwrap_or((text, ""));
    let changed = match first.trim() {
        json if json.starts_with('{') => {
            return serde_json::Deserializer::from_str(text).into_iter().next()?.ok();
        }
        "" => None,
        other => Some(other.strip_prefix("changed=")?.parse::<bool>().ok()?),
    };
    let indented = below.split_inclusive('\n').take_while(|line| line.starts_with([' ', '\n']));
    let yaml = LOOKS_LIKE_NUMBER.replace_all(&below[..indented.map(str::len).sum()], "$1'$2'");
    let mut result: Map<_, _> = serde_norway::from_str(&yaml).ok()?;
    result.extend(changed.map(|changed| ("changed".to_owned(), changed.into())));
    Some(result)
}

/// Last night's broken connections are no answers: played again, they would be failures that no fault explains. An
/// error of Ansible's own lacks `changed` up to 2.18, and says "Task failed" from 2.19 on.
fn is_a_modules(result: &Map<String, Value>) -> bool {
    let message = result.get("msg").and_then(Value::as_str).unwrap_or_default();
    result.contains_key("changed")
        && !["censored", "unreachable", "module_stderr", "timedout"]
            .iter()
            .any(|key| result.contains_key(*key))
        && !["Task failed", "Unexpected failure", "async task "]
            .iter()
            .any(|words| message.starts_with(words))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    const JSON: &str = r#"
TASK [web : Ask [twice]] *******
changed: [A -> b(10.0.0.1)] => (item=x) => {y) => {"ansible_loop_var": "it", "changed": true, "it": "x", "rc": 0, "stdout": "é\n\n  y: 1", "stdout_lines": []}
skipping: [b] => {"changed": false}

RUNNING HANDLER [Stop] ***
fatal: [b]: FAILED! => {
    "changed": false,
    "msg": "1e3"
}
...ignoring
"#;
    const YAML: &str = "
TASK [web : Ask [twice]] *******
Saturday 26 December 2026  05:22:54 +0000 (0:00:00.021)       0:00:00.021 *****
changed: [A -> b(10.0.0.1)] => (item=x) => {y) =>
    ansible_loop_var: it
    changed: true
    it: x
    rc: 0
    stdout: |-
        é

          y: 1
    stdout_lines: <omitted>

RUNNING HANDLER [Stop] ***
fatal: [b]: FAILED! => changed=false
  msg: 1e3
...ignoring
";

    #[test]
    fn every_way_to_save_a_run_gives_the_same_results() {
        let expected = json!([
            ["web : Ask [twice]", "a", {"changed": true, "rc": 0, "stdout": "é\n\n  y: 1"}],
            ["Stop", "b", {"changed": false, "msg": "1e3", "failed": true}],
        ]);
        for text in [JSON, YAML] {
            let each = |change: fn(&str) -> String| text.lines().map(change).collect::<String>().into_bytes();
            for bytes in [
                text.as_bytes().to_vec(),
                each(|line| format!("\x1b[0;33m{line}\x1b[0m\r\n")),
                each(|line| format!("2026-12-26T05:22:57.1234567Z {line}\n")),
                each(|line| match line.starts_with(char::is_alphabetic) {
                    true => format!("2026-12-26 05:22:57,555 p=6 u=me n=ansible INFO| {line} \n"),
                    false => format!("{line}\n"),
                }),
                format!("\u{feff}{}", text.trim()).into_bytes(),
                format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            ] {
                let found: Value =
                    read(&bytes).iter().map(|it| json!([it.task, it.host, it.result])).collect();
                assert_eq!(found, expected, "{}", String::from_utf8_lossy(&bytes));
            }
        }
    }

    #[test]
    fn what_no_module_returned_is_no_result() {
        let text = r#"TASK [a] ***
ok: [a]
ok: [a] => (item=b)
ok: [a] => {"msg": "from debug"}
ok: [a] => {"censored": "hidden", "changed": false}
fatal: [a]: UNREACHABLE! => {"changed": false, "msg": "refused", "unreachable": true}
fatal: [a]: FAILED! => {"msg": "winrm send_input failed"}
fatal: [a]: FAILED! => {"changed": false, "module_stderr": "", "msg": "MODULE FAILURE", "rc": 1}
failed: [a] (item=b) => {"changed": false, "msg": "Task failed: ('Connection aborted.')"}
changed: [a] => {"changed": true, "stdout": "cut o"#;
        assert_eq!(read(text.as_bytes()).len(), 0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn damage_spares_the_results_after_it(at in 0..YAML.len(), cut in 0..30usize, patch in "[ -~\né]{0,6}") {
            let mut bytes = YAML.as_bytes().to_vec();
            bytes.splice(at..(at + cut).min(YAML.len()), patch.bytes());
            bytes.extend(JSON.bytes());
            prop_assert_eq!(read(&bytes).pop().map(|last| last.task), Some("Stop".to_owned()));
        }
    }
}
