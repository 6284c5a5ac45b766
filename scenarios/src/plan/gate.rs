//! `[gate]`.

use std::collections::BTreeMap;
use std::time::Duration;

use flakeline_faults::rule::{Hosts, Rule};
use flakeline_reports::class::Class;
use flakeline_reports::gate::{Count, Gate, Limit, Traffic, Unit};
use flakeline_reports::history::millis;
use serde_json::Map;

use super::client::Client;
use super::hosts::Group;
use crate::keys::form::{self, Form, Shape};
use crate::keys::{Keys, Slot};
use crate::syntax::diagnostic::{Origin, Result};
use crate::syntax::read::Table;
use crate::syntax::tree::{Entry, Node};
use crate::units;

/// A gate as the scenario states it.
#[derive(Clone, Debug, Default)]
pub struct Criteria {
    pub limits: Vec<Limit>,
    /// The rules choose it if it is unset.
    pub unit: Option<Unit>,
    pub stop_early: bool,
    pub origin: Origin,
    /// By the key in `[gate]`.
    limit_origins: BTreeMap<String, Origin>,
}

impl From<Gate> for Criteria {
    fn from(Gate { limits, unit, stop_early }: Gate) -> Self {
        Self { limits, unit: Some(unit), stop_early, ..Self::default() }
    }
}

pub(super) fn form<'a>(rules: &'a [Rule], client: &'a Client) -> Form<'a, Criteria> {
    form::table("gate", "[gate]", Criteria::default(), move |gate, keys| gate.keys(rules, client, keys))
}

/// Takes the greatest allowed value out of a limit.
type Max<T> = fn(&Limit) -> Option<T>;

macro_rules! max {
    ($variant:ident.$field:ident) => {
        |limit| if let Limit::$variant { $field, .. } = *limit { Some($field) } else { None }
    };
}

/// Each key that sets limits. Its form is handed only the limits that have this key.
fn limit_keys(client: &Client, stop_early: bool) -> Vec<(&'static str, &'static str, Form<'_, Vec<Limit>>)> {
    let count = || form::count(0..=u64::MAX);
    let mut keys = vec![
        (
            Limit::FAILURE_RATE,
            "Passes once the interval lies below this rate.",
            one(rate(stop_early), |max| Limit::Rate { max, class: None }, max!(Rate.max)),
        ),
        (
            Limit::CLASS_RATE,
            "The same for each class of failure.",
            by_class(
                "`max_class_rate`",
                client,
                rate(stop_early),
                |max, class| Limit::Rate { max, class: Some(class) },
                max!(Rate.max),
            ),
        ),
        (
            Limit::CLASS_FAILURES,
            "A plain count for each class of failure.",
            by_class(
                "`max_class_failures`",
                client,
                count(),
                |max, class| Limit::ClassCount { max, class },
                max!(ClassCount.max),
            ),
        ),
        (Limit::LATENCY, "By quantile, such as p99.", latencies()),
        (
            Limit::RECOVERY,
            "From the end of a fault window to the last failure.",
            one(milliseconds(), |max_ms| Limit::Recovery { max_ms }, max!(Recovery.max_ms)),
        ),
    ];
    for &of in Count::ALL {
        keys.push((of.key(), of.about(), one(count(), move |max| Limit::Count { max, of }, max!(Count.max))));
    }
    for &of in Traffic::ALL {
        keys.push((
            of.key(),
            of.about(),
            one(form::number(), move |max| Limit::PerOperation { max, of }, max!(PerOperation.max)),
        ));
    }
    keys
}

impl Criteria {
    pub fn of(limits: impl IntoIterator<Item = Limit>) -> Self {
        Self { limits: limits.into_iter().collect(), ..Self::default() }
    }

    pub fn origin_of(&self, limit: &Limit) -> &Origin {
        self.limit_origins.get(limit.name()).unwrap_or(&self.origin)
    }

    pub(super) fn for_rules(&self, rules: &[Rule], groups: &[Group]) -> Gate {
        // One fault on an agent can fail every later operation that measures it.
        let agents = groups.iter().filter(|group| group.is_agents() && !rules.is_empty());
        let of_agents = agents.map(|group| if group.is_target { Unit::Host } else { Unit::Run });
        let unit = self.unit.or(rules.iter().map(unit_of).chain(of_agents).max()).unwrap_or_default();
        Gate { limits: self.limits.clone(), unit, stop_early: self.stop_early }
    }

    /// Reports list the limits in the order written, so reading and writing both keep it.
    fn keys(&mut self, rules: &[Rule], client: &Client, keys: &mut Keys<'_>) {
        let units = form::choice([Unit::Operation, Unit::Host, Unit::Run].map(|unit| (unit.noun(), unit)));
        let about = "What counts as independent. The triggers choose it by default.";
        keys.key("unit", about, units, Slot::Optional(&mut self.unit));
        let about = "Stops as soon as a sequential test has decided.";
        keys.key("stop_early", about, form::flag(), Slot::Or(&mut self.stop_early, false));

        let stated = std::mem::take(&mut self.limits);
        let mut declared = limit_keys(client, self.stop_early);
        declared.sort_by_key(|(name, ..)| stated.iter().position(|limit| limit.name() == *name));
        for (name, about, form) in declared {
            let mut own = stated.iter().filter(|limit| limit.name() == name).cloned().collect();
            keys.key(name, about, form, Slot::Or(&mut own, Vec::new()));
            self.limits.append(&mut own);
        }
        keys.on_read(|table| {
            self.limits.sort_by_key(|limit| table.entries.iter().position(|entry| entry.key == limit.name()));
            self.origin = table.origin.clone();
            self.limit_origins =
                table.entries.iter().map(|entry| (entry.key.clone(), entry.node.origin.clone())).collect();
            self.check(rules, table)
        });
    }

    fn check(&self, rules: &[Rule], table: &Table<'_>) -> Result<()> {
        let mut windows = rules.iter().filter_map(|rule| rule.trigger.window.as_ref());
        if let Some(entry) = table.entry(Limit::RECOVERY)
            && windows.all(|window| window.span.end == Duration::MAX)
        {
            return Err(entry
                .origin
                .problem("there is no fault window to recover from")
                .help("give a fault between = \"10s..20s\""));
        }
        if self.stop_early && self.limits.is_empty() {
            return Err(table
                .origin_of("stop_early")
                .problem("`stop_early` needs a limit to decide")
                .help("add max_failure_rate = \"0.1%\""));
        }
        Ok(())
    }
}

fn one<'a, T: 'a>(form: Form<'a, T>, limit: impl Fn(T) -> Limit + 'a, max: Max<T>) -> Form<'a, Vec<Limit>> {
    form.convert(move |value| vec![limit(value)], move |limits| limits.first().and_then(max))
}

fn by_class<'a, T: 'a>(
    title: &'static str,
    client: &'a Client,
    form: Form<'a, T>,
    limit: fn(T, Class) -> Limit,
    max: Max<T>,
) -> Form<'a, Vec<Limit>> {
    let known = move |node: &Node| {
        let (built_in, own) = (Class::BUILT_IN, client.classes.iter().map(|(name, _)| name.as_str()));
        Table::with_keys(node, title, &built_in.iter().map(Class::name).chain(own).collect::<Vec<_>>())
            .map(drop)
    };
    form::map(title, form).guarded(known).convert(
        move |each| each.into_iter().map(|(class, value)| limit(value, class.into())).collect(),
        move |limits: &Vec<Limit>| {
            limits.iter().map(|limit| Some((limit.class()?.to_string(), max(limit)?))).collect()
        },
    )
}

fn rate<'a>(stop_early: bool) -> Form<'a, f64> {
    form::probability().checked(move |&rate, node| match rate {
        0.0 => Err(node
            .origin
            .problem("no number of operations can prove a rate of zero")
            .help("use max_failures = 0, which is a plain count")),
        0.5.. if stop_early => Err(node.origin.problem("`stop_early` needs a rate below 50%")),
        _ => Ok(()),
    })
}

fn milliseconds<'a>() -> Form<'a, f64> {
    form::duration().convert(millis, |ms| Some(Duration::from_micros((ms * 1000.0).round() as u64)))
}

fn latencies<'a>() -> Form<'a, Vec<Limit>> {
    let read = |node: &Node| {
        let quantiles = Table::open(node, "").map_err(|_| {
            node.origin.problem("name the quantile").help("max_latency = { p99 = \"250ms\" }")
        })?;
        quantiles.entries.iter().map(latency).collect()
    };
    let entry = |limit: &Limit| {
        let Limit::Latency { max_ms, quantile } = limit else { return None };
        Some((format!("p{}", units::rounded(quantile * 100.0)), milliseconds().write(max_ms)))
    };
    Form::new(Shape::Map(Box::new(Shape::Duration)), read, move |limits: &Vec<Limit>| {
        limits.iter().filter_map(entry).collect::<Map<_, _>>()
    })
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
    Ok(Limit::Latency { max_ms: milliseconds().read(&entry.node)?, quantile: percentile / 100.0 })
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
