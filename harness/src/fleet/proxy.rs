//! The `proxy` host: a forward proxy to the rest of the fleet.
//!
//! ```text
//! client <-> relay <-> proxy <-> relay <-> host
//! ```
//!
//! It looks its targets up and dials them as any client does, so each leg meets the faults of the host at its far end.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use flakeline_faults::engine::{Engine, Event};
use flakeline_faults::kinds::{Point, Protocol};
use flakeline_faults::relay::{Framing, Link};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, RETRY_AFTER};
use hyper::service::service_fn;
use hyper::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::DuplexStream;
use tokio::net::TcpStream;

use super::http::intent::with_head;
use super::service::Simulated;
use crate::network::Network;

type Reply = Response<Either<Full<Bytes>, Incoming>>;

pub(super) struct ProxyHost {
    pub network: Arc<dyn Network>,
}

impl Simulated for ProxyHost {
    /// What a tunnel carries is opaque, and faults must reach it too.
    const FRAMING: Framing = Framing::Turns;

    async fn serve(self: Arc<Self>, link: Link, stream: DuplexStream) -> Result<()> {
        let answer = service_fn(|request| async { Ok::<_, Infallible>(self.answer(&link, request).await) });
        let mut server = hyper::server::conn::http1::Builder::new();
        server.half_close(true).header_read_timeout(None).preserve_header_case(true);
        Ok(server.serve_connection(TokioIo::new(stream), answer).with_upgrades().await?)
    }
}

impl ProxyHost {
    async fn answer(&self, link: &Link, request: Request<Incoming>) -> Reply {
        let (head, body) = request.into_parts();
        let (link, request) = (&with_head(link, &head), Request::from_parts(head, body));
        let is_tunnel = request.method() == Method::CONNECT;
        let uri = request.uri();
        let port = if is_tunnel {
            uri.port_u16()
        } else {
            (uri.scheme_str() == Some("http")).then(|| uri.port_u16().unwrap_or(80))
        };
        let Some((name, port)) = uri.host().zip(port) else {
            return plain(
                StatusCode::BAD_REQUEST,
                "A proxy takes CONNECT HOST:PORT, or a whole http URL.\n".into(),
            );
        };
        let fault = link.protocol_fault(Point::Protocol, |fault| matches!(fault, Protocol::Status { .. }));
        if let Some(Protocol::Status { code, retry_after }) = fault {
            let mut reply =
                plain(StatusCode::from_u16(code).unwrap_or(StatusCode::SERVICE_UNAVAILABLE), String::new());
            reply.headers_mut().extend(retry_after.map(|wait| (RETRY_AFTER, wait.as_secs().into())));
            return reply;
        }
        let name = name.trim_matches(['[', ']']).trim_end_matches('.').to_lowercase();
        let passed = async {
            let target = self.dial(link.host().engine(), &name, port).await?;
            if is_tunnel { Ok(tunnel(link.clone(), request, target)) } else { forward(request, target).await }
        };
        passed
            .await
            .unwrap_or_else(|error| plain(StatusCode::BAD_GATEWAY, format!("{name}:{port}: {error:#}\n")))
    }

    /// Only hosts of the fleet are dialled, since not every mode keeps traffic in.
    async fn dial(&self, engine: &Arc<Engine>, name: &str, port: u16) -> Result<TcpStream> {
        let address = name.parse().ok().map(|address| SocketAddr::new(address, port));
        let host = address.map_or_else(|| engine.resolve(name), |address| Some(engine.locate(address)?.0));
        if host.is_none() {
            engine.report(
                address.map_or(Event::StrayLookup { name }, |target| Event::StrayConnection { target }),
            );
        }
        let host = host.context("the fleet has no such host")?;
        let target = match self.network.redirect(&host) {
            Some(redirected) => TcpStream::connect(redirected.await?).await?,
            None => {
                // On a thread that is not the fleet's, which every mode takes for a client.
                let place = (name.to_owned(), port);
                let target =
                    tokio::task::spawn_blocking(move || std::net::TcpStream::connect(place)).await??;
                target.set_nonblocking(true)?;
                TcpStream::from_std(target)?
            }
        };
        target.set_nodelay(true)?;
        Ok(target)
    }
}

/// A reset on either leg becomes one on the other.
fn tunnel(link: Link, request: Request<Incoming>, mut target: TcpStream) -> Reply {
    tokio::spawn(async move {
        let mut client = TokioIo::new(hyper::upgrade::on(request).await.map_err(io::Error::other)?);
        tokio::select! {
            copied = tokio::io::copy_bidirectional(&mut client, &mut target) => if copied.is_err() {
                link.end_with_reset();
            },
            () = link.closed() => {}
        }
        if link.was_reset() { target.set_zero_linger() } else { Ok(()) }
    });
    let mut reply = plain(StatusCode::OK, String::new());
    reply.extensions_mut().insert(ReasonPhrase::from_static(b"Connection established"));
    reply
}

/// Each request has a connection of its own to the host.
async fn forward(mut request: Request<Incoming>, target: TcpStream) -> Result<Reply> {
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .preserve_header_case(true)
        .handshake(TokioIo::new(target))
        .await?;
    tokio::spawn(connection);
    *request.uri_mut() = request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from);
    remove_hop_by_hop(request.headers_mut());
    let mut response = sender.send_request(request).await?;
    remove_hop_by_hop(response.headers_mut());
    Ok(response.map(Either::Right))
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    for name in [
        CONNECTION.as_str(),
        PROXY_AUTHENTICATE.as_str(),
        PROXY_AUTHORIZATION.as_str(),
        "keep-alive",
        "proxy-connection",
    ] {
        headers.remove(name);
    }
}

fn plain(status: StatusCode, text: String) -> Reply {
    let mut reply = Response::new(Either::Left(text.into()));
    *reply.status_mut() = status;
    reply
}
