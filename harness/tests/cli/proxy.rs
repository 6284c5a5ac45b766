//! The `proxy` host.

use serde_json::json;

use crate::support::{Folder, Ran, faults};

crate::tests! {
    clients_find_it_in_their_environment_and_each_leg_has_its_faults: [SANDBOX, CURL, PYTHON],
    it_dials_nothing_outside_the_fleet: [SANDBOX, CURL],
    it_reaches_real_servers_in_intercept_mode_from_any_thread: [SANDBOX, IP, CURL, PYTHON],
}

fn through(serve: &str, rules: &[&str], script: &str, operations: u32) -> Ran {
    let scenario = format!(
        "{}hosts = [{{ name = 'api.test', serve = '{serve}' }}, {{ name = 'proxy.test', serve = 'proxy' }}]\n\
         load.operations = {operations}\nclient.exec = {}",
        faults(rules),
        json!(["sh", "-c", script])
    );
    Folder::new().run(&scenario, "")
}

fn clients_find_it_in_their_environment_and_each_leg_has_its_faults() {
    let rules = [
        "kind = 'refuse', name = 'near', hosts = 'proxy.*', pinned = [[1, 0]]",
        "kind = 'status', code = 407, hosts = 'proxy.*', pinned = [[2, 0]]",
        "kind = 'refuse', name = 'far', hosts = 'api.*', pinned = [[3, 0]]",
        "kind = 'reset', at = 'response', hosts = 'api.*', pinned = [[4, 0]]",
        "kind = 'dns', hosts = 'api.*', pinned = [[5, 0]]",
    ];
    let python = "python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1]).read()'";
    for (serve, client) in [("https", "curl -fsS"), ("http", "curl -fsS"), ("https", python)] {
        let ran = through(serve, &rules, &format!("{client} {serve}://{{host}}/bytes/300000"), 6)
            .says("407")
            .says("502");
        let causes: Vec<_> =
            ran.failures().into_iter().map(|(op, _, causes)| json!([op, causes[0]])).collect();
        assert_eq!(
            json!(causes),
            json!([[1, "near"], [2, "status"], [3, "far"], [4, "reset"], [5, "dns"]]),
            "{ran}"
        );
    }
}

fn it_dials_nothing_outside_the_fleet() {
    let ran = through("https", &[], "curl -fsS https://{host}/ && curl -fsS https://other.test/", 1);
    assert_eq!(ran.says("looked up other.test").says("502").count("failures"), 1);
}

fn it_reaches_real_servers_in_intercept_mode_from_any_thread() {
    let scenario = "
        hosts = [{ count = 4, port = 80, command = ['python3', '-m', 'http.server', '{port}'] }, { name = 'proxy.test', serve = 'proxy' }]
        faults = [{ kind = 'refuse', hosts = 'host-2.*' }]
        client.exec = ['curl', '-fsS', 'http://{host}/']
        load.operations = 4";
    let ran = Folder::unprivileged().run(scenario, "--threads 3").says("intercept mode").says("502");
    assert_eq!(ran.failures(), [(1, json!("refused"), json!(["refuse"]))], "{ran}");
}
