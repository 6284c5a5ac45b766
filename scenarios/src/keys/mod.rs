//! One declaration of a table's keys serves to read it, to write it and to describe it.
//!
//! A type has a function that calls [`Keys::key`] for each of its keys. [`read`], [`write`] and [`describe`] run it.

pub(crate) mod form;

use std::ops::RangeInclusive;
use std::time::Duration;

pub use flakeline_faults::keys::Slot;
use serde_json::{Map, Value as Json};

use self::form::{Form, Shape};
use crate::syntax::diagnostic::{Diagnostic, Origin, Result};
use crate::syntax::read::Table;

type Text = &'static str;

/// What the schema says about a key.
#[derive(Clone)]
pub struct Key {
    pub name: Text,
    pub about: Text,
    pub shape: Shape,
}

pub struct Keys<'a>(Pass<'a>);

enum Pass<'a> {
    Read(&'a Table<'a>),
    /// Reading has met an error, and skips the keys that are left.
    Failed(Diagnostic),
    Write(&'a mut Map<String, Json>),
    Describe(&'a mut Vec<Key>),
}

/// Fills the slots from `table`. It does not look for unknown keys.
pub fn read(table: &Table<'_>, declare: impl FnOnce(&mut Keys<'_>)) -> Result<()> {
    let mut keys = Keys(Pass::Read(table));
    declare(&mut keys);
    if let Pass::Failed(problem) = keys.0 { Err(problem) } else { Ok(()) }
}

/// The keys whose values are not their defaults.
pub fn write(declare: impl FnOnce(&mut Keys<'_>)) -> Map<String, Json> {
    let mut written = Map::new();
    declare(&mut Keys(Pass::Write(&mut written)));
    written
}

pub fn describe(declare: impl FnOnce(&mut Keys<'_>)) -> Vec<Key> {
    let mut described = Vec::new();
    declare(&mut Keys(Pass::Describe(&mut described)));
    described
}

/// Each name once, in the order declared.
pub fn names(declare: impl FnOnce(&mut Keys<'_>)) -> Vec<Text> {
    names_of(&describe(declare))
}

pub fn names_of(keys: &[Key]) -> Vec<Text> {
    let mut names = Vec::new();
    for key in keys {
        if !names.contains(&key.name) {
            names.push(key.name);
        }
    }
    names
}

impl Keys<'_> {
    pub fn key<T>(&mut self, name: Text, about: Text, form: Form<'_, T>, slot: Slot<'_, T>) {
        match &mut self.0 {
            Pass::Describe(keys) => keys.push(Key { name, about, shape: form.shape() }),
            Pass::Write(written) => {
                let value = match slot {
                    Slot::Required(value, _) => Some(form.write(value)),
                    Slot::Optional(value) => value.as_ref().map(|value| form.write(value)),
                    Slot::Or(value, default) => {
                        Some(form.write(value)).filter(|it| *it != form.write(&default))
                    }
                };
                written.extend(value.filter(|value| !value.is_null()).map(|value| (name.to_owned(), value)));
            }
            Pass::Read(_) | Pass::Failed(_) => self.on_read(|table| {
                let read = |node| form.read(node);
                match slot {
                    Slot::Required(value, example) => *value = table.need(name, example, read)?,
                    Slot::Optional(value) => *value = table.get(name, read)?,
                    Slot::Or(value, default) => *value = table.get(name, read)?.unwrap_or(default),
                }
                Ok(())
            }),
        }
    }

    /// One of several keys, any of which gives all of `value`. Its form writes only the values that are its own.
    pub fn alternative<T: Clone>(&mut self, name: Text, about: Text, form: Form<'_, T>, value: &mut T) {
        let mut given = Some(value.clone());
        self.key(name, about, form, Slot::Optional(&mut given));
        if let Some(given) = given {
            *value = given;
        }
    }

    /// A table whose keys depend on its kind must then declare those of every kind.
    pub fn is_describing(&self) -> bool {
        matches!(self.0, Pass::Describe(_))
    }

    /// Notes where the key's value was written, or else where the table was.
    pub fn locate(&mut self, name: &str, origin: &mut Origin) {
        if let Pass::Read(table) = self.0 {
            origin.clone_from(table.origin_of(name));
        }
    }

    /// For checks across keys. It runs only while reading, and only if all has gone well so far.
    pub fn on_read(&mut self, step: impl FnOnce(&Table<'_>) -> Result<()>) {
        if let Pass::Read(table) = self.0
            && let Err(problem) = step(table)
        {
            self.0 = Pass::Failed(problem);
        }
    }
}

impl flakeline_faults::keys::Keys for Keys<'_> {
    fn duration(&mut self, name: Text, about: Text, slot: Slot<'_, Duration>) {
        self.key(name, about, form::duration(), slot);
    }

    fn positive_duration(&mut self, name: Text, about: Text, slot: Slot<'_, Duration>) {
        self.key(name, about, form::positive_duration(), slot);
    }

    fn pause(&mut self, name: Text, about: Text, slot: Slot<'_, Option<Duration>>) {
        self.key(name, about, form::pause(), slot);
    }

    fn size(&mut self, name: Text, about: Text, slot: Slot<'_, u64>) {
        self.key(name, about, form::size(), slot);
    }

    fn bandwidth(&mut self, name: Text, about: Text, slot: Slot<'_, f64>) {
        self.key(name, about, form::bandwidth(), slot);
    }

    fn probability(&mut self, name: Text, about: Text, slot: Slot<'_, f64>) {
        self.key(name, about, form::probability(), slot);
    }

    fn text(&mut self, name: Text, about: Text, slot: Slot<'_, String>) {
        self.key(name, about, form::text(), slot);
    }

    fn whole(&mut self, name: Text, about: Text, range: RangeInclusive<u64>, slot: Slot<'_, u64>) {
        self.key(name, about, form::count(range), slot);
    }

    fn word(&mut self, name: Text, about: Text, words: &[Text], slot: Slot<'_, usize>) {
        self.key(name, about, form::choice(words.iter().copied().zip(0..)), slot);
    }

    fn code(&mut self, name: Text, about: Text, names: &'static [Text], slot: Slot<'_, u32>) {
        self.key(name, about, form::code(names), slot);
    }

    fn reject(&mut self, name: Text, message: &str) {
        self.on_read(|table| Err(table.origin_of(name).problem(message)));
    }

    fn forbid(&mut self, name: Text, why: &str) {
        self.on_read(|table| table.forbid(&[name], why));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::syntax::tree::Node;

    #[derive(Debug, Default, PartialEq)]
    struct Example {
        delay: Duration,
        code: u16,
        is_late: Option<bool>,
    }

    impl Example {
        fn keys(&mut self, keys: &mut dyn flakeline_faults::keys::Keys) {
            keys.duration("delay", "", Slot::Required(&mut self.delay, "\"2s\""));
            keys.count("code", "", 200..=599, Slot::Or(&mut self.code, 503));
            keys.choice(
                "at",
                "",
                &[("request", false), ("response", true)],
                Slot::Optional(&mut self.is_late),
            );
        }

        fn read(json: &Json) -> Result<Self> {
            let (node, mut example) = (Node::from_json(json, &Origin::Nowhere), Self::default());
            read(&Table::open(&node, "it")?, |keys| example.keys(keys)).map(|()| example)
        }
    }

    #[test]
    fn one_declaration_reads_writes_and_describes() {
        let mut example = Example::read(&json!({"delay": "0.25 s", "at": "Response"})).unwrap();
        assert_eq!(example, Example { delay: Duration::from_millis(250), code: 503, is_late: Some(true) });
        assert_eq!(Json::from(write(|keys| example.keys(keys))), json!({"delay": "250ms", "at": "response"}));
        assert_eq!(names(|keys| example.keys(keys)), ["delay", "code", "at"]);
        assert_eq!(Example::read(&json!({"code": 7})).unwrap_err().message, "it needs `delay`");
    }
}
