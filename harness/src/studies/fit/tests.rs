use flakeline_scenarios::document::{Document, Overrides};
use flakeline_scenarios::source::Source;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

const REFUSED: &str =
    r#"{"msg": "Failed to connect to the host via ssh: Connection refused", "unreachable": true}"#;

/// `REFUSED` stands for that result.
fn try_fit(log: &str) -> Option<Fit> {
    let mut counter = Counter::default();
    let is_log = counter.read("a.log", log.replace("REFUSED", REFUSED).as_bytes()).unwrap();
    Fit::new(counter, None).filter(|_| is_log)
}

fn fit(log: &str) -> Fit {
    try_fit(log).unwrap()
}

/// Hosts, operations, connection failures and other failures.
fn counts(log: &str) -> [u64; 4] {
    let fit = fit(log);
    [fit.hosts, fit.operations, fit.failures, fit.other_failures]
}

fn notes(log: &str) -> String {
    fit(log).notes.join(" ")
}

const LOOPS: &str = r#"
TASK [Copy] ***
ok: [a] => (item=1)
failed: [b] (item=1) => {"msg": "no such file"}
skipping: [a] => (item=2)
failed: [b] (item=2) => REFUSED
changed: [a] => (item=3)
failed: [b] (item=3) => REFUSED
fatal: [b]: UNREACHABLE! => {"msg": "All items completed"}
...ignoring

TASK [Copy] ***
ok: [a] => (item=4)
FAILED - RETRYING: [b]: Copy (1 retries left).
ok: [b] => (item=None)
ok: [b] => (item=None)
ok: [b]
skipping: [c]
"#;

#[test]
fn a_loop_is_one_operation_and_a_skipped_task_is_none() {
    assert_eq!(counts(LOOPS), [2, 4, 1, 0]);
    assert_eq!(json!(fit(LOOPS).classes), json!({"refused": 1}));
}

#[test]
fn a_loop_goes_on_across_the_banners_of_the_free_strategy() {
    let log = "TASK [x] ***\nok: [a] => (item=1)\nTASK [y] ***\nok: [b]\nTASK [x] ***\n";
    assert_eq!(counts(&format!("{log}ok: [a] => (item=2)")), [2, 2, 0, 0]);
    assert_eq!(counts(&format!("{log}ok: [a] => (item=1)")), [2, 3, 0, 0]);
}

#[test]
fn a_task_counts_where_it_ran() {
    let log = "RUNNING HANDLER [x] ***\nok: [a -> localhost]\nfatal: [b -> db(10.0.0.1)]: UNREACHABLE! => REFUSED\n\
               ok: [c -> db] => (item=db)\nok: [c -> lb] => (item=lb)\nfatal: [localhost]: FAILED! => {}";
    assert_eq!(counts(log), [2, 3, 1, 0]);
    assert_eq!(
        json!(fit(log).by_host),
        json!([{"host": "db", "operations": 2, "failures": 1, "classes": {"refused": 1}}])
    );
}

#[test]
fn processes_that_share_a_log_are_followed_apart() {
    let lines = [
        (1, "TASK [x] ***"),
        (1, "ok: [a] => (item=1)"),
        (2, "TASK [x] ***"),
        (2, "ok: [a] => (item=1)"),
        (1, "ok: [a] => (item=2)"),
        (2, "TASK [y] ***"),
        (1, "ok: [a] => (item=3)"),
    ];
    let log =
        lines.map(|(process, line)| format!("2026-12-26 05:22:57,555 p={process} u=me n=ansible | {line}\n"));
    assert_eq!(counts(&log.concat()), [1, 2, 0, 0]);
}

#[test]
fn results_of_several_lines_are_read_whole_and_what_they_quote_is_not_counted() {
    let log = r#"TASK [x] ***
<a> ESTABLISH PSRP CONNECTION FOR USER: me
fatal: [a]: FAILED! => {
    "msg": "Task failed: ('Connection aborted.', ConnectionResetError(104, 'Connection reset by peer'))"
}
fatal: [b]: FAILED! =>
    msg: non-zero return code
    stdout: |-
        TASK [inner] ***
        ok: [c]

        fatal: [d]: UNREACHABLE! => REFUSED
fatal: [e]: UNREACHABLE! => changed=false
  msg: 'Failed to connect to the host via PSRP: Temporary failure in name
    resolution'
"#;
    assert_eq!(counts(log), [3, 3, 2, 1]);
    assert_eq!(
        (json!(fit(log).classes), fit(log).connection),
        (json!({"reset": 1, "dns": 1}), Connection::Psrp)
    );
}

#[test]
fn the_recap_makes_up_only_what_a_whole_run_hid() {
    let recap = "PLAY RECAP ***\na : ok=9 changed=1 unreachable=0 failed=0 skipped=4 rescued=0 ignored=0\n\
                 b : ok=3 changed=0 unreachable=1 failed=0\n";
    let quiet = "TASK [x] ***\nincluded: /a for b.yml for a, b => (item=1)\nchanged: [a]\nfatal: [b]: UNREACHABLE! => REFUSED\n";
    let whole = format!("PLAY [p] ***\n{quiet}{recap}");
    assert_eq!(counts(&whole.repeat(2)), [2, 22, 2, 0]);
    assert_eq!(fit(&whole.repeat(2)).clustering.time, None);
    assert_eq!(counts(&format!("{quiet}{recap}")), [2, 2, 1, 0]);
    assert!(notes(&format!("{quiet}{recap}")).contains("recaps count 9 tasks"));
    assert!(notes(quiet).contains("far too high"));
    assert_eq!(json!(fit(&format!("PLAY [p] ***\nok: [a]\n{recap}")).classes), json!({"other": 1}));
}

#[test]
fn the_ansible_commands_own_results_count() {
    let log = "a | SUCCESS => {\n    \"ping\": \"pong\"\n}\nb | UNREACHABLE! => REFUSED\nc | FAILED | rc=1 >>\nno\n";
    assert_eq!(counts(log), [3, 3, 1, 1]);
}

#[test]
fn the_debug_and_oneline_callbacks_messages_are_found() {
    let debug = "fatal: [a]: FAILED! => {}\n\nMSG:\n\nTask failed: ('Connection aborted.', ConnectionResetError(104))\n";
    let log = format!("{debug}ok: [b]\nc | UNREACHABLE!: Connection refused");
    assert_eq!((fit(&log).operations, json!(fit(&log).classes)), (3, json!({"reset": 1, "refused": 1})));
}

#[test]
fn what_is_no_log_gives_no_rate() {
    for text in
        ["", "GET / 200\nok\n", "fatal: [a]: UNREACHABLE! => REFUSED", "PLAY [p] ***\nok: [localhost]"]
    {
        assert!(try_fit(text).is_none(), "{text}");
    }
}

/// Ten hosts in plays of five tasks, none of which drops a host.
fn fleet(plays: u32, fails: impl Fn(u32, u32) -> bool) -> Fit {
    let task = |step| {
        let result = |host| match fails(host, step) {
            true => format!("fatal: [h{host}]: UNREACHABLE! => REFUSED\n"),
            false => format!("ok: [h{host}]\n"),
        };
        format!("TASK [t{step}] ***\n{}", (0..10).map(result).collect::<String>())
    };
    fit(&(0..plays * 5).map(task).collect::<String>())
}

#[test]
fn clustering_is_told_by_its_kind_and_widens_the_interval() {
    let kinds = |fit: &Fit| {
        [fit.clustering.hosts, fit.clustering.time, fit.clustering.streaks].map(|it| it == Some(true))
    };
    let even = fleet(20, |host, step| (step + 7 * host) % 50 == 0);
    let one_host = fleet(20, |host, step| host == 3 && step % 5 == 1);
    let outages = fleet(20, |_, step| step == 40 || step == 70);
    let streaks = fleet(20, |host, step| step / 5 == 2 * host + 1);
    assert_eq!(
        [&even, &one_host, &outages].map(kinds),
        [[false; 3], [true, false, false], [false, true, false]]
    );
    assert_eq!(kinds(&streaks), [false, false, true]);
    assert_eq!(fleet(20, |_, step| step == 0).clustering.time, Some(true));
    assert_eq!(kinds(&fleet(20, |host, _| host < 5))[..2], [true, false]);
    assert_eq!([even.failures, one_host.failures, outages.failures], [20; 3]);
    assert!(one_host.rate.upper.min(outages.rate.upper) > 2.0 * even.rate.upper);
    assert!(outages.clustering.findings[1].contains("a.log:771 (t70), 10 of 10 tasks"));
}

#[test]
fn an_outage_is_still_placed_after_periods_are_joined() {
    let mut periods = periods::Periods::default();
    for number in 0..10_000 {
        let step = periods.begin(|| number.to_string());
        periods.at(step).operations += 50;
        periods.at(step).failures += if number == 9001 { 50 } else { 0 };
    }
    assert_eq!(periods.bursts().unwrap().place, "9000");
}

#[test]
fn each_probability_allows_for_the_faults_before_it_and_the_scenario_is_valid() {
    let messages = [
        "Connection reset by peer",
        "Code 503",
        "Read timed out",
        "Name or service not known",
        "Permission denied",
        "Connection refused",
        "No route to host",
        "Connection timed out",
        "name resolution",
        "Connection closed",
        "Connection closed by a port 22",
        "Connection reset by a port 22",
    ];
    let failures =
        messages.map(|message| format!("fatal: [a\x07\"]: UNREACHABLE! => {}\n", json!({"msg": message})));
    for (connection, rules) in [(Connection::Ssh, 10), (Connection::Winrm, 11)] {
        let mut counter = Counter::default();
        counter
            .read("a\n.log", format!("{}{}", failures.concat(), "ok: [b]\n".repeat(8)).as_bytes())
            .unwrap();
        let fit = Fit::new(counter, Some(connection)).unwrap();
        let source = Source { text: scenario::write(&fit), ..Source::default() };
        let plan =
            Document::parse(&source).unwrap().resolve(&Overrides::default()).unwrap().variants.remove(0).plan;
        assert_eq!(plan.rules.len(), rules);
        let mut surviving = 1.0;
        for fault in &fit.faults {
            assert!((surviving * fault.probability.estimate - 1.0 / 20.0).abs() < 1e-12);
            surviving *= 1.0 - fault.probability.estimate;
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 150, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damage_spares_the_tasks_after_it(at in 0..LOOPS.len(), cut in 0..30usize, patch in "[ -~\né]{0,6}") {
        let mut log = LOOPS.to_owned();
        log.replace_range(at..(at + cut).min(LOOPS.len()), &patch);
        let fit = fit(&(log + "\nTASK [last] ***\nfatal: [z]: UNREACHABLE! => REFUSED"));
        let hosts: Value = json!(fit.by_host);
        prop_assert!(fit.failures <= fit.operations && hosts.to_string().contains(r#""z""#));
    }
}
