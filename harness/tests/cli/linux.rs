//! Ansible's modules and file transfers on the `ssh` host.

use serde_json::json;

use crate::support::needs::path_with_old_ansible;
use crate::support::{Folder, Ran, client, faults};

crate::tests! {
    a_play_passes_with_pipelining: [ANSIBLE, SSH] Long,
    a_play_passes_on_2_16_without_pipelining: [OLD_ANSIBLE, SSH] Long,
    faults_and_the_ledger_meet_the_module_and_not_its_plumbing: [ANSIBLE, SSH],
    paramiko_works_on_files_and_a_cut_fails_its_upload: [SANDBOX, PARAMIKO],
    scp_and_sftp_bring_a_folder_back_unchanged: [SANDBOX, SSH],
}

const SCRIPT: &str = r#"script = [
  { match = '^command \{"_raw_params":"uname -s"', stdout = "Linux\n", takes = '1s' },
  { match = 'it is.*ü', stdout = "a\nb\n", stderr = "c\n", exit = 3 },
  { match = '^script .*"hello.sh there"', stdout = "hello\n" },
]"#;

/// `settings` holds keys of `[client.env]`.
fn play(folder: &Folder, rules: &[&str], settings: &str, path: Option<String>) -> Ran {
    let scenario = format!(
        "{}[[hosts]]\nserve = 'ssh'\n{SCRIPT}\n[client]\nstack = 'ansible'\noptions.playbook = 'site.yml'\n\
         [client.env]\n{settings}",
        faults(rules)
    );
    folder.write("s.toml", scenario);
    let mut command = folder.command("flakeline run s.toml --out out");
    command.envs(path.map(|path| ("PATH", path)));
    folder.spawn(command).finish().exits(0)
}

fn passes(settings: &str, path: Option<String>) {
    let folder = Folder::new();
    folder.write("site.yml", std::fs::read(client("linux.yml")).unwrap());
    folder.write("app.j2", "{{ ansible_facts.os_family }}");
    folder.write("hello.sh", "#!/bin/sh\n");
    let ran = play(&folder, &[], settings, path);
    assert_eq!(["failures", "duplicates", "orphans"].map(|key| ran.count(key)), [0; 3], "{ran}");
    assert_eq!((ran.count("operations"), folder.read("fetched").as_str()), (11, "Debian"), "{ran}");
}

fn a_play_passes_with_pipelining() {
    passes("ANSIBLE_PIPELINING = '1'\nANSIBLE_SSH_TRANSFER_METHOD = 'sftp'", None);
}

fn a_play_passes_on_2_16_without_pipelining() {
    passes(
        "ANSIBLE_PIPELINING = '0'\nANSIBLE_SSH_TRANSFER_METHOD = 'scp'\nANSIBLE_SCP_EXTRA_ARGS = '-O'",
        Some(path_with_old_ansible()),
    );
}

fn faults_and_the_ledger_meet_the_module_and_not_its_plumbing() {
    let folder = Folder::new();
    let task = "{command: date, ignore_errors: true}";
    folder
        .write("site.yml", format!("- {{hosts: all, gather_facts: false, tasks: [{task}, {task}, {task}]}}"));
    let rules = [
        "name = 'before', kind = 'error', every = 3, exit = 255",
        "name = 'after', kind = 'error', every = 2, at = 'response'",
    ];
    let ran = play(&folder, &rules, "ANSIBLE_PIPELINING = '0'\nANSIBLE_SSH_TRANSFER_METHOD = 'piped'", None);
    let causes: Vec<_> = ran.failures().into_iter().map(|(_, _, causes)| causes).collect();
    assert_eq!(
        (json!(causes), ran.count("failed_but_applied")),
        (json!([["after"], ["before"]]), 1),
        "{ran}"
    );
}

fn scp_and_sftp_bring_a_folder_back_unchanged() {
    for copy in ["scp -O -rp", "scp -rp", "sftp"] {
        let folder = Folder::new();
        folder.call("mkdir -p 'up/a b'").exits(0);
        // Longer than an SSH window, in both directions.
        folder.write("up/a b/long", (0..3_000_000).map(|n| (n % 251) as u8).collect::<Vec<_>>());
        folder.write("up/empty", "");
        folder.call("chmod 700 up/empty").exits(0);
        let copies = match copy {
            "sftp" => "printf '%s\\n' 'put -rp up /tmp' 'get -rp /tmp/up down' | sftp -b - $1".to_owned(),
            _ => format!("{copy} up $1:/tmp && {copy} $1:/tmp/up down"),
        };
        let exec = json!(["sh", "-c", copies, "-", "{host}"]);
        let ran = folder
            .run(&format!("hosts = [{{ serve = 'ssh' }}]\nload.operations = 1\nclient.exec = {exec}"), "");
        assert_eq!(ran.count("failures"), 0, "{copy}: {ran}");
        folder.call("sh -c 'diff -r up down && test -x down/empty'").exits(0);
    }
}

fn paramiko_works_on_files_and_a_cut_fails_its_upload() {
    let script = "
        import io, paramiko
        def log_in():
            transport = paramiko.Transport(connect())
            transport.connect(username='me', password='flakeline')
            return paramiko.SFTPClient.from_transport(transport)
        try:
            log_in().putfo(io.BytesIO(b'first'), 'cut')
        except (EOFError, OSError, paramiko.SSHException):
            seen.append('cut')
        sftp = log_in()
        see(lambda: sftp.normalize('.'))
        sftp.mkdir('a')
        for mode, text in [('w', 'one'), ('a', ' two'), ('r+', 'O')]:
            with sftp.open('a/x', mode) as file:
                file.write(text)
        sftp.posix_rename('a', 'b')
        sftp.symlink('b/x', 'link')
        see(lambda: sftp.open('link').read().decode())
        see(lambda: sftp.open('cut').read().decode())
        see(lambda: sftp.stat('a/x'))
        see(sftp.listdir)";
    let rule = faults(&["kind = 'reset', action = 'sftp', at = 'response', first = 1"]);
    let (seen, _) = Folder::new().probe("serve = 'ssh'", &rule, script);
    assert_eq!(seen, json!(["cut", "/home/me", "One two", "first", "ENOENT", ["b", "cut", "link"]]));
}
