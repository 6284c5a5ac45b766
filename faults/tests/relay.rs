//! The relay on virtual time, between two ends in memory.

use std::sync::Arc;
use std::time::Duration;

use flakeline_faults::address::Via;
use flakeline_faults::engine::{Engine, Host, HostSpec, Keying};
use flakeline_faults::kinds::{
    Cut, Direction, Expiry, Fault, Idle, Interruption, Lifetime, Shape, Shaping, Stage,
};
use flakeline_faults::pattern::Pattern;
use flakeline_faults::relay::{Framing, Peer, relay};
use flakeline_faults::rule::{Rule, Trigger, Window};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex, split};
use tokio::time::{Instant, sleep, timeout};

const MS: Duration = Duration::from_millis(1);
const SOCKET_BUFFER: usize = 4096;

fn engine(faults: &[Fault]) -> Arc<Engine> {
    let rules =
        faults.iter().enumerate().map(|(n, fault)| Rule { name: n.to_string(), ..Rule::new(fault.clone()) });
    Engine::new(1, rules.collect(), vec![HostSpec::new("host", 7)], Keying::Operation, |_, _| {})
}

/// The client's and the server's end of a relayed connection.
fn connect(faults: &[Fault]) -> (DuplexStream, DuplexStream) {
    connect_to(engine(faults).host(0))
}

fn connect_to(host: Host) -> (DuplexStream, DuplexStream) {
    let ((client, near), (far, server)) = (duplex(SOCKET_BUFFER), duplex(SOCKET_BUFFER));
    let dial = |_| async { Ok(Peer::Memory(far)) };
    tokio::spawn(relay(host, Via::FIRST_IPV4, Peer::Memory(near), Framing::Turns, dial));
    (client, server)
}

fn on_virtual_time<T>(test: impl Future<Output = T>) -> T {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime
        .block_on(async { timeout(Duration::from_secs(1_000_000), test).await.expect("the relay is stuck") })
}

/// Sends `chunks` while reading to the end, and returns what it read.
async fn converse(stream: DuplexStream, chunks: &[Vec<u8>]) -> Vec<u8> {
    let (mut reader, mut writer) = split(stream);
    let mut received = Vec::new();
    let send = async {
        for chunk in chunks {
            writer.write_all(chunk).await?;
            sleep(MS).await;
        }
        writer.shutdown().await
    };
    let _ = tokio::join!(send, reader.read_to_end(&mut received));
    received
}

fn shaped(shape: Shape, direction: Direction) -> Fault {
    Fault::Shaping(Shaping { shape, direction })
}

fn latency(delay: Duration, direction: Direction) -> Fault {
    shaped(Shape::Latency { delay, jitter: Duration::ZERO }, direction)
}

fn harmless_fault() -> impl Strategy<Value = Fault> {
    let shape = prop_oneof![
        (0..200u32, 0..200u32)
            .prop_map(|(delay, jitter)| Shape::Latency { delay: MS * delay, jitter: MS * jitter }),
        (5e3..1e6).prop_map(|bytes_per_second| Shape::Throttle { bytes_per_second }),
        (7..3000usize, 0..3u32).prop_map(|(size, delay)| Shape::Slice {
            size,
            variation: size / 2,
            delay: MS * delay,
            at: None,
        }),
    ];
    let direction = prop::sample::select(vec![Direction::Upstream, Direction::Downstream, Direction::Both]);
    let stage = prop::sample::select(vec![Stage::Accept, Stage::Handshake, Stage::Request, Stage::Response]);
    prop_oneof![
        3 => (shape, direction).prop_map(|(shape, direction)| shaped(shape, direction)),
        1 => (stage, 0..9000u64, 1..500u32)
            .prop_map(|(at, after_bytes, pause)| Fault::Cut(Cut { how: Interruption::Stall(Some(MS * pause)), at, after_bytes })),
    ]
}

fn chunks() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let chunk = (1..9000usize, any::<u8>())
        .prop_map(|(length, salt)| (0..length).map(|at| (at % 251) as u8 ^ salt).collect());
    prop::collection::vec(chunk, 0..6)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn harmless_faults_deliver_every_byte_in_order(
        faults in prop::collection::vec(harmless_fault(), 0..5),
        up in chunks(),
        down in chunks(),
    ) {
        let (at_client, at_server) = on_virtual_time(async {
            let (client, server) = connect(&faults);
            tokio::join!(converse(client, &up), converse(server, &down))
        });
        prop_assert!(at_server == up.concat() && at_client == down.concat());
    }

    #[test]
    fn a_cut_delivers_the_bytes_before_it_and_no_more(
        mut faults in prop::collection::vec(harmless_fault(), 0..3),
        how in prop::sample::select(vec![Interruption::Close, Interruption::Reset]),
        at in prop::sample::select(vec![Stage::Request, Stage::Response]),
        after_bytes in 0..20_000usize,
        message in chunks(),
    ) {
        faults.push(Fault::Cut(Cut { how, at, after_bytes: after_bytes as u64 }));
        let received = on_virtual_time(async {
            let (mut client, mut server) = connect(&faults);
            if at == Stage::Request {
                return tokio::join!(converse(client, &message), converse(server, &[])).1;
            }
            client.write_u8(0).await.unwrap();
            server.read_u8().await.unwrap();
            tokio::join!(converse(client, &[]), converse(server, &message)).0
        });
        let message = message.concat();
        prop_assert!(received == message[..after_bytes.min(message.len())]);
    }
}

#[test]
fn latency_counts_from_arrival_so_it_does_not_add_up() {
    on_virtual_time(async {
        let (mut client, mut server) = connect(&[latency(MS * 100, Direction::Upstream)]);
        let start = Instant::now();
        for _ in 0..10 {
            client.write_u8(1).await.unwrap();
            sleep(MS).await;
        }
        server.read_u8().await.unwrap();
        assert_eq!(start.elapsed(), MS * 100);
        server.read_exact(&mut [0; 9]).await.unwrap();
        assert_eq!(start.elapsed(), MS * 109);

        server.write_u8(1).await.unwrap();
        client.read_u8().await.unwrap();
        assert_eq!(start.elapsed(), MS * 109, "the other direction is untouched");
    });
}

#[test]
fn a_throttle_holds_its_rate() {
    on_virtual_time(async {
        let (client, server) =
            connect(&[shaped(Shape::Throttle { bytes_per_second: 50_000.0 }, Direction::Downstream)]);
        let (start, message) = (Instant::now(), [vec![0; 200_000]]);
        let (received, _) = tokio::join!(converse(client, &[]), converse(server, &message));
        assert_eq!(received.len(), 200_000);
        assert!((MS * 4000..MS * 4020).contains(&start.elapsed()), "{:?}", start.elapsed());
    });
}

#[test]
fn a_slow_reader_stops_the_sender_instead_of_filling_the_relay() {
    let throttle = shaped(Shape::Throttle { bytes_per_second: 1e6 }, Direction::Both);
    for (fault, bound) in [(latency(MS * 50, Direction::Both), 1 << 20), (throttle, 64 << 10)] {
        for chunk in [1, 1000] {
            on_virtual_time(async {
                let (_client, mut server) = connect(std::slice::from_ref(&fault));
                let mut sent = 0;
                while sent < 8 << 20 && timeout(MS * 10_000, server.write_all(&vec![0; chunk])).await.is_ok()
                {
                    sent += chunk;
                }
                assert!(sent <= bound + 3 * SOCKET_BUFFER, "{fault:?} took {sent} bytes that nobody read");
            });
        }
    }
}

/// Whether a second request, sent `pause` after the first answer came, gets an answer.
fn survives_pause(faults: &[Fault], work: Duration, pause: Duration) -> bool {
    on_virtual_time(async {
        let host = engine(faults).host(0);
        host.begin(0, 0);
        let (mut client, mut server) = connect_to(host.clone());
        tokio::spawn(async move {
            while let Ok(byte) = server.read_u8().await {
                sleep(work).await;
                let _ = server.write_u8(byte).await;
            }
        });
        client.write_u8(1).await.unwrap();
        client.read_u8().await.unwrap();
        host.end(0);
        sleep(pause).await;
        host.begin(1, 1);
        client.write_u8(2).await.is_ok() && client.read_u8().await.is_ok()
    })
}

#[test]
fn an_idle_timer_runs_only_between_requests() {
    for then in [Expiry::Close, Expiry::Reset, Expiry::Race] {
        let faults = [Fault::Idle(Idle { after: MS * 1000, then })];
        assert!(survives_pause(&faults, MS * 5000, MS * 990), "{then:?}");
        assert!(!survives_pause(&faults, MS * 5000, MS * 1010), "{then:?}");
    }
}

#[test]
fn latency_moves_the_idle_deadline_by_one_round_trip() {
    let faults =
        [Fault::Idle(Idle { after: MS * 1000, then: Expiry::Close }), latency(MS * 50, Direction::Both)];
    assert!(survives_pause(&faults, MS, MS * 895));
    assert!(!survives_pause(&faults, MS, MS * 905));
}

fn host_with(fault: Fault, trigger: Trigger) -> Host {
    let rules = vec![Rule { trigger, ..Rule::new(fault) }];
    let engine = Engine::new(1, rules, vec![HostSpec::new("host", 7)], Keying::Operation, |_, _| {});
    engine.start();
    engine.host(0)
}

fn close_at(at: Stage) -> Fault {
    Fault::Cut(Cut { how: Interruption::Close, at, after_bytes: 0 })
}

#[test]
fn a_pattern_is_found_across_reads_and_a_cut_request_never_arrives_whole() {
    for (at, arrives) in [(Stage::Request, "BEGIN;COM"), (Stage::Response, "BEGIN;COMMIT;")] {
        on_virtual_time(async {
            let trigger = Trigger { pattern: Pattern::new("COMMIT").ok(), ..Trigger::default() };
            let (client, mut server) = connect_to(host_with(close_at(at), trigger));
            let serve = async {
                let mut seen = String::new();
                while let Ok(byte) = server.read_u8().await {
                    seen.push(byte.into());
                    if byte == b';' {
                        let _ = server.write_u8(b'!').await;
                    }
                }
                seen
            };
            let pieces = ["BEGIN;", "", "C", "OM", "MIT;"].map(|piece| piece.as_bytes().to_vec());
            let (answers, seen) = tokio::join!(converse(client, &pieces), serve);
            assert_eq!((&answers[..], &seen[..]), (&b"!"[..], arrives));
        });
    }
}

#[test]
fn now_cuts_what_is_open_as_each_window_starts_and_a_lifetime_counts_from_the_accept() {
    let window = Some(Window { span: MS * 1000..MS * 1500, period: Some(MS * 2000) });
    let lifetime = Fault::Lifetime(Lifetime { after: MS * 700, then: Expiry::Close });
    for (fault, window, opened, ended) in [
        (close_at(Stage::Now), window.clone(), 100, 1000),
        (close_at(Stage::Now), window.clone(), 1100, 3000),
        (lifetime.clone(), None, 100, 800),
        (lifetime.clone(), window.clone(), 100, 1000),
        (lifetime.clone(), window.clone(), 600, 1300),
        (lifetime, window, 1100, 3000),
    ] {
        on_virtual_time(async {
            let (start, host) =
                (Instant::now(), host_with(fault.clone(), Trigger { window, ..Trigger::default() }));
            sleep(MS * opened).await;
            let (mut client, _server) = connect_to(host);
            assert!(client.read_u8().await.is_err());
            assert_eq!(start.elapsed(), MS * ended, "{fault:?} from {opened}");
        });
    }
}

#[test]
fn a_slice_at_the_handshake_slows_only_the_first_exchange() {
    let slice = Shape::Slice { size: 1, variation: 0, delay: MS * 10, at: Some(Stage::Handshake) };
    for (direction, first) in [(Direction::Both, 80), (Direction::Downstream, 40)] {
        on_virtual_time(async {
            let (mut client, mut server) = connect(&[shaped(slice, direction)]);
            for takes in [first, 0] {
                let start = Instant::now();
                client.write_u32(1).await.unwrap();
                server.read_u32().await.unwrap();
                server.write_u32(2).await.unwrap();
                assert_eq!((client.read_u32().await.unwrap(), start.elapsed()), (2, MS * takes));
            }
        });
    }
}
