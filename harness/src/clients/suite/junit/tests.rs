use std::ops::Range;
use std::time::{Duration, SystemTime};

use flakeline_reports::history::Stage;

use super::files::Files;
use super::place::{Clock, Placement, place};
use super::read::{Case, Verdict, read};

/// The runner starts then, at 0 on the engine's clock, and runs for a minute.
fn started_at() -> SystemTime {
    humantime::parse_rfc3339("2026-03-01T12:00:00Z").unwrap()
}

fn placed(xml: &str, written_ms: u64) -> Vec<(Case, Placement)> {
    let groups = read(xml, started_at() + Duration::from_millis(written_ms)).unwrap();
    place(groups, &Clock { run: Duration::ZERO..Duration::from_secs(60), started_at: started_at() })
}

fn ms(time: &Range<Duration>) -> Option<(u128, u128)> {
    (!time.is_empty()).then_some((time.start.as_millis(), time.end.as_millis()))
}

fn verdicts(xml: &str) -> Vec<(String, Verdict)> {
    let cases = read(xml, started_at()).unwrap().into_iter().flat_map(|group| group.cases);
    cases.map(|case| (case.name, case.verdict)).collect()
}

fn failed(stage: Stage, error: &str) -> Verdict {
    Verdict::Failed { stage, error: error.to_owned() }
}

/// Two tests that take one second and two, in a suite with these attributes.
fn pair(attributes: &str) -> String {
    format!(
        r#"<testsuite {attributes}><testcase name="a" time="1.0"/><testcase name="b" time="2.0"/></testsuite>"#
    )
}

#[test]
fn pytest_gives_its_stages_and_no_source_code() {
    let xml = r#"<testsuites><testsuite name="pytest">
<testcase classname="test_x" name="test_a"><failure message="assert 503 == 200">def test_a():
&gt;       assert get(timeout=5) == 200
E       assert 503 == 200
E        +  where 503 = get(timeout=5)

test_x.py:3: AssertionError</failure></testcase>
<testcase classname="test_x" name="test_a"><error message='failed on teardown with "OSError"'>E   OSError</error></testcase>
<testcase classname="test_x" name="test_b"><error message='failed on setup with "OSError"'>E   OSError</error></testcase>
<testcase classname="test_x" name="test_c"><skipped type="pytest.xfail" message=""/></testcase>
<testcase classname="" name="test_y"><error message="collection failure">E   ImportError</error></testcase>
</testsuite></testsuites>"#;
    let expected = [
        ("test_x.test_a".to_owned(), failed(Stage::Call, "assert 503 == 200")),
        ("test_x.test_b".to_owned(), failed(Stage::Setup, "OSError")),
        ("test_x.test_c".to_owned(), Verdict::Skipped),
        ("test_y".to_owned(), failed(Stage::Collection, "ImportError")),
    ];
    assert_eq!(verdicts(xml), expected);
}

#[test]
fn java_and_jest_give_their_messages_with_no_frames() {
    let xml = "\u{feff}<?xml version='1.0'?><testsuite name='a.B'>
<testcase name='gets' classname='a.B'><error message='failed' type='a.E'><![CDATA[a.E: failed
\tat a.Timeout.run(Timeout.java:1)
Caused by: java.net.SocketException: Connection reset
\t... 3 more]]></error><system-out>timed out</system-out></testcase>
<testcase name='again' classname='a.B'><flakyError type='a.E'><stackTrace>a.E: once</stackTrace></flakyError></testcase>
<testcase name='api gets' classname='api gets'><failure>Error: \u{1b}read ECONNRESET\n    at TCP.onRead</failure></testcase>
<testcase name='' classname='a.B'><error type='a.E'/></testcase></testsuite>";
    let cause = "a.E: failed\nCaused by: java.net.SocketException: Connection reset";
    let expected = [
        ("a.B.gets".to_owned(), failed(Stage::Call, cause)),
        ("a.B.again".to_owned(), Verdict::Rerun { error: "a.E: once".to_owned() }),
        ("api gets".to_owned(), failed(Stage::Call, "Error: \u{fffd}read ECONNRESET")),
        ("a.B".to_owned(), failed(Stage::Call, "a.E")),
    ];
    assert_eq!(verdicts(xml), expected);
}

#[test]
fn a_go_test_counts_through_its_subtests_unless_it_fails_by_itself() {
    let case = |name, inside| format!(r#"<testcase name="{name}" classname="x/y">{inside}</testcase>"#);
    let failure = r#"<failure message="Failed"><![CDATA[=== RUN   TestA
    y_test.go:9: EOF
--- FAIL: TestA (0.1s)]]></failure>"#;
    let cases = [
        ("TestA", failure),
        ("TestA/1", failure),
        ("TestB", failure),
        ("TestB/1", ""),
        ("TestC", ""),
        ("TestC/1", ""),
    ];
    let found = verdicts(&format!(
        r#"<testsuite name="x/y">{}</testsuite>"#,
        cases.map(|(name, inside)| case(name, inside)).concat()
    ));
    let names: Vec<_> = found.iter().map(|(name, _)| name.as_str()).collect();
    assert_eq!(names, ["x/y.TestA/1", "x/y.TestB", "x/y.TestB/1", "x/y.TestC/1"]);
    assert_eq!(found[0].1, failed(Stage::Call, "y_test.go:9: EOF"));
}

#[test]
fn a_suites_start_and_the_tests_times_bound_each_test() {
    for stamp in
        ["12:00:10.000Z", "13:00:10.000+01:00", "06:30:10.000-0530", "12:00:10.000", "17:45:10.000000"]
    {
        let found = placed(&pair(&format!(r#"timestamp="2026-03-01T{stamp}" time="3.2""#)), 50_000);
        let bounds: Vec<_> =
            found.iter().map(|(_, place)| (ms(&place.possible), ms(&place.certain))).collect();
        let expected = [
            (Some((9_990, 11_211)), Some((10_211, 10_990))),
            (Some((10_990, 13_211)), Some((11_211, 12_990))),
        ];
        assert_eq!(bounds, expected, "{stamp}");
    }
    let to_the_second = placed(&pair(r#"timestamp="2026-03-01T12:00:10" time="3.2""#), 50_000);
    assert_eq!(
        (ms(&to_the_second[0].1.possible), ms(&to_the_second[0].1.certain)),
        (Some((9_990, 12_210)), None)
    );
}

#[test]
fn tests_that_overlap_are_never_certain() {
    let side_by_side = placed(&pair(r#"timestamp="2026-03-01T12:00:10.000Z" time="2.1""#), 50_000);
    for (_, place) in &side_by_side {
        assert_eq!((ms(&place.possible), ms(&place.certain)), (Some((10_000, 12_101)), None));
    }
    let case =
        |at, time| format!(r#"<testcase name="t" timestamp="2026-03-01T12:00:{at}.000Z" time="{time}"/>"#);
    let stamped = placed(&format!("<testsuite>{}{}</testsuite>", case(12, 1), case(10, 5)), 50_000);
    let certain: Vec<_> = stamped.iter().map(|(_, place)| ms(&place.certain)).collect();
    assert_eq!(certain, [Some((10_002, 11_999)), None]);
}

#[test]
fn a_stamp_that_is_no_start_only_ends_the_time() {
    let go = r#"<testsuite name="p" id="0" timestamp="2026-03-01T12:00:30Z" time="1.0"><testcase name="TestA" classname="p" time="1.0"/></testsuite>"#;
    assert_eq!(ms(&placed(go, 50_000)[0].1.possible), Some((0, 32_010)));
    let gotestsum = go.replace(r#" id="0""#, "");
    assert_eq!(ms(&placed(&gotestsum, 50_000)[0].1.possible), Some((0, 50_010)));
    let stamped_when_written = pair(r#"timestamp="2026-03-01T12:00:30.000Z" time="3.0""#);
    assert_eq!(ms(&placed(&stamped_when_written, 30_000)[1].1.possible), Some((990, 30_020)));
}

#[test]
fn only_surefire_is_placed_by_when_its_file_was_written() {
    let surefire = placed(&pair(r#"schema="surefire-test-report-3.0.xsd" time="3.0""#), 30_000);
    assert_eq!(ms(&surefire[0].1.possible), Some((25_910, 28_110)));
    for attributes in [
        r#"time="3.0""#,
        r#"time="3.0" timestamp="2025-03-01T12:00:10Z""#,
        r#"time="3.0" timestamp="01/03/2026 12:00:10 é""#,
        r#"time="3,000" schema="surefire-test-report.xsd""#,
    ] {
        for (_, place) in placed(&pair(attributes), 30_000) {
            let bounds = [&place.certain, &place.possible, &place.outer].map(ms);
            assert_eq!(bounds, [None, None, Some((0, 30_010))], "{attributes}");
        }
    }
}

#[test]
fn only_the_files_of_this_run_are_read_and_each_once() {
    let root = tempfile::Builder::new().prefix("[odd]").tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(root.path().join(name), text).unwrap();
    std::fs::create_dir(root.path().join("deep")).unwrap();
    write("old.xml", &pair(""));
    let folder = root.path().to_string_lossy().into_owned();
    let files = Files::watch(vec![format!("{}/*/n*.xml", glob::Pattern::escape(&folder)), folder]).unwrap();
    write("deep/new.xml", &pair(""));
    write("summary.xml", "<failsafe-summary/>");
    assert_eq!(files.read(false).unwrap().len(), 1);

    write("half.xml", "<testsuite>");
    assert!(files.read(false).unwrap_err().to_string().contains("half.xml"));
    assert_eq!(files.read(true).unwrap().len(), 1);
}
