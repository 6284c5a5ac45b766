//! Faults that are confined to some messages: `match`, `path`, a slice with `at`, and a cut after an SSH banner.

use serde_json::json;

use crate::support::{Folder, Ran, client, faults};

crate::tests! {
    a_real_servers_requests_are_matched_with_or_without_tls_in_front: [SANDBOX, PYTHON],
    one_rule_serves_every_kind_of_http_host: [SANDBOX, PYTHON, CURL],
    an_ssh_command_is_matched_and_a_banner_can_be_cut: [SANDBOX, SSH],
    a_rule_that_cannot_match_is_refused_or_reported: [SANDBOX, PYTHON],
    a_failure_chosen_by_content_replays_and_shrinks: [CURL],
    a_slice_splits_only_the_reply_that_it_is_told_to: [SANDBOX, PYTHON],
    explore_finds_a_late_version_and_a_client_that_reads_once: [SANDBOX, PYTHON, PARAMIKO] Long,
}

fn causes(ran: &Ran) -> Vec<(u64, String)> {
    ran.failures()
        .into_iter()
        .map(|(op, class, causes)| (op, format!("{class} {causes}").replace('"', "")))
        .collect()
}

fn a_real_servers_requests_are_matched_with_or_without_tls_in_front() {
    let script = |wrap: &str| {
        format!(
            "
        import ssl
        def say(sock, word):
            sock.sendall(word)
            return sock.recv(100).decode() or 'EOF'
        for words in [b'eBEGIN', b'COMMI', b'T', b'COMMIT'], [b'eDROP']:
            sock = {wrap}
            for word in words: see(lambda: say(sock, word))"
        )
    };
    let rules =
        faults(&["kind = 'close', at = 'response', match = 'COMMIT'", "kind = 'reset', match = '(?i)drop'"]);
    let hosts = format!("port = 7000\ncommand = {}", json!(["python3", client("server.py"), "{port}"]));
    let tls = "ssl.create_default_context().wrap_socket(connect(), server_hostname=HOST)";
    for (front, wrap) in [("", "connect()"), ("tls = true", tls)] {
        let (seen, ran) = Folder::new().probe(&format!("{hosts}\n{front}"), &rules, &script(wrap));
        assert_eq!(seen.as_array().unwrap()[..4], ["BEGIN", "COMMI", "T", "EOF"], "{ran}");
        // Python takes a reset under TLS for the end of the stream.
        assert!(seen[4] == "ECONNRESET" || (seen[4] == "EOF" && !front.is_empty()), "{seen}");
        assert_eq!([ran.count("faults/0/opportunities"), ran.count("faults/1/opportunities")], [1, 1]);
    }
}

fn one_rule_serves_every_kind_of_http_host() {
    let rules = faults(&[
        "kind = 'reset', at = 'response', path = '/orders/1'",
        r#"kind = 'status', match = '^PUT .*X-Try: 2\r\n'"#,
        r#"kind = 'close', path = '/orders/*', match = '"id": 3'"#,
    ]);
    let server = "import sys, http.server as h\nclass H(h.BaseHTTPRequestHandler):\n def do_PUT(s): s.rfile.read(9); s.send_response(204); s.end_headers()\nh.HTTPServer(('127.0.0.1', int(sys.argv[1])), H).serve_forever()";
    let real =
        format!("protocol = 'http', tls = true, command = {}", json!(["python3", "-c", server, "{port}"]));
    for (hosts, scheme, version) in [
        ("serve = 'http'", "http", "--http1.1"),
        ("serve = 'https'", "https", "--http2"),
        (&real, "https", "--http1.1"),
    ] {
        let url = format!("{scheme}://{{host}}/orders/{{op}}");
        let exec =
            json!(["curl", "-fsS", version, "-X", "PUT", "-H", "X-Try: {op}", "-d", r#"{"id": {op}}"#, url]);
        let scenario = format!("{rules}hosts = [{{ {hosts} }}]\nclient.exec = {exec}\nload.operations = 5");
        let ran = Folder::new()
            .run(&scenario, "")
            .exits(0)
            .says("Connection reset by peer")
            .says("returned error: 503");
        let expected = [(1, "reset [reset]"), (2, "wrong_response [status]"), (3, "closed [close]")];
        assert_eq!(causes(&ran), expected.map(|(op, cause)| (op, cause.to_owned())), "{ran}");
    }
}

fn an_ssh_command_is_matched_and_a_banner_can_be_cut() {
    let rules =
        faults(&["kind = 'error', match = '^deploy 1$'", "kind = 'close', at = 'banner', pinned = [[2, 0]]"]);
    let scenario = format!(
        "{rules}hosts = [{{ serve = 'ssh', banner = \"Keep out.\\nReally.\" }}]
        client.exec = ['ssh', '{{host}}', 'deploy {{op}}']
        load.operations = 3"
    );
    let ran =
        Folder::new().run(&scenario, "").exits(0).says("kex_exchange_identification: Connection closed");
    assert_eq!(causes(&ran), [(1, "other [error]".to_owned()), (2, "closed [close]".to_owned())], "{ran}");

    let hosts = "serve = 'ssh'\nbanner = \"Keep out.\\nReally.\"";
    let script = "see(lambda: read_all(connect()).decode())";
    let (seen, _) = Folder::new().probe(hosts, &faults(&["kind = 'close', at = 'banner'"]), script);
    assert_eq!(seen, json!(["Keep out.\r\nReally.\r\n"]));
}

fn a_rule_that_cannot_match_is_refused_or_reported() {
    for (serve, fault, words) in [
        ("echo", "reset,path=/a", "protocol = \"http\""),
        ("http", "reset,path=a", "start it with a slash"),
        ("http", "refuse,match=a", "after the host has read the request"),
        ("http", "reset,match=a(", "unclosed group"),
        ("ssh", "stall,at=banner", "sends a banner"),
        ("http", "slice,size=1,at=response,direction=upstream", "goes one way"),
    ] {
        Folder::new()
            .call(&format!("flakeline exec --serve {serve} --fault '{fault}' -- true"))
            .exits(2)
            .says(words);
    }
    let script = "
        import ssl
        see(lambda: ssl.create_default_context().wrap_socket(connect(), server_hostname=HOST))";
    let (_, ran) =
        Folder::new().probe("serve = 'echo'", &faults(&["kind = 'reset', match = 'fleet'"]), script);
    ran.exits(3).says("The client speaks TLS to one.fleet.test").says("No request matched `fleet`");
}

fn a_failure_chosen_by_content_replays_and_shrinks() {
    let folder = Folder::new();
    let run = "flakeline exec --hosts 2 --operations 12 --seed 1 --out run --fault 'reset:30%,at=response,match=(?i:get) /c{1,2},path=/c*' \
               -- curl -fsS --fail-early -H 'Connection: close' 'http://{host}:{port}/a' 'http://{host}:{port}/b' 'http://{host}:{port}/c'";
    let ran = folder.call(run).exits(0);
    assert_eq!(ran.count("faults/0/opportunities"), 12);
    let op = ran.failures().last().unwrap().0;
    folder.call(&format!("flakeline replay run --op {op}")).says("Connection reset by peer");
    folder
        .call(&format!("flakeline shrink run --op {op} --out bug.toml --budget 10m"))
        .exits(0)
        .says("1 fault firing");
    let again = folder.call("flakeline run bug.toml --out again").exits(1);
    assert_eq!([again.count("faults/0/opportunities"), again.count("classes/reset")], [1, 1]);
}

fn a_slice_splits_only_the_reply_that_it_is_told_to() {
    // A slow reader would find the slices joined, so this counts the segments that came.
    let script = "
        import struct
        sock = connect()
        def segments(word):
            count = lambda: struct.unpack_from('I', sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 160), 152)[0]
            before, got = count(), b''
            sock.sendall(word)
            while got != word: got += sock.recv(100)
            return count() - before
        for word in b'CONNECT!', b'tunnel..', b'goodbye!': see(lambda: segments(word) > 1)";
    for (keys, expected) in [
        ("at = 'handshake', direction = 'downstream'", [true, false, false]),
        ("at = 'response', first = 1", [true, false, false]),
        ("at = 'response', match = 'tunnel'", [false, true, false]),
    ] {
        let rule = format!("kind = 'slice', size = 1, delay = '20ms', {keys}");
        assert_eq!(crate::support::symptoms(&[&rule], script), json!(expected), "{keys}");
    }
}

fn explore_finds_a_late_version_and_a_client_that_reads_once() {
    let once = "import socket, sys\ns = socket.create_connection((sys.argv[1], 7))\ns.sendall(bytes(99))\nassert len(s.recv(99)) == 99, 'a short read'";
    for (hosts, client, fault, words) in [
        (
            "serve = 'echo'",
            format!("exec = {}", json!(["python3", "-c", once, "{host}"])),
            "split",
            "a short read",
        ),
        (
            "serve = 'ssh', banner = 'Keep out.'",
            "stack = 'paramiko'".to_owned(),
            "late_version",
            "protocol banner",
        ),
    ] {
        let folder = Folder::new();
        folder.write("it.toml", format!("hosts = [{{ {hosts} }}]\nclient.{client}"));
        folder
            .call(&format!("flakeline explore it.toml --fault {fault} --match '{words}'"))
            .exits(1)
            .says(fault);
    }
}
