//! Hunts, sweeps, boosted rates and fleet sizes.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rates::built_in;
use crate::support::{Folder, faults, wait_until};

crate::tests! {
    hunt_finds_a_keep_alive_window_by_the_change_in_connections: [] Long,
    hunt_finds_the_controlpersist_window: [SANDBOX, OLD_SSH] Long,
    hunt_says_what_it_could_have_missed: [],
    boost_brackets_one_in_a_million: [],
    boost_agrees_with_a_plain_run: [] Long,
    sweep_brackets_the_limit_of_hosts_that_shed_load: [BROWSER],
    sweep_leaves_out_points_that_saturate_the_machine: [CURL] Alone,
    a_bad_param_is_refused_and_ctrl_c_keeps_what_was_found: [],
    a_report_answers_for_other_fleet_sizes: [],
}

fn saved(folder: &Folder, name: &str) -> Value {
    serde_json::from_str(&folder.read(name)).unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn hunt_finds_a_keep_alive_window_by_the_change_in_connections() {
    let folder = Folder::new();
    // A request sent in the last round trip before the timer, 0.8 s to 1 s after the response, meets the FIN.
    let rules = faults(&["kind = 'idle', after = '1s'", "kind = 'latency', delay = '100ms'"]);
    folder.write("s.toml", rules + "params.gap = '0s'\nhosts = [{ count = 2, serve = 'http' }]\nclient.stack = 'hyper'\nload = { operations = 4, gap = '{gap}' }");
    folder
        .call("flakeline hunt s.toml --param gap=0s..5s --precision 20ms --out out")
        .exits(1)
        .says("Found a window")
        .says("Confirmed")
        .says("#");
    let hunt = saved(&folder, "out/hunt.json");
    assert!(
        (0.7..1.0).contains(&number(&hunt["window"]["centre"])) && number(&hunt["window"]["to"]) < 1.5,
        "{hunt}"
    );
    // The client reconnects at both 2.5 s and 5 s, so only a blind search would try a gap between them.
    let probes = hunt["probes"].as_array().unwrap();
    assert_eq!(probes.iter().filter(|probe| number(&probe["value"]) > 2.5).count(), 1, "{hunt}");
    assert!(folder.read("out/hunt.html").contains("<circle"));
}

fn hunt_finds_the_controlpersist_window() {
    let folder = Folder::new();
    let scenario = "
        params.gap = '0s'
        hosts = [{ count = 2, serve = 'ssh' }]
        client = { stack = 'openssh', options = { program = 'ssh-8.7', control_persist = '2s' }, warnings.fell_back = 'hello' }
        load = { operations = 8, gap = '{gap}' }";
    folder.write("s.toml", scenario);
    // The master's deadline is a whole second, so a gap of one to two seconds can meet it.
    let ran = folder
        .call("flakeline hunt s.toml --param gap=0.2s..3.4s --precision 250ms --out out")
        .says("Found a window");
    let window = &saved(&folder, "out/hunt.json")["window"];
    assert!((0.5..2.2).contains(&number(&window["centre"])) && number(&window["to"]) < 3.0, "{ran}");
}

fn calm(folder: &Folder) {
    folder.write("s.toml", "params = { gap = '0s', idle = 1 }\nhosts = [{ serve = 'http' }]\nclient.stack = 'hyper'\nload = { operations = 2, gap = '{gap}' }");
}

fn hunt_says_what_it_could_have_missed() {
    let folder = Folder::new();
    calm(&folder);
    folder
        .call("flakeline hunt s.toml --param gap=0s..80ms --trials 9")
        .exits(0)
        .says("Found no window. One narrower than 10 ms could have been missed");
}

/// A client that fails when both of its attempts are reset, which happens at the square of `probability`.
fn twice_unlucky(probability: f64, operations: u32) -> String {
    built_in(
        &[&format!("kind = 'reset', probability = {probability}")],
        "retries = 1, pool = false",
        &format!("operations = {operations}"),
    )
}

fn boost_brackets_one_in_a_million() {
    let ran = Folder::new()
        .run(&(twice_unlucky(1e-3, 4000) + "gate.max_failure_rate = 2e-6"), "--boost")
        .exits(0)
        .says("conditional on the fault model");
    let rate = &ran.first()["rate"];
    assert!(
        (0.7e-6..1e-6).contains(&number(&rate["lower"])) && (1e-6..1.3e-6).contains(&number(&rate["upper"])),
        "{ran}"
    );
    assert_eq!(
        (&ran.report["variants"][1]["name"], &ran.report["variants"][1]["failures"]),
        (&json!("default (unboosted)"), &json!(0))
    );
}

fn boost_agrees_with_a_plain_run() {
    let ran = Folder::new().run(&twice_unlucky(0.1, 4000), "--boost").exits(0);
    let [boosted, plain] = [0, 1].map(|variant| &ran.report["variants"][variant]["rate"]);
    assert!(
        (number(&plain["lower"])..number(&plain["upper"])).contains(&number(&boosted["estimate"]))
            && number(&plain["lower"]) > 0.005,
        "{ran}"
    );
    let [more, fewer] = [0, 1].map(|variant| number(&ran.report["variants"][variant]["failures"]));
    assert!(more > 4.0 * fewer, "{ran}");
    let few = Folder::new().run(&twice_unlucky(0.001, 100), "--boost").exits(0).says("effective sample size");
    assert!(few.count("boost/seeds") > 2, "{few}");
}

fn sweep_brackets_the_limit_of_hosts_that_shed_load() {
    let folder = Folder::new();
    let scenario = "
        params = { open = 1, takes = '10ms' }
        faults = [{ kind = 'refuse', when_open_over = 10 }]
        hosts = [{ count = 2, serve = 'http', takes = '{takes}' }]
        client.stack = 'hyper'
        load = { operations = 400, concurrency = 100, per_host = '{open}' }
        gate = { max_failure_rate = '2%', unit = 'operation' }";
    folder.write("s.toml", scenario);
    // Other tests keep this machine busy, which is no concern of a limit that counts connections.
    let ran = folder
        .call("flakeline sweep s.toml --param open=12,8 --param takes=10ms,50ms --keep-saturated --out out")
        .exits(0);
    let sweep = saved(&folder, "out/sweep.json");
    for (curve, takes_ms) in [(&sweep["curves"][0], 10.0), (&sweep["curves"][1], 50.0)] {
        assert_eq!(curve["knee"], json!({"last_safe": "8", "first_bad": "12"}), "{ran}");
        assert!(
            curve["points"][0]["throughput"]["upper"].is_number()
                && number(&curve["points"][0]["latency"][0]["upper_ms"]) >= takes_ms,
            "{curve}"
        );
    }
    assert_eq!(crate::reports::browse(&folder, "out/sweep.html")[0]["pictures"], 6);
}

fn sweep_leaves_out_points_that_saturate_the_machine() {
    let (folder, cores) = (Folder::new(), std::thread::available_parallelism().unwrap().get());
    let hog =
        json!(["sh", "-c", "curl -s http://{host}:{port}/; timeout 2 sh -c 'while :; do :; done'; true"]);
    folder.write("s.toml", format!("params.size = 1\nhosts = [{{ count = 500, serve = 'http' }}]\nclient.exec = {hog}\nload = {{ operations = '{{size}}', concurrency = 500 }}"));
    folder
        .call(&format!("flakeline sweep s.toml --param size={} --max-failure-rate 99%", cores * 3))
        .exits(3)
        .says("the machine was the bottleneck");
}

fn a_bad_param_is_refused_and_ctrl_c_keeps_what_was_found() {
    let folder = Folder::new();
    calm(&folder);
    for (line, said) in [
        ("hunt s.toml --param gap=2s..1s", "is empty"),
        ("hunt s.toml --param gap=2s", "is not a range"),
        ("hunt s.toml --param gpa=1s..2s", "did you mean `gap`?"),
        ("sweep s.toml --param gap=1s,soon", "--param gap=soon"),
        ("sweep s.toml --param idle=1,2", "changes nothing"),
    ] {
        folder.call(&format!("flakeline {line}")).exits(2).says(said);
    }
    for (command, values, kept) in [
        ("sweep", "10m,1ms --seed 1", "/curves/0/points/0/value"),
        ("hunt", "0s..10m --parallel 1", "/probes/0/value"),
    ] {
        let running =
            folder.start(&format!("flakeline {command} s.toml --param gap={values} --out {command}"));
        wait_until("the second run starts", || {
            ["Point 2", "1 trials"].iter().any(|words| running.logged().contains(words))
        });
        running.signal(Signal::INT);
        running.finish().exits(130).says("incomplete");
        assert!(saved(&folder, &format!("{command}/{command}.json")).pointer(kept).is_some());
    }
}

fn a_report_answers_for_other_fleet_sizes() {
    let folder = Folder::new();
    folder
        .run(&built_in(&["kind = 'reset', pinned = [[7, 0]]"], "", "operations = 2000"), "--out run")
        .exits(0);
    let ran = folder.call("flakeline report run --fleet 200x10 --target 5%").exits(0);
    ran.says("200 hosts x 10 tasks sees a failure 63.2% of the time, 2.5% to 99.6% (extrapolated")
        .says("stay under 5% has 2 hosts.");
}
