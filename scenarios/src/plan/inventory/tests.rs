use super::*;
use crate::document::{Document, Overrides, Scenario, read_plan};
use crate::plan::Plan;
use crate::plan::capabilities::Capabilities;
use crate::plan::hosts::{Group, Server};
use crate::syntax::source::Source;

impl Lister for Listing {
    fn list(&self, _: &Question<'_>) -> Result<Arc<Listing>> {
        Ok(Arc::new(self.clone()))
    }
}

/// `keys` are more keys of the group.
fn resolve(hosts: Json, keys: &str) -> Result<Scenario> {
    let listing = Listing { hosts: serde_json::from_value(hosts).unwrap(), ..Listing::default() };
    let text = format!("client.stack = 'ansible'\n[[hosts]]\ninventory = 'prod'\n{keys}");
    let overrides = Overrides { lister: Some(Arc::new(listing)), ..Overrides::default() };
    Document::parse(&Source { text, ..Source::default() })?.resolve(&overrides)
}

fn plan(hosts: Json, keys: &str) -> Plan {
    resolve(hosts, keys).unwrap().variants.remove(0).plan
}

fn described(plan: &Plan) -> Vec<String> {
    let each = |group: &Group| -> Vec<String> {
        let describe = |host: crate::plan::hosts::HostName| {
            let at = host.address.map(|address| format!(" at {address}")).unwrap_or_default();
            format!("{} {}{at} {}", group.server.kind(), host.name, group.port)
        };
        group.names.hosts().map(describe).collect()
    };
    plan.groups.iter().flat_map(each).collect()
}

#[test]
fn each_host_is_where_its_variables_say_and_stays_there_when_saved() {
    let hosts = json!({
        "Web1.corp.test": {},
        "alias": {"ansible_host": "no.corp.test", "ansible_ssh_host": "real.corp.test", "ansible_winrm_port": 1},
        "db": {"ansible_host": "10.0.0.5", "ansible_port": "2222"},
        "odd name": {"ansible_host": "10.0.0.6"},
        "nat-a": {"ansible_host": "10.0.0.7", "ansible_port": 2201},
        "nat-b": {"ansible_host": "10.0.0.7", "ansible_port": 2202},
        "six": {"ansible_host": "fd12::5"},
        "win": {"ansible_connection": "ansible.builtin.winrm"},
        "psrp": {"ansible_connection": "psrp", "ansible_psrp_protocol": "http"},
    });
    let plan = plan(hosts, "");
    let expected = [
        "ssh web1.corp.test 22",
        "ssh real.corp.test 22",
        "ssh 10.0.0.6 at 10.0.0.6 22",
        "ssh six at fd12::5 22",
        "ssh nat-a at 10.0.0.7 2201",
        "ssh nat-b at 10.0.0.7 2202",
        "ssh db at 10.0.0.5 2222",
        "winrm psrp 5985",
        "winrm win 5986",
    ];
    assert_eq!(described(&plan), expected);
    let saved = read_plan(&plan.to_json()).unwrap();
    assert_eq!(described(&saved), expected);
    let aliases = [("alias", "real.corp.test"), ("odd name", "10.0.0.6")];
    assert_eq!(
        saved.groups[0].inventory.as_ref().unwrap().aliases,
        aliases.map(|(alias, name)| (alias.to_owned(), name.to_owned()))
    );
    assert!(Capabilities::PLAIN_PORTS.obstacle(&saved).unwrap().message.contains("real hosts"));
}

#[test]
fn the_groups_keys_are_defaults_and_go_to_the_hosts_that_have_them() {
    let hosts = json!({"a": {}, "b": {"ansible_connection": "ssh", "ansible_port": 22}});
    let plan = plan(hosts, "serve = 'winrm'\nport = 5985\nmax_shells = 3\nmax_sessions = 4");
    assert_eq!(described(&plan), ["ssh b 22", "winrm a 5985"]);
    assert!(matches!(&plan.groups[0].server, Server::Ssh(ssh) if ssh.max_sessions == 4 && ssh.admits_anyone));
    assert!(matches!(&plan.groups[1].server, Server::Winrm(winrm) if winrm.max_shells == 3));
}

#[test]
fn a_plan_that_is_shrunk_to_one_host_needs_no_listing() {
    let mut plan = plan(json!({"a": {"ansible_host": "10.0.0.1"}, "b": {}}), "");
    plan.groups[0].names = plan.groups[0].names.only("a");
    assert_eq!(described(&read_plan(&plan.to_json()).unwrap()), ["ssh a at 10.0.0.1 22"]);
}

#[test]
fn a_local_host_is_left_to_ansible_with_a_warning() {
    let scenario = resolve(json!({"a": {}, "me": {"ansible_connection": "local"}}), "").unwrap();
    assert_eq!(described(&scenario.variants[0].plan), ["ssh a 22"]);
    assert!(scenario.warnings[0].message.contains("`me` on this machine"));
}

#[test]
fn bad_input_is_named_with_its_remedy() {
    let at = |host: &str| json!({"ansible_host": host});
    for (hosts, keys, words) in [
        (json!({"a": {"ansible_connection": "docker"}}), "", "`a` has the connection `docker`"),
        (json!({"a": {"ansible_connection": "my.own.ssh"}}), "", "set its `ansible_connection`"),
        (json!({"a": at("10.0.0.1"), "b": at("10.0.0.1")}), "", "`a` and `b` are both at 10.0.0.1, port 22"),
        (json!({"a": at("b."), "b": {}}), "", "the limit \"all,!b\""),
        (json!({"a": {"ansible_port": 70000}}), "", "`70000` as its `ansible_port`"),
        (json!({"a": {"ansible_host": null}}), "", "`a` has an `ansible_host` whose value"),
        (json!({"a": at("no name")}), "", "`a` is at `no name`"),
        (json!({"a": at("*.corp.test")}), "", "`a` is at `*.corp.test`"),
        (json!({"a": {"ansible_connection": "local"}}), "", "every host"),
        (json!({}), "limit = 'webb'", "matches the limit `webb`"),
        (json!({"a": {}}), "upstream = '127.0.0.1:22'", "always simulated"),
        (json!({"a": {}}), "names = ['a']\nupstream = '127.0.0.1:22'", "are simulated"),
        (json!({"a": {}}), "count = 2", "comes from the `inventory`"),
        (json!({"a": {}}), "password = 'x'", "any login"),
    ] {
        let problem = resolve(hosts, keys).unwrap_err();
        let said = format!("{problem} {}", problem.help.as_deref().unwrap_or_default());
        assert!(said.contains(words), "{said}");
    }
}
