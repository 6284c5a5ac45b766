//! `--boost`: estimates a very rare rate by injecting more faults and weighting each operation back.

mod design;
mod pilot;
mod refusals;

use std::collections::BTreeMap;

use anyhow::Result;
use flakeline_reports::gate::Limit;
use flakeline_reports::history::{Boost, Weighing};
use flakeline_scenarios::document::{Scenario, Variant};
use flakeline_scenarios::plan::load::Pacing;

pub use self::refusals::check;
use crate::controller::{Interrupt, Run};

/// Each variant becomes a boosted one and a plain one. With `remembers_all`, no weight leaves an earlier operation out.
pub async fn boosted(run: Run, remembers_all: bool, interrupt: &Interrupt) -> Result<Run> {
    let (mut variants, mut boosts) = (Vec::new(), BTreeMap::new());
    for variant in &run.scenario.variants {
        let (chosen, weighing) = pilot::design(&run, variant, remembers_all, interrupt).await?;
        let [boosted, plain] = pair(variant, &chosen, weighing)?;
        boosts.insert(
            plain.name.clone(),
            (Vec::new(), Weighing { sample: weighing.sample, ..Weighing::default() }),
        );
        boosts.insert(boosted.name.clone(), (chosen, weighing));
        variants.extend([boosted, plain]);
    }
    Ok(Run { boosts, ..Run::new(&run.testbed, Scenario { variants, ..run.scenario }, run.seeds) })
}

/// The variant at the raised probabilities.
fn raised(variant: &Variant, boosts: &[Boost], weighing: Weighing) -> Result<Variant> {
    Ok(variant.edited(|plan| {
        // Any operation in flight may meet a back end's draws, so each would be weighed by those of all the others.
        if weighing.is_fleet_wide
            && plan.load.per_host == 1
            && !plan.client.is_batch()
            && !matches!(plan.load.pacing, Pacing::Rate(_))
        {
            plan.load.concurrency = Some(1);
        }
        for rule in &mut plan.rules {
            if let Some(boost) = boosts.iter().find(|boost| boost.rule == rule.name) {
                rule.trigger.probability = boost.boosted;
            }
        }
        plan.gate.stop_early = false;
    })?)
}

/// The boosted variant, which keeps the rate gate, and the plain one as a check on it, which keeps the other limits.
fn pair(variant: &Variant, boosts: &[Boost], weighing: Weighing) -> Result<[Variant; 2]> {
    let mut pair = [
        raised(variant, boosts, weighing)?,
        Variant { name: format!("{} (unboosted)", variant.name), ..variant.clone() },
    ];
    for (variant, keeps_rate) in pair.iter_mut().zip([true, false]) {
        let gate = &mut variant.plan.gate;
        gate.limits.retain(|limit| matches!(limit, Limit::Rate { class: None, .. }) == keeps_rate);
        gate.stop_early = false;
        variant.expect.take_if(|_| !keeps_rate || gate.limits.is_empty());
    }
    Ok(pair)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::studies::testing::variant;

    #[test]
    fn the_boosted_variant_keeps_the_rate_gate_and_the_plain_one_the_rest() {
        let variant = variant(
            "client.stack = 'hyper'\nfaults = [{ kind = 'reset', probability = 0.001 }]\n\
             gate = { max_failure_rate = 0.01, max_failures = 5, stop_early = true }",
        );
        let boost = Boost { rule: "reset".to_owned(), real: 0.001, boosted: 0.1 };
        let [boosted, plain] =
            pair(&variant, &[boost], Weighing::default()).unwrap().map(|variant| variant.plan);
        assert_eq!([&boosted, &plain].map(|plan| plan.rules[0].trigger.probability), [0.1, 0.001]);
        assert!(matches!(boosted.gate.limits[..], [Limit::Rate { .. }]) && !boosted.gate.stop_early);
        assert!(matches!(plain.gate.limits[..], [Limit::Count { .. }]) && !plain.gate.stop_early);
    }
}
