//! Looks at the tree's tables and plain values. An unknown key is an error, because a misspelt fault would make a run
//! meaningless.

use std::ops::RangeInclusive;

use super::diagnostic::{Origin, Result};
use super::tree::{Entry, Node, Value};
use crate::units;

pub struct Table<'a> {
    /// As messages name it.
    name: &'a str,
    pub origin: &'a Origin,
    pub entries: &'a [Entry],
}

impl<'a> Table<'a> {
    /// A table with any keys.
    pub fn open(node: &'a Node, name: &'a str) -> Result<Self> {
        match &node.value {
            Value::Table(entries) => Ok(Self { name, origin: &node.origin, entries }),
            _ => Err(node.origin.problem(format!("{name} must be a table of keys and values"))),
        }
    }

    pub fn with_keys(node: &'a Node, name: &'a str, keys: &[&str]) -> Result<Self> {
        let table = Self::open(node, name)?;
        match table.entries.iter().find(|entry| !keys.contains(&entry.key.as_str())) {
            Some(entry) => Err(entry
                .origin
                .problem(format!("unknown key `{}` in {name}", entry.key))
                .suggest(&entry.key, keys)),
            None => Ok(table),
        }
    }

    pub fn entry(&self, key: &str) -> Option<&'a Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    pub fn node(&self, key: &str) -> Option<&'a Node> {
        self.entry(key).map(|entry| &entry.node)
    }

    /// Of the key's value, or else of the table.
    pub fn origin_of(&self, key: &str) -> &'a Origin {
        self.node(key).map_or(self.origin, |node| &node.origin)
    }

    pub fn get<T>(&self, key: &str, read: impl FnOnce(&'a Node) -> Result<T>) -> Result<Option<T>> {
        self.node(key).map(read).transpose()
    }

    pub fn need<T>(&self, key: &str, example: &str, read: impl FnOnce(&'a Node) -> Result<T>) -> Result<T> {
        self.get(key, read)?.ok_or_else(|| {
            self.origin
                .problem(format!("{} needs `{key}`", self.name))
                .help(format!("for example: {key} = {example}"))
        })
    }

    /// The one of `keys` that is set.
    pub fn one_of(&self, keys: &[&str]) -> Result<Option<&'a Entry>> {
        let mut set = self.entries.iter().filter(|entry| keys.contains(&entry.key.as_str()));
        match (set.next(), set.next()) {
            (Some(first), Some(second)) => Err(second
                .origin
                .problem(format!("`{}` and `{}` exclude each other", first.key, second.key))
                .help("keep one of them")),
            (first, _) => Ok(first),
        }
    }

    /// Fails if any of `keys` is set.
    pub fn forbid(&self, keys: &[&str], why: &str) -> Result<()> {
        match keys.iter().find_map(|key| self.entry(key)) {
            Some(entry) => Err(entry.origin.problem(format!("`{}` {why}", entry.key)).help("remove it")),
            None => Ok(()),
        }
    }
}

pub fn text(node: &Node) -> Result<String> {
    let text =
        node.scalar().ok_or_else(|| node.origin.problem("expected one value, not a list or a table"))?;
    if text.contains('\0') {
        return Err(node.origin.problem("a value cannot hold a NUL character"));
    }
    Ok(text)
}

/// Makes a reader of nodes from a parser of text.
pub fn unit<T>(parse: impl Fn(&str) -> std::result::Result<T, units::Error>) -> impl Fn(&Node) -> Result<T> {
    move |node| parse(&text(node)?).map_err(|(message, help)| node.origin.problem(message).help(help))
}

pub fn count(range: RangeInclusive<u64>) -> impl Fn(&Node) -> Result<u64> {
    move |node| {
        let count = unit(units::count)(node)?;
        let help = match *range.end() {
            u64::MAX => format!("the least is {}", range.start()),
            end => format!("choose from {} to {end}", range.start()),
        };
        Some(count)
            .filter(|count| range.contains(count))
            .ok_or_else(|| node.origin.problem(format!("{count} is out of range")).help(help))
    }
}

/// One of several words, in any letter case.
pub fn choice<'a, T: Clone>(choices: &'a [(&'a str, T)]) -> impl Fn(&Node) -> Result<T> {
    move |node| {
        let typed = text(node)?;
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(typed.trim()));
        let unknown = || {
            node.origin
                .problem(format!("`{typed}` is not a choice here"))
                .suggest(&typed, choices.iter().map(|(name, _)| name))
        };
        found.map(|(_, value)| value.clone()).ok_or_else(unknown)
    }
}

/// The items of a list. Any other value stands for a list of one.
pub fn items(node: &Node) -> &[Node] {
    match &node.value {
        Value::Array(items) => items,
        _ => std::slice::from_ref(node),
    }
}

/// For a variant, a rule or a class.
pub fn label(name: &str, origin: &Origin) -> Result<()> {
    if name.trim().is_empty() || name.len() > 200 || name.contains(char::is_control) {
        return Err(origin.problem("a name must have 1 to 200 printable characters"));
    }
    Ok(())
}
