//! `flakeline compare`.

use std::path::PathBuf;

use anyhow::Result;
use flakeline_reports::compare::Bounds;
use flakeline_reports::render::{self, markdown, study, terminal};

use super::values::chance;
use crate::controller::out::OutDir;
use crate::exit::{Exit, say};
use crate::studies::compare::{Request, compare};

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
    /// Write compare.json, compare.html and summary.md to this folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn margin(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|margin: &f64| margin.is_finite() && *margin >= 1.0)
        .ok_or("expected a number from 1 up".to_owned())
}

pub fn main(args: &Args) -> Result<Exit> {
    let out = args.out.as_deref().map(OutDir::check).transpose()?;
    let comparison = compare(&Request {
        base: &args.base,
        candidate: args.candidate.as_deref(),
        base_variant: args.base_variant.as_deref(),
        candidate_variant: args.candidate_variant.as_deref(),
        allow_different_faults: args.allow_different_faults,
        bounds: Bounds { margin: args.margin, floor: args.floor },
    })?;
    if let Some(out) = out {
        out.create()?;
        out.write("compare.json", &render::json(&comparison))?;
        out.write("compare.html", &study::comparison(&comparison))?;
        out.write("summary.md", &markdown::comparison(&comparison))?;
    }
    say(terminal::comparison(&comparison));
    Ok(comparison.verdict.into())
}
