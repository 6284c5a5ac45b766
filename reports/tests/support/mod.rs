//! Histories made by hand.
#![allow(dead_code, reason = "each test binary uses a part")]

use flakeline_reports::gate::Gate;
use flakeline_reports::history::{
    End, Event, FaultHeader, Header, Mode, Operation, Start, VERSION, VariantHeader,
};
use flakeline_reports::tally::Tally;

pub fn header(hosts: u64, operations: u64, gate: Gate) -> Header {
    let faults = vec![FaultHeader {
        name: "reset".into(),
        kind: "reset".into(),
        window: None,
        forces_race: false,
        if_missed: None,
    }];
    let variant = VariantHeader {
        name: "default".into(),
        expect: None,
        hosts,
        operations: Some(operations),
        timeout_ms: Some(1e4),
        gate,
        faults,
        boosts: vec![],
        weighing: Default::default(),
        scenario: ().into(),
    };
    Header {
        version: VERSION,
        flakeline: "0".into(),
        scenario: "made-up".into(),
        about: String::new(),
        seed: 1,
        repeat: 1,
        mode: Mode::Sandbox,
        mode_reason: String::new(),
        command: "flakeline run made-up".into(),
        directory: String::new(),
        started: String::new(),
        shard: None,
        variants: vec![variant],
    }
}

pub fn batch_header(hosts: u64, gate: Gate) -> Header {
    let mut header = header(hosts, 0, gate);
    header.variants[0].operations = None;
    header
}

pub fn operation(op: u64, hosts: u64, fails: bool) -> Operation<'static> {
    Operation {
        variant: "default".into(),
        op,
        host: format!("web-{}.fleet.test", op % hosts + 1).into(),
        ok: !fails,
        class: fails.then(|| "reset".into()),
        causes: Vec::from_iter(fails.then(|| "reset".into())),
        error: fails.then(|| format!("read from port {op}: Connection reset by peer")),
        start_ms: op as f64,
        duration_ms: 1.0 + (op % 97) as f64 / 10.0,
        connections: 1,
        ..Operation::default()
    }
}

/// One whole segment.
pub fn segment(
    seed: u64,
    operations: impl Iterator<Item = Operation<'static>>,
) -> impl Iterator<Item = Event<'static>> {
    let start = Event::Start(Start { variant: "default".into(), seed, shard: None, ready_ms: 1.0 });
    let end = [
        Event::Tally { opportunities: [("reset".into(), 1)].into() },
        Event::End(End { finished: true, elapsed_ms: 1000.0, ..End::default() }),
    ];
    [start].into_iter().chain(operations.map(Event::Operation)).chain(end)
}

pub fn tally(header: Header, events: impl IntoIterator<Item = Event<'static>>) -> Tally {
    let mut tally = Tally::new(header);
    events.into_iter().for_each(|event| tally.add(&event).unwrap());
    tally
}

pub fn write(
    header: Header,
    events: impl IntoIterator<Item = Event<'static>>,
    file: &mut impl std::io::Write,
) {
    let mut line = Vec::new();
    for event in [Event::Run(Box::new(header))].into_iter().chain(events) {
        line.clear();
        event.write_to(&mut line);
        file.write_all(&line).unwrap();
    }
}
