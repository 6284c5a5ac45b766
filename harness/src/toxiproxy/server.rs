//! The API's HTTP server.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use flakeline_faults::listen::bind_widened;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap};
use hyper::server::conn::http1;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::{TcpListener, lookup_host};
use tokio::time::{sleep, timeout};

use super::response::{ApiResponse, PLAIN, Problem};
use super::routes::Api;

const LARGEST_BODY: usize = 4 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(15);
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// Listens on the first of the host's addresses that allows it. As in Toxiproxy, an empty host means every address.
pub async fn bind(host: &str, port: u16) -> anyhow::Result<TcpListener> {
    let host = match host {
        "" => "0.0.0.0",
        "localhost" => "127.0.0.1",
        host => host,
    };
    let bound = lookup_host((host, port)).await.and_then(|addresses| {
        let none = Err(std::io::ErrorKind::AddrNotAvailable.into());
        addresses.fold(none, |bound, address| bound.or_else(|_| bind_widened(address)))
    });
    bound.with_context(|| format!("cannot listen on {host}:{port}; choose another --port"))
}

/// Answers requests for ever.
pub async fn listen(listener: TcpListener, api: Api) {
    let is_loopback = listener.local_addr().is_ok_and(|address| address.ip().is_loopback());
    let api = Arc::new(Mutex::new(api));
    loop {
        // Running out of descriptors passes, so it must not end the listener.
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let api = Arc::clone(&api);
        let service =
            hyper::service::service_fn(move |request| answer(Arc::clone(&api), request, is_loopback));
        tokio::spawn(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE_TIMEOUT)
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

/// A web page can make a browser send requests to loopback, and through DNS rebinding read the answers.
fn from_browser(headers: &HeaderMap, is_loopback: bool) -> Option<&'static str> {
    let is_local = |host: &header::HeaderValue| {
        let authority = hyper::http::uri::Authority::try_from(host.as_bytes());
        authority.is_ok_and(|found| {
            found.host().eq_ignore_ascii_case("localhost")
                || found
                    .host()
                    .trim_matches(['[', ']'])
                    .parse()
                    .is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
        })
    };
    if headers.get(header::USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"Mozilla/")) {
        Some("User agent not allowed")
    } else if headers.contains_key(header::ORIGIN) {
        Some("Origin not allowed")
    } else {
        (is_loopback && !headers.get(header::HOST).is_none_or(is_local)).then_some("Host not allowed")
    }
}

async fn answer(
    api: Arc<Mutex<Api>>,
    request: Request<Incoming>,
    is_loopback: bool,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let body =
        timeout(READ_TIMEOUT, crate::body::at_most(LARGEST_BODY, body)).await.ok().and_then(Result::ok);
    let reply = match (from_browser(&head.headers, is_loopback), &body) {
        (Some(refusal), _) => ApiResponse::text(403, refusal),
        (None, Some(Some(body))) => {
            api.lock().route(&head.method, head.uri.path(), body).unwrap_or_else(ApiResponse::from)
        }
        (None, Some(None)) => Problem(413, "request body is larger than 4 MiB".to_owned()).into(),
        (None, None) => Problem(400, "bad request body: unexpected EOF".to_owned()).into(),
    };
    let mut response = Response::new(Full::from(reply.body));
    *response.status_mut() = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let headers = response.headers_mut();
    headers.insert("x-toxiproxy-request-id", crate::os::machine::random_number().into());
    // After a body that never ended, no next request can be read.
    headers.extend(body.is_none().then(|| (header::CONNECTION, header::HeaderValue::from_static("close"))));
    headers.extend(
        (reply.status != 204)
            .then(|| (header::CONTENT_TYPE, header::HeaderValue::from_static(reply.content_type))),
    );
    headers.extend(
        (reply.content_type == PLAIN)
            .then(|| (header::X_CONTENT_TYPE_OPTIONS, header::HeaderValue::from_static("nosniff"))),
    );
    Ok(response)
}
