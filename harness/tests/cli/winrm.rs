//! The `winrm` host and its stacks, with pywinrm, pypsrp and Ansible.

use serde_json::json;

use crate::support::{Folder, Ran, client, faults};

crate::tests! {
    scripted_results_reach_both_libraries: [SANDBOX, WINRM],
    scripted_results_reach_the_client_of_packer_and_terraform: [SANDBOX, PYTHON, GO_WINRM],
    a_client_reads_the_limits_and_interrupts_a_command: [SANDBOX, WINRM],
    a_fault_comes_before_or_after_its_action_takes_effect: [WINRM],
    a_blind_retry_runs_the_command_twice: [WINRM],
    quotas_turn_clients_away_and_explain_their_failures: [SANDBOX, WINRM],
    bad_input_gets_a_protocol_error_and_disturbs_nobody: [SANDBOX, WINRM],
    identify_is_answered_with_or_without_a_login: [SANDBOX, PYTHON],
    ansible_tells_unreachable_from_failed: [ANSIBLE],
}

const SESSION: &str = "
        import winrm
        from pypsrp.client import Client
        session = winrm.Session(HOST, ('flakeline', 'flakeline'), transport='basic')
        client = Client(HOST, ssl=False, auth='basic', encryption='never', username='flakeline', password='flakeline')";

fn scripted_results_reach_both_libraries() {
    let hosts = "serve = 'winrm'\nscript = [{ match = 'Fail', stdout = \"<é>\\n_x0041_\", stderr = 'bad', exit = 3, takes = '0.2s' }]";
    let script = "
        for result in [session.run_cmd('hostname'), session.run_ps('Fail-Now')]:
            seen.append([result.std_out.decode(), result.std_err.decode(), result.status_code])
        output, streams, had_errors = client.execute_ps('Fail-Too')
        seen.append([output, [str(error) for error in streams.error], had_errors])
        seen.append(client.execute_cmd('Fail again', encoding='utf-8'))
        try:
            winrm.Session(HOST, ('flakeline', 'wrong'), transport='basic').run_cmd('x')
        except winrm.exceptions.InvalidCredentialsError:
            seen.append('denied')";
    let (seen, ran) = Folder::new().probe(hosts, "", &format!("{SESSION}{script}"));
    let failed = json!(["<é>\n_x0041_", "bad", 3]);
    assert_eq!(
        seen,
        json!([["one.fleet.test\n", "", 0], failed, ["<é>\n_x0041_", ["bad"], true], failed, "denied"])
    );
    assert_eq!(ran.count("orphans"), 0);
}

fn scripted_results_reach_the_client_of_packer_and_terraform() {
    let folder = Folder::new();
    let build = "env GO111MODULE=off GOPATH=/usr/share/gocode go build -o winrm";
    folder.call(&format!("{build} '{}'", client("winrm.go"))).exits(0);
    let hosts = "serve = 'winrm'\nscript = [{ match = '^Fail', stdout = 'é', stderr = 'bad', exit = 7, takes = '1.5s' }]";
    let script = "
        import subprocess
        for shell, command in [('cmd', 'hostname'), ('powershell', 'Fail-Now')]:
            done = subprocess.run(['./winrm', HOST, shell, command], capture_output=True, encoding='utf-8')
            seen.append([done.stdout, done.stderr, done.returncode])";
    let (seen, ran) = folder.probe(hosts, "", script);
    assert_eq!((seen, ran.count("orphans")), (json!([["one.fleet.test\n", "", 0], ["é", "bad", 7]]), 0));

    let script = "import subprocess; seen.append(subprocess.getoutput(f'./winrm {HOST} cmd hostname ntlm'))";
    assert_eq!(folder.probe("serve = 'winrm'\nauth = 'ntlm'", "", script).0, json!(["one.fleet.test"]));
}

fn a_client_reads_the_limits_and_interrupts_a_command() {
    let hosts =
        "serve = 'winrm'\nscript = [{ match = 'loop', takes = 'forever' }, { match = 'quiet', exit = 7 }]";
    let script = "
        from pypsrp.shell import Process, SignalCode, WinRS
        client.wsman.update_max_payload_size()
        with WinRS(client.wsman) as shell:
            process = Process(shell, 'loop')
            process.begin_invoke()
            process.signal(SignalCode.CTRL_C)
            process.end_invoke()
            process.signal(SignalCode.TERMINATE)
        seen.extend([client.wsman.max_envelope_size, process.rc, client.execute_cmd('quiet')])";
    let (seen, ran) = Folder::new().probe(hosts, "", &format!("{SESSION}{script}"));
    assert_eq!((seen, ran.count("orphans")), (json!([512_000, 0xC000_013Au32, ["", "", 7]]), 0));
}

fn run(rule: &str, client: &str) -> Ran {
    Folder::new()
        .run(
            &format!(
                "{}hosts = [{{ count = 2, serve = 'winrm' }}]\nload.operations = 2\nclient = {{ {client} }}",
                faults(&[rule])
            ),
            "",
        )
        .exits(0)
}

fn a_fault_comes_before_or_after_its_action_takes_effect() {
    for (rule, applied_and_orphans) in [
        ("kind = 'reset', action = 'Create'", [0, 0]),
        ("kind = 'reset', action = 'Create', at = 'response'", [0, 2]),
        ("kind = 'close', action = 'command'", [0, 2]),
        ("kind = 'close', action = 'Command', at = 'response'", [2, 2]),
        ("kind = 'status', action = 'Receive'", [2, 2]),
        ("kind = 'wsman_fault', code = 5, action = 'Delete'", [2, 2]),
        ("kind = 'wsman_fault', code = 5, action = 'Delete', at = 'response'", [2, 0]),
        ("kind = 'error'", [0, 0]),
    ] {
        let ran = run(rule, "stack = 'pywinrm'");
        assert_eq!(
            (ran.count("faults/0/failed"), ["failed_but_applied", "orphans"].map(|key| ran.count(key))),
            (2, applied_and_orphans),
            "{rule}"
        );
    }
}

fn a_blind_retry_runs_the_command_twice() {
    for stack in ["pywinrm", "pypsrp"] {
        let ran = run(
            "kind = 'reset', action = 'Command', at = 'response', first = 1",
            &format!("stack = '{stack}', options.retries = 1"),
        );
        assert_eq!([ran.count("failures"), ran.count("duplicates")], [0, 2], "{ran}");
    }
}

fn quotas_turn_clients_away_and_explain_their_failures() {
    let script = "
        def until_refused(action):
            for count in range(99):
                try:
                    action()
                except winrm.exceptions.WSManFaultError as error:
                    return [count, error.wsman_fault_code]
        shell = session.protocol.open_shell()
        see(lambda: until_refused(lambda: session.protocol.run_command(shell, os.urandom(8).hex())))
        see(lambda: until_refused(session.protocol.open_shell))";
    let (seen, ran) = Folder::new().probe(
        "serve = 'winrm'\nmax_shells = 3\nmax_operations = 4",
        "",
        &format!("{SESSION}{script}"),
    );
    assert_eq!((seen, ran.count("orphans")), (json!([[4, 2_150_859_174u32], [2, 2_150_859_173u32]]), 3));

    let scenario = faults(&["kind = 'reset', action = 'Delete', every = 2"])
        + "hosts = [{ serve = 'winrm', max_shells = 1 }]\nload.operations = 3\nclient.stack = 'pywinrm'";
    assert_eq!(
        Folder::new().run(&scenario, "").failures()[1],
        (2, json!("wrong_response"), json!(["max_shells"]))
    );
}

fn bad_input_gets_a_protocol_error_and_disturbs_nobody() {
    let script = "
        import base64, http.client
        one = http.client.HTTPConnection(HOST, PORT)
        def post(body):
            one.request('POST', '/wsman', body, {'Authorization': b'Basic ' + base64.b64encode(b'flakeline:flakeline')})
            response = one.getresponse()
            return [response.status, b'WSManFault' in response.read()]
        pool = '<a><Action>Create</Action><ResourceURI>/powershell/x</ResourceURI><creationXml>%s</creationXml></a>'
        for body in ['<a', b'\\xff', '<a>' * 500_000, '<a><Action>Enumerate</Action></a>', '<a><Action>Send</Action></a>', pool % '!', pool % ('/' * 40)]:
            assert post(body) == [500, True], body
        see(lambda: post(bytes(50_000_000)))
        see(lambda: post('<a'))
        see(lambda: session.run_cmd('hostname').status_code)";
    let (seen, ran) = Folder::new().probe("serve = 'winrm'", "", &format!("{SESSION}{script}"));
    assert_eq!((seen, ran.count("orphans"), ran.code), (json!([[413, false], [500, true], 0]), 0, 0));
}

fn identify_is_answered_with_or_without_a_login() {
    let script = "
        import base64, http.client, re
        one = http.client.HTTPConnection(HOST, PORT)
        def post(path, headers, body='<Envelope><Header/><Body><Identify/></Body></Envelope>'):
            one.request('POST', path, body, headers)
            response = one.getresponse()
            seen.append([response.status, *re.findall('ProductVersion>OS: ([0-9.]+)', response.read().decode())])
        post('/wsman', {'Authorization': b'Basic ' + base64.b64encode(b'flakeline:flakeline')})
        post('/wsman', {'WSMANIDENTIFY': 'unauthenticated'})
        post('/wsman-anon/identify', {})
        post('/wsman', {})
        post('/wsman-anon/identify', {}, '<a><Identify/><Action>Create</Action></a>')";
    assert_eq!(
        Folder::new().probe("serve = 'winrm'", "", script).0,
        json!([[200, "10.0.20348"], [200, "0.0.0"], [200, "0.0.0"], [401], [401]])
    );
}

fn ansible_tells_unreachable_from_failed() {
    for connection in ["winrm", "psrp"] {
        let rules = [
            "kind = 'refuse', hosts = 'host-1.*'",
            "kind = 'error', exit = 7, message = 'it broke', hosts = 'host-2.*'",
        ];
        let scenario = format!(
            "{}hosts = [{{ count = 3, serve = 'winrm' }}]\nclient = {{ stack = 'ansible', options.connection = '{connection}' }}",
            faults(&rules)
        );
        let ran = Folder::new().run(&scenario, "").exits(0).says("it broke").says("rc=7");
        assert_eq!(
            ran.failures(),
            [(0, json!("refused"), json!(["refuse"])), (1, json!("other"), json!(["error"]))]
        );
        assert_eq!(
            (ran.count("operations"), &ran.first()["client_versions"]["ansible-core"].is_string()),
            (3, &true)
        );
    }
}
