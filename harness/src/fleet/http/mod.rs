//! The `http` and `https` hosts.

pub mod content;
pub(super) mod v1;
mod v2;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use flakeline_faults::kinds::Protocol;
use flakeline_faults::relay::Link;
use flakeline_reports::text::one_line;
use flakeline_scenarios::plan::hosts::Http;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode, Version};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio_rustls::TlsAcceptor;

use self::content::Content;
use self::wire::Wire;
use super::service::Simulated;
use super::tls::Authority;
use crate::record::ledger::{Ledger, digest};

pub(super) struct HttpHost {
    pub settings: Http,
    pub ledger: Arc<Ledger>,
    /// Set for `https`.
    pub tls: Option<Arc<Authority>>,
}

struct Connection {
    host: Arc<HttpHost>,
    link: Link,
    skips_close_notify: AtomicBool,
}

enum Handling {
    Response(Response<Content>),
    /// The request was not processed, and no later one will be.
    GoAway,
    /// A fault kept the request from arriving.
    Cut,
}

impl Simulated for HttpHost {
    async fn serve(self: Arc<Self>, link: Link, mut stream: DuplexStream) -> Result<()> {
        let connection =
            Arc::new(Connection { host: self, link, skips_close_notify: AtomicBool::new(false) });
        let Some(authority) = &connection.host.tls else { return converse(&connection, &mut stream).await };
        // Boxed, so that plain connections do not carry the state of TLS.
        Box::pin(async {
            let config = authority.config(connection.link.host(), connection.host.settings.offers_http2)?;
            let mut stream = TlsAcceptor::from(config).accept(stream).await?;
            let conversed = converse(&connection, &mut stream).await;
            if !connection.skips_close_notify.load(Relaxed) {
                stream.shutdown().await?;
            }
            conversed
        })
        .await
    }
}

async fn converse(
    connection: &Arc<Connection>,
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin + Send),
) -> Result<()> {
    let mut opening = [0; 3];
    stream.read_exact(&mut opening).await?;
    let wire = Wire::new(stream, opening);
    if connection.host.settings.offers_http2 && opening == *b"PRI" {
        return Box::pin(v2::serve(connection, wire)).await;
    }
    v1::serve(wire, |request| {
        let connection = Arc::clone(connection);
        async move {
            let (request, body) = request.into_parts();
            let digest = v1::digest(body).await?;
            match connection.answer(&request, digest, || true).await {
                Handling::Response(response) => Ok(response),
                Handling::GoAway | Handling::Cut => Err(std::io::ErrorKind::ConnectionAborted.into()),
            }
        }
    })
    .await
}

impl Connection {
    /// `may_begin` is asked just before the host acts.
    async fn answer(&self, request: &Parts, body_digest: u64, may_begin: impl FnOnce() -> bool) -> Handling {
        let (ledger, method) = (&self.host.ledger, request.method.as_str());
        let op = request
            .uri
            .query()
            .and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("op=")?.parse().ok()));
        let identity = digest((method, request.uri.path(), request.uri.query(), body_digest));
        let Some(exchange) = ledger.request(&self.link, method, identity, op).await else {
            return Handling::Cut;
        };
        let is_http2 = request.version == Version::HTTP_2;
        let mut content = Content::for_path(request.uri.path());
        let fault = exchange.protocol_fault(|fault| match fault {
            Protocol::Status { .. } => true,
            Protocol::GoAway => is_http2,
            Protocol::ShortBody => request.method != Method::HEAD && content.length > 0,
            Protocol::NoCloseNotify => self.host.settings.is_tls && !is_http2,
            Protocol::Endless | Protocol::Error { .. } | Protocol::WsmanFault { .. } => false,
        });
        if fault == Some(Protocol::GoAway) || !may_begin() {
            return Handling::GoAway;
        }
        let mut response = Response::new(());
        if let Some(Protocol::Status { code, retry_after }) = fault {
            *response.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
            response.headers_mut().extend(retry_after.map(|wait| (RETRY_AFTER, wait.as_secs().into())));
            content = Content::empty();
        } else {
            // With no number, only the same request with the same body counts as the same work.
            if op.is_some() || !request.method.is_idempotent() {
                ledger.execute(&exchange, identity, op, Some(request.method.as_str()), || match op {
                    Some(op) => format!("operation {op} ({method})"),
                    None => format!(
                        "`{}`",
                        one_line(&format!("{method} {} (body {body_digest:08x})", request.uri.path()), 80)
                    ),
                });
            }
            if !self.host.settings.takes.is_zero() {
                tokio::time::sleep(self.host.settings.takes).await;
            }
        }
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content.kind()));
        match fault {
            // Only where the close also ends the body does a client need close_notify to know that it has it all.
            Some(Protocol::NoCloseNotify) => {
                *response.version_mut() = Version::HTTP_10;
                self.skips_close_notify.store(true, Relaxed);
                response.headers_mut().insert(hyper::header::CONNECTION, HeaderValue::from_static("close"));
            }
            _ => drop(response.headers_mut().insert(CONTENT_LENGTH, content.length.into())),
        }
        if fault == Some(Protocol::ShortBody) {
            content.cut_short();
        }
        exchange.respond();
        Handling::Response(
            response.map(|()| if request.method == Method::HEAD { Content::empty() } else { content }),
        )
    }
}
