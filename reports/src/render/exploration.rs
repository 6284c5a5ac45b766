//! The result of `explore`, for a terminal and as a page: its findings, and a grid of steps by faults.

use std::collections::BTreeMap;

use askama::Template;

use super::html::{finish, prose};
use super::table::Tone;
use super::terminal::{BOLD, Page, style};
use crate::card::Grade;
use crate::exploration::{Exploration, Finding, Step, Trial};
use crate::gate::Verdict;
use crate::text::{count, counted, duration, gist, one_line, some_of};

const STEPS_ON_TERMINAL: usize = 20;
/// More than this do not fit the page's width.
const MOST_COLUMNS: usize = 20;
/// Of a timeline, for a trial that shows no finding. They would otherwise be nearly all of a large page.
const EVENTS_SHOWN: usize = 30;

#[derive(Template)]
#[template(path = "exploration.html")]
struct Grid<'a> {
    exploration: &'a Exploration,
    tone: Tone,
    columns: Vec<&'a str>,
    rows: Vec<Row<'a>>,
    /// Each grade that the squares have, with their number.
    legend: Vec<(Tone, &'static str, usize)>,
    findings: Vec<Entry<'a>>,
}

struct Row<'a> {
    step: &'a Step,
    /// The variant and the task, where they differ from those of the row above.
    heading: Option<String>,
    /// By column.
    squares: Vec<Option<Square<'a>>>,
    has_finding: bool,
}

/// The trials that begin with one fault at one step.
struct Square<'a> {
    id: String,
    fault: &'a str,
    /// The worst first.
    trials: Vec<&'a Trial>,
    /// The one whose grade the square has.
    worst: &'a Trial,
    tone: Tone,
}

struct Entry<'a> {
    finding: &'a Finding,
    tone: Tone,
    /// Of the square that holds its trial.
    square: Option<String>,
}

struct Event<'a> {
    time: String,
    what: &'a str,
    is_fault: bool,
}

fn first_fault(trial: &Trial) -> &str {
    trial.faults.first().map_or("", |injection| &injection.fault)
}

impl<'a> Grid<'a> {
    fn new(exploration: &'a Exploration) -> Self {
        let mut by_phase: Vec<&Trial> = exploration.trial_list.iter().collect();
        by_phase.sort_by_key(|trial| exploration.step_list.get(trial.step).map(|step| step.phase));
        let (mut columns, mut trials) = (Vec::new(), BTreeMap::<_, Vec<&Trial>>::new());
        for trial in by_phase {
            if !columns.contains(&first_fault(trial)) {
                columns.push(first_fault(trial));
            }
            trials.entry((trial.step, first_fault(trial))).or_default().push(trial);
        }
        let id = |step: usize, fault: &str| {
            Some(format!("t{step}-{}", columns.iter().position(|it| *it == fault)?))
        };
        let heading =
            |step: &Step| step.variant.iter().chain(&step.task).cloned().collect::<Vec<_>>().join(": ");
        let mut rows: Vec<Row<'a>> = Vec::new();
        for (nth, step) in exploration.step_list.iter().enumerate() {
            let square =
                |&fault: &&'a str| Square::new(id(nth, fault)?, fault, trials.remove(&(nth, fault))?);
            let squares: Vec<_> = columns.iter().map(square).collect();
            let has_finding = squares.iter().flatten().any(|square| square.worst.finding.is_some());
            let above = rows.last().map(|row| heading(row.step)).unwrap_or_default();
            rows.push(Row {
                step,
                heading: Some(heading(step)).filter(|it| *it != above),
                squares,
                has_finding,
            });
        }
        let squares = || rows.iter().flat_map(|row| row.squares.iter().flatten());
        let legend = Grade::ALL.into_iter().rev().map(|grade| {
            (grade.into(), grade.words(), squares().filter(|square| square.worst.grade == grade).count())
        });
        let legend = legend.filter(|&(.., squares)| squares > 0).collect();
        let entry = |finding: &'a Finding| Entry {
            finding,
            tone: finding.grade.into(),
            square: exploration
                .trial_list
                .get(finding.trial)
                .and_then(|trial| id(trial.step, first_fault(trial))),
        };
        let findings = exploration.findings.iter().map(entry).collect();
        Self { exploration, tone: exploration.verdict().into(), columns, rows, legend, findings }
    }
}

impl<'a> Square<'a> {
    fn new(id: String, fault: &'a str, mut trials: Vec<&'a Trial>) -> Option<Self> {
        trials.sort_by_key(|trial| (trial.finding.is_none(), !trial.grade.is_defect()));
        let worst = *trials.first()?;
        Some(Self { id, fault, trials, worst, tone: worst.grade.into() })
    }
}

fn tone(trial: &Trial) -> Tone {
    trial.grade.into()
}

/// A long timeline keeps the stretch from just before its first fault, and its end.
fn events(trial: &Trial) -> Vec<Event<'_>> {
    let start = trial.timeline.first().map_or(0.0, |entry| entry.at_ms);
    let each = trial.timeline.iter().map(|entry| Event {
        time: format!("{:.1} ms", (entry.at_ms - start).max(0.0)),
        what: &entry.what,
        is_fault: entry.what.contains("FAULT `"),
    });
    let mut events: Vec<_> = each.collect();
    if trial.finding.is_none() && events.len() > EVENTS_SHOWN {
        let gap = || Event {
            time: String::new(),
            what: "(explore.json has the steps left out here)",
            is_fault: false,
        };
        let fault = events.iter().position(|event| event.is_fault).unwrap_or(0);
        let (from, end) = (fault.saturating_sub(EVENTS_SHOWN / 3), events.len() - EVENTS_SHOWN / 3);
        for stretch in [from + 2 * EVENTS_SHOWN / 3..end, 0..from].into_iter().filter(|it| it.len() > 1) {
            events.splice(stretch, [gap()]);
        }
    }
    events
}

/// A few words for the verdict.
fn outcome(exploration: &Exploration) -> String {
    match (exploration.findings.len() as u64, &exploration.wanted) {
        (0, _) if exploration.verdict() == Verdict::Inconclusive => "inconclusive".to_owned(),
        (0, None) => "no defect".to_owned(),
        (0, Some(_)) => "no match".to_owned(),
        (found, None) => counted(found, "defect"),
        (found, Some(_)) => format!("{} to get the text", counted(found, "way")),
    }
}

fn summary(exploration: &Exploration) -> String {
    let Exploration { steps, trials, trials_left, elapsed_ms, .. } = *exploration;
    let (trials, steps) = (counted(trials as u64, "trial"), counted(steps as u64, "step"));
    let found = match (exploration.findings.len() as u64, &exploration.wanted) {
        (0, None) => "no defect".to_owned(),
        (0, Some(text)) => format!("no way to make the client print “{text}”"),
        (found, None) => counted(found, "defect"),
        (found, Some(text)) => format!("{} to make the client print “{text}”", counted(found, "way")),
    };
    let rest = match (exploration.complete, trials_left) {
        (true, _) => String::new(),
        (false, 0) => " The search was stopped early.".to_owned(),
        (false, left) => format!(" The search was stopped with {} to go.", counted(left as u64, "trial")),
    };
    format!("Found {found} in {trials} on {steps}, which took {}.{rest}", duration(elapsed_ms))
}

/// "depth 2, shard 1/4, sandbox mode".
fn setting(exploration: &Exploration) -> String {
    let shard =
        exploration.shard.map(|shard| format!(", shard {}/{}", shard.index, shard.of)).unwrap_or_default();
    format!("depth {}{shard}, {} mode", exploration.depth, exploration.mode.name())
}

/// The doubts, and each reason why trials could not be made.
fn doubts(exploration: &Exploration) -> Vec<String> {
    let mut untried = BTreeMap::<&str, u64>::new();
    for trial in exploration.trial_list.iter().filter(|trial| trial.grade == Grade::NotTried) {
        *untried.entry(&trial.message).or_default() += 1;
    }
    let untried = untried.into_iter().take(5).map(|(why, trials)| {
        format!("{} could not be made: {}.", counted(trials, "trial"), gist(why, 300).trim_end_matches('.'))
    });
    exploration.doubts.iter().cloned().chain(untried).collect()
}

fn place(finding: &Finding) -> String {
    let variant = finding.variant.as_ref().map(|name| format!(" (variant {name})")).unwrap_or_default();
    format!("{} at {}{variant}", finding.faults.join(", then "), finding.step)
}

pub fn html(exploration: &Exploration) -> String {
    finish(&Grid::new(exploration))
}

pub fn terminal(exploration: &Exploration) -> String {
    let mut page = Page::default();
    let subject = one_line(&exploration.subject, 80);
    page.line(format_args!("{BOLD}Exploration of {subject}{BOLD:#} ({})", setting(exploration)));
    page.blank();
    if exploration.wanted.is_none() {
        list_steps(&mut page, &Grid::new(exploration));
    }
    let loud = style(Verdict::Fail);
    for (number, finding) in (1..).zip(&exploration.findings) {
        page.wrapped(&format!("{loud}{number}. {}{loud:#}: ", finding.grade.words()), &place(finding));
        page.wrapped("  ", &finding.story);
        let fields = [
            ("the client said", gist(&finding.message, 300)),
            ("also with", finding.also.join("; ")),
            ("repeat it with", finding.scenario.clone().unwrap_or_default()),
        ];
        fields.iter().filter(|(_, text)| !text.is_empty()).for_each(|(label, text)| page.field(label, text));
        page.blank();
    }
    exploration.assumptions.iter().for_each(|text| page.field("assumed", text));
    doubts(exploration).iter().for_each(|text| page.field("in doubt", text));
    page.blank();
    page.wrapped("", &summary(exploration));
    let verdict = style(exploration.verdict());
    match exploration.verdict() {
        Verdict::Inconclusive => page.line(format_args!("Verdict: {verdict}inconclusive{verdict:#}")),
        word => page.line(format_args!("Verdict: {verdict}{word}{verdict:#} ({})", outcome(exploration))),
    }
    page.0
}

/// Each step with its faults by grade. Of many steps, those with a finding are the last to be left out.
fn list_steps(page: &mut Page, grid: &Grid<'_>) {
    let mut rows: Vec<_> =
        grid.rows.iter().enumerate().filter(|(_, row)| row.squares.iter().any(Option::is_some)).collect();
    let left_out = rows.len().saturating_sub(STEPS_ON_TERMINAL);
    rows.sort_by_key(|(_, row)| !row.has_finding);
    rows.truncate(STEPS_ON_TERMINAL);
    rows.sort_by_key(|(nth, _)| *nth);
    for (_, row) in rows {
        let step = row.step;
        let variant = step.variant.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        let task = step.task.as_ref().map(|name| format!(", in {name}")).unwrap_or_default();
        page.wrapped("  ", &format!("{variant}{}{task}", step.name));
        let by_grade =
            Grade::ALL.into_iter().rev().filter(|&grade| grade != Grade::NotApplicable).filter_map(|grade| {
                let squares = row.squares.iter().flatten().filter(|square| square.worst.grade == grade);
                let names = |square: &Square<'_>| {
                    square.worst.faults.iter().map(|it| &*it.fault).collect::<Vec<_>>().join("+")
                };
                let faults = some_of(squares.map(names), MOST_COLUMNS);
                (!faults.is_empty())
                    .then(|| format!("{} {}: {faults}", Tone::from(grade).mark, grade.words()))
            });
        by_grade.for_each(|line| page.wrapped("      ", &line));
    }
    if left_out > 0 {
        page.line(format_args!("  {} more steps are on the page that --out writes.", count(left_out as u64)));
    }
    page.blank();
}
