//! Chooses which variants of saved runs to compare, and refuses those whose faults differ.

use std::path::Path;

use anyhow::Result;
use flakeline_faults::rule::Rule;
use flakeline_reports::compare::{self, Bounds, Comparison, Side};
use flakeline_reports::judge::judge;
use flakeline_reports::report::Report;
use flakeline_reports::tally::Tally;

use super::saved::{choose_variant, plan_of};
use crate::controller::out::read;
use crate::exit::bad_input;

pub struct Request<'a> {
    pub base: &'a Path,
    /// Without it, the base's variants are compared with each other.
    pub candidate: Option<&'a Path>,
    pub base_variant: Option<&'a str>,
    pub candidate_variant: Option<&'a str>,
    pub allow_different_faults: bool,
    pub bounds: Bounds,
}

struct Judged {
    report: Report,
    tally: Tally,
}

impl Judged {
    fn open(dir: &Path) -> Result<Self> {
        read(dir).map(|tally| Self { report: judge(&tally), tally })
    }

    fn names(&self) -> Vec<&str> {
        self.report.variants.iter().map(|variant| variant.name.as_str()).collect()
    }

    fn position(&self, name: Option<&str>) -> Result<Option<usize>> {
        name.map(|name| choose_variant(&self.tally.header, name)).transpose()
    }

    fn side(&self, position: usize) -> Side<'_> {
        Side { tally: &self.tally.variants[position], report: &self.report.variants[position] }
    }
}

pub fn compare(request: &Request<'_>) -> Result<Comparison> {
    let (base, other) = (Judged::open(request.base)?, request.candidate.map(Judged::open).transpose()?);
    let candidate = other.as_ref().unwrap_or(&base);
    let chosen = (base.position(request.base_variant)?, candidate.position(request.candidate_variant)?);
    let pairs = pairs(&base.names(), other.as_ref().map(Judged::names).as_deref(), chosen)?;
    let pairs: Vec<_> = pairs.into_iter().map(|pair| (base.side(pair.0), candidate.side(pair.1))).collect();
    for (before, after) in pairs.iter().filter(|_| !request.allow_different_faults) {
        check_same(&plan_of(&before.tally.header)?.rules, &plan_of(&after.tally.header)?.rules)?;
    }
    Ok(compare::compare(&pairs, request.bounds))
}

/// The positions of each base and its candidate, given the variants' names in one or two runs, and the user's choices.
fn pairs(
    bases: &[&str],
    others: Option<&[&str]>,
    (base, candidate): (Option<usize>, Option<usize>),
) -> Result<Vec<(usize, usize)>> {
    let mut pairs = Vec::new();
    let candidates = others.unwrap_or(bases).iter().enumerate();
    for (position, name) in
        candidates.filter(|&(position, _)| candidate.is_none_or(|chosen| chosen == position))
    {
        let namesake = bases.iter().position(|other| other == name).or((bases.len() == 1).then_some(0));
        match (others, base.or(namesake)) {
            (None, _) if position == base.unwrap_or(0) => {}
            (None, _) => pairs.push((base.unwrap_or(0), position)),
            (Some(_), Some(base)) => pairs.push((base, position)),
            (Some(_), None) => {
                return Err(bad_input(format!(
                    "the base has no variant `{name}`; choose with --base-variant and --candidate-variant"
                )));
            }
        }
    }
    if pairs.is_empty() {
        return Err(bad_input("there is only one variant to compare; give a second run"));
    }
    Ok(pairs)
}

fn check_same(ours: &[Rule], theirs: &[Rule]) -> Result<()> {
    let differing =
        ours.iter().find(|rule| !theirs.contains(rule)).or(theirs.iter().find(|rule| !ours.contains(rule)));
    if let Some(rule) = differing {
        let remedy = "so a difference in failures says nothing about the client; add --allow-different-faults to compare anyway";
        return Err(bad_input(format!("the fault `{}` is not the same on both sides, {remedy}", rule.name)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::studies::testing::variant;

    #[test]
    fn within_one_run_each_variant_meets_the_first_or_the_chosen_one() {
        let within = |chosen| pairs(&["a", "b", "c"], None, chosen);
        assert_eq!(within((None, None)).unwrap(), [(0, 1), (0, 2)]);
        assert_eq!(within((Some(1), None)).unwrap(), [(1, 0), (1, 2)]);
        assert_eq!(within((None, Some(2))).unwrap(), [(0, 2)]);
        assert!(within((Some(1), Some(1))).unwrap_err().to_string().contains("only one variant"));
    }

    #[test]
    fn across_two_runs_variants_are_paired_by_name() {
        let across = |bases: &[&str], chosen| pairs(bases, Some(&["b", "a"]), chosen);
        assert_eq!(across(&["a", "b"], (None, None)).unwrap(), [(1, 0), (0, 1)]);
        assert_eq!(across(&["a", "b"], (Some(0), None)).unwrap(), [(0, 0), (0, 1)]);
        assert_eq!(across(&["only"], (None, None)).unwrap(), [(0, 0), (0, 1)]);
        assert_eq!(across(&["c", "a"], (None, Some(1))).unwrap(), [(1, 1)]);
        assert!(
            across(&["c", "a"], (None, None))
                .unwrap_err()
                .to_string()
                .contains("the base has no variant `b`")
        );
    }

    #[test]
    fn a_fault_that_differs_or_that_one_side_lacks_is_named() {
        let rules =
            |faults: &str| variant(&format!("client.stack = 'hyper'\nfaults = [{faults}]")).plan.rules;
        let ours = rules("{ kind = 'reset' }, { kind = 'refuse' }");
        assert!(check_same(&ours, &ours).is_ok());
        for theirs in
            [rules("{ kind = 'reset' }"), rules("{ kind = 'reset' }, { kind = 'refuse', probability = 0.1 }")]
        {
            for result in [check_same(&ours, &theirs), check_same(&theirs, &ours)] {
                assert!(result.unwrap_err().to_string().contains("the fault `refuse`"));
            }
        }
    }
}
