//! The `ansible` stack: the user's configuration holds, and each task counts where it ran.

use serde_json::{Value, json};

use crate::support::{Folder, Ran, faults};

crate::tests! {
    the_users_ssh_arguments_callbacks_and_variables_hold: [SANDBOX, ANSIBLE, SSH],
    a_batch_that_reads_the_inventory_keeps_its_ssh_arguments: [ANSIBLE, SSH],
    local_tasks_stay_local_and_are_no_operations: [ANSIBLE],
    a_delegated_task_counts_on_the_host_that_runs_it: [ANSIBLE, SSH],
    only_a_rescue_turns_a_failure_into_a_warning: [ANSIBLE, SSH],
}

/// Runs `site.yml` on two hosts. `client` holds more keys of `[client]`.
fn play(folder: &Folder, serve: &str, rules: &[&str], client: &str, flags: &str) -> Ran {
    let scenario = format!(
        "{}hosts = [{{ count = 2, serve = '{serve}' }}]\n[client]\nstack = 'ansible'\noptions.playbook = 'site.yml'\n{client}",
        faults(rules)
    );
    folder.run(&scenario, flags).exits(0)
}

/// Each operation's task, the number of its host, and its class or warning, sorted.
fn outcomes(ran: &Ran) -> Vec<String> {
    let describe = |op: &Value| {
        let ending = op["class"].as_str().or(op["warning"].as_str()).unwrap_or("ok");
        format!(
            "{} {} {ending}",
            op["task"].as_str().unwrap_or("?"),
            &op["host"].as_str().unwrap().get(5..6).unwrap_or("*")
        )
    };
    let mut outcomes: Vec<_> = ran.events("operation").iter().map(describe).collect();
    outcomes.sort();
    outcomes
}

/// An `ssh` that writes its arguments to `arguments`.
fn write_spy(folder: &Folder) {
    folder.write("spy", "#!/bin/sh\necho \"$@\" >> \"${0%/*}/arguments\"\nexec ssh \"$@\"\n");
    folder.call("chmod +x spy").exits(0);
}

fn the_users_ssh_arguments_callbacks_and_variables_hold() {
    for (mode, callbacks) in [("sandbox", ""), ("portable", "env.ANSIBLE_CALLBACK_PLUGINS = 'mine'\n")] {
        let folder = Folder::new();
        write_spy(&folder);
        folder.call("mkdir -p mine prod/group_vars").exits(0);
        folder.write(
            "ansible.cfg",
            format!(
                "[defaults]\ninventory = prod/hosts\n{}\n[inventory]\nenable_plugins = yaml\n\
                 [ssh_connection]\nssh_args = -F /dev/null -o ServerAliveInterval=71\nssh_executable = ./spy\n",
                if callbacks.is_empty() { "callback_plugins = mine" } else { "" }
            ),
        );
        folder.write("prod/hosts", "all: {hosts: {real.invalid: }}");
        folder.write("prod/group_vars/all.yml", "ansible_ssh_common_args: -o ConnectionAttempts=72");
        folder.write(
            "mine/note.py",
            "from ansible.plugins.callback import CallbackBase\nclass CallbackModule(CallbackBase):\n  \
             CALLBACK_VERSION = 2.0\n  def v2_runner_on_ok(self, result): open('noted', 'a').write('x')\n",
        );
        folder.write("site.yml", "- {hosts: all, gather_facts: false, tasks: [{name: a, raw: hostname}]}");
        let client = format!("{callbacks}env.ANSIBLE_SSH_EXTRA_ARGS = '-o UserKnownHostsFile=/dev/null'");
        let ran = play(&folder, "ssh", &[], &client, &format!("--mode {mode}"));
        assert_eq!(outcomes(&ran), ["a 1 ok", "a 2 ok"], "{ran}");
        for theirs in ["ServerAliveInterval=71", "ConnectionAttempts=72", "UserKnownHostsFile=/dev/null"] {
            assert_eq!(folder.read("arguments").matches(theirs).count(), 2, "{theirs} in {mode} mode");
        }
        assert_eq!(folder.read("noted"), "xx");
    }
}

fn a_batch_that_reads_the_inventory_keeps_its_ssh_arguments() {
    let folder = Folder::new();
    write_spy(&folder);
    let scenario = "
        hosts = [{ serve = 'ssh' }]
        client.batch = ['ansible', '-i', '{inventory}', 'all', '-m', 'raw', '-a', 'hostname']
        client.env.ANSIBLE_SSH_EXECUTABLE = './spy'
        client.env.ANSIBLE_SSH_ARGS = '-o ControlMaster=no'
        client.env.ANSIBLE_SSH_COMMON_ARGS = '-o ConnectionAttempts=72'";
    let ran = folder.run(scenario, "--mode portable").exits(0);
    assert!(
        ran.count("failures") == 0 && folder.read("arguments").contains("ConnectionAttempts=72"),
        "{ran}"
    );
}

fn local_tasks_stay_local_and_are_no_operations() {
    let folder = Folder::new();
    folder.write(
        "site.yml",
        "
- hosts: localhost
  gather_facts: false
  tasks: [{raw: printf a >> local}]
- hosts: host-1.*
  gather_facts: false
  connection: local
  tasks: [{raw: printf b >> local}]
- hosts: host-1.*
  gather_facts: false
  vars: {here: localhost}
  tasks:
    - {raw: printf c >> local, delegate_to: '{{ here }}'}
    - {local_action: raw printf d >> local}
    - {raw: printf e >> local, vars: {ansible_connection: local}}
    - {raw: 'false', connection: local, ignore_errors: true}
- hosts: all
  gather_facts: false
  tasks:
    - {name: remote, raw: hostname, vars: {ansible_connection: ssh}}
    - {name: fatal, raw: 'false', connection: local, when: inventory_hostname == 'host-1.fleet.test'}
",
    );
    let ran = play(&folder, "winrm", &[], "options.connection = 'psrp'", "");
    assert_eq!(outcomes(&ran), ["fatal 1 other", "remote 1 ok", "remote 2 ok"], "{ran}");
    assert_eq!(folder.read("local"), "abcde");
}

fn a_delegated_task_counts_on_the_host_that_runs_it() {
    let folder = Folder::new();
    folder.write(
        "site.yml",
        "
- hosts: all
  gather_facts: false
  ignore_unreachable: true
  tasks:
    - {name: down, raw: hostname, delegate_to: host-1.fleet.test}
    - {name: up, raw: 'echo {{ inventory_hostname }} {{ item }}', delegate_to: host-2.fleet.test, loop: [1, 2]}
- hosts: localhost
  gather_facts: false
  tasks:
    - name: each
      raw: 'true'
      delegate_to: '{{ item }}'
      when: item != 'skipped'
      loop: [host-2.fleet.test, localhost, skipped, host-2.fleet.test, host-1.fleet.test]
",
    );
    let ran = play(&folder, "ssh", &["kind = 'refuse', hosts = 'host-1.*'"], "", "");
    assert_eq!(
        outcomes(&ran),
        [
            "down 1 refused",
            "down 1 refused",
            "each 1 refused",
            "each 2 ok",
            "each 2 ok",
            "up 2 ok",
            "up 2 ok"
        ],
        "{ran}"
    );
    assert_eq!([ran.count("unexplained"), ran.count("duplicates")], [0, 0]);
}

fn only_a_rescue_turns_a_failure_into_a_warning() {
    let folder = Folder::new();
    folder.write("inner.yml", "- block: [{name: included, raw: hostname}]\n  always: [{debug: {}}]");
    folder.write("last.yml", "- {name: in-rescue, raw: hostname}");
    folder.write(
        "site.yml",
        "
- hosts: all
  gather_facts: false
  tasks:
    - block:
        - {name: ignored, raw: hostname, ignore_errors: true}
        - {name: excused, raw: hostname, failed_when: false}
        - include_tasks: inner.yml
      rescue: [{debug: {}}]
    - block: [{fail: {}}]
      rescue: [{include_tasks: last.yml}]
",
    );
    let ran = play(&folder, "ssh", &["kind = 'error'"], "", "");
    let on_both = |(task, ending)| [1, 2].map(|host| format!("{task} {host} {ending}"));
    let expected = [("excused", "ok"), ("ignored", "other"), ("in-rescue", "other"), ("included", "rescued")];
    assert_eq!(outcomes(&ran), expected.map(on_both).concat(), "{ran}");
    let rescued = ran.events("operation").into_iter().find(|op| op["warning"] == "rescued").unwrap();
    assert_eq!((&rescued["ok"], &rescued["causes"]), (&json!(true), &json!(["error"])));
}
