//! Relays a connection to the server that the command dialled.

use std::io;
use std::sync::Arc;

use flakeline_faults::relay::{Framing, Link, Peer, relay};
use flakeline_scenarios::plan::hosts::Front;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::net::TcpStream;

use super::front::Fronted;
use super::service::Service;
use crate::network::dialled::{Destination, Upstream};
use crate::record::ledger::Ledger;

/// The server of one connection.
struct Found(Mutex<Option<Upstream>>);

impl Service for Found {
    fn framing(&self) -> Framing {
        Framing::Detected
    }

    fn connect(self: Arc<Self>, _: Link) -> BoxFuture<'static, io::Result<Peer>> {
        let upstream = self.0.lock().take();
        Box::pin(async move { upstream.ok_or(io::ErrorKind::NotConnected)?.connect().await.map(Peer::Tcp) })
    }
}

pub(super) fn serve(ledger: &Arc<Ledger>, destination: Destination, client: TcpStream) {
    let Destination { host, via, upstream, .. } = destination;
    let server = Arc::new(Found(Mutex::new(Some(upstream))));
    let framing = server.framing();
    let fronted = Arc::new(Fronted {
        server,
        front: Front { is_http: true, is_tls: false },
        tls: None,
        ledger: Arc::clone(ledger),
        endpoint: host.spec().name.clone(),
    });
    tokio::spawn(relay(host, via, Peer::Tcp(client), framing, |link| fronted.connect(link)));
}
