//! Hosts with the user's own names, addresses and ports.

use flakeline_faults::address::Family;
use flakeline_faults::rule::Hosts;
use flakeline_scenarios::diagnostic::{Diagnostic, Origin};
use flakeline_scenarios::document::{Document, Overrides, read_plan};
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::capabilities::Capabilities;
use flakeline_scenarios::plan::hosts::{HostName, Names};
use flakeline_scenarios::source::Source;

/// Each group is the inside of an inline table.
fn text(groups: &[&str], fault: &str) -> String {
    let table = |keys: &&str| match keys.contains("command") {
        true => format!("{{ {keys} }}"),
        false => format!("{{ serve = 'http', {keys} }}"),
    };
    let groups: Vec<_> = groups.iter().map(table).collect();
    format!("client.stack = 'hyper'\nhosts = [{}]\nfaults = [{fault}]", groups.join(", "))
}

fn read(text: &str) -> Result<Plan, Diagnostic> {
    let source = Source { text: text.to_owned(), ..Source::default() };
    Ok(Document::parse(&source)?.resolve(&Overrides::default())?.variants.remove(0).plan)
}

fn plan(groups: &[&str]) -> Plan {
    read(&text(groups, "")).unwrap()
}

fn places(plan: &Plan) -> Vec<String> {
    let specs = plan.members().into_iter().map(|member| member.spec());
    let at = |fixed: Option<std::net::IpAddr>| fixed.map_or("-".to_owned(), |address| address.to_string());
    specs.map(|spec| format!("{} {} {:?}", spec.name, at(spec.fixed), spec.ports)).collect()
}

#[test]
fn names_addresses_and_ports_add_up_to_hosts_and_are_written_back() {
    let plan = plan(&[
        "names = ['DB.corp.test.', '10.20.0.5', 'FD00:0::5', '*.api.test']",
        "name = 'node-{n}.test', count = 2, address = '10.30.0.{n}', port = 81, target = false",
        "names = ['node-2.test', 'localhost', 'nat'], address = ['', '10.30.0.1', '10.30.0.9'], port = 82",
    ]);
    let expected = [
        "db.corp.test - [80]",
        "10.20.0.5 10.20.0.5 [80]",
        "fd00::5 fd00::5 [80]",
        "*.api.test - [80]",
        "node-1.test 10.30.0.1 [81]",
        "node-2.test 10.30.0.2 [82, 81]",
        "localhost 10.30.0.1 [82]",
        "nat 10.30.0.9 [82]",
    ];
    assert_eq!(places(&plan), expected);
    assert_eq!(places(&read_plan(&plan.to_json()).unwrap()), expected);
    assert_eq!(plan.targets(), [0, 1, 2, 3, 5, 6, 7]);
    let members = plan.members();
    assert_eq!(members[2].spec().addresses[..], [Family::Ipv6]);
    assert_eq!([3, 6, 7].map(|host| members[host].dial_name()), ["any.api.test", "10.30.0.1", "nat"]);
}

#[test]
fn a_list_of_hosts_survives_writing_and_narrowing() {
    let host = |n: u16| HostName {
        name: format!("web-{n}"),
        address: (n > 0).then(|| [10, 1, (n >> 8) as u8, n as u8].into()),
    };
    let (mut plan, hosts) = (plan(&["count = 1"]), (0..5000).map(host).collect::<Vec<_>>());
    plan.groups[0].names = Names::listed(hosts.clone());
    let names = read_plan(&plan.to_json()).unwrap().groups.remove(0).names;
    assert_eq!(names.hosts().collect::<Vec<_>>(), hosts);
    plan.groups[0].names = names.only("web-258");
    assert_eq!(places(&read_plan(&plan.to_json()).unwrap()), ["web-258 10.1.1.2 [80]"]);
}

#[test]
fn a_rule_can_name_an_address_or_a_name_under_a_wildcard() {
    for (written, glob) in
        [("192.0.2.5", "192.0.2.5"), ("FD00:0::5", "fd00::5"), ("eu.api.test", "eu.api.test")]
    {
        let fault = format!("{{ kind = 'refuse', hosts = '{written}', port = 80 }}");
        let plan = read(&text(&["names = ['192.0.2.5', 'fd00::5', '*.api.test']"], &fault)).unwrap();
        let trigger = &read_plan(&plan.to_json()).unwrap().rules[0].trigger;
        assert_eq!((&trigger.hosts, trigger.port), (&Hosts::Globs(vec![glob.to_owned()]), Some(80)));
    }
}

#[test]
fn bad_hosts_are_refused_at_their_place_with_a_remedy() {
    let each = "command = ['x'], port = 1, each = true";
    let two = ["name = 'a'", "name = 'a', port = 7, command = ['x']"];
    let cases: &[(&[&str], &str, &str, &str)] = &[
        (&["names = []"], "", "[]", "is empty"),
        (&["name = 'a', names = ['b']"], "", "names", "exclude each other"),
        (&["names = ['b'], count = 2"], "", "count", "exclude each other"),
        (&["names = ['a', 'b:80']"], "", "'b:80'", "the port in `port`"),
        (&["names = ['a', '10.0.0.256']"], "", "'10.0.0.256'", "not a host name"),
        (&["names = ['a', '0.0.0.0']"], "", "'0.0.0.0'", "not the address of one machine"),
        (&["names = ['a', 'A']"], "", "{", "two hosts are called `a`"),
        (&["name = 'a.*.test'"], "", "'a.*.test'", "a wildcard is"),
        (&["name = '*.'"], "", "'*.'", "a wildcard is"),
        (&["name = 'a b', address = '10.0.0.1'"], "", "'a b'", "not a host name"),
        (&["count = 256, address = '10.0.0.{n}'"], "", "'10.0.0.{n}'", "`10.0.0.256`"),
        (&["count = 3, address = ['10.0.0.1', '']"], "", "[", "lists 2 addresses"),
        (&["count = 2, address = ['', '127.1.0.1']"], "", "'127.1.0.1'", "gives out that address"),
        (&["count = 2, address = '10.0.0.1'"], "", "{", "both at 10.0.0.1:80"),
        (&["name = 'a', address = '10.0.0.1'", "names = ['10.0.0.1']"], "", "{", "`a` and `10.0.0.1`"),
        (&["name = '10.0.0.1', address = '10.0.0.2'"], "", "'10.0.0.2'", "is an address"),
        (&["name = '*.test', address = '10.0.0.2'"], "", "'10.0.0.2'", "cannot share"),
        (&["address = '10.0.0.1'", "address = '10.0.0.2', port = 1"], "", "{", "differ in `address`"),
        (&["ttl = '1s'", "ttl = '2s', port = 1"], "", "{", "differ in `ttl`"),
        (&["each = true"], "", "each", "only for hosts of these kinds: command"),
        (&[&format!("name = '*.test', {each}")], "", "true", "under a wildcard"),
        (&[&format!("count = 1001, {each}")], "", "true", "at most 1000"),
        (&two, "{ kind = 'reset', port = 8 }", "8", "their ports: 7, 80"),
        (&two, "{ kind = 'dns', reply = 'servfail', port = 7 }", "port", "about connections"),
        (&two, "{ kind = 'status', code = 503, port = 7 }", "'status'", "can produce it"),
        (&["name = '*.api.test'"], "{ kind = 'reset', hosts = 'api.test' }", "'api.test'", "no host matches"),
    ];
    for &(groups, fault, marked, says) in cases {
        let text = text(groups, fault);
        let error = read(&text).unwrap_err();
        let Origin::Text(span) = error.origin.clone() else { panic!("{text}\n{error:?}") };
        let said = format!("{} {}", error.message, error.help.as_deref().unwrap());
        assert!(text[span].starts_with(marked) && said.contains(says), "{text}\n{error:?}");
    }
}

#[test]
fn portable_mode_refuses_what_a_port_on_loopback_cannot_be() {
    let obstacle = |groups: &[&str]| Capabilities::PLAIN_PORTS.obstacle(&plan(groups)).map(|it| it.message);
    assert!(obstacle(&["names = ['10.0.0.1']"]).unwrap().contains("cannot have the address 10.0.0.1"));
    assert!(obstacle(&["name = '*.test'"]).unwrap().contains("`*.test` cannot gain hosts"));
    assert!(obstacle(&["port = 1", "port = 2"]).unwrap().contains("cannot have several"));
    assert_eq!(obstacle(&["names = ['a', 'b'], port = 1, command = ['x'], each = true"]), None);
}

#[test]
fn only_a_command_that_ignores_its_own_host_shares_those_that_it_spells_out() {
    let shared = |command: &str| {
        let hosts = "hosts = { serve = 'http', names = ['a.test', 'db', '10.0.0.1', 'fd00::1'] }";
        let specs = read(&format!("{hosts}\nclient.exec = ['sh', '-c', '{command}']")).unwrap().specs();
        specs.into_iter().filter(|host| host.is_shared).map(|host| host.name).collect::<Vec<_>>()
    };
    assert_eq!(shared("curl http://A.test/db 10.0.0.1:80 [fd00::1]:80"), ["a.test", "10.0.0.1", "fd00::1"]);
    for command in ["curl b.a.test 10.0.0.10", "test {host} = a.test", "test $FLAKELINE_HOST = a.test"] {
        assert_eq!(shared(command), [""; 0], "{command}");
    }
}
