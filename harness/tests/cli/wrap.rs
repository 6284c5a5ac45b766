//! `wrap`: a command against the servers that it already uses.

use std::io::Write;
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::{BINARY, Folder, Ran, client};

crate::tests! {
    own_servers_work_on_any_port_and_closed_ports_refuse: [SANDBOX, PYTHON, IPV6],
    faults_reach_own_servers_as_the_true_errors: [SANDBOX, PYTHON],
    draws_do_not_depend_on_ephemeral_ports_and_a_saved_scenario_repeats_them: [SANDBOX, PYTHON],
    a_post_that_is_sent_again_is_a_duplicate: [SANDBOX, PYTHON],
    pytest_is_reported_by_test: [SANDBOX, PYTEST],
    a_connection_that_dies_idle_is_the_cause_in_a_later_test: [SANDBOX, PYTEST],
    an_upgraded_connection_goes_on_by_turns_and_its_failure_replays: [SANDBOX, PYTHON],
    only_allowed_destinations_are_dialled_or_looked_up: [SANDBOX, PYTHON, IP],
    a_command_runs_as_written_and_cannot_pass_without_tcp: [SANDBOX, PYTHON],
    mistakes_are_refused_with_a_remedy: [],
}

fn folder_with(name: &str, script: &str) -> Folder {
    let folder = Folder::new();
    std::fs::copy(client("wrapped.py"), folder.path("wrapped.py")).unwrap();
    folder.write(name, format!("import os, socket, sys\nfrom wrapped import *\n{script}"));
    folder
}

fn wrap(flags: &str, script: &str) -> Ran {
    folder_with("it.py", script).call(&format!("flakeline wrap --seed 1 --out out {flags} -- python3 it.py"))
}

/// The server, the connections and the refusals of a destination.
fn dialled(ran: &Ran, host: &str) -> Value {
    let rows = ran.first()["dialled"].as_array().unwrap_or_else(|| panic!("{ran}"));
    let row = rows.iter().find(|row| row["host"] == host).unwrap_or_else(|| panic!("no {host} in {ran}"));
    json!([row["server"], row["connections"], row["refused"]])
}

/// A server outside the run that answers each of its first 100 connections with four bytes.
fn outside_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().take(100).flatten() {
            let _ =
                std::io::Read::read_exact(&mut stream, &mut [0; 4]).and_then(|()| stream.write_all(b"xxxx"));
        }
    });
    port
}

fn own_servers_work_on_any_port_and_closed_ports_refuse() {
    // Nothing else on the machine listens at this address, unless it listens at all of them.
    let script = r#"
seen = [echo("127.77.0.1", 20077), echo("127.77.0.1", 20077), echo("127.77.0.1", 20078)]
serve_echo("127.77.0.1", 20077, connections=1)
seen += [echo("127.77.0.1", 20077)]
for address, dial in [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("0.0.0.0", "0.0.0.0"), ("0.0.0.0", socket.gethostname())]:
    seen += [echo(dial, serve_echo(address), size=1_000_000)]
print(*seen)
"#;
    let ran = wrap("--fault latency,delay=1ms", script).exits(0);
    let ran = ran.says("ECONNREFUSED ECONNREFUSED ECONNREFUSED ok ok ok ok ok").says("is opaque");
    assert_eq!(dialled(&ran, "127.77.0.1:20077"), json!(["own", 1, 2]));
    assert_eq!(dialled(&ran, "127.77.0.1:20078"), json!(["none", 0, 1]));
    assert_eq!(dialled(&ran, "localhost:own"), json!(["own", 4, 0]));
    assert_eq!((ran.count("strays"), ran.count("faults/0/opportunities")), (0, 5));
}

fn faults_reach_own_servers_as_the_true_errors() {
    let flags = "--fault refuse,port=2001,first=1 --fault unreachable,hosts=127.0.0.1:2002 \
        --fault reset,hosts=localhost:2003,at=response --fault status,code=503,port=2004 \
        --fault blackhole,port=2005 --fault slow_connect,delay=50ms,port=2006";
    let script = r#"
serve_http(2004)
for port in 2001, 2002, 2003, 2005, 2006:
    serve_echo(port=port, connections=1)
print(*[echo("127.0.0.1", port) for port in (2001, 2001, 2002, 2003, 2006)], request(2004))
print(attempt(lambda: socket.create_connection(("127.0.0.1", 2005), timeout=0.3)))
"#;
    let ran = wrap(flags, script).exits(0).says("ECONNREFUSED ok EHOSTUNREACH ECONNRESET ok 503");
    assert!(ran.stderr.to_lowercase().contains("timeout"), "{ran}");
}

fn draws_do_not_depend_on_ephemeral_ports_and_a_saved_scenario_repeats_them() {
    let script = r#"
seen = [echo("127.0.0.1", port) for _ in range(12) for port in (int(open("port").read()), serve_echo())]
print("seen", *seen)
"#;
    let folder = folder_with("it.py", script);
    std::fs::create_dir(folder.path("elsewhere")).unwrap();
    let call = |line| {
        let port = outside_server();
        folder.write("port", port.to_string());
        let ran = folder.call(line).exits(0);
        assert_eq!(dialled(&ran, "localhost:ephemeral-1"), json!(["outside", 12, 0]));
        ran.says(&format!("127.0.0.1:{port}")).stderr
    };
    let first =
        call("flakeline wrap --seed 5 --out a --fault reset:50% --save elsewhere/it.toml -- python3 it.py");
    assert!(first.contains("ok") && first.contains("ECONNRESET"), "{first}");
    assert_eq!(call("flakeline run elsewhere/it.toml --seed 5 --out b"), first);
    assert_ne!(call("flakeline run elsewhere/it.toml --seed 6 --out c"), first);
}

fn a_post_that_is_sent_again_is_a_duplicate() {
    let script = r#"
port = serve_http()
while attempt(lambda: request(port, "POST", "/orders")) != 200:
    pass
"#;
    let ran = wrap("--fault reset,at=response,first=1 --max-duplicates 0", script).exits(1).says("HTTP/1");
    assert_eq!((ran.count("failures"), ran.count("duplicates")), (0, 1));
    assert_eq!(ran.first()["requests"][0]["request"], "POST /orders");
}

fn pytest_is_reported_by_test() {
    let tests = r#"
def test_once(): assert request(serve_http()) == 200
def test_again():
    port = serve_http()
    assert 200 in [attempt(lambda: request(port)) for _ in range(2)]
def test_broken(): assert False
"#;
    let line = "flakeline wrap --seed 1 --repeat 2 --out out --fault reset,first=1 --max-failures 0 -- python3 -m pytest -q";
    let ran = folder_with("test_it.py", tests).call(line).exits(1);
    let tests = &ran.first()["tests"];
    assert_eq!(tests["only_under_faults"][0]["name"], "test_it.py::test_once", "{ran}");
    assert_eq!(tests["only_under_faults"][0]["causes"], json!({"reset": 2}));
    assert_eq!(tests["also_without_faults"][0]["name"], "test_it.py::test_broken");
    assert_eq!((ran.count("operations"), ran.count("failures")), (6, 4));
}

fn a_connection_that_dies_idle_is_the_cause_in_a_later_test() {
    let tests = r#"
import select
kept = socket.create_connection(("127.0.0.1", serve_echo(port=2001)))
def test_waits(): select.select([kept], [], [], 100)
def test_other(): assert echo("127.0.0.1", serve_echo()) == "ok"
def test_uses(): kept.recv(1)
"#;
    let line = "flakeline wrap --out out --fault idle,after=300ms,then=reset,port=2001 -- pytest -q";
    let ran = folder_with("test_it.py", tests).call(line).exits(0);
    assert_eq!(ran.failures(), [(3, json!("reset"), json!(["idle"]))], "{ran}");
    assert_eq!(ran.first()["endpoints"].as_array().unwrap().len(), 1);
}

fn an_upgraded_connection_goes_on_by_turns_and_its_failure_replays() {
    let script = r#"
listener = socket.create_server(("127.0.0.1", 2001))
client = socket.create_connection(("127.0.0.1", 2001))
server = listener.accept()[0]
for asked, answer in [(b"GET / HTTP/1.1\r\n\r\n", b"HTTP/1.1 101 Switching\r\n\r\n"), (b"1", b"2"), (b"3", b"4")]:
    client.send(asked), server.recv(99), server.send(answer), client.recv(99)
"#;
    let folder = folder_with("it.py", script);
    let ran =
        folder.call("flakeline wrap --out out --fault reset,at=response,every=3 -- python3 it.py").exits(0);
    assert_eq!((ran.count("failures"), ran.count("faults/0/opportunities")), (1, 3));
    (folder.call("flakeline explain out --op 0").says("the client connects to localhost:2001"))
        .says("localhost:2001: FAULT `reset` fires");
    folder.call("flakeline replay out --op 0").says("It failed the same way");
}

/// The whole test has a network, a name server and an `/etc/hosts` of its own.
fn only_allowed_destinations_are_dialled_or_looked_up() {
    let world = r#"
import subprocess, threading
os.system("""ip link set lo up; for n in 1 2 3 4 5; do ip address add 10.9.0.$n dev lo; done
    printf '127.0.0.1 localhost\\n10.9.0.2 listed.corp.test\\n' > hosts; echo nameserver 127.0.0.1 > resolv.conf
    echo 'hosts: files dns' > nsswitch.conf; for file in hosts resolv.conf nsswitch.conf; do mount --bind $file /etc/$file; done""")
dns, asked = socket.socket(type=socket.SOCK_DGRAM), set()
dns.bind(("127.0.0.1", 53))
def answer():
    while True:
        query, peer = dns.recvfrom(512)
        question = query[12 : query.index(0, 12) + 5]
        asked.add(question[1 : 1 + question[0]].decode())
        record = b"\xc0\x0c\0\1\0\1\0\0\0\x1e\0\4\x0a\x09\0\3" * (question[-3] == 1 and b"db" in question)
        dns.sendto(query[:2] + b"\x85\x80\0\1\0" + bytes([bool(record)]) + bytes(4) + question + record, peer)
threading.Thread(target=answer, daemon=True).start()
for n in 1, 2, 3:
    serve_echo(f"10.9.0.{n}", 7)
strays = [socket.create_server(at) for at in [("10.9.0.4", 7), ("10.9.0.3", 8)]]
subprocess.run(sys.argv[1:])
for stray in strays:
    stray.setblocking(False)
print("outside:", *sorted(asked), *[attempt(stray.accept) for stray in strays])
"#;
    let script = r#"
for place in "10.9.0.1:7 10.9.0.1:9 listed.corp.test:7 db.corp.test:7 db.corp.test:8 gone.corp.test:7 10.9.0.4:7 other.test:7".split():
    print(echo(*place.split(":")))
print(socket.gethostbyname("db.corp.test"))
"#;
    let folder = folder_with("it.py", script);
    folder.write("world.py", format!("import os, socket, sys\nfrom wrapped import *\n{world}"));
    let flags = "--out out --allow 10.9.0.0/31 --allow '*.corp.test:7' --fault reset,hosts=listed.corp.test";
    let ran = folder
        .call(&format!(
            "unshare --map-root-user --net --mount python3 world.py '{BINARY}' wrap {flags} -- python3 it.py"
        ))
        .says("ok ECONNREFUSED ECONNRESET ok ECONNREFUSED unknown ECONNREFUSED unknown 10.9.0.3")
        .says("outside: db gone EAGAIN EAGAIN")
        .says("add --allow 10.9.0.3:8 --allow 10.9.0.4:7 --allow other.test,");
    assert_eq!(dialled(&ran, "db.corp.test:7"), json!(["outside", 1, 0]));
    assert_eq!(dialled(&ran, "10.9.0.1:9"), json!(["none", 0, 1]));
    assert_eq!(ran.count("strays"), 3);
}

fn a_command_runs_as_written_and_cannot_pass_without_tcp() {
    let script = r#"
import time
print(*sys.argv[1:], os.environ["http_proxy"])
socket.socket(type=socket.SOCK_DGRAM).sendto(b"", ("127.0.0.1", 8125))
listener, peer = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
listener.bind("/proc/self/cwd/socket"), listener.listen(), peer.connect("socket")
accepted = listener.accept()
while "Unix socket" not in open("out/history.jsonl").read():
    time.sleep(0.02)
"#;
    let line =
        "env http_proxy=kept flakeline wrap --out out --fault reset -- python3 it.py {host} {{key}} {ca}";
    (folder_with("it.py", script).call(line).exits(3).says("{host} {{key}} {ca} kept"))
        .says("made no TCP connection")
        .says("traffic over UDP")
        .says("traffic over the Unix socket /proc/self/cwd/socket");
}

fn mistakes_are_refused_with_a_remedy() {
    let folder = Folder::new();
    folder.write("taken.toml", "mine");
    for (flags, words) in [
        ("--allow https://api.test/ -- true", "give the host and the port alone"),
        ("--allow 10.0.* -- true", "10.0.0.0/8"),
        ("--mode portable -- true", "portable mode cannot see what a command dials"),
        ("--save taken.toml -- true", "give --save a new file"),
        ("--save new.toml -- ./missing/pytest", "./missing/pytest"),
    ] {
        folder.call(&format!("flakeline wrap {flags}")).exits(2).says(words);
    }
    assert_eq!((folder.read("taken.toml"), folder.path("new.toml").exists()), ("mine".to_owned(), false));
    for (hosts, words) in [
        ("{ dialled = true }, { serve = 'http' }", "there can be no other hosts"),
        ("{ dialled = true, port = 80 }", "does not go with `dialled`"),
        ("{ serve = 'http', allow = 'a.test' }", "only for hosts of these kinds: dialled"),
    ] {
        folder.run(&format!("hosts = [{hosts}]\nclient.exec = ['true']"), "").exits(2).says(words);
    }
}
