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
    let address = Via::FIRST_IPV4.of_host(add(&first, "after").index());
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
    engine.add_host(HostSpec { ports: vec![80, 22], ..HostSpec::new("both", 0) });
    let locate = |port| engine.locate(SocketAddr::new(Via::FIRST_IPV4.of_host(0), port));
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
