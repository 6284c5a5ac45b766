//! A candidate against its baseline: did it get worse?

use std::cmp::Ordering;
use std::collections::BTreeSet;

use serde::Serialize;

use crate::class::Class;
use crate::gate::{Unit, Verdict};
use crate::judge::{broken_client, rate};
use crate::report::VariantReport;
use crate::stats::ALPHA;
use crate::stats::compare::{Sample, holm, paired_p_value, ratio_interval, unpaired_p_value};
use crate::tally::{OpSet, VariantTally};
use crate::text::{counted, percent, significant};

#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub tally: &'a VariantTally,
    pub report: &'a VariantReport,
}

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// A pass shows that the candidate fails at most this many times as often.
    pub margin: f64,
    /// Or that it fails at most this often, which is the only way to pass when failures are too few for a ratio.
    pub floor: Option<f64>,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { margin: 2.0, floor: None }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub version: u32,
    pub verdict: Verdict,
    pub margin: f64,
    pub floor: Option<f64>,
    pub rows: Vec<Row>,
}

/// One rate of one pair of variants.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub base: String,
    pub candidate: String,
    /// Unset for all failures.
    pub class: Option<String>,
    pub base_failures: u64,
    pub base_operations: u64,
    pub candidate_failures: u64,
    pub candidate_operations: u64,
    /// The candidate's rate over the base's, with one-sided 95% limits. Unset values are unbounded.
    pub ratio: Option<f64>,
    pub ratio_lower: f64,
    pub ratio_upper: Option<f64>,
    pub paired: bool,
    pub method: String,
    pub p_value: f64,
    pub adjusted_p_value: f64,
    pub verdict: Verdict,
    /// The result in a few words.
    pub reading: &'static str,
    pub detail: String,
}

impl Row {
    pub fn title(&self) -> String {
        let names = if self.base == self.candidate {
            self.base.clone()
        } else {
            format!("{} against {}", self.candidate, self.base)
        };
        format!(
            "{names}, {}",
            self.class.as_ref().map_or("all failures".to_owned(), |class| format!("class {class}"))
        )
    }
}

/// Each pair is a base and a candidate. It tests all failures, and each class that either side's gate names.
pub fn compare(pairs: &[(Side<'_>, Side<'_>)], bounds: Bounds) -> Comparison {
    let mut tested = Vec::new();
    for &(base, candidate) in pairs {
        let limits = [base, candidate].into_iter().flat_map(|side| &side.tally.header.gate.limits);
        let classes = limits.map(|limit| limit.class().map(Class::name));
        let classes: BTreeSet<_> = classes.chain([None]).collect();
        tested.extend(
            classes.into_iter().map(|class| (base, candidate, measure(base.tally, candidate.tally, class))),
        );
    }
    let adjusted = holm(&tested.iter().map(|(.., row)| row.p_value).collect::<Vec<_>>());
    let decided = tested.into_iter().zip(adjusted).map(|((base, candidate, row), adjusted_p_value)| {
        let row = Row { adjusted_p_value, ..row };
        let (verdict, reading, detail) = decide(&row, base, candidate, bounds);
        Row { verdict, reading, detail, ..row }
    });
    let rows: Vec<Row> = decided.collect();
    let verdict = rows.iter().map(|row| row.verdict).max().unwrap_or(Verdict::Inconclusive);
    Comparison { version: crate::report::VERSION, verdict, margin: bounds.margin, floor: bounds.floor, rows }
}

fn measure(base: &VariantTally, candidate: &VariantTally, class: Option<&str>) -> Row {
    let unit = base.header.gate.unit.max(candidate.header.gate.unit);
    // Clustering makes a sample worth less than its size.
    let effective = |side: &VariantTally| -> Sample {
        let total = side.total(class);
        let clustered = (unit != Unit::Operation)
            .then(|| crate::stats::rate::clustered(&side.clusters(unit, class), ALPHA))
            .flatten();
        let shrink = clustered.map_or(1.0, |found| found.upper_design_effect);
        (total.failures as f64 / shrink, total.operations.max(1) as f64 / shrink)
    };
    let samples = (effective(candidate), effective(base));
    let pairs = discordant(base, candidate, unit, class);
    let interval = ratio_interval(samples.0, samples.1, ALPHA);
    let (before, after) = (base.total(class), candidate.total(class));
    let finite = |ratio: f64| ratio.is_finite().then_some(ratio);
    Row {
        base: base.header.name.clone(),
        candidate: candidate.header.name.clone(),
        class: class.map(str::to_owned),
        base_failures: before.failures,
        base_operations: before.operations,
        candidate_failures: after.failures,
        candidate_operations: after.operations,
        ratio: finite(samples.0.0 / samples.0.1 / (samples.1.0 / samples.1.1)),
        ratio_lower: interval.lower,
        ratio_upper: finite(interval.upper),
        paired: pairs.is_some(),
        method: match pairs {
            Some((worse, better)) => {
                format!("paired: {} did worse and {better} better", counted(worse, unit.noun()))
            }
            None => "unpaired, as the seeds or the sizes differ".to_owned(),
        },
        p_value: pairs.map_or_else(
            || unpaired_p_value(samples.0, samples.1),
            |(worse, better)| paired_p_value(worse, better),
        ),
        adjusted_p_value: 1.0,
        verdict: Verdict::Inconclusive,
        reading: "",
        detail: String::new(),
    }
}

/// In how many units the candidate did worse, and better. Nothing unless both sides met the same draws.
fn discordant(
    base: &VariantTally,
    candidate: &VariantTally,
    unit: Unit,
    class: Option<&str>,
) -> Option<(u64, u64)> {
    let (mut worse, mut better, none) = (0, 0, OpSet::default());
    if base.runs.len() != candidate.runs.len() {
        return None;
    }
    for before in &base.runs {
        let after = candidate
            .runs
            .iter()
            .find(|run| (run.seed, run.operations) == (before.seed, before.operations))?;
        let hosts = before.hosts.iter().map(|(name, host)| {
            Some(after.hosts.get(name)?.cluster(class).failures.cmp(&host.cluster(class).failures))
        });
        let hosts: Vec<Ordering> = hosts.collect::<Option<_>>()?;
        let changes = match unit {
            Unit::Operation => {
                let (before, after) =
                    (before.failed(class).unwrap_or(&none), after.failed(class).unwrap_or(&none));
                (worse, better) = (worse + after.count_outside(before), better + before.count_outside(after));
                continue;
            }
            Unit::Host => hosts,
            Unit::Run => vec![after.cluster(class).failures.cmp(&before.cluster(class).failures)],
        };
        worse += changes.iter().filter(|change| change.is_gt()).count() as u64;
        better += changes.iter().filter(|change| change.is_lt()).count() as u64;
    }
    Some((worse, better))
}

fn decide(row: &Row, base: Side<'_>, candidate: Side<'_>, bounds: Bounds) -> (Verdict, &'static str, String) {
    let unit = base.tally.header.gate.unit.max(candidate.tally.header.gate.unit);
    let is_worse = row.adjusted_p_value <= ALPHA;
    // A candidate that has stopped working, where its base works, is the worst of regressions.
    let excused = broken_client(candidate.tally).filter(|_| is_worse);
    for (side, name, excused) in [(base, "base", None), (candidate, "candidate", excused)] {
        let flaw = match side.report.doubts.iter().find(|&doubt| Some(doubt) != excused.as_ref()) {
            Some(doubt) => doubt.clone(),
            None if side.report.rate.method == rate::WEIGHTED => "Its faults were boosted.".to_owned(),
            None if side.report.stopped_early => {
                "It stopped early, and a comparison needs sizes fixed beforehand.".to_owned()
            }
            None if unit != Unit::Operation && side.tally.clusters(unit, None).len() < 2 => {
                format!("Its faults make the {0} the unit, and it has one {0}; use --repeat.", unit.noun())
            }
            None => continue,
        };
        return (Verdict::Inconclusive, "cannot be judged", format!("The {name} cannot be judged. {flaw}"));
    }
    let margin = significant(bounds.margin, 3);
    let at_most = rate::estimate(candidate.tally, row.class.as_deref(), ALPHA).upper;
    match row.ratio_upper {
        _ if is_worse => (Verdict::Fail, "worse", "The candidate fails more often than the base.".to_owned()),
        Some(upper) if upper < 1.0 => {
            (Verdict::Pass, "better", "The candidate fails less often than the base.".to_owned())
        }
        Some(upper) if upper <= bounds.margin => (
            Verdict::Pass,
            "no worse",
            format!("The candidate is not shown to be worse, and fails at most {margin} times as often."),
        ),
        _ if bounds.floor.is_some_and(|floor| at_most <= floor) => (
            Verdict::Pass,
            "no worse",
            format!(
                "The candidate is not shown to be worse, and its rate of at most {} is under the floor.",
                percent(at_most)
            ),
        ),
        _ => {
            let advice = format!(
                "Run more operations or more faults, or accept any rate up to {} with --floor.",
                percent(at_most)
            );
            (
                Verdict::Inconclusive,
                "too few failures to tell",
                format!("There are too few failures to rule out {margin} times the base's rate. {advice}"),
            )
        }
    }
}
