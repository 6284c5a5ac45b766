//! The `http`, `https` and `grpc` hosts.

pub mod content;
mod grpc;
pub(super) mod intent;
mod routes;
pub(super) mod v1;
mod v2;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use bytes::Bytes;
use flakeline_faults::kinds::Protocol;
use flakeline_faults::relay::Link;
use flakeline_reports::text::one_line;
use flakeline_scenarios::plan::hosts::Http;
use hyper::header::{CONNECTION, CONTENT_LENGTH, HeaderValue, RETRY_AFTER};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode, Version};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};

use self::content::Content;
use self::intent::{Intent, idempotency_key};
use self::routes::{Routes, Source};
use self::wire::Wire;
use super::service::Simulated;
use super::tls::{Authority, HTTP1, HTTP2};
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
    /// How many have begun.
    requests: AtomicU64,
}

/// What a host keeps of a request's body.
#[derive(Default)]
struct Received {
    digest: u64,
    /// Only of a gRPC call.
    message: Bytes,
}

enum Handling {
    Response(Response<Content>),
    /// The request was not processed, and no later one will be.
    GoAway,
    /// RST_STREAM with this code, after the start of the response if there is one.
    Reset(u32, Option<Response<Content>>),
    /// A fault kept the request from arriving.
    Cut,
}

impl Simulated for HttpHost {
    async fn serve(self: Arc<Self>, link: Link, mut stream: DuplexStream) -> Result<()> {
        let connection =
            Arc::new(Connection { host: self, link, skips_close_notify: false.into(), requests: 0.into() });
        let Some(authority) = &connection.host.tls else { return converse(&connection, &mut stream).await };
        // Boxed, so that plain connections do not carry the state of TLS.
        Box::pin(async {
            let offer = if connection.host.settings.offers_http2 { HTTP2 } else { HTTP1 };
            let mut stream = authority.accept(&connection.link, stream, offer).await?;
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
    let wire = Wire::new(stream, &opening);
    if connection.host.settings.offers_http2 && opening == *b"PRI" {
        return Box::pin(v2::serve(connection, wire)).await;
    }
    v1::serve_lightly(wire, |request| {
        let connection = Arc::clone(connection);
        async move {
            let (request, body) = request.into_parts();
            let is_last = connection.count_request();
            let link = intent::with_head(&connection.link, &request);
            let body = Received { digest: v1::digest(body, &link).await?, ..Received::default() };
            let Handling::Response(mut response) = connection.answer(&link, &request, body, || true).await
            else {
                return Err(std::io::ErrorKind::ConnectionAborted.into());
            };
            if is_last {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok(response)
        }
    })
    .await
}

impl Connection {
    /// Whether the request that has just begun is the last that `max_requests` allows.
    fn count_request(&self) -> bool {
        let is_last = self
            .host
            .settings
            .max_requests
            .is_some_and(|most| self.requests.fetch_add(1, Relaxed) + 1 == most);
        if is_last {
            self.link.host().latest().retire_connection("max_requests");
        }
        is_last
    }

    /// `link` is the request's own. `may_begin` is asked just before the host acts.
    async fn answer(
        &self,
        link: &Link,
        request: &Parts,
        body: Received,
        may_begin: impl FnOnce() -> bool,
    ) -> Handling {
        let HttpHost { ledger, endpoint, routes, settings, .. } = &*self.host;
        let (method, path) = (&request.method, request.uri.path());
        let marker = grpc::marker(&body.message);
        let (mut response, source) = match settings.is_grpc {
            true => (grpc::answer(request, body.message), Source::BuiltIn),
            false => routes.answer(request),
        };
        let query = marker.as_deref().or(request.uri.query());
        let key =
            idempotency_key(request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())));
        let intent = Intent { method, path, query, body_digest: body.digest, key };
        let route = if let Source::Route(path) = source { Some(path) } else { None };
        let Some(exchange) = intent.announce(ledger, link, endpoint, route).await else {
            return Handling::Cut;
        };
        let is_http2 = request.version == Version::HTTP_2;
        let fault = exchange.protocol_fault(|fault| match fault {
            Protocol::Status { .. } => true,
            Protocol::GoAway | Protocol::StreamReset { .. } => is_http2,
            Protocol::ShortBody => method != Method::HEAD && response.body().length > 0,
            Protocol::NoCloseNotify => settings.is_tls && !is_http2,
            Protocol::Certificate(_)
            | Protocol::Endless
            | Protocol::Error { .. }
            | Protocol::WsmanFault { .. } => false,
        });
        if fault == Some(Protocol::GoAway) || !may_begin() {
            return Handling::GoAway;
        }
        if let Some(Protocol::StreamReset { code, after_acting: false }) = fault {
            return Handling::Reset(code, None);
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
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            _ if settings.is_grpc => {}
            _ if [StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED].contains(&response.status()) => {}
            _ => drop(response.headers_mut().insert(CONTENT_LENGTH, content.length.into())),
        }
        if matches!(fault, Some(Protocol::ShortBody | Protocol::StreamReset { .. })) {
            content.cut_short();
        }
        exchange.respond();
        let response =
            response.map(|()| if request.method == Method::HEAD { Content::empty() } else { content });
        match fault {
            Some(Protocol::StreamReset { code, .. }) => Handling::Reset(code, Some(response)),
            _ => Handling::Response(response),
        }
    }
}
