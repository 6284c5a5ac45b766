//! Test suites: the `pytest` stack, and runners that write JUnit XML.

use serde_json::{Value, json};

use crate::support::{Folder, Ran};

crate::tests! {
    each_way_for_a_test_to_end_has_its_result: [SANDBOX, PYTEST],
    a_suite_that_cannot_be_collected_is_refused_unless_a_fault_did_it: [SANDBOX, PYTEST],
    xdist_workers_report_their_own_tests: [SANDBOX, PYTEST],
    junit_xml_is_joined_to_faults_by_time: [SANDBOX, CURL],
    a_runner_that_writes_no_results_is_refused: [],
}

/// Each request to `bad.test` is reset, and each to `down.test` gets a 503.
const FLEET: &str = r#"
    hosts = [{ name = "good.test", serve = "http" }, { name = "bad.test", serve = "http" }, { name = "down.test", serve = "http" }]
    faults = [{ kind = "reset", hosts = "bad.test" }, { kind = "status", code = 503, hosts = "down.test" }]
"#;

const PRELUDE: &str = r#"
import http.client, os, pytest

def get(host, timeout=200):
    connection = http.client.HTTPConnection(host, timeout=timeout)
    connection.request("GET", "/")
    return connection.getresponse().status
"#;

fn pytest(tests: &str, args: &[&str]) -> Ran {
    let folder = Folder::new();
    folder.write("test_it.py", format!("{PRELUDE}{tests}"));
    folder.run(&format!("{FLEET}\nclient = {{ stack = 'pytest', options.args = {} }}", json!(args)), "")
}

/// For each test in a list of the report: its name's last part, its stage, its class and its causes.
fn listed(ran: &Ran, list: &str) -> Vec<String> {
    let keys = |counts: &Value| counts.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(",");
    let describe = |test: &Value| {
        let (name, stage) = (test["name"].as_str().unwrap(), test["stages"][0].as_str().unwrap());
        let name = name.rsplit("::").next().unwrap();
        format!("{name} {stage} {} [{}]", keys(&test["classes"]), keys(&test["causes"]))
    };
    ran.first()["tests"][list].as_array().unwrap_or_else(|| panic!("{ran}")).iter().map(describe).collect()
}

fn each_way_for_a_test_to_end_has_its_result() {
    let tests = r#"
@pytest.fixture(scope="module")
def shared(): get("bad.test")
@pytest.fixture
def tidy():
    yield
    get("bad.test")

def test_good(): assert get("good.test") == 200
def test_unit(): pass
def test_broken(): assert get("good.test", timeout=200) == "\udcff"
def test_reset(): get("bad.test")
def test_same_connection(): raise OSError("the connection is closed")
def test_status(): assert get("down.test", timeout=200) == 200
def test_shared_1(shared): pass
def test_shared_2(shared): pass
def test_tidy(tidy): pass
@pytest.mark.skip
def test_skipped(): pass
@pytest.mark.xfail
def test_xfail(): get("bad.test")
@pytest.mark.xfail
def test_xpass(): pass
@pytest.mark.xfail(strict=True)
def test_strict(): pass
def test_crash(): os._exit(0)
def test_never(): pass
"#;
    let ran = pytest(tests, &[]).says("later tests never ran").says("failed as expected, after a fault");
    let only = [
        "test_reset call reset [reset]",
        "test_same_connection call reset [reset]",
        "test_shared_1 setup reset [reset]",
        "test_shared_2 setup reset [reset]",
        "test_status call wrong_response [status]",
        "test_tidy teardown reset [reset]",
    ];
    assert_eq!(listed(&ran, "only_under_faults"), only, "{ran}");
    let also = ["test_broken call other []", "test_crash call crashed []", "test_strict call other []"];
    assert_eq!(listed(&ran, "also_without_faults"), also, "{ran}");
    assert_eq!((ran.count("operations"), ran.count("failures")), (12, 9));
}

fn a_suite_that_cannot_be_collected_is_refused_unless_a_fault_did_it() {
    pytest("import nothing_so_named", &[])
        .exits(4)
        .says("cannot collect `test_it.py`")
        .says("nothing_so_named");
    let ran = pytest("get('bad.test')", &[]);
    assert_eq!(listed(&ran, "only_under_faults"), ["test_it.py collection reset [reset]"], "{ran}");
}

fn xdist_workers_report_their_own_tests() {
    let tests = "
def test_reset(): get('bad.test')
def test_good(): get('good.test')
def test_unit(): pass
def test_crash(): os._exit(1)
";
    let ran = pytest(tests, &["-n", "2"]);
    assert_eq!(listed(&ran, "only_under_faults"), ["test_reset call reset [reset]"], "{ran}");
    // The reset may fire while the other worker is in this test.
    let rest = [listed(&ran, "also_without_faults"), listed(&ran, "undecided")].concat();
    assert_eq!(rest, ["test_crash call crashed []"], "{ran}");
    assert_eq!(ran.count("operations"), 4);
}

fn junit_xml_is_joined_to_faults_by_time() {
    // The last test gives the words of a reset, though it met none.
    let runner = r#"
        one() {
            stamp=$(date -u +%FT%T.%3NZ); start=$(date -d $stamp +%s%3N)
            said=$(sh -c "$2" 2>&1) && inside= || inside="<failure>$said</failure>"
            ms=$(($(date +%s%3N) - start)); sleep 0.1
            echo "<testcase name='$1' $STAMP='$stamp' time='${ms}e-3'>$inside</testcase>"
        }
        { echo '<testsuite>'
          one good 'curl -sS good.test'; one reset 'curl -sS bad.test'; one liar 'echo Connection reset by peer; false'
          echo '</testsuite>'; } > results.xml
        exit 1
    "#;
    let folder = Folder::new();
    folder.write("runner.sh", runner.replace("$STAMP", "timestamp"));
    let scenario = format!("{FLEET}\nclient = {{ batch = ['sh', 'runner.sh'], junit = 'results.xml' }}");
    let ran = folder.run(&scenario, "");
    assert_eq!(listed(&ran, "only_under_faults"), ["reset call reset [reset]"], "{ran}");
    assert_eq!(listed(&ran, "also_without_faults"), ["liar call reset []"], "{ran}");
    assert_eq!(ran.count("operations"), 3);

    folder.write("runner.sh", runner.replace("$STAMP", "unknown"));
    let ran = folder.run(&scenario, "").says("does not say when some tests ran");
    assert_eq!(listed(&ran, "undecided"), ["liar call reset []", "reset call reset []"], "{ran}");
}

fn a_runner_that_writes_no_results_is_refused() {
    let folder = Folder::new();
    folder.write("old.xml", "<testsuite><testcase name='old'/></testsuite>");
    let scenario = |kind| {
        format!(
            "hosts = [{{ serve = 'http' }}]\nclient = {{ {kind} = ['echo', 'up to date'], junit = '*.xml' }}"
        )
    };
    folder.run(&scenario("batch"), "").exits(4).says("wrote no JUnit XML at `*.xml`").says("up to date");
    folder.run(&scenario("exec"), "").exits(2).says("is for a `batch` client");
}
