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

#[cfg(test)]
mod tests {

    use std::cell::RefCell;

    use super::*;
    use crate::studies::testing::at_once;

    /// Hunts in 0..100 at a precision of 1, and gives the values tried too. `hits` gets a trial's value and number.
    fn hunt(
        trials: usize,
        interrupt: &Interrupt,
        hits: impl Fn(f64, usize) -> bool,
    ) -> (Option<RaceWindow>, Vec<f64>) {
        let tried = RefCell::new(Vec::new());
        let trial = async |value: f64, number: usize| {
            assert_eq!(number, tried.borrow().len(), "two trials would have the same seed");
            tried.borrow_mut().push(value);
            let hits = hits(value, number).into();
            Ok((!interrupt.has_come()).then_some(Probe { value, operations: 2, hits, connections: 1 }))
        };
        let mut search = Search { range: [0.0, 100.0], precision: 1.0, probes: Vec::new() };
        let (window, count) =
            at_once(drive(&mut search, Budget { trials, parallel: 3 }, interrupt, trial, |_| {}));
        assert!(interrupt.has_come() || count == tried.borrow().len());
        (window, tried.into_inner())
    }

    #[test]
    fn a_window_is_bracketed_and_confirmed_by_fresh_trials_at_its_centre() {
        let (window, tried) = hunt(96, &Interrupt::default(), |value, _| (30.0..40.0).contains(&value));
        let RaceWindow { from, to, outer, centre, confirmed, hits, operations, .. } = window.unwrap();
        assert!([29.0, outer[0], 30.0, from, 31.0, 39.0, to, 40.0, outer[1], 41.0].is_sorted(), "{tried:?}");
        assert!((34.5..=35.5).contains(&centre) && tried.ends_with(&[centre; 4]), "{tried:?}");
        assert_eq!((confirmed, hits, operations), (true, 4, 8));
    }

    #[test]
    fn a_hit_that_does_not_repeat_is_not_confirmed() {
        let window = hunt(96, &Interrupt::default(), |_, number| number == 2).0.unwrap();
        assert_eq!((window.centre, window.confirmed, window.hits), (50.0, false, 0));
    }

    #[test]
    fn with_no_hit_the_budget_is_spread_evenly_and_kept() {
        let (window, mut tried) = hunt(9, &Interrupt::default(), |_, _| false);
        tried.sort_by(f64::total_cmp);
        assert!(window.is_none());
        assert_eq!(tried, [0.0, 12.5, 25.0, 37.5, 50.0, 62.5, 75.0, 87.5, 100.0]);
    }

    #[test]
    fn an_interrupt_ends_the_search() {
        let interrupt = Interrupt::default();
        let (window, tried) = hunt(96, &interrupt, |_, number| {
            assert!(number < 10, "the search goes on");
            if number == 2 {
                interrupt.raise();
            }
            false
        });
        assert!(window.is_none());
        assert_eq!(tried, [0.0, 100.0, 50.0]);
    }
}
