//! The stacks for Go, Java and Ruby.

use serde_json::json;

use crate::support::{Folder, faults};

crate::tests! {
    go_takes_its_options: [GO] Sleeps,
    java_takes_its_options: [JAVA] Sleeps,
    apache_takes_its_options: [JAVA, APACHE] Sleeps,
    ruby_takes_its_options: [RUBY] Sleeps,
    an_adapter_is_compiled_once_and_a_missing_compiler_is_named: [GO],
}

/// The first operation is clean. The second gets no answer, and the third is cut once.
fn takes_its_options(stack: &str) {
    let rules = faults(&[
        "kind = 'stall', at = 'response', pinned = [[1, 0], [1, 1], [1, 2], [1, 3]]",
        "kind = 'reset', pinned = [[2, 0]]",
    ]);
    let run = |hosts: &str, rules: &str, options: &str| {
        let client = format!(
            "client = {{ stack = '{stack}', timeout = '100s', options = {{ path = '/bytes/70000', {options} }} }}"
        );
        Folder::new().run(&format!("{rules}hosts = [{{ {hosts} }}]\nload.operations = 3\n{client}"), "")
    };
    let ran = run("serve = 'http'", &rules, "method = 'PUT', timeout = '5s', retries = 1, pool = false");
    assert_eq!(
        (ran.failures(), ran.count("faults/1/survived")),
        (vec![(1, json!("timeout"), json!(["stall"]))], 1),
        "{ran}"
    );
    let pooled = run("serve = 'https'", "", "pool_idle = '100s', connect_timeout = '100s'");
    let connections: Vec<_> =
        pooled.events("operation").iter().map(|op| op["connections"].as_u64().unwrap_or(0)).collect();
    assert_eq!((pooled.count("failures"), connections), (0, vec![1, 0, 0]), "{pooled}");
}

fn go_takes_its_options() {
    takes_its_options("go");
}

fn java_takes_its_options() {
    takes_its_options("java");
}

fn apache_takes_its_options() {
    takes_its_options("apache");
}

fn ruby_takes_its_options() {
    takes_its_options("ruby");
}

fn an_adapter_is_compiled_once_and_a_missing_compiler_is_named() {
    let folder = Folder::new();
    folder.write("s.toml", "hosts.serve = 'http'\nclient.stack = 'go'\nload.operations = 1");
    let run = || {
        folder
            .call(&format!("env 'XDG_CACHE_HOME={}' flakeline run s.toml", folder.path("cache").display()))
            .exits(0)
    };
    assert_eq!([run(), run()].map(|ran| ran.stderr.matches("Compiling").count()), [1, 0]);
    folder
        .run(&(folder.read("s.toml") + "\nclient.options.program = 'no-such-go'"), "")
        .exits(2)
        .says("apt-get install golang-go");
}
