//! A JSON Schema for editors. It knows keys, types and choices; `flakeline check` knows the rest.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::plan::stacks::{STACKS, Type};
use crate::plan::{TRIGGER_KEYS, fault_kinds};

/// By table and key: a type and a description.
type Tables = BTreeMap<String, BTreeMap<String, (String, String)>>;

pub fn schema() -> Value {
    let mut tables: Tables = toml::from_str(include_str!("schema.toml")).expect("a test reads it");
    let sections = tables.remove("sections").unwrap_or_default();
    let mut definitions = Map::new();
    for (name, mut keys) in tables {
        if ["scenario", "variant"].contains(&name.as_str()) {
            keys.extend(sections.clone());
        }
        let describe = |(key, (kind, about)): (String, (String, String))| {
            (key, json!({"description": about, "anyOf": forms(&kind)}))
        };
        definitions.insert(name, table(keys.into_iter().map(describe).collect()));
    }
    definitions["fault"]["allOf"] = (fault_kinds())
        .map(|(kind, keys)| {
            let keys = [&["kind", "name"], &keys[..], &TRIGGER_KEYS].concat();
            when("kind", kind, json!({"propertyNames": {"enum": keys}}))
        })
        .collect();
    definitions["client"]["allOf"] = (STACKS.iter())
        .map(|stack| {
            let options = stack.options.concat().into_iter();
            let options = options.map(|(key, kind)| (key.to_owned(), json!({"anyOf": forms(&named(kind))})));
            let options = [table(options.collect()), placeholder()];
            when("stack", stack.name, json!({"properties": {"options": {"anyOf": options}}}))
        })
        .collect();

    let mut schema = definitions.remove("scenario").unwrap_or_default();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "A Flakeline scenario".into();
    schema["definitions"] = definitions.into();
    schema
}

fn table(properties: Map<String, Value>) -> Value {
    json!({"type": "object", "properties": properties, "additionalProperties": false})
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

/// The ways to write a value of this type. A param can stand for any.
fn forms(kind: &str) -> Vec<Value> {
    let any_of = |kind: &str| json!({"anyOf": forms(kind)});
    let choices = |words: &[&str]| vec![json!({"enum": words}), any_case(words)];
    let quoted = |examples: &[&str]| json!({"type": "string", "pattern": r"\d", "examples": examples});
    let duration = |example: &str| vec![quoted(&["250ms", example]), json!({"const": 0})];
    let mut forms = match (kind.split_once(" of "), kind) {
        (Some(("list", item)), _) => {
            [vec![json!({"type": "array", "items": any_of(item)})], forms(item)].concat()
        }
        (Some(("map", item)), _) => vec![json!({"type": "object", "additionalProperties": any_of(item)})],
        (Some((_, item)), _) => {
            [forms(&format!("list of {item}")), forms(&format!("map of {item}"))].concat()
        }
        (_, "text") => vec![json!({"type": ["string", "number", "boolean"]})],
        (_, "table") => vec![json!({"type": "object"})],
        (_, "flag") => vec![json!({"type": "boolean"}), any_case(&["true", "false"])],
        (_, "count") => vec![json!({"type": "integer", "minimum": 0}), quoted(&[])],
        (_, "size") => vec![json!({"type": "integer", "minimum": 0}), quoted(&["10kB", "1MiB"])],
        (_, "probability") => {
            vec![json!({"type": "number", "minimum": 0, "maximum": 1}), quoted(&["1/500", "0.2%"])]
        }
        (_, "rate") => vec![quoted(&["500/s"])],
        (_, "duration") => duration("1.5s"),
        (_, "durations") => duration("4.9s..5.1s"),
        (_, "pause") => [duration("1.5s"), choices(&["forever"])].concat(),
        (_, "command") => vec![json!({"type": "array", "items": any_of("text"), "minItems": 1})],
        (_, "kind") => choices(&fault_kinds().map(|(kind, _)| kind).collect::<Vec<_>>()),
        (_, "stack") => choices(&STACKS.iter().map(|stack| stack.name).collect::<Vec<_>>()),
        _ if kind.contains('|') => {
            let words: Vec<&str> = kind.split('|').collect();
            // A choice such as HTTP's "2" needs no quotes.
            let numbers = words.iter().filter_map(|word| word.parse::<f64>().ok());
            choices(&words).into_iter().chain(numbers.map(|number| json!({"const": number}))).collect()
        }
        _ => vec![json!({"$ref": format!("#/definitions/{kind}")})],
    };
    forms.retain(|form| *form != placeholder());
    forms.push(placeholder());
    forms
}

/// The type of a stack's option, as `schema.toml` would write it.
fn named(kind: Type) -> String {
    match kind {
        Type::Text => "text",
        Type::Flag => "flag",
        Type::Count => "count",
        Type::Duration => "duration",
        Type::Lifetime => "pause",
        Type::Words => "list of text",
        Type::Table => "table",
        Type::Choice(words) => return words.join("|"),
    }
    .to_owned()
}
