//! The statistics against values that SciPy computed. `meta` in the file gives the conventions.

use flakeline_reports::stats::quantile::{binomial_cdf, ranks};
use flakeline_reports::stats::rate::{Cluster, clopper_pearson, clustered};
use flakeline_reports::stats::sequential::Sequential;
use flakeline_reports::stats::{capacity, compare, importance};
use serde_json::{Value, json};

struct Inputs(Value);

impl Inputs {
    fn float(&self, key: &str) -> f64 {
        self.0[key].as_f64().unwrap_or_else(|| panic!("no {key} in {}", self.0))
    }

    fn int(&self, key: &str) -> u64 {
        self.float(key) as u64
    }

    fn each(&self, key: &str) -> impl Iterator<Item = &Value> {
        self.0[key].as_array().unwrap().iter()
    }
}

fn agrees(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Array(found), Value::Array(expected)) => {
            found.len() == expected.len()
                && found.iter().zip(expected).all(|(found, expected)| agrees(found, expected))
        }
        (Value::Number(found), Value::Number(expected)) if expected.is_f64() => {
            let (found, expected) = (found.as_f64().unwrap(), expected.as_f64().unwrap());
            (found - expected).abs() <= 1e-6 * expected.abs()
                || (expected.abs() < 1e-15 && (found - expected).abs() <= 1e-15)
        }
        _ => found == expected,
    }
}

/// Compares every output of every case in `section`.
fn check(section: &str, compute: impl Fn(&Inputs) -> Value) {
    let reference: Value = serde_json::from_str(include_str!("reference.json")).unwrap();
    let cases = reference[section].as_array().unwrap();
    assert!(cases.len() >= 10);
    for case in cases {
        let found = compute(&Inputs(case["inputs"].clone()));
        for (key, expected) in case["outputs"].as_object().unwrap() {
            assert!(
                agrees(&found[key], expected),
                "{key} is {}, not {expected}, for {}",
                found[key],
                case["inputs"]
            );
        }
    }
}

#[test]
fn one_rate() {
    for section in ["clopper_pearson", "clopper_pearson_fractional"] {
        check(section, |given| {
            let interval = clopper_pearson(given.float("k"), given.float("n"), given.float("tail"));
            json!({"lower": interval.lower, "upper": interval.upper})
        });
    }
}

#[test]
fn clustered_rate() {
    check("clustered", |given| {
        let groups = given.each("groups").map(|group| Inputs(group.clone()));
        let clusters: Vec<_> = groups
            .flat_map(|group| {
                vec![
                    Cluster { failures: group.int("failures"), operations: group.int("operations") };
                    group.int("clusters") as usize
                ]
            })
            .collect();
        let found = clustered(&clusters, given.float("tail")).unwrap();
        let sum = |field: fn(&Cluster) -> u64| clusters.iter().map(field).sum::<u64>() as f64;
        json!({
            "rate": sum(|cluster| cluster.failures) / sum(|cluster| cluster.operations),
            "d": found.design_effect, "d_upper": found.upper_design_effect,
            "lower": found.interval.lower, "upper": found.interval.upper,
            "affected": found.affected, "affected_upper": found.affected_upper,
        })
    });
}

#[test]
fn sequential_state() {
    check("gate_state", |given| {
        let test = Sequential::new(given.float("p0"), given.float("alpha"));
        let [log_pass, log_fail] = test.evidence(given.float("k"), given.float("n"));
        let verdict = test
            .judge(given.int("k"), given.int("n"))
            .map_or("continue".to_owned(), |verdict| verdict.to_string());
        json!({"log_pass": log_pass, "log_fail": log_fail, "verdict": verdict})
    });
}

#[test]
fn sequential_run() {
    check("gate_sequence", |given| {
        let mut test = Sequential::new(given.float("p0"), given.float("alpha"));
        let failures: Vec<u64> = given.each("failures_at").map(|at| at.as_u64().unwrap()).collect();
        (1..=given.int("budget")).for_each(|trial| test.add(failures.binary_search(&trial).is_ok()));
        let verdict = test.verdict.map_or("inconclusive".to_owned(), |verdict| verdict.to_string());
        json!({"verdict": verdict, "k": test.failures, "n": test.trials})
    });
}

#[test]
fn quantile_ranks() {
    check("quantile_ranks", |given| {
        let (n, quantile) = (given.int("n"), given.float("quantile"));
        let (lower, upper) = ranks(n, quantile, given.float("tail"));
        let below = |rank: u64| rank.checked_sub(1).map_or(0.0, |k| binomial_cdf(k, n, quantile));

        let mut latencies = flakeline_reports::tally::Latencies::default();
        (0..n.min(1_000_000)).for_each(|op| latencies.add(op >= given.int("timeouts"), 1.0));
        let limits = latencies.limits(quantile, given.float("tail"));
        json!({
            "lower_rank": lower, "upper_rank": upper, "coverage": below(upper) - below(lower),
            "lower_is_timeout": limits.lower.is_infinite(), "upper_unbounded": limits.upper.is_infinite(),
        })
    });
}

/// The file writes infinity as a string.
fn number(value: f64) -> Value {
    if value.is_infinite() { json!("inf") } else { json!(value) }
}

#[test]
fn comparisons() {
    check("unpaired", |given| {
        let (candidate, base) =
            ((given.float("k1"), given.float("n1")), (given.float("k0"), given.float("n0")));
        let ratio = compare::ratio_interval(candidate, base, given.float("tail"));
        json!({"p_value": compare::unpaired_p_value(candidate, base), "ratio_lower": number(ratio.lower), "ratio_upper": number(ratio.upper)})
    });
    check("mcnemar", |given| json!({"p_value": compare::paired_p_value(given.int("b"), given.int("c"))}));
    check(
        "holm",
        |given| json!({"adjusted": compare::holm(&given.each("p_values").map(|p| p.as_f64().unwrap()).collect::<Vec<_>>())}),
    );
}

#[test]
fn boosted_faults() {
    check("importance", |given| {
        let mut weighted = importance::Weighted::default();
        for group in given.each("groups").map(|group| Inputs(group.clone())) {
            let weight = importance::log_weight(
                group.int("opportunities"),
                group.int("faults"),
                given.float("p"),
                given.float("q"),
            )
            .exp();
            (0..group.int("count")).for_each(|_| weighted.add(weight, group.0["failed"] == true));
        }
        let found = weighted.estimate();
        let limit = |sign: f64| {
            (found.rate > 0.0).then(|| (found.rate + sign * 1.96 * found.standard_error).clamp(0.0, 1.0))
        };
        assert!(
            found.interval.is_none_or(
                |interval| [Some(interval.lower), Some(interval.upper)] == [limit(-1.0), limit(1.0)]
            )
        );
        json!({
            "estimate": found.rate, "se": found.standard_error, "lower": limit(-1.0), "upper": limit(1.0),
            "ess": found.effective_failures, "mean_weight": found.mean_weight, "mean_weight_se": found.mean_weight_error,
            "diagnostics_ok": found.interval.is_some(),
        })
    });
}

#[test]
fn fleet_sizes() {
    let interval = |given: &Inputs| clopper_pearson(given.float("k"), given.float("n"), given.float("tail"));
    check("run_risk", |given| {
        let risk = |rate| capacity::risk(rate, given.int("hosts"), given.int("tasks"));
        json!({"estimate": risk(given.float("k") / given.float("n")), "lower": risk(interval(given).lower), "upper": risk(interval(given).upper)})
    });
    check(
        "largest_fleet",
        |given| json!({"hosts": capacity::largest_fleet(interval(given).upper, given.int("tasks"), given.float("target"))}),
    );
    check("knee", |given| {
        let failures: Vec<f64> = given.each("failures").map(|k| k.as_f64().unwrap()).collect();
        let at = |load: usize, tail| clopper_pearson(failures[load], given.float("n"), tail);
        let (safe, bad) = capacity::knee(failures.len(), given.float("p0"), given.float("alpha"), at);
        json!({"last_safe_index": safe, "first_bad_index": bad})
    });
}
