//! Faults on open connections, and the relay with none, as a plain socket sees them.

use serde_json::json;

use crate::support::{BINARY, Folder, client, faults, symptoms};

crate::tests! {
    the_relay_passes_on_bytes_half_closes_resets_and_back_pressure: [SANDBOX, PYTHON],
    reset_and_close_happen_where_they_are_told: [SANDBOX, PYTHON],
    a_close_delivers_exactly_its_bytes: [SANDBOX, PYTHON],
    only_a_cut_at_the_response_lets_the_server_act: [],
    a_stall_pauses_the_stream: [SANDBOX, PYTHON] Sleeps,
    keepalive_notices_a_vanished_peer_but_not_a_stalled_one: [SANDBOX, PYTHON] Sleeps,
    shaping_slows_one_direction_and_alters_nothing: [SANDBOX, PYTHON] Sleeps,
    loss_causes_real_retransmissions: [SANDBOX, PYTHON],
    a_server_expires_idle_connections_whatever_their_keepalive: [SANDBOX, PYTHON] Sleeps,
    keepalive_saves_a_connection_from_a_nat: [SANDBOX, PYTHON] Sleeps,
    silence_lasts_for_any_socket_and_a_nat_counts_from_the_last_probe: [SANDBOX, IPV6, PYTHON],
    the_same_holds_on_a_kernel_without_socket_diagnostics: [SANDBOX, IPV6, PYTHON],
    a_dead_pooled_connection_is_blamed_for_later_failures: [SANDBOX] Sleeps,
}

fn the_relay_passes_on_bytes_half_closes_resets_and_back_pressure() {
    let script = "
        import struct, threading
        def opened(choice):
            sock = connect()
            sock.sendall(choice)
            return sock

        data, sock = os.urandom(30_000_000), opened(b'e')
        threading.Thread(target=lambda: (sock.sendall(data), sock.shutdown(socket.SHUT_WR))).start()
        see(lambda: read_all(sock) == data)

        sock = opened(b'c' + bytes(1000))
        sock.shutdown(socket.SHUT_WR)
        see(lambda: read_all(sock).decode())

        sock = opened(b'r')
        see(lambda: sock.recv(3).decode())
        see(lambda: ping(sock))

        sock = opened(b'w')
        sock.recv(1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))
        sock.close()
        while not os.path.exists('ending'):
            time.sleep(0.01)
        see(open('ending').read)

        sock = opened(b'd')
        sock.settimeout(1)
        see(lambda: any(sock.sendall(bytes(1 << 20)) for _ in range(2000)))";
    let hosts = format!("port = 7000\ncommand = {}", json!(["python3", client("server.py"), "{port}"]));
    assert_eq!(
        Folder::new().probe(&hosts, "", script).0,
        json!([true, "1000", "bye", "ECONNRESET", "ECONNRESET", "no answer"])
    );
}

fn reset_and_close_happen_where_they_are_told() {
    for (kind, symptom) in [("reset", "ECONNRESET"), ("close", "EOF")] {
        let silent = symptoms(
            &[&format!("kind = '{kind}', at = 'accept'")],
            "see(lambda: connect().recv(1).decode() or 'EOF')",
        );
        assert_eq!(silent, json!([symptom]));
        assert_eq!(
            symptoms(&[&format!("kind = '{kind}', at = 'handshake'")], "see(lambda: ping(connect()))"),
            json!([symptom])
        );
        for at in ["request", "response"] {
            let seen = symptoms(
                &[&format!("kind = '{kind}', at = '{at}', every = 3")],
                "sock = connect()\nfor _ in range(3): see(lambda: ping(sock))",
            );
            assert_eq!(seen, json!(["ping", "ping", symptom]), "{kind} at {at}");
        }
    }
}

fn a_close_delivers_exactly_its_bytes() {
    let script = "
        sock = connect()
        sock.sendall(b'GET /bytes/9000000 HTTP/1.1\\r\\nHost: one\\r\\n\\r\\n')
        sock.recv(1, socket.MSG_PEEK)
        sock.sendall(b'unread bytes must not turn the close into a reset')
        time.sleep(0.3)
        see(lambda: len(read_all(sock)))";
    let (seen, _) = Folder::new().probe(
        "serve = 'http'",
        &faults(&["kind = 'close', at = 'response', after_bytes = 1234567"]),
        script,
    );
    assert_eq!(seen, json!([1_234_567]));
}

fn only_a_cut_at_the_response_lets_the_server_act() {
    for (at, retries, expected) in [
        ("request", 0, [100, 0, 0]),
        ("response", 0, [100, 100, 0]),
        ("request", 1, [0, 0, 0]),
        ("response", 1, [0, 0, 100]),
    ] {
        let scenario = crate::rates::built_in(
            &[&format!("kind = 'reset', at = '{at}', first = 1")],
            &format!("retries = {retries}"),
            "operations = 100",
        );
        let ran = Folder::new().run(&scenario, "").exits(0);
        assert_eq!(
            ["failures", "failed_but_applied", "duplicates"].map(|key| ran.count(key)),
            expected,
            "{ran}"
        );
    }
}

fn a_stall_pauses_the_stream() {
    for at in ["accept", "request", "response"] {
        let seen = symptoms(
            &[&format!("kind = 'stall', at = '{at}', for = '0.5s'")],
            "see(lambda: takes(0.5, lambda: see(lambda: ping(connect()))))",
        );
        assert_eq!(seen, json!(["ping", true]), "{at}");
    }
    let script = "
        sock = connect()
        see(lambda: ping(sock))
        sock.settimeout(0.5)
        see(lambda: sock.recv(9))";
    assert_eq!(
        symptoms(&["kind = 'stall', at = 'response', after_bytes = 2"], script),
        json!(["pi", "no answer"])
    );
}

fn keepalive_notices_a_vanished_peer_but_not_a_stalled_one() {
    for at in ["accept", "request", "response"] {
        let wait = if at == "accept" { "sock.recv(1)" } else { "ping(sock)" };
        let script = format!("sock = keep_alive(connect(timeout=100))\nsee(lambda: {wait})");
        assert_eq!(
            symptoms(&[&format!("kind = 'vanish', at = '{at}'")], &script),
            json!(["ETIMEDOUT"]),
            "{at}"
        );
    }
    assert_eq!(
        symptoms(&["kind = 'stall'"], "see(lambda: ping(keep_alive(connect(timeout=6))))"),
        json!(["no answer"])
    );
}

fn shaping_slows_one_direction_and_alters_nothing() {
    let script = "
        data, sock = os.urandom(20_000), connect()
        def echo():
            sock.sendall(data)
            sock.shutdown(socket.SHUT_WR)
            see(lambda: read_all(sock) == data)
        see(lambda: takes(0.4, echo))";
    for shape in [
        "'latency', delay = '0.5s', jitter = '0.1s'",
        "'throttle', rate = '50kB/s'",
        "'slice', size = 100, delay = '2ms'",
    ] {
        for direction in ["upstream", "downstream"] {
            assert_eq!(
                symptoms(&[&format!("kind = {shape}, direction = '{direction}'")], script),
                json!([true, true]),
                "{shape} {direction}"
            );
        }
    }
    let script = "
        sock = connect()
        sock.sendall(b'0123456789')
        see(lambda: sock.recv(99).decode())";
    assert_eq!(
        symptoms(&["kind = 'slice', size = 3, delay = '1s', direction = 'downstream'"], script),
        json!(["012"])
    );
}

fn loss_causes_real_retransmissions() {
    // Loss is not seeded, so this goes on until both ends of the sandbox's TCP have had to retransmit.
    let script = "
        def retransmitted():
            names, values = [line.split() for line in open('/proc/net/snmp') if line.startswith('Tcp:')]
            return int(values[names.index('RetransSegs')])
        sock, answers = connect(timeout=150), set()
        for _ in range(2000):
            answers.add(ping(sock))
            if retransmitted() >= 3:
                break
        see(lambda: [sorted(answers), retransmitted() >= 3])";
    for direction in ["upstream", "downstream"] {
        assert_eq!(
            symptoms(&[&format!("kind = 'loss', share = '10%', direction = '{direction}'")], script),
            json!([[["ping"], true]])
        );
    }
}

fn a_server_expires_idle_connections_whatever_their_keepalive() {
    let script = "
        sock = keep_alive(connect())
        ping(sock)
        see(lambda: sock.recv(1).decode() or 'EOF')";
    assert_eq!(symptoms(&["kind = 'idle', after = '2.5s'"], script), json!(["EOF"]));
    assert_eq!(symptoms(&["kind = 'idle', after = '2.5s', then = 'reset'"], script), json!(["ECONNRESET"]));
    let script = "
        import select
        sock = connect()
        see(lambda: ping(sock))
        see(lambda: 'looks alive' if select.select([sock], [], [], 0.6)[0] == [] else 'looks closed')
        see(lambda: ping(sock))";
    assert_eq!(
        symptoms(&["kind = 'idle', after = '0.2s', then = 'race'"], script),
        json!(["ping", "looks alive", "EOF"])
    );
}

fn keepalive_saves_a_connection_from_a_nat() {
    let script = "
        import select
        plain, kept = connect(), keep_alive(connect(), probes=9)
        ping(plain), ping(kept)
        see(lambda: 'silence' if select.select([plain], [], [], 7)[0] == [] else 'noise')
        see(lambda: ping(kept))
        plain.settimeout(2)
        see(lambda: ping(plain))";
    assert_eq!(
        symptoms(&["kind = 'idle', after = '4s', then = 'forget'"], script),
        json!(["silence", "ping", "ECONNRESET"])
    );
    assert_eq!(
        symptoms(&["kind = 'idle', after = '4s', then = 'vanish'"], script),
        json!(["silence", "ping", "no answer"])
    );
}

/// Each host has one rule. The NAT's sees a single keepalive probe, a second after the request.
fn silence_and_a_nats_timer(launcher: &[&str]) {
    let script = "
import select
def dial(address, family=socket.AF_INET, device=b''):
    sock = socket.socket(family)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device)
    sock.connect((address if family == socket.AF_INET else '::ffff:' + address, PORT))
    sock.sendall(b'ping')
    return sock
probed = keep_alive(dial('127.1.0.1'))
probed.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 100)
silenced = [dial('127.1.0.2', family, device) for family in [socket.AF_INET, socket.AF_INET6] for device in [b'', b'lo']]
stalled = dial('127.1.0.3', device=b'lo')
stalled.shutdown(socket.SHUT_WR)
probed.recv(4)
see(lambda: len(select.select([*silenced, stalled], [], [], 3)[0]))
def is_forgotten():
    ends = [[int(end[-4:], 16) for end in line.split()[1:3]] for line in list(open('/proc/net/tcp'))[1:] if '0100017F' in line.split()[1]]
    return [PORT, probed.getsockname()[1]] not in ends
def last_answer():
    return int.from_bytes(probed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 60)[56:], sys.byteorder)
for _ in range(3000):
    if is_forgotten():
        break
    time.sleep(0.01)
see(lambda: [is_forgotten(), last_answer() >= 2950])";
    let rules = faults(&[
        "kind = 'idle', after = '3s', then = 'forget', hosts = 'h1.test'",
        "kind = 'vanish', hosts = 'h2.test'",
        "kind = 'stall', hosts = 'h3.test'",
    ]);
    let exec = json!(["python3", client("probe.py"), script]);
    let folder = Folder::new();
    folder.write(
        "s.toml",
        format!("{rules}hosts = [{{ name = 'h{{n}}.test', count = 3, serve = 'echo' }}]\nclient.exec = {exec}\nload.operations = 1"),
    );
    let line = shlex::try_join(launcher.iter().copied().chain([BINARY, "run", "s.toml"])).unwrap();
    let ran = folder.call(&line);
    assert_eq!(folder.read("seen.jsonl").trim(), "[0, [true, true]]", "{ran}");
}

fn silence_lasts_for_any_socket_and_a_nat_counts_from_the_last_probe() {
    silence_and_a_nats_timer(&[]);
}

fn the_same_holds_on_a_kernel_without_socket_diagnostics() {
    silence_and_a_nats_timer(&["python3", &client("without_diagnostics.py")]);
}

fn a_dead_pooled_connection_is_blamed_for_later_failures() {
    let scenario = format!(
        "{}hosts = [{{ serve = 'http' }}]\nclient = {{ stack = 'hyper', options = {{ http = '2', timeout = '2s' }} }}\nload.operations = 3",
        faults(&["kind = 'vanish', every = 2"])
    );
    let ran = Folder::new().run(&scenario, "").exits(0);
    assert_eq!(ran.failures(), [1, 2].map(|op| (op, json!("timeout"), json!(["vanish"]))));
    assert_eq!(ran.count("faults/0/fired"), 1);
}
