//! The `http` and `https` hosts and their own faults, as curl, Python and hyper see them.

use serde_json::json;

use crate::support::{Folder, Ran, faults};

crate::tests! {
    curl_trusts_the_throwaway_ca_in_both_modes: [SANDBOX, CURL],
    common_clients_trust_the_run_in_both_modes: [SANDBOX, WGET, JAVA, RUBY, NODE, PYTHON],
    the_users_own_certificates_stay_trusted: [SANDBOX, JAVA],
    bodies_are_whole_over_every_version: [],
    a_status_comes_with_retry_after: [CURL],
    a_short_body_is_an_error: [CURL],
    a_close_can_lack_close_notify: [SANDBOX, PYTHON],
    a_reset_can_follow_the_client_hello: [CURL],
    goaway_refuses_the_streams_in_flight: [CURL],
}

fn curl(flags: &str, arguments: &str) -> Ran {
    Folder::new()
        .call(&format!("flakeline exec --hosts 1 --operations 1 --out out {flags} -- curl -fsS {arguments}"))
        .exits(0)
}

fn curl_trusts_the_throwaway_ca_in_both_modes() {
    for (mode, version) in [("sandbox", "2"), ("portable", "2"), ("sandbox", "1.1")] {
        let scenario = format!(
            "hosts = [{{ count = 3, serve = 'https' }}]\nload.operations = 3\n[client]\nexpect_output = '^ok\\n{version}$'\n\
             exec = ['curl', '-fsS', '--http{version}', '-w', '%{{http_version}}', 'https://{{host}}:{{port}}/']"
        );
        assert_eq!(Folder::new().run(&scenario, &format!("--mode {mode}")).exits(0).count("failures"), 0);
    }
    // Without its environment, a client has only the system's bundle, which the sandbox alone can extend.
    for (mode, classes) in [("sandbox", json!({})), ("portable", json!({"tls": 1}))] {
        let untold = format!(
            "flakeline exec --mode {mode} --serve https --operations 1 --out out -- env -i curl -fsS 'https://{{host}}:{{port}}/'"
        );
        assert_eq!(Folder::new().call(&untold).first()["classes"], classes);
    }
}

/// Fetches a URL, and prints a property and how many CAs Java trusts.
fn write_java(folder: &Folder) {
    folder.write(
        "Get.java",
        r#"import javax.net.ssl.*;
        public class Get {
            public static void main(String[] args) throws Exception {
                new java.net.URL(args[0]).openStream().close();
                TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
                trust.init((java.security.KeyStore) null);
                int count = ((X509TrustManager) trust.getTrustManagers()[0]).getAcceptedIssuers().length;
                System.out.println(System.getProperty("mine") + " " + count);
            }
        }"#,
    );
    folder.call("javac Get.java").exits(0);
}

/// The operation of a shell script that gets a host's URL as `$0`.
fn over_tls(folder: &Folder, mode: &str, script: &str, keys: &str) -> serde_json::Value {
    let exec = json!(["sh", "-ec", script, "https://{host}:{port}/"]);
    let scenario = format!(
        "hosts = [{{ serve = 'https' }}]\nload.operations = 1\n[client]\nexec = {exec}\ntimeout = '200s'\n{keys}"
    );
    folder.run(&scenario, &format!("--mode {mode}")).events("operation").remove(0)
}

fn common_clients_trust_the_run_in_both_modes() {
    let folder = Folder::new();
    write_java(&folder);
    let script = "wget -qO /dev/null $0; ruby -ropen-uri -e 'URI.open(ARGV[0])' $0; node -e 'https.get(process.argv[1], r => r.resume())' $0; \
                  python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])' $0; java Get $0";
    for mode in ["sandbox", "portable"] {
        // Any word on standard error, such as Java's about its options, would be a warning.
        let operation =
            over_tls(&folder, mode, script, "expect_output = '^null [0-9]{2,}'\nwarnings.noise = '.'");
        assert!(operation["ok"] == true && operation["warning"].is_null(), "{mode}: {operation}");
    }
}

fn the_users_own_certificates_stay_trusted() {
    let folder = Folder::new();
    write_java(&folder);
    over_tls(&folder, "portable", "cp {ca} own.pem", "");
    folder.call("keytool -importcert -noprompt -file own.pem -keystore own.p12 -storepass secret").exits(0);
    let keys = "expect_output = '^kept 2'\nenv.REQUESTS_CA_BUNDLE = 'own.pem'\nenv.JAVA_TOOL_OPTIONS = \
                '-Dmine=kept -Djavax.net.ssl.trustStore=own.p12 -Djavax.net.ssl.trustStorePassword=secret'";
    let script = r#"for ca in own.pem {ca}; do grep -qF "$(tail -n 3 $ca | head -n 1)" "$REQUESTS_CA_BUNDLE"; done; java Get $0"#;
    let operation = over_tls(&folder, "sandbox", script, keys);
    assert!(operation["ok"] == true, "{operation}");
}

fn bodies_are_whole_over_every_version() {
    for serve in ["http", "https"] {
        for options in ["http = '1.1'", "http = '2'", "http = '2', method = 'HEAD'", "method = 'POST'"] {
            let scenario = format!(
                "hosts = [{{ count = 2, serve = '{serve}' }}]\nload = {{ operations = 8, per_host = 2 }}\n\
                 client = {{ stack = 'hyper', options = {{ path = '/bytes/1000003', {options} }} }}"
            );
            let ran = Folder::new().run(&scenario, "").exits(0);
            assert!(
                ran.count("failures") == 0 && ran.events("operation").iter().all(|op| op["executed"] == 1),
                "{ran}"
            );
        }
    }
}

fn a_status_comes_with_retry_after() {
    let fault = "--fault status,code=429,retry_after=2s,first=1";
    assert_eq!(
        curl(fault, "'http://{host}:{port}/'").says("returned error: 429").first()["classes"],
        json!({"wrong_response": 1})
    );
    let patient = curl(fault, "--retry 1 'http://{host}:{port}/?op={op}'").events("operation").remove(0);
    assert!(
        patient["ok"] == true && patient["executed"] == 1 && patient["duration_ms"].as_f64() >= Some(2000.0),
        "{patient}"
    );
    assert_eq!(
        curl("--fault status,action=POST --fault latency,delay=0s", "-d x 'http://{host}:{port}/'")
            .count("failures"),
        1
    );
}

fn a_short_body_is_an_error() {
    curl("--fault short_body", "'http://{host}:{port}/bytes/1000'").says("(18)").says("500 bytes");
    assert_eq!(
        curl("--fault short_body --serve https", "--http2 'https://{host}:{port}/bytes/1000'")
            .count("faults/0/failed"),
        1
    );
}

fn a_close_can_lack_close_notify() {
    let script = "
        import ssl
        for _ in range(2):
            context = ssl.create_default_context()
            context.options &= ~getattr(ssl, 'OP_IGNORE_UNEXPECTED_EOF', 0)
            sock = context.wrap_socket(connect(), server_hostname=HOST, suppress_ragged_eofs=False)
            sock.sendall(b'GET / HTTP/1.1\\r\\nHost: one\\r\\nConnection: close\\r\\n\\r\\n')
            try:
                seen.append(read_all(sock)[-3:].decode())
            except ssl.SSLError as error:
                seen.append('EOF' in str(error).upper())";
    assert_eq!(
        Folder::new().probe("serve = 'https'", &faults(&["kind = 'no_close_notify', first = 1"]), script).0,
        json!([true, "ok\n"])
    );
}

fn a_reset_can_follow_the_client_hello() {
    curl("--fault reset,at=handshake --serve https", "'https://{host}:{port}/'").says("curl: (35)");
}

fn goaway_refuses_the_streams_in_flight() {
    let run = |options: &str| {
        let scenario = format!(
            "{}hosts = [{{ serve = 'https', takes = '20ms' }}]\nload = {{ operations = 200, per_host = 8 }}\n\
             client = {{ stack = 'hyper', options = {{ http = '2', method = 'POST', {options} }} }}",
            faults(&["kind = 'goaway', every = 50"])
        );
        Folder::new().run(&scenario, "").exits(0)
    };
    let naive = run("retries = 0").says("not a result of an error");
    assert!(
        naive.count("classes/closed") >= naive.count("faults/0/fired") && naive.count("faults/0/fired") >= 3,
        "{naive}"
    );
    assert_eq!(naive.count("failed_but_applied"), 0);
    let careful = run("retries = 20, retry = 'unprocessed'");
    assert_eq!([careful.count("failures"), careful.count("duplicates")], [0, 0], "{careful}");

    // Another implementation reads the frame. Whether curl then sends the request again depends on its release.
    let flags = "--fault goaway --serve https";
    let refused =
        curl(flags, "--verbose --http2 'https://{host}:{port}/?op={op}'").events("operation").remove(0);
    assert!(refused["error"].as_str().unwrap().contains("GOAWAY, error=0, last_stream=0"), "{refused}");
    assert!(refused["executed"].is_null());
}
