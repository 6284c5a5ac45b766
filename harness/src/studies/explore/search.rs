//! Which trials run, in which order, and which of their grades become findings.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use anyhow::Result;
use flakeline_faults::kinds::Point;
use flakeline_faults::symptom::Symptom;
use flakeline_reports::card::Grade;
use flakeline_reports::text::gist;
use futures_util::future::try_join_all;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use tokio::sync::Mutex;

use super::Settings;
use super::bench::Bench;
use super::menu::Role;
use super::progress::Progress;
use super::steps::{Kind, Step};
use super::subject::{Notes, Subject};
use super::trial::{Examiner, Judgement, Shot, Trial};
use crate::controller::Interrupt;

/// A grade is confirmed once it has come this many times more.
const REPEATS: usize = 2;

/// What the trials of one finding have in common: the variant, the task, the kinds of step and the grade.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Topic(Option<String>, Option<String>, Vec<Kind>, &'static str);

pub struct Outcome {
    pub trial: Trial,
    pub judgement: Judgement,
    /// Set if its grade is that of a finding.
    pub topic: Option<Topic>,
    /// It is the trial by which that finding was confirmed.
    pub is_confirmed: bool,
}

pub struct Search<'a> {
    pub bench: &'a Bench,
    pub settings: &'a Settings,
    pub notes: &'a Notes,
    pub progress: &'a Progress,
    /// Ends the trials.
    pub stop: &'a Interrupt,
    /// Ends the confirmations too.
    pub interrupt: &'a Interrupt,
    /// Whether each is confirmed. It is locked while that is being found out.
    pub topics: RefCell<HashMap<Topic, Rc<Mutex<bool>>>>,
}

fn shots(step: &Rc<Step>) -> impl Iterator<Item = Shot> {
    step.aims.iter().map(|&(fault, nth)| Shot { step: Rc::clone(step), fault, nth })
}

fn is_typical(trial: &Trial) -> bool {
    trial.shots.iter().all(|shot| trial.item(shot).line.role != Role::Rare)
}

fn is_silent(trial: &Trial, shot: &Shot) -> bool {
    trial.item(shot).line.is_silent()
}

/// Whether it waits on the way to its grade. A quicker trial then makes the better scenario, so that gets its chance first.
fn is_roundabout(Outcome { trial, judgement, .. }: &Outcome) -> bool {
    match judgement.finding.grade {
        Grade::Matches => false,
        Grade::Hangs if trial.shots.len() == 1 => false,
        _ => is_silent(trial, &trial.shots[0]),
    }
}

/// To the client, a request that is cut is the same as a response that is, and the latter can do more harm.
fn has_worse_twin(trial: &Trial) -> bool {
    trial.shots.iter().any(|shot| {
        trial.subject.menu.point(shot.fault) == Point::Request && shot.step.call.answered.is_some()
    })
}

impl Search<'_> {
    pub async fn run(&self, subjects: &[Rc<Subject>]) -> Result<Vec<Outcome>> {
        let steps = subjects.iter().flat_map(|subject| subject.steps.iter().map(move |step| (subject, step)));
        let mut singles = Vec::new();
        for (row, (subject, step)) in steps.enumerate() {
            // A shard has whole faults, so it needs no other to compare steps, and shards need not agree on an order.
            let is_ours = |shot: &Shot| {
                self.settings.shard.is_none_or(|shard| shot.fault as u64 % shard.of + 1 == shard.index)
            };
            let trial = |shot| Trial { subject: Rc::clone(subject), row, shots: vec![shot] };
            singles.extend(shots(step).filter(is_ours).map(trial));
        }
        let mut outcomes = self.try_all(singles).await?;
        if self.settings.wanted.is_none() {
            self.compare(&mut outcomes).await?;
        }
        if self.settings.depth > 1 {
            let pairs = self.pairs(&outcomes);
            outcomes.extend(self.try_all(pairs).await?);
        }
        Ok(outcomes)
    }

    /// A second fault goes only where neither of the two is a finding alone.
    fn pairs(&self, singles: &[Outcome]) -> Vec<Trial> {
        let place =
            |trial: &Trial| (Rc::as_ptr(&trial.subject), trial.last().step.kind.clone(), trial.last().fault);
        let known: HashSet<_> =
            singles.iter().filter(|it| it.topic.is_some()).map(|it| place(&it.trial)).collect();
        let is_open = |it: &&Outcome| it.topic.is_none() && it.judgement.finding.grade.was_tried();
        let mut pairs = Vec::new();
        for Outcome { trial, judgement, .. } in singles.iter().filter(is_open) {
            for step in judgement.uncovered.iter().cloned().map(Rc::new) {
                pairs.extend(
                    shots(&step)
                        .map(|shot| Trial { shots: vec![trial.shots[0].clone(), shot], ..trial.clone() }),
                );
            }
        }
        // A text may need any two faults, while a defect shows with the typical ones.
        let takes_any = self.settings.wanted.is_some() || !self.settings.faults.is_empty();
        pairs.retain(|pair| {
            !known.contains(&place(pair)) && (takes_any || is_typical(pair) && !has_worse_twin(pair))
        });
        pairs
    }

    /// The likeliest and the most telling first, so that a search which is cut short has been broad.
    fn order(&self, trials: &mut [Trial]) {
        // A wait is best begun early, unless it holds up all else or a match may come sooner.
        let waits_first = !self.bench.is_serial.get() && self.settings.wanted.is_none();
        trials.sort_by_cached_key(|trial| {
            let clues =
                |shot: &Shot| Some(self.settings.wanted.as_ref()?.clues(&shot.step, trial.item(shot).line));
            let clues: usize = trial.shots.iter().filter_map(clues).sum();
            let waits = is_silent(trial, trial.last());
            let is_minor = !(is_typical(trial) || waits && waits_first);
            (Reverse(clues), trial.shots[0].step.number > 1, is_minor, waits != waits_first, trial.row)
        });
    }

    async fn try_all(&self, mut trials: Vec<Trial>) -> Result<Vec<Outcome>> {
        let named = &self.settings.faults;
        let is_named = |trial: &Trial| named.iter().any(|name| name == trial.item(trial.last()).line.name);
        trials.retain(|trial| named.is_empty() || is_named(trial));
        self.order(&mut trials);
        self.progress.expect(trials.len(), trials.first().map_or(1, |trial| trial.shots.len()));
        let examiner =
            &Examiner { bench: self.bench, wanted: self.settings.wanted.as_ref(), stop: self.stop };
        // Only one trial queues for a seat at a time, so a confirmation never waits behind them all.
        let seated = stream::iter(trials).then(|trial| async { (self.bench.seat().await, trial) });
        let outcomes = seated.map(|(seat, trial)| async move {
            if self.stop.has_come() {
                return Ok(None);
            }
            let Some(judgement) = examiner.examine(&trial, trial.usual_slack(), Some(seat?)).await? else {
                return Ok(None);
            };
            let mut outcome = Outcome { trial, judgement, topic: None, is_confirmed: false };
            if !is_roundabout(&outcome) {
                self.consider(&mut outcome).await?;
            }
            self.progress.advance();
            anyhow::Ok(Some(outcome))
        });
        let outcomes: Vec<_> = outcomes.buffer_unordered(usize::MAX).try_collect().await?;
        let mut outcomes: Vec<_> = outcomes.into_iter().flatten().collect();
        let rest = outcomes.iter_mut().filter(|outcome| is_roundabout(outcome) && outcome.topic.is_none());
        try_join_all(rest.map(|outcome| self.consider(outcome))).await?;
        Ok(outcomes)
    }

    async fn consider(&self, outcome: &mut Outcome) -> Result<()> {
        match outcome.judgement.finding.grade {
            grade if !grade.is_defect() => {}
            grade if self.settings.wanted.is_none() || grade == Grade::Matches => {
                self.settle(outcome, grade).await?
            }
            _ => {
                outcome.judgement.remark =
                    Some("It was seen once. Explore without --match to confirm it.".to_owned())
            }
        }
        Ok(())
    }

    /// Finds the clean failures at steps where another attempt would be safe, and where the same fault makes the client
    /// try again elsewhere. Libraries treat a kept connection unlike a new one, so those are not compared.
    async fn compare(&self, outcomes: &mut [Outcome]) -> Result<()> {
        let setting = |trial: &Trial| {
            let Shot { step, fault, .. } = trial.last();
            (Rc::as_ptr(&trial.subject), step.task.clone(), *fault, step.call.is_on_kept_connection)
        };
        let mut survived = HashMap::new();
        for Outcome { trial, judgement, .. } in outcomes.iter() {
            if judgement.finding.grade == Grade::Recovers && judgement.tried_again {
                survived.entry(setting(trial)).or_insert_with(|| trial.last().step.name.clone());
            }
        }
        let suspects = outcomes.iter_mut().filter_map(|outcome| {
            let (trial, shot) = (&outcome.trial, outcome.trial.last());
            let is_suspect = outcome.judgement.finding.grade == Grade::FailsFast
                && trial.item(shot).fault.properties().symptom != Some(Symptom::BadCertificate)
                && shot.step.is_safe_to_repeat(trial.subject.menu.point(shot.fault));
            let elsewhere = survived.get(&setting(trial)).filter(|_| is_suspect)?;
            outcome.judgement.remark = Some(format!("It gets through the same fault at {elsewhere}."));
            outcome.judgement.finding.grade = Grade::FailsOnlyHere;
            Some(self.settle(outcome, Grade::FailsFast))
        });
        try_join_all(suspects).await.map(drop)
    }

    /// Makes a finding of the outcome's grade, unless repetition disproves it. A repeat must be graded `expected`.
    async fn settle(&self, outcome: &mut Outcome, expected: Grade) -> Result<()> {
        let (trial, grade) = (&outcome.trial, outcome.judgement.finding.grade);
        let kinds = trial.shots.iter().map(|shot| shot.step.kind.clone());
        let topic = match grade {
            Grade::Matches => Topic(trial.subject.label.clone(), None, kinds.collect(), grade.words()),
            // A defect lies where the last fault comes, whatever led there.
            _ => {
                let Subject { label, task, .. } = &*trial.subject;
                Topic(label.clone(), task.clone(), vec![trial.last().step.kind.clone()], grade.words())
            }
        };
        let lock = Rc::clone(self.topics.borrow_mut().entry(topic.clone()).or_default());
        let mut is_known = lock.lock().await;
        if !*is_known {
            if let Some(other) = self.disprove(trial, expected, grade).await? {
                outcome.judgement = other;
                return Ok(());
            }
            (*is_known, outcome.is_confirmed) = (true, true);
            self.progress.found(grade, &trial.last().step.name);
        }
        outcome.topic = Some(topic);
        Ok(())
    }

    /// What the trial is to show in place of `grade`, unless that holds.
    async fn disprove(&self, trial: &Trial, expected: Grade, grade: Grade) -> Result<Option<Judgement>> {
        let examiner =
            Examiner { bench: self.bench, wanted: self.settings.wanted.as_ref(), stop: self.interrupt };
        let (mut slack, words) = (trial.usual_slack(), grade.words());
        let unconfirmed =
            |why: &str| Ok(Some(Judgement::untried(format!("it was graded `{words}`, but {why}"))));
        // A busy machine, or what earlier trials left on a real server, shows with no fault too.
        if grade != Grade::Matches {
            let control = examiner.control(trial).await?;
            if let Some(why) = control.failure() {
                return unconfirmed(&format!("the client then failed with no fault too: {}", gist(why, 200)));
            }
            slack = slack.max(3 * control.longest_operation());
        }
        let (mut agreeing, mut others) = (0, Vec::new());
        for _ in 0..2 {
            for again in try_join_all((0..REPEATS).map(|_| examiner.examine(trial, slack, None))).await? {
                match again {
                    None => return unconfirmed("the search was interrupted"),
                    Some(again) if again.finding.grade == expected => agreeing += 1,
                    Some(again) => others.push(again),
                }
            }
            if agreeing == 0 || others.is_empty() {
                break;
            }
        }
        let is_harmless =
            |other: &Judgement| other.finding.grade.was_tried() && !other.finding.grade.is_defect();
        match others.into_iter().find(is_harmless) {
            _ if agreeing >= REPEATS => Ok(None),
            Some(other) if agreeing == 0 => {
                let remark = Some(format!("One run was graded `{words}`, which did not come again."));
                Ok(Some(Judgement { remark, ..other }))
            }
            _ => {
                let step = &trial.last().step.name;
                self.notes
                    .doubt(format!("At {step}, the grade `{words}` came in some runs and not in others."));
                unconfirmed("its repeats differ")
            }
        }
    }
}
