//! Bad certificates, and names whose addresses rotate.

use serde_json::json;

use crate::support::{Folder, faults};

crate::tests! {
    each_problem_gives_its_own_error: [CURL, PYTHON],
    a_certificate_that_the_client_takes_explains_nothing: [CURL],
    a_real_server_behind_tls_can_have_one_in_a_window: [SANDBOX, CURL, PYTHON],
    addresses_rotate_past_the_resolvers_sorting: [SANDBOX, IPV6, PYTHON],
}

fn each_problem_gives_its_own_error() {
    let python = "python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])'";
    for (problem, curl_says, python_says) in [
        ("expired", "certificate has expired", "certificate has expired"),
        ("not_yet_valid", "is not yet valid", "is not yet valid"),
        ("wrong_name", "no alternative certificate subject name", "mismatch"),
        ("unknown_authority", "unable to get local issuer", "unable to get local issuer"),
    ] {
        for (client, words) in [("curl -fsS", curl_says), (python, python_says)] {
            let ran = Folder::new().call(&format!(
                "flakeline exec --serve https --hosts 2 --operations 2 --out out \
                 --fault certificate,problem={problem},hosts=host-2.* -- {client} 'https://{{host}}:{{port}}/'"
            ));
            assert_eq!(ran.failures(), [(1, json!("tls"), json!(["certificate"]))], "{ran}");
            assert!(ran.history.contains(words), "{ran}");
        }
    }
}

fn a_certificate_that_the_client_takes_explains_nothing() {
    let ran = Folder::new().call(
        "flakeline exec --serve https --hosts 1 --operations 1 --out out --fault certificate -- sh -c 'curl -fsSk https://{host}:{port}/ && exit 9'",
    );
    assert_eq!(
        (ran.failures(), ran.count("faults/0/fired")),
        (vec![(0, json!("other"), json!([]))], 1),
        "{ran}"
    );
}

fn a_real_server_behind_tls_can_have_one_in_a_window() {
    let scenario = faults(&[
        "kind = 'certificate', between = '0s..1h'",
        "kind = 'certificate', name = 'later', between = '1h..'",
    ])
        + "hosts = [{ command = ['python3', '-m', 'http.server', '{port}'], protocol = 'http', tls = true }]
           client.exec = ['curl', '-fsS', 'https://{host}/']
           load.operations = 1";
    let ran = Folder::new().run(&scenario, "");
    assert_eq!(ran.failures(), [(0, json!("tls"), json!(["certificate"]))], "{ran}");
}

fn addresses_rotate_past_the_resolvers_sorting() {
    let script = "
        firsts = [socket.getaddrinfo(HOST, 7, type=socket.SOCK_STREAM)[0][4] for _ in range(6)]
        for first in firsts:
            socket.create_connection(first[:2]).close()
        seen.extend(firsts.index(first) for first in firsts)";
    for family in ["ipv4", "ipv6"] {
        let hosts = format!("serve = 'echo'\nrotate = true\naddresses = {}", json!([family, family, family]));
        assert_eq!(Folder::new().probe(&hosts, "", script).0, json!([0, 1, 2, 0, 1, 2]), "{family}");
    }
}
