//! One listener in front of one upstream, outside any sandbox. It serves both the library and `flakeline serve`.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::net::{TcpSocket, lookup_host};
use tokio::runtime::Handle;
use tokio::task::{AbortHandle, JoinSet};

use crate::address::Via;
use crate::engine::{Door, Engine, Event, HostSpec, Keying};
use crate::listen::Port;
use crate::relay::{Framing, Peer, Totals, relay_from_now};
use crate::rule::Rule;
use crate::threads::Threads;

/// The engine for a forwarder. `name` keys its draws, with the seed.
pub fn engine(seed: u64, name: &str, observer: impl Fn(Event<'_>) + Send + Sync + 'static) -> Arc<Engine> {
    let engine =
        Engine::new(seed, Vec::new(), vec![HostSpec::new(name, 0)], Keying::Host, move |_, event| {
            observer(event)
        });
    engine.start();
    engine
}

/// Stops listening when it is dropped. Its connections close at the runtime's next turn.
pub struct Forwarder {
    port: Port,
    accepting: AbortHandle,
    engine: Mutex<Arc<Engine>>,
    runtime: Handle,
}

impl Forwarder {
    /// `upstream` is resolved for each connection. Each connection adds to `totals` as it ends.
    pub fn start(
        listen: SocketAddr,
        upstream: &str,
        engine: Arc<Engine>,
        totals: Arc<Mutex<Totals>>,
        threads: Threads,
    ) -> io::Result<Self> {
        let runtime = Handle::try_current().map_err(io::Error::other)?;
        let port = Port::bind(listen)?;
        port.set_open(true)?;
        engine.host(0).fit_door(port.clone());
        let (upstream, host, mut connections) = (Arc::<str>::from(upstream), engine.host(0), JoinSet::new());
        let serve = move |client| {
            while connections.try_join_next().is_some() {}
            let (host, upstream, totals) = (host.latest(), Arc::clone(&upstream), Arc::clone(&totals));
            let Ok((seat, client)) = threads.spread(client) else {
                return host
                    .engine()
                    .report(Event::Trouble { what: "cannot move a connection to another thread" });
            };
            let relayed = relay_from_now(host, Via::FIRST_IPV4, Peer::Tcp(client), Framing::Turns, |_| {
                Box::pin(dial(upstream))
            });
            let runtime = seat.runtime().clone();
            connections
                .spawn_on(relayed.map(move |relayed| (*totals.lock() += relayed, drop(seat))), &runtime);
        };
        let accepting = runtime.spawn(port.clone().serve(Arc::clone(&engine), serve)).abort_handle();
        Ok(Self { port, accepting, engine: Mutex::new(engine), runtime })
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Starts a forwarder to take this one's place, on its port or another. If that fails, this one still serves and
    /// keeps its connections.
    pub fn make_way(&self, listen: SocketAddr, start: impl Fn() -> io::Result<Self>) -> io::Result<Self> {
        match start() {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && listen.port() == self.port.number() => {
                self.port.give_way(start)
            }
            started => started,
        }
    }

    pub fn engine(&self) -> Arc<Engine> {
        Arc::clone(&self.engine.lock())
    }

    pub fn set_rules(&self, rules: Vec<Rule>) {
        let mut engine = self.engine.lock();
        *engine = engine.reload(rules);
        self.runtime.spawn(Arc::clone(&engine).keep_time());
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.accepting.abort();
        // A successor with no rules ends the clock's task, and opens a door that a rule had shut; so this comes first.
        self.engine.lock().reload(Vec::new());
        let _ = self.port.set_open(false);
    }
}

async fn dial(upstream: Arc<str>) -> io::Result<Peer> {
    let mut dialled = Err(io::ErrorKind::NotFound.into());
    for address in lookup_host(&*upstream).await? {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
        dialled = async { Peer::connect(socket?, address).await }.await;
        if dialled.is_ok() {
            break;
        }
    }
    dialled
}
