//! The JSON Schema offers exactly what the readers take.

use std::collections::BTreeSet;

use flakeline_scenarios::document::{Document, Overrides};
use flakeline_scenarios::schema::schema;
use serde_json::{Value, json};

const NONSENSE: &str = "zzzzzzzzzzzz";

/// What the readers offer in place of nonsense, once `change` is put into a valid scenario.
fn offered(change: &Value) -> BTreeSet<String> {
    let mut scenario = json!({"hosts": {"serve": "ssh"}, "client": {"exec": ["true"]}});
    scenario.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
    let help = Document::from_json(&scenario).resolve(&Overrides::default()).unwrap_err().help.unwrap();
    let listed = help.strip_prefix("the choices are ").unwrap_or_else(|| panic!("{scenario}: {help}"));
    listed.split(", ").map(|word| word.trim_matches('`').to_owned()).collect()
}

/// A scenario's change that puts `keys` into the table of this name.
fn placed(table: &str, keys: Value) -> Value {
    let with = |mut more: Value| {
        more.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        more
    };
    match table {
        "scenario" => keys,
        "variant" => json!({"variants": {"one": keys}}),
        "host" => json!({"hosts": with(json!({"serve": "echo"}))}),
        "container" => json!({"hosts": {"container": keys}}),
        "step" => json!({"hosts": {"serve": "ssh", "script": keys}}),
        "burst" => json!({"faults": {"kind": "reset", "burst": keys}}),
        "fault" => json!({"faults": keys}),
        "requirement" => json!({"requires": keys}),
        _ => json!({table: keys}),
    }
}

#[test]
fn every_key_and_every_choice_agree_with_the_readers() {
    let schema = schema();
    let mut tables = schema["definitions"].as_object().unwrap().clone();
    tables.insert("scenario".to_owned(), schema.clone());
    let mut lists = 0;
    for (name, table) in &tables {
        let properties = table["properties"].as_object().unwrap();
        let keys: BTreeSet<String> = properties.keys().cloned().collect();
        assert_eq!(keys, offered(&placed(name, json!({NONSENSE: 1}))), "{name}");

        for (key, property) in properties {
            let choices = property["anyOf"].as_array().unwrap().iter().find_map(|form| form.get("enum"));
            let Some(choices) = choices.filter(|choices| **choices != json!(["forever"])) else { continue };
            let mut keys = match (name.as_str(), key.as_str()) {
                ("fault", "direction") => json!({"kind": "loss", "share": 1}),
                ("fault", "then") => json!({"kind": "idle"}),
                ("fault", "reply" | "type" | "per") => json!({"kind": "dns"}),
                ("fault", _) => json!({"kind": "reset"}),
                _ => json!({}),
            };
            keys[key] = NONSENSE.into();
            let choices: BTreeSet<String> = serde_json::from_value(choices.clone()).unwrap();
            assert_eq!(choices, offered(&placed(name, keys)), "{name}.{key}");
            lists += 1;
        }
    }
    assert!(lists > 10);
}
