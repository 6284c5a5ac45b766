//! `--boost` with clients whose operations share state. `ci/bench coverage` repeats such runs a hundred times.

use serde_json::json;

use crate::support::{Folder, Ran, client};

crate::tests! {
    a_pool_that_retries_fails_one_in_a_hundred_million: [],
    the_weights_reach_as_far_back_as_a_fault_harms_a_worker: [PYTHON],
    a_budget_of_retries_is_refused: [PYTHON],
    a_batch_that_drops_its_hosts_is_run_again_until_it_gives_an_interval: [SANDBOX, PYTHON],
    ansible_tells_which_failures_drop_a_host: [SANDBOX, ANSIBLE],
}

const P: f64 = 1e-4;

fn boost(hosts: u64, keys: &str) -> Ran {
    Folder::new().run(&format!("faults = [{{ kind = 'reset', probability = {P} }}]\nhosts = [{{ count = {hosts}, serve = 'http' }}]\n{keys}"), "--boost")
}

/// With overlapping operations the seed does not fix the result, so the bounds are far wider than the interval.
#[track_caller]
fn is_near(ran: &Ran, truth: f64, unit: &str) {
    let [lower, estimate] = ["lower", "estimate"].map(|key| ran.first()["rate"][key].as_f64().unwrap());
    assert!(
        lower > 0.0 && (0.4..2.5).contains(&(estimate / truth)) && ran.first()["boost"]["unit"] == unit,
        "{truth}: {ran}"
    );
}

fn worker(habit: &str, operations: u64) -> String {
    format!(
        "load.operations = {operations}\nclient.workers = 1\nclient.worker = {}",
        json!(["python3", client("keeps_state.py"), habit])
    )
}

fn a_pool_that_retries_fails_one_in_a_hundred_million() {
    is_near(
        &boost(4, "client = { stack = 'hyper', options.retries = 1 }\nload.operations = 1000").exits(0),
        P * P,
        "window",
    );
    is_near(
        &boost(4, "client.stack = 'hyper'\nload = { operations = 1000, per_host = 3 }").exits(0),
        P,
        "window",
    );
}

fn the_weights_reach_as_far_back_as_a_fault_harms_a_worker() {
    is_near(&boost(4, &worker("sulks", 1000)).exits(0), 2.0 * P, "window");
    // Of a host's 20 operations, a fault fails 10.5 on average.
    is_near(&boost(50, &worker("dies", 1000)).exits(0), 10.5 * P, "host");
}

fn a_budget_of_retries_is_refused() {
    boost(4, &worker("budget", 1000)).exits(2).says("budget of retries");
}

fn a_batch_that_drops_its_hosts_is_run_again_until_it_gives_an_interval() {
    let ran =
        boost(30, &format!("client.batch = {}", json!(["python3", client("keeps_state.py"), "drops", "30"])))
            .exits(0);
    is_near(&ran, P, "host");
    assert!(ran.count("boost/seeds") > 1, "{ran}");
}

fn ansible_tells_which_failures_drop_a_host() {
    let folder = Folder::new();
    folder.write("site.yml", "[{hosts: all, gather_facts: false, tasks: [{raw: a, ignore_unreachable: true}, {raw: b}, {raw: c}]}]");
    let scenario = "faults.kind = 'refuse'\nhosts.serve = 'winrm'\nclient = { stack = 'ansible', timeout = '200s', options.playbook = 'site.yml' }";
    let drops: Vec<_> =
        folder.run(scenario, "").events("operation").iter().map(|op| op["drops_host"] == true).collect();
    assert_eq!(drops, [false, true]);
}
