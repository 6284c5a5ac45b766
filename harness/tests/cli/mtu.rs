//! A path that drops large packets, and the cures that work on a real one.

use serde_json::json;

use crate::support::{Folder, faults};

crate::tests! {
    the_limit_is_exact_in_each_direction_and_family: [SANDBOX, IPV6, PYTHON] Sleeps,
    probing_cures_uploads_and_not_downloads: [SANDBOX, PYTHON] Sleeps,
    only_the_drawn_connections_lose_packets_and_from_their_first: [SANDBOX, PYTHON] Sleeps,
    a_stream_goes_on_when_the_window_closes_and_keepalives_are_no_firing: [SANDBOX, PYTHON] Sleeps,
    a_wrapped_commands_own_server_is_behind_the_same_path: [SANDBOX, PYTHON] Sleeps,
}

/// `echo(n)` says whether that many bytes come back. Only a failure needs the time-out, so a success gets a long one.
const ECHO: &str = "
        def echo(size, patience=60, mss=0, family=socket.AF_INET):
            sock = socket.socket(family)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, mss)
            sock.connect((HOST, PORT))
            sock.settimeout(patience)
            sock.sendall(bytes(size))
            return len(sock.makefile('rb').read(size)) == size";

fn the_limit_is_exact_in_each_direction_and_family() {
    // The headers take 52 bytes over IPv4, and 72 over IPv6.
    let script = format!(
        "{ECHO}
        for family, most in (socket.AF_INET, 1348), (socket.AF_INET6, 1328):
            see(lambda: echo(most, family=family))
            see(lambda: echo(most + 1, 0.5, family=family))
            see(lambda: echo(30_000, mss=most + 12, family=family))"
    );
    for direction in ["upstream", "downstream"] {
        let rules = faults(&[&format!("kind = 'mtu', size = 1400, direction = '{direction}'")]);
        let (seen, ran) =
            Folder::new().probe("serve = 'echo'\naddresses = ['ipv4', 'ipv6']", &rules, &script);
        assert_eq!(seen, json!([true, "no answer", true, true, "no answer", true]), "{direction}\n{ran}");
    }
}

fn probing_cures_uploads_and_not_downloads() {
    for (direction, patience, expected) in
        [("upstream", 60, json!([true])), ("downstream", 1, json!(["no answer"]))]
    {
        let rules = faults(&[&format!("kind = 'mtu', size = 1400, direction = '{direction}'")]);
        let script = format!("{ECHO}\n        see(lambda: echo(30_000, {patience}))");
        let (seen, ran) =
            Folder::new().probe("serve = 'echo'", &format!("{rules}kernel.tcp_mtu_probing = 2"), &script);
        assert_eq!(seen, expected, "{ran}");
    }
}

fn only_the_drawn_connections_lose_packets_and_from_their_first() {
    let script = "
        def arrives():
            sock = connect()
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 500)
            sock.sendall(bytes(3000))
            return len(sock.makefile('rb').read(3000))
        for _ in range(6): see(arrives)";
    let rules = faults(&["kind = 'mtu', size = 1400, direction = 'upstream', every = 2"]);
    let (seen, ran) = Folder::new().probe("serve = 'echo'", &rules, script);
    assert_eq!(seen, json!([3000, "ETIMEDOUT", 3000, "ETIMEDOUT", 3000, "ETIMEDOUT"]), "{ran}");
}

fn a_stream_goes_on_when_the_window_closes_and_keepalives_are_no_firing() {
    let rules = faults(&["kind = 'mtu', size = 1400, between = '0s..2s'"]);
    let (seen, _) =
        Folder::new().probe("serve = 'echo'", &rules, &format!("{ECHO}\n        see(lambda: echo(30_000))"));
    assert_eq!(seen, json!([true]));

    let script = "sock = keep_alive(connect(), 9)\ntime.sleep(1.3)\nsee(lambda: ping(sock))";
    let (seen, ran) = Folder::new().probe("serve = 'echo'", &faults(&["kind = 'mtu', size = 1400"]), script);
    assert_eq!((seen, ran.count("faults/0/fired")), (json!(["ping"]), 0));
}

fn a_wrapped_commands_own_server_is_behind_the_same_path() {
    let script = "
import socket
server = socket.create_server(('127.0.0.1', 7000))
for mss, patience in (0, 0.5), (1360, 60):
    client = socket.socket()
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, mss)
    client.connect(server.getsockname())
    client.sendall(bytes(9000))
    peer = server.accept()[0]
    peer.settimeout(patience)
    try: print('got', len(peer.makefile('rb').read(9000)))
    except OSError as error: print(error)";
    let folder = Folder::new();
    folder.write("it.py", script);
    folder.call("flakeline wrap --fault mtu,size=1400 -- python3 it.py").exits(0).says("timed out got 9000");
}
