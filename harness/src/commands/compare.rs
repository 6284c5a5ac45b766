//! `flakeline compare`.

use std::path::PathBuf;

use anyhow::Result;
use flakeline_reports::compare::{Bounds, Side, compare};
use flakeline_reports::judge::judge;
use flakeline_reports::render::{self, markdown, terminal};
use flakeline_reports::report::Report;
use flakeline_reports::tally::Tally;

use super::report::read;
use super::saved::{choose_variant, plan_of};
use super::values::chance;
use crate::controller::out::OutDir;
use crate::exit::{Exit, bad_input, say};

const AFTER: &str = "\
Exits with 1 if the candidate is shown to fail more often, with 0 if it is shown to stay within the margin, and with
3 otherwise. Give both runs the same --seed: paired operations show much smaller changes.

Examples:
  flakeline compare main-results branch-results
  flakeline compare results --base-variant today --candidate-variant with-retries";

#[derive(clap::Args)]
#[command(after_help = AFTER)]
pub struct Args {
    /// A saved run
    base: PathBuf,
    /// Another saved run; without it, the base's variants are compared with each other
    candidate: Option<PathBuf>,
    /// [default: variants of the same name, or within one run the first]
    #[arg(long, value_name = "NAME")]
    base_variant: Option<String>,
    #[arg(long, value_name = "NAME")]
    candidate_variant: Option<String>,
    /// A pass must show that the candidate fails at most this many times as often
    #[arg(long, value_name = "RATIO", default_value = "2", value_parser = margin)]
    margin: f64,
    /// Also pass a candidate that is not shown to be worse and whose rate is shown to be under this
    #[arg(long, value_name = "RATE", value_parser = chance)]
    floor: Option<f64>,
    /// Compare although the runs' faults differ
    #[arg(long)]
    allow_different_faults: bool,
    /// Write compare.json and summary.md to this folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn margin(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|margin: &f64| margin.is_finite() && *margin >= 1.0)
        .ok_or("expected a number from 1 up".to_owned())
}

fn sides<'a>((tally, report): &'a (Tally, Report)) -> Vec<Side<'a>> {
    tally.variants.iter().zip(&report.variants).map(|(tally, report)| Side { tally, report }).collect()
}

pub fn main(args: &Args) -> Result<Exit> {
    let out = args.out.as_deref().map(OutDir::check).transpose()?;
    let open =
        |dir: &PathBuf| read(dir).map(|tally| (judge(&tally), tally)).map(|(report, tally)| (tally, report));
    let (base_run, other_run) = (open(&args.base)?, args.candidate.as_ref().map(open).transpose()?);
    let candidate_run = other_run.as_ref().unwrap_or(&base_run);
    let (bases, candidates) = (sides(&base_run), sides(candidate_run));
    let chosen = |run: &(Tally, Report), name: &Option<String>| {
        name.as_deref().map(|name| choose_variant(&run.0.header, name)).transpose()
    };
    let (base, candidate) =
        (chosen(&base_run, &args.base_variant)?, chosen(candidate_run, &args.candidate_variant)?);

    let mut pairs = Vec::new();
    for (position, &after) in candidates
        .iter()
        .enumerate()
        .filter(|&(position, _)| candidate.is_none_or(|chosen| chosen == position))
    {
        let namesake = bases
            .iter()
            .position(|before| before.report.name == after.report.name)
            .or((bases.len() == 1).then_some(0));
        match (other_run.is_some(), base, namesake) {
            (false, ..) if position == base.unwrap_or(0) => {}
            (false, ..) | (true, Some(_), _) => pairs.push((bases[base.unwrap_or(0)], after)),
            (true, None, Some(namesake)) => pairs.push((bases[namesake], after)),
            (true, None, None) => {
                return Err(bad_input(format!(
                    "the base has no variant `{}`; choose with --base-variant and --candidate-variant",
                    after.report.name
                )));
            }
        }
    }
    if pairs.is_empty() {
        return Err(bad_input("there is only one variant to compare; give a second run"));
    }
    for (before, after) in pairs.iter().filter(|_| !args.allow_different_faults) {
        let (ours, theirs) = (plan_of(&before.tally.header)?.rules, plan_of(&after.tally.header)?.rules);
        let differing = ours
            .iter()
            .find(|rule| !theirs.contains(rule))
            .or(theirs.iter().find(|rule| !ours.contains(rule)));
        if let Some(rule) = differing {
            let remedy = "so a difference in failures says nothing about the client; add --allow-different-faults to compare anyway";
            return Err(bad_input(format!(
                "the fault `{}` is not the same on both sides, {remedy}",
                rule.name
            )));
        }
    }

    let comparison = compare(&pairs, Bounds { margin: args.margin, floor: args.floor });
    if let Some(out) = out {
        out.create()?;
        out.write("compare.json", &render::json(&comparison))?;
        out.write("summary.md", &markdown::comparison(&comparison))?;
    }
    say(terminal::comparison(&comparison));
    Ok(comparison.verdict.into())
}
