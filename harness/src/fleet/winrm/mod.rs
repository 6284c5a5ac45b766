//! The `winrm` host: WS-Management over HTTP or HTTPS.

mod commands;
mod context;
mod login;
pub mod psrp;
mod request;
mod sealing;
mod shells;
pub mod soap;

use std::io;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use flakeline_faults::kinds::Protocol;
use flakeline_faults::relay::Link;
use flakeline_scenarios::plan::hosts::Winrm;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{Method, Request, Response, StatusCode};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream};

pub(super) use self::login::lacks;
use self::login::{Login, Outcome};
use self::shells::{Shells, Visit};
use self::soap::{Envelope, Fault};

use super::http::v1;
use super::service::{PerHost, Simulated};
use super::tls::{Authority, HTTP1};
use crate::record::ledger::{Ledger, digest, number_in};

/// Ansible exceeds the `MaxEnvelopeSize` that it announces, so that is not enforced.
const LARGEST_ENVELOPE: usize = 8 << 20;
/// Where DSP0226 has a service answer Identify with no login. Windows does so at `/wsman`, given a header.
const ANONYMOUS_PATH: &str = "/wsman-anon/identify";
/// The Kerberos key of every host. It guards nothing, so it need not be secret.
pub(super) const SERVICE_KEY: [u8; 32] = *b"the key of every simulated host.";
/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 22;

pub(super) struct WinrmHost {
    settings: Winrm,
    ledger: Arc<Ledger>,
    shells: PerHost<Shells>,
    /// Set if a client may speak TLS.
    tls: Option<Arc<Authority>>,
}

impl WinrmHost {
    pub fn new(settings: Winrm, ledger: Arc<Ledger>, tls: Option<Arc<Authority>>) -> Self {
        Self { settings, ledger, shells: PerHost::default(), tls }
    }

    async fn converse(
        &self,
        link: &Link,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        is_tls: bool,
    ) -> Result<()> {
        let shells = &self.shells.of(link.host());
        let login = &Login::new(&self.settings, &self.ledger, link.host(), is_tls);
        v1::serve(stream, |request| async move {
            receive(self, shells, link, login, request).await.map(|response| response.map(Full::new))
        })
        .await
    }
}

impl Simulated for WinrmHost {
    async fn serve(self: Arc<Self>, link: Link, stream: DuplexStream) -> Result<()> {
        let Some(authority) = &self.tls else { return self.converse(&link, stream, false).await };
        // Boxed, so that plain connections do not carry the state of TLS.
        Box::pin(async {
            let mut stream = BufReader::new(stream);
            if !self.settings.is_tls && stream.fill_buf().await?.first() != Some(&TLS_HANDSHAKE) {
                return self.converse(&link, stream, false).await;
            }
            let mut stream = authority.accept(&link, stream, HTTP1).await?;
            self.converse(&link, &mut stream, true).await?;
            Ok(stream.shutdown().await?)
        })
        .await
    }
}

fn bare(status: StatusCode) -> Response<Bytes> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

fn enveloped(request: &Envelope, body: Result<String, Fault>) -> Response<Bytes> {
    let mut response = bare(if body.is_ok() { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR });
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/soap+xml;charset=UTF-8"));
    response.map(|_| soap::reply(request, body).into())
}

async fn receive(
    host: &WinrmHost,
    shells: &Shells,
    link: &Link,
    login: &Login<'_>,
    request: Request<Incoming>,
) -> io::Result<Response<Bytes>> {
    let (head, body) = request.into_parts();
    let Some(body) = crate::body::at_most(LARGEST_ENVELOPE, body).await.map_err(io::Error::other)? else {
        return Ok(bare(StatusCode::PAYLOAD_TOO_LARGE));
    };
    let is_at = |path: &str| head.uri.path().eq_ignore_ascii_case(path);
    if head.method != Method::POST || !(is_at("/wsman") || is_at(ANONYMOUS_PATH)) {
        return Ok(bare(if head.method == Method::POST {
            StatusCode::NOT_FOUND
        } else {
            StatusCode::METHOD_NOT_ALLOWED
        }));
    }
    let is_anonymous = is_at(ANONYMOUS_PATH)
        || head
            .headers
            .get("wsmanidentify")
            .is_some_and(|how| how.as_bytes().eq_ignore_ascii_case(b"unauthenticated"));
    if is_anonymous && Envelope::parse(&body).is_ok_and(|envelope| envelope.is_identify()) {
        return answer(host, shells, link, body, false).await;
    }
    match login.admit(&head.headers, body) {
        Outcome::Answered(response) => Ok(response),
        Outcome::Admitted(message, pass) => {
            login.finish(pass, answer(host, shells, link, message, true).await?)
        }
    }
}

/// Only what gets this far is a request to the rules, so a seed draws the same faults under every login method.
async fn answer(
    WinrmHost { settings: winrm, ledger, .. }: &WinrmHost,
    shells: &Shells,
    link: &Link,
    body: Vec<u8>,
    needs_login: bool,
) -> io::Result<Response<Bytes>> {
    let envelope = match Envelope::parse(&body) {
        Ok(envelope) => envelope,
        Err(fault) => return Ok(enveloped(&Envelope::default(), Err(fault))),
    };
    let link = &link.for_request();
    link.read(&body);
    drop(body);

    // Every command takes the same few actions, so those alone tell whether a retry has made one good.
    let (identity, number) = (digest(&envelope.action), number_in(&envelope.command.join(" ")));
    let exchange = ledger
        .request(link, &envelope.action, identity, number)
        .await
        .ok_or(io::ErrorKind::ConnectionAborted)?;
    let visit = Visit { ledger, shells, winrm, link, exchange: &exchange, envelope: &envelope };
    let response = match exchange.protocol_fault(|fault| match fault {
        Protocol::Status { .. } | Protocol::WsmanFault { .. } => true,
        Protocol::GoAway
        | Protocol::StreamReset { .. }
        | Protocol::Certificate(_)
        | Protocol::ShortBody
        | Protocol::NoCloseNotify
        | Protocol::Endless
        | Protocol::Error { .. } => false,
    }) {
        Some(Protocol::Status { code, retry_after }) => {
            let mut response = bare(StatusCode::from_u16(code).unwrap_or(StatusCode::SERVICE_UNAVAILABLE));
            response.headers_mut().extend(retry_after.map(|wait| (RETRY_AFTER, wait.as_secs().into())));
            response
        }
        Some(Protocol::WsmanFault { code, message, after_acting }) => {
            if after_acting {
                let _ = visit.act().await;
            }
            enveloped(&envelope, Err(Fault::new(code, message)))
        }
        _ if envelope.is_identify() => enveloped(&envelope, Ok(soap::identified(needs_login))),
        _ => enveloped(&envelope, visit.act().await),
    };
    exchange.respond();
    Ok(response)
}
