//! The `ssh` host and the SSH stacks, with OpenSSH and paramiko.

use serde_json::json;

use crate::support::{Folder, faults};

crate::tests! {
    a_plain_ssh_logs_in_and_never_writes_the_users_folder: [SANDBOX, SSH],
    passwords_terminals_scripts_and_many_channels_work: [SANDBOX, PARAMIKO],
    max_startups_drops_connections_that_have_not_logged_in: [SANDBOX, PYTHON],
    only_a_command_with_a_terminal_dies_with_its_client: [SSH] Sleeps,
    a_retry_after_a_cut_response_runs_the_command_twice: [SSH, PARAMIKO],
    junk_ends_only_its_own_connection: [SANDBOX, PYTHON, SSH],
    a_new_sshd_does_not_lock_the_fleet_out: [SANDBOX, SSH, NEW_SSHD],
    real_modules_run_over_a_real_sshd: [SANDBOX, ANSIBLE, SSHD],
}

fn a_plain_ssh_logs_in_and_never_writes_the_users_folder() {
    let folder = Folder::new();
    std::fs::create_dir(folder.path(".ssh")).unwrap();
    let scenario = "hosts = [{ count = 300, serve = 'ssh' }]\nload.operations = 6\n[client]\nexpect_output = 'host-[1-6].fleet.test'\n";
    for (mode, command) in [
        ("sandbox", "'ssh', '{host}'"),
        ("portable", "'ssh', '-F', '{ssh_config}', '-p', '{port}', '{host}'"),
    ] {
        folder.write("s.toml", format!("{scenario}exec = [{command}, 'hostname']"));
        let mut command = folder.command(&format!("flakeline run s.toml --mode {mode} --out {mode}"));
        command.env("HOME", folder.path(""));
        assert_eq!(folder.spawn(command).finish().exits(0).count("failures"), 0);
    }
    assert_eq!(folder.path(".ssh").read_dir().unwrap().count(), 0);
}

fn passwords_terminals_scripts_and_many_channels_work() {
    let hosts = "serve = 'ssh'\nuser = 'admin'\npassword = 'secret'\nmax_sessions = 50\n\
                 script = [{ match = '^fail', stdout = \"out\\n\", stderr = 'err', exit = 3 }, { match = '^slow', takes = '0.5s' }]";
    let script = "
        import paramiko
        def log_in(user, password):
            transport = paramiko.Transport(connect())
            try:
                transport.connect(username=user, password=password)
                return transport
            except paramiko.AuthenticationException:
                seen.append('denied')
        def run(channel, command):
            channel.exec_command(command)
            return [channel.makefile().read().decode(), channel.makefile_stderr().read().decode(), channel.recv_exit_status()]
        log_in('admin', 'wrong'), log_in('other', 'secret')
        transport = log_in('admin', 'secret')
        see(lambda: run(transport.open_session(), 'fail now'))
        terminal = transport.open_session()
        terminal.get_pty()
        see(lambda: run(terminal, 'fail on a terminal'))
        see(lambda: takes(0.5, lambda: run(transport.open_session(), 'slow')))
        channels = [transport.open_session() for _ in range(50)]
        try:
            transport.open_session()
        except paramiko.ChannelException:
            seen.append('too many')
        see(lambda: sum(run(channel, f'echo {n}')[2] == 0 for n, channel in enumerate(channels)))";
    let (seen, ran) = Folder::new().probe(hosts, "", script);
    assert_eq!(
        seen,
        json!(["denied", "denied", ["out\n", "err", 3], ["out\r\nerr", "", 3], true, "too many", 50])
    );
    assert_eq!([ran.count("duplicates"), ran.count("orphans")], [0, 0]);
}

fn max_startups_drops_connections_that_have_not_logged_in() {
    let script = "
        held = []
        for _ in range(4):
            held.append(connect())
            see(lambda: held[-1].recv(8).decode())";
    assert_eq!(
        Folder::new().probe("serve = 'ssh'\nmax_startups = 3", "", script).0,
        json!(["SSH-2.0-", "SSH-2.0-", "SSH-2.0-", "Exceeded"])
    );
}

fn only_a_command_with_a_terminal_dies_with_its_client() {
    for (flag, orphans) in [("-T", 1), ("-tt", 0)] {
        let client = format!("client = {{ stack = 'openssh', timeout = '4s', options.args = ['{flag}'] }}");
        // The second operation gives the host time to notice that the first has gone.
        let scenario = format!(
            "{}hosts = [{{ serve = 'ssh' }}]\nload.operations = 3\n{client}",
            faults(&["kind = 'endless', every = 2"])
        );
        let ran = Folder::new().run(&scenario, "").exits(0);
        assert_eq!(
            (ran.failures(), ran.count("orphans")),
            (vec![(1, json!("hung"), json!(["endless"]))], orphans),
            "{ran}"
        );
    }
}

fn a_retry_after_a_cut_response_runs_the_command_twice() {
    let run = |at: &str, client: &str| {
        let rule = format!("kind = 'reset', action = 'exec', at = '{at}', first = 1");
        let ran = Folder::new().run(
            &format!(
                "{}hosts = [{{ count = 2, serve = 'ssh' }}]\nload.operations = 4\nclient = {{ {client} }}",
                faults(&[&rule])
            ),
            "",
        );
        ["failures", "failed_but_applied", "duplicates"].map(|key| ran.count(key))
    };
    assert_eq!(run("request", "stack = 'openssh'"), [4, 0, 0]);
    assert_eq!(run("response", "stack = 'openssh'"), [4, 4, 0]);
    assert_eq!(run("request", "stack = 'paramiko', options.retries = 1"), [0, 0, 0]);
    assert_eq!(run("response", "stack = 'paramiko', options = { retries = 1, pool = true }"), [0, 0, 4]);
}

fn junk_ends_only_its_own_connection() {
    let script = "
        import random, subprocess
        banner, noise = b'SSH-2.0-test\\r\\n', random.Random(1)
        for junk in [b'x' * 1_000_000, banner + b'\\x7f\\xff\\xff\\xff' + bytes(99), *(banner + noise.randbytes(40_000) for _ in range(20))]:
            sock = connect()
            see(lambda: (sock.sendall(junk), sock.shutdown(socket.SHUT_WR), read_all(sock)) and 'ended')
        seen[:] = ['no answer' in seen, subprocess.run(['ssh', HOST, 'x'], capture_output=True, text=True).stdout]";
    let (seen, ran) = Folder::new().probe("serve = 'ssh'", "", script);
    assert_eq!((seen, ran.code), (json!([false, "one.fleet.test\n"]), 0));
}

fn a_new_sshd_does_not_lock_the_fleet_out() {
    // Returns the hosts that fail, when sshd has just seen 30 connections to the first break off before a login.
    let locked_out = |serve: &str| {
        let script = "if [ {op} = 0 ]; then for _ in $(seq 30); do ssh -o KexAlgorithms=diffie-hellman-group1-sha1 {host} true || :; done; fi; \
                      ssh -o KexAlgorithms=curve25519-sha256 {host} true";
        let scenario = format!(
            "hosts = [{{ count = 2, port = 22, command = {} }}]\nload = {{ operations = 2, concurrency = 1 }}\n\
             client = {{ exec = {}, timeout = '200s' }}",
            json!(["sh", "-c", serve]),
            json!(["sh", "-c", script])
        );
        let ran = Folder::new().run(&scenario, "");
        assert_eq!(ran.count("operations"), 2, "{ran}");
        ran.failures().into_iter().map(|failure| failure.0).collect::<Vec<_>>()
    };
    let serve = "exec $(command -v sshd-new) -D -e -f {sshd_config} -p {port}";
    assert_eq!(locked_out(serve), [0; 0]);
    // Penalties that the user asks for hold, on the host that earned them.
    assert_eq!(locked_out(&format!("{serve} -o PerSourcePenalties=noauth:60")), [0]);
}

fn real_modules_run_over_a_real_sshd() {
    let folder = Folder::new();
    folder.write(
        "site.yml",
        "- hosts: web\n  gather_facts: false\n  tasks:\n    - debug: {msg: local}\n    - {name: skipped, ping: {}, when: false}\n    \
         - {name: write, copy: {content: '{{ word }}', dest: '{{ playbook_dir }}/{{ inventory_hostname }}'}}\n",
    );
    let scenario = format!(
        "{}hosts = [{{ count = 3, port = 22, command = ['sshd', '-D', '-e', '-f', '{{sshd_config}}', '-p', '{{port}}'] }}]\n\
         [client]\nstack = 'ansible'\n[client.options]\nplaybook = 'site.yml'\ngroups = ['web']\n\
         vars = {{ word = 'hello', ansible_remote_tmp = '{{dir}}/remote', ansible_python_interpreter = '{{{{ ansible_playbook_python }}}}' }}",
        faults(&["kind = 'refuse', hosts = 'host-2.*'"])
    );
    let ran = folder.run(&scenario, "").exits(0);
    assert_eq!(
        (ran.count("operations"), ran.failures()),
        (3, vec![(1, json!("refused"), json!(["refuse"]))]),
        "{ran}"
    );
    assert_eq!([1, 2, 3].map(|n| folder.read(&format!("host-{n}.fleet.test"))), ["hello", "", "hello"]);
}
