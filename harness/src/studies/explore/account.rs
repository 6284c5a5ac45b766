//! Puts the outcomes of a search into words, and saves a scenario for each finding.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use flakeline_reports::card::Grade;
use flakeline_reports::exploration::{self, Exploration, Finding, Injection, Phase};
use flakeline_reports::text::some_of;

use super::search::Outcome;
use super::steps::Step;
use super::subject::{Notes, Subject, has_memory};
use super::trial::{Shot, Trial};
use crate::controller::out::OutDir;
use crate::studies::grade;
use crate::studies::saved::as_file;
use crate::studies::waits::words;

/// Where the scenarios go.
pub struct Folder<'a> {
    pub out: &'a OutDir,
    /// Where the client starts.
    pub directory: &'a Path,
}

fn name(subject: &Subject, step: &Step) -> String {
    subject.task.as_ref().map_or(step.name.clone(), |task| format!("{}, in `{task}`", step.name))
}

fn injections(trial: &Trial) -> Vec<Injection> {
    let injection = |shot: &Shot| Injection {
        step: shot.step.name.clone(),
        fault: trial.item(shot).line.name.to_owned(),
        words: trial.item(shot).line.words.replace("{}", &shot.step.noun),
    };
    trial.shots.iter().map(injection).collect()
}

fn story(Outcome { trial, judgement, .. }: &Outcome) -> String {
    let waits = &trial.subject.waits;
    let when: Vec<_> = injections(trial).into_iter().map(|injection| injection.words).collect();
    let what = match judgement.finding.grade {
        Grade::Matches => "prints the text".to_owned(),
        Grade::Hangs => format!("is still waiting after {}", words(waits.patience)),
        Grade::NeverRecovers => format!("fails every operation for the next {}", words(waits.recovery)),
        Grade::RunsTwice => "tries again, and the host does the work twice".to_owned(),
        Grade::AcceptsWrongResponse => "takes it for the whole answer".to_owned(),
        Grade::FailsButApplied => "tries again and reports a failure, though the work was done".to_owned(),
        Grade::FailsOnlyHere => "fails".to_owned(),
        grade => grade.words().to_owned(),
    };
    let remark = judgement.remark.as_ref().map(|remark| format!(" {remark}")).unwrap_or_default();
    format!("When {}, the client {what}.{remark}", when.join(", and then "))
}

/// The last line of a hang's message is Flakeline's.
fn own_words(finding: &grade::Finding) -> &str {
    match finding.grade {
        Grade::Hangs => finding.detail.rsplit_once('\n').map_or("", |(said, _)| said),
        _ => &finding.detail,
    }
}

fn save(outcome: &Outcome, name: String, folder: &Folder<'_>) -> Result<Option<String>> {
    let Some(variant) = &outcome.judgement.scenario else { return Ok(None) };
    let (file, directory) = (format!("{name}.toml"), folder.directory.components().collect::<PathBuf>());
    let text = as_file(&name, &story(outcome), &variant.plan, &directory, &folder.out.0.join(&file))?;
    folder.out.write(&file, &text)?;
    Ok(Some(file))
}

/// Fills in the steps, the trials and the findings.
pub fn fill(
    result: &mut Exploration,
    subjects: &[Rc<Subject>],
    mut outcomes: Vec<Outcome>,
    folder: Option<&Folder<'_>>,
) -> Result<()> {
    for subject in subjects {
        result.step_list.extend(subject.steps.iter().map(|step| exploration::Step {
            name: step.name.clone(),
            variant: subject.label.clone(),
            phase: step.kind.phase,
            like: step.like,
            task: step.task.clone(),
        }));
    }
    let place = |shot: &Shot| (shot.fault, shot.step.name.clone());
    outcomes.sort_by_cached_key(|it| (it.trial.row, it.trial.shots.iter().map(place).collect::<Vec<_>>()));
    let confirmed: Vec<_> = outcomes.iter().enumerate().filter(|(_, outcome)| outcome.is_confirmed).collect();
    let faults =
        |outcome: &Outcome| injections(&outcome.trial).into_iter().map(|it| it.fault).collect::<Vec<_>>();
    for &(position, outcome) in &confirmed {
        let (trial, own) = (&outcome.trial, faults(outcome));
        let alike = outcomes.iter().filter(|other| other.topic == outcome.topic);
        let also: BTreeSet<_> =
            alike.map(faults).filter(|other| other.len() == own.len() && *other != own).collect();
        let file = format!("finding-{}", result.findings.len() + 1);
        result.findings.push(Finding {
            step: name(&trial.subject, &trial.last().step),
            variant: trial.subject.label.clone(),
            faults: own,
            grade: outcome.judgement.finding.grade,
            scenario: folder.map(|folder| save(outcome, file, folder)).transpose()?.flatten(),
            story: story(outcome),
            message: own_words(&outcome.judgement.finding).to_owned(),
            also: also.into_iter().map(|faults| faults.join(", then ")).collect(),
            trial: position,
        });
    }
    for Outcome { trial, judgement, topic, .. } in &outcomes {
        let operation = judgement.operation.as_ref();
        result.trial_list.push(exploration::Trial {
            step: trial.row,
            faults: injections(trial),
            grade: judgement.finding.grade,
            ok: operation.map(|operation| operation.ok),
            class: operation.and_then(|operation| operation.class.clone()),
            message: judgement.finding.detail.clone(),
            remark: judgement.remark.clone(),
            time_ms: judgement.finding.time_ms,
            timeline: operation.map(|operation| operation.story.clone()).unwrap_or_default(),
            finding: confirmed.iter().position(|(_, finding)| finding.topic == *topic),
        });
    }
    result.steps = result.step_list.len();
    result.trials = result.trial_list.iter().filter(|trial| trial.grade.was_tried()).count();
    Ok(())
}

/// Notes what the grades of `subject` rest on.
pub fn state_assumptions(subject: &Subject, notes: &Notes) {
    notes.assume(format!(
        "An operation hangs if it has no result {} after a fault (--timeout); a longer time-out of the client's own would not show.",
        words(subject.waits.patience)
    ));
    if has_memory(&subject.variant.plan) {
        notes.assume(format!(
            "The client has {} to recover from a fault (--recovery).",
            words(subject.waits.recovery)
        ));
    }
    if subject.steps.iter().any(|step| step.like > 3) {
        notes.assume("Of many like steps, only the first two and the last are tried.".to_owned());
    }
    let plan = &subject.variant.plan;
    let keeps_ledger = |step: &Step| {
        let mut groups = plan.hosts().filter(|(name, _)| *name == step.call.host);
        step.call.is_understood(&subject.menu) || groups.any(|(_, group)| !group.server.actions().is_empty())
    };
    let requests = subject.steps.iter().filter(|step| step.kind.phase == Phase::Request);
    let opaque: BTreeSet<_> =
        requests.filter(|step| !keeps_ledger(step)).map(|step| &step.call.host).collect();
    if !opaque.is_empty() {
        notes.assume(format!(
            "The protocol of {} is opaque to Flakeline, so the ledger cannot know whether work there ran twice, or was applied.",
            some_of(opaque, 3)
        ));
    }
}
