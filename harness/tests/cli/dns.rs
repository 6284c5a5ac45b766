//! DNS faults, as glibc's `getaddrinfo` sees them.

use serde_json::{Value, json};

use crate::support::{Folder, faults};

crate::tests! {
    each_reply_has_its_error: [SANDBOX, PYTHON],
    a_reply_can_be_late: [SANDBOX, PYTHON],
    a_fault_can_hit_one_record_type_or_one_query: [SANDBOX, IPV6, PYTHON],
    look_ups_work_over_tcp: [SANDBOX, PYTHON],
    records_carry_their_ttl: [SANDBOX, PYTHON],
    a_record_moves_and_its_old_address_goes_down: [SANDBOX, PYTHON],
    short_names_use_the_search_list: [SANDBOX, PYTHON],
    the_built_in_client_meets_the_same_replies_in_portable_mode: [],
}

const IMPATIENT: &str = "resolver = { timeout = '1s', attempts = 2 }";

fn probe(rule: &str, resolver: &str, script: &str) -> Value {
    Folder::new().probe("serve = 'echo'", &(faults(&[&format!("kind = 'dns', {rule}")]) + resolver), script).0
}

fn each_reply_has_its_error() {
    let found = json!(["127.1.0.1"]);
    for (reply, symptom) in [
        ("servfail", json!("EAI_AGAIN")),
        ("refused", json!("EAI_AGAIN")),
        ("nxdomain", json!("EAI_NONAME")),
        ("empty", json!("EAI_NODATA")),
        ("drop", json!("EAI_AGAIN")),
        ("truncate", found.clone()),
    ] {
        let rest = faults(&[&format!("kind = 'dns', reply = '{reply}', first = 1")])
            + if reply == "drop" { IMPATIENT } else { "" };
        let (seen, ran) = Folder::new().probe("serve = 'echo'", &rest, "see(addresses)\nsee(addresses)");
        assert_eq!(seen, json!([symptom, found]), "{reply}");
        assert_eq!([ran.count("faults/0/opportunities"), ran.count("faults/0/fired")], [2, 1], "{reply}");
    }
}

fn a_reply_can_be_late() {
    assert_eq!(probe("delay = '0.7s'", "", "see(lambda: takes(0.7, addresses))"), json!([true]));
}

fn a_fault_can_hit_one_record_type_or_one_query() {
    let rest = faults(&["kind = 'dns', reply = 'empty', type = 'AAAA'"]);
    assert_eq!(
        Folder::new().probe("serve = 'echo'\naddresses = ['ipv4', 'ipv6']", &rest, "see(addresses)").0,
        json!([["127.1.0.1"]])
    );
    let one_lost = probe(
        "reply = 'drop', type = 'AAAA', per = 'query', first = 1",
        IMPATIENT,
        "see(lambda: takes(0.9, lambda: see(addresses)))",
    );
    assert_eq!(one_lost, json!([["127.1.0.1"], true]));
}

fn look_ups_work_over_tcp() {
    let rest = faults(&["kind = 'dns', reply = 'truncate'"]) + "resolver.options = ['use-vc']";
    let (seen, ran) = Folder::new().probe("serve = 'echo'", &rest, "see(addresses)");
    assert_eq!((seen, ran.count("faults/0/fired")), (json!([["127.1.0.1"]]), 0));
}

fn records_carry_their_ttl() {
    let script = "
        sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        sock.sendto(b'no query at all', ('127.0.0.53', 53))
        sock.sendto(bytes([0, 1, 1, 0, 0, 1] + [0] * 6) + b'\\3one\\5fleet\\4test\\0\\0\\1\\0\\1', ('127.0.0.53', 53))
        reply = sock.recv(512)
        see(lambda: [int.from_bytes(reply[-10:-6], 'big'), socket.inet_ntoa(reply[-4:])])";
    assert_eq!(Folder::new().probe("serve = 'echo'\nttl = '7s'", "", script).0, json!([[7, "127.1.0.1"]]));
}

fn a_record_moves_and_its_old_address_goes_down() {
    let rules = faults(&[
        "kind = 'dns', reply = 'moved', between = '4s..'",
        "kind = 'down', address = 'old', between = '4s..'",
    ]);
    let script = "
        see(addresses)
        time.sleep(4)
        see(addresses)
        see(lambda: connect(seen[0][0]))
        see(lambda: ping(connect()))";
    assert_eq!(
        Folder::new().probe("serve = 'echo'", &rules, script).0,
        json!([["127.1.0.1"], ["127.101.0.1"], "ECONNREFUSED", "ping"])
    );
}

fn short_names_use_the_search_list() {
    let resolver = "resolver = { search = ['corp.test', 'fleet.test'], ndots = 5 }";
    let (seen, ran) =
        Folder::new().probe("serve = 'echo'", resolver, "see(lambda: addresses('one'))\nsee(addresses)");
    assert_eq!((seen, ran.count("strays")), (json!([["127.1.0.1"], ["127.1.0.1"]]), 0));
}

fn the_built_in_client_meets_the_same_replies_in_portable_mode() {
    for (reply, error) in [
        ("servfail", "Temporary failure"),
        ("nxdomain", "not known"),
        ("empty", "No address"),
        ("truncate", "No failure"),
    ] {
        let scenario =
            crate::rates::built_in(&[&format!("kind = 'dns', reply = '{reply}'")], "", "operations = 5");
        assert_eq!(
            Folder::new().run(&scenario, "--mode portable").exits(0).says(error).count("faults/0/fired"),
            5
        );
    }
}
