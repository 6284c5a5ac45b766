//! Applies a variant's overrides and the params to the tree.

use super::diagnostic::{Origin, Result};
use super::read::Table;
use super::source::LARGEST;
use super::tree::{Entry, Node, Value};
use crate::template;

pub const CLIENT_KINDS: [&str; 4] = ["exec", "worker", "batch", "stack"];
pub const SERVER_KINDS: [&str; 5] = ["serve", "upstream", "command", "container", "dialled"];
pub const PACINGS: [&str; 2] = ["gap", "rate"];
/// Keys of which a table has one, so that overriding any of them removes the others.
const RIVALS: [&[&str]; 3] = [&CLIENT_KINDS, &SERVER_KINDS, &PACINGS];

/// Tables merge key by key, a table over a list of tables patches the ones that it names, and all else replaces.
pub fn merge(base: &mut Node, over: &Node) -> Result<()> {
    match (&mut base.value, &over.value) {
        (Value::Table(entries), Value::Table(overrides)) => {
            // Options belong to their stack, so they go when the client is another.
            let is_new = |over: &Entry| {
                entries.iter().all(|entry| entry.key != over.key || entry.node.value != over.node.value)
            };
            if overrides.iter().any(|over| CLIENT_KINDS.contains(&over.key.as_str()) && is_new(over)) {
                entries.retain(|entry| entry.key != "options");
            }
            for over in overrides {
                let is_free_form = ["params", "files", "env", "options"].contains(&over.key.as_str());
                match entries.iter_mut().find(|entry| entry.key == over.key) {
                    Some(entry) if is_free_form => overlay(&mut entry.node, &over.node),
                    Some(entry) => merge(&mut entry.node, &over.node)?,
                    None => entries.push(over.clone()),
                }
            }
            let is_overridden = |key: &str| overrides.iter().any(|over| over.key == key);
            for rivals in RIVALS.iter().filter(|rivals| rivals.iter().any(|key| is_overridden(key))) {
                entries.retain(|entry| !rivals.contains(&entry.key.as_str()) || is_overridden(&entry.key));
            }
        }
        (Value::Array(items), Value::Table(patches)) => {
            patches.iter().try_for_each(|patch| patch_named(items, patch))?
        }
        _ => *base = over.clone(),
    }
    Ok(())
}

/// Merges tables whose keys are the user's own.
fn overlay(base: &mut Node, over: &Node) {
    let (Value::Table(entries), Value::Table(overrides)) = (&mut base.value, &over.value) else {
        return *base = over.clone();
    };
    for over in overrides {
        match entries.iter_mut().find(|entry| entry.key == over.key) {
            Some(entry) => overlay(&mut entry.node, &over.node),
            None => entries.push(over.clone()),
        }
    }
}

fn patch_named(items: &mut [Node], patch: &Entry) -> Result<()> {
    let name_of = |item: &Node| item.get("name").or(item.get("kind")).and_then(Node::scalar);
    match items.iter().position(|item| name_of(item).as_ref() == Some(&patch.key)) {
        Some(position) => merge(&mut items[position], &patch.node),
        None => Err(patch
            .origin
            .problem(format!("there is no `{}` to override", patch.key))
            .suggest(&patch.key, items.iter().filter_map(name_of))),
    }
}

/// A value from the command line, for a param whose default is `default`.
pub fn typed_like(default: &Node, text: &str, origin: &Origin) -> Node {
    let parsed =
        Node::parse(&format!("value = {text}")).ok().filter(|_| !matches!(default.value, Value::Text(_)));
    let json = parsed.and_then(|mut table| table.remove("value")).map_or(text.into(), |node| node.to_json());
    Node::from_json(&json, origin)
}

pub struct Params<'a> {
    entries: &'a [Entry],
    /// How many more bytes they may add to the scenario.
    budget: usize,
}

impl<'a> Params<'a> {
    pub fn new(node: Option<&'a Node>) -> Result<Self> {
        let entries = node
            .map(|node| Table::open(node, "[params]"))
            .transpose()?
            .map_or(&[][..], |table| table.entries);
        for Entry { key, origin, .. } in entries {
            if template::RUN_TIME.contains(&key.as_str()) {
                return Err(origin
                    .problem(format!("`{{{key}}}` is filled in at run time, so it cannot be a param"))
                    .help("rename the param"));
            }
            if template::names(&format!("{{{key}}}")).next() != Some(key) {
                return Err(origin.problem("a param's name has only letters, digits, `_` and `-`"));
            }
        }
        Ok(Self { entries, budget: LARGEST })
    }

    pub fn apply(&mut self, node: &mut Node) -> Result<()> {
        match &mut node.value {
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.apply(item)),
            Value::Table(entries) => entries.iter_mut().try_for_each(|entry| self.apply(&mut entry.node)),
            Value::Text(text) => {
                let find =
                    |name: &str| self.entries.iter().find(|entry| entry.key == name).map(|entry| &entry.node);
                let whole = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).and_then(find);
                for (name, param) in template::names(text).filter_map(|name| Some((name, find(name)?))) {
                    if whole.is_none() && param.scalar().is_none() {
                        let problem = node.origin.problem(format!(
                            "the param `{name}` is a list or a table, so it cannot be part of a string"
                        ));
                        return Err(problem.help(format!("let \"{{{name}}}\" stand alone")));
                    }
                    let too_much = || node.origin.problem("the params add more than 4 MiB to the scenario");
                    self.budget =
                        self.budget.checked_sub(param.to_json().to_string().len()).ok_or_else(too_much)?;
                }
                match whole {
                    Some(param) => *node = param.clone(),
                    None => *text = template::fill(text, |name| find(name)?.scalar()),
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
