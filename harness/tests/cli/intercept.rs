//! Intercept mode. It confines nothing, so each run has a network of its own, in which it has no privileges.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::{Value, json};

use crate::support::{Folder, Ran, client, faults, marker, processes_with};

crate::tests! {
    four_clients_fail_as_they_do_in_the_sandbox: [SANDBOX, IPV6, IP, CURL, PYTHON, NODE, JAVA] Long,
    attempts_are_held_and_connections_silenced_as_in_the_sandbox: [SANDBOX, IPV6, IP, PYTHON] Sleeps,
    resolvers_and_strays_behave_as_in_the_sandbox: [SANDBOX, IPV6, IP, PYTHON, C_ARES, NODE],
    children_are_followed_whatever_their_environment: [SANDBOX, IP, PYTHON, CURL, SSH],
    a_program_that_goes_round_the_library_is_not_started: [SANDBOX, IP, GO, MUSL],
    back_ends_and_the_users_command_find_the_hosts: [SANDBOX, IP, PYTHON, CURL],
    a_wrapped_command_reaches_its_servers_through_the_faults: [SANDBOX, IP, PYTHON],
    an_inventorys_real_hosts_stay_out_of_reach: [SANDBOX, IP, ANSIBLE, SSH, CURL],
}

/// Gives what was seen in the sandbox, and asserts that intercept mode shows the same.
#[track_caller]
fn in_both_modes(observe: impl Fn(&Folder) -> (Value, Ran) + Sync) -> Value {
    let look = |folder: Folder, mode| {
        let (seen, ran) = observe(&folder);
        assert_eq!(ran.report["mode"], mode, "{ran}");
        let strays: Vec<_> = ran.events("stray").iter().map(|stray| stray["target"].clone()).collect();
        let rules = ran.first()["faults"].as_array().unwrap().iter();
        let draws: Vec<_> = rules.map(|rule| json!([rule["opportunities"], rule["fired"]])).collect();
        json!({"seen": seen, "strays": strays, "draws": draws})
    };
    std::thread::scope(|scope| {
        let sandbox = scope.spawn(|| look(Folder::new(), "sandbox"));
        let intercept = look(Folder::unprivileged(), "intercept");
        assert_eq!(intercept, sandbox.join().unwrap());
        intercept
    })
}

fn four_clients_fail_as_they_do_in_the_sandbox() {
    let rules = faults(&[
        "name = 'servfail', kind = 'dns', probability = '10%'",
        "name = 'nxdomain', kind = 'dns', reply = 'nxdomain', probability = '10%'",
        "name = 'truncate', kind = 'dns', reply = 'truncate', probability = '10%'",
        "kind = 'slow_connect', delay = '20ms', probability = '40%'",
        "kind = 'refuse', probability = '15%'",
        "kind = 'unreachable', probability = '15%'",
        "kind = 'reset', probability = '15%'",
    ]);
    let hosts = "hosts = [{ name = 'four-{n}.test', count = 3, serve = 'http' }, \
                 { name = 'six.test', serve = 'http', addresses = ['ipv6'] }, \
                 { name = 'fixed.test', serve = 'http', address = '127.20.0.5', port = 8080 }]";
    let durations = Regex::new(r"after \d+ ms").unwrap();
    for (kind, command) in [
        ("exec", json!(["curl", "-fsS", "http://{host}:{port}/"])),
        ("worker", json!(["python3", client("dial/dial.py")])),
        ("worker", json!(["node", client("dial/dial.mjs")])),
        ("worker", json!(["java", "-Xshare:auto", "-XX:TieredStopAtLevel=1", client("dial/Dial.java")])),
    ] {
        let scenario = format!(
            "{rules}{hosts}\nclient = {{ {kind} = {command}, timeout = '200s' }}\nload = {{ operations = 80, concurrency = 2 }}"
        );
        let both = in_both_modes(|folder| {
            let ran = folder.run(&scenario, "").exits(0);
            assert_eq!(ran.count("unexplained"), 0, "{ran}");
            let mut failed: Vec<_> =
                ran.events("operation").into_iter().filter(|op| op["ok"] == false).collect();
            failed.sort_by_key(|op| op["op"].as_u64());
            let describe = |op: &Value| {
                json!([
                    op["op"],
                    op["class"],
                    op["causes"],
                    durations.replace(op["error"].as_str().unwrap(), "")
                ])
            };
            (failed.iter().map(describe).collect(), ran)
        });
        let classes: BTreeSet<_> =
            both["seen"].as_array().unwrap().iter().filter_map(|op| op[1].as_str()).collect();
        assert_eq!(classes, ["dns", "refused", "reset", "unreachable"].into(), "{command}");
    }
}

fn attempts_are_held_and_connections_silenced_as_in_the_sandbox() {
    let rules = faults(&[
        "kind = 'blackhole', pinned = [[0, 0]]",
        "kind = 'slow_connect', delay = '1.2s', pinned = [[0, 1]]",
        "kind = 'unreachable', pinned = [[0, 2]]",
        "kind = 'vanish', first = 1",
        "kind = 'idle', after = '2s', then = 'forget', pinned = [[0, 3]]",
        "kind = 'close', pinned = [[0, 3]]",
        "name = 'outage', kind = 'blackhole', follows = 'close', within = '3s'",
    ]);
    let script = "
        import select
        address = socket.getaddrinfo(HOST, PORT, type=socket.SOCK_STREAM)[0][4]
        def dial(retries=6):
            sock = socket.socket(socket.AF_INET6)
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_SYNCNT, retries)
            sock.connect(address)
            return sock
        see(lambda: dial(retries=1))
        see(lambda: takes(1.2, lambda: seen.append(list(dial().getpeername()[:2]))))
        sock = socket.socket(socket.AF_INET6)
        sock.setblocking(False)
        see(lambda: sock.connect(address))
        select.select([], [sock], [], 100)
        see(lambda: sock.connect(address))
        sock = connect(timeout=100)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000)
        see(lambda: ping(keep_alive(sock, probes=1)))
        see(lambda: ping(connect()))
        sock = connect()
        see(lambda: ping(sock))
        see(lambda: select.select([sock], [], [], 5)[0])
        see(lambda: ping(sock))
        see(lambda: ping(connect()))
        see(lambda: ping(dial()))";
    let both = in_both_modes(|folder| folder.probe("serve = 'echo'\naddresses = ['ipv6']", &rules, script));
    let attempts = json!(["ETIMEDOUT", ["fd00:f1a::1:1", 7], true, "EINPROGRESS", "EHOSTUNREACH"]);
    let connections = json!(["ETIMEDOUT", "ping", "ping", [], "ECONNRESET", "EOF", "ping"]);
    let seen = both["seen"].as_array().unwrap();
    assert_eq!(json!([seen[..5], seen[5..]]), json!([attempts, connections]));
}

fn resolvers_and_strays_behave_as_in_the_sandbox() {
    let rest = faults(&[
        "kind = 'dns', pinned = [[0, 1], [0, 5]]",
        "name = 'queries', kind = 'dns', per = 'query', probability = 0",
    ]) + "resolver = { search = ['corp.test', 'fleet.test'], ndots = 2, attempts = 3 }";
    let script = "
        import subprocess
        run = lambda *words: subprocess.check_output(words, text=True)
        see(lambda: addresses('one'))
        see(addresses)
        see(lambda: socket.gethostbyname_ex('one')[2])
        see(lambda: run('./ares', HOST, '3'))
        see(lambda: run('node', '-e', f'dns.resolve4({HOST!r}, (error, found) => console.log(error, found))'))
        see(lambda: [socket.gethostbyname(name) for name in ('localhost', socket.gethostname())])
        see(lambda: [socket.gethostbyaddr('127.0.0.1')[0], *socket.getnameinfo(('127.1.0.1', 7), socket.NI_NUMERICSERV)])
        see(lambda: connect('unknown.fleet.test'))
        see(lambda: connect('127.9.9.9', 81))
        see(lambda: connect('127.0.0.1', 81))
        own = socket.create_server(('127.0.0.1', 0))
        see(lambda: connect(*own.getsockname()))";
    let both = in_both_modes(|folder| {
        folder.call(&format!("cc -DARES -o ares '{}' -lcares", client("look_up.c"))).exits(0);
        folder.probe("serve = 'echo'\naddresses = ['ipv4', 'ipv6']", &rest, script)
    });
    assert_eq!(both["seen"][0], json!(["fd00:f1a::2:1", "127.1.0.1"]));
    assert_eq!(json!([both["seen"][1], both["seen"][3]]), json!(["EAI_AGAIN", "+-+"]));
    assert_eq!(both["strays"], json!(["unknown.fleet.test", "127.9.9.9:81", "127.0.0.1:81"]));
}

fn children_are_followed_whatever_their_environment() {
    let (folder, marker) = (Folder::unprivileged(), marker());
    // Each way of starting a program must give it the library, and the run's CA and SSH settings without any variable.
    let script = r#"
import ctypes, os, shutil, subprocess, sys, threading
assert os.environ["LD_PRELOAD"].startswith("libm.so.6:")
fetch = [shutil.which("curl"), "-fsS", "https://web.test/"]
libc = ctypes.CDLL(None)
def forked(start):
    if (child := os.fork()) == 0:
        os.closerange(3, 1000)
        start()
        os._exit(1)
    return os.waitpid(child, 0)[1]
os.environ.clear()
ways = [
    lambda: subprocess.call(fetch, env={}),
    lambda: os.waitpid(os.posix_spawn(fetch[0], fetch, {}), 0)[1],
    lambda: subprocess.call(["ssh", "box.test", "true"], env={}),
]
ended = []
threads = [threading.Thread(target=lambda way=way: ended.append(way())) for way in ways]
[thread.start() for thread in threads], [thread.join() for thread in threads]
ended.append(forked(lambda: os.execve(os.open(fetch[0], os.O_RDONLY), fetch, {})))
ended.append(forked(lambda: libc.execlp(b"curl", *map(str.encode, fetch), None)))
ended.append(os.system(" ".join(fetch)))
assert ended == [0] * 6, ended
subprocess.Popen(["sleep", sys.argv[1]], env={}, start_new_session=True)
"#;
    folder.write("start.py", script);
    folder.write(
        "s.toml",
        format!(
            "hosts = [{{ name = 'web.test', serve = 'https' }}, {{ name = 'box.test', serve = 'ssh' }}]\n\
             client = {{ exec = ['python3', 'start.py', '{marker}'], timeout = '200s' }}\nload.operations = 1"
        ),
    );
    // The library cannot be loaded from a path with a space, as from a folder that is mounted noexec.
    for (out, temporary) in [("file", std::env::temp_dir()), ("memory", folder.path(""))] {
        let mut command = folder.command(&format!("flakeline run s.toml --out {out}"));
        command.env("LD_PRELOAD", "libm.so.6").env("TMPDIR", temporary);
        let ran = folder.spawn(command).finish().exits(0).says("does not confine traffic");
        assert_eq!((ran.count("failures"), processes_with(&marker)), (0, 0), "{ran}");
    }
}

fn a_program_that_goes_round_the_library_is_not_started() {
    let folder = Folder::unprivileged();
    let source = client("look_up.c");
    folder.call(&format!("go build -o get '{}'", client("get/get.go"))).exits(0);
    folder.call(&format!("musl-gcc -o musl '{source}'")).exits(0);
    folder.call(&format!("musl-gcc -static -o static '{source}'")).exits(0);
    let exec = |rest: &str| folder.call(&format!("flakeline exec --hosts 2 --operations 4 --seed 1 {rest}"));
    for (program, why) in
        [("get", "is written in Go"), ("musl", "is linked against musl"), ("static", "is statically linked")]
    {
        let says = |ran: Ran| {
            ran.says(&format!("{program}`, which {why}")).says(&format!("FLAKELINE_OFFLINE={program}"))
        };
        says(exec(&format!("--mode intercept -- ./{program} '{{host}}' 1")).exits(2));
        says(exec(&format!("--fault dns -- ./{program} '{{host}}' 1")).exits(4));
        says(exec(&format!("--fault dns -- sh -c './{program} {{host}} 1 || true'")).exits(4));
    }
    // What portable mode can run is handed to it, whether that is known beforehand or not.
    for (out, command) in [
        ("before", "./get 'http://{host}:{port}/' 100"),
        ("later", "sh -c './get http://{host}:{port}/ 100'"),
    ] {
        let ran = exec(&format!("--fault reset,every=2 --out {out} -- {command}"))
            .exits(0)
            .says("is written in Go");
        assert_eq!((&ran.report["mode"], ran.count("failures")), (&json!("portable"), 2), "{ran}");
    }
    let vouched = "--fault dns --out vouched -- sh -c 'FLAKELINE_OFFLINE=static ./static localhost 0 || exit 0; getent ahosts {host}'";
    let ran = exec(vouched);
    assert_eq!((&ran.report["mode"], ran.count("failures")), (&json!("intercept"), 4), "{ran}");
}

fn back_ends_and_the_users_command_find_the_hosts() {
    let folder = Folder::unprivileged();
    folder.write(
        "front.py",
        "import http.server, sys, urllib.request\n\
         class Front(http.server.BaseHTTPRequestHandler):\n  \
           def do_GET(self):\n    \
             try: status = urllib.request.urlopen('http://db.test/').status\n    \
             except OSError: status = 502\n    \
             self.send_response(status), self.end_headers()\n\
         http.server.HTTPServer(('127.0.0.1', int(sys.argv[1])), Front).serve_forever()",
    );
    folder.write(
        "s.toml",
        faults(&["kind = 'refuse', hosts = 'db.test', every = 2"])
            + "hosts = [{ name = 'app.test', port = 80, command = ['python3', 'front.py', '{port}'] }, \
               { name = 'db.test', serve = 'http', target = false }]",
    );
    let script = "for _ in 1 2; do curl -s -o /dev/null -w '%{http_code} ' app.test; done; curl -fs $TOXIPROXY_URL/proxies; exit 7";
    folder.write("session.sh", script);
    folder
        .call("flakeline serve s.toml -- sh session.sh")
        .exits(7)
        .says("Using intercept mode")
        .says("200 502 {}");
}

fn a_wrapped_command_reaches_its_servers_through_the_faults() {
    let folder = Folder::unprivileged();
    std::fs::copy(client("wrapped.py"), folder.path("wrapped.py")).unwrap();
    let outside = "import subprocess, sys, wrapped\nwrapped.serve_echo('127.0.0.1', 6379)\nsys.exit(subprocess.call(sys.argv[1:]))";
    folder.write("outside.py", outside);
    let script = "
import socket
from wrapped import *
own = serve_echo('127.0.0.1')
print(*[echo('localhost', 6379) for _ in range(3)], echo('127.0.0.1', 1), echo('127.0.0.1', own))
unix = socket.socket(socket.AF_UNIX)
unix.bind('local'), unix.listen(), socket.socket(socket.AF_UNIX).connect('local')";
    folder.write("it.py", script);
    let ran = folder
        .call("python3 outside.py flakeline wrap --fault reset,every=2,port=6379 --out out -- python3 it.py");
    let ran = ran
        .exits(0)
        .says("Using intercept mode")
        .says("ok ECONNRESET ok ECONNREFUSED ok")
        .says("the Unix socket local");
    let reached = ran.first()["dialled"].as_array().unwrap().iter().filter(|row| row["server"] != "none");
    let reached: Value = reached.map(|row| json!([row["host"], row["server"], row["connections"]])).collect();
    assert_eq!(reached, json!([["localhost:6379", "outside", 3], ["localhost:own", "own", 1]]));
}

fn an_inventorys_real_hosts_stay_out_of_reach() {
    let folder = Folder::unprivileged();
    folder.write("hosts.ini", "web ansible_host=127.0.0.1 ansible_port=2222\ndb ansible_host=db.corp.test\n");
    folder.write(
        "site.yml",
        "- hosts: all\n  gather_facts: false\n  tasks:\n    - raw: hostname\n    \
         - {raw: 'curl -s 127.0.0.1:2223 || true', delegate_to: localhost, run_once: true}",
    );
    // They stand for a real host, and for a tunnel to another.
    folder.write(
        "real.py",
        "import select, socket, subprocess, sys\n\
         real = [socket.create_server(('127.0.0.1', port)) for port in (2222, 2223)]\n\
         status = subprocess.call(sys.argv[1:])\n\
         sys.exit('a real host was dialled' if select.select(real, [], [], 0)[0] else status)",
    );
    let ran = folder
        .call("python3 real.py flakeline exec --inventory hosts.ini --out out -- ansible-playbook site.yml");
    let ran = ran.exits(0).says("Using intercept mode");
    assert_eq!([ran.count("operations"), ran.count("failures"), ran.count("strays")], [2, 0, 1], "{ran}");
}
