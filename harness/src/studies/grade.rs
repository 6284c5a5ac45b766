//! From what happened in a trial to its grade, for `audit` and `explore`. It starts nothing and reads no clock.

use std::collections::{BTreeMap, BTreeSet};

use flakeline_reports::card::Grade;
use flakeline_reports::class::Class;
use flakeline_reports::gate::{Count, Limit};
use flakeline_reports::history::{Event, Operation};
use flakeline_reports::text::one_line;

/// The name of the rule that a trial is about.
pub const FAULT: &str = "fault";
/// A rule that never fires, whose opportunities count the client's requests.
pub const REQUESTS: &str = "requests";

const ROUNDING: f64 = 1e-6;

/// The part of a small run's history that grades rest on.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub operations: Vec<Operation<'static>>,
    pub fired: BTreeSet<String>,
    pub opportunities: BTreeMap<String, u64>,
    /// The HTTP method of each piece of work that ran twice, if it has one.
    pub duplicates: Vec<Option<String>>,
    /// The notice of a worker that ended or broke the protocol, which it may do between operations.
    pub lost_worker: Option<String>,
    /// The harness fell behind during an operation, which is therefore missing.
    pub was_starved: bool,
}

impl Evidence {
    pub fn add(&mut self, event: &Event<'_>) {
        match event {
            Event::Operation(operation) => self.operations.push(operation.clone().into_owned()),
            Event::Fault { rule, .. } => drop(self.fired.insert(rule.to_string())),
            Event::Tally { opportunities } => self.opportunities.clone_from(opportunities),
            Event::Duplicate { method, .. } => self.duplicates.push(method.as_deref().map(str::to_owned)),
            Event::Notice { what, lost_worker: true } => self.lost_worker = Some(what.to_string()),
            Event::Abandoned { starved: true, .. } => self.was_starved = true,
            _ => {}
        }
    }

    fn of_class(&self, class: &Class) -> Option<&Operation<'static>> {
        self.operations.iter().find(|operation| operation.class.as_ref() == Some(class))
    }

    pub fn requests(&self) -> u64 {
        self.opportunities.get(REQUESTS).copied().unwrap_or(0)
    }

    /// Whether more operations could not change the grade of a lasting change, from which the client must have
    /// recovered `within_ms` after it came with the operation at `cue`.
    pub fn is_settled(&self, cue: usize, within_ms: f64) -> bool {
        let has_recovered =
            matches!(self.operations.get(cue..), Some([.., before, last]) if before.ok && last.ok);
        has_recovered
            || self.is_overdue(cue, within_ms)
            || self.of_class(&Class::Hung).is_some()
            || self.lost_worker.is_some()
    }

    fn is_overdue(&self, cue: usize, within_ms: f64) -> bool {
        matches!(self.operations.get(cue..), Some([cue, .., last]) if last.start_ms - cue.start_ms >= within_ms)
    }
}

/// What a trial asks of the client.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    /// To get through a fault that one operation meets.
    Survive,
    /// The same, and not to take a response that was cut short for a whole one.
    Notice,
    /// The same as `Survive`, but it may also keep the fault from happening.
    Avoid,
    /// To find a host again within this time of a lasting change.
    Return { within_ms: f64 },
}

/// What the client does with no fault, as far as grades depend on it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Norm {
    /// How many connections the operation under test opens.
    pub connections: u32,
    /// For each operation, where the host can count them.
    pub requests: Option<f64>,
    pub repeats_itself: bool,
    /// It is a bundled adapter, which reports `wrong_response` when its library hands it a wrong body. From any other
    /// client, that class shows that it checked.
    pub is_adapter: bool,
    /// The host has acted on the request that meets the fault, and that request changes something.
    pub has_effect: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub grade: Grade,
    pub time_ms: Option<f64>,
    /// The client's words, or why there is no grade.
    pub detail: String,
    /// It opened more connections than it does with no fault; after a lasting change, its last operation opened one.
    pub dialled_again: bool,
    /// The operation asked for the host's name.
    pub looked_up: bool,
}

impl Finding {
    pub fn without_trial(grade: Grade, why: impl Into<String>) -> Self {
        Self { grade, time_ms: None, detail: why.into(), dialled_again: false, looked_up: false }
    }
}

pub fn is_safe_to_repeat(method: &str) -> bool {
    matches!(method, "GET" | "HEAD" | "PUT" | "DELETE")
}

/// The limit that a trial's scenario breaks for as long as the client earns `grade`. It may have `failures` all the same.
pub fn limit(grade: Grade, failures: u64) -> Limit {
    match grade {
        Grade::RunsTwice => Limit::Count { max: 0, of: Count::Duplicates },
        Grade::Hangs => Limit::ClassCount { max: 0, class: Class::Hung },
        Grade::Crashes => Limit::ClassCount { max: 0, class: Class::Crashed },
        Grade::AcceptsWrongResponse => Limit::Count { max: 0, of: Count::Survivals },
        Grade::FailsButApplied => Limit::Count { max: 0, of: Count::FailedButApplied },
        _ => Limit::Count { max: failures, of: Count::Failures },
    }
}

/// `op` is the position of the first operation that is meant to meet the rule [`FAULT`].
pub fn grade(test: Test, op: usize, norm: &Norm, evidence: &Evidence) -> Finding {
    let untried = |why: &str| Finding::without_trial(Grade::NotTried, why);
    let operations = &evidence.operations;
    let is_lasting = matches!(test, Test::Return { .. });
    let found = |grade, operation: &Operation<'_>| Finding {
        grade,
        time_ms: Some(operation.duration_ms),
        detail: operation.error.clone().unwrap_or_default(),
        dialled_again: operation.connections > if is_lasting { 0 } else { norm.connections },
        looked_up: operation.lookups > 0,
    };
    if let Some(crashed) = evidence.of_class(&Class::Crashed) {
        return found(Grade::Crashes, crashed);
    }
    if let Some(notice) = &evidence.lost_worker {
        return Finding::without_trial(Grade::Crashes, notice);
    }
    if evidence.was_starved {
        return untried("the machine was too busy to tell the client's time-out from its own delay");
    }
    let has_fired = evidence.fired.contains(FAULT);
    let unprovoked = &operations[..if has_fired { op.min(operations.len()) } else { operations.len() }];
    if let Some(failed) = unprovoked.iter().find(|operation| !operation.ok) {
        let said = one_line(failed.error.as_deref().unwrap_or_default(), 200);
        return untried(&format!("the client failed before the fault came: {said}"));
    }
    let Some((met @ [first, ..], last)) = operations.get(op..).zip(operations.last()) else {
        return untried("the operation that was to meet the fault did not end");
    };
    if !has_fired && test != Test::Avoid {
        return untried("the client's traffic never met the fault");
    }
    let hung = evidence.of_class(&Class::Hung);
    let Test::Return { within_ms } = test else {
        let operation = hung.or(met.iter().find(|operation| !operation.ok)).unwrap_or(first);
        let asked_again = match norm.requests {
            Some(each) => evidence.requests() as f64 > each * operations.len() as f64 + ROUNDING,
            None => operation.connections > norm.connections,
        };
        let is_fooled = (operation.ok && !asked_again)
            || (norm.is_adapter && operation.class == Some(Class::WrongResponse));
        let is_harmless = |method: &Option<String>| method.as_deref().is_some_and(is_safe_to_repeat);
        let grade = match operation.ok {
            _ if !norm.repeats_itself && !evidence.duplicates.iter().all(is_harmless) => Grade::RunsTwice,
            _ if hung.is_some() => Grade::Hangs,
            _ if test == Test::Notice && is_fooled => Grade::AcceptsWrongResponse,
            true => Grade::Recovers,
            // With no second attempt, reporting the failure is all that a client can do.
            false if norm.has_effect && asked_again && operation.executed > 0 => Grade::FailsButApplied,
            false => Grade::FailsFast,
        };
        return found(grade, operation);
    };
    // A lasting change cuts an operation off at no set point, so whether that one ran twice is chance.
    let well = &met[met.iter().rposition(|operation| !operation.ok).map_or(0, |failed| failed + 1)..];
    match (hung, well) {
        (Some(hung), _) => found(Grade::Hangs, hung),
        (_, [well, ..]) => Finding {
            time_ms: Some(well.start_ms + well.duration_ms - first.start_ms),
            ..found(Grade::Recovers, well)
        },
        _ if evidence.is_overdue(op, within_ms) => {
            Finding { time_ms: Some(last.start_ms - first.start_ms), ..found(Grade::NeverRecovers, last) }
        }
        _ => untried("the trial ended before the client's time to recover was over"),
    }
}

/// The position of the finding that stands for a row whose cut went to several turns, any of which may be the
/// operation's own, and the row's finding. There must be at least one.
pub fn worst(findings: &[Finding]) -> (usize, Finding) {
    let rank = |finding: &Finding| match finding.grade {
        Grade::Recovers => 0,
        Grade::FailsFast => 1,
        Grade::NotApplicable | Grade::NotTried => 2,
        Grade::AcceptsWrongResponse => 3,
        _ => 4,
    };
    let at = (0..findings.len()).rev().max_by_key(|&at| rank(&findings[at])).unwrap_or(0);
    // A client may well overlook the end of a goodbye.
    if findings[at].grade == Grade::AcceptsWrongResponse && findings.iter().any(|other| rank(other) != 3) {
        let why = "the client accepted one short answer, which may be a goodbye, and not another; name the operation's own turn with --turn";
        return (at, Finding::without_trial(Grade::NotTried, why));
    }
    (at, findings[at].clone())
}

#[cfg(test)]
mod tests {
    use Grade::*;

    use super::*;

    const RETURN: Test = Test::Return { within_ms: 3000.0 };

    /// One word for each operation, a second apart: its class or `ok`, with a `+` if it opened a connection. Other
    /// words are events. The rule fires unless one is `unfired`.
    fn evidence(words: &str) -> Evidence {
        let mut evidence = Evidence::default();
        if !words.contains("unfired") {
            evidence.add(&Event::Fault { rule: FAULT.into(), host: "".into(), op: None, at_ms: 0.0 });
        }
        for word in words.split(' ').filter(|&word| word != "unfired") {
            let class = Some(word.trim_end_matches('+')).filter(|&class| class != "ok");
            let event = match word {
                "died" => Event::Notice { what: "".into(), lost_worker: true },
                "remark" => Event::Notice { what: "A worker is slow.".into(), lost_worker: false },
                "starved" => Event::Abandoned { op: 0, host: "".into(), bypassed: false, starved: true },
                "POST" | "GET" => Event::Duplicate {
                    host: "".into(),
                    work: "/a(GET)".into(),
                    method: Some(word.into()),
                    at_ms: 0.0,
                },
                _ => Event::Operation(Operation {
                    ok: class.is_none(),
                    class: class.map(Class::from),
                    connections: word.ends_with('+').into(),
                    start_ms: 1000.0 * evidence.operations.len() as f64,
                    duration_ms: 10.0,
                    ..Operation::default()
                }),
            };
            evidence.add(&event);
        }
        evidence
    }

    #[test]
    fn each_history_gets_its_grade() {
        for (test, history, expected) in [
            (Test::Survive, "ok ok+ ok", Recovers),
            (Test::Survive, "ok reset ok", FailsFast),
            (Test::Survive, "ok hung ok", Hangs),
            (Test::Survive, "ok reset hung", Hangs),
            (Test::Survive, "ok crashed ok", Crashes),
            (Test::Survive, "ok reset died ok", Crashes),
            (Test::Survive, "ok remark ok+ ok", Recovers),
            (Test::Survive, "ok crashed unfired", Crashes),
            (Test::Survive, "ok POST ok+", RunsTwice),
            (Test::Survive, "ok GET ok+", Recovers),
            (Test::Survive, "ok ok unfired", NotTried),
            (Test::Survive, "ok hung unfired", NotTried),
            (Test::Survive, "other reset", NotTried),
            (Test::Survive, "ok", NotTried),
            (Test::Survive, "ok starved ok", NotTried),
            (Test::Notice, "ok ok", AcceptsWrongResponse),
            (Test::Notice, "ok ok+", Recovers),
            (Test::Notice, "ok closed", FailsFast),
            (Test::Notice, "ok wrong_response", FailsFast),
            (Test::Notice, "ok ok unfired", NotTried),
            (Test::Avoid, "ok ok unfired", Recovers),
            (Test::Avoid, "ok died ok+", Crashes),
            (Test::Avoid, "ok closed unfired", NotTried),
            (RETURN, "ok reset refused ok ok", Recovers),
            (RETURN, "ok POST ok ok", Recovers),
            (RETURN, "ok reset refused refused refused", NeverRecovers),
            (RETURN, "ok reset refused", NotTried),
            (RETURN, "ok reset hung", Hangs),
            (RETURN, "ok crashed ok ok", Crashes),
        ] {
            assert_eq!(
                grade(test, 1, &Norm::default(), &evidence(history)).grade,
                expected,
                "{test:?}: {history}"
            );
        }
    }

    #[test]
    fn the_clients_norm_is_allowed_for() {
        let none = Norm::default();
        let counted = Norm { requests: Some(1.0), ..none };
        for (norm, history, requests, expected) in [
            (Norm { is_adapter: true, ..none }, "ok wrong_response", 2, AcceptsWrongResponse),
            (Norm { repeats_itself: true, ..none }, "ok POST ok+", 3, Recovers),
            (Norm { connections: 1, ..none }, "ok+ ok+", 2, AcceptsWrongResponse),
            (counted, "ok ok+", 2, AcceptsWrongResponse),
            (counted, "ok ok", 3, Recovers),
        ] {
            let mut evidence = evidence(history);
            evidence.add(&Event::Tally { opportunities: [(REQUESTS.to_owned(), requests)].into() });
            assert_eq!(grade(Test::Notice, 1, &norm, &evidence).grade, expected, "{norm:?}: {history}");
        }
    }

    #[test]
    fn an_applied_failure_is_a_defect_only_after_another_attempt() {
        let norm = Norm { has_effect: true, ..Norm::default() };
        for (history, expected) in [("reset", FailsFast), ("other+", FailsButApplied)] {
            let mut evidence = evidence(history);
            evidence.operations[0].executed = 1;
            assert_eq!(grade(Test::Survive, 0, &norm, &evidence).grade, expected, "{history}");
        }
    }

    #[test]
    fn a_lasting_change_is_watched_until_the_grade_is_known() {
        for (history, is_settled) in [
            ("ok ok", false),
            ("ok ok ok", true),
            ("ok reset ok", false),
            ("ok reset refused refused", false),
            ("ok reset refused refused refused", true),
            ("ok hung", true),
        ] {
            assert_eq!(evidence(history).is_settled(1, 3000.0), is_settled, "{history}");
        }
        let recovered = grade(RETURN, 1, &Norm::default(), &evidence("ok reset refused ok ok"));
        assert_eq!(recovered.time_ms, Some(2010.0));
    }

    #[test]
    fn of_several_turns_the_worst_counts() {
        for (grades, expected) in [
            (&[Recovers, FailsFast][..], FailsFast),
            (&[Hangs, NotTried], Hangs),
            (&[FailsFast, NotTried], NotTried),
            (&[AcceptsWrongResponse], AcceptsWrongResponse),
            (&[FailsFast, AcceptsWrongResponse], NotTried),
        ] {
            let findings: Vec<_> = grades.iter().map(|&grade| Finding::without_trial(grade, "")).collect();
            assert_eq!(worst(&findings).1.grade, expected, "{grades:?}");
        }
    }
}
