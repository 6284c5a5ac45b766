//! Our own rules, as `/flakeline/` takes and shows them: each an object with the keys of a scenario's `[[faults]]`.

use std::sync::Arc;

use flakeline_faults::engine::Engine;
use flakeline_faults::rule::Rule;
use flakeline_scenarios::diagnostic::Diagnostic;
use flakeline_scenarios::document::read_plan;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::capabilities::Capabilities;
use serde_json::{Map, Value, json};

use super::response::Problem;
use super::toxics::PREFIX;

/// Each rule as it was written, and as the engine takes it.
#[derive(Clone, Default)]
pub(super) struct Rules(pub Vec<(Value, Rule)>);

fn refusal(problem: Diagnostic) -> Problem {
    Problem(
        400,
        problem.help.iter().fold(problem.message.clone(), |message, help| format!("{message}; {help}")),
    )
}

/// What a proxy amounts to: one real server, and a client whose operations cannot be seen.
fn plain_port() -> Plan {
    let scenario = json!({"hosts": [{"upstream": "unused:1"}], "client": {"batch": ["unused"]}});
    read_plan(&scenario).expect("the scenario is a constant")
}

impl Rules {
    /// Only `faults` comes from the request, so nothing in it can become a command.
    fn parse(base: &Plan, faults: Vec<Value>) -> Result<(Self, Plan), Problem> {
        let plan = base.with_written_rules(&faults.as_slice().into()).map_err(refusal)?;
        if plan.rules.iter().any(|rule| rule.name.starts_with(PREFIX)) {
            return Err(Problem(400, format!("names that begin with `{PREFIX}` are the toxics'")));
        }
        Ok((Self(faults.into_iter().zip(plan.rules.clone()).collect()), plan))
    }

    /// A proxy is a plain port, so it has what portable mode has.
    pub fn for_proxy(faults: Vec<Value>) -> Result<Self, Problem> {
        let (rules, plan) = Self::parse(&plain_port(), faults)?;
        Capabilities { name: "a proxy's port", ..Capabilities::PLAIN_PORTS }
            .obstacle(&plan)
            .map_or(Ok(rules), |problem| {
                Err(refusal(problem.help("`flakeline serve SCENARIO -- CMD` has every fault")))
            })
    }

    pub fn written(&self) -> Vec<Value> {
        self.0.iter().map(|(written, _)| written.clone()).collect()
    }

    pub fn without(&self, name: &str) -> Result<Vec<Value>, Problem> {
        let position = self
            .0
            .iter()
            .position(|(_, rule)| rule.name == name)
            .ok_or_else(|| Problem(404, "rule not found".to_owned()))?;
        let mut written = self.written();
        written.remove(position);
        Ok(written)
    }

    pub fn engine_rules(&self) -> impl Iterator<Item = Rule> {
        self.0.iter().map(|(_, rule)| rule.clone())
    }
}

/// By each rule's name.
pub(super) fn counts(engine: &Engine) -> Value {
    let each = engine.opportunities().zip(engine.fired());
    Value::Object(
        each.map(|((rule, opportunities), (_, fired))| {
            (rule.name.clone(), json!({"opportunities": opportunities, "fired": fired}))
        })
        .collect::<Map<_, _>>(),
    )
}

/// The rules of the fleet, when the API runs inside a sandbox.
pub struct FleetRules {
    plan: Plan,
    pub(super) rules: Rules,
    pub(super) engine: Arc<Engine>,
}

impl FleetRules {
    pub fn new(plan: &Plan, engine: Arc<Engine>) -> Self {
        let written = plan.to_json()["faults"].as_array().cloned().unwrap_or_default();
        Self {
            plan: plan.clone(),
            rules: Rules(written.into_iter().zip(plan.rules.clone()).collect()),
            engine,
        }
    }

    pub(super) fn set(&mut self, faults: Vec<Value>) -> Result<(), Problem> {
        self.rules = Rules::parse(&self.plan, faults)?.0;
        self.engine = self.engine.reload(self.rules.engine_rules().collect());
        tokio::spawn(Arc::clone(&self.engine).keep_time());
        Ok(())
    }
}
