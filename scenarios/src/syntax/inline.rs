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

/// The keys whose values may hold commas and colons.
const FREE_TEXT: [&str; 3] = ["match", "path", "message"];

/// Splits at commas and colons. A colon within a value, as in `hosts=localhost:6379`, belongs to it, and free text runs
/// on to a comma that `KEY=` follows.
fn parts(spec: &str) -> Vec<&str> {
    fn key(text: &str) -> Option<&str> {
        let is_key =
            |key: &&str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphabetic() || "_.".contains(c));
        text.split_once('=').map(|(key, _)| key.trim()).filter(is_key)
    }
    let (mut parts, mut start) = (Vec::new(), 0);
    for (at, separator) in spec.match_indices([',', ':']) {
        let (own, rest) = (key(&spec[start..at]), &spec[at + 1..]);
        let ends = match own {
            Some(own) if FREE_TEXT.contains(&own) => separator == "," && key(rest).is_some(),
            Some(_) => separator == "," || key(rest).is_some(),
            None => true,
        };
        if ends {
            parts.push(&spec[start..at]);
            start = at + 1;
        }
    }
    parts.push(&spec[start..]);
    parts
}

/// Reads `KIND[:PROBABILITY][,KEY=VALUE]…`. Rules of one kind are numbered, so that their names differ.
pub fn faults(specs: &[String]) -> Result<Vec<Node>> {
    let mut kinds = Vec::new();
    let mut read = |spec: &String| {
        let flag = format!("--fault {spec}");
        let mut parts = parts(spec).into_iter().map(str::trim);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_keeps_its_commas_and_colons() {
        assert_eq!(parts("reset:1%,at=response"), ["reset", "1%", "at=response"]);
        assert_eq!(parts("reset:hosts=localhost:6379:first=1"), ["reset", "hosts=localhost:6379", "first=1"]);
        assert_eq!(
            parts("reset:match=(?i:a{1,3}, b)=c,at=response,path=/v1/x:run,y"),
            ["reset", "match=(?i:a{1,3}, b)=c", "at=response", "path=/v1/x:run,y"]
        );
    }
}
