//! Faults on connecting, triggers, and strays, as a plain socket sees them.

use serde_json::json;

use crate::support::{Folder, faults, symptoms};

crate::tests! {
    each_fault_has_its_errno_on_ipv4: [SANDBOX, PYTHON] Sleeps,
    each_fault_has_its_errno_on_ipv6: [SANDBOX, IPV6, PYTHON] Sleeps,
    a_black_hole_ends_in_the_kernels_own_time_out: [SANDBOX, PYTHON] Sleeps,
    a_fault_can_hit_one_family_or_one_address: [SANDBOX, IPV6, PYTHON],
    down_resets_open_connections_and_refuses_new_ones: [SANDBOX, PYTHON],
    a_reset_can_be_followed_by_refusals: [SANDBOX, PYTHON] Sleeps,
    a_host_sheds_connections_over_its_limit: [SANDBOX, PYTHON],
    a_connect_that_was_given_up_is_not_open: [SANDBOX, IPV6, PYTHON],
    the_port_range_can_be_narrowed: [SANDBOX, PYTHON],
    strays_are_answered_and_reported: [SANDBOX, PYTHON],
    every_route_ends_inside_the_sandbox: [SANDBOX, IPV6, PYTHON, IP],
}

fn each_fault_has_its_errno(family: &str) {
    let see = |kind: &str, first: &str| {
        let (seen, ran) = Folder::new().probe(
            &format!("serve = 'echo'\naddresses = ['{family}']"),
            &faults(&[&format!("kind = {kind}, first = 1")]),
            &format!("see(lambda: {first})\nsee(lambda: ping(connect()))"),
        );
        assert_eq!(
            (&seen[1], ran.count("faults/0/opportunities"), ran.count("faults/0/fired")),
            (&json!("ping"), 2, 1),
            "{kind}"
        );
        seen[0].clone()
    };
    assert_eq!(see("'refuse'", "connect()"), "ECONNREFUSED");
    assert_eq!(see("'unreachable'", "connect()"), "EHOSTUNREACH");
    // Both outlast the first retransmission, which must not count as a new attempt.
    assert_eq!(see("'blackhole'", "connect(timeout=1.5)"), "no answer");
    assert_eq!(see("'slow_connect', delay = '1.2s'", "takes(1.2, connect)"), true);
    let down = Folder::new().probe(
        &format!("serve = 'echo'\naddresses = ['{family}']"),
        &faults(&["kind = 'down'"]),
        "see(connect)",
    );
    assert_eq!(down.0, json!(["ECONNREFUSED"]));
}

fn each_fault_has_its_errno_on_ipv4() {
    each_fault_has_its_errno("ipv4");
}

fn each_fault_has_its_errno_on_ipv6() {
    each_fault_has_its_errno("ipv6");
}

fn a_black_hole_ends_in_the_kernels_own_time_out() {
    let rest = faults(&["kind = 'blackhole'"]) + "kernel.tcp_syn_retries = 1";
    assert_eq!(
        Folder::new().probe("serve = 'echo'", &rest, "see(lambda: connect(timeout=100))").0,
        json!(["ETIMEDOUT"])
    );
}

fn a_fault_can_hit_one_family_or_one_address() {
    let rules = faults(&["kind = 'unreachable', family = 'ipv6'", "kind = 'refuse', address = 2"]);
    let script = "
        see(addresses)
        for address in addresses():
            see(lambda: ping(connect(address)))";
    let (seen, _) =
        Folder::new().probe("serve = 'echo'\naddresses = ['ipv6', 'ipv4', 'ipv4']", &rules, script);
    assert_eq!(
        seen,
        json!([["fd00:f1a::1:1", "127.2.0.1", "127.3.0.1"], "EHOSTUNREACH", "ECONNREFUSED", "ping"])
    );
}

fn down_resets_open_connections_and_refuses_new_ones() {
    let rules = ["kind = 'close', every = 2", "kind = 'down', follows = 'close', within = '1h'"];
    let script = "
        bystander, victim = connect(), connect()
        see(lambda: ping(bystander))
        victim.sendall(b'ping')
        see(lambda: bystander.recv(1))
        see(connect)";
    assert_eq!(symptoms(&rules, script), json!(["ping", "ECONNRESET", "ECONNREFUSED"]));

    let script = "
        def wait_for(state):
            for _ in range(3000):
                see(lambda: ping(connect()))
                if seen.pop() == state:
                    return state
                time.sleep(0.01)
        see(lambda: wait_for('ECONNREFUSED'))
        see(lambda: wait_for('ping'))";
    assert_eq!(
        symptoms(&["kind = 'down', between = '1s..2s', every = '2s'"], script),
        json!(["ECONNREFUSED", "ping"])
    );
}

fn a_reset_can_be_followed_by_refusals() {
    let rules = ["kind = 'reset', first = 1", "kind = 'refuse', follows = 'reset', within = '3s'"];
    let script = "
        see(lambda: ping(connect()))
        see(connect)
        time.sleep(3)
        see(lambda: ping(connect()))";
    assert_eq!(symptoms(&rules, script), json!(["ECONNRESET", "ECONNREFUSED", "ping"]));
}

fn a_host_sheds_connections_over_its_limit() {
    let script = "
        held = [connect() for _ in range(3)]
        see(connect)
        held[0].shutdown(socket.SHUT_WR)
        read_all(held[0])
        see(connect)";
    assert_eq!(
        symptoms(&["kind = 'refuse', when_open_over = 3"], script),
        json!(["ECONNREFUSED", "connected"])
    );
    let over_rate = symptoms(&["kind = 'refuse', when_rate_over = '2/h'"], "for _ in range(3): see(connect)");
    assert_eq!(over_rate, json!(["connected", "connected", "ECONNREFUSED"]));
}

fn a_connect_that_was_given_up_is_not_open() {
    // The stage is stopped, so that the gate sees no SYN before its socket is closed, and then sees all at once.
    let script = "
        import os, select, signal
        target = socket.getaddrinfo('one.fleet.test', 7, type=socket.SOCK_STREAM)[0]
        def dial():
            sock = socket.socket(target[0])
            sock.setblocking(False)
            sock.connect_ex(target[4])
            return sock
        stage = os.getppid()
        os.kill(stage, signal.SIGSTOP)
        try:
            while not all(') T ' in open(f'/proc/{stage}/task/{task}/stat').read() for task in os.listdir(f'/proc/{stage}/task')):
                time.sleep(0.01)
            for _ in range(20):
                dial().close()
            burst = [dial() for _ in range(5)]
        finally:
            os.kill(stage, signal.SIGCONT)
        for sock in burst:
            select.select([], [sock], [], 100)
            see(lambda: sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == 0)";
    for (family, across) in [("ipv4", "host"), ("ipv6", "fleet")] {
        let hosts = format!("serve = 'echo'\naddresses = ['{family}']");
        let rules = faults(&[&format!("kind = 'refuse', when_open_over = 3, across = '{across}'")]);
        assert_eq!(Folder::new().probe(&hosts, &rules, script).0, json!([true, true, true, false, false]));
    }
}

fn the_port_range_can_be_narrowed() {
    let script = "
        held = [connect() for _ in range(10)]
        see(connect)";
    assert_eq!(
        Folder::new().probe("serve = 'echo'", "kernel.ip_local_port_range = '40000..40009'", script).0,
        json!(["EADDRNOTAVAIL"])
    );
}

fn strays_are_answered_and_reported() {
    let script = "
        see(lambda: ping(connect()))
        see(lambda: connect('unknown.fleet.test'))
        see(lambda: connect('127.9.9.9', 81))
        see(lambda: connect(port=81))
        see(lambda: ping(connect('127.9.9.9')))";
    for (rules, at_a_fleet_port) in
        [(&[][..], "ECONNRESET"), (&["kind = 'refuse', probability = 0"], "ECONNREFUSED")]
    {
        let (seen, ran) =
            Folder::new().probe("serve = 'echo'", &(faults(rules) + "gate.max_strays = 0"), script);
        assert_eq!(seen, json!(["ping", "EAI_NONAME", "ECONNREFUSED", "ECONNREFUSED", at_a_fleet_port]));
        let targets: Vec<_> = ran.events("stray").iter().map(|stray| stray["target"].clone()).collect();
        assert_eq!(targets, ["unknown.fleet.test", "127.9.9.9:81", "127.1.0.1:81", "127.9.9.9:7"]);
        ran.exits(1).says("looked up unknown.fleet.test");
    }
}

fn every_route_ends_inside_the_sandbox() {
    // Route look-ups only: nothing is sent to these documentation addresses.
    let script = "
        import subprocess
        ask = lambda *words: json.loads(subprocess.check_output(['ip', '-json', *words]))
        see(lambda: [link['ifname'] for link in ask('link') if 'UP' in link['flags']])
        for address in ['192.0.2.1', '2001:db8::1']:
            see(lambda: [ask('route', 'get', address)[0][key] for key in ['type', 'dev']])";
    assert_eq!(symptoms(&[], script), json!([["lo"], ["local", "lo"], ["local", "lo"]]));
}
