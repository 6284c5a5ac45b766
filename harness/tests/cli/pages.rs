//! The pages in a real browser. Those of `audit` and `sweep` are opened in those commands' tests.

use flakeline_reports::exploration::Exploration;
use flakeline_reports::render::exploration;
use serde_json::{Value, json};

use crate::reports::browse;
use crate::support::Folder;

crate::tests! {
    the_grid_of_200_steps_fits_any_screen_and_opens_by_keyboard: [BROWSER],
    a_run_shows_what_ran_and_it_and_its_comparison_fit_any_screen: [BROWSER],
}

#[track_caller]
fn shows(text: &Value, all: &[&str]) {
    let text = text.as_str().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    all.iter().for_each(|words| assert!(text.contains(words), "no `{words}` in {text}"));
}

fn trial(step: usize, faults: &[&str], grade: &str, finding: Option<usize>) -> Value {
    let injection =
        |fault| json!({"step": "", "fault": fault, "words": format!("the client meets `{fault}`")});
    let what = |nth: u32| if nth == 20 { "FAULT `reset` fires" } else { "the client sends 52 bytes" };
    let length = if step == 3 { 60 } else { 2 };
    let timeline: Vec<_> = (0..length).map(|nth| json!({"at_ms": nth, "what": what(nth)})).collect();
    json!({
        "step": step, "faults": faults.iter().map(injection).collect::<Vec<_>>(), "grade": grade, "finding": finding,
        "ok": grade == "recovers", "message": "<script>reset</script>", "time_ms": 61.5, "timeline": timeline,
    })
}

/// It has one finding, which takes two faults at step 3.
fn explored(steps: usize) -> Exploration {
    let phases: [(&str, &[&str]); 4] = [
        ("lookup", &["servfail", "nxdomain", "dns timeout"]),
        ("connect", &["refuse", "unreachable", "blackhole"]),
        ("request", &["reset", "close", "stall", "status 503"]),
        ("response", &["reset", "close", "stall", "truncate", "vanish"]),
    ];
    let (mut step_list, mut trials, mut found) = (Vec::new(), Vec::new(), 0);
    for (nth, (phase, faults)) in phases.iter().cycle().take(steps).enumerate() {
        let name = format!("api.test:443 {phase} {nth}, POST /orders/{}", "long".repeat(nth % 31));
        step_list.push(
            json!({"name": name, "phase": phase, "like": 1 + nth % 2, "task": format!("task {}", nth / 8)}),
        );
        for (column, fault) in faults.iter().enumerate() {
            trials.push(trial(
                nth,
                &[fault],
                ["recovers", "recovers", "fails fast"][(nth + column) % 3],
                None,
            ));
            if (nth, column) == (3, 0) {
                found = trials.len();
                trials.push(trial(nth, &[fault, "stall"], "runs twice", Some(0)));
            }
        }
    }
    let finding = json!({
        "step": step_list[3]["name"], "faults": ["reset", "stall"], "grade": "runs twice", "scenario": "finding-1.toml",
        "story": "The host ran `POST /orders` twice.", "message": "<script>reset</script>", "also": ["close"], "trial": found,
    });
    let all = json!({
        "version": 1, "subject": "./deploy.sh", "mode": "sandbox", "depth": 2, "steps": steps, "trials": trials.len(),
        "trials_left": 0, "complete": true, "elapsed_ms": 42_000, "findings": [finding], "doubts": [],
        "assumptions": ["A trial `hangs` after 10 s."], "step_list": step_list, "trial_list": trials,
    });
    serde_json::from_value(all).unwrap()
}

fn the_grid_of_200_steps_fits_any_screen_and_opens_by_keyboard() {
    let (folder, explored) = (Folder::new(), explored(200));
    folder.write("explore.html", exploration::html(&explored));
    for view in browse(&folder, "explore.html") {
        shows(
            &view["text"],
            &["✗ 1 defect", "751 trials on 200 steps", "✗²", "response 199", "<script>reset"],
        );
        shows(
            &view["opened"]["text"],
            &["✗ runs twice", "and then the client meets stall", "20.0 ms FAULT reset fires"],
        );
        assert_eq!([&view["opened"]["overflows"], &view["opened"]["closes"]], [false, true]);
    }
    let summary = json!(exploration::terminal(&explored));
    shows(
        &summary,
        &["✗ runs twice: reset+stall", "180 more steps", "reset, then stall at api.test:443 response 3"],
    );
}

fn a_run_shows_what_ran_and_it_and_its_comparison_fit_any_screen() {
    let folder = Folder::new();
    let long = "long".repeat(14);
    let scenario = format!(
        "about = 'It tries `retries`.'
        hosts = [{{ count = 4, serve = 'http' }}]
        client = {{ stack = 'hyper', options.pool = false }}
        load.operations = 300
        gate.unit = 'operation'
        faults = [{{ name = '{long}', kind = 'reset', at = 'response', first = 1, hosts = 'host-1.*' }}]
        variants = {{ {long} = {{}}, fixed.client.options.retries = 1 }}"
    );
    folder.run(&scenario, "--out run").exits(0);
    for view in browse(&folder, "run/report.html") {
        let settings =
            ["stack = \"hyper\"", "retries = 1", "kind = \"reset\"", "at = \"response\"", "first = 1"];
        shows(&view["text"], &settings);
        shows(&view["text"], &["flakeline run scenario-0.toml", "among the failures", "It tries retries."]);
    }
    folder.call("flakeline compare run --out compared").exits(0);
    shows(&browse(&folder, "compared/compare.html")[1]["text"], &["✓ pass", "75 of 300", "at most"]);
}
