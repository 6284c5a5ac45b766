//! Reads JSON as Go's decoder does, which Toxiproxy's clients rely on: keys match in any case, unknown ones are
//! ignored, null leaves the default, and whatever follows the first value is dropped.

use serde_json::Value;

use super::response::Problem;

pub(super) fn bad_body(why: impl std::fmt::Display) -> Problem {
    Problem(400, format!("bad request body: {why}"))
}

pub(super) fn first_value(body: &[u8]) -> Result<Value, Problem> {
    serde_json::Deserializer::from_slice(body)
        .into_iter()
        .next()
        .ok_or_else(|| bad_body("EOF"))?
        .map_err(bad_body)
}

/// An object, or null for an empty one.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(&'a Value);

impl<'a> Fields<'a> {
    pub fn of(value: &'a Value) -> Result<Self, Problem> {
        (value.is_object() || value.is_null())
            .then_some(Self(value))
            .ok_or_else(|| bad_body("expected an object"))
    }

    pub fn get(&self, key: &str) -> Option<&'a Value> {
        let matching = self
            .0
            .as_object()?
            .iter()
            .filter(|(other, value)| other.eq_ignore_ascii_case(key) && !value.is_null());
        matching.map(|(_, value)| value).next_back()
    }

    /// `kind` names the type that `read` accepts.
    pub fn read<T>(
        &self,
        key: &str,
        kind: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, Problem> {
        self.get(key)
            .map(|value| read(value).ok_or_else(|| bad_body(format!("{key} must be {kind}"))))
            .transpose()
    }

    pub fn text(&self, key: &str) -> Result<Option<&'a str>, Problem> {
        self.read(key, "a string", Value::as_str)
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>, Problem> {
        self.read(key, "true or false", Value::as_bool)
    }
}
