//! Real servers behind the fleet's names.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Folder, client, faults, marker, processes_with, wait_until};

crate::tests! {
    an_upstream_outside_the_sandbox_is_reached_only_through_the_fleet: [SANDBOX, PYTHON],
    redis_runs_as_a_command_in_both_modes: [SANDBOX, REDIS],
    a_command_that_is_not_ready_gives_its_last_output: [] Sleeps,
    a_command_that_dies_is_the_harnesses_trouble: [PYTHON],
    a_container_serves_and_is_removed: [SANDBOX, PYTHON, DOCKER],
    a_container_is_removed_after_a_signal: [DOCKER],
    a_container_that_is_not_ready_gives_its_last_output: [DOCKER] Sleeps,
    a_missing_engine_or_image_is_named: [],
}

fn an_upstream_outside_the_sandbox_is_reached_only_through_the_fleet() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().take(42) {
            let _ = stream.read(&mut [0; 4]).and_then(|_| stream.write_all(b"outside"));
        }
    });
    let script = format!(
        "see(lambda: ping(connect()))\nsee(lambda: sorted({{ping(connect()) for _ in range(40)}}))\nsee(lambda: connect('127.0.0.1', {}))",
        address.port()
    );
    let (seen, _) = Folder::new().probe(
        &format!("upstream = '{address}'\nport = 5432"),
        &faults(&["kind = 'reset', first = 1"]),
        &script,
    );
    assert_eq!(seen, json!(["ECONNRESET", ["outside"], "ECONNREFUSED"]));

    let shut = flakeline_faults::listen::Port::reserve().unwrap();
    Folder::new()
        .call(&format!("flakeline exec --upstream 127.0.0.1:{} -- true", shut.number()))
        .exits(4)
        .says("start that server first");
}

fn redis_runs_as_a_command_in_both_modes() {
    for mode in ["sandbox", "portable"] {
        let (folder, marker) = (Folder::new(), marker());
        let scenario = format!(
            r#"{}
            load = {{ operations = 40, concurrency = 1 }}
            client.exec = ["sh", "-c", "redis-cli -h $0 -p $1 incr total >> totals", "{{host}}", "{{port}}"]
            [[hosts]]
            count = 4
            port = 6379
            command = ["redis-server", "--port", "{{port}}", "--bind", "127.0.0.1", "--dir", "{{dir}}", "--save", "",
                       "--proc-title-template", "{marker}"]
            ready_log = "Ready to accept"
            "#,
            faults(&["kind = 'reset', at = 'response', every = 5"])
        );
        let ran = folder.run(&scenario, &format!("--mode {mode}")).exits(0);
        assert_eq!(
            [ran.count("classes/reset"), ran.count("unexplained"), ran.count("strays")],
            [8, 0, 0],
            "{ran}"
        );
        // The last four failed, but Redis counted the earlier four that did.
        assert_eq!(folder.read("totals").lines().last(), Some("36"));
        assert_eq!(processes_with(&marker), 0);
    }
}

fn with_server(keys: &str, client: &str) -> String {
    format!("client.exec = {client}\nload.operations = 1\n[[hosts]]\nport = 7000\n{keys}")
}

fn a_command_that_is_not_ready_gives_its_last_output() {
    let run = |keys: &str| Folder::new().run(&with_server(keys, "['true']"), "").exits(4);
    run("command = ['sh', '-c', 'echo bad config >&2; exit 3']")
        .says("ended before it was ready")
        .says("bad config");
    let ran = run("command = ['sh', '-c', 'echo still thinking; sleep 600']\nready_timeout = '3s'")
        .says("not ready after 3s")
        .says("still thinking");
    assert_eq!((&ran.report["complete"], &ran.report["verdict"]), (&json!(false), &json!("inconclusive")));
}

fn a_command_that_dies_is_the_harnesses_trouble() {
    let script = "python3 \"$0\" $1 & while [ ! -e go ]; do sleep 0.05; done; echo out of luck";
    let server = format!("command = {}", json!(["sh", "-c", script, client("server.py"), "{port}"]));
    Folder::new()
        .run(&with_server(&server, "['sh', '-c', 'touch go; sleep 600']"), "")
        .exits(4)
        .says("ended during the run")
        .says("out of luck");
}

/// An image made of one static program, since none can be pulled.
pub struct Image(pub String);

fn docker(arguments: &[&str]) -> String {
    String::from_utf8(Command::new("docker").args(arguments).output().unwrap().stdout).unwrap()
}

impl Image {
    fn assemble() -> Self {
        let (folder, name) = (Folder::new(), format!("flakeline-test:{}", marker()));
        // The marker makes the layer differ, so that each test's containers can be told by their image.
        folder.write("marker", &name);
        folder.call(&format!("cc -static -o greeter '{}'", client("greeter.c"))).exits(0);
        folder.call("tar -cf image.tar greeter marker").exits(0);
        folder.call(&format!("docker import --change 'ENTRYPOINT [\"/greeter\"]' image.tar {name}")).exits(0);
        Self(name)
    }

    fn keys(&self, mode: &str) -> String {
        format!("container = {{ image = '{}', port = 7000, command = ['{mode}'] }}", self.0)
    }

    /// The published ports of each container, running or not.
    fn containers(&self) -> Vec<String> {
        docker(&["ps", "--all", "--filter", &format!("ancestor={}", self.0), "--format", "[{{.Ports}}]"])
            .lines()
            .map(str::to_owned)
            .collect()
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        docker(&["rmi", &self.0]);
    }
}

fn a_container_serves_and_is_removed() {
    let image = Image::assemble();
    let (seen, _) = Folder::new().probe(
        &image.keys("echo"),
        &faults(&["kind = 'refuse', first = 1"]),
        "see(connect)\nsee(lambda: ping(connect()))",
    );
    assert_eq!((seen, image.containers()), (json!(["ECONNREFUSED", "ping"]), vec![]));
}

fn a_container_is_removed_after_a_signal() {
    let image = Image::assemble();
    for (signal, mode) in [(Signal::INT, "echo"), (Signal::INT, "deaf"), (Signal::KILL, "echo")] {
        let folder = Folder::new();
        folder.write("s.toml", with_server(&image.keys(mode), "['sh', '-c', 'touch started; sleep 600']"));
        let running = folder.start("flakeline run s.toml");
        wait_until("the port is published", || {
            image.containers().iter().any(|ports| ports.starts_with("[127.0.0.1:"))
        });
        wait_until("the client starts", || mode == "deaf" || folder.path("started").exists());
        running.signal(signal);
        let ran = running.finish();
        if signal == Signal::INT {
            assert_eq!((ran.code, image.containers()), (130, vec![]), "{ran}");
        }
        wait_until("the container is gone", || image.containers().is_empty());
    }
}

fn a_container_that_is_not_ready_gives_its_last_output() {
    let image = Image::assemble();
    let run = |keys: String| Folder::new().run(&with_server(&keys, "['true']"), "").exits(4);
    run(image.keys("fail")).says("ended before it was ready").says("greeter starts in mode fail");
    run(image.keys("deaf") + "\nready_timeout = '3s'")
        .says("not ready after 3s")
        .says("greeter starts in mode deaf");
    assert_eq!(image.containers(), [""; 0]);
}

/// Against a mock engine that has no image, so that nothing asks a registry for one.
fn a_missing_engine_or_image_is_named() {
    let folder = Folder::new();
    folder.write("s.toml", with_server("container = { image = 'absent:1', port = 7000 }", "['true']"));
    let run = |port: u16| {
        folder.call(&format!("env DOCKER_HOST=tcp://127.0.0.1:{port} flakeline run s.toml")).exits(4)
    };
    run(flakeline_faults::listen::Port::reserve().unwrap().number()).says("check that a Docker engine runs");

    let engine = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = engine.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in engine.incoming().flatten().take(20) {
            let body = r#"{"message":"No such image: absent:1"}"#;
            let response = format!(
                "HTTP/1.1 404 Not Found\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
            let _ = stream
                .read(&mut [0; 9000])
                .and_then(|_| stream.write_all(response.as_bytes()))
                .and_then(|()| stream.read_to_end(&mut Vec::new()));
        }
    });
    run(port).says("docker pull absent:1");
}
