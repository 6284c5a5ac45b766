//! Random rules, through the engine, the relay and attribution, on virtual time.

use std::sync::Arc;
use std::time::Duration;

use flakeline_faults::address::Via;
use flakeline_faults::engine::{Answer, Cause, Engine, Event, Host, HostSpec, Keying};
use flakeline_faults::kinds::{
    Connect, Cut, Direction, Down, Expiry, Fault, Idle, Interruption, Shape, Shaping, Stage,
};
use flakeline_faults::relay::{Framing, Peer, relay};
use flakeline_faults::rule::{Rule, Trigger};
use flakeline_reports::class::Class;
use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::{Instant, sleep, timeout};

use super::attribution::{Failure, attribute};
use super::message;

const MS: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_millis(500);
/// Longer than the run, since a request that arrived late would take one of a later operation's draws.
const LONG: Duration = Duration::from_secs(3600);
const OPERATIONS: u64 = 30;
const BUG: &str = "KeyError: 'id'";

/// A client of an echo host, with a bug of its own in every fifth operation.
#[derive(Clone, Copy, Debug)]
struct Client {
    retries: u32,
    pools: bool,
    hides_errors: bool,
}

#[derive(Debug, PartialEq)]
struct Record {
    class: Option<Class>,
    causes: Vec<String>,
    connections: u32,
}

/// What the test knows of an operation, and attribution does not.
struct Truth {
    error: Option<&'static str>,
    /// The rules that fired in its last attempt, and in the run so far.
    in_last_attempt: Vec<String>,
    so_far: Vec<String>,
}

async fn connect(host: &Host) -> Result<DuplexStream, &'static str> {
    let admission = host.connect(Via::FIRST_IPV4);
    sleep(admission.delay).await;
    match admission.answer {
        Answer::Admit => {}
        Answer::Refuse => return Err("Connection refused"),
        Answer::Unreachable => return Err("No route to host"),
        Answer::Silence(_) => std::future::pending().await,
    }
    let ((client, near), (far, server)) = (duplex(1024), duplex(1024));
    let dial = |_| async { Ok(Peer::Memory(far)) };
    tokio::spawn(relay(host.clone(), Via::FIRST_IPV4, Peer::Memory(near), Framing::Turns, dial));
    let (mut reader, mut writer) = tokio::io::split(server);
    tokio::spawn(async move { tokio::io::copy(&mut reader, &mut writer).await });
    Ok(client)
}

async fn attempt(host: &Host, kept: Option<DuplexStream>) -> Result<DuplexStream, &'static str> {
    let mut stream = match kept {
        Some(stream) => stream,
        None => connect(host).await?,
    };
    stream.write_all(b"request").await.map_err(|_| "Broken pipe")?;
    stream.read_exact(&mut [0; 7]).await.map_err(|_| "unexpected EOF")?;
    Ok(stream)
}

async fn run(seed: u64, rules: Vec<Rule>, client: Client) -> Vec<(Record, Truth)> {
    let fired = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&fired);
    let engine =
        Engine::new(seed, rules, vec![HostSpec::new("host", 7)], Keying::Operation, move |_, event| {
            if let Event::Fired { rule, .. } = event {
                log.lock().push(rule.to_owned());
            }
        });
    engine.start();
    let (host, mut kept, mut all) = (engine.host(0), None, Vec::new());
    for op in 0..OPERATIONS {
        let (started, mut error, mut mark) = (Instant::now(), None, 0);
        host.begin(op, op);
        for _ in 0..=client.retries {
            mark = fired.lock().len();
            match timeout(PATIENCE, attempt(&host, kept.take())).await.unwrap_or(Err("timed out")) {
                Ok(stream) => (kept, error) = (client.pools.then_some(stream), (op % 5 == 4).then_some(BUG)),
                Err(words) => {
                    error = Some(words);
                    continue;
                }
            }
            break;
        }
        let (traces, duration) = ([host.end(op)], started.elapsed());
        let said = error.map(|words| if client.hides_errors && words != BUG { "it failed" } else { words });
        let attribution = said.map(|said| {
            attribute(&Failure {
                traces: &traces,
                duration,
                settled: None,
                said: &message::read(said, |_| false),
                is_batch: false,
                has_memory: true,
                was_answered: false,
                is_taken: &|_| false,
                delays_lookups: &|_| false,
            })
        });
        let name = |cause: &Cause| match *cause {
            Cause::Rule(rule) => engine.rule(rule).name.clone(),
            Cause::Limit(limit) => limit.to_owned(),
        };
        let record = Record {
            causes: attribution.iter().flat_map(|found| &found.causes).map(name).collect(),
            class: attribution.map(|found| found.class),
            connections: traces[0].connections,
        };
        let so_far = fired.lock().clone();
        all.push((record, Truth { error, in_last_attempt: so_far[mark..].to_vec(), so_far }));
        sleep(MS * 200).await;
    }
    all
}

fn fault() -> impl Strategy<Value = Fault> {
    let how = prop::sample::select(vec![
        Interruption::Reset,
        Interruption::Close,
        Interruption::Stall(None),
        Interruption::Stall(Some(LONG)),
        Interruption::Stall(Some(MS)),
    ]);
    let at = prop::sample::select(vec![Stage::Accept, Stage::Handshake, Stage::Request, Stage::Response]);
    let idle = |then| Fault::Idle(Idle { after: MS * 100, then });
    let others = vec![
        Fault::Connect(Connect::Refuse),
        Fault::Connect(Connect::Unreachable),
        Fault::Connect(Connect::Blackhole),
        Fault::Connect(Connect::Slow { delay: MS * 2 }),
        Fault::Connect(Connect::Slow { delay: LONG }),
        Fault::Down(Down { lasts: None }),
        idle(Expiry::Close),
        idle(Expiry::Race),
    ];
    prop_oneof![
        (how, at).prop_map(|(how, at)| Fault::Cut(Cut { how, at, after_bytes: 0 })),
        prop::sample::select(others)
    ]
}

fn rules() -> impl Strategy<Value = Vec<Rule>> {
    let rule = |(nth, (fault, probability)): (usize, (Fault, f64))| Rule {
        name: format!("{}-{nth}", fault.kind()),
        fault,
        trigger: Trigger { probability, ..Trigger::default() },
    };
    prop::collection::vec((fault(), 0.05..0.5), 1..5)
        .prop_map(move |drawn| drawn.into_iter().enumerate().map(rule).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn causes_are_true_and_complete_and_a_millisecond_changes_nothing(
        seed: u64, rules in rules(), retries in 0..3u32, pools: bool, hides_errors: bool,
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        let client = Client { retries, pools, hides_errors };
        let plain = runtime.block_on(run(seed, rules.clone(), client));
        for (op, (record, truth)) in plain.iter().enumerate() {
            prop_assert!(record.causes.iter().all(|cause| truth.so_far.contains(cause)), "op {op}: {record:?}");
            match truth.error {
                None => {}
                Some(BUG) => prop_assert_eq!((&record.class, record.causes.len()), (&Some(Class::Other), 0), "op {}", op),
                Some(_) => {
                    prop_assert!(!record.causes.is_empty() && record.class != Some(Class::Other), "op {op}: {record:?}");
                    let ends = |name: &&String| name.starts_with("reset") || name.starts_with("close");
                    let cut = truth.in_last_attempt.iter().find(ends);
                    prop_assert!(cut.is_none_or(|cut| record.causes.contains(cut)), "op {op}: {cut:?} in {record:?}");
                }
            }
        }

        let latency = Fault::Shaping(Shaping { shape: Shape::Latency { delay: MS, jitter: Duration::ZERO }, direction: Direction::Both });
        let slowed = runtime.block_on(run(seed, [vec![Rule::new(latency)], rules].concat(), client));
        for (op, (plain, slowed)) in plain.iter().zip(&slowed).enumerate() {
            prop_assert_eq!(&plain.0, &slowed.0, "op {}", op);
        }
    }
}
