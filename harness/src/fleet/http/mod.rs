//! The `http` and `https` hosts.

pub mod content;
pub(super) mod intent;
mod routes;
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
use hyper::header::{CONTENT_LENGTH, HeaderValue, RETRY_AFTER};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode, Version};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio_rustls::TlsAcceptor;

use self::content::Content;
use self::intent::Intent;
use self::routes::{Routes, Source};
use self::wire::Wire;
use super::service::Simulated;
use super::tls::Authority;
use crate::record::ledger::Ledger;

pub(super) struct HttpHost {
    settings: Http,
    routes: Routes,
    /// A request has matched no route.
    has_missed: AtomicBool,
    ledger: Arc<Ledger>,
    /// Set for `https`.
    tls: Option<Arc<Authority>>,
    /// As the report names the group.
    endpoint: String,
}

impl HttpHost {
    pub fn new(
        settings: &Http,
        ledger: Arc<Ledger>,
        tls: Option<Arc<Authority>>,
        endpoint: String,
    ) -> Result<Self> {
        let routes = Routes::new(&settings.routes)?;
        Ok(Self { settings: settings.clone(), routes, has_missed: false.into(), ledger, tls, endpoint })
    }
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
        let HttpHost { ledger, endpoint, routes, settings, .. } = &*self.host;
        let (method, path) = (&request.method, request.uri.path());
        let (mut response, source) = routes.answer(request);
        let intent = Intent { method, path, query: request.uri.query(), body_digest };
        let route = if let Source::Route(path) = source { Some(path) } else { None };
        let Some(exchange) = intent.announce(ledger, &self.link, endpoint, route).await else {
            return Handling::Cut;
        };
        let is_http2 = request.version == Version::HTTP_2;
        let fault = exchange.protocol_fault(|fault| match fault {
            Protocol::Status { .. } => true,
            Protocol::GoAway => is_http2,
            Protocol::ShortBody => method != Method::HEAD && response.body().length > 0,
            Protocol::NoCloseNotify => settings.is_tls && !is_http2,
            Protocol::Endless | Protocol::Error { .. } | Protocol::WsmanFault { .. } => false,
        });
        if fault == Some(Protocol::GoAway) || !may_begin() {
            return Handling::GoAway;
        }
        if let Some(Protocol::Status { code, retry_after }) = fault {
            let status = StatusCode::from_u16(code).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
            response = routes::plain(status, Content::empty());
            response.headers_mut().extend(retry_after.map(|wait| (RETRY_AFTER, wait.as_secs().into())));
        } else {
            if matches!(source, Source::NoRoute) && !self.host.has_missed.swap(true, Relaxed) {
                let request = one_line(&format!("{method} {path}"), 200);
                ledger.notice(&format!("No route of {endpoint} matches `{request}`, so it got a 404."));
            }
            if response.status().as_u16() < 400 {
                intent.execute(ledger, &exchange);
            }
            if !settings.takes.is_zero() {
                tokio::time::sleep(settings.takes).await;
            }
        }
        let (response, mut content) = response.into_parts();
        let mut response = Response::from_parts(response, ());
        match fault {
            // Only where the close also ends the body does a client need close_notify to know that it has it all.
            Some(Protocol::NoCloseNotify) => {
                *response.version_mut() = Version::HTTP_10;
                self.skips_close_notify.store(true, Relaxed);
                response.headers_mut().insert(hyper::header::CONNECTION, HeaderValue::from_static("close"));
            }
            _ if [StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED].contains(&response.status()) => {}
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
