//! One trial: its rules, its runs and its grade.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use flakeline_faults::kinds::{Cut, Fault, Interruption, Shape, Shaping, Stage};
use flakeline_faults::rule::{Hosts, Rule, Trigger};
use flakeline_reports::card::Grade;
use flakeline_reports::class::Class;
use flakeline_reports::exploration::Phase;
use flakeline_reports::gate::{Count, Limit};
use flakeline_reports::history::{Operation, millis};
use flakeline_scenarios::document::Variant;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::gate::Criteria;
use flakeline_scenarios::plan::load::Pacing;

use super::bench::{Bench, Order, Seat};
use super::menu::{Item, Role};
use super::steps::Step;
use super::subject::{Subject, has_memory};
use super::survey::Survey;
use super::wanted::Wanted;
use crate::controller::Interrupt;
use crate::studies::grade::{self, Evidence, FAULT, Finding, Norm, REQUESTS, Test};
use crate::studies::waits::RESOLVER;

/// A run may miss its step, or be spoilt by a busy machine, so it is made up to this often.
const ATTEMPTS: usize = 3;
/// The class of warning that a saved scenario gives the text of `--match`.
const MATCH: &str = "match";
/// Of one answer, so that slicing takes no client to its time-out.
const MOST_SLICES: u64 = 100;
const WITHHELD: &str = "withheld";

/// One fault at one step.
#[derive(Clone)]
pub struct Shot {
    pub step: Rc<Step>,
    pub fault: usize,
    /// Which of the fault's opportunities the step is.
    pub nth: u64,
}

#[derive(Clone)]
pub struct Trial {
    pub subject: Rc<Subject>,
    /// The position of the first shot's step among those of all subjects.
    pub row: usize,
    pub shots: Vec<Shot>,
}

pub struct Judgement {
    pub finding: Finding,
    pub remark: Option<String>,
    /// The one that the grade is about.
    pub operation: Option<Operation<'static>>,
    /// The client made the step's call more often than it does with no fault.
    pub tried_again: bool,
    /// The steps that only this trial has, if it has one fault.
    pub uncovered: Vec<Step>,
    /// Repeats the trial, and fails its gate while the grade stands.
    pub scenario: Option<Variant>,
}

impl Judgement {
    pub fn untried(why: impl Into<String>) -> Self {
        Self {
            finding: Finding::without_trial(Grade::NotTried, why),
            remark: None,
            operation: None,
            tried_again: false,
            uncovered: Vec::new(),
            scenario: None,
        }
    }
}

/// Where an answer is cut: near its end, but before what a client may do without, such as a TLS goodbye.
fn cut_at(size: u64) -> u64 {
    if size > 160 { size - 40 } else { size.saturating_sub(5).max(size / 2) }
}

impl Trial {
    pub fn item(&self, shot: &Shot) -> &Item {
        &self.subject.menu.0[shot.fault]
    }

    pub fn last(&self) -> &Shot {
        &self.shots[self.shots.len() - 1]
    }

    fn trigger(&self, shot: &Shot) -> Trigger {
        let (call, members) = (&shot.step.call, self.subject.variant.plan.members());
        let has_several = members.iter().any(|member| member.name == call.host && member.services.len() > 1);
        Trigger {
            hosts: Hosts::Globs(vec![call.host.clone()]),
            port: call.port.filter(|_| has_several),
            step: shot.step.pattern().map(str::to_owned),
            nth: Some(shot.nth..=shot.nth),
            ..Trigger::default()
        }
    }

    fn rules(&self) -> Vec<Rule> {
        let rule = |(shot, prefix): (&Shot, &str)| {
            let (item, trigger) = (self.item(shot), self.trigger(shot));
            let mut fault = item.fault.clone();
            if let (Role::ShortTurn, Fault::Cut(cut)) = (item.line.role, &mut fault) {
                cut.after_bytes = cut_at(shot.step.call.answered.unwrap_or(0));
            }
            if let Fault::Shaping(Shaping { shape: Shape::Slice { size, .. }, .. }) = &mut fault {
                *size = shot.step.call.answered.unwrap_or(0).div_ceil(MOST_SLICES).max(1) as usize;
            }
            Rule { name: format!("{prefix}{}", item.line.name), fault, trigger }
        };
        self.shots.iter().zip(["", "then-"]).map(rule).collect()
    }

    /// How long the client may wait after a fault. The resolver's own wait is not the client's doing.
    fn patience(&self) -> Duration {
        let lookups = self.shots.iter().filter(|shot| shot.step.kind.phase == Phase::Lookup).count();
        self.subject.waits.patience + 4 * RESOLVER * lookups as u32
    }

    /// What an operation gets for its own work, on top of the patience.
    pub fn usual_slack(&self) -> Duration {
        2 * self.subject.controls.iter().map(Survey::longest_operation).max().unwrap_or_default()
    }

    fn most_with_no_fault(&self, count: impl Fn(&Survey) -> usize) -> usize {
        self.subject.controls.iter().map(count).max().unwrap_or(0)
    }

    /// With whether the client tried again.
    fn judge(&self, run: &Survey) -> (Finding, bool) {
        let (subject, shot) = (&self.subject, self.last());
        let is_short = self.item(shot).line.role.is_short();
        let attempts = |run: &Survey| match is_short {
            // A client that has noticed may turn to a mirror.
            true => run.calls.iter().filter(|call| call.phase == Phase::Request).count(),
            false => subject.sorter.attempts(run, &shot.step),
        };
        let (usual, now) = (self.most_with_no_fault(attempts), attempts(run));
        // A first fault has cost a request of its own if it came after the request had arrived.
        let spent =
            self.shots[..self.shots.len() - 1].iter().filter(|first| first.step.call.phase == Phase::Request);
        let usual = usual + if is_short { spent.count() } else { 0 };
        let mut evidence = self.evidence(run);
        evidence.opportunities.insert(REQUESTS.to_owned(), now as u64);
        let norm = Norm {
            connections: 0,
            requests: Some(usual as f64 / evidence.operations.len().max(1) as f64),
            repeats_itself: self.most_with_no_fault(|run| run.evidence.duplicates.len()) > 0,
            is_adapter: subject.variant.plan.client.stack().is_some(),
            // A second fault may use up the retries of any client.
            has_effect: self.shots.len() == 1 && self.has_effect(),
        };
        let test = if is_short { Test::Notice } else { Test::Survive };
        (grade::grade(test, first_met(run), &norm, &evidence), now > usual)
    }

    fn has_effect(&self) -> bool {
        let shot = self.last();
        shot.step.kind.phase == Phase::Response
            && !shot.step.is_safe_to_repeat(self.subject.menu.point(shot.fault))
    }

    fn evidence(&self, run: &Survey) -> Evidence {
        let mut evidence = run.evidence.clone();
        if self.rules().iter().all(|rule| evidence.fired.contains(&rule.name)) {
            evidence.fired.insert(FAULT.to_owned());
        }
        evidence
    }

    /// The operations of the host that failed first, and the position of that failure among them.
    fn aftermath(&self, run: &Survey) -> Option<(Evidence, usize)> {
        let host = &run.evidence.operations.iter().find(|operation| !operation.ok)?.host;
        let mut evidence = self.evidence(run);
        evidence.operations.retain(|operation| operation.host == *host);
        let cue = evidence.operations.iter().position(|operation| !operation.ok)?;
        Some((evidence, cue))
    }

    /// Whether a client that was killed had had all its time after the fault, with the harness keeping up.
    fn has_waited(&self, run: &Survey, hung: &Operation<'_>) -> bool {
        let patience = millis(self.patience());
        let fired = run.firings.first().map_or(0.0, |firing| firing.at_ms);
        hung.start_ms + hung.duration_ms - fired >= patience && run.worst_lag_ms < patience / 4.0
    }
}

fn first_met(run: &Survey) -> usize {
    run.firings.first().map_or(0, |firing| firing.ended)
}

/// The operation that a grade is about.
fn telling(run: &Survey) -> Option<&Operation<'static>> {
    let met = run.evidence.operations.get(first_met(run)..)?;
    let hung = met.iter().find(|operation| operation.class == Some(Class::Hung));
    let touched = met.iter().find(|operation| !operation.causes.is_empty());
    hung.or(met.iter().find(|operation| !operation.ok)).or(touched).or(met.first())
}

pub struct Examiner<'a> {
    pub bench: &'a Bench,
    pub wanted: Option<&'a Wanted>,
    pub stop: &'a Interrupt,
}

impl Examiner<'_> {
    async fn run(&self, trial: &Trial, variant: &Variant, seat: Option<Seat<'_>>) -> Result<Survey> {
        self.run_until(trial, variant, seat, &|_| false).await
    }

    async fn run_until(
        &self,
        trial: &Trial,
        variant: &Variant,
        seat: Option<Seat<'_>>,
        is_enough: &dyn Fn(&Survey) -> bool,
    ) -> Result<Survey> {
        let seat = match seat {
            Some(seat) => seat,
            None => self.bench.seat().await?,
        };
        let (menu, usual) = (&trial.subject.menu, trial.subject.controls[0].took);
        self.bench.run(seat, Order { variant, menu, usual, stop: self.stop, is_enough }).await
    }

    /// The subject with no fault, as the machine and the servers are now.
    pub async fn control(&self, trial: &Trial) -> Result<Survey> {
        self.run(trial, &trial.subject.variant, None).await
    }

    /// Nothing if it was stopped.
    pub async fn examine(
        &self,
        trial: &Trial,
        mut slack: Duration,
        mut seat: Option<Seat<'_>>,
    ) -> Result<Option<Judgement>> {
        if let Some(obstacle) = trial.shots.iter().find_map(|shot| trial.item(shot).obstacle.as_ref()) {
            return Ok(Some(Judgement::untried(obstacle)));
        }
        let mut judgement = Judgement::untried("");
        for _ in 0..ATTEMPTS {
            let arm = |plan: &mut Plan| {
                plan.rules = trial.rules();
                plan.client.timeout = Some(Duration::from_secs((trial.patience() + slack).as_secs() + 1));
                let pattern = self.wanted.map(|wanted| (MATCH.to_owned(), wanted.pattern.clone()));
                plan.client.warnings = pattern.into_iter().collect();
            };
            let variant = match trial.subject.variant.edited(arm) {
                Ok(variant) => variant,
                Err(problem) => return Ok(Some(Judgement::untried(problem.message))),
            };
            let run = self.run(trial, &variant, seat.take()).await?;
            judgement = self.conclude(trial, variant, &run).await?;
            if run.was_stopped || self.stop.has_come() {
                return Ok(None);
            }
            if judgement.finding.grade.was_tried() {
                break;
            }
            slack =
                2 * slack + Duration::from_secs_f64(run.firings.first().map_or(0.0, |it| it.at_ms / 1000.0));
        }
        Ok(Some(judgement))
    }

    async fn conclude(&self, trial: &Trial, variant: Variant, run: &Survey) -> Result<Judgement> {
        if let Some(trouble) = &run.trouble {
            return Ok(Judgement::untried(trouble));
        }
        let ((finding, tried_again), subject) = (trial.judge(run), &trial.subject);
        let operation = telling(run);
        let mut judgement = Judgement {
            finding,
            remark: None,
            operation: operation.cloned(),
            tried_again,
            uncovered: match trial.shots.len() {
                1 => subject.sorter.uncovered(run, &subject.controls[0], &subject.menu),
                _ => Vec::new(),
            },
            scenario: None,
        };
        let Some(operation) = operation.filter(|_| judgement.finding.grade.was_tried()) else {
            judgement.scenario = Some(gated(variant, grade::limit(judgement.finding.grade, 0)));
            return Ok(judgement);
        };
        if let Some(said) = self.wanted.and_then(|wanted| wanted.find(run)) {
            let of = match operation.warning.as_deref() {
                _ if !operation.ok => Count::Failures,
                Some(MATCH) => Count::Warnings,
                _ => Count::Survivals,
            };
            (judgement.finding.grade, judgement.finding.detail) = (Grade::Matches, said);
            judgement.scenario = Some(gated(variant, Limit::Count { max: 0, of }));
            return Ok(judgement);
        }
        judgement.scenario = Some(gated(variant.clone(), grade::limit(judgement.finding.grade, 0)));
        match judgement.finding.grade {
            Grade::Hangs if !trial.has_waited(run, operation) => {
                return Ok(Judgement::untried("the machine was too busy to tell a hang from its own delay"));
            }
            Grade::AcceptsWrongResponse if !operation.ok => {
                judgement.scenario =
                    Some(gated(variant, Limit::ClassCount { max: 0, class: Class::WrongResponse }));
            }
            Grade::AcceptsWrongResponse => self.check_need(trial, variant, run, &mut judgement).await?,
            Grade::FailsFast if self.wanted.is_none() && is_stuck(trial, run) => {
                self.await_recovery(trial, variant, &mut judgement).await?;
            }
            Grade::FailsFast if trial.has_effect() && operation.executed > 0 => {
                judgement.remark = Some("It reports a failure, though the host had acted.".to_owned());
            }
            Grade::Recovers if !tried_again => {
                judgement.remark = Some("It goes on without another attempt.".to_owned());
            }
            _ => {}
        }
        Ok(judgement)
    }

    /// A client that does not read an answer is not fooled by a short one. It shows that by not minding when the
    /// same short answer never ends.
    async fn check_need(
        &self,
        trial: &Trial,
        variant: Variant,
        run: &Survey,
        judgement: &mut Judgement,
    ) -> Result<()> {
        let mut endless = variant.clone();
        let (rules, shot) = (&mut endless.plan.rules, trial.last());
        let cut = rules.len() - 1;
        let (after_bytes, trigger) = match rules[cut].fault {
            Fault::Cut(Cut { after_bytes, .. }) => (after_bytes, rules.remove(cut).trigger),
            _ => {
                let answer = run.calls.iter().rfind(|call| call.is_hit).and_then(|call| call.answered);
                // The host draws for a short body only where there is a body, so the counts may differ.
                let is_cut =
                    |&&(fault, _): &&(usize, u64)| matches!(trial.subject.menu.0[fault].fault, Fault::Cut(_));
                let nth = shot.step.aims.iter().find(is_cut).map_or(shot.nth, |&(_, nth)| nth);
                (answer.unwrap_or(0).saturating_sub(1), trial.trigger(&Shot { nth, ..shot.clone() }))
            }
        };
        let fault = Fault::Cut(Cut { how: Interruption::Stall(None), at: Stage::Response, after_bytes });
        rules.push(Rule { name: WITHHELD.to_owned(), fault, trigger });
        let second = self.run(trial, &endless, None).await?;
        if second.evidence.fired.contains(WITHHELD) && second.failure().is_none() && !trial.judge(&second).1 {
            judgement.finding.grade = Grade::Recovers;
            judgement.remark = Some("It does without the rest of this answer.".to_owned());
            return Ok(());
        }
        // With every answer cut short, no client can rightly succeed.
        let mut every = variant;
        every.plan.rules[cut].trigger.nth = Some(shot.nth..=u64::MAX);
        judgement.scenario = Some(gated(every, grade::limit(Grade::AcceptsWrongResponse, 0)));
        Ok(())
    }

    /// Goes on with an operation a second, for as long as the client has to recover.
    async fn await_recovery(
        &self,
        trial: &Trial,
        mut variant: Variant,
        judgement: &mut Judgement,
    ) -> Result<()> {
        let (recovery, plan) = (trial.subject.waits.recovery, &mut variant.plan);
        let more = (recovery.as_secs() + 2) * plan.targets().len() as u64;
        plan.load.total = plan.operations().map(|total| total + more);
        plan.load.pacing = Pacing::gap(Duration::from_secs(1));
        let within_ms = millis(recovery);
        let is_enough = |run: &Survey| {
            trial.aftermath(run).is_some_and(|(evidence, cue)| evidence.is_settled(cue, within_ms))
        };
        let run = self.run_until(trial, &variant, None, &is_enough).await?;
        let Some((evidence, cue)) = trial.aftermath(&run) else { return Ok(()) };
        let finding = grade::grade(Test::Return { within_ms }, cue, &Norm::default(), &evidence);
        if finding.grade == Grade::NeverRecovers {
            // A client that recovers fails an operation or two.
            let limit = grade::limit(finding.grade, (evidence.operations.len() - cue) as u64 / 2);
            variant.plan.load.total = Some(run.evidence.operations.len() as u64);
            (judgement.finding, judgement.scenario) = (finding, Some(gated(variant, limit)));
        } else {
            judgement.remark = Some("The next operation fails too.".to_owned());
        }
        Ok(())
    }
}

/// Whether the operations after the one that met the fault fail as well.
fn is_stuck(trial: &Trial, run: &Survey) -> bool {
    let is_lasting = |(evidence, cue): (Evidence, usize)| {
        evidence.operations.len() > cue + 1
            && evidence.operations[cue..].iter().all(|operation| !operation.ok)
    };
    has_memory(&trial.subject.variant.plan) && trial.aftermath(run).is_some_and(is_lasting)
}

fn gated(mut variant: Variant, limit: Limit) -> Variant {
    (variant.plan.gate, variant.expect) = (Criteria::of([limit]), None);
    variant
}
