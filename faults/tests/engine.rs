//! Which connection attempts the triggers select, on virtual time.

use std::sync::Arc;
use std::time::Duration;

use flakeline_faults::address::{Family, Via};
use flakeline_faults::engine::{Answer, Engine, Host, HostSpec, Keying};
use flakeline_faults::kinds::{Connect, Down, Fault};
use flakeline_faults::rule::{Burst, Follows, Hosts, Rate, Rule, Trigger, Window};
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

fn refuse(name: &str, trigger: Trigger) -> Rule {
    Rule { name: name.to_owned(), fault: Fault::Connect(Connect::Refuse), trigger }
}

fn fleet(seed: u64, hosts: usize, rules: Vec<Rule>) -> Arc<Engine> {
    let hosts = (1..=hosts).map(|n| HostSpec::new(format!("web-{n}"), 80)).collect();
    let engine = Engine::new(seed, rules, hosts, Keying::Operation, |_, _| {});
    engine.start();
    engine
}

fn one_host(trigger: Trigger) -> Host {
    fleet(1, 1, vec![refuse("refuse", trigger)]).host(0)
}

fn is_refused(host: &Host) -> bool {
    host.connect(Via::FIRST_IPV4).answer == Answer::Refuse
}

/// The operations among `order` that the rule called `name` touches.
fn touched(engine: &Arc<Engine>, name: &str, order: impl Iterator<Item = u64>) -> Vec<u64> {
    let hosts = engine.hosts().len() as u64;
    let is_touched = |&op: &u64| {
        let host = engine.host((op % hosts) as usize);
        host.begin(op, op / hosts);
        host.connect(Via::FIRST_IPV4);
        host.end(op).touched_by.iter().any(|&rule| engine.rule(rule).name == name)
    };
    let mut ops: Vec<u64> = order.filter(is_touched).collect();
    ops.sort();
    ops
}

#[test]
fn draws_depend_on_the_seed_and_not_on_order_or_other_rules() {
    let rule = || refuse("a", Trigger { probability: 0.01, ..Trigger::default() });
    let other = Rule {
        fault: Fault::Connect(Connect::Slow { delay: SECOND }),
        ..refuse("b", Trigger { probability: 0.5, ..Trigger::default() })
    };
    let alone = touched(&fleet(7, 20, vec![rule()]), "a", 0..100_000);
    assert!((900..1100).contains(&alone.len()), "{}", alone.len());
    assert_eq!(touched(&fleet(7, 20, vec![other, rule()]), "a", (0..100_000).rev()), alone);
    assert_ne!(touched(&fleet(8, 20, vec![rule()]), "a", 0..100_000), alone);
}

#[test]
fn hosts_are_chosen_by_glob_or_by_share() {
    let chosen = |hosts| {
        touched(&fleet(1, 100, vec![refuse("a", Trigger { hosts, ..Trigger::default() })]), "a", 0..100)
    };
    assert_eq!(
        chosen(Hosts::Globs(vec!["web-1?".into(), "*100".into()])),
        [9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 99]
    );
    assert_eq!(chosen(Hosts::Share(0.3)).len(), 30);
    assert_eq!(chosen(Hosts::Share(0.001)).len(), 1);
}

#[test]
fn first_counts_within_an_operation_and_every_across_them() {
    for (trigger, expected) in [
        (Trigger { first: Some(2), ..Trigger::default() }, [[true, true, false], [true, true, false]]),
        (Trigger { every: Some(2), ..Trigger::default() }, [[false, true, false], [true, false, true]]),
    ] {
        let host = one_host(trigger);
        let seen = [0, 1].map(|op| {
            host.begin(op, op);
            [(); 3].map(|()| is_refused(&host))
        });
        assert_eq!(seen, expected);
    }
}

#[test]
fn a_family_rule_gives_the_other_family_no_opportunity() {
    let host = one_host(Trigger { family: Some(Family::Ipv6), ..Trigger::default() });
    assert!(!is_refused(&host));
    assert_eq!(host.engine().opportunities().next().unwrap().1, 0);
    assert_eq!(host.connect(Via { family: Family::Ipv6, slot: 1, ..Via::FIRST_IPV4 }).answer, Answer::Refuse);
}

#[test]
fn bursts_have_the_given_mean_lengths() {
    let trigger = Trigger { burst: Some(Burst::Operations { good: 95.0, bad: 5.0 }), ..Trigger::default() };
    let ops = touched(&fleet(1, 1, vec![refuse("a", trigger)]), "a", 0..400_000);
    let bursts = 1 + ops.windows(2).filter(|pair| pair[1] != pair[0] + 1).count();
    assert!((19_000..21_000).contains(&ops.len()), "{} failures", ops.len());
    assert!((3800..4200).contains(&bursts), "{bursts} bursts");
}

#[test]
fn a_limit_on_open_connections_counts_the_ones_admitted() {
    let host = one_host(Trigger { open_over: Some(3), ..Trigger::default() });
    assert_eq!([(); 5].map(|()| is_refused(&host)), [false, false, false, true, true]);
}

async fn refusals_each_second(host: &Host, seconds: u64) -> Vec<u64> {
    let mut refused = Vec::new();
    for second in 0..seconds {
        refused.extend(is_refused(host).then_some(second));
        sleep(SECOND).await;
    }
    refused
}

#[tokio::test(start_paused = true)]
async fn a_window_opens_and_closes_by_the_clock() {
    let window = Window { span: SECOND * 2..SECOND * 4, period: Some(SECOND * 5) };
    let host = one_host(Trigger { window: Some(window), ..Trigger::default() });
    assert_eq!(refusals_each_second(&host, 10).await, [2, 3, 7, 8]);
}

#[tokio::test(start_paused = true)]
async fn a_rate_threshold_sheds_only_the_excess() {
    let host =
        one_host(Trigger { rate_over: Some(Rate { count: 2, per: SECOND * 4 }), ..Trigger::default() });
    assert_eq!(refusals_each_second(&host, 8).await, [2, 3, 6, 7]);
}

#[tokio::test(start_paused = true)]
async fn a_follower_acts_for_a_while_after_its_leader() {
    let leader = Rule {
        fault: Fault::Connect(Connect::Unreachable),
        ..refuse("leader", Trigger { every: Some(6), ..Trigger::default() })
    };
    let follows = Some(Follows { rule: "leader".into(), within: SECOND * 5 / 2 });
    let host =
        fleet(1, 1, vec![leader, refuse("follower", Trigger { follows, ..Trigger::default() })]).host(0);
    assert_eq!(refusals_each_second(&host, 11).await, [6, 7]);
}

#[tokio::test(start_paused = true)]
async fn a_drawn_outage_lasts_for_its_time() {
    let trigger = Trigger { every: Some(100), ..Trigger::default() };
    let host = fleet(
        1,
        1,
        vec![Rule { fault: Fault::Down(Down { lasts: Some(SECOND * 3) }), ..refuse("down", trigger) }],
    )
    .host(0);
    for op in 0..100 {
        host.begin(op, op);
        assert_eq!(is_refused(&host), op == 99);
        host.end(op);
    }
    assert_eq!(refusals_each_second(&host, 6).await, [0, 1, 2]);
}
