//! DNS faults, as glibc's `getaddrinfo` and other resolvers see them.

use serde_json::{Value, json};

use crate::support::{Folder, client, faults};

crate::tests! {
    each_reply_has_its_error: [SANDBOX, PYTHON],
    a_reply_can_be_late: [SANDBOX, PYTHON],
    a_fault_can_hit_one_record_type_or_one_query: [SANDBOX, IPV6, PYTHON],
    look_ups_work_over_tcp: [SANDBOX, PYTHON],
    records_carry_their_ttl: [SANDBOX, PYTHON],
    a_record_moves_and_its_old_address_goes_down: [SANDBOX, PYTHON] Sleeps,
    short_names_use_the_search_list: [SANDBOX, PYTHON],
    search_queries_count_and_belong_to_their_look_up: [SANDBOX, PYTHON],
    each_look_up_of_an_unknown_name_is_one_stray: [SANDBOX, PYTHON],
    a_fault_fails_one_look_up_of_go: [SANDBOX, GO],
    a_fault_fails_one_look_up_of_musl: [SANDBOX, MUSL] Sleeps,
    a_fault_fails_one_look_up_of_c_ares: [SANDBOX, C_ARES] Sleeps,
    a_fault_fails_one_look_up_of_java: [SANDBOX, JAVA],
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

fn search_queries_count_and_belong_to_their_look_up() {
    let rest = faults(&[
        "name = 'count', kind = 'dns', per = 'query', probability = 0",
        "name = 'look-up', kind = 'dns', reply = 'nxdomain', first = 1",
        "name = 'suffix', kind = 'dns', per = 'query', delay = '0.3s', pinned = [[0, 6]]",
    ]) + "resolver = { search = ['a.test', 'b.test'], ndots = 5 }";
    let script = "see(addresses)\nsee(lambda: takes(0.3, lambda: see(addresses)))";
    let (seen, ran) = Folder::new().probe("serve = 'echo'", &rest, script);
    assert_eq!(seen, json!(["EAI_NONAME", ["127.1.0.1"], true]));
    let counts = ["faults/0/opportunities", "faults/1/opportunities", "faults/1/fired", "strays"];
    assert_eq!(counts.map(|key| ran.count(key)), [12, 2, 1, 0]);
}

fn each_look_up_of_an_unknown_name_is_one_stray() {
    let script = "
        for name, family in [('six.example', socket.AF_INET6), ('both.example', 0), ('both.example', 0)]:
            see(lambda: connect(name, family=family))
        socket.getfqdn('127.1.0.1')
        socket.getfqdn('192.0.2.1')";
    let rest = "resolver = { search = ['a.test', 'b.test'], ndots = 5 }";
    let (_, ran) = Folder::new().probe("serve = 'echo'", rest, script);
    let targets: Vec<_> = ran.events("stray").iter().map(|stray| stray["target"].clone()).collect();
    assert_eq!(targets, ["six.example", "both.example", "both.example", "1.2.0.192.in-addr.arpa"]);
}

/// Builds a client that looks a name up twice, and gives it a host for each reply, whose first look-up meets it.
fn a_fault_fails_one_look_up(build: &str, source: &str, program: &str, replies: &[&str]) -> Folder {
    let folder = Folder::new();
    folder.call(&build.replace("SOURCE", &shlex::try_quote(&client(source)).unwrap())).exits(0);
    let exec = json!(["sh", "-c", format!("{program} {{host}} 2 > {{host}}")]);
    let mut scenario = format!("{IMPATIENT}\nclient.exec = {exec}\nload.operations = {}\n", replies.len());
    for reply in replies {
        scenario += &format!(
            "[[hosts]]\nname = '{reply}.test'\nserve = 'echo'\n\
             [[faults]]\nname = '{reply}'\nkind = 'dns'\nreply = '{reply}'\nfirst = 1\nhosts = '{reply}.test'\n"
        );
    }
    let ran = folder.run(&scenario, "");
    for (rule, &reply) in replies.iter().enumerate() {
        let seen = folder.read(&format!("{reply}.test"));
        assert_eq!(seen, if reply == "truncate" { "++" } else { "-+" }, "{reply}: {ran}");
        assert_eq!(["opportunities", "fired"].map(|key| ran.count(&format!("faults/{rule}/{key}"))), [2, 1]);
    }
    assert_eq!(ran.first()["lookups_per_operation"], 2.0);
    folder
}

const REPLIES: [&str; 5] = ["servfail", "refused", "drop", "nxdomain", "truncate"];

fn a_fault_fails_one_look_up_of_go() {
    let folder = a_fault_fails_one_look_up("go build -o client SOURCE", "look_up.go", "./client", &REPLIES);

    // The look-ups of four processes overlap on one host, and each that is drawn fails.
    let scenario = faults(&["kind = 'dns', every = 4"])
        + "hosts = [{ serve = 'echo' }]
        client.exec = ['sh', '-c', './client {host} 50 >> overlapping']
        load = { operations = 4, concurrency = 4, per_host = 4 }";
    let ran = folder.run(&scenario, "");
    let failures = folder.read("overlapping").matches('-').count();
    // The margin is for ports and IDs that are equal by chance, which the kernel and Go draw.
    let lookups = ran.count("faults/0/opportunities");
    assert!(lookups.abs_diff(200) <= 4 && failures.abs_diff(50) <= 3, "{failures} of {lookups} failed");
}

fn a_fault_fails_one_look_up_of_musl() {
    // Whether it asks again over TCP depends on its version.
    a_fault_fails_one_look_up("musl-gcc -static -o client SOURCE", "look_up.c", "./client", &REPLIES[..4]);
}

fn a_fault_fails_one_look_up_of_c_ares() {
    a_fault_fails_one_look_up("cc -DARES -o client SOURCE -lcares", "look_up.c", "./client", &REPLIES);
}

fn a_fault_fails_one_look_up_of_java() {
    a_fault_fails_one_look_up(
        "javac -d . SOURCE",
        "LookUp.java",
        "java -XX:-UsePerfData LookUp",
        &REPLIES[..1],
    );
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
