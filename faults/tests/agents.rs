//! Agents, and their paths to a host.

use std::sync::Arc;
use std::time::Duration;

use flakeline_faults::address::{self, Via};
use flakeline_faults::engine::{Answer, Engine, Host, HostSpec, Keying, Place, Role, Standing};
use flakeline_faults::kinds::{Connect, Fault};
use flakeline_faults::relay::{Framing, Peer, relay};
use flakeline_faults::rule::{Hosts, Rate, Rule, Trigger, Window};

const AGENTS: usize = 10;

/// The agents come first, and then a host with two ports that refuses by `trigger`.
fn fleet(trigger: Trigger) -> Arc<Engine> {
    let agent = |n| HostSpec {
        fixed: Some(address::of_agent(n).into()),
        role: Role::Agent,
        ..HostSpec::new(format!("a-{n}"), 0)
    };
    let hub = HostSpec { ports: vec![80, 81].into(), is_backend: true, ..HostSpec::new("hub", 0) };
    let rule = Rule { trigger, ..Rule::new(Fault::Connect(Connect::Refuse)) };
    Engine::new(1, vec![rule], (0..AGENTS).map(agent).chain([hub]).collect(), Keying::Host, |_, _| {})
}

fn path(engine: &Arc<Engine>, agent: usize, service: u16) -> (Host, Via) {
    let host = engine.host(AGENTS).seen_from(address::of_agent(agent).into(), Some(service));
    (host, Via { service, ..Via::FIRST_IPV4 })
}

fn is_refused(engine: &Arc<Engine>, agent: usize) -> bool {
    let (path, via) = path(engine, agent, 0);
    path.connect(via).answer == Answer::Refuse
}

fn refused(engine: &Arc<Engine>) -> Vec<usize> {
    (0..AGENTS).filter(|&agent| is_refused(engine, agent)).collect()
}

#[test]
fn agents_draw_the_same_in_any_order() {
    let draws = |order: &dyn Fn(usize) -> usize| {
        let (engine, mut draws) =
            (fleet(Trigger { probability: 0.5, ..Trigger::default() }), vec![Vec::new(); AGENTS]);
        (0..20 * AGENTS).map(order).for_each(|agent| draws[agent].push(is_refused(&engine, agent)));
        draws
    };
    let in_turns = draws(&|nth| nth % AGENTS);
    assert_eq!(in_turns, draws(&|nth| AGENTS - 1 - nth / 20));
    assert!(in_turns[1..].iter().all(|other| *other != in_turns[0]));
}

#[test]
fn from_picks_agents_and_spares_other_clients() {
    let from = |from| fleet(Trigger { from, ..Trigger::default() });
    assert_eq!(refused(&from(Hosts::Globs(vec!["a-3".into(), "*7".into()]))), [3, 7]);
    let share = from(Hosts::Share(0.3));
    assert_eq!(refused(&share).len(), 3);
    assert_eq!(share.host(AGENTS).connect(Via::FIRST_IPV4).answer, Answer::Admit);
    assert_eq!(refused(&fleet(Trigger { hosts: Hosts::Share(0.01), ..Trigger::default() })).len(), AGENTS);
}

#[test]
fn the_load_of_agents_adds_up_on_their_host() {
    let rate_over = Some(Rate { count: 7, per: Duration::from_secs(3600) });
    for trigger in
        [Trigger { open_over: Some(7), ..Trigger::default() }, Trigger { rate_over, ..Trigger::default() }]
    {
        let engine = fleet(trigger);
        engine.start();
        assert_eq!(refused(&engine), [7, 8, 9]);
    }
}

#[test]
fn a_window_spares_agents_until_the_load_begins() {
    let window = Some(Window { span: Duration::ZERO..Duration::MAX, period: None });
    let engine = fleet(Trigger { window, ..Trigger::default() });
    assert!(!is_refused(&engine, 0));
    engine.start();
    assert!(is_refused(&engine, 0));
}

#[tokio::test]
async fn a_fault_stands_until_its_agent_reconnects_to_that_port_and_an_operation_succeeds() {
    let engine = fleet(Trigger { every: Some(2), ..Trigger::default() });
    let standing = |agent| {
        engine.host(agent).begin(0, 0);
        let places: Vec<_> = engine.host(agent).end(0).hits().map(|hit| hit.place).collect();
        places
            .first()
            .map(|place| if let Place::Agent { standing, .. } = place { *standing } else { panic!() })
    };
    let connect = async |agent, service| {
        let ((path, via), end) = (path(&engine, agent, service), || Peer::Memory(tokio::io::duplex(1).0));
        relay(path, via, end(), Framing::Turns, |_| std::future::ready(Ok(end()))).await;
    };
    assert!(!is_refused(&engine, 0));
    engine.host(0).note_success(engine.now());
    assert!(is_refused(&engine, 0));
    assert_eq!([0, 1].map(standing), [Some(Standing::Lasting), None]);
    engine.host(0).note_success(engine.now());
    connect(0, 1).await;
    assert_eq!(standing(0), Some(Standing::Lasting));
    connect(0, 0).await;
    assert_eq!(standing(0), Some(Standing::Overcome));
    engine.host(0).note_success(engine.now());
    assert_eq!(standing(0), None);

    assert_eq!([1, 1].map(|agent| is_refused(&engine, agent)), [false, true]);
    connect(1, 0).await;
    assert_eq!(standing(1), None, "an agent that has never worked");
}
