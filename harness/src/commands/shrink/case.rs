//! A candidate reproducer: one host, some operations, and the faults that fire in each.

use flakeline_faults::fault::{Fault, Stage};
use flakeline_reports::history::Operation;
use flakeline_scenarios::document::Variant;
use flakeline_scenarios::plan::TRIGGER_KEYS;
use flakeline_scenarios::plan::load::Pacing;
use serde_json::{Value, json};

/// The keys of a rule that say what an opportunity is, and so keep their meaning beside pins.
const KEPT_KEYS: [&str; 3] = ["family", "address", "action"];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Case {
    /// Each operation's firings: a rule's name, and which of its opportunities in that operation.
    pub rounds: Vec<Vec<(String, u64)>>,
    /// Before the last operation. It becomes the gap between all.
    pub pause_ms: f64,
}

impl Case {
    pub fn of(operations: &[Operation<'_>], pause_ms: f64) -> Self {
        Self { rounds: operations.iter().map(|operation| operation.draws.clone()).collect(), pause_ms }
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
        let round = |(round, draws): (usize, &Vec<(String, u64)>)| {
            kept.iter().filter(|firing| firing.0 == round).map(|firing| draws[firing.1].clone()).collect()
        };
        Self { rounds: self.rounds.iter().enumerate().map(round).collect(), ..*self }
    }

    /// The last operation alone. It then opens the connection that it had inherited, so the faults that met its
    /// first look-up or connection must meet its second.
    pub fn reconnecting(&self, variant: &Variant) -> Self {
        let shift = |(name, opportunity): &(String, u64)| {
            let is_per_connection =
                variant.plan.rules.iter().find(|rule| rule.name == *name).is_some_and(|rule| {
                    match rule.fault {
                        Fault::Cut { at, .. } => matches!(at, Stage::Accept | Stage::Handshake),
                        Fault::Refuse
                        | Fault::Blackhole
                        | Fault::Unreachable
                        | Fault::SlowConnect { .. }
                        | Fault::Dns { .. } => true,
                        _ => false,
                    }
                });
            (name.clone(), opportunity + u64::from(is_per_connection))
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

        let rules =
            list(&scenario["faults"]).into_iter().zip(&plan.rules).filter_map(|(mut written, rule)| {
                let pins = self.rounds.iter().enumerate().flat_map(|(op, draws)| {
                    draws.iter().filter(|draw| draw.0 == rule.name).map(move |draw| json!([op, draw.1]))
                });
                let pins: Vec<Value> = pins.collect();
                // A back end has no operations of its own to pin its faults to.
                if pins.is_empty() {
                    return plan
                        .groups
                        .iter()
                        .any(|group| !group.is_target && rule.trigger.names_any(&group.names))
                        .then_some(written);
                }
                written.as_object_mut()?.retain(|key, _| {
                    !TRIGGER_KEYS.contains(&key.as_str()) || KEPT_KEYS.contains(&key.as_str())
                });
                written["pinned"] = pins.into();
                Some(written)
            });
        scenario["faults"] = rules.collect();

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
