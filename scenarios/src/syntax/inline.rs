//! Scenarios that are given on the command line.

use serde_json::{Map, Value as Json};

use super::diagnostic::{Origin, Result};
use super::tree::{Entry, Node, Value};
use super::variants::merge;

/// Builds a tree in which each value points back to its flag.
pub struct Inline(pub Node);

impl Default for Inline {
    fn default() -> Self {
        Self(Node { value: Value::Table(Vec::new()), origin: Origin::Nowhere })
    }
}

impl Inline {
    /// Sets the key at a dotted `path`. `flag` is the argument as the user typed it.
    pub fn set(&mut self, path: &str, value: impl Into<Json>, flag: &str) -> Result<()> {
        let nested = path
            .rsplit('.')
            .fold(value.into(), |inner, key| Json::Object(Map::from_iter([(key.to_owned(), inner)])));
        merge(&mut self.0, &Node::from_json(&nested, &Origin::flag(flag)))
    }

    pub fn set_list(&mut self, key: &str, items: Vec<Node>) {
        if let Value::Table(entries) = &mut self.0.value {
            entries.push(Entry {
                key: key.to_owned(),
                origin: Origin::Nowhere,
                node: Node { value: Value::Array(items), origin: Origin::Nowhere },
            });
        }
    }
}

/// A colon within a value, as in `hosts=localhost:6379`, belongs to it.
fn split_at_colons(part: &str) -> Vec<&str> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for (at, _) in part.match_indices(':') {
        let begins_key = part[at + 1..].split(':').next().is_some_and(|next| next.contains('='));
        if begins_key || !part[start..at].contains('=') {
            pieces.push(&part[start..at]);
            start = at + 1;
        }
    }
    pieces.push(&part[start..]);
    pieces
}

/// Reads `KIND[:PROBABILITY][,KEY=VALUE]…`. Rules of one kind are numbered, so that their names differ.
pub fn faults(specs: &[String]) -> Result<Vec<Node>> {
    let mut kinds = Vec::new();
    let mut read = |spec: &String| {
        let flag = format!("--fault {spec}");
        let mut parts = spec.split(',').flat_map(split_at_colons).map(str::trim);
        let kind = parts.next().unwrap_or_default().to_lowercase();
        let mut rule = Inline::default();
        rule.0.origin = Origin::flag(&flag);
        rule.set("kind", kind.as_str(), &flag)?;
        kinds.push(kind.clone());
        match kinds.iter().filter(|other| **other == kind).count() {
            1 => {}
            nth => rule.set("name", format!("{kind}-{nth}"), &flag)?,
        }
        for (position, part) in parts.enumerate() {
            match part.split_once('=') {
                Some((key, value)) => rule.set(key.trim(), value.trim(), &flag)?,
                None if position == 0 => rule.set("probability", part, &flag)?,
                None => {
                    let help =
                        "write KIND:PROBABILITY,KEY=VALUE, with a point in decimals: reset:0.5%,at=response";
                    return Err(rule.0.origin.problem(format!("`{part}` is not KEY=VALUE")).help(help));
                }
            }
        }
        Ok(rule.0)
    };
    specs.iter().map(&mut read).collect()
}
