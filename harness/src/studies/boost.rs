//! `--boost`: estimates a very rare rate by injecting more faults and weighting each operation back.

use std::collections::BTreeMap;

use anyhow::Result;
use flakeline_faults::rule::{Rule, Trigger};
use flakeline_reports::gate::Limit;
use flakeline_reports::history::Boost;
use flakeline_scenarios::diagnostic::{self, Diagnostic};
use flakeline_scenarios::document::{Scenario, Variant};
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::client::Kind;
use flakeline_scenarios::plan::load::Pacing;
use flakeline_scenarios::plan::stacks::Style;

use crate::controller::{Interrupt, Recording, Run, Seeds};

const PILOT_OPERATIONS: u64 = 100;
/// Higher, and operations that survive a fault become too rare to weigh.
const HIGHEST: f64 = 0.3;

/// The weights are right only if the operations' draws are independent.
pub fn check(scenario: &Scenario) -> diagnostic::Result<()> {
    scenario.variants.iter().find_map(|variant| shared_state(&variant.plan)).map_or(Ok(()), Err)
}

fn shared_state(plan: &Plan) -> Option<Diagnostic> {
    let refuse = |origin: &diagnostic::Origin, why: &str, help: &str| {
        Some(origin.problem(format!("--boost needs operations that share no state, and {why}")).help(help))
    };
    let is_fresh = match &plan.client.kind {
        Kind::Exec(_) => true,
        Kind::Stack(stack) if stack.info.launch.style() == Style::Exec => {
            stack.duration("control_persist").is_none()
        }
        Kind::Stack(stack) => stack.flag("pool") == Some(false),
        Kind::Worker(_) | Kind::Batch(_) => false,
    };
    if !is_fresh {
        return refuse(
            &plan.client.origin,
            "this client keeps its pool and caches between them",
            "use an `exec` client, or a stack with options.pool = false",
        );
    }
    if let Some(agents) = plan.groups.iter().find(|group| group.is_agents()) {
        return refuse(&agents.origin, "agents keep their connections between them", "run without --boost");
    }
    if plan.load.per_host > 1 || matches!(plan.load.pacing, Pacing::Rate(_)) {
        return refuse(
            &plan.client.origin,
            "with `per_host` or `rate` they overlap or queue",
            "remove that key from [load]",
        );
    }
    if plan.specs().iter().any(|host| host.is_shared && !host.is_backend) {
        return refuse(
            &plan.client.origin,
            "this command calls hosts that have operations of their own",
            "write {host} in it, and give the other hosts that it calls `target = false`",
        );
    }
    let has_backends = plan.has_backends();
    if let Some(front) =
        plan.groups.iter().find(|group| has_backends && group.is_target && !group.server.is_simulated())
    {
        return refuse(
            &front.origin,
            "this server may keep its connections to the back ends between them",
            "run without --boost",
        );
    }
    for rule in &plan.rules {
        let origin = plan.rule_origin(rule);
        let Trigger { family, address, port, ref action, probability, first, .. } = rule.trigger;
        let is_plain = rule.trigger
            == Trigger {
                family,
                address,
                port,
                action: action.clone(),
                pattern: rule.trigger.pattern.clone(),
                path: rule.trigger.path.clone(),
                probability,
                first,
                ..Trigger::default()
            };
        // A back end has no operations to count `first` from.
        if !is_plain || (has_backends && first.is_some()) || rule.fault.properties().outlasts_operation {
            return refuse(
                origin,
                &format!("the fault `{}` ties them together", rule.name),
                "narrow it only by probability, first, family, address, port, action, match or path",
            );
        }
    }
    (!plan.rules.iter().any(is_rare)).then(|| {
        plan.client
            .origin
            .problem("--boost has no rare fault to boost")
            .help("give a fault a small `probability`")
    })
}

fn is_rare(rule: &Rule) -> bool {
    rule.trigger.probability > 0.0 && rule.trigger.probability < HIGHEST
}

/// Each variant becomes a boosted one and a plain one. A short pilot run counts the rules' opportunities first.
pub async fn boosted(run: Run, interrupt: &Interrupt) -> Result<Run> {
    let mut pilot = run.scenario.clone();
    for variant in &mut pilot.variants {
        *variant = variant.edited(|plan| plan.load.total = Some(PILOT_OPERATIONS))?;
    }
    let pilot = Run::new(&run.testbed, pilot, Seeds::one(run.seeds.first));
    let report = pilot.execute(Recording::default(), interrupt, |_| {}).await?.untroubled()?.report;
    let (mut variants, mut boosts) = (Vec::new(), BTreeMap::new());
    for (variant, seen) in run.scenario.variants.iter().zip(&report.variants) {
        let each = seen.faults.iter().map(|fault| fault.opportunities as f64 / seen.operations.max(1) as f64);
        let chosen = probabilities(&variant.plan.rules, each);
        variants.extend(pair(variant, &chosen)?);
        boosts.insert(variant.name.clone(), chosen);
    }
    Ok(Run { boosts, ..Run::new(&run.testbed, Scenario { variants, ..run.scenario }, run.seeds) })
}

/// About one fault in each operation, shared evenly among the rare rules. `opportunities` has each rule's mean
/// number in an operation.
fn probabilities(rules: &[Rule], opportunities: impl IntoIterator<Item = f64>) -> Vec<Boost> {
    let rare: Vec<_> = rules.iter().zip(opportunities).filter(|(rule, _)| is_rare(rule)).collect();
    let boost = |&(rule, opportunities): &(&Rule, f64)| Boost {
        rule: rule.name.clone(),
        real: rule.trigger.probability,
        boosted: (1.0 / (opportunities.max(1.0) * rare.len() as f64))
            .clamp(rule.trigger.probability, HIGHEST),
    };
    rare.iter().map(boost).collect()
}

/// The boosted variant, which keeps the rate gate, and the plain one as a check on it, which keeps the other limits.
fn pair(variant: &Variant, boosts: &[Boost]) -> Result<[Variant; 2]> {
    let boosted = variant.edited(|plan| {
        for rule in &mut plan.rules {
            if let Some(boost) = boosts.iter().find(|boost| boost.rule == rule.name) {
                rule.trigger.probability = boost.boosted;
            }
        }
        // Only then can each draw of a back end be weighed for the operation that met it.
        if plan.has_backends() {
            plan.load.concurrency = Some(1);
        }
    })?;
    let mut pair =
        [boosted, Variant { name: format!("{} (unboosted)", variant.name), expect: None, ..variant.clone() }];
    for (variant, keeps_rate) in pair.iter_mut().zip([true, false]) {
        variant
            .plan
            .gate
            .limits
            .retain(|limit| matches!(limit, Limit::Rate { class: None, .. }) == keeps_rate);
        variant.plan.gate.stop_early = false;
    }
    Ok(pair)
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::studies::testing::variant;

    const FRESH: &str = "client = { stack = 'hyper', options.pool = false }";

    #[test]
    fn an_operation_gets_about_one_fault_shared_among_the_rare_rules() {
        let chosen = |rules: &[(f64, f64)]| {
            let written = rules.iter().enumerate().map(|(name, (real, _))| {
                format!("{{ name = 'r{name}', kind = 'reset', probability = {real} }}")
            });
            let plan =
                variant(&format!("{FRESH}\nfaults = [{}]", written.collect::<Vec<_>>().join(","))).plan;
            let boosts = probabilities(&plan.rules, rules.iter().map(|rule| rule.1));
            boosts
                .iter()
                .map(|boost| format!("{} {} {}", boost.rule, boost.real, boost.boosted))
                .collect::<Vec<_>>()
        };
        assert_eq!(chosen(&[(0.001, 10.0)]), ["r0 0.001 0.1"]);
        assert_eq!(chosen(&[(0.001, 0.0)]), ["r0 0.001 0.3"]);
        assert_eq!(chosen(&[(0.1, 100.0)]), ["r0 0.1 0.1"]);
        assert_eq!(
            chosen(&[(0.5, 1.0), (0.001, 10.0), (0.0, 1.0), (0.002, 2.0)]),
            ["r1 0.001 0.05", "r3 0.002 0.25"]
        );
    }

    #[test]
    fn the_boosted_variant_keeps_the_rate_gate_and_the_plain_one_the_rest() {
        let variant = variant(&format!(
            "{FRESH}\nfaults = [{{ kind = 'reset', probability = 0.001 }}]\ngate = {{ max_failure_rate = 0.01, max_failures = 5, stop_early = true }}"
        ));
        let [boosted, plain] =
            pair(&variant, &probabilities(&variant.plan.rules, [10.0])).unwrap().map(|variant| variant.plan);
        assert_eq!([&boosted, &plain].map(|plan| plan.rules[0].trigger.probability), [0.1, 0.001]);
        assert!(matches!(boosted.gate.limits[..], [Limit::Rate { .. }]) && !boosted.gate.stop_early);
        assert!(matches!(plain.gate.limits[..], [Limit::Count { .. }]) && !plain.gate.stop_early);
    }

    #[test]
    fn operations_that_are_not_independent_are_refused() {
        let (rare, fresh_and) =
            ("kind = 'reset', probability = 0.001", |keys: &str| format!("{FRESH}\n{keys}"));
        for (keys, rule, said) in [
            (FRESH, rare, None),
            ("client.exec = ['true']", "kind = 'reset', probability = 0.001, first = 1", None),
            ("client.stack = 'hyper'", rare, Some("keeps its pool")),
            ("client.worker = ['true']", rare, Some("keeps its pool")),
            (&fresh_and("load.per_host = 2"), rare, Some("overlap or queue")),
            (&fresh_and("load.rate = '10/s'"), rare, Some("overlap or queue")),
            (
                FRESH,
                "kind = 'reset', probability = 0.001, burst = { good = 9, bad = 2 }",
                Some("`reset` ties them"),
            ),
            (FRESH, "kind = 'reset', every = 1000", Some("`reset` ties them")),
            (FRESH, "kind = 'down', probability = 0.001, for = '1s'", Some("`down` ties them")),
            (FRESH, "kind = 'reset', probability = 0.5", Some("no rare fault")),
        ] {
            let refusal = shared_state(&variant(&format!("{keys}\nfaults = [{{ {rule} }}]")).plan)
                .map(|problem| problem.message);
            let is_expected = match (&refusal, said) {
                (Some(refusal), Some(said)) => refusal.contains(said),
                (refusal, said) => refusal.is_none() && said.is_none(),
            };
            assert!(is_expected, "{keys}, {rule}: {refusal:?}");
        }
    }
}
