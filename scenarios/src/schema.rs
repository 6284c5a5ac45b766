//! A JSON Schema for editors. It knows keys, types and choices; `flakeline check` knows the rest.

use serde_json::{Map, Value, json};

use crate::document;
use crate::keys::Key;
use crate::keys::form::Shape;
use crate::plan::stacks::STACKS;
use crate::plan::{faults, stacks};

pub fn schema() -> Value {
    let mut definitions = Definitions::default();
    let mut schema = definitions.table(&document::scenario_keys());

    // A variant may also patch groups and faults by their names.
    for (key, table, about) in [
        ("hosts", "host", "Other hosts, or changes to groups by their names."),
        ("agents", "agent", "Other agents, or changes to groups by their names."),
        ("faults", "fault", "Other faults, or changes to faults by their names."),
    ] {
        let patches =
            json!({"type": "object", "additionalProperties": {"anyOf": [reference(table), placeholder()]}});
        let property = &mut definitions.0["variant"]["properties"][key];
        add(&mut property["anyOf"], [patches]);
        property["description"] = about.into();
    }
    definitions.0["fault"]["allOf"] = (faults::keys_by_kind())
        .map(|(kind, keys)| when("kind", kind, json!({"propertyNames": {"enum": keys}})))
        .collect();
    definitions.0["client"]["allOf"] = (STACKS.iter())
        .map(|&stack| {
            let options = [definitions.table(&stacks::option_keys(stack)), placeholder()];
            when("stack", stack.name, json!({"properties": {"options": {"anyOf": options}}}))
        })
        .collect();

    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "A Flakeline scenario".into();
    schema["definitions"] = definitions.0.into();
    schema
}

/// The tables that have been met, by name.
#[derive(Default)]
struct Definitions(Map<String, Value>);

impl Definitions {
    /// A key that several kinds of host or fault declare takes the forms and descriptions of them all.
    fn table(&mut self, keys: &[Key]) -> Value {
        let mut properties = Map::new();
        for Key { name, about, shape } in keys {
            let property = properties.entry(*name).or_insert(json!({"anyOf": []}));
            add(&mut property["anyOf"], self.forms(shape));
            let said = property["description"].as_str().unwrap_or_default();
            if !said.contains(about) {
                property["description"] = format!("{said} {about}").trim_start().into();
            }
        }
        json!({"type": "object", "properties": properties, "additionalProperties": false})
    }

    /// The ways to write a value of this shape. A param can stand for any.
    fn forms(&mut self, shape: &Shape) -> Vec<Value> {
        let choices = |words: &[&str]| vec![json!({"enum": words}), any_case(words)];
        let quoted = |examples: &[&str]| json!({"type": "string", "pattern": r"\d", "examples": examples});
        let duration = |example: &str| vec![quoted(&["250ms", example]), json!({"const": 0})];
        let whole = json!({"type": "integer", "minimum": 0});
        let mut forms = match shape {
            Shape::Text => vec![json!({"type": ["string", "number", "boolean"]})],
            Shape::Flag => vec![json!({"type": "boolean"}), any_case(&["true", "false"])],
            Shape::Count => vec![whole, quoted(&[])],
            Shape::Size => vec![whole, quoted(&["10kB", "1MiB"])],
            Shape::Probability => {
                vec![json!({"type": "number", "minimum": 0, "maximum": 1}), quoted(&["1/500", "0.2%"])]
            }
            Shape::Rate => vec![quoted(&["500/s"])],
            Shape::Duration => duration("1.5s"),
            Shape::Durations => duration("4.9s..5.1s"),
            Shape::Pause => [duration("1.5s"), choices(&["forever"])].concat(),
            Shape::Command => {
                vec![json!({"type": "array", "items": {"anyOf": self.forms(&Shape::Text)}, "minItems": 1})]
            }
            Shape::Choice(words) => {
                // A choice such as HTTP's "2" needs no quotes.
                let numbers = words.iter().filter_map(|word| word.parse::<f64>().ok());
                choices(words).into_iter().chain(numbers.map(|number| json!({"const": number}))).collect()
            }
            Shape::List(item) => {
                let item = self.forms(item);
                [vec![json!({"type": "array", "items": {"anyOf": item}})], item].concat()
            }
            Shape::Map(item) => {
                vec![json!({"type": "object", "additionalProperties": {"anyOf": self.forms(item)}})]
            }
            Shape::Table(name, keys) => {
                let table = self.table(keys);
                self.0.insert((*name).to_owned(), table);
                vec![reference(name)]
            }
            Shape::AnyTable => vec![json!({"type": "object"})],
        };
        forms.retain(|form| *form != placeholder());
        forms.push(placeholder());
        forms
    }
}

/// Adds the forms that `list` lacks.
fn add(list: &mut Value, forms: impl IntoIterator<Item = Value>) {
    let Value::Array(list) = list else { return };
    for form in forms {
        if !list.contains(&form) {
            list.push(form);
        }
    }
}

fn reference(table: &str) -> Value {
    json!({"$ref": format!("#/definitions/{table}")})
}

fn when(key: &str, word: &str, then: Value) -> Value {
    json!({"if": {"type": "object", "required": [key], "properties": {key: any_case(&[word])}}, "then": then})
}

fn placeholder() -> Value {
    json!({"type": "string", "pattern": r"\{[\w-]+\}"})
}

/// JSON Schema's patterns have no flag for it.
fn any_case(words: &[&str]) -> Value {
    let either = |c: char| format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase());
    let words: Vec<String> = words.iter().map(|word| word.chars().map(either).collect()).collect();
    json!({"type": "string", "pattern": format!(r"^\s*({})\s*$", words.join("|"))})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_has_the_keys_of_all_its_kinds_and_a_kind_only_its_own() {
        let definitions = &schema()["definitions"];
        for (table, key) in
            [("host", "max_shells"), ("host", "ready_log"), ("fault", "jitter"), ("gate", "max_strays")]
        {
            assert!(definitions[table]["properties"][key]["description"].is_string(), "{table}.{key}");
        }
        let kinds = definitions["fault"]["allOf"].as_array().unwrap();
        let has_jitter = |kind: &&Value| kind["then"].to_string().contains("jitter");
        let with_jitter: Vec<_> =
            kinds.iter().filter(has_jitter).map(|kind| &kind["if"]["properties"]["kind"]).collect();
        assert_eq!(with_jitter, [&any_case(&["latency"])]);
    }
}
