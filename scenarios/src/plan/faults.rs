//! `[[faults]]`: what each rule does.

use std::time::Duration;

use flakeline_faults::kinds::Fault;
use flakeline_faults::rule::Rule;

use super::hosts::Group;
use super::trigger;
use crate::diagnostic::{Origin, Result};
use crate::keys;
use crate::read::{self, Table};
use crate::tree::Node;

const MOST_RULES: usize = 256;

/// Each kind with its own keys.
pub(crate) fn kinds() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    Fault::blanks().map(|mut fault| (fault.kind(), keys::names(|keys| fault.keys(keys))))
}

pub(super) fn read(node: &Node, groups: &[Group]) -> Result<Vec<(Rule, Origin)>> {
    let nodes = read::list(Ok)(node)?;
    if let Some(excess) = nodes.get(MOST_RULES) {
        let problem = excess.origin.problem(format!("a scenario has at most {MOST_RULES} faults"));
        return Err(problem.help("let one rule cover many hosts, with a glob or a list in `hosts`"));
    }
    let rules: Vec<_> = nodes.iter().map(|node| read_rule(node, groups)).collect::<Result<_>>()?;
    for (position, (rule, origin)) in rules.iter().enumerate() {
        if rules[..position].iter().any(|(earlier, _)| earlier.name == rule.name) {
            return Err(origin
                .problem(format!("two faults are called `{}`", rule.name))
                .help("give each a `name`; it also keys the rule's draws"));
        }
        let others = || rules.iter().map(|(other, _)| &other.name).filter(|name| **name != rule.name);
        if let Some((follows, node)) = rule.trigger.follows.as_ref().zip(nodes[position].get("follows"))
            && others().all(|name| *name != follows.rule)
        {
            return Err(node
                .origin
                .problem(format!("there is no other fault called `{}`", follows.rule))
                .suggest(&follows.rule, others()));
        }
    }
    Ok(rules)
}

fn read_rule(node: &Node, groups: &[Group]) -> Result<(Rule, Origin)> {
    let common = [&["kind", "name"], &trigger::KEYS[..]].concat();
    let Some(kind) = node.get("kind") else {
        let every_key: Vec<&str> = kinds().flat_map(|(_, keys)| keys).chain(common).collect();
        let table = Table::with_keys(node, "[[faults]]", &every_key)?;
        return Err(table.origin.problem("a fault needs `kind`").suggest("", kinds().map(|(name, _)| name)));
    };
    let blanks: Vec<_> = Fault::blanks().map(|fault| (fault.kind(), fault)).collect();
    let mut fault = read::choice(&blanks)(kind)?;
    let title = format!("the fault `{}`", read::text(kind)?);
    let table = Table::with_keys(node, &title, &[keys::names(|keys| fault.keys(keys)), common].concat())?;
    keys::read(&table, |keys| fault.keys(keys))?;
    let name = table
        .get("name", |node| read::label(&read::text(node)?, &node.origin))?
        .unwrap_or(fault.kind().to_owned());
    let trigger = trigger::read(&table, &fault, groups)?;
    Ok((Rule { name, fault, trigger }, kind.origin.clone()))
}

/// A duration, or nothing for "forever".
pub(super) fn pause(node: &Node) -> Result<Option<Duration>> {
    if read::text(node)?.eq_ignore_ascii_case("forever") { Ok(None) } else { read::duration(node).map(Some) }
}
