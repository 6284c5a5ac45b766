//! Reads JUnit XML. It has no specification, so this follows what the common runners write.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use flakeline_reports::history::Stage;
use roxmltree::{Document, Node};

/// The test cases of one element, in the file's order.
#[derive(Debug)]
pub(super) struct Group {
    pub writer: Writer,
    /// When its file was written.
    pub written_at: SystemTime,
    pub stamp: Option<Stamp>,
    pub time: Option<Duration>,
    pub cases: Vec<Case>,
}

/// The runners whose times have a meaning of their own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Writer {
    /// It may write no timestamp, but it writes each class's file when the class ends.
    Surefire,
    /// Its timestamp is when the log was converted.
    GoJunitReport,
    /// Its timestamp may be from before the build, and it lists the failures first.
    Gotestsum,
    Other,
}

#[derive(Debug)]
pub(super) struct Case {
    pub name: String,
    pub verdict: Verdict,
    pub stamp: Option<Stamp>,
    pub time: Option<Duration>,
    /// It ran several times, and its times are those of one attempt.
    pub was_repeated: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Passed,
    /// It passed after an attempt that failed.
    Rerun {
        error: String,
    },
    Failed {
        stage: Stage,
        error: String,
    },
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stamp {
    /// As if it were UTC, where it names no zone.
    pub at: SystemTime,
    pub has_zone: bool,
    /// By how much the true time may be later.
    pub precision: Duration,
}

/// Nothing for XML of another kind, which runners leave in the same folders.
pub(super) fn read(text: &str, written_at: SystemTime) -> Result<Vec<Group>> {
    // XML forbids most control characters, but runners copy them from a test's output.
    let text = text.replace(|c: char| c < ' ' && !"\t\n\r".contains(c), "\u{fffd}");
    let document = Document::parse(text.trim_start())?;
    let parents = document.descendants().filter(|node| is(node, &["testsuites", "testsuite"]));
    Ok(parents.map(|parent| group(parent, written_at)).collect())
}

fn is(node: &Node<'_, '_>, names: &[&str]) -> bool {
    names.contains(&node.tag_name().name())
}

fn group(parent: Node<'_, '_>, written_at: SystemTime) -> Group {
    let nodes = || parent.children().filter(|node| is(node, &["testcase"]));
    let is_go = |node: Node<'_, '_>| {
        let name = node.attribute("name").unwrap_or_default();
        node.attribute("classname") == parent.attribute("name")
            && ["Test", "Example", "Fuzz", "Benchmark"].iter().any(|start| name.starts_with(start))
    };
    let is_surefire = |schema: roxmltree::Attribute<'_, '_>| schema.value().contains("surefire-test-report");
    let writer = match () {
        () if parent.attributes().any(is_surefire) => Writer::Surefire,
        () if nodes().any(is_go) && parent.has_attribute("id") => Writer::GoJunitReport,
        () if nodes().any(is_go) => Writer::Gotestsum,
        () => Writer::Other,
    };
    let mut cases: Vec<Case> = nodes().map(case).collect();
    // pytest writes a test again if its tear-down fails too.
    cases.dedup_by(|second, first| {
        let is_same = second.name == first.name
            && matches!(second.verdict, Verdict::Failed { stage: Stage::Teardown, .. });
        if is_same && !matches!(first.verdict, Verdict::Failed { .. }) {
            std::mem::swap(&mut first.verdict, &mut second.verdict);
        }
        is_same
    });
    if matches!(writer, Writer::GoJunitReport | Writer::Gotestsum) {
        drop_parents(&mut cases);
    }
    Group { writer, written_at, stamp: stamp_of(parent), time: time_of(parent), cases }
}

/// A Go test repeats the result and the time of its subtests. It stays only if it failed and none of them did.
fn drop_parents(cases: &mut Vec<Case>) {
    let has_failed = |case: &Case| matches!(case.verdict, Verdict::Failed { .. });
    let parents = |of: &dyn Fn(&Case) -> bool| -> HashSet<String> {
        let names = cases.iter().filter(|case| of(case)).map(|case| &case.name);
        names.flat_map(|name| name.match_indices('/').map(|(at, _)| name[..at].to_owned())).collect()
    };
    let (of_any, of_failures) = (parents(&|_| true), parents(&has_failed));
    cases.retain(|case| !if has_failed(case) { &of_failures } else { &of_any }.contains(&case.name));
}

fn case(node: Node<'_, '_>) -> Case {
    let text = |attribute| node.attribute(attribute).unwrap_or_default().trim();
    let name = match (text("classname"), text("name")) {
        ("", name) | (name, "") => name.to_owned(),
        (class, name) if class == name => name.to_owned(),
        (class, name) => format!("{class}.{name}"),
    };
    let child = |names: &[&str]| node.children().find(|child| is(child, names));
    let flaky = child(&["flakyFailure", "flakyError"]);
    let verdict = if let Some(failure) = child(&["failure", "error"]) {
        let stage = match failure.attribute("message").unwrap_or_default() {
            said if said.starts_with("failed on setup with") => Stage::Setup,
            said if said.starts_with("failed on teardown with") => Stage::Teardown,
            "collection failure" => Stage::Collection,
            _ => Stage::Call,
        };
        Verdict::Failed { stage, error: words(failure) }
    } else if child(&["skipped"]).is_some() || ["notrun", "skipped", "disabled"].contains(&text("status")) {
        Verdict::Skipped
    } else {
        flaky.map_or(Verdict::Passed, |flaky| Verdict::Rerun { error: words(flaky) })
    };
    let was_repeated = flaky.or(child(&["rerunFailure", "rerunError"])).is_some();
    Case { name, verdict, stamp: stamp_of(node), time: time_of(node), was_repeated }
}

/// What a failure says, with no stack frames or source code, in which `timeout=5` would read as a time-out.
fn words(failure: Node<'_, '_>) -> String {
    let text: String = failure.descendants().filter(Node::is_text).filter_map(|node| node.text()).collect();
    let is_operand = |line: &str| {
        line.starts_with("+ ") && matches!(line.split_whitespace().nth(1), Some("where" | "and"))
    };
    // pytest marks the lines of an exception.
    let marked: Vec<&str> = text.lines().filter_map(|line| line.strip_prefix("E ")).map(str::trim).collect();
    if !marked.is_empty() {
        return marked.into_iter().filter(|line| !is_operand(line)).collect::<Vec<_>>().join("\n");
    }
    let is_python = text.contains("Traceback (most recent call last)");
    let is_frame = |line: &str| {
        line.starts_with([' ', '\t'])
            && (is_python || ["at ", "... "].iter().any(|start| line.trim_start().starts_with(start)))
    };
    // Go repeats the test's name, which may hold a word such as `Timeout`.
    let is_heading =
        |line: &str| ["=== ", "--- FAIL: "].iter().any(|start| line.trim_start().starts_with(start));
    let text = text
        .lines()
        .filter(|line| !is_frame(line) && !is_heading(line))
        .map(str::trim)
        .collect::<Vec<_>>()
        .join("\n");
    let attribute = |name| failure.attribute(name).unwrap_or_default().trim();
    match (attribute("type"), attribute("message"), text.trim()) {
        ("", "", "") => "the runner gave no reason".to_owned(),
        ("", said, "") | (said, "", "") => said.to_owned(),
        (kind, message, "") => format!("{kind}: {message}"),
        (_, message, text) if message == "Failed" || text.contains(message) => text.to_owned(),
        (_, message, text) => format!("{text}\n{message}"),
    }
}

fn time_of(node: Node<'_, '_>) -> Option<Duration> {
    let text = node.attribute("time")?.trim();
    // Before a point, commas group thousands. With no point a comma could mean either, so the time is unknown.
    let text = match text.split_once('.') {
        Some((whole, fraction)) => format!("{}.{fraction}", whole.replace(',', "")),
        None => text.to_owned(),
    };
    Duration::try_from_secs_f64(text.parse().ok().filter(|&seconds| seconds < 1e9)?).ok()
}

fn stamp_of(node: Node<'_, '_>) -> Option<Stamp> {
    let text = node.attribute("timestamp")?.trim();
    let (local, zone) = text.split_at(text.get(19..)?.find(['Z', '+', '-']).map_or(text.len(), |at| 19 + at));
    let at = humantime::parse_rfc3339_weak(local).ok()?;
    let offset = || {
        let digits: u64 =
            format!("{:0<4}", zone[1..].replace(':', "")).parse().ok().filter(|&digits| digits < 2400)?;
        Some(Duration::from_secs(digits / 100 * 3600 + digits % 100 * 60))
    };
    let at = match zone.bytes().next() {
        Some(b'+') => at.checked_sub(offset()?)?,
        Some(b'-') => at.checked_add(offset()?)?,
        _ => at,
    };
    let precision = Duration::from_millis(1000 / 10u64.pow(local.len().saturating_sub(20).min(3) as u32));
    Some(Stamp { at, has_zone: !zone.is_empty(), precision })
}
