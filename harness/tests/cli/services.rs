//! A service and its dependencies: `routes`, HTTP and TLS in front of a real server, and what the run keeps of them.

use serde_json::{Value, json};

use crate::shipping::blocks;
use crate::support::{Folder, client};

crate::tests! {
    routes_answer_over_both_versions_and_replay_without_their_file: [CURL],
    the_bundled_clients_take_a_routes_body: [HTTP_LIBRARIES],
    a_front_changes_no_byte_and_hides_no_ending: [PYTHON],
    a_front_brings_faults_by_request_and_the_ledger: [PYTHON, CURL],
    tls_alone_suits_any_protocol: [REDIS],
    the_output_of_a_server_that_fails_to_start_is_saved: [],
    the_walk_finds_the_double_charge: [SANDBOX, CURL, POSTGRES, REDIS, REDIS_PY, HTTP_LIBRARIES],
}

fn routes_answer_over_both_versions_and_replay_without_their_file() {
    let folder = Folder::new();
    let scenario = r#"
        load.operations = 1
        client.exec = ["sh", "ask.sh", "https://{host}:{port}"]
        [[hosts]]
        serve = "https"
        routes = [
          { path = "/users/me", status = 401, headers = { connection = "close", x-why = "who" } },
          { method = "GET", path = "/users/*", body = '{"id": 1}' },
          { method = "DELETE", status = 204 },
          { path = "/logo", file = "logo.bin" },
        ]"#;
    folder.write(
        "ask.sh",
        r#"for version in --http1.1 --http2; do
             ask() { curl -sS $version -w ' %{http_code} %{content_type}%header{x-why}\n' "$@"; }
             ask $1/users/me; ask "$1/users/7?a=b"; ask -X DELETE $1/users/7; ask -o logo.out $1/logo; ask -d a $1/users/7
           done > seen"#,
    );
    folder.run(scenario, "").exits(2).says("cannot read the route's `file`, logo.bin");
    let logo: Vec<u8> = (0..=255).cycle().take(200_000).collect();
    folder.write("logo.bin", &logo);
    let ran = folder.run(scenario, "--out out").exits(0).says("matches `POST /users/7`, so it got a 404");
    let expected = " 401 who\n{\"id\": 1} 200 application/json\n 204 \n 200 application/octet-stream\n\
                    No route matches POST /users/7\n 404 text/plain\n";
    assert_eq!(folder.read("seen"), expected.repeat(2));
    let requests = ran.first()["requests"].as_array().unwrap();
    assert!(requests.iter().any(|row| row["request"] == "GET /users/*" && row["count"] == 2), "{requests:?}");

    ["logo.bin", "logo.out"].iter().for_each(|name| std::fs::remove_file(folder.path(name)).unwrap());
    folder.call("flakeline replay out").exits(0);
    assert!(std::fs::read(folder.path("logo.out")).unwrap() == logo);
}

fn the_bundled_clients_take_a_routes_body() {
    let scenario = "hosts = { serve = 'https', routes.body = 'mine' }\nload.operations = 1\ngate.max_failures = 0\n\
                    client.stack = 'hyper'\nvariants = { hyper = {}, requests.client.stack = 'requests' }";
    Folder::new().run(scenario, "").exits(0);
}

fn a_front_changes_no_byte_and_hides_no_ending() {
    for layer in ["plain", "tls"] {
        let (folder, script) = (Folder::new(), client("raw_http.py"));
        let scenario = format!(
            "load.operations = 1\nclient.exec = {}\n[[hosts]]\ncommand = {}\nprotocol = 'http'\ntls = {}",
            json!(["python3", script, "client", "{host}", "{port}", layer]),
            json!(["python3", script, "server", "{port}"]),
            layer == "tls",
        );
        let ran = folder.run(&scenario, "").exits(0);
        let seen: Value = serde_json::from_str(&folder.read("seen.json")).unwrap_or_else(|_| panic!("{ran}"));
        let endings = ["ha closed", " closed", "reset"];
        let expected =
            json!({"pipelined": true, "large": true, "duplex": true, "switched": true, "endings": endings});
        assert_eq!(seen, expected, "{layer}");
        let requests = ran.first()["requests"].as_array().unwrap();
        let sum = |key: &str| requests.iter().filter_map(|row| row[key].as_u64()).sum::<u64>();
        assert_eq!([sum("count"), sum("lost")], [9, 3], "{requests:?}");
    }
}

fn a_front_brings_faults_by_request_and_the_ledger() {
    let folder = Folder::new();
    folder.write(
        "app.py",
        r#"import http.server, sys
class App(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(int(self.path[1:]))
        self.send_header("Content-Length", "4")
        self.end_headers()
        self.wfile.write(b"done")
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), App).serve_forever()"#,
    );
    let scenario = r#"
        params = { retries = 0, status = 200 }
        hosts = { name = "app.test", command = ["python3", "app.py", "{port}"], protocol = "http", tls = true }
        client.exec = ["curl", "-fsS", "--retry", "{retries}", "--retry-all-errors", "-d", "a",
                       "https://{host}:{port}/{status}", "https://{host}:{port}/{status}"]
        load.operations = 1
        [variants]
        loop = {}
        overloaded.faults = { kind = "status", action = "POST" }
        refusing.params.status = 409
        short.faults = { kind = "short_body" }
        unsent = { params.retries = 1, faults = { kind = "reset", action = "POST", first = 1 } }
        retried = { params.retries = 1, faults = { kind = "reset", at = "response", first = 1 } }"#;
    // The variant in which the server refuses every request is inconclusive.
    let ran = folder.run(scenario, "--out out").exits(3);
    let each = ran.report["variants"].as_array().unwrap().iter().map(|variant| {
        let log = folder
            .read(&format!("out/servers/{}/seed-1/app.test-443.log", variant["name"].as_str().unwrap()));
        json!([
            variant["classes"],
            variant["duplicates"],
            variant["failed_but_applied"],
            log.matches("\"POST /").count()
        ])
    });
    let expected = json!([
        [{}, 0, 0, 2],
        [{"wrong_response": 1}, 0, 0, 0],
        [{"wrong_response": 1}, 0, 0, 2],
        [{"closed": 1}, 1, 1, 2],
        [{}, 0, 0, 2],
        [{}, 1, 0, 3],
    ]);
    assert_eq!(each.collect::<Value>(), expected, "{ran}");
}

fn tls_alone_suits_any_protocol() {
    let scenario = r#"
        hosts = { port = 6379, command = ["redis-server", "--port", "{port}", "--dir", "{dir}"], tls = true }
        client.exec = ["redis-cli", "--tls", "--cacert", "{ca}", "-h", "{host}", "-p", "{port}", "ping"]
        client.expect_output = "PONG"
        load.operations = 2
        gate.max_failures = 0"#;
    Folder::new().run(scenario, "").exits(0);
}

fn the_output_of_a_server_that_fails_to_start_is_saved() {
    let folder = Folder::new();
    let scenario = "client.exec = ['true']\nvariants.'../a' = {}\n\
                    hosts = { name = 'db.test', port = 1, command = ['sh', '-c', 'seq 20000; exit 1'] }";
    folder.run(scenario, "--out out").exits(4).says("db.test-1.log").says("19999 20000");
    assert_eq!(folder.read("out/servers/%2E.%2Fa/seed-1/db.test-1.log").lines().count(), 20_000);
}

fn the_walk_finds_the_double_charge() {
    let (folder, block) = (Folder::new(), |language| blocks("docs/services.md", language).remove(0));
    assert!(block("toml").lines().count() <= 25);
    folder.write("shop.py", block("python"));
    folder.write("shop.toml", block("toml"));
    let mut command = folder.command(&block("sh"));
    let postgres =
        std::fs::read_dir("/usr/lib/postgresql").unwrap().map(|version| version.unwrap().path().join("bin"));
    let path = std::env::var_os("PATH").unwrap();
    command.env("PATH", std::env::join_paths(std::env::split_paths(&path).chain(postgres)).unwrap());
    command.env("LC_ALL", "C.UTF-8");
    let ran = folder.spawn(command).finish().exits(1).says("ran twice");

    let endpoints = ran.first()["endpoints"].as_array().unwrap();
    let of = |host: &str, key: &str| {
        endpoints.iter().find(|row| row["host"] == host).unwrap()[key].as_u64().unwrap()
    };
    let log = folder.read("run/servers/default/seed-1/shop.test-80.log");
    let charged_again: std::collections::BTreeSet<_> =
        log.lines().filter(|line| line.starts_with("charging again")).collect();
    assert!(!charged_again.is_empty() && ran.count("failed_but_applied") > 0, "{ran}");
    assert_eq!(of("api.payments.test", "duplicates"), charged_again.len() as u64);
    assert_eq!(
        [of("db.corp.test", "failed"), ran.count("unexplained")],
        [log.matches("\" 500 ").count() as u64, 0],
        "{ran}"
    );
    assert!(folder.read("run/report.html").contains(">db.corp.test</td>"));
    assert!(folder.read("run/summary.md").contains("| db.corp.test |"));
}
