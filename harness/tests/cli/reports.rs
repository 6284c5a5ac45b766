//! Gates, reports, comparisons and shards, through the real harness.

use serde_json::{Value, json};

use crate::rates::built_in;
use crate::support::{Folder, client};

crate::tests! {
    a_scenario_and_a_run_of_format_1_still_open: [],
    a_client_that_loses_its_retry_fails_compare: [] Long,
    compare_refuses_different_faults_and_knows_variants: [],
    four_merged_shards_give_the_failures_of_the_whole_run: [],
    merge_refuses_duplicates_and_mismatches_and_names_missing_shards: [],
    report_rebuilds_every_file_from_the_history_alone: [],
    a_batch_that_skips_most_hosts_is_inconclusive: [SANDBOX, CURL],
    a_gate_can_stop_the_run_early: [],
    repeat_makes_the_run_the_unit: [],
    recovery_is_timed_after_an_outage: [] Sleeps,
    check_warns_of_a_budget_that_cannot_pass: [],
    the_page_works_offline_in_light_and_dark_and_on_a_phone: [BROWSER],
}

const FAULTS: [&str; 2] =
    ["kind = 'reset', probability = '10%'", "kind = 'refuse', probability = '10%', hosts = '50%'"];

fn a_client_that_loses_its_retry_fails_compare() {
    let folder = Folder::new();
    // Up to one other seed in twenty raises a false alarm, as 2 does.
    for (name, retries, seed) in [("base", 1, 1), ("same", 1, 1), ("other-seed", 1, 3), ("lost", 0, 1)] {
        folder
            .run(
                &built_in(&FAULTS[..1], &format!("retries = {retries}"), "operations = 8000"),
                &format!("--seed {seed} --out {name}"),
            )
            .exits(0);
    }
    folder.call("flakeline compare base same").exits(0).says("paired: 0 operations did worse");
    folder.call("flakeline compare base other-seed").exits(0).says("unpaired");
    folder.call("flakeline compare base lost --out compared").exits(1).says("fails more often");
    let row = &serde_json::from_str::<Value>(&folder.read("compared/compare.json")).unwrap()["rows"][0];
    assert!(
        row["ratio_lower"].as_f64() > Some(5.0)
            && row["paired"] == true
            && folder.read("compared/summary.md").contains("✗")
    );
    folder.call("flakeline compare base same --margin 1.01").exits(3);
}

fn compare_refuses_different_faults_and_knows_variants() {
    let folder = Folder::new();
    let variants = "variants = { a = {}, b.client.options.retries = 3, c.faults.reset.probability = 0.1, d.faults.reset.probability = 0.2 }";
    let ran = folder.run(&(built_in(&FAULTS[..1], "", "operations = 1000") + variants), "--out run").exits(0);
    assert_eq!(
        (&ran.report["comparisons"][0]["candidate"], &ran.report["comparisons"][0]["reading"]),
        (&json!("b"), &json!("better"))
    );
    folder.call("flakeline compare run --base-variant b --candidate-variant c").exits(1);
    folder
        .call("flakeline compare run")
        .exits(2)
        .says("the fault `reset` is not the same")
        .says("--allow-different-faults");
    folder.call("flakeline compare run --allow-different-faults").exits(1).says("d against a");
    folder.call("flakeline compare run --base-variant e").exits(2).says("no variant `e`");
}

fn run_shards(folder: &Folder, scenario: &str) {
    folder.write("s.toml", scenario);
    for shard in 1..=4 {
        folder.call(&format!("flakeline run s.toml --seed 5 --shard {shard}/4 --out {shard}")).exits(0);
    }
}

fn four_merged_shards_give_the_failures_of_the_whole_run() {
    let folder = Folder::new();
    run_shards(
        &folder,
        &built_in(
            &[FAULTS[0], FAULTS[1], "kind = 'close', burst = { good = 20, bad = 3 }"],
            "",
            "operations = 4001",
        ),
    );
    let (merged, whole) = (
        folder.call("flakeline merge 3 1 4 2 --out merged").exits(0),
        folder.call("flakeline run s.toml --seed 5 --out whole"),
    );
    assert!(whole.count("failures") > 500);
    assert_eq!(merged.failures(), whole.failures());
    for key in ["operations", "rate", "classes", "faults", "complete"] {
        assert_eq!(merged.first()[key], whole.first()[key], "{key}");
    }
    assert_eq!(merged.report["command"], whole.report["command"]);
}

fn merge_refuses_duplicates_and_mismatches_and_names_missing_shards() {
    let folder = Folder::new();
    run_shards(&folder, &built_in(&[], "", "operations = 200"));
    folder.call("flakeline run s.toml --seed 6 --shard 2/4 --out reseeded").exits(0);
    folder.call("flakeline run s.toml --seed 5 --shard 2/4 --operations 300 --out resized").exits(0);
    for (dirs, said) in [
        ("1 2 1", "both shard 1/4"),
        ("1 reseeded", "their seed differs"),
        ("1 resized", "their scenario differs"),
        ("1 nowhere", "cannot read"),
    ] {
        folder.call(&format!("flakeline merge {dirs} --out merged")).exits(2).says(said);
    }
    assert_eq!(
        folder.call("flakeline merge 1 3 --out merged").exits(3).says("lacks shard 2 and 4").report["complete"],
        false
    );
    folder.call("flakeline run s.toml --shard 1/4").exits(2).says("--seed");
    let fleet_wide = built_in(&["kind = 'reset', when_open_over = 9, across = 'fleet'"], "", "");
    folder.run(&fleet_wide, "--shard 1/2").exits(2).says("its own part of the fleet's load");
}

const HOSTILE: &str = r#"
    faults = [{ kind = 'reset', probability = '20%', between = '0s..1h' }]
    hosts = [{ count = 30, serve = 'echo' }]
    load.operations = 60
    client.exec = ["bash", "-c", '''exec 3<>/dev/tcp/{host}/{port}; echo hi >&3; read -u 3 || exit 1
        [ {op} -lt 50 ] || { printf '=cmd() <script>document.write(1)</script> \033[2J \377\376 ]]>' >&2; exit 1; }''']"#;

fn report_rebuilds_every_file_from_the_history_alone() {
    let folder = Folder::new();
    let ran =
        folder.run(HOSTILE, "--out run").exits(0).says(r"<script>document.write(1)</script> \u{1b}[2J ��");
    std::fs::create_dir(folder.path("copy")).unwrap();
    folder.write("copy/history.jsonl", &ran.history);
    assert!(ran.stdout.starts_with(&folder.call("flakeline report copy").exits(0).stdout));
    for name in ["report.json", "report.html", "junit.xml", "summary.md"] {
        assert!(
            folder.read(&format!("copy/{name}")) == folder.read(&format!("run/{name}"))
                && folder.read(&format!("run/{name}")).contains("cmd()"),
            "{name}"
        );
    }
    let csv = folder.call("flakeline report copy --csv -").exits(0).stdout;
    assert!(
        csv.lines().filter(|line| line.starts_with("default,1,")).count() == 60 && csv.contains(",'=cmd()")
    );

    folder.write("copy/history.jsonl", &ran.history.as_bytes()[..ran.history.len() - 20]);
    folder.call("flakeline report copy").exits(3).says("cut off");
    folder.write("copy/history.jsonl", ran.history.replacen("\"version\":1", "\"version\":2", 1));
    folder.call("flakeline report copy").exits(2).says("upgrade Flakeline");
    folder.write("copy/history.jsonl", ran.history.replacen("\"ok\":", "\"ok\":-", 1));
    folder.call("flakeline report copy --csv half.csv").exits(2).says("is damaged");
    assert!(!folder.path("half.csv").exists());
}

fn a_batch_that_skips_most_hosts_is_inconclusive() {
    let scenario = "hosts = [{ count = 4, serve = 'http' }]
        client.batch = ['curl', '-fsS', 'http://host-1.fleet.test/']";
    let ran = Folder::new().run(scenario, "").exits(3).says("skipped 3 of its 4 hosts");
    assert_eq!(ran.first()["never_contacted"][0], "host-2.fleet.test");
    Folder::new().run(scenario, "--shard 1/4").exits(0);
    let delegates = r#"hosts = [{ count = 4, serve = 'http' }]
        client.batch = ['sh', '{files}/play.sh']
        files.'play.sh' = '''for n in 1 2 3 4; do
            echo '{"host": "host-1.fleet.test", "for": "host-'$n'.fleet.test", "ok": true}'
        done'''"#;
    assert_eq!(Folder::new().run(delegates, "").first()["never_contacted"], json!(["host-1.fleet.test"]));
}

fn a_gate_can_stop_the_run_early() {
    for (retries, code) in [(0, 1), (9, 0)] {
        let scenario = built_in(&FAULTS[..1], &format!("retries = {retries}"), "operations = 2000000")
            + "gate = { max_failure_rate = '1%', stop_early = true }";
        let ran = Folder::new().run(&scenario, "").exits(code).says("sequential test");
        assert!(
            ran.count("operations") < 2_000_000
                && ran.first()["stopped_early"] == true
                && ran.report["complete"] == true
        );
        assert!(code == 1 || ran.stdout.contains("0 of 595 operations"), "{ran}");
    }
}

fn repeat_makes_the_run_the_unit() {
    let scenario =
        built_in(&["kind = 'reset', probability = '10%', between = '0s..'"], "", "operations = 300")
            + "gate.max_failure_rate = '2%'";
    Folder::new().run(&scenario, "").exits(3).says("--repeat");
    let ran = Folder::new().run(&scenario, "--repeat 6").exits(1).says("Korn-Graubard over 6 runs");
    let seeds: Vec<_> = ran.events("start").iter().map(|start| start["seed"].clone()).collect();
    assert_eq!((json!(seeds), ran.count("operations")), (json!([1, 2, 3, 4, 5, 6]), 1800));
}

fn recovery_is_timed_after_an_outage() {
    // A stall that begins inside the window fails its operation two seconds later.
    let scenario = |max: &str| {
        let rules = crate::support::faults(&["kind = 'stall', between = '0s..1s'"]);
        format!(
            "{rules}hosts = [{{ serve = 'http' }}]\nclient = {{ stack = 'hyper', timeout = '2s' }}\nload.operations = 3\ngate.max_recovery = '{max}'"
        )
    };
    Folder::new().run(&scenario("0.5s"), "").exits(1).says("after its window");
    assert!(Folder::new().run(&scenario("1h"), "").exits(0).first()["recovery_ms"].as_f64() >= Some(999.0));
}

fn check_warns_of_a_budget_that_cannot_pass() {
    let folder = Folder::new();
    folder.write("s.toml", built_in(&[], "", "operations = 1000") + "gate.max_failure_rate = '0.1%'");
    folder
        .call("flakeline check s.toml")
        .exits(0)
        .says("cannot pass max_failure_rate on 1,000 operations: that takes 2,995");
    assert_eq!(folder.call("flakeline check s.toml --operations 3000").exits(0).stderr, "");
}

/// What Chromium finds on the page, wide and light, then narrow and dark.
pub fn browse(folder: &Folder, page: &str) -> [Value; 2] {
    let views: [Value; 2] = serde_json::from_str(
        &folder.call(&format!("python3 '{}' {page}", client("browse.py"))).exits(0).stdout,
    )
    .unwrap();
    for view in &views {
        let found = ["overflows", "backticks", "scripts", "requests"].map(|key| &view[key]);
        assert_eq!(json!(found), json!([[], false, 0, 1]), "{page}");
    }
    assert_eq!([&views[0]["background"], &views[1]["background"]], ["rgb(255, 255, 255)", "rgb(20, 23, 28)"]);
    views
}

fn the_page_works_offline_in_light_and_dark_and_on_a_phone() {
    let folder = Folder::new();
    let ran = folder.run(HOSTILE, "--out run").exits(0);
    for view in browse(&folder, "run/report.html") {
        let text = view["text"].as_str().unwrap();
        for words in [
            "✓ pass",
            ran.first()["summary"].as_str().unwrap(),
            "unexplained failure",
            "<script>document.write(1)",
            "Window of reset",
            "--seed 1",
        ] {
            assert!(text.contains(words), "no `{words}` in {text}");
        }
        assert_eq!(view["pictures"], 4);
    }
}

/// The files in `tests/formats` never change: every later release must read them, and draw the same faults.
fn a_scenario_and_a_run_of_format_1_still_open() {
    let folder = Folder::new();
    folder.call(&format!("cp -r '{}/tests/formats/1' saved", env!("CARGO_MANIFEST_DIR"))).exits(0);
    folder.call("flakeline report saved").exits(0).says("fail, as expected");
    let again =
        folder.call("flakeline run saved/scenario.toml --seed 1 --mode portable --out again").exits(0);
    let saved = crate::support::Ran {
        history: folder.read("saved/history.jsonl"),
        ..folder.call("flakeline replay saved --out replayed").exits(0)
    };
    assert!(!saved.failures().is_empty() && again.failures() == saved.failures());
    assert_eq!(saved.first()["classes"], again.first()["classes"]);
}
