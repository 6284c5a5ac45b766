//! What `tls` and `protocol` put between the relay and a real server.
//!
//! ```text
//! client <-> relay <-> [ TLS ] <-> [ HTTP/1 ] <-> server
//! ```
//!
//! Each connection of the client has one of its own to the server, and the bytes of both stay as they are. So the
//! server's keep-alive, its closes and its resets are what the client meets.

mod conversation;
mod message;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flakeline_faults::relay::{Framing, Link, Peer};
use flakeline_scenarios::plan::hosts::Front;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::net::TcpStream;

use self::conversation::Conversation;
use super::service::{PIPE_SIZE, Service};
use super::tls::{Authority, HTTP1};
use crate::record::ledger::Ledger;

/// Once the relay has let go of a connection, how long the server may take to read what had been sent to it.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct Fronted {
    pub server: Arc<dyn Service>,
    pub front: Front,
    /// Set if the front ends TLS.
    pub tls: Option<Arc<Authority>>,
    pub ledger: Arc<Ledger>,
    /// As the report names the group.
    pub endpoint: String,
}

impl Service for Fronted {
    fn framing(&self) -> Framing {
        if self.front.is_http { Framing::Announced } else { Framing::Turns }
    }

    fn connect(self: Arc<Self>, link: Link) -> BoxFuture<'static, io::Result<Peer>> {
        Box::pin(async move {
            let Peer::Tcp(mut server) = Arc::clone(&self.server).connect(link.clone()).await? else {
                return Err(io::ErrorKind::Unsupported.into());
            };
            // The relay delays the first ACKs of a connection that it drives itself.
            server.set_quickack(true)?;
            link.take_over_overhearing();
            let (near, far) = tokio::io::duplex(PIPE_SIZE);
            tokio::spawn(async move {
                let abandoned = async {
                    link.closed().await;
                    tokio::time::sleep(GRACE).await;
                };
                tokio::select! {
                    served = self.serve(&link, far, &mut server) => {
                        let _ = served.inspect_err(|error| tracing::debug!("a front's connection ended: {error:#}"));
                    }
                    () = abandoned => {}
                }
            });
            Ok(Peer::Memory(near))
        })
    }
}

impl Fronted {
    async fn serve(&self, link: &Link, client: DuplexStream, server: &mut TcpStream) -> Result<()> {
        let served = async {
            let Some(authority) = &self.tls else { return Ok(self.pass(link, client, server).await?) };
            // Where the server's protocol is unknown, a client that offered another would be turned away.
            let client = authority.accept(link, client, if self.front.is_http { HTTP1 } else { &[] }).await?;
            anyhow::Ok(self.pass(link, client, server).await?)
        };
        let served = Box::pin(served).await;
        if link.was_reset() {
            server.set_zero_linger()?;
        }
        served
    }

    async fn pass(
        &self,
        link: &Link,
        client: impl AsyncRead + AsyncWrite + Send,
        server: &mut TcpStream,
    ) -> io::Result<()> {
        Conversation::new(link, &self.ledger, &self.endpoint, self.front.is_http).pass(client, server).await
    }
}
