//! `shrink` and `replay --op` for clients that run a whole batch.

use crate::support::{Folder, Ran};

crate::tests! {
    a_playbook_shrinks_to_its_failing_task_and_the_one_that_it_needs: [SANDBOX, ANSIBLE, SSH] Long,
    a_suite_shrinks_to_one_test: [SANDBOX, PYTEST],
    a_script_shrinks_to_one_firing_and_keeps_the_host_that_it_needs: [SANDBOX, CURL],
}

fn only_failure(ran: &Ran) -> u64 {
    assert_eq!(ran.failures().len(), 1, "{ran}");
    ran.failures()[0].0
}

fn tasks(ran: &Ran) -> Vec<String> {
    ran.events("operation").iter().map(|op| op["task"].as_str().unwrap().to_owned()).collect()
}

fn a_playbook_shrinks_to_its_failing_task_and_the_one_that_it_needs() {
    let folder = Folder::new();
    folder.write("hosts.ini", "web1.shop.test\ndb ansible_host=10.20.0.5\n");
    folder.write(
        "site.yml",
        "
- hosts: all
  gather_facts: false
  tasks:
    - { raw: uptime, register: up }
    - { raw: version, register: version }
    - assert: { that: up.rc == 0 }
    - { name: Migrate, raw: migrate, failed_when: version.rc != 0 }
    - { name: Restart, raw: restart }
",
    );
    let scenario = "
        hosts = [{ inventory = 'hosts.ini' }]
        client = { stack = 'ansible', options.playbook = 'site.yml' }
        faults = [{ kind = 'reset', hosts = 'db', action = 'exec', at = 'response', every = 3 }]";
    let op = only_failure(&folder.run(scenario, "--out run"));
    let replay = folder.call(&format!("flakeline replay run --op {op}")).exits(1);
    replay.says("task Migrate): failed as reset").says("The task ran alone");

    let shrunk = folder.call(&format!("flakeline shrink run --op {op} --out bug.toml --budget 20m")).exits(0);
    shrunk.says("Shrunk to 1 host, 2 tasks and 1 fault firing.").says("needs `raw #2` to run first");
    let ran = folder.call("flakeline run bug.toml --out again").exits(1);
    assert_eq!((tasks(&ran), only_failure(&ran)), (vec!["raw".to_owned(), "Migrate".to_owned()], 1));
    folder.write("ansible.cfg", "[ssh_connection]\nretries = 1\n");
    folder.write("bug.toml", folder.read("bug.toml").replace("\"Migrate\"", "\"Mig*\", \"Gone\""));
    folder.call("flakeline run bug.toml").exits(0).says("lists `Gone`, but no task of that name ran");
}

fn a_suite_shrinks_to_one_test() {
    let folder = Folder::new();
    folder.write(
        "test_it.py",
        r#"
import pytest, urllib.request
def get(host): urllib.request.urlopen(f"http://{host}/", timeout=200).read()
def test_first(): get("a.test"), get("b.test")
def test_skipped(): pytest.skip()
@pytest.mark.parametrize("n", [1, 2])
def test_second(n): get("b.test")
"#,
    );
    let scenario = "
        hosts = [{ names = ['a.test', 'b.test'], serve = 'http' }]
        client.stack = 'pytest'
        faults = [{ kind = 'reset', hosts = 'b.test', every = 3 }]";
    let op = only_failure(&folder.run(scenario, "--out run"));
    let shrunk = folder.call(&format!("flakeline shrink run --op {op} --out bug.toml --budget 20m")).exits(0);
    shrunk.says("Shrunk to 1 host, 1 test and 1 fault firing.").says("5 of 5");
    assert_eq!(
        tasks(&folder.call("flakeline run bug.toml --out again").exits(1)),
        ["test_it.py::test_second[2]"]
    );
}

fn a_script_shrinks_to_one_firing_and_keeps_the_host_that_it_needs() {
    let folder = Folder::new();
    let scenario = "
        hosts = [{ names = ['a.test', 'b.test', 'c.test'], serve = 'http' }]
        client.batch = ['sh', '-ec', 'for host in b b b a; do curl -fsS http://$host.test/; done']
        faults = [{ kind = 'reset', every = 3 }, { kind = 'latency', delay = '1ms' }]";
    let op = only_failure(&folder.run(scenario, "--out run"));
    let shrunk = folder.call(&format!("flakeline shrink run --op {op} --out bug.toml --budget 20m")).exits(0);
    shrunk.says("Shrunk to 2 hosts, 1 operation and 1 fault firing.").says("cannot be told which to run");
    assert_eq!(folder.call("flakeline run bug.toml --repeat 3 --out again").count("classes/reset"), 3);
}
