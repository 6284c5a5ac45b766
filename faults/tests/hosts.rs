//! Hosts that join during a run, and hosts with several ports.

use std::net::SocketAddr;
use std::sync::Arc;

use flakeline_faults::address::Via;
use flakeline_faults::dns::{Layout, Resolver, Server};
use flakeline_faults::engine::{Answer, Engine, Host, HostSpec, Keying, Place};
use flakeline_faults::kinds::{Connect, Fault};
use flakeline_faults::relay::{Framing, Peer, relay};
use flakeline_faults::rule::{Hosts, Rule, Trigger};
use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{Name, RecordType};

fn refuse(hosts: Hosts) -> Vec<Rule> {
    vec![Rule {
        trigger: Trigger { hosts, ..Trigger::default() },
        ..Rule::new(Fault::Connect(Connect::Refuse))
    }]
}

fn fleet(hosts: usize, rules: Vec<Rule>) -> Arc<Engine> {
    let hosts = (0..hosts).map(|n| HostSpec::new(format!("web-{n}.test"), 80)).collect();
    Engine::new(1, rules, hosts, Keying::Operation, |_, _| {})
}

fn add(engine: &Arc<Engine>, name: &str) -> Host {
    engine.add_host(HostSpec::new(name, 80)).unwrap()
}

fn refused(engine: &Arc<Engine>) -> Vec<String> {
    let hosts = engine.hosts().filter(|host| host.connect(Via::FIRST_IPV4).answer == Answer::Refuse);
    hosts.map(|host| host.spec().name.clone()).collect()
}

#[test]
fn a_late_host_is_resolved_located_and_covered_by_a_glob() {
    let engine = fleet(2, refuse(Hosts::Globs(vec!["*.api.test".into()])));
    let dns = Server::new(Arc::clone(&engine), Layout::OwnAddresses, Resolver::default());
    let look_up = || {
        let mut query = Message::query();
        query.add_query(Query::query(Name::from_ascii("a.api.test.").unwrap(), RecordType::A));
        let response = dns.respond(&query.to_vec().unwrap(), ([127, 0, 0, 1], 4000).into(), false).unwrap();
        Message::from_vec(&response.bytes).unwrap().answers.first().and_then(|record| record.data.ip_addr())
    };
    assert_eq!(look_up(), None);
    add(&engine, "other.test");
    assert_eq!([(); 2].map(|()| add(&engine, "a.api.test").index()), [3, 3]);
    assert_eq!(engine.locate((look_up().unwrap(), 80).into()).unwrap().0.index(), 3);
    assert_eq!(refused(&engine), ["a.api.test"]);
}

#[test]
fn a_share_keeps_its_initial_hosts_and_takes_late_ones_by_name() {
    let grown = |order: &mut dyn Iterator<Item = u32>| {
        let engine = fleet(10, refuse(Hosts::Share(0.3)));
        order.for_each(|n| drop(add(&engine, &format!("x-{n}"))));
        let mut names = refused(&engine);
        assert_eq!(refused(&engine.reload(refuse(Hosts::Share(0.3)))), names);
        names.sort();
        names
    };
    let names = grown(&mut (0..1000));
    assert_eq!(names[..3], grown(&mut (0..0)));
    assert!(names[3].starts_with("x-") && (250..350).contains(&names.len()), "{}", names.len());
    assert_eq!(grown(&mut (0..1000).rev()), names);
}

#[test]
fn a_host_that_is_added_through_an_earlier_engine_gets_the_latest_rules() {
    let first = fleet(1, Vec::new());
    add(&first, "before");
    let second = first.reload(refuse(Hosts::All));
    let address = Via::FIRST_IPV4.of_host(add(&first, "after").index(), false);
    assert_eq!(refused(&second), ["web-0.test", "before", "after"]);
    assert_eq!(first.host_named("after").unwrap().index(), 2);
    assert_eq!(first.locate((address, 80).into()).unwrap().0.index(), 2);
}

#[test]
fn the_first_back_end_serves_an_operation_that_began_before_it() {
    let engine = fleet(1, refuse(Hosts::Globs(vec!["db".into()])));
    engine.host(0).begin(0, 0);
    let db = engine.add_host(HostSpec { is_backend: true, ..HostSpec::new("db", 5432) }).unwrap();
    db.connect(Via::FIRST_IPV4);
    let trace = engine.host(0).end(0);
    assert_eq!(trace.hits().map(|hit| hit.place).collect::<Vec<_>>(), [Place::Backend]);
    assert_eq!(trace.backend_draws[0].selected, [0]);
}

fn closed_peer() -> Peer {
    Peer::Memory(tokio::io::duplex(64).0)
}

#[tokio::test]
async fn a_connection_knows_which_of_its_hosts_ports_was_dialled() {
    let engine = fleet(0, Vec::new());
    engine.add_host(HostSpec { ports: vec![80, 22].into(), ..HostSpec::new("both", 0) });
    let locate = |port| engine.locate(SocketAddr::new(Via::FIRST_IPV4.of_host(0, false), port));
    assert!(locate(443).is_none());
    for port in [80, 22] {
        let ((host, via), mut dialled) = (locate(port).unwrap(), None);
        relay(host, via, closed_peer(), Framing::Announced, |link| {
            dialled = Some(link.port());
            async { Ok(closed_peer()) }
        })
        .await;
        assert_eq!(dialled, Some(port));
    }
}

#[test]
fn a_fixed_address_leads_to_the_host_that_has_the_port() {
    let at = |name, port| HostSpec { fixed: Some([10, 0, 0, 1].into()), ..HostSpec::new(name, port) };
    let engine = Engine::new(1, Vec::new(), vec![at("a", 1), at("b", 2)], Keying::Operation, |_, _| {});
    let found =
        |place: &str| engine.locate(place.parse().unwrap()).map(|(host, via)| (host.index(), via.moved));
    assert_eq!(["10.0.0.1:1", "10.0.0.1:2"].map(found), [Some((0, false)), Some((1, false))]);
    assert_eq!(["10.0.0.1:3", "10.0.0.2:1", "127.1.0.1:1"].map(found), [None; 3]);
    assert_eq!(found("127.101.0.1:1"), Some((0, true)));
}

#[test]
fn a_rule_with_a_port_covers_that_service_of_the_hosts_that_have_it() {
    let mut rules = refuse(Hosts::Share(0.5));
    rules[0].trigger.port = Some(22);
    let host = |n| HostSpec {
        ports: vec![80, if n < 4 { 22 } else { 23 }].into(),
        ..HostSpec::new(format!("h{n}"), 0)
    };
    let engine = Engine::new(1, rules, (0..40).map(host).collect(), Keying::Operation, |_, _| {});
    let refusals = |service| {
        let via = Via { service, ..Via::FIRST_IPV4 };
        engine.hosts().filter(|host| host.connect(via).answer == Answer::Refuse).count()
    };
    assert_eq!([0, 1].map(refusals), [0, 2]);
}

fn wildcards(rules: Vec<Rule>) -> Arc<Engine> {
    let hosts = [("*.api.test", 1), ("*.eu.api.test", 2), ("db.api.test", 3)];
    Engine::new(
        1,
        rules,
        hosts.map(|(name, port)| HostSpec::new(name, port)).into(),
        Keying::Operation,
        |_, _| {},
    )
}

#[test]
fn a_name_takes_after_the_closest_wildcard() {
    let engine = wildcards(Vec::new());
    let found = |name| engine.resolve(name).map(|host| (host.index(), host.spec().ports[0]));
    assert_eq!(
        ["a.b.api.test", "a.eu.api.test", "db.api.test", "any.api.test", "a.b.api.test"].map(found),
        [(3, 1), (4, 2), (2, 3), (0, 1), (3, 1)].map(Some)
    );
    assert_eq!(["api.test", "xapi.test", "<b>.api.test"].map(found), [None; 3]);
}

#[test]
fn a_name_under_a_wildcard_counts_and_draws_by_the_wildcards_operations() {
    let mut rules = refuse(Hosts::All);
    rules[0].trigger.first = Some(1);
    let engine = wildcards(rules);
    for op in 0..3 {
        engine.host(0).begin(op, op);
        let host = engine.resolve("a.api.test").unwrap();
        assert_eq!([(); 2].map(|()| host.connect(Via::FIRST_IPV4).answer), [Answer::Refuse, Answer::Admit]);
        let trace = engine.host(0).end(op);
        assert_eq!((trace.contacted, trace.touched_by), (true, vec![0]));
    }
}

#[test]
fn an_outage_that_is_drawn_reaches_a_name_under_a_wildcard_for_one_operation() {
    let down = Fault::blanks().find(|fault| fault.kind() == "down").unwrap();
    let trigger = Trigger { every: Some(2), ..Trigger::default() };
    let engine = wildcards(vec![Rule { trigger, ..Rule::new(down) }]);
    let is_down = |op| {
        engine.host(0).begin(op, op);
        let answer = engine.resolve("a.api.test").unwrap().connect(Via::FIRST_IPV4).answer;
        engine.host(0).end(op);
        answer == Answer::Refuse
    };
    assert_eq!([0, 1, 2, 3].map(is_down), [false, true, false, true]);
}
