//! Hosts with the user's own names, addresses and ports.

use serde_json::json;

use crate::support::{Folder, faults};

crate::tests! {
    fixed_addresses_and_second_ports_meet_their_own_faults: [SANDBOX, IPV6, PYTHON],
    the_built_in_client_trusts_addresses_and_wildcards: [SANDBOX, IPV6],
    names_under_a_wildcard_explain_the_operations_that_call_them: [SANDBOX, CURL],
    a_host_that_the_command_spells_out_explains_every_operation: [SANDBOX, CURL],
    each_host_has_a_process_of_its_own_in_portable_mode: [PYTHON, CURL],
    the_manuals_redis_cluster_is_one_group: [SANDBOX, REDIS],
}

fn fixed_addresses_and_second_ports_meet_their_own_faults() {
    let rest = faults(&[
        "kind = 'refuse', port = 8",
        "kind = 'unreachable', hosts = '192.0.2.5'",
        "kind = 'reset', hosts = '2001:db8::5'",
    ]) + "[[hosts]]\nname = 'one.fleet.test'\nserve = 'echo'\nport = 8\ntarget = false\n\
          [[hosts]]\nnames = ['192.0.2.5', '2001:db8::5', '127.0.0.1']\nserve = 'echo'\ntarget = false";
    let script = "
        import socket
        see(lambda: socket.gethostbyname('one.fleet.test'))
        see(lambda: ping(connect('192.0.2.1', 7)) == ping(connect('127.0.0.1', 7)) == ping(connect()))
        see(lambda: connect('one.fleet.test', 8))
        see(lambda: connect('192.0.2.5', 7))
        see(lambda: ping(connect('2001:db8::5', 7)))
        see(lambda: connect('192.0.2.5', 8))";
    let (seen, ran) = Folder::new().probe("serve = 'echo'\naddress = '192.0.2.1'", &rest, script);
    assert_eq!(
        seen,
        json!(["192.0.2.1", true, "ECONNREFUSED", "EHOSTUNREACH", "ECONNRESET", "ECONNREFUSED"])
    );
    let strays: Vec<_> = ran.events("stray").iter().map(|stray| stray["target"].clone()).collect();
    assert_eq!(strays, ["192.0.2.5:8"]);
}

fn the_built_in_client_trusts_addresses_and_wildcards() {
    let scenario = "client.stack = 'hyper'\nload.operations = 3\n\
                    hosts = { names = ['192.0.2.5', '2001:db8::5', '*.api.test'], serve = 'https' }";
    let ran = Folder::new().run(scenario, "").exits(0);
    assert_eq!((ran.count("operations"), ran.failures()), (3, vec![]));
}

fn names_under_a_wildcard_explain_the_operations_that_call_them() {
    let scenario = faults(&["kind = 'reset', at = 'response', hosts = ['t-1.api.test', 't-3.*']"])
        + "hosts = { name = '*.api.test', serve = 'https' }\nload.operations = 4\n\
           client.exec = ['curl', '-fsS', '-d', 'x', 'https://t-{op}.api.test/']";
    let ran = Folder::new().run(&scenario, "").exits(0);
    assert_eq!(ran.failures(), [1, 3].map(|op| (op, json!("reset"), json!(["reset"]))));
    for op in ran.events("operation") {
        assert_eq!([&op["lookups"], &op["connections"], &op["executed"]], [1, 1, 1], "{op}");
    }
    let hit: Vec<_> = ran.events("fault").iter().map(|fault| fault["host"].clone()).collect();
    assert_eq!(hit, ["t-1.api.test", "t-3.api.test"]);
    assert!(ran.events("stray").is_empty());
}

fn a_host_that_the_command_spells_out_explains_every_operation() {
    let scenario = faults(&["kind = 'refuse', hosts = '192.0.2.5'"])
        + "hosts = { names = ['a.corp.test', '192.0.2.5'], serve = 'http' }\nload.operations = 4\n\
           client.exec = ['sh', '-c', 'curl -fsS http://a.corp.test/ && curl -fsS http://192.0.2.5:80/']";
    let ran = Folder::new().run(&scenario, "");
    assert_eq!(ran.failures(), [0, 1, 2, 3].map(|op| (op, json!("refused"), json!(["refuse"]))));
}

fn each_host_has_a_process_of_its_own_in_portable_mode() {
    let folder = Folder::new();
    let scenario = r#"
        load = { operations = 2, concurrency = 1 }
        client.exec = ["sh", "-c", "curl -fsS http://{host}:{port}/who >> seen"]
        [[hosts]]
        names = ["a.test", "b.test"]
        port = 80
        command = ["sh", "-c", 'cd "{dir}" && echo {n} {host} > who && exec python3 -m http.server -b 127.0.0.1 {port}']
        each = true"#;
    folder.run(scenario, "--mode portable").exits(0);
    assert_eq!(folder.read("seen"), "1 a.test\n2 b.test\n");
}

fn the_manuals_redis_cluster_is_one_group() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/hosts.md")).unwrap();
    let mut examples = manual.split("```").filter_map(|block| block.strip_prefix("toml\n"));
    let group = examples.find(|example| example.contains("--cluster-enabled")).unwrap();
    // The keys `b`, `c` and `a` hash to the first, second and third node.
    let scenario = r#"load.operations = 3
        client.exec = ["sh", "-c", "for key in a b c; do redis-cli -c -h {host} incr $key >> counts; done; redis-cli -h {host} keys '*' > {address}"]
        "#;
    let folder = Folder::new();
    let ran = folder.run(&format!("{scenario}{group}"), "").exits(0);
    assert_eq!((ran.failures(), ran.events("stray")), (vec![], vec![]));
    assert_eq!(folder.read("counts").lines().filter(|count| *count == "3").count(), 3);
    assert_eq!([1, 2, 3].map(|n| folder.read(&format!("10.30.0.{n}"))), ["b\n", "c\n", "a\n"]);
}
