//! `flakeline hunt`.

use anyhow::Result;
use flakeline_reports::render;
use flakeline_scenarios::units;

use super::print;
use super::study::StudyArgs;
use super::values::assignment;
use crate::exit::{Exit, bad_input, say};
use crate::studies::hunt::{Budget, Param, hunt};

const STEPS: f64 = 500.0;
const AFTER: &str = "\
Each trial runs the scenario's first variant, or --variant, once; keep it small. A hit is a failure, or a success with
one of the scenario's warnings. It exits with 1 for a confirmed window, 0 for none, and 3 for hits that did not repeat.

Example:
  flakeline hunt keepalive-window --param gap=100ms..3s";

#[derive(clap::Args)]
#[command(after_help = AFTER)]
pub struct Args {
    #[command(flatten)]
    study: StudyArgs,
    /// The param and the range to search, in durations or plain numbers
    #[arg(long, value_name = "NAME=A..B", value_parser = assignment)]
    param: (String, String),
    /// How exactly to find the window's edges [default: a 500th of the range]
    #[arg(long, value_name = "STEP")]
    precision: Option<String>,
    /// The most trials to search with
    #[arg(long, value_name = "N", default_value_t = 96, value_parser = clap::value_parser!(u16).range(2..))]
    trials: u16,
    /// How many trials run side by side
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    parallel: u8,
}

/// In seconds if it has a unit.
fn quantity(text: &str) -> Result<f64> {
    let (sign, size) = text.trim().strip_prefix('-').map_or((1.0, text.trim()), |rest| (-1.0, rest));
    let size = units::number(size).or_else(|_| units::duration(size).map(|duration| duration.as_secs_f64()));
    size.map(|size| sign * size).map_err(|(problem, help)| bad_input(format!("{problem}; {help}")))
}

pub async fn main(args: Args) -> Result<Exit> {
    let (name, text) = &args.param;
    let (low, high) = text.split_once("..").ok_or_else(|| {
        bad_input(format!("--param {name}={text} is not a range; write it like {name}=1s..3s"))
    })?;
    let range = [quantity(low)?, quantity(high)?];
    if range[0] >= range[1] {
        return Err(bad_input(format!("the range {text} is empty; its start must be below its end")));
    }
    let precision =
        args.precision.as_deref().map(quantity).transpose()?.unwrap_or((range[1] - range[0]) / STEPS);
    if precision <= 0.0 {
        return Err(bad_input("--precision must be above zero"));
    }
    let param = Param { name, is_duration: text.contains(char::is_alphabetic), range, precision };
    let request = args.study.open()?;
    let hunt =
        hunt(&request, &param, Budget { trials: args.trials.into(), parallel: args.parallel.into() }).await?;
    let (terminal, html) = render::study::hunt(&hunt);
    say(terminal);
    print::save(request.out.as_ref(), "hunt", &hunt, &html)?;
    Ok(match hunt.window {
        _ if !hunt.complete => Exit::Interrupted,
        None => Exit::Pass,
        Some(window) if window.confirmed => Exit::Fail,
        Some(_) => Exit::Inconclusive,
    })
}
