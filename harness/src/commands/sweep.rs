//! `flakeline sweep`.

use anyhow::Result;
use flakeline_faults::draw::Key;
use flakeline_reports::gate::Limit;
use flakeline_reports::render;
use flakeline_reports::report::VERSION;
use flakeline_reports::study::{Curve, Knee, Point, Sweep};
use flakeline_reports::text::one_line;
use flakeline_scenarios::units;

use super::study::{Study, StudyArgs};
use super::values::{assignment, chance};
use crate::controller::Run;
use crate::exit::{Exit, bad_input, log};

const MOST_POINTS: usize = 1000;
const USUAL_LIMIT: f64 = 0.01;
const AFTER: &str = "\
The points run in random order, each from a fresh start. It exits with 0 if every curve has at least one end of its
knee, and otherwise with 3.

Example:
  flakeline sweep mine.toml --param concurrency=4,8,16,32 --param timeout=1s,5s --out curves";

#[derive(clap::Args)]
#[command(after_help = AFTER)]
pub struct Args {
    #[command(flatten)]
    study: StudyArgs,
    /// A param and its values. The knee is found along the first; a second gives a curve for each of its values
    #[arg(long, value_name = "NAME=A,B,C", required = true, value_parser = assignment)]
    param: Vec<(String, String)>,
    /// The rate that marks the knee [default: the gate's, or 1%]
    #[arg(long, value_name = "RATE", value_parser = chance)]
    max_failure_rate: Option<f64>,
    /// Run each point with this many seeds
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    repeat: u64,
    /// Also use the points at which the harness or the machine was the bottleneck
    #[arg(long)]
    keep_saturated: bool,
}

/// Plain numbers are put in rising order. Other values stay as typed, since a shorter time-out is the harder one.
fn values((name, list): &(String, String)) -> Result<Vec<&str>> {
    let mut values: Vec<&str> = list.split(',').map(str::trim).collect();
    if values.contains(&"") || (1..values.len()).any(|at| values[..at].contains(&values[at])) {
        return Err(bad_input(format!(
            "--param {name}={list} has an empty or a repeated value; write it like {name}=1,2,4"
        )));
    }
    if values.iter().all(|value| units::number(value).is_ok()) {
        values.sort_by(|a, b| units::number(a).unwrap_or(0.0).total_cmp(&units::number(b).unwrap_or(0.0)));
    }
    Ok(values)
}

pub async fn main(args: Args) -> Result<Exit> {
    if args.param.len() > 2 || args.param.get(1).is_some_and(|second| second.0 == args.param[0].0) {
        return Err(bad_input("a sweep takes one param, or two different ones"));
    }
    let firsts = values(&args.param[0])?;
    let seconds: Vec<Option<&str>> = args
        .param
        .get(1)
        .map(values)
        .transpose()?
        .map_or(vec![None], |values| values.into_iter().map(Some).collect());
    if firsts.len() * seconds.len() > MOST_POINTS {
        return Err(bad_input(format!("a sweep has at most {MOST_POINTS} points")));
    }
    let grid = seconds.iter().flat_map(|&second| firsts.iter().map(move |&first| [Some(first), second]));
    let grid: Vec<Vec<(&str, &str)>> = grid
        .map(|values| {
            args.param.iter().map(|param| param.0.as_str()).zip(values.into_iter().flatten()).collect()
        })
        .collect();
    let study = Study::open(&args.study, &grid).await?;

    // Whatever drifts while the sweep runs, such as the machine's temperature, then cannot look like a knee.
    let mut order: Vec<usize> = (0..grid.len()).collect();
    order.sort_by_key(|&point| Key::new(study.run.seed).at(point as u64));
    let mut outcomes: Vec<_> = grid.iter().map(|_| None).collect();
    for (done, point) in order.into_iter().enumerate() {
        let settings: Vec<_> = grid[point].iter().map(|(name, value)| format!("{name}={value}")).collect();
        log(format_args!("Point {} of {}: {}", done + 1, grid.len(), one_line(&settings.join(" "), 100)));
        let Some(outcome) = study
            .perform(Run { repeat: args.repeat, shows_progress: true, ..study.at(&grid[point])? })
            .await?
        else {
            break;
        };
        outcomes[point] = Some(outcome);
    }

    let variants = &study.run.scenario.variants;
    let gated = variants[0]
        .plan
        .gate
        .limits
        .iter()
        .find_map(|limit| if let Limit::Rate { max, class: None } = limit { Some(*max) } else { None });
    let max_failure_rate = args.max_failure_rate.or(gated).unwrap_or(USUAL_LIMIT);
    let mut curves = Vec::new();
    for (position, variant) in variants.iter().enumerate() {
        for (second, row) in seconds.iter().zip(outcomes.chunks(firsts.len())) {
            let ran = firsts.iter().zip(row).filter_map(|(value, outcome)| Some((value, outcome.as_ref()?)));
            let (points, tallies): (Vec<_>, Vec<_>) = ran
                .map(|(value, outcome)| {
                    let tally = &outcome.tally.variants[position];
                    (
                        Point::new(
                            (*value).to_owned(),
                            &outcome.report.variants[position],
                            tally,
                            args.keep_saturated,
                        ),
                        tally,
                    )
                })
                .unzip();
            let knee = Knee::of(&points.iter().zip(tallies).collect::<Vec<_>>(), max_failure_rate);
            curves.push(Curve {
                variant: variant.name.clone(),
                second: second.map(str::to_owned),
                points,
                knee,
            });
        }
    }
    let is_answered =
        curves.iter().all(|curve| curve.knee.last_safe.is_some() || curve.knee.first_bad.is_some());
    let sweep = Sweep {
        version: VERSION,
        scenario: study.run.scenario.name.clone(),
        seed: study.run.seed,
        complete: !study.interrupt.has_come(),
        params: args.param.iter().map(|param| param.0.clone()).collect(),
        max_failure_rate,
        curves,
    };
    study.finish(
        "sweep",
        &sweep,
        render::study::sweep(&sweep),
        if is_answered { Exit::Pass } else { Exit::Inconclusive },
    )
}
