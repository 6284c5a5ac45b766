//! Runs a scenario at each point of a grid of params, and finds the knee of each curve.

use anyhow::Result;
use flakeline_faults::draw::Key;
use flakeline_reports::gate::Limit;
use flakeline_reports::report::VERSION;
use flakeline_reports::study::{Curve, Knee, Point, Sweep};
use flakeline_reports::text::one_line;
use flakeline_scenarios::document::Variant;
use flakeline_scenarios::units;

use super::params::{Request, Values};
use crate::controller::{Recording, RunResult, Seeds};
use crate::exit::{bad_input, log};

const MOST_POINTS: usize = 1000;
const USUAL_LIMIT: f64 = 0.01;

#[derive(Clone, Copy)]
pub struct Options {
    /// The rate that marks the knee, if not the gate's.
    pub max_failure_rate: Option<f64>,
    pub repeat: u64,
    pub keep_saturated: bool,
}

/// A row for each value of the second param, with a point for each value of the first.
pub struct Grid<'a>(Vec<Vec<Values<'a>>>);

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

impl<'a> Grid<'a> {
    /// `params` has each name with its list of values.
    pub fn new(params: &'a [(String, String)]) -> Result<Self> {
        let axis = |param: &'a (String, String)| -> Result<Values<'a>> {
            Ok(values(param)?.into_iter().map(|value| (param.0.as_str(), value)).collect())
        };
        let (firsts, seconds) = match params {
            [first] => (axis(first)?, vec![None]),
            [first, second] if first.0 != second.0 => {
                (axis(first)?, axis(second)?.into_iter().map(Some).collect())
            }
            _ => return Err(bad_input("a sweep takes one param, or two different ones")),
        };
        if firsts.len() * seconds.len() > MOST_POINTS {
            return Err(bad_input(format!("a sweep has at most {MOST_POINTS} points")));
        }
        let row = |second| firsts.iter().map(|&first| [first].into_iter().chain(second).collect()).collect();
        Ok(Self(seconds.into_iter().map(row).collect()))
    }

    /// Gives a result for each point, row by row. `trial` is told how many ran before, and ends the sweep by giving
    /// nothing.
    async fn measure<T>(
        &self,
        seed: u64,
        mut trial: impl AsyncFnMut(usize, &Values<'a>) -> Result<Option<T>>,
    ) -> Result<Vec<Option<T>>> {
        let points = self.0.concat();
        // Whatever drifts while the sweep runs, such as the machine's temperature, then cannot look like a knee.
        let mut order: Vec<usize> = (0..points.len()).collect();
        order.sort_by_key(|&point| Key::new(seed).at(point as u64));
        let mut results: Vec<_> = points.iter().map(|_| None).collect();
        for (done, point) in order.into_iter().enumerate() {
            let Some(result) = trial(done, &points[point]).await? else { break };
            results[point] = Some(result);
        }
        Ok(results)
    }

    /// One for each variant and row.
    fn curves(
        &self,
        variants: &[Variant],
        results: &[Option<RunResult>],
        limit: f64,
        keep_saturated: bool,
    ) -> Vec<Curve> {
        let mut curves = Vec::new();
        for (position, variant) in variants.iter().enumerate() {
            for (row, results) in self.0.iter().zip(results.chunks(self.0[0].len())) {
                let point = |(values, result): (&Values<'_>, &RunResult)| {
                    let (report, tally) =
                        (&result.report.variants[position], &result.tally.variants[position]);
                    Point::new(values[0].1.to_owned(), report, tally, keep_saturated)
                };
                let ran =
                    row.iter().zip(results).filter_map(|(values, result)| Some((values, result.as_ref()?)));
                let points: Vec<_> = ran.map(point).collect();
                let tallies = results.iter().flatten().map(|result| &result.tally.variants[position]);
                curves.push(Curve {
                    variant: variant.name.clone(),
                    second: row[0].get(1).map(|&(_, value)| value.to_owned()),
                    knee: Knee::of(&points.iter().zip(tallies).collect::<Vec<_>>(), limit),
                    points,
                });
            }
        }
        curves
    }
}

pub async fn sweep(request: &Request, grid: &Grid<'_>, options: Options) -> Result<Sweep> {
    let points = grid.0.concat();
    let runner = request.prepare(&points).await?;
    let seeds = Seeds { first: request.seed, count: options.repeat, shard: None };
    let trial = async |done: usize, values: &Values<'_>| {
        let written: Vec<_> = values.iter().map(|(name, value)| format!("{name}={value}")).collect();
        log(format_args!("Point {} of {}: {}", done + 1, points.len(), one_line(&written.join(" "), 100)));
        runner
            .run(request.at(values)?, seeds, Recording { shows_progress: true, ..Recording::default() })
            .await
    };
    let results = grid.measure(request.seed, trial).await?;
    let scenario = request.at(&points[0])?;
    let gated = scenario.variants[0]
        .plan
        .gate
        .limits
        .iter()
        .find_map(|limit| if let Limit::Rate { max, class: None } = limit { Some(*max) } else { None });
    let max_failure_rate = options.max_failure_rate.or(gated).unwrap_or(USUAL_LIMIT);
    Ok(Sweep {
        version: VERSION,
        curves: grid.curves(&scenario.variants, &results, max_failure_rate, options.keep_saturated),
        scenario: scenario.name,
        seed: request.seed,
        complete: !runner.interrupt.has_come(),
        params: points[0].iter().map(|&(name, _)| name.to_owned()).collect(),
        max_failure_rate,
    })
}
