//! `[gate]`.

use flakeline_faults::rule::{Hosts, Rule};
use flakeline_reports::class::Class;
use flakeline_reports::gate::{Count, Gate, Limit, Traffic, Unit};
use flakeline_reports::history::millis;

use super::client::Client;
use crate::diagnostic::{Origin, Result};
use crate::read::{self, Table};
use crate::tree::{Entry, Node};
use crate::units;

const KEYS: [&str; 7] = [
    "max_failure_rate",
    "max_class_rate",
    "max_class_failures",
    "max_latency",
    "max_recovery",
    "unit",
    "stop_early",
];
const TRAFFIC: [Traffic; 2] = [Traffic::Connections, Traffic::Lookups];

/// With the place of each limit.
pub(super) fn read(node: &Node, rules: &[Rule], client: &Client) -> Result<(Gate, Vec<Origin>)> {
    let table = Table::with_keys(
        node,
        "[gate]",
        &[&KEYS[..], &Count::ALL.map(Count::key), &TRAFFIC.map(Traffic::key)].concat(),
    )?;
    let stop_early = table.get("stop_early", read::boolean)?.unwrap_or(false);
    let built_in = Class::BUILT_IN;
    let classes: Vec<&str> = built_in
        .iter()
        .map(Class::name)
        .chain(client.classes.iter().map(|(name, _)| name.as_str()))
        .collect();
    let (mut limits, mut origins) = (Vec::new(), Vec::new());
    for Entry { key, node, origin } in table.entries {
        if let Some(of) = Count::ALL.into_iter().find(|count| count.key() == key) {
            limits.push(Limit::Count { max: read::count(0..=u64::MAX)(node)?, of });
        }
        if let Some(of) = TRAFFIC.into_iter().find(|traffic| traffic.key() == key) {
            limits.push(Limit::PerOperation { max: read::unit(units::number)(node)?, of });
        }
        match key.as_str() {
            "max_failure_rate" => limits.push(Limit::Rate { max: rate(node, stop_early)?, class: None }),
            "max_class_rate" => {
                for Entry { key, node, .. } in Table::with_keys(node, "`max_class_rate`", &classes)?.entries {
                    limits
                        .push(Limit::Rate { max: rate(node, stop_early)?, class: Some(key.as_str().into()) });
                }
            }
            "max_class_failures" => {
                for Entry { key, node, .. } in
                    Table::with_keys(node, "`max_class_failures`", &classes)?.entries
                {
                    limits.push(Limit::ClassCount {
                        max: read::count(0..=u64::MAX)(node)?,
                        class: key.as_str().into(),
                    });
                }
            }
            "max_latency" => {
                let quantiles = Table::open(node, "").map_err(|_| {
                    node.origin.problem("name the quantile").help("max_latency = { p99 = \"250ms\" }")
                })?;
                limits.extend(quantiles.entries.iter().map(latency).collect::<Result<Vec<_>>>()?);
            }
            "max_recovery"
                if rules.iter().all(|rule| {
                    rule.trigger
                        .window
                        .as_ref()
                        .is_none_or(|window| window.span.end == std::time::Duration::MAX)
                }) =>
            {
                return Err(origin
                    .problem("there is no fault window to recover from")
                    .help("give a fault between = \"10s..20s\""));
            }
            "max_recovery" => limits.push(Limit::Recovery { max_ms: millis(read::duration(node)?) }),
            _ => {}
        }
        origins.resize(limits.len(), node.origin.clone());
    }
    if stop_early && limits.is_empty() {
        return Err(table
            .origin_of("stop_early")
            .problem("`stop_early` needs a limit to decide")
            .help("add max_failure_rate = \"0.1%\""));
    }
    let units = [Unit::Operation, Unit::Host, Unit::Run].map(|unit| (unit.noun(), unit));
    let unit =
        table.get("unit", read::choice(&units))?.or(rules.iter().map(unit_of).max()).unwrap_or_default();
    Ok((Gate { limits, unit, stop_early }, origins))
}

fn rate(node: &Node, stop_early: bool) -> Result<f64> {
    match read::probability(node)? {
        0.0 => Err(node
            .origin
            .problem("no number of operations can prove a rate of zero")
            .help("use max_failures = 0, which is a plain count")),
        0.5.. if stop_early => Err(node.origin.problem("`stop_early` needs a rate below 50%")),
        rate => Ok(rate),
    }
}

fn latency(entry: &Entry) -> Result<Limit> {
    let percentile = entry.key.strip_prefix(['p', 'P']).and_then(|number| units::number(number).ok());
    let wrong = || {
        entry
            .origin
            .problem("expected a percentile between p0 and p100")
            .help("write p99, or \"p99.9\" in quotes")
    };
    let percentile = percentile
        .filter(|&percentile| percentile > 0.0 && percentile < 100.0 && entry.node.scalar().is_some())
        .ok_or_else(wrong)?;
    Ok(Limit::Latency { max_ms: millis(read::duration(&entry.node)?), quantile: percentile / 100.0 })
}

/// The largest thing whose operations the rule treats alike.
fn unit_of(rule: &Rule) -> Unit {
    let trigger = &rule.trigger;
    if trigger.window.is_some() || trigger.fleet_wide {
        Unit::Run
    } else if trigger.hosts != Hosts::All
        || trigger.burst.is_some()
        || trigger.follows.is_some()
        || trigger.booting.is_some()
        || trigger.watches_load()
        || rule.fault.properties().outlasts_operation
    {
        Unit::Host
    } else {
        Unit::Operation
    }
}
