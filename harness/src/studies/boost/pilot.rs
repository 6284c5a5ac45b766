//! The short runs that come before a boosted one. The first counts opportunities. The second injects faults, to see how
//! long one harms the client. Their operations are no part of the estimate.

use anyhow::Result;
use flakeline_reports::history::{Boost, Event, Operation, Shard, Weighing};
use flakeline_reports::report::VariantReport;
use flakeline_reports::text::one_line;
use flakeline_scenarios::document::{Scenario, Variant};
use flakeline_scenarios::plan::gate::Criteria;

use super::design::{self, Seen};
use crate::controller::{Interrupt, Recording, Run, Seeds};
use crate::exit::{bad_input, log};

/// How many operations count the opportunities. A batch's are slow.
const COUNTED: [u64; 2] = [100, 16];
/// The second pilot has a fault in every so many operations, and runs so many on each of a few hosts.
const FAULT_EVERY: f64 = 5.0;
const ROUNDS: u64 = 40;
const HOSTS: u64 = 16;
/// Of a batch, it runs this many operations, or two for each host, and more if the harm outlasts those.
const BATCH_OPERATIONS: u64 = 100;
/// Away from the seeds of the run itself, whose draws would otherwise have a say in their own probabilities.
const SEED_OFFSET: u64 = 1 << 40;

struct Pilot {
    operations: Vec<Operation<'static>>,
    report: VariantReport,
    was_cut: bool,
}

struct Pilots<'a> {
    run: &'a Run,
    interrupt: &'a Interrupt,
}

impl Pilots<'_> {
    /// Runs up to `most` operations, on about `hosts` of the hosts.
    async fn fly(
        &self,
        variant: &Variant,
        boosts: (Vec<Boost>, Weighing),
        hosts: u64,
        most: u64,
    ) -> Result<Pilot> {
        let of = (variant.plan.targets().len() as u64).div_ceil(hosts);
        let variant = variant.edited(|plan| {
            plan.load.total = plan.operations().map(|all| all.max(COUNTED[0]).min(most.saturating_mul(of)));
            plan.gate = Criteria::default();
        })?;
        let seeds = Seeds {
            shard: (of > 1).then_some(Shard { index: 1, of }),
            ..Seeds::one(self.run.seeds.first ^ SEED_OFFSET)
        };
        let (is_batch, boosts) = (variant.plan.client.is_batch(), [(variant.name.clone(), boosts)].into());
        let scenario = Scenario { variants: vec![variant], ..self.run.scenario.clone() };
        let run = Run { boosts, ..Run::new(&self.run.testbed, scenario, seeds) };
        let (mut operations, stop) = (Vec::new(), Interrupt::default());
        let keep = |event: &Event<'_>| {
            if let Event::Operation(operation) = event {
                operations.push(operation.clone().into_owned());
                if is_batch && operations.len() as u64 >= most {
                    stop.raise();
                }
            }
        };
        let pass_on = async {
            self.interrupt.comes().await;
            stop.raise();
            std::future::pending().await
        };
        let result = tokio::select! {
            biased;
            never = pass_on => never,
            result = run.execute(Recording::default(), &stop, keep) => result?.untroubled()?,
        };
        Ok(Pilot {
            operations,
            was_cut: result.was_interrupted,
            report: { result.report.variants }.remove(0),
        })
    }
}

impl Pilot {
    fn seen(&self) -> Vec<Seen> {
        let operations = self.report.operations.max(1) as f64;
        self.report
            .faults
            .iter()
            .map(|fault| Seen {
                opportunities: fault.opportunities as f64 / operations,
                failures: fault.failed,
            })
            .collect()
    }

    /// Whether a batch was stopped while a fault was still harming it.
    fn may_have_ended_too_soon(&self) -> bool {
        self.was_cut
            && !self.operations.iter().any(|operation| operation.drops_host)
            && design::memory(&self.operations, 1).is_none()
    }

    /// The draws during the longest failures, in those that are an operation's own. It is 1 unless operations overlap.
    fn overlap(&self, boosts: &[Boost]) -> f64 {
        let opportunities = |boost: &Boost| {
            self.report
                .faults
                .iter()
                .find(|fault| fault.name == boost.rule)
                .map_or(0, |fault| fault.opportunities)
        };
        let in_all: f64 = boosts.iter().map(|boost| boost.boosted * opportunities(boost) as f64).sum();
        let failures = self.operations.iter().filter(|operation| !operation.ok);
        let most = failures.filter_map(|operation| Some(operation.boosted_faults?.0)).fold(0.0, f64::max);
        // A weight bears a few times the faults that are best for it.
        (most / 3.0 * self.report.operations as f64 / in_all).max(1.0)
    }
}

/// The probabilities and the weights for one variant.
pub(super) async fn design(
    run: &Run,
    variant: &Variant,
    remembers_all: bool,
    interrupt: &Interrupt,
) -> Result<(Vec<Boost>, Weighing)> {
    let (plan, pilots) = (&variant.plan, Pilots { run, interrupt });
    let (is_batch, hosts) = (plan.client.is_batch(), plan.targets().len() as u64);
    // A batch that forks for many hosts at once has opportunities before it has results.
    let few = if is_batch && plan.client.stack().is_some() { 2 } else { hosts };
    let mut plain = pilots.fly(variant, Default::default(), few, COUNTED[usize::from(is_batch)]).await?;
    let mut seen = plain.seen();
    let mut is_fleet_wide = design::is_fleet_wide(plan, &plain.report.requests);
    let own_draws = Weighing { is_fleet_wide, ..Weighing::default() };
    let weighing = Weighing { seeks_interval: true, ..own_draws };
    if design::is_fresh(plan) && !remembers_all {
        return Ok((design::probabilities(&plan.rules, &seen, 1.0), weighing));
    }

    let lanes = plan.load.per_host * if is_fleet_wide { hosts } else { 1 };
    if !remembers_all && !design::may_never_forget(plan) {
        log(format_args!("Finding out how long a fault harms `{}`.", one_line(&variant.name, 60)));
        let boosts = design::probabilities(&plan.rules, &seen, FAULT_EVERY);
        let (few, most) =
            if is_batch { (hosts, BATCH_OPERATIONS.max(2 * hosts)) } else { (HOSTS, HOSTS * ROUNDS) };
        let raised = super::raised(variant, &boosts, own_draws)?;
        let fly = |most| pilots.fly(&raised, (boosts.clone(), own_draws), few, most);
        let mut faulty = fly(most).await?;
        let enough = (design::LONGEST_AFTERMATH + 2) * hosts;
        if most < enough && faulty.may_have_ended_too_soon() {
            faulty = fly(enough).await?;
        }
        if design::wears_out(&faulty.operations) {
            return Err(bad_input(format!(
                "--boost has no sound estimate for `{}`: the client survived its first faults and not its later ones, as with a budget of \
                 retries or a circuit breaker; if it keeps that for each host, use --boost=host",
                one_line(&variant.name, 60)
            )));
        }
        seen.iter_mut().zip(faulty.seen()).for_each(|(seen, faulty)| seen.failures = faulty.failures);
        if let Some(memory) =
            design::memory(&faulty.operations, plan.load.per_host).map(|memory| memory * lanes)
        {
            let span = memory as f64 + faulty.overlap(&boosts);
            let sample = (faulty.was_cut && faulty.report.tasks.len() == 1).then_some(2 * hosts);
            let memory = u32::try_from(memory).unwrap_or(Weighing::ALL);
            return Ok((
                design::probabilities(&plan.rules, &seen, span),
                Weighing { memory, sample, ..weighing },
            ));
        }
    }

    if plain.was_cut {
        plain = pilots.fly(variant, Default::default(), few, u64::MAX).await?;
        seen.iter_mut().zip(plain.seen()).for_each(|(seen, whole)| seen.opportunities = whole.opportunities);
    }
    let named: std::collections::HashSet<_> =
        plain.operations.iter().map(|operation| &*operation.host).collect();
    is_fleet_wide |= named.contains(flakeline_reports::history::WHOLE_FLEET);
    let each = match plan.operations() {
        Some(all) => all as f64 / hosts as f64,
        None => plain.operations.len() as f64 / named.len().max(1) as f64,
    };
    let span = each * if is_fleet_wide && plain.operations.len() > 1 { hosts as f64 } else { 1.0 };
    Ok((
        design::probabilities(&plan.rules, &seen, span),
        Weighing { memory: Weighing::ALL, is_fleet_wide, ..weighing },
    ))
}
