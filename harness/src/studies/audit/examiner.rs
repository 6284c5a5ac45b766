//! Runs the trials, each in a cell of its own.

use anyhow::Result;
use flakeline_faults::kinds::{Interruption, Stage};
use flakeline_faults::rule::Rule;
use flakeline_reports::card::{Grade, Row};
use flakeline_reports::history::Event;
use flakeline_reports::report::VariantReport;
use flakeline_scenarios::document::Variant;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::gate::Criteria;
use flakeline_scenarios::plan::hosts::HTTP;
use futures_util::future::try_join_all;

use super::battery::{self, Case, Habits, Trial};
use super::remedy::remedy;
use super::turns::{self, Aim, MOST_GOODBYES, Turn};
use crate::controller::out::OutDir;
use crate::controller::{Interrupt, Recording, Run};
use crate::exit::bad_input;
use crate::network::capabilities;
use crate::studies::grade::{self, Evidence, FAULT, Finding, Norm, Test};
use crate::studies::observe::until;
use crate::studies::saved;
use crate::studies::waits::{Timers, Waits};

/// A conversation's turns can vary with timing, so they are counted, and aimed at, up to this often.
const ATTEMPTS: usize = 3;

/// Where the cuts go, or why that is not known.
pub type Aims = Result<Vec<Aim>, String>;

/// Runs `variant` to its end, or until `is_enough`.
pub async fn observe(
    run: &Run,
    variant: &Variant,
    interrupt: &Interrupt,
    is_enough: impl Fn(&Evidence) -> bool,
) -> Result<(Evidence, VariantReport)> {
    let mut evidence = Evidence::default();
    let watch = |event: &Event<'_>| {
        evidence.add(event);
        is_enough(&evidence)
    };
    let outcome =
        until(run, variant, Recording { is_traced: true, ..Recording::default() }, interrupt, watch).await?;
    Ok((evidence, outcome.untroubled()?.report.variants.remove(0)))
}

pub struct Examiner<'a> {
    pub run: &'a Run,
    /// What happened with no fault.
    pub control: &'a Evidence,
    pub timers: Timers,
    pub waits: Waits,
    pub out: Option<&'a OutDir>,
    pub interrupt: &'a Interrupt,
}

fn turns_of(evidence: &Evidence, op: usize) -> Option<Vec<Turn>> {
    turns::read(&evidence.operations.get(op)?.story)
}

impl Examiner<'_> {
    fn base(&self) -> &Variant {
        &self.run.scenario.variants[0]
    }

    /// Whether the host knows where requests begin, and keeps a ledger of them.
    pub fn knows_requests(&self) -> bool {
        !self.base().plan.groups[0].server.actions().is_empty()
    }

    pub fn habits(&self) -> Habits {
        let (plan, operations) = (&self.base().plan, &self.control.operations);
        let is_batch = plan.client.is_batch();
        // Portable mode sees only the built-in client's look-ups.
        let is_blind = !capabilities(self.run.testbed.mode).sees_attempts_of(plan);
        let takes_address = plan
            .client
            .command()
            .is_some_and(|command| command.mentions("address") && !command.mentions("host"));
        let story = || operations.first().into_iter().flat_map(|operation| &operation.story);
        Habits {
            host_offers_http2: plan.groups[0].server.offers_http2(),
            host_speaks_tls: plan.groups[0].server.is_tls(),
            host_is_ssh: plan.groups[0].server.is_ssh(),
            answered: story().filter_map(|entry| entry.answered).sum(),
            largest_message: story().filter_map(|entry| entry.sent.or(entry.answered)).max().unwrap_or(0),
            reuses_connections: !is_batch && operations.get(1).is_some_and(|second| second.connections == 0),
            looks_up: (is_blind && !takes_address)
                || operations.iter().any(|operation| operation.lookups > 0),
            is_batch,
            is_long_lived: plan.client.is_long_lived(),
            speaks_http: plan.groups[0].server.is_http(),
            takes_method: plan
                .client
                .stack()
                .is_some_and(|stack| stack.info.speaks.contains(&&HTTP) && stack.text("method").is_none()),
        }
    }

    fn norm(&self, op: usize) -> Norm {
        let operations = &self.control.operations;
        Norm {
            connections: operations.get(op).map_or(0, |operation| operation.connections),
            requests: self.knows_requests().then(|| self.control.requests() as f64 / operations.len() as f64),
            repeats_itself: !self.control.duplicates.is_empty(),
            is_adapter: self.base().plan.client.stack().is_some(),
            has_effect: false,
        }
    }

    /// `chosen` is the user's own answer, counted from 1.
    pub async fn aims(&self, chosen: Option<usize>) -> Result<Aims> {
        if self.knows_requests() {
            return Ok(Ok(vec![Aim::default()]));
        }
        let unknown =
            |why: &str| format!("the operation's own request cannot be told from a handshake, because {why}");
        let habits = self.habits();
        if habits.is_batch {
            return Ok(Err(unknown("a batch client decides its own operations")));
        }
        let op = usize::from(habits.reuses_connections);
        let seen = turns_of(self.control, op).unwrap_or_default();
        if chosen.is_none() && (habits.reuses_connections || seen.len() == 1) {
            return Ok(Ok(vec![Aim::at(&seen, 0)]));
        }

        let at_a_distance = async |cut: Option<Rule>| {
            let variant = self.base().edited(|plan| {
                plan.load.total = Some(op as u64 + 1);
                plan.rules = cut.into_iter().chain([battery::distance()]).collect();
            })?;
            anyhow::Ok(observe(self.run, &variant, self.interrupt, |_| false).await?.0)
        };
        let surveys = try_join_all((0..ATTEMPTS).map(|_| at_a_distance(None))).await?;
        let sound = surveys.iter().filter(|survey| survey.operations.iter().all(|operation| operation.ok));
        // Bad timing splits a turn, and never joins two.
        let Some(turns) = sound.filter_map(|survey| turns_of(survey, op)).min_by_key(Vec::len) else {
            return Ok(Err(unknown("it takes too many turns, or fails at a round trip of 100 ms")));
        };
        if let Some(chosen) = chosen {
            return match chosen <= turns.len() {
                true => Ok(Ok(vec![Aim::at(&turns, chosen - 1)])),
                false => Err(bad_input(format!(
                    "--turn {chosen} is too high: an operation takes {}",
                    describe(&turns)
                ))),
            };
        }
        let is_needed = async |index: usize| {
            let cut = battery::rule(
                FAULT,
                battery::cut(Interruption::Reset, Stage::Response, 0),
                battery::pinned(op, index),
            );
            for _ in 0..ATTEMPTS {
                let evidence = at_a_distance(Some(cut.clone())).await?;
                let Some(operation) = evidence.operations.get(op) else { continue };
                if Aim::at(&turns, index).is_met_by(&turns_of(&evidence, op).unwrap_or_default()) {
                    return Ok(Some(!operation.ok || operation.connections > self.norm(op).connections));
                }
            }
            anyhow::Ok(None)
        };
        let mut needed = None;
        for index in (0..turns.len()).rev().filter(|&index| turns[index].answered > 0).take(MOST_GOODBYES + 1)
        {
            match is_needed(index).await? {
                None => return Ok(Err(unknown("its turns differ from one time to the next"))),
                Some(false) => {}
                Some(true) => {
                    needed = Some(index);
                    break;
                }
            }
        }
        Ok(turns::own(&turns, needed).map_err(|why| {
            format!("{}. It takes {}; name its own with --turn", unknown(why), describe(&turns))
        }))
    }

    /// With the scenario that repeats the finding, if there was a trial.
    async fn attempt(&self, case: &Case, aim: Aim) -> Result<(Finding, Option<Variant>)> {
        let untried = |why: &str| Ok((Finding::without_trial(Grade::NotTried, why), None));
        let trial = case.trial(self.base().plan.clone(), &self.habits(), &self.waits, aim);
        let variant = self.base().edited(|plan| plan.clone_from(&trial.plan))?;
        if let Some(obstacle) = capabilities(self.run.testbed.mode).obstacle(&variant.plan) {
            return untried(&obstacle.message.replace(&format!("`{FAULT}` "), "of this row "));
        }
        let is_enough = |evidence: &Evidence| matches!(trial.test, Test::Return { within_ms } if evidence.is_settled(trial.op, within_ms));
        for _ in 0..ATTEMPTS {
            let (evidence, _) = observe(self.run, &variant, self.interrupt, is_enough).await?;
            if self.interrupt.has_come() {
                return untried("the audit was interrupted");
            }
            if let Some(why) = case.why_unmet().filter(|_| evidence.opportunities.get(FAULT) == Some(&0)) {
                return Ok((Finding::without_trial(Grade::NotApplicable, why), None));
            }
            let turns = turns_of(&evidence, trial.op).unwrap_or_default();
            // A cut that a shorter response does not reach falls on whatever comes next.
            let falls_later = trial.test == Test::Notice
                && aim.turn.is_some()
                && turns.get(aim.index).is_some_and(|turn| turn.answered <= aim.response_bytes());
            if aim.is_met_by(&turns) && !falls_later {
                let finding = grade::grade(trial.test, trial.op, &self.norm(trial.op), &evidence);
                let again = variant.edited(|plan| repeat(plan, &trial, finding.grade, &evidence))?;
                return Ok((finding, Some(again)));
            }
        }
        untried("the cut missed the operation's own turn, which differs from one time to the next")
    }

    pub async fn examine(&self, case: &Case, aims: &Aims) -> Result<Row> {
        let (finding, variant) = match (case.why_not(&self.habits()), aims) {
            (Some(why), _) => (Finding::without_trial(Grade::NotApplicable, why), None),
            _ if !case.is_cut() => self.attempt(case, Aim::default()).await?,
            (_, Err(why)) => (Finding::without_trial(Grade::NotTried, why), None),
            (_, Ok(aims)) => {
                let attempts = try_join_all(aims.iter().map(|&aim| self.attempt(case, aim))).await?;
                let (findings, mut variants): (Vec<_>, Vec<_>) = attempts.into_iter().unzip();
                let (at, finding) = grade::worst(&findings);
                (finding, variants.swap_remove(at))
            }
        };
        let remedy = remedy(case.symptom, &finding, &self.timers, &self.waits);
        let mut scenario = None;
        if let Some((out, variant)) = self.out.zip(variant).filter(|_| finding.grade.was_tried()) {
            let name = scenario.insert(format!("{}.toml", case.name));
            let advice = remedy.as_deref().unwrap_or_default();
            let about = format!("When {}, the client {}. {advice}", case.when, finding.grade.words());
            let path = out.0.join(&name);
            let file = saved::as_file(
                case.name,
                about.trim_end(),
                &variant.plan,
                &self.run.testbed.directory,
                &path,
            );
            out.write(name, &file?)?;
        }
        Ok(Row {
            name: case.name.to_owned(),
            fault: case.when.to_owned(),
            result: finding.grade,
            time_ms: finding.time_ms,
            detail: finding.detail,
            remedy,
            scenario,
            was: None,
        })
    }
}

fn describe(turns: &[Turn]) -> String {
    let sizes: Vec<_> = turns.iter().map(|turn| format!("{}/{}", turn.sent, turn.answered)).collect();
    format!(
        "{} (bytes sent/answered: {})",
        flakeline_reports::text::counted(turns.len() as u64, "turn"),
        sizes.join(", ")
    )
}

/// Sets the gate, and for a trial that was stopped the length, with which its scenario shows the finding again.
fn repeat(plan: &mut Plan, trial: &Trial, grade: Grade, evidence: &Evidence) {
    let (operations, is_lasting) =
        (evidence.operations.len() as u64, matches!(trial.test, Test::Return { .. }));
    let limit = grade::limit(grade, if is_lasting { operations.saturating_sub(2) } else { 0 });
    // A row's cut comes once, so a client that asks again survives it rightly.
    plan.gate = Criteria::of((grade != Grade::AcceptsWrongResponse).then_some(limit));
    if is_lasting {
        plan.load.total = Some(operations.max(trial.op as u64 + 1));
    }
}
