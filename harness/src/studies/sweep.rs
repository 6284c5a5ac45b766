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

#[cfg(test)]
mod tests {

    use flakeline_reports::history::{Event, Header};
    use flakeline_reports::judge::judge;
    use flakeline_reports::tally::Tally;
    use serde_json::json;

    use super::*;
    use crate::studies::testing::{at_once, variant};

    fn params(written: &[&str]) -> Vec<(String, String)> {
        written
            .iter()
            .filter_map(|param| param.split_once('='))
            .map(|(name, list)| (name.to_owned(), list.to_owned()))
            .collect()
    }

    /// A run of 1,000 operations.
    fn result(variant: &Variant, failures: u64, machine_busy: f64) -> RunResult {
        let header: Header = serde_json::from_value(json!({
        "version": 1, "flakeline": "", "scenario": "", "about": "", "seed": 1, "repeat": 1, "mode": "sandbox",
        "mode_reason": "", "command": "", "directory": "", "started": "",
        "variants": [{"name": "v", "hosts": 1, "operations": 1000, "gate": variant.plan.gate(), "faults": [], "scenario": {}}],
    })).unwrap();
        let operation = |op: u64| {
            let class = (op < failures).then_some("reset");
            json!({"event": "operation", "variant": "v", "op": op, "host": "h", "ok": class.is_none(), "class": class, "connections": 1})
        };
        let start = json!({"event": "start", "variant": "v", "seed": 1, "ready_ms": 0});
        let end = json!({"event": "end", "finished": true, "elapsed_ms": 1000, "usage": {"machine_busy": machine_busy}});
        let mut tally = Tally::new(header);
        for event in [start].into_iter().chain((0..1000).map(operation)).chain([end]) {
            tally.add(&Event::parse(event.to_string().as_bytes()).unwrap()).unwrap();
        }
        RunResult { report: judge(&tally), tally, was_interrupted: false }
    }

    #[test]
    fn numbers_rise_and_other_values_stay_as_typed() {
        assert_eq!(
            Grid::new(&params(&["n=10, 9", "wait=5s,1s"])).unwrap().0,
            [
                [[("n", "9"), ("wait", "5s")], [("n", "10"), ("wait", "5s")]],
                [[("n", "9"), ("wait", "1s")], [("n", "10"), ("wait", "1s")]]
            ]
        );
    }

    #[test]
    fn a_bad_grid_is_refused() {
        let many = format!("b={}", (0..501).map(|value| value.to_string()).collect::<Vec<_>>().join(","));
        for (written, said) in [
            (&["a=1,,2"][..], "an empty or a repeated value"),
            (&["a=1", "b=1,2,1"], "an empty or a repeated value"),
            (&["a=1", "a=2"], "two different ones"),
            (&["a=1", "b=1", "c=1"], "two different ones"),
            (&["a=1,2", &many], "at most 1000 points"),
        ] {
            assert!(
                Grid::new(&params(written)).is_err_and(|error| error.to_string().contains(said)),
                "{written:?}"
            );
        }
    }

    #[test]
    fn points_run_in_the_seeds_order_and_keep_their_places_when_the_sweep_is_stopped() {
        let params = params(&["n=1,2,3,4,5,6,7,8"]);
        let grid = Grid::new(&params).unwrap();
        let turns =
            |seed, most| at_once(grid.measure(seed, async |done, _| Ok((done < most).then_some(done))));
        let whole = turns(1, 8);
        assert!(!whole.is_sorted() && !whole.contains(&None) && whole != turns(2, 8), "{whole:?}");
        assert_eq!(turns(1, 3), whole.iter().map(|turn| turn.filter(|&turn| turn < 3)).collect::<Vec<_>>());
    }

    #[test]
    fn each_row_has_its_own_knee_among_the_points_that_ran_and_were_not_saturated() {
        let (params, variants) = (
            params(&["n=1,2,3,4", "room=1,3"]),
            [variant("client.stack = 'hyper'\ngate.unit = 'operation'")],
        );
        let grid = Grid::new(&params).unwrap();
        let mut results = at_once(grid.measure(1, async |_, values| {
            let (n, room) = (values[0].1, values[1].1);
            Ok(Some(result(&variants[0], if n > room { 200 } else { 0 }, if n == "2" { 1.0 } else { 0.1 })))
        }));
        results[4] = None;
        let knees = |keep_saturated| {
            let curves = grid.curves(&variants, &results, 0.05, keep_saturated);
            json!(
                curves
                    .iter()
                    .map(|curve| (
                        &curve.second,
                        curve.points.len(),
                        &curve.knee.last_safe,
                        &curve.knee.first_bad
                    ))
                    .collect::<Vec<_>>()
            )
        };
        assert_eq!(knees(true), json!([["1", 4, "1", "2"], ["3", 3, "3", "4"]]));
        assert_eq!(knees(false), json!([["1", 4, "1", "3"], ["3", 3, "3", "4"]]));
    }
}
