//! Ansible's Windows modules on the `winrm` host, and where the answers to a play's questions come from.

use crate::support::needs::path_with_old_ansible;
use crate::support::{Folder, Ran};

crate::tests! {
    the_common_modules_need_no_script: [ANSIBLE],
    the_common_modules_need_no_script_on_2_16: [ANSIBLE, OLD_ANSIBLE],
    a_task_that_fails_with_no_fault_gets_an_entry_that_mends_it: [ANSIBLE],
    a_real_runs_answers_come_after_the_script_and_are_not_saved: [ANSIBLE, SSH],
    answers_without_results_are_refused: [],
}

/// The first host is reached with `winrm`, and the second with `psrp`.
const TOUR: &str = r#"
- hosts: all
  collections: [ansible.windows]
  vars:
    ansible_connection: "{{ 'winrm' if '1' in inventory_hostname else 'psrp' }}"
  tasks:
    - win_template: {src: big.j2, dest: "C:\\it's\\big.txt"}
    - fetch: {src: "C:\\IT'S\\big.txt", dest: "{{ inventory_hostname }}", flat: true}
    - win_copy: {src: tree/, dest: 'C:\Tree'}
    - {slurp: {src: 'C:\Tree\sub\leaf'}, register: leaf}
    - {script: {cmd: setup.ps1 -Fast, creates: 'C:\Done'}, register: setup}
    - {win_shell: scan, async: 60, poll: 1, register: scan, failed_when: false}
    - {win_reboot: {reboot_timeout: 30}, register: reboot}
    - assert:
        that:
          - leaf.content | b64decode == 'green'
          - setup.stdout_lines == ['ready']
          - "[scan.rc, scan.stdout, scan.stderr] == [3, 'found', 'late']"
          - reboot.rebooted
"#;

/// Runs `site.yml`. `hosts` holds keys of `[[hosts]]`, and `client` more of `[client]`.
fn play(folder: &Folder, hosts: &str, client: &str) -> Ran {
    folder.run(
        &format!("[[hosts]]\n{hosts}\n[client]\nstack = 'ansible'\noptions.playbook = 'site.yml'\n{client}"),
        "",
    )
}

fn tour(client: &str, release: &str) {
    let folder = Folder::new();
    folder.call("mkdir -p tree/sub").exits(0);
    folder.write("tree/sub/leaf", "green");
    folder.write("big.j2", "{{ ansible_facts.os_family * 80000 }}{{ ansible_facts.hostname }}");
    folder.write("setup.ps1", "throw 'never run'");
    folder.write("site.yml", TOUR);
    let hosts = "count = 2\nserve = 'winrm'\nscript = [
        { match = '^script setup.ps1 -Fast$', stdout = 'ready' },
        { match = 'win_shell .*scan', stdout = 'found', stderr = 'late', exit = 3 },
    ]";
    let ran = play(&folder, hosts, client).exits(0).says(release);
    assert_eq!(["operations", "failures", "duplicates"].map(|key| ran.count(key)), [16, 0, 0], "{ran}");
    for host in ["host-1", "host-2"] {
        assert!(folder.read(&format!("{host}.fleet.test")) == "Windows".repeat(80_000) + host, "{host}");
    }
    let looked_only = ran.events("operation").into_iter().filter(|op| op["executed"].is_null());
    assert_eq!(looked_only.count(), 6, "the facts, `fetch` and `slurp` are no work");
}

fn the_common_modules_need_no_script() {
    tour("", "ansible-core 2.");
}

fn the_common_modules_need_no_script_on_2_16() {
    tour(&format!("env.PATH = {:?}", path_with_old_ansible()), "ansible-core 2.16");
}

fn a_task_that_fails_with_no_fault_gets_an_entry_that_mends_it() {
    let folder = Folder::new();
    folder.write(
        "site.yml",
        r#"
- hosts: all
  gather_facts: false
  vars: {key: hunter2}
  tasks:
    - {name: Ask, ansible.windows.win_command: 'C:\A\agent.exe --key {{ key }} --version', register: version}
    - {name: Check, assert: {that: "'agent' in version.stdout"}}
"#,
    );
    let ran =
        play(&folder, "serve = 'winrm'", "").says("The task `Check` failed with no fault").says("`Ask`");
    assert!(!ran.history.contains("hunter2"));
    let printed = ran.to_string();
    let entry = printed.lines().find(|line| line.trim().starts_with("{ match")).unwrap();
    let hosts = format!("serve = 'winrm'\nscript = [{}]", entry.replace("what it prints", "agent 1.0"));
    let ran = play(&folder, &hosts, "").exits(0);
    assert_eq!([ran.count("operations"), ran.count("failures")], [1, 0], "{ran}");
}

fn a_real_runs_answers_come_after_the_script_and_are_not_saved() {
    let folder = Folder::new();
    folder.write(
        "last.log",
        r#"
TASK [Look] ***
ok: [host-1.fleet.test] => (item=a) => {"changed": false, "stat": {"exists": true}, "item": "a"}
ok: [host-1.fleet.test] => (item=b) => {"changed": false, "stat": {"exists": false}, "item": "b"}
TASK [Token] ***
changed: [real] => {"changed": true, "rc": 0, "stdout": "token=s3cr3t-t0ken", "stderr": ""}
TASK [Scripted] ***
changed: [real] => {"changed": true, "rc": 0, "stdout": "logged", "stderr": ""}
"#,
    );
    folder.write(
        "site.yml",
        r#"
- hosts: host-1.*
  gather_facts: false
  tasks:
    - {name: Look, ansible.windows.win_stat: {path: '{{ item }}'}, loop: [a, b], register: look}
    - {name: Scripted, raw: scripted, register: scripted}
    - assert: {that: ["look.results | map(attribute='stat.exists') | list == [true, false]", "scripted.stdout == 'mine'"]}
- hosts: linux
  gather_facts: false
  tasks:
    - {name: Token, raw: token, register: token}
    - {name: Leak, fail: {msg: "Cannot use {{ token.stdout.split('=')[1] }} here"}}
"#,
    );
    let hosts = "serve = 'winrm'\nanswers = 'last.log'\nscript = [{ match = 'scripted', stdout = 'mine' }]
        [[hosts]]\nname = 'linux'\nserve = 'ssh'\nanswers = 'last.log'";
    let ran = play(&folder, hosts, "").says("Cannot use [from answers] here");
    assert_eq!([ran.count("operations"), ran.count("failures")], [4, 1], "{ran}");
    folder.call("sh -c 'grep -r s3cr3t out-*'").exits(1);
}

fn answers_without_results_are_refused() {
    let folder = Folder::new();
    folder.write("quiet.log", "TASK [a] ***\nok: [a]\n");
    for (file, problem) in [("none.log", "cannot read `answers`"), ("quiet.log", "holds no module's result")]
    {
        let scenario = format!("hosts = [{{ serve = 'winrm', answers = '{file}' }}]\nclient.exec = ['true']");
        folder.run(&scenario, "").exits(2).says(problem).says("ansible-playbook -v");
    }
}
