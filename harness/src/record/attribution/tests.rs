//! Each row is a trace in a few letters, what the client said, and the class and causes that it must get.

use std::sync::Arc;

use flakeline_faults::address::Via;
use flakeline_faults::engine::{Answer, Engine, HostSpec, Keying, Standing};
use flakeline_faults::kinds::{Connect, Fault};
use flakeline_faults::rule::Rule;

use super::*;
use crate::record::message;

const SYMPTOMS: [(&str, Symptom); 12] = [
    ("dns", Symptom::LookupFailed),
    ("refuse", Symptom::Refused),
    ("unreachable", Symptom::Unreachable),
    ("silence", Symptom::Silence),
    ("reset", Symptom::Reset),
    ("close", Symptom::Closed),
    ("forget", Symptom::Forgotten),
    ("status", Symptom::BadStatus),
    ("limit", Symptom::Rejected),
    ("moved", Symptom::Detour),
    ("odd", Symptom::OddAnswer),
    ("loss", Symptom::Loss),
];
const LATENCY: RuleId = 100;
const BUG: &str = "KeyError: 'id'";

/// `+` connects, `>N` sends N bytes, `<` is answered, `.` is the server's close and `~N` N ms of latency. Any other word
/// is a fault, after a place such as `idle:` if it is not on the operation's own traffic.
fn trace(words: &str) -> Trace {
    let mut trace = Trace { contacted: words.contains(['+', '>']), ..Trace::default() };
    for (id, word) in (0..).zip(words.split_whitespace()) {
        let step = match word.split_at(1) {
            ("+", _) => Step::Connected(Via::FIRST_IPV4),
            (">", bytes) => Step::Sent(bytes.parse().unwrap_or(50)),
            ("<", _) => Step::Answered(10),
            (".", _) => Step::HungUp { by_client: false, is_reset: false },
            ("?", _) => Step::Attempt { via: Via::FIRST_IPV4, answer: Answer::Refuse },
            ("~", ms) => {
                let mut delay = Delay::default();
                (delay.rule, delay.total) =
                    (LATENCY, Duration::from_millis(ms.trim_end_matches('!').parse().unwrap()));
                delay.last_wait = if ms.ends_with('!') { delay.total } else { Duration::ZERO };
                trace.delays.push(delay);
                continue;
            }
            _ => {
                let (place, name) = word.split_once(':').unwrap_or(("", word));
                let place = match place {
                    "earlier" => Place::Earlier,
                    "idle" => Place::Idle,
                    "back" => Place::Backend,
                    "agent" => Place::Agent { path: 0, port: None, standing: Standing::Lasting },
                    "overcome" => Place::Agent { path: 0, port: None, standing: Standing::Overcome },
                    _ => Place::Traffic,
                };
                let rule = SYMPTOMS.iter().position(|(other, _)| *other == name).unwrap();
                Step::Hit(Hit { id, cause: Cause::Rule(rule), symptom: Some(SYMPTOMS[rule].1), place })
            }
        };
        trace.steps.push((Duration::from_millis(id), step));
    }
    trace
}

fn judge(trace: Trace, said: &str, change: impl FnOnce(&mut Failure<'_>)) -> String {
    let (traces, said) = ([trace], message::read(said, |_| false));
    let mut failure = Failure {
        traces: &traces,
        duration: Duration::from_millis(500),
        settled: None,
        said: &said,
        is_batch: false,
        has_memory: true,
        was_answered: false,
        is_taken: &|_| false,
        delays_lookups: &|_| false,
    };
    change(&mut failure);
    let Attribution { class, causes, .. } = attribute(&failure);
    let name = |cause: &Cause| match *cause {
        Cause::Rule(LATENCY) => " latency".to_owned(),
        Cause::Rule(rule) => format!(" {}", SYMPTOMS[rule].0),
        Cause::Limit(limit) => format!(" {limit}"),
    };
    format!("{class}:{}", causes.iter().map(name).collect::<String>())
}

#[test]
fn a_fault_on_an_agent_explains_what_nothing_nearer_does() {
    for (steps, said, expected) in [
        ("agent:silence", "Minion did not return", "timeout: silence"),
        ("agent:reset", "timed out", "timeout: reset"),
        ("agent:loss", "Minion did not return", "other: loss"),
        ("agent:loss", "Connection refused", "refused:"),
        ("agent:reset back:refuse", "Connection refused", "refused: refuse"),
        ("overcome:reset", "Minion did not return", "other: reset"),
        ("overcome:reset agent:close", "Minion did not return", "closed: close"),
        ("overcome:moved", "Minion did not return", "other:"),
    ] {
        assert_eq!(judge(trace(steps), said, |_| {}), expected, "{steps}");
    }
    assert_eq!(judge(trace("agent:reset"), BUG, |failure| failure.is_taken = &|_| true), "reset: reset");
}

#[test]
fn one_operation_at_a_time() {
    for (steps, said, expected) in [
        // The wire gives the class, whatever the words.
        ("refuse ?", "the output has been hidden", "refused: refuse"),
        ("refuse ?", "ssl error", "refused: refuse"),
        ("unreachable ?", "Couldn't connect to server", "unreachable: unreachable"),
        ("dns", "i/o timeout", "dns: dns"),
        ("+ > close", "Connection reset by peer", "closed: close"),
        ("+ > < reset", "", "reset: reset"),
        ("+ > close <", "something odd", "closed: close"),
        ("+ > status < >24", "something odd", "wrong_response: status"),
        ("+ > limit <", "something odd", "other: limit"),
        ("+ > limit <", "Connection refused", "refused: limit"),
        ("+ > .", "something odd", "closed:"),
        ("+ > < .", BUG, "other:"),
        // The words choose among what the wire shows.
        ("silence ? refuse ?", "timed out", "timeout: silence refuse"),
        ("+ > reset refuse ?", "Connection reset", "reset: reset refuse"),
        ("+ > reset + > close", "Connection reset", "reset: reset close"),
        (
            "+ > reset unreachable ?",
            "Connection reset\nCouldn't connect to server",
            "unreachable: reset unreachable",
        ),
        ("+ > reset + >", "timed out", "timeout: reset"),
        ("+ > idle:forget", "timed out", "timeout: forget"),
        ("+ > <", "certificate has expired", "tls:"),
        // A fault that was made good is no cause, unless it used up a retry.
        ("+ > reset + > <", BUG, "other:"),
        ("+ > reset + > <", "Connection reset by peer\nKeyError: 'id'", "other:"),
        ("refuse ? + > <", "Couldn't connect to server\nKeyError: 'id'", "other:"),
        ("+ > status < > <", BUG, "other:"),
        ("refuse ? + >9 < > reset", "hidden", "reset: refuse reset"),
        ("+ > < >70 reset + >60 <", "hidden", "reset: reset"),
        ("refuse ? + > <", "Connection refused", "refused: refuse"),
        // What came before the operation counts only if the client ran into it.
        ("earlier:dns", "Temporary failure in name resolution", "dns: dns"),
        ("earlier:dns > <", BUG, "other:"),
        ("earlier:close", "hidden", "closed: close"),
        ("earlier:close + > <", BUG, "other:"),
        ("earlier:close + > reset", "hidden", "reset: reset"),
        ("earlier:close refuse ?", "hidden", "refused: refuse"),
        ("earlier:silence > ~1", "timed out", "timeout: silence"),
        ("earlier:silence > <", BUG, "other:"),
        // A delay explains only a time-out, and only if it is long enough.
        ("+ > < ~400", BUG, "other:"),
        ("+ > ~2", "timed out", "timeout:"),
        ("+ > ~40", "timed out", "timeout: latency"),
        ("+ > silence ~40", "timed out", "timeout: silence"),
        ("+ > ~400!", "hidden", "timeout: latency"),
        ("+ > loss", "timed out", "timeout: loss"),
        ("+ loss > <", BUG, "other:"),
        ("moved + > <", BUG, "other:"),
        ("+ > odd <", "unexpected EOF", "closed: odd"),
        // A server in between may report a back end's fault as anything.
        ("+ > back:reset <", "HTTP 502", "wrong_response: reset"),
        ("+ > < back:reset", "hidden", "reset: reset"),
        ("+ > back:refuse reset", "Connection reset", "reset: reset"),
    ] {
        assert_eq!(judge(trace(steps), said, |_| {}), expected, "{steps} / {said}");
    }
}

#[test]
fn a_class_that_is_settled_stays_and_still_gets_its_causes() {
    for (steps, class, expected) in [
        ("+ > silence ~1", Class::Hung, "hung: silence"),
        ("+ > ~300", Class::Hung, "hung: latency"),
        ("+ > reset ~300", Class::Crashed, "crashed: reset"),
        ("+ > close <", Class::WrongResponse, "wrong_response: close"),
    ] {
        assert_eq!(judge(trace(steps), "no result", |failure| failure.settled = Some(class)), expected);
    }
}

#[test]
fn among_other_operations_a_hit_explains_only_a_failure_that_could_be_its_own() {
    let shared = |steps| Trace { is_shared: true, ..trace(steps) };
    for (steps, said, expected) in [
        ("+ > reset refuse ? + > <", "Connection reset", "reset: reset"),
        ("+ > reset + > <", "hidden", "reset: reset"),
        ("+ > close", "Connection reset", "closed: close"),
        ("+ > limit < reset", "Connection reset", "reset: reset"),
        ("+ > limit <", "timed out", "timeout:"),
        ("+ > limit <", "too many shells", "other: limit"),
    ] {
        assert_eq!(judge(shared(steps), said, |_| {}), expected, "{steps} / {said}");
    }
    assert_eq!(judge(shared("+ > limit <"), BUG, |failure| failure.is_taken = &|_| true), "other:");
    assert_eq!(judge(shared("+ > reset"), BUG, |failure| failure.was_answered = true), "other:");
}

#[test]
fn a_slow_operation_is_not_charged_for_the_latency_of_the_quick_ones_beside_it() {
    for (each, expected) in [(1, "timeout: silence"), (50, "timeout: silence latency")] {
        let mut trace = Trace { is_shared: true, ..trace("+ > silence ~200") };
        trace.delays[0].longest = Duration::from_millis(each);
        assert_eq!(judge(trace, "timed out", |_| {}), expected);
    }
}

#[test]
fn a_process_that_has_just_started_remembers_no_lookup() {
    assert_eq!(judge(trace("earlier:dns"), BUG, |failure| failure.has_memory = false), "other:");
}

#[test]
fn a_long_operation_keeps_a_cause_from_its_middle() {
    let engine: Arc<Engine> = Engine::new(
        1,
        vec![Rule::new(Fault::Connect(Connect::Refuse))],
        vec![HostSpec::new("host", 80)],
        Keying::Operation,
        |_, _| {},
    );
    let host = engine.host(0);
    host.begin(0, 0);
    for turn in 0..1000 {
        host.tell(Step::Sent(turn + 1));
        if turn == 500 {
            host.hit_limit("max_shells", Symptom::Rejected);
        }
        host.tell(Step::Answered(1));
    }
    let trace = host.end(0);
    assert!(trace.steps.len() < 200);
    assert_eq!(judge(trace, BUG, |_| {}), "other: max_shells");
}
