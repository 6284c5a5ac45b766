//! The user's own Ansible inventory: its hosts are simulated where it says they are, and its secrets stay its own.

use std::os::unix::net::UnixListener;

use serde_json::Value;

use crate::shipping::blocks;
use crate::support::{Folder, Ran};

crate::tests! {
    the_playbook_walk_reaches_its_finding: [SANDBOX, ANSIBLE, SSH] Long,
    a_repository_runs_unedited_and_replays_with_no_secret_saved: [SANDBOX, ANSIBLE, SSH, KERBEROS] Long,
    an_inventory_that_cannot_be_simulated_is_refused: [ANSIBLE, SSH],
}

fn the_playbook_walk_reaches_its_finding() {
    let (folder, page) = (Folder::new(), |language| blocks("docs/playbook.md", language));
    let (commands, reports, scenario) = (page("sh"), page("text"), page("toml").remove(0));
    let shows = |ran: Ran, report: &str| {
        report.lines().fold(ran, |ran, line| ran.says(&line.split_whitespace().collect::<Vec<_>>().join(" ")))
    };
    folder.write("hosts.ini", &page("ini")[0]);
    folder.write("site.yml", &page("yaml")[0]);
    shows(folder.call(&commands[0]).exits(0).says("PLAY RECAP"), &reports[0]);
    folder.call(&commands[1]).exits(0);
    folder.call("flakeline check scenario.toml").exits(0).says("resets: a batch on 4 hosts, 1 fault");
    assert!(scenario.lines().count() <= 25);
    folder.write("scenario.toml", scenario);
    shows(folder.call(&commands[2]).exits(1), &reports[1]);
}

const HOSTS: &str = "
all:
  vars: {domain: corp.test, ansible_password: plain-Hunter2}
  hosts:
    web: {ansible_host: '{{ inventory_hostname }}1.{{ domain }}'}
    DB: {ansible_host: 127.20.1.5, ansible_port: 2222}
    win: {ansible_connection: winrm, ansible_user: me@CORP.TEST}
    psrp: {ansible_connection: psrp, ansible_host: 127.20.1.6, ansible_port: 5985}
    beyond: {ansible_connection: local}";

const PLAY: &str = "
- hosts: all
  gather_facts: false
  ignore_errors: true
  tasks:
    - {name: remote, raw: touch remote}
    - {name: local, raw: touch local, delegate_to: localhost, run_once: true}
- hosts: web
  gather_facts: false
  tasks:
    - {name: tunnel, raw: touch remote, vars: {ansible_connection: tunnel}, ignore_errors: true}
    - {name: blurt, fail: {msg: 'said {{ ansible_password }} {{ sa }} {{ db_password }}'}}";

/// Stands for a connection such as `docker`, which the sandbox's network does not stop.
const TUNNEL: &str = "
from ansible.plugins.connection import local
DOCUMENTATION = local.DOCUMENTATION.replace('name: local', 'name: tunnel')
class Connection(local.Connection):
    transport = 'tunnel'
";

fn outcomes(ran: &Ran) -> Vec<String> {
    let describe = |op: &Value| {
        [&op["task"], &op["host"], &op["class"]].map(|word| word.as_str().unwrap_or("ok")).join(" ")
    };
    let mut outcomes: Vec<_> = ran.events("operation").iter().map(describe).collect();
    outcomes.sort();
    outcomes
}

fn a_repository_runs_unedited_and_replays_with_no_secret_saved() {
    let folder = Folder::new();
    folder.call("mkdir -p prod/host_vars callback_plugins connection_plugins").exits(0);
    folder.write("prod/hosts.yml", HOSTS);
    folder.write("site.yml", PLAY);
    folder.write("connection_plugins/tunnel.py", TUNNEL);
    folder.write(
        "callback_plugins/own.py",
        "from ansible.plugins.callback import CallbackBase\nclass CallbackModule(CallbackBase):\n  \
         CALLBACK_VERSION = 2.0\n  def v2_playbook_on_stats(self, stats): self._display.display('own callback')\n",
    );
    folder.write("key", "open sesame");
    folder.write("prod/host_vars/web.yml", "sa: vaulted-Hunter2");
    folder.call("ansible-vault encrypt --vault-password-file key prod/host_vars/web.yml").exits(0);
    // Where a master connection of the user's would be.
    let master = UnixListener::bind(folder.path("master")).unwrap();
    master.set_nonblocking(true).unwrap();
    folder.write(
        "ansible.cfg",
        "[ssh_connection]\nssh_args = -o ControlPath=master -o ControlMaster=auto -J jump.corp.test\n",
    );

    let line = "flakeline exec --inventory prod --limit 'all,!beyond' --fault refuse,hosts=db --out run -- \
                ansible-playbook --vault-password-file key -e db_password=typed-Hunter2 site.yml";
    let ran = folder.call(line).exits(0).says("own callback");
    let expected = [
        "blurt web1.corp.test other",
        "remote db refused",
        "remote psrp ok",
        "remote web1.corp.test ok",
        "remote win ok",
        "tunnel web1.corp.test other",
    ];
    assert_eq!(outcomes(&ran), expected, "{ran}");
    assert_eq!(ran.count("strays"), 0);
    assert!(ran.history.contains("said HIDDEN HIDDEN HIDDEN"), "{}", ran.history);
    assert!(!ran.stderr.contains("[beyond]"), "{ran}");
    ran.says("cannot simulate the connection `tunnel`");
    assert!(folder.path("local").exists() && !folder.path("remote").exists() && master.accept().is_err());

    assert_eq!(outcomes(&folder.call("flakeline replay run --out again").exits(0)), expected);
    folder.call("flakeline compare run again").says("candidate 50% (3 of 6)");
    folder.call("grep -r Hunter2 run again").exits(1);
}

fn an_inventory_that_cannot_be_simulated_is_refused() {
    let folder = Folder::new();
    folder.write("good.ini", "a.corp.test");
    folder.write("bad.yml", "all: [");
    for (flags, arguments, words) in [
        ("--inventory none.ini", "", "there is no inventory `none.ini`"),
        ("--inventory bad.yml", "", "cannot read the inventory `bad.yml`"),
        ("--inventory good.ini", "-e ansible_connection=docker", "`a.corp.test` has the connection `docker`"),
        ("--inventory good.ini", "--ask-pass", "prompt of `--ask-pass`"),
        ("--inventory good.ini --mode portable", "", "cannot keep a client from the real hosts"),
    ] {
        let line = format!("flakeline exec {flags} --out run -- ansible-playbook site.yml {arguments}");
        folder.call(&line).exits(2).says(words);
    }
    assert!(!folder.path("run").exists());
}
