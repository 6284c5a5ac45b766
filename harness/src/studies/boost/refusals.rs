//! The scenarios that no weights can speak for.

use flakeline_faults::engine::Keying;
use flakeline_faults::kinds::Point;
use flakeline_faults::rule::Rule;
use flakeline_scenarios::diagnostic::{self, Diagnostic};
use flakeline_scenarios::document::Scenario;
use flakeline_scenarios::plan::Plan;

use super::design::is_rare;

pub fn check(scenario: &Scenario) -> diagnostic::Result<()> {
    scenario.variants.iter().find_map(|variant| obstacle(&variant.plan)).map_or(Ok(()), Err)
}

fn obstacle(plan: &Plan) -> Option<Diagnostic> {
    let client = &plan.client.origin;
    if plan.client.is_suite() {
        let problem = client
            .problem("--boost cannot weigh a test suite, whose tests share their hosts and their fixtures");
        return Some(problem.help("raise the probabilities to find the tests that fail, or use `explore`"));
    }
    if let Some(agents) = plan.groups.iter().find(|group| group.is_agents()) {
        let problem =
            agents.origin.problem("--boost cannot weigh the faults that agents meet outside any operation");
        return Some(problem.help("run without --boost"));
    }
    if let Some((rule, why)) = plan.rules.iter().find_map(|rule| Some((rule, why_not(rule, plan)?))) {
        let problem = plan
            .rule_origin(rule)
            .problem(format!("--boost has no sound estimate with the fault `{}`: {why}", rule.name));
        return Some(
            problem.help("give the rule only a `probability` and what narrows it, or run without --boost"),
        );
    }
    (!plan.rules.iter().any(is_rare)).then(|| {
        client.problem("--boost has no rare fault to boost").help("give a fault a small `probability`")
    })
}

fn why_not(rule: &Rule, plan: &Plan) -> Option<&'static str> {
    let trigger = &rule.trigger;
    // Such a rule is drawn again, with the same result, whenever another's time begins or ends.
    let repeats_draws = rule.fault.properties().point == Point::Use
        && plan.keying() == Keying::Host
        && plan.rules.iter().any(|rule| rule.trigger.is_timed());
    Some(match () {
        () if trigger.burst.is_some() => "its bad spells would stay as rare as they are",
        () if trigger.window.is_some() || trigger.booting.is_some() => {
            "more faults would change which operations fall in its time"
        }
        () if trigger.every.is_some() || trigger.pinned.is_some() => {
            "more faults would change which opportunities it counts"
        }
        () if trigger.watches_load() => "more faults would change the load that it watches",
        () if repeats_draws && is_rare(rule) => "one draw of it would be weighed several times",
        () => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::studies::testing::variant;

    #[test]
    fn only_what_cannot_be_weighed_is_refused() {
        let (pooled, rare) = ("client.stack = 'hyper'", "kind = 'reset', probability = 0.001");
        for (keys, rule, said) in [
            (pooled, rare, None),
            ("client.worker = ['true']\nload = { per_host = 2, rate = '10/s' }", rare, None),
            (
                "client.batch = ['true']",
                "kind = 'down', probability = 0.001, for = '1s', hosts = 'host-1.*'",
                None,
            ),
            ("client.stack = 'pytest'", rare, Some("test suite")),
            (
                pooled,
                "kind = 'reset', probability = 0.001, burst = { good = 9, bad = 2 }",
                Some("bad spells"),
            ),
            (pooled, "kind = 'reset', every = 1000", Some("it counts")),
            (pooled, "kind = 'reset', probability = 0.001, between = '1s..2s'", Some("its time")),
            (pooled, "kind = 'reset', probability = 0.5", Some("no rare fault")),
        ] {
            let refusal = obstacle(&variant(&format!("{keys}\nfaults = [{{ {rule} }}]")).plan)
                .map(|problem| problem.message);
            let is_expected = match (&refusal, said) {
                (Some(refusal), Some(said)) => refusal.contains(said),
                (refusal, said) => refusal.is_none() && said.is_none(),
            };
            assert!(is_expected, "{keys}, {rule}: {refusal:?}");
        }
    }
}
