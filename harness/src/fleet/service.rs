//! What answers behind the relay. Each protocol, and a real server, is one implementation of [`Service`].

use std::io;
use std::sync::Arc;

use anyhow::Result;
use flakeline_faults::relay::{Framing, Link, Peer};
use futures_util::future::BoxFuture;
use tokio::io::{AsyncWriteExt, DuplexStream};

/// Between the relay and a simulated host, in place of a socket's buffers.
pub(super) const PIPE_SIZE: usize = 128 << 10;

/// One group's server.
pub(super) trait Service: Send + Sync {
    fn framing(&self) -> Framing;

    /// Opens the server's side of one connection.
    fn connect(self: Arc<Self>, link: Link) -> BoxFuture<'static, io::Result<Peer>>;
}

/// A service inside the harness.
pub(super) trait Simulated: Send + Sync + 'static {
    const FRAMING: Framing = Framing::Announced;

    /// Serves one connection to its end. An error is the client's doing, and ends only that connection.
    fn serve(self: Arc<Self>, link: Link, stream: DuplexStream) -> impl Future<Output = Result<()>> + Send;
}

impl<S: Simulated> Service for S {
    fn framing(&self) -> Framing {
        S::FRAMING
    }

    fn connect(self: Arc<Self>, link: Link) -> BoxFuture<'static, io::Result<Peer>> {
        let (near, far) = tokio::io::duplex(PIPE_SIZE);
        let served = Box::pin(self.serve(link, far));
        tokio::spawn(async {
            served.await.inspect_err(|error| tracing::debug!("a host's connection ended: {error:#}"))
        });
        Box::pin(std::future::ready(Ok(Peer::Memory(near))))
    }
}

pub(super) struct Echo;

impl Simulated for Echo {
    const FRAMING: Framing = Framing::Turns;

    async fn serve(self: Arc<Self>, _: Link, stream: DuplexStream) -> Result<()> {
        let (mut reader, mut writer) = tokio::io::split(stream);
        tokio::io::copy(&mut reader, &mut writer).await?;
        Ok(writer.shutdown().await?)
    }
}

/// What a service keeps for each host. It is made when the host is first used, so hosts can be added at any time.
#[derive(Default)]
pub(super) struct PerHost<T>(parking_lot::Mutex<std::collections::HashMap<usize, Arc<T>>>);

impl<T: Default> PerHost<T> {
    pub fn of(&self, host: &flakeline_faults::engine::Host) -> Arc<T> {
        Arc::clone(self.0.lock().entry(host.served()).or_default())
    }
}
