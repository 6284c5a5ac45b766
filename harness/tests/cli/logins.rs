//! Logging in to `winrm` hosts by NTLM and Kerberos, over HTTP and HTTPS, and the KDC as a host.

use serde_json::{Value, json};

use crate::shipping::blocks;
use crate::support::needs::path_with_old_ansible;
use crate::support::{Folder, Ran, faults};

crate::tests! {
    both_libraries_log_in_by_each_method: [SANDBOX, WINRM, KERBEROS, OLD_ANSIBLE],
    curl_logs_in_with_the_systems_spnego: [SANDBOX, CURL, KERBEROS],
    a_method_that_the_host_lacks_is_named: [SANDBOX, WINRM, KERBEROS],
    unencrypted_messages_can_be_forbidden: [SANDBOX, WINRM],
    a_seed_draws_the_same_faults_under_every_method: [SANDBOX, WINRM, KERBEROS],
    the_kdc_is_counted_and_can_fail: [SANDBOX, WINRM, KERBEROS],
    a_fault_on_the_kdc_replays: [SANDBOX, WINRM, KERBEROS],
    only_kerberos_needs_the_kdc_installed: [SANDBOX, WINRM, KERBEROS],
    a_run_without_kerberos_has_no_kdc: [SANDBOX, WINRM],
    an_inventory_logs_in_as_its_variables_say: [SANDBOX, ANSIBLE, KERBEROS],
}

/// `tried` notes what a login gives: its command's output, or the kind of its error.
const CLIENTS: &str = "
        import subprocess, warnings, winrm
        from pypsrp.client import Client
        warnings.simplefilter('ignore')
        def pywinrm(auth, user='flakeline', password='flakeline', **more):
            if auth == 'kerberos':
                subprocess.run(['kinit', user], input=password.encode(), check=True, capture_output=True)
            url = f'{\"https\" if PORT == 5986 else \"http\"}://{HOST}:{PORT}/wsman'
            return winrm.Session(url, (user, password), transport=auth, **more).run_cmd('hostname').std_out.decode()
        def pypsrp(auth, user='flakeline', password='flakeline', **more):
            return Client(HOST, ssl=PORT == 5986, auth=auth, username=user, password=password, **more).execute_ps('hostname')[0]
        def tried(client, *arguments, **more):
            try:
                seen.append(client(*arguments, **more).strip())
            except Exception as error:
                seen.append(type(error).__name__)";
const OK: &str = "one.fleet.test";

fn probe(keys: &str, script: &str) -> (Value, Ran) {
    Folder::new().probe(&format!("serve = 'winrm'\n{keys}"), "", &format!("{CLIENTS}{script}"))
}

fn both_libraries_log_in_by_each_method() {
    let script = "
        for client in (pywinrm, pypsrp):
            tried(client, 'ntlm', 'FLEET\\\\Flakeline')
            tried(client, 'kerberos', 'flakeline@FLEET.TEST')
        tried(pypsrp, 'negotiate')
        tried(pypsrp, 'negotiate', 'flakeline@UNKNOWN.TEST')
        tried(pywinrm, 'ntlm', password='wrong')
        tried(pywinrm, 'ntlm', 'other')
        tried(pywinrm, 'kerberos', password='wrong')
        tried(pypsrp, 'negotiate', password='wrong')";
    let denied =
        ["InvalidCredentialsError", "InvalidCredentialsError", "CalledProcessError", "AuthenticationError"];
    for keys in ["allow_unencrypted = false", "tls = true"] {
        let (seen, ran) = probe(keys, script);
        assert_eq!((seen, ran.count("strays")), (json!([&[OK; 6][..], &denied].concat()), 0), "{keys}");
    }

    let variant = |auth: &str, tls: bool| {
        format!("[variants.{auth}-{tls}]\nhosts = [{{ serve = 'winrm', auth = '{auth}', tls = {tls} }}]\n")
    };
    let variants =
        [false, true].map(|tls| ["basic", "ntlm", "kerberos"].map(|auth| variant(auth, tls)).concat());
    let scenario = format!(
        "hosts = [{{ serve = 'winrm' }}]\nload.operations = 2\ngate.max_failures = 0\n\
         client = {{ stack = 'pywinrm', env.PATH = {} }}\n{}",
        json!(path_with_old_ansible()),
        variants.concat()
    );
    Folder::new().run(&scenario, "").exits(0).says("pywinrm 0.4.3");
}

fn curl_logs_in_with_the_systems_spnego() {
    let script = "
        import subprocess
        line = 'echo flakeline | env -i kinit -c $KRB5CCNAME svc && curl -fsS --negotiate -u : -d \"<a><Identify/></a>\" '
        done = subprocess.run(f'{line} https://{HOST}:{PORT}/wsman', shell=True, capture_output=True, text=True)
        seen.append(['10.0.20348' in done.stdout, done.stderr])";
    let hosts = "serve = 'winrm'\ntls = true\nauth = 'kerberos'\nuser = 'svc'\nrealm = 'AD.TEST'";
    let (seen, ran) = Folder::new().probe(hosts, "", script);
    assert_eq!(seen, json!([[true, ""]]));
    assert_eq!(ran.events("requests")[0]["endpoint"], "kdc.ad.test:88");
}

fn a_method_that_the_host_lacks_is_named() {
    for (has, client, named) in [
        ("kerberos", "pywinrm('basic')", "basic"),
        ("kerberos", "pywinrm('ntlm')", "ntlm"),
        ("ntlm", "pywinrm('kerberos')", "kerberos"),
        ("basic", "pywinrm('ntlm')", "ntlm or kerberos"),
    ] {
        let script = format!("\n        open('seen.jsonl', 'w').write('[]')\n        {client}");
        let ran = probe(&format!("auth = '{has}'"), &script).1;
        assert_eq!(ran.failures()[0].2, json!(["auth"]), "{ran}");
        ran.says(&format!("log in by {named}, a method that the host lacks: its `auth` has only {has}."));
    }
    let scenario =
        "hosts = [{ serve = 'winrm', auth = 'ntlm' }]\nclient = { stack = 'pypsrp', options.auth = 'basic' }";
    Folder::new().run(scenario, "").exits(2).says("logs in by `basic`, which these hosts do not accept");
}

fn unencrypted_messages_can_be_forbidden() {
    let script = "
        tried(pywinrm, 'basic')
        tried(pywinrm, 'ntlm', message_encryption='never')";
    assert_eq!(probe("", script).0, json!([OK, OK]));
    let (seen, ran) = probe("allow_unencrypted = false", script);
    assert_eq!(seen, json!(["InvalidCredentialsError", "WinRMTransportError"]));
    ran.says("`allow_unencrypted = false` forbids");
}

fn a_seed_draws_the_same_faults_under_every_method() {
    let failures = ["basic", "ntlm", "kerberos"].map(|auth| {
        let scenario = faults(&["kind = 'reset', probability = '15%', hosts = 'host-*'"])
            + "hosts = [{ count = 4, serve = 'winrm' }]\nload = { operations = 12, concurrency = 2 }\n"
            + &format!("client = {{ stack = 'pywinrm', options.auth = '{auth}' }}");
        let ran = Folder::new().run(&scenario, "").exits(0);
        assert_eq!(ran.count("unexplained"), 0, "{ran}");
        ran.failures().into_iter().map(|(op, ..)| op).collect::<Vec<_>>()
    });
    assert!((1..12).contains(&failures[0].len()), "{failures:?}");
    assert!(failures.iter().all(|ops| *ops == failures[0]), "{failures:?}");
}

fn the_kdc_is_counted_and_can_fail() {
    let run = |rules: &[&str]| {
        let scenario = faults(rules)
            + "hosts = [{ name = 'fs{n}.corp.test', count = 5000, serve = 'winrm', auth = 'kerberos' }]\n\
               load = { operations = 2, concurrency = 1 }\nclient.stack = 'pypsrp'";
        Folder::new().run(&scenario, "").exits(0)
    };
    let ran = run(&[]);
    // Two requests for the user's ticket and one for the host's. The host closes the connection that brings no login.
    let traffic = ran.events("operation").into_iter().map(|op| json!([op["connections"], op["lookups"]]));
    assert_eq!(traffic.collect::<Vec<_>>(), [json!([5, 5]), json!([5, 5])], "{ran}");
    let requests =
        ran.events("requests").into_iter().map(|row| json!([row["endpoint"], row["request"], row["count"]]));
    assert_eq!(
        json!(requests.collect::<Vec<_>>()),
        json!([["kdc.corp.test:88", "AS-REQ", 4], ["kdc.corp.test:88", "TGS-REQ", 2]])
    );

    for (kind, scope, class) in [
        ("dns", "hosts = 'kdc.*'", "dns"),
        ("refuse", "port = 88", "refused"),
        ("reset", "hosts = 'kdc.corp.test'", "reset"),
    ] {
        let ran = run(&[&format!("kind = '{kind}', {scope}")]);
        assert_eq!(ran.failures(), [0, 1].map(|op| (op, json!(class), json!([kind]))), "{ran}");
    }
}

fn a_fault_on_the_kdc_replays() {
    let folder = Folder::new();
    folder.write("kdc.toml", &blocks("docs/logins.md", "toml")[0]);
    let op = folder.call("flakeline run kdc.toml --seed 1 --out run").exits(0).failures()[1].0;
    folder.call(&format!("flakeline replay run --op {op}")).says("ends: failed as refused");
}

fn only_kerberos_needs_the_kdc_installed() {
    let folder = Folder::new();
    folder.write("hide", "for kdc in $(which -a krb5kdc); do mount --bind /dev/null $kdc; done; exec \"$@\"");
    let run = |client: &str| {
        folder.write(
            "s.toml",
            format!("hosts = [{{ serve = 'winrm' }}]\nload.operations = 1\nclient = {{ {client} }}"),
        );
        let program = env!("CARGO_BIN_EXE_flakeline");
        folder.call(&format!("unshare --map-root-user --mount sh hide '{program}' run s.toml"))
    };
    let remedy = "sudo apt-get install krb5-kdc";
    run("stack = 'pypsrp', options.auth = 'ntlm'").exits(0).says("No failure");
    run("stack = 'pypsrp', options.auth = 'kerberos'").exits(2).says(remedy);
    run("stack = 'pypsrp', options.auth = 'negotiate'").says("harness trouble").says(remedy);
}

fn a_run_without_kerberos_has_no_kdc() {
    let scenario = faults(&["kind = 'down'"])
        + "hosts = [{ serve = 'winrm' }]\nload.operations = 1\nclient.stack = 'pywinrm'";
    let ran = Folder::new().run(&scenario, "").exits(0);
    assert!(ran.count("failures") == 1 && !ran.history.contains("kdc"), "{}", ran.history);
}

const INVENTORY: &str = "
all:
  vars: {ansible_connection: winrm, ansible_user: 'CORP\\me', ansible_password: plain-Hunter2, ansible_port: 5985}
  hosts:
    ntlm.corp.test: {ansible_winrm_transport: ntlm, ansible_winrm_message_encryption: always}
    https.corp.test: {ansible_winrm_transport: ntlm, ansible_port: 5986, ansible_winrm_ca_trust_path: /no/such.pem}
    realm.corp.test: {ansible_winrm_transport: kerberos, ansible_user: me@AD.EXAMPLE}
    ticket.corp.test: {ansible_winrm_transport: kerberos, ansible_user: me@CORP.TEST, ansible_password: ''}
    psrp.corp.test: {ansible_connection: psrp, ansible_port: 5986, ansible_user: me@CORP.TEST}
    local.corp.test: {ansible_connection: psrp, ansible_user: Administrator}
    credssp.corp.test: {ansible_winrm_transport: credssp}
    certificate.corp.test: {ansible_connection: psrp, ansible_port: 5986, ansible_psrp_auth: certificate}";

fn an_inventory_logs_in_as_its_variables_say() {
    let folder = Folder::new();
    folder.write("hosts.yml", INVENTORY);
    let ran = folder
        .call("flakeline exec --inventory hosts.yml --out run -- ansible all --forks 1 -m raw -a hostname");
    let ran =
        ran.exits(0).says("lack the login method `credssp`").says("lack the login method `certificate`");
    assert_eq!(["operations", "failures", "strays"].map(|key| ran.count(key)), [8, 0, 0], "{ran}");
    // Basic takes one connection and NTLM two. Kerberos adds three to the KDC.
    let connections = ran.events("operation").into_iter().map(|op| op["connections"].clone());
    assert_eq!(json!(connections.collect::<Vec<_>>()), json!([2, 2, 4, 4, 5, 2, 2, 1]), "{ran}");
    folder.call("grep -r Hunter2 run").exits(1);
}
