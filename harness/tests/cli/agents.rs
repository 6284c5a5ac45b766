//! Many long-lived clients, each at an address of its own, and the operations that measure them.

use serde_json::{Value, json};

use crate::support::{Folder, Ran, client, faults, marker, processes_with};

crate::tests! {
    each_agent_has_its_own_address_name_and_folder: [SANDBOX, PYTHON],
    a_forgotten_connection_explains_only_its_own_agents_failures: [SANDBOX, PYTHON] Sleeps,
    an_operation_on_the_whole_fleet_names_the_agent_that_failed_it: [SANDBOX, PYTHON],
    an_agent_that_reconnects_and_stays_deaf_is_explained: [SANDBOX, PYTHON] Sleeps,
    an_agent_that_dies_of_a_fault_is_a_result: [SANDBOX, PYTHON] Sleeps,
    an_agent_that_cannot_start_is_the_harnesses_trouble: [SANDBOX],
    faults_of_every_stage_single_out_an_agent: [SANDBOX, IPV6, CURL],
    one_process_serves_several_ports: [SANDBOX, PYTHON, CURL],
}

/// Three agents of `hub.py`, with more keys for them. Each operation asks the hub to ping its agent.
fn fleet(habit: &str, keys: &str, rest: &str) -> String {
    let hub = format!("'python3', '-S', '{}'", client("hub.py"));
    format!(
        "hosts = [{{ name = 'hub.test', port = 7000, command = [{hub}, 'serve', '{{port}}'] }}]
        client.exec = [{hub}, 'ping', '{{host}}']
        gate.max_failures = 0
        {rest}
        [[agents]]
        name = 'a-{{n}}.test'
        count = 3
        command = [{hub}, 'agent', '{{host}}', '{habit}']
        ready_log = 'ready on'
        {keys}"
    )
}

/// The host, class and causes of each failure.
fn failed(ran: &Ran) -> Vec<Value> {
    let operations = ran.events("operation").into_iter().filter(|op| op["ok"] == false);
    operations.map(|op| json!([op["host"], op["class"], op["causes"]])).collect()
}

fn each_agent_has_its_own_address_name_and_folder() {
    let (folder, marker) = (Folder::new(), marker());
    let others = format!(
        "[[agents]]
        names = ['x.test']
        target = false
        files.note = '{{host}} is number {{n}} at {{address}}'
        command = ['sh', '-c', 'cat \"{{dir}}/note\"; echo; hostname -f; setsid sleep {marker} & sleep {marker}']
        ready_log = '(?m)^x.test$'"
    );
    let scenario = fleet("", &format!("address = '10.40.0.{{n}}'\n{others}"), "load.operations = 6");
    let ran = folder.run(&scenario, "--out out").exits(0);
    assert_eq!((ran.count("operations"), ran.events("stray")), (6, vec![]));
    let log = |name: &str| folder.read(&format!("out/servers/default/seed-1/{name}.log"));
    assert_eq!(log("a-2.test"), "ready on a-2 at 10.40.0.2\n");
    assert!(log("hub.test-7000").contains("a-3.test is at 10.40.0.3"));
    assert_eq!(log("x.test"), "x.test is number 1 at 198.18.0.4\nx.test\n");
    assert_eq!(processes_with(&marker), 0);
    folder.run(&scenario, "--mode portable").exits(2).says("cannot give each agent an address of its own");
}

fn a_forgotten_connection_explains_only_its_own_agents_failures() {
    let nat = faults(&["kind = 'idle', after = '2500ms', then = 'forget', from = 'a-2.test'"]);
    let rest = format!(
        "{nat}load = {{ operations = 6, gap = '3s' }}\nkernel = {{ tcp_keepalive_time = 1, tcp_keepalive_intvl = 1 }}"
    );
    // The third agent's last operation fails for a reason of its own.
    let scenario = fleet("", "", &rest)
        .replace("client.exec = [", "client.exec = ['sh', '-c', '[ {op} != 5 ] && exec \"$@\"', '-', ");
    let folder = Folder::new();
    let mut failures = failed(&folder.run(&scenario, "--out out").exits(1));
    failures.sort_by_key(Value::to_string);
    failures.dedup();
    assert_eq!(failures, [json!(["a-2.test", "timeout", ["idle"]]), json!(["a-3.test", "other", []])]);
    folder.call("flakeline explain out --op 4").says("on the way from a-2.test to hub.test:7000");
    assert_eq!(folder.run(&fleet("keepalive", "", &rest), "").exits(0).events("fault").len(), 0);
}

fn an_operation_on_the_whole_fleet_names_the_agent_that_failed_it() {
    let rest = faults(&["kind = 'down', from = 'a-3.*', between = '0s..'"])
        + "load = { operations = 3, gap = '200ms' }";
    let scenario = fleet("", "target = false", &rest)
        .replace("'ping', '{host}'", "'ping', 'a-1.test', 'a-2.test', 'a-3.test'");
    let last = Folder::new().run(&scenario, "").exits(1).events("operation").remove(2);
    assert_eq!(
        json!([last["host"], last["causes"], last["struck"]]),
        json!(["hub.test", ["down"], ["a-3.test"]])
    );
}

/// The hub's second ping to the first agent is reset.
fn second_ping_is_reset(rounds: u64, gap: &str) -> String {
    let reset = faults(&["kind = 'reset', from = 'a-1.test', at = 'request', every = 3"]);
    format!("{reset}load = {{ operations = {}, gap = '{gap}' }}", 3 * rounds)
}

fn an_agent_that_reconnects_and_stays_deaf_is_explained() {
    let ran = Folder::new().run(&fleet("forgetful", "", &second_ping_is_reset(3, "1s")), "").exits(1);
    let blame: Vec<_> = failed(&ran).iter().map(|failure| json!([failure[0], failure[2]])).collect();
    assert_eq!(blame, vec![json!(["a-1.test", ["reset"]]); 2]);
}

fn an_agent_that_dies_of_a_fault_is_a_result() {
    let (folder, rest) = (Folder::new(), second_ping_is_reset(3, "2s"));
    let ran = folder.run(&fleet("brittle", "", &rest), "").exits(1).says("The agent a-1.test ended");
    assert_eq!(failed(&ran).last(), Some(&json!(["a-1.test", "crashed", ["reset"]])));
    let ran = folder.run(&fleet("brittle", "restart = '10ms'", &rest), "--out out").says("was started again");
    assert_eq!(ran.count("unexplained"), 0);
    assert_eq!(folder.read("out/servers/default/seed-1/a-1.test.log").matches("ready on").count(), 2);

    let rest = faults(&["kind = 'refuse', from = 'a-2.test'"]) + "load = { operations = 6, gap = '200ms' }";
    let ran = folder.run(&fleet("brittle", "", &rest), "").exits(1).says("ConnectionRefusedError");
    assert_eq!(failed(&ran), vec![json!(["a-2.test", "crashed", ["refuse"]]); 2]);
}

fn an_agent_that_cannot_start_is_the_harnesses_trouble() {
    let run = |keys: &str| {
        let scenario = format!("hosts.serve = 'echo'\nclient.exec = ['true']\nagents = {{ {keys} }}");
        Folder::new().run(&scenario, "").exits(4)
    };
    run("command = ['sh', '-c', 'echo no licence; exit 3']")
        .says("the agent agent-1.fleet.test ended before the load began (exit status: 3)")
        .says("no licence");
    run("command = ['sleep', '60'], ready_timeout = '200ms'").says("it has connected to no host");
}

fn faults_of_every_stage_single_out_an_agent() {
    let rules = faults(&[
        "kind = 'refuse', from = 'a-1'",
        "kind = 'unreachable', from = 'a-2'",
        "kind = 'dns', reply = 'servfail', from = 'a-3'",
        "kind = 'status', code = 503, from = 'a-4'",
        "kind = 'reset', from = 'a-5'",
    ]);
    let scenario = format!(
        "hosts = [{{ name = 'web.test', serve = 'https', addresses = ['ipv6', 'ipv4'] }}]
        client.exec = ['sh', '-c', 'until test -e \"{{files}}/{{host}}\"; do sleep 0.05; done']
        load.operations = 6
        {rules}
        [[agents]]
        name = 'a-{{n}}'
        count = 6
        wait = false
        command = ['sh', '-c', \"\"\"
          for family in 4 6; do curl -$family -fso /dev/null https://web.test; printf '%s ' $?; done
          [ {{n}} != 6 ] || curl -s http://web.test:81; touch '{{files}}/{{host}}'; exec sleep 600\"\"\"]"
    );
    let folder = Folder::new();
    let ran = folder.run(&scenario, "--out out").says("127.2.0.1:81");
    let codes = [1, 2, 3, 4, 6].map(|n| folder.read(&format!("out/servers/default/seed-1/a-{n}.log")));
    assert_eq!(codes, ["7 7 ", "7 7 ", "6 6 ", "22 22 ", "0 0 "], "{ran}");
    let mut fired: Vec<_> =
        ran.events("fault").iter().map(|it| format!("{} {}", it["host"], it["rule"])).collect();
    fired.sort();
    fired.dedup();
    assert_eq!(fired.join(",").replace('"', ""), "a-1 refuse,a-2 unreachable,a-3 dns,a-4 status,a-5 reset");
}

fn one_process_serves_several_ports() {
    let scenario = "
        client.exec = ['sh', '-c', 'curl -fsS http://{host}/{host}-a && curl -fsS http://{host}:81/{host}-b']
        load.operations = 2
        faults = [{ kind = 'refuse', hosts = 'web-2.test', port = 81 }]
        [[hosts]]
        name = 'web-{n}.test'
        count = 2
        each = true
        port = 80
        other_ports = [81]
        command = ['sh', '-c', \"\"\"cd '{dir}'; mkdir a b; touch a/{host}-a b/{host}-b
          python3 -m http.server -d a {port} & exec python3 -m http.server -d b {port_81}\"\"\"]";
    assert_eq!(failed(&Folder::new().run(scenario, "")), [json!(["web-2.test", "refused", ["refuse"]])]);
}
