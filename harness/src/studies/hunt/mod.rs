//! Searches the range of one param for a window in which a client fails, and confirms it with fresh trials.

mod search;

use anyhow::Result;
use flakeline_reports::gate::Count;
use flakeline_reports::report::VERSION;
use flakeline_reports::stats::REPORT_TAIL;
use flakeline_reports::stats::rate::clopper_pearson;
use flakeline_reports::study::{Hunt, Probe, RaceWindow};
use futures_util::future::join_all;

use self::search::Search;
use super::params::Request;
use crate::controller::{Interrupt, Recording, Seeds};
use crate::exit::{bad_input, log};

const CONFIRMATIONS: usize = 4;

pub struct Param<'a> {
    pub name: &'a str,
    /// If so, values are in seconds.
    pub is_duration: bool,
    pub range: [f64; 2],
    pub precision: f64,
}

#[derive(Clone, Copy)]
pub struct Budget {
    /// For the search. The confirmations come on top.
    pub trials: usize,
    pub parallel: usize,
}

pub async fn hunt(request: &Request, param: &Param<'_>, budget: Budget) -> Result<Hunt> {
    let &Param { name, is_duration, range, precision } = param;
    let written = |value: f64| if is_duration { format!("{:.0}us", value * 1e6) } else { value.to_string() };
    let ends = range.map(written);
    let runner = request.prepare(&ends.each_ref().map(|end| vec![(name, end.as_str())])).await?;
    let trial = async |value: f64, number: usize| {
        let mut scenario = request.at(&[(name, &written(value))])?;
        scenario.variants.truncate(1);
        let seeds = Seeds::one(request.seed + number as u64);
        let Some(result) = runner.run(scenario, seeds, Recording::default()).await? else { return Ok(None) };
        let (tally, report) = (&result.tally.variants[0], &result.report.variants[0]);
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
    let progress = |probes: &[Probe]| {
        let hits = probes.iter().filter(|probe| probe.hits > 0).count();
        log(format_args!("{} trials, {hits} with a hit", probes.len()));
    };
    let mut search = Search { range, precision, probes: Vec::new() };
    let (window, trials) = drive(&mut search, budget, &runner.interrupt, trial, progress).await?;
    Ok(Hunt {
        version: VERSION,
        scenario: request.at(&[(name, &ends[0])])?.name,
        seed: request.seed,
        complete: !runner.interrupt.has_come(),
        param: name.to_owned(),
        is_duration,
        range,
        precision,
        trials: trials as u64,
        uniform_trials: ((range[1] - range[0]) / precision).round() as u64 + 1,
        widest_untried: search.widest_untried(),
        window,
        probes: search.probes,
    })
}

/// Gives the window and the number of trials. `trial` gets a value and a number that no other trial has, and gives
/// nothing if it was interrupted.
async fn drive(
    search: &mut Search,
    budget: Budget,
    interrupt: &Interrupt,
    trial: impl AsyncFn(f64, usize) -> Result<Option<Probe>>,
    progress: impl Fn(&[Probe]),
) -> Result<(Option<RaceWindow>, usize)> {
    let side_by_side = async |values: &[f64], done: usize| -> Result<Vec<Probe>> {
        let (mut probes, mut numbers) = (Vec::new(), done..);
        for values in values.chunks(budget.parallel) {
            for probe in
                join_all(values.iter().zip(&mut numbers).map(|(&value, number)| trial(value, number))).await
            {
                probes.extend(probe?);
            }
        }
        Ok(probes)
    };
    while let values @ [_, ..] =
        &search.next(budget.trials.saturating_sub(search.probes.len()).min(budget.parallel))[..]
        && !interrupt.has_come()
    {
        side_by_side(values, search.probes.len()).await?.into_iter().for_each(|probe| search.add(probe));
        progress(&search.probes);
    }
    let trials = search.probes.len();
    let Some((first, last)) = search.window() else { return Ok((None, trials)) };
    let value = |at: usize| search.probes[at.min(search.probes.len() - 1)].value;
    let centre = value(first).midpoint(value(last));
    let fresh = side_by_side(&[centre; CONFIRMATIONS], trials).await?;
    let (hits, operations): (u64, u64) =
        (fresh.iter().map(|probe| probe.hits).sum(), fresh.iter().map(|probe| probe.operations).sum());
    let interval = clopper_pearson(hits as f64, operations as f64, REPORT_TAIL);
    let outer = [value(first.saturating_sub(1)), value(last + 1)];
    let window = RaceWindow {
        from: value(first),
        to: value(last),
        outer,
        centre,
        confirmed: hits > 0,
        hits,
        operations,
        hit_rate: [interval.lower, interval.upper],
    };
    Ok((Some(window), trials + fresh.len()))
}
