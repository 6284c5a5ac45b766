//! `flakeline hunt`.

mod search;

use anyhow::Result;
use flakeline_reports::gate::Count;
use flakeline_reports::render;
use flakeline_reports::report::VERSION;
use flakeline_reports::stats::REPORT_TAIL;
use flakeline_reports::stats::rate::clopper_pearson;
use flakeline_reports::study::{Hunt, Probe, RaceWindow};
use flakeline_scenarios::units;
use futures_util::future::join_all;

use self::search::Search;
use super::study::{Study, StudyArgs};
use super::values::assignment;
use crate::exit::{Exit, bad_input, log};

const STEPS: f64 = 500.0;
const CONFIRMATIONS: usize = 4;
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
    let is_duration = text.contains(char::is_alphabetic);
    let written = |value: f64| if is_duration { format!("{:.0}us", value * 1e6) } else { value.to_string() };
    let ends = range.map(written);
    let study =
        Study::open(&args.study, &ends.each_ref().map(|end| vec![(name.as_str(), end.as_str())])).await?;

    let trial = async |value: f64, number: usize| {
        let mut run = study.at(&[(name, &written(value))])?;
        run.scenario.variants.truncate(1);
        run.seed += number as u64;
        let Some(outcome) = study.perform(run).await? else { return Ok(None) };
        let (tally, report) = (&outcome.tally.variants[0], &outcome.report.variants[0]);
        if !tally.made_contact() {
            return Err(bad_input(format!("there is nothing to hunt. {}", report.doubts.join(" "))));
        }
        let hits = tally.count(Count::Failures) + tally.count(Count::Warnings);
        anyhow::Ok(Some(Probe {
            value,
            operations: report.operations,
            hits,
            connections: tally.counts.connections,
        }))
    };
    let side_by_side = async |values: &[f64], done: usize| -> Result<Vec<Probe>> {
        let mut probes = Vec::new();
        for (chunk, values) in values.chunks(args.parallel.into()).enumerate() {
            let trials = values
                .iter()
                .enumerate()
                .map(|(at, &value)| trial(value, done + chunk * usize::from(args.parallel) + at));
            probes.extend(
                join_all(trials).await.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten(),
            );
        }
        Ok(probes)
    };

    let mut search = Search { range, precision, probes: Vec::new() };
    while let values @ [_, ..] = &search
        .next(usize::from(args.trials).saturating_sub(search.probes.len()).min(args.parallel.into()))[..]
        && !study.interrupt.has_come()
    {
        side_by_side(values, search.probes.len()).await?.into_iter().for_each(|probe| search.add(probe));
        log(format_args!(
            "{} trials, {} with a hit",
            search.probes.len(),
            search.probes.iter().filter(|probe| probe.hits > 0).count()
        ));
    }
    let (mut window, mut trials) = (None, search.probes.len());
    if let Some((first, last)) = search.window() {
        let value = |at: usize| search.probes[at.min(search.probes.len() - 1)].value;
        let centre = value(first).midpoint(value(last));
        let fresh = side_by_side(&[centre; CONFIRMATIONS], trials).await?;
        trials += fresh.len();
        let (hits, operations): (u64, u64) =
            (fresh.iter().map(|probe| probe.hits).sum(), fresh.iter().map(|probe| probe.operations).sum());
        let interval = clopper_pearson(hits as f64, operations as f64, REPORT_TAIL);
        let outer = [value(first.saturating_sub(1)), value(last + 1)];
        window = Some(RaceWindow {
            from: value(first),
            to: value(last),
            outer,
            centre,
            confirmed: hits > 0,
            hits,
            operations,
            hit_rate: [interval.lower, interval.upper],
        });
    }
    let exit = window
        .as_ref()
        .map_or(Exit::Pass, |window| if window.confirmed { Exit::Fail } else { Exit::Inconclusive });
    let hunt = Hunt {
        version: VERSION,
        scenario: study.run.scenario.name.clone(),
        seed: study.run.seed,
        complete: !study.interrupt.has_come(),
        param: name.clone(),
        is_duration,
        range,
        precision,
        trials: trials as u64,
        uniform_trials: ((range[1] - range[0]) / precision).round() as u64 + 1,
        widest_untried: search.widest_untried(),
        window,
        probes: search.probes,
    };
    study.finish("hunt", &hunt, render::study::hunt(&hunt), exit)
}
