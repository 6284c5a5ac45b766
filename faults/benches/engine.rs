//! The work that the engine does for each operation, packet and query.

use std::hint::black_box;
use std::sync::Arc;

use criterion::{Criterion, criterion_group, criterion_main};
use flakeline_faults::address::Via;
use flakeline_faults::dns::{Layout, Resolver, Server};
use flakeline_faults::engine::{Engine, HostSpec, Keying};
use flakeline_faults::kinds::{Connect, Fault};
use flakeline_faults::rule::{Rule, Trigger};
use flakeline_faults::syn_filter::packet::Segment;
use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{Name, RecordType};

fn engine(rules: usize) -> Arc<Engine> {
    let rule = |n| Rule {
        name: format!("rule-{n}"),
        fault: Fault::Connect(Connect::Refuse),
        trigger: Trigger { probability: 1e-15, ..Trigger::default() },
    };
    let hosts = (1..=1000).map(|n| HostSpec::new(format!("web-{n}.fleet.test"), 80)).collect();
    Engine::new(1, (0..rules).map(rule).collect(), hosts, Keying::Operation, |_, _| {})
}

fn decision(criterion: &mut Criterion) {
    for rules in [0, 50] {
        let (engine, mut op) = (engine(rules), 0);
        criterion.bench_function(&format!("an operation with one connection, {rules} rules"), |bencher| {
            bencher.iter(|| {
                op += 1;
                let host = engine.host(op as usize % 1000);
                host.begin(op, op / 1000);
                black_box(host.connect(Via::FIRST_IPV4));
                host.end(op)
            });
        });
    }
}

fn packet(criterion: &mut Criterion) {
    let ip = [0x45, 0, 0, 40, 0, 0, 0, 0, 64, 6, 0, 0, 127, 0, 0, 1, 127, 1, 0, 1];
    let tcp = [0x9c, 0x40, 0, 80, 0, 0, 0, 1, 0, 0, 0, 0, 0x50, 0x02, 0xff, 0xff, 0, 0, 0, 0];
    let syn = [ip, tcp].concat();
    criterion.bench_function("parse and admit a SYN", |bencher| {
        bencher.iter(|| Segment::parse(black_box(&syn)).unwrap().copy())
    });
}

fn dns(criterion: &mut Criterion) {
    let server = Server::new(engine(0), Layout::OwnAddresses, Resolver::default());
    let mut query = Message::query();
    query.add_query(Query::query(Name::from_ascii("web-500.fleet.test.").unwrap(), RecordType::A));
    let query = query.to_vec().unwrap();
    criterion.bench_function("answer a DNS query", |bencher| {
        bencher.iter(|| server.respond(black_box(&query), ([127, 0, 0, 1], 4000).into(), false).unwrap())
    });
}

criterion_group!(benches, decision, packet, dns);
criterion_main!(benches);
