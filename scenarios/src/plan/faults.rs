//! `[[faults]]`: the rules. Each kind of fault declares its own keys, in the faults crate.

use flakeline_faults::kinds::Fault;
use flakeline_faults::rule::Rule;

use super::hosts::Group;
use super::trigger;
use crate::keys::form::{self, Form, Shape};
use crate::keys::{self, Keys, Slot};
use crate::syntax::diagnostic::Result;
use crate::syntax::read::{self, Table};
use crate::syntax::tree::Node;

const MOST_RULES: usize = 256;

pub(super) fn form(groups: &[Group]) -> Form<'_, Vec<Rule>> {
    let write = |rule: &Rule| keys::write(|keys| declare(&mut rule.clone(), &[], keys));
    let rule =
        Form::new(Shape::Table("fault", keys::describe(every_kind)), |node| read_rule(node, groups), write);
    form::list(rule).guarded(check_count).checked(|rules, node| check_names(rules, read::items(node)))
}

fn kind() -> Form<'static, Fault> {
    let blanks: Vec<_> = Fault::blanks().map(|fault| (fault.kind(), fault)).collect();
    let words = Shape::Choice(blanks.iter().map(|(kind, _)| *kind).collect());
    Form::new(words, move |node| read::choice(&blanks)(node), Fault::kind)
}

fn declare(rule: &mut Rule, groups: &[Group], keys: &mut Keys<'_>) {
    keys.key("kind", "What the client meets.", kind(), Slot::Required(&mut rule.fault, "\"reset\""));
    let about = "The name in reports, which also keys the rule's draws. The kind by default.";
    keys.key("name", about, form::label(), Slot::Or(&mut rule.name, rule.fault.kind().to_owned()));
    rule.fault.keys(keys);
    trigger::declare(&mut rule.trigger, &rule.fault, groups, keys);
}

fn every_kind(keys: &mut Keys<'_>) {
    Fault::blanks().for_each(|mut fault| fault.keys(keys));
    // The keys that rules share are the same with any kind.
    Fault::blanks().take(1).for_each(|fault| declare(&mut Rule::new(fault), &[], keys));
}

fn keys_of(fault: Fault) -> Vec<&'static str> {
    keys::names(|keys| declare(&mut Rule::new(fault), &[], keys))
}

/// Each kind, with every key that its rules may have.
pub(crate) fn keys_by_kind() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    Fault::blanks().map(|fault| (fault.kind(), keys_of(fault)))
}

fn read_rule(node: &Node, groups: &[Group]) -> Result<Rule> {
    let Some(written) = node.get("kind") else {
        let table = Table::with_keys(node, "[[faults]]", &keys::names(every_kind))?;
        return Err(table
            .origin
            .problem("a fault needs `kind`")
            .suggest("", Fault::blanks().map(|fault| fault.kind())));
    };
    let mut rule = Rule::new(kind().read(written)?);
    let title = format!("the fault `{}`", read::text(written)?);
    let table = Table::with_keys(node, &title, &keys_of(rule.fault.clone()))?;
    keys::read(&table, |keys| declare(&mut rule, groups, keys)).map(|()| rule)
}

fn check_count(node: &Node) -> Result<()> {
    let Some(excess) = read::items(node).get(MOST_RULES) else { return Ok(()) };
    let problem = excess.origin.problem(format!("a scenario has at most {MOST_RULES} faults"));
    Err(problem.help("let one rule cover many hosts, with a glob or a list in `hosts`"))
}

fn check_names(rules: &[Rule], nodes: &[Node]) -> Result<()> {
    for (position, (rule, node)) in rules.iter().zip(nodes).enumerate() {
        let origin = |key| &node.get(key).unwrap_or(node).origin;
        if rules[..position].iter().any(|earlier| earlier.name == rule.name) {
            return Err(origin("kind")
                .problem(format!("two faults are called `{}`", rule.name))
                .help("give each a `name`; it also keys the rule's draws"));
        }
        let others = || rules.iter().map(|other| &other.name).filter(|name| **name != rule.name);
        if let Some(follows) = &rule.trigger.follows
            && others().all(|name| *name != follows.rule)
        {
            return Err(origin("follows")
                .problem(format!("there is no other fault called `{}`", follows.rule))
                .suggest(&follows.rule, others()));
        }
    }
    Ok(())
}
