//! `serve`, driven by Toxiproxy's own Python client and by the requests that its other clients send.

use rustix::process::Signal;

use crate::support::{BINARY, Folder, Ran, client, wait_until};

crate::tests! {
    an_api_beyond_loopback_earns_a_warning: [SANDBOX],
    the_python_client_drives_every_call: [TOXIPROXY],
    each_toxic_has_its_effect_and_the_seed_works: [TOXIPROXY] Sleeps,
    the_other_clients_requests_are_accepted_and_bad_ones_change_nothing: [TOXIPROXY],
    a_refused_request_leaves_its_connection_usable_or_says_otherwise: [TOXIPROXY],
    a_bad_listen_address_leaves_the_proxy_working: [TOXIPROXY],
    a_wildcard_listens_in_both_families: [SANDBOX, IPV6, TOXIPROXY],
    a_bad_config_is_bad_input_under_a_command_too: [SANDBOX],
    a_thousand_changes_under_traffic_lose_nothing: [TOXIPROXY],
    running_out_of_descriptors_ends_no_listener: [TOXIPROXY],
    a_config_file_holds_faults_and_a_bad_one_stops_the_server: [CURL],
    a_command_runs_inside_the_sandbox_with_the_api: [SANDBOX, TOXIPROXY],
}

/// Starts a server with `line`, runs the command that `then` makes of its port, and stops the server.
fn against(folder: &Folder, line: &str, then: impl Fn(&str) -> String) -> Ran {
    let server = folder.start(&format!("{line} -port=0"));
    wait_until("the API listens", || server.logged().contains("--seed"));
    let ran = folder.call(&then(server.logged().split([':', ',']).nth(2).unwrap())).exits(0);
    server.signal(Signal::TERM);
    server.finish().exits(0);
    ran
}

fn check(line: &str, name: &str) -> Ran {
    against(&Folder::new(), line, |port| format!("python3 '{}' {port} {name}", client("toxics.py")))
}

fn the_python_client_drives_every_call() {
    check("flakeline serve", "python_client");
}

fn each_toxic_has_its_effect_and_the_seed_works() {
    let [first, again, other] =
        [7, 7, -8].map(|seed| check(&format!("flakeline serve -seed {seed}"), "effects").stdout);
    assert!(
        first == again && first != other && first.contains("True") && first.contains("False"),
        "{first}{other}"
    );
}

fn the_other_clients_requests_are_accepted_and_bad_ones_change_nothing() {
    check("flakeline serve -proxy-metrics -host localhost", "other_clients");
}

fn a_refused_request_leaves_its_connection_usable_or_says_otherwise() {
    check("flakeline serve", "refusals");
}

fn a_bad_listen_address_leaves_the_proxy_working() {
    check("flakeline serve", "bad_listen");
}

fn a_wildcard_listens_in_both_families() {
    // In the sandbox, where no other machine can reach it.
    let folder = Folder::new();
    folder.write("s.toml", "hosts = [{ serve = 'echo' }]");
    folder
        .call(&format!("flakeline serve s.toml -- python3 '{}' 8474 wildcards", client("toxics.py")))
        .exits(0);
}

fn a_bad_config_is_bad_input_under_a_command_too() {
    let folder = Folder::new();
    folder.write("s.toml", "hosts = [{ serve = 'echo' }]");
    let proxy =
        |name: &str, keys: &str| format!(r#"{{"name": "{name}", "upstream": "127.0.0.1:1", {keys}}}"#);
    let same_port = r#""listen": "127.0.0.1:9000""#;
    for (entries, said) in [
        ("{".to_owned(), "line 1"),
        (proxy("p", r#""fault": []"#), "did you mean `faults`?"),
        (proxy("p", r#""listen": "9000""#), "write it like"),
        (format!("{}, {}", proxy("p", same_port), proxy("q", same_port)), "in use"),
    ] {
        folder.write("c.json", format!("[{entries}]"));
        folder.call("flakeline serve s.toml --config c.json -- touch ran").exits(2).says("c.json").says(said);
    }
    assert!(!folder.path("ran").exists());
}

fn a_thousand_changes_under_traffic_lose_nothing() {
    check("flakeline serve", "churn");
}

fn running_out_of_descriptors_ends_no_listener() {
    check("sh -c 'ulimit -n 60; exec \"$@\"' - flakeline serve", "exhaustion");
}

fn a_config_file_holds_faults_and_a_bad_one_stops_the_server() {
    let folder = Folder::new();
    let config = r#"[{"name": "p", "listen": "127.0.0.1:0", "upstream": "127.0.0.1:1", "toxics": [{"type": "timeout"}], "faults": [{"kind": "reset"}]}]"#;
    folder.write("c.json", config);
    std::os::unix::fs::symlink(BINARY, folder.path("toxiproxy-server")).unwrap();
    folder.call("./toxiproxy-server -version").exits(0).says("toxiproxy-server version 2.12.0");
    let counts = against(&folder, "./toxiproxy-server -config c.json", |port| {
        format!("curl -fsS --noproxy '*' http://127.0.0.1:{port}/flakeline/counts")
    });
    counts.says("\"toxic:timeout_downstream\"").says("\"reset\"");

    for (wrong, said) in [
        (config.replace("reset", "rest"), "proxy `p`: `rest` is not a choice here; did you mean `reset`?"),
        ("[{".to_owned(), "line 1 column 2"),
    ] {
        folder.write("c.json", wrong);
        folder.call("flakeline serve --port 0 --config c.json").exits(2).says("c.json").says(said);
    }
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    folder
        .call(&format!("flakeline serve --port {}", taken.local_addr().unwrap().port()))
        .exits(4)
        .says("in use");
}

fn a_command_runs_inside_the_sandbox_with_the_api() {
    let folder = Folder::new();
    folder.write("s.toml", "hosts = [{ name = 'one.fleet.test', serve = 'echo' }]\nfaults = [{ kind = 'unreachable', first = 1 }]");
    let ran = folder.call(&format!(
        "sh -c 'echo typed | \"$@\"' - flakeline serve s.toml -- python3 '{}' 8474 fleet",
        client("toxics.py")
    ));
    assert_eq!(ran.exits(42).stdout, "typed http://127.0.0.1:8474\n");
}

fn an_api_beyond_loopback_earns_a_warning() {
    // In an empty network namespace, where no other machine can reach it.
    let folder = Folder::new();
    let running = folder.start("unshare --map-root-user --net flakeline serve -host 0.0.0.0");
    wait_until("the API listens", || running.logged().contains("--seed"));
    assert!(running.logged().starts_with("warning: the API has no authentication"));
}
