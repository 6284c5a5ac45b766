//! The library, over loopback.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use flakeline_faults::{Proxy, Rule};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

async fn echo() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (mut reader, mut writer) = stream.into_split();
            tokio::spawn(async move { tokio::io::copy(&mut reader, &mut writer).await });
        }
    });
    address
}

async fn ping(stream: &mut TcpStream) -> Result<u8, ErrorKind> {
    async { stream.write_u8(7).await.and(stream.read_u8().await) }
        .await
        .map_err(|error: io::Error| error.kind())
}

async fn connect(address: SocketAddr) -> Result<TcpStream, ErrorKind> {
    TcpStream::connect(address).await.map_err(|error| error.kind())
}

#[tokio::test]
async fn a_seed_repeats_its_faults() {
    let failures = async |seed| {
        let proxy = Proxy::start(echo().await, seed, [Rule::reset().probability(0.3)]).unwrap();
        let mut failed = Vec::new();
        for request in 0..100 {
            failed.extend(
                ping(&mut connect(proxy.address()).await.unwrap()).await.err().map(|error| (request, error)),
            );
        }
        assert!(
            proxy.fired("reset") == Some(failed.len() as u64)
                && failed.iter().all(|failure| failure.1 == ErrorKind::ConnectionReset)
        );
        failed
    };
    let first = failures(1).await;
    assert!((15..45).contains(&first.len()) && failures(1).await == first && failures(2).await != first);
}

#[tokio::test(flavor = "current_thread")]
async fn new_rules_reach_open_connections_and_a_drop_closes_everything() {
    let proxy = Proxy::start(echo().await, 1, []).unwrap();
    let (address, mut open) = (proxy.address(), connect(proxy.address()).await.unwrap());
    assert_eq!(ping(&mut open).await, Ok(7));
    proxy.set_rules([Rule::close().in_response(0)]).unwrap();
    assert_eq!(ping(&mut open).await, Err(ErrorKind::UnexpectedEof));
    proxy.set_rules([Rule::down()]).unwrap();
    assert_eq!(connect(address).await.err(), Some(ErrorKind::ConnectionRefused));
    proxy.set_rules([]).unwrap();
    open = connect(address).await.unwrap();
    assert_eq!(ping(&mut open).await, Ok(7));

    assert!(
        proxy.set_rules([Rule::reset(), Rule::reset()]).is_err()
            && proxy.set_rules([Rule::reset().probability(1.5)]).is_err()
    );
    drop(proxy);
    assert_eq!(connect(address).await.err(), Some(ErrorKind::ConnectionRefused));
    assert!(open.read_u8().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_reset_does_not_overtake_the_clients_connect() {
    // While a blocking task runs, the paused clock does not skip ahead.
    let (hold, held) = std::sync::mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || held.recv());
    let dead = tokio::net::TcpSocket::new_v4().unwrap();
    dead.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let proxy = Proxy::start(dead.local_addr().unwrap(), 1, []).unwrap();
    let address = proxy.address();
    let mut slow = std::net::TcpStream::connect(address).unwrap();
    // Once a later connection has had its reset, the proxy has found the upstream dead for this one too.
    assert_eq!(ping(&mut connect(address).await.unwrap()).await, Err(ErrorKind::ConnectionReset));
    assert!(slow.take_error().unwrap().is_none());
    drop(hold);
    tokio::time::resume();
    let silent = tokio::task::spawn_blocking(move || io::Read::read(&mut slow, &mut [0]));
    assert_eq!(silent.await.unwrap().unwrap_err().kind(), ErrorKind::ConnectionReset);
}

/// The relay sends such an answer in one packet with the FIN.
#[tokio::test]
async fn an_answer_that_ends_the_connection_arrives_whole() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = Proxy::start(listener.local_addr().unwrap(), 1, []).unwrap();
    for (length, resets) in [(1, false), (3000, false), (200_000, false), (3, true)] {
        let mut client = connect(proxy.address()).await.unwrap();
        // The server speaks first, so nothing but the relay can complete its handshake.
        let (mut server, _) = listener.accept().await.unwrap();
        let answer = vec![7; length];
        let serve = async {
            server.write_all(&answer).await.unwrap();
            resets.then(|| server.set_zero_linger().unwrap());
            drop(server);
        };
        let mut received = Vec::new();
        let ((), ended) = tokio::join!(serve, client.read_to_end(&mut received));
        assert_eq!(ended.err().map(|error| error.kind()), resets.then_some(ErrorKind::ConnectionReset));
        assert_eq!(received, answer);
    }
}
