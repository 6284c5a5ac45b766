//! Values that remember where they were written. serde's derives would lose that in flattened and tagged types.

use serde_json::Value as Json;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::advice;
use super::diagnostic::{Diagnostic, Origin, Result};

const DEEPEST: usize = 32;
const MOST_KEYS: usize = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub value: Value,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    Array(Vec<Node>),
    /// In the order written.
    Table(Vec<Entry>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    pub origin: Origin,
    pub node: Node,
}

impl Node {
    pub fn parse(text: &str) -> Result<Self> {
        let table = DeTable::parse(text).map_err(|error| {
            let origin = error.span().map_or(Origin::Nowhere, Origin::Text);
            if error.message().contains("recurs") {
                return too_deep(&origin);
            }
            match error.span() {
                Some(span) => advice::explain(text, span, error.message()),
                None => origin.problem(format!("this is not valid TOML: {}", error.message())),
            }
        })?;
        Ok(Self { value: convert_table(table.into_inner(), 1)?, origin: Origin::Nowhere })
    }

    /// Every value gets the same origin. A null becomes an empty table.
    pub fn from_json(json: &Json, origin: &Origin) -> Self {
        let entry = |(key, value): (&String, _)| Entry {
            key: key.clone(),
            origin: origin.clone(),
            node: Self::from_json(value, origin),
        };
        let value = match json {
            Json::Null => Value::Table(Vec::new()),
            Json::Bool(value) => Value::Bool(*value),
            Json::Number(number) => {
                number.as_i64().map_or(Value::Float(number.as_f64().unwrap_or(f64::NAN)), Value::Integer)
            }
            Json::String(text) => Value::Text(text.clone()),
            Json::Array(items) => {
                Value::Array(items.iter().map(|item| Self::from_json(item, origin)).collect())
            }
            Json::Object(entries) => Value::Table(entries.iter().map(entry).collect()),
        };
        Self { value, origin: origin.clone() }
    }

    pub fn to_json(&self) -> Json {
        match &self.value {
            Value::Bool(value) => (*value).into(),
            Value::Integer(number) => (*number).into(),
            Value::Float(number) => (*number).into(),
            Value::Text(text) => text.as_str().into(),
            Value::Array(items) => items.iter().map(Self::to_json).collect(),
            Value::Table(entries) => {
                Json::Object(entries.iter().map(|entry| (entry.key.clone(), entry.node.to_json())).collect())
            }
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        let Value::Table(entries) = &self.value else { return None };
        entries.iter().find(|entry| entry.key == key).map(|entry| &entry.node)
    }

    pub fn remove(&mut self, key: &str) -> Option<Self> {
        let Value::Table(entries) = &mut self.value else { return None };
        Some(entries.remove(entries.iter().position(|entry| entry.key == key)?).node)
    }

    /// The text of a string, a number or a boolean.
    pub fn scalar(&self) -> Option<String> {
        match &self.value {
            Value::Bool(value) => Some(value.to_string()),
            Value::Integer(number) => Some(number.to_string()),
            Value::Float(number) => Some(number.to_string()),
            Value::Text(text) => Some(text.clone()),
            Value::Array(_) | Value::Table(_) => None,
        }
    }
}

fn too_deep(origin: &Origin) -> Diagnostic {
    origin
        .problem(format!("lists and tables nest at most {DEEPEST} deep"))
        .help("move this data into [files]")
}

fn convert_table(table: DeTable<'_>, depth: usize) -> Result<Value> {
    if let Some(excess) = table.keys().nth(MOST_KEYS) {
        let problem = Origin::Text(excess.span()).problem(format!("a table has at most {MOST_KEYS} keys"));
        return Err(problem.help("move this data into [files]"));
    }
    let entries = table.into_iter().map(|(key, value)| {
        Ok(Entry {
            origin: Origin::Text(key.span()),
            key: key.into_inner().into_owned(),
            node: convert(value, depth)?,
        })
    });
    entries.collect::<Result<_>>().map(Value::Table)
}

fn convert(spanned: Spanned<DeValue<'_>>, depth: usize) -> Result<Node> {
    let origin = Origin::Text(spanned.span());
    if depth > DEEPEST {
        return Err(too_deep(&origin));
    }
    let value = match spanned.into_inner() {
        DeValue::Boolean(value) => Value::Bool(value),
        DeValue::String(text) => Value::Text(text.into_owned()),
        DeValue::Datetime(time) => Value::Text(time.to_string()),
        DeValue::Integer(number) => Value::Integer(
            i64::from_str_radix(number.as_str(), number.radix())
                .map_err(|_| origin.problem("this number is too large"))?,
        ),
        DeValue::Float(number) => {
            let finite = number.as_str().parse().ok().filter(|number: &f64| number.is_finite());
            Value::Float(finite.ok_or_else(|| origin.problem("expected a finite number"))?)
        }
        DeValue::Array(items) => {
            Value::Array(items.into_iter().map(|item| convert(item, depth + 1)).collect::<Result<_>>()?)
        }
        DeValue::Table(table) => convert_table(table, depth + 1)?,
    };
    Ok(Node { value, origin })
}
