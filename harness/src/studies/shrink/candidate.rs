//! A candidate reproducer: one host, some operations, and the faults that fire in each.

use std::collections::BTreeMap;

use flakeline_reports::history::Operation;
use flakeline_scenarios::document::Variant;
use flakeline_scenarios::plan::TRIGGER_KEYS;
use flakeline_scenarios::plan::load::Pacing;
use serde_json::{Value, json};

/// The keys of a rule that say what an opportunity is, and so keep their meaning beside pins.
const KEPT_KEYS: [&str; 3] = ["family", "address", "action"];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Firing {
    rule: String,
    /// Unset on the operation's own host.
    backend: Option<String>,
    /// Which of the rule's opportunities there it took in its operation.
    opportunity: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Candidate {
    /// Each operation's firings.
    pub rounds: Vec<Vec<Firing>>,
    /// Before the last operation. It becomes the gap between all.
    pub pause_ms: f64,
}

impl Candidate {
    pub fn of(operations: &[Operation<'_>], pause_ms: f64) -> Self {
        let firings = |operation: &Operation<'_>| {
            let own = operation.draws.iter().map(|(rule, nth)| (rule, None, nth));
            let behind =
                operation.backend_draws.iter().map(|(rule, host, nth)| (rule, Some(host.clone()), nth));
            own.chain(behind)
                .map(|(rule, backend, &opportunity)| Firing { rule: rule.clone(), backend, opportunity })
                .collect()
        };
        Self { rounds: operations.iter().map(firings).collect(), pause_ms }
    }

    /// Each firing's round, and its place there.
    pub fn firings(&self) -> Vec<(usize, usize)> {
        self.rounds
            .iter()
            .enumerate()
            .flat_map(|(round, draws)| (0..draws.len()).map(move |place| (round, place)))
            .collect()
    }

    /// With only these of the earlier rounds.
    pub fn with_rounds(&self, earlier: &[usize]) -> Self {
        Self {
            rounds: earlier
                .iter()
                .map(|&round| &self.rounds[round])
                .chain(self.rounds.last())
                .cloned()
                .collect(),
            ..*self
        }
    }

    pub fn with_firings(&self, kept: &[(usize, usize)]) -> Self {
        let round = |(round, draws): (usize, &Vec<Firing>)| {
            kept.iter().filter(|firing| firing.0 == round).map(|firing| draws[firing.1].clone()).collect()
        };
        Self { rounds: self.rounds.iter().enumerate().map(round).collect(), ..*self }
    }

    /// The last operation alone. It then opens the connection that it had inherited, so the faults that met its
    /// first look-up or connection must meet its second.
    pub fn reconnecting(&self, variant: &Variant) -> Self {
        let shift = |firing: &Firing| {
            let is_per_connection = variant
                .plan
                .rules
                .iter()
                .find(|rule| rule.name == firing.rule)
                .is_some_and(|rule| rule.fault.properties().point.is_per_connection());
            Firing { opportunity: firing.opportunity + u64::from(is_per_connection), ..firing.clone() }
        };
        Self {
            rounds: self.rounds.last().map(|draws| draws.iter().map(shift).collect()).into_iter().collect(),
            ..*self
        }
    }

    /// An ordinary scenario, which fails until every operation succeeds.
    pub fn scenario(&self, original: &Variant, host: &str) -> Value {
        let (plan, mut scenario) = (&original.plan, original.resolved.clone());
        let list = |value: &Value| {
            value
                .as_array()
                .cloned()
                .unwrap_or_else(|| Vec::from_iter(value.is_object().then(|| value.clone())))
        };
        let groups =
            list(&scenario["hosts"]).into_iter().zip(&plan.groups).filter_map(|(mut written, group)| {
                if group.is_target {
                    group.names.iter().find(|name| *name == host)?;
                    (written["name"], written["count"]) = (host.into(), 1.into());
                }
                Some(written)
            });
        scenario["hosts"] = groups.collect();

        let mut rules = Vec::new();
        for (mut written, rule) in list(&scenario["faults"]).into_iter().zip(&plan.rules) {
            written.as_object_mut().into_iter().for_each(|keys| {
                keys.retain(|key, _| {
                    !TRIGGER_KEYS.contains(&key.as_str()) || KEPT_KEYS.contains(&key.as_str())
                })
            });
            let mut pins: BTreeMap<Option<&String>, Vec<Value>> = BTreeMap::new();
            for (op, firings) in self.rounds.iter().enumerate() {
                for firing in firings.iter().filter(|firing| firing.rule == rule.name) {
                    pins.entry(firing.backend.as_ref()).or_default().push(json!([op, firing.opportunity]));
                }
            }
            // Pins count one host's opportunities, so each back end takes a rule of its own.
            for (position, (backend, pins)) in pins.into_iter().enumerate() {
                let written = rules.push_mut(written.clone());
                if let Some(backend) = backend {
                    written["hosts"] = backend.as_str().into();
                }
                if position > 0 {
                    written["name"] = format!("{}-{}", rule.name, position + 1).into();
                }
                written["pinned"] = pins.into();
            }
        }
        scenario["faults"] = rules.into();

        let mut load = json!({});
        if plan.load.operations.is_some() {
            load["operations"] = self.rounds.len().into();
        }
        if plan.load.align.is_some() || plan.client.is_batch() {
            ["gap", "align"]
                .into_iter()
                .filter_map(|key| Some((key, scenario["load"].get(key)?)))
                .for_each(|(key, value)| load[key] = value.clone());
        } else if self.rounds.len() > 1
            && (self.pause_ms >= 1.0 || !matches!(plan.load.pacing, Pacing::Gap(_)))
        {
            load["gap"] = format!("{:.0}ms", self.pause_ms).into();
        }
        scenario["load"] = load;
        scenario["gate"] = json!({"max_failures": 0});
        scenario
    }
}
