//! What was run, read from the scenario that a history holds for each variant.

use serde_json::Value;

use crate::text::one_line;

const LONGEST_SETTING: usize = 200;

/// The client's command line, or its stack and options.
pub(super) fn client(scenario: &Value) -> Option<String> {
    let client = &scenario["client"];
    if let Some(stack) = client["stack"].as_str() {
        let options = of(&client["options"], &["show_output"]);
        return Some([vec![format!("stack = {}", Value::from(stack))], options].concat().join("\n"));
    }
    let command = ["exec", "worker", "batch"].iter().find_map(|kind| client.get(kind))?;
    let words = command.as_array().map(|words| words.iter().filter_map(Value::as_str));
    words.and_then(|words| shlex::try_join(words).ok()).or(command.as_str().map(str::to_owned))
}

/// The keys of the rule `name` that are not at their defaults.
pub(super) fn fault(scenario: &Value, name: &str) -> Vec<String> {
    let mut rules = scenario["faults"].as_array().into_iter().flatten();
    let Some(rule) = rules.find(|rule| *rule.get("name").unwrap_or(&rule["kind"]) == name) else {
        return Vec::new();
    };
    of(rule, if rule["kind"] == name { &["name", "kind"] } else { &["name"] })
}

fn of(table: &Value, left_out: &[&str]) -> Vec<String> {
    let keys = table.as_object().into_iter().flatten().filter(|(key, _)| !left_out.contains(&key.as_str()));
    keys.map(|(key, value)| one_line(&format!("{key} = {}", written(value)), LONGEST_SETTING)).collect()
}

/// As TOML has it.
fn written(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(written).collect::<Vec<_>>().join(", ")),
        Value::Object(_) => format!("{{ {} }}", of(value, &[]).join(", ")),
        _ => value.to_string(),
    }
}
