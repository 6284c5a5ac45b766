//! Passes one connection between a client and a real server, and announces its requests and responses.
//!
//! One loop for each direction runs at once, so uploads, streams and pipelined requests flow as they would directly.

use std::future::pending;
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use flakeline_faults::kinds::Protocol;
use flakeline_faults::relay::{Delivery, Exchange, Link};
use hyper::StatusCode;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::message::{self, Body, Parsed, RequestHead};
use crate::fleet::http::intent::{Intent, with_target};
use crate::record::ledger::Ledger;

const READ_SIZE: usize = 16 << 10;
/// A request is announced once its body is known too, unless that is larger than this or pauses for longer.
const MOST_GATHERED: usize = 1 << 20;
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// A client that ends its side sooner than this after its request has half-closed, and still waits for the answer.
const LEAST_PATIENCE: Duration = Duration::from_millis(20);
const MOST_PIPELINED: usize = 64;

pub(super) struct Conversation<'a> {
    link: &'a Link,
    ledger: &'a Ledger,
    endpoint: &'a str,
    /// False for good once the connection has switched to another protocol.
    is_http: AtomicBool,
}

/// A request that awaits its response.
struct Passage<'a> {
    ledger: &'a Ledger,
    head: RequestHead,
    exchange: Exchange,
    /// What a `status` fault answers in the server's place.
    canned: Option<String>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    body: DefaultHasher,
    /// The server has been sent all of it.
    is_whole: bool,
    /// The ledger has been told all that it will be.
    is_settled: bool,
}

impl Passage<'_> {
    fn settle(&self, was_executed: bool) {
        let mut progress = self.progress.lock();
        if !std::mem::replace(&mut progress.is_settled, true) && was_executed {
            intent(&self.head, &progress.body).execute(self.ledger, &self.exchange);
        }
    }

    /// For when the client will not see the response. A server goes on with a request that it has been given.
    fn abandon(&self) {
        if self.progress.lock().is_whole {
            self.settle(true);
        }
    }
}

impl Drop for Passage<'_> {
    fn drop(&mut self) {
        self.abandon();
    }
}

fn intent<'a>(head: &'a RequestHead, body: &DefaultHasher) -> Intent<'a> {
    Intent {
        method: &head.method,
        path: &head.path,
        query: head.query.as_deref(),
        body_digest: body.finish(),
        key: head.key,
    }
}

/// One direction, with what has been read and not passed on.
struct Stream<R, W> {
    from: R,
    to: W,
    unsent: BytesMut,
    /// How the sender ended it.
    end: Option<io::Result<()>>,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Stream<R, W> {
    fn new(from: R, to: W) -> Self {
        Self { from, to, unsent: BytesMut::new(), end: None }
    }

    /// Says whether more came. Safe to cancel.
    async fn read(&mut self) -> bool {
        if self.end.is_none() {
            self.unsent.reserve(READ_SIZE);
            match self.from.read_buf(&mut self.unsent).await {
                Ok(1..) => {}
                end => self.end = Some(end.map(drop)),
            }
        }
        self.end.is_none()
    }

    async fn has_bytes(&mut self) -> bool {
        !self.unsent.is_empty() || self.read().await
    }

    /// `Partial` means that the stream has ended.
    async fn head<T>(&mut self, parse: impl Fn(&[u8]) -> Parsed<T>) -> Parsed<T> {
        loop {
            match parse(&self.unsent) {
                Parsed::Partial if self.read().await => {}
                parsed => return parsed,
            }
        }
    }

    async fn send(&mut self, length: usize) -> io::Result<()> {
        self.to.write_all(&self.unsent[..length]).await?;
        self.unsent.advance(length);
        self.to.flush().await
    }

    async fn send_all(&mut self) -> io::Result<()> {
        self.send(self.unsent.len()).await
    }
}

impl<'a> Conversation<'a> {
    pub fn new(link: &'a Link, ledger: &'a Ledger, endpoint: &'a str, is_http: bool) -> Self {
        Self { link, ledger, endpoint, is_http: is_http.into() }
    }

    pub async fn pass(&self, client: impl AsyncRead + AsyncWrite, server: &mut TcpStream) -> io::Result<()> {
        let ((from_client, to_client), (from_server, to_server)) = (tokio::io::split(client), server.split());
        let (asked, awaited) = mpsc::channel(MOST_PIPELINED);
        let upstream = async {
            let mut stream = Stream::new(from_client, to_server);
            match self.requests(&mut stream, asked).await {
                // The server may have answered before it stopped reading. A read will not report the reset again.
                Err(_) => self.link.end_with_reset(),
                Ok(()) if self.link.was_reset() => return Err(io::ErrorKind::ConnectionReset.into()),
                Ok(()) => drop(stream.to.shutdown().await),
            }
            Ok(())
        };
        let downstream = async {
            let mut stream = Stream::new(from_server, to_client);
            self.responses(&mut stream, awaited).await?;
            if let Some(Err(error)) = stream.end {
                self.link.end_with_reset();
                return Err(error);
            }
            // Under TLS, this sends close_notify.
            if self.link.ends_with_reset() { Ok(()) } else { stream.to.shutdown().await }
        };
        tokio::try_join!(upstream, downstream).map(drop)
    }

    /// Fails only if the server takes no more.
    async fn requests(
        &self,
        stream: &mut Stream<impl AsyncRead + Unpin, impl AsyncWrite + Unpin>,
        asked: mpsc::Sender<Arc<Passage<'a>>>,
    ) -> io::Result<()> {
        let (mut latest, mut sent_at) = (std::sync::Weak::new(), Instant::now());
        while stream.has_bytes().await {
            if !self.is_http.load(Relaxed) || self.link.is_opaque() {
                if !self.link.client_sends(&stream.unsent).await {
                    return Ok(());
                }
                stream.send_all().await?;
                continue;
            }
            let (head, length) = match stream.head(message::request).await {
                Parsed::Whole(head, length) => (head, length),
                Parsed::Partial => return stream.send_all().await,
                Parsed::NotHttp if self.link.turn_opaque() => continue,
                Parsed::NotHttp => {
                    self.is_http.store(false, Relaxed);
                    self.ledger.notice(&format!(
                        "{} was sent something other than HTTP/1, so the ledger and faults by request did not see it. If that was TLS, add `tls = true`.",
                        self.endpoint
                    ));
                    continue;
                }
            };
            let (mut body, mut hasher, mut gathered) = (head.body, DefaultHasher::new(), length);
            let link = with_target(self.link, &head.path, head.query.as_deref());
            link.read(&stream.unsent[..length]);
            loop {
                gathered += body.advance(&stream.unsent[gathered..], |content| {
                    hasher.write(content);
                    link.read(content);
                });
                if body.has_ended() || head.expects_continue || gathered > MOST_GATHERED {
                    break;
                }
                match timeout(LONGEST_PAUSE, stream.read()).await {
                    Ok(true) => {}
                    Ok(false) => return stream.send_all().await,
                    Err(_) => break,
                }
            }
            // It crossed the server's close, and so never arrives.
            let Ok(place) = asked.reserve().await else { return Err(io::ErrorKind::BrokenPipe.into()) };
            // However much of an unfinished body has come, the same request must look the same.
            let known = if body.has_ended() { hasher.clone() } else { DefaultHasher::new() };
            let announced = intent(&head, &known).announce(self.ledger, &link, self.endpoint, None).await;
            let Some(exchange) = announced else { return Ok(()) };
            let canned = exchange.protocol_fault(|fault| matches!(fault, Protocol::Status { .. }));
            let canned = canned.and_then(|fault| canned_response(&fault, &head));
            let is_for_server = canned.is_none();
            let progress = Mutex::new(Progress { body: hasher, ..Progress::default() });
            let passage = Arc::new(Passage { ledger: self.ledger, head, exchange, canned, progress });
            place.send(Arc::clone(&passage));
            loop {
                match is_for_server {
                    true => stream.send(gathered).await?,
                    false => stream.unsent.advance(gathered),
                }
                if body.has_ended() || !stream.read().await {
                    break;
                }
                gathered = body.advance(&stream.unsent, |content| {
                    passage.progress.lock().body.write(content);
                    link.read(content);
                });
            }
            passage.progress.lock().is_whole = is_for_server && body.has_ended() && !asked.is_closed();
            (latest, sent_at) = (Arc::downgrade(&passage), Instant::now());
            if !body.has_ended() {
                return Ok(());
            }
        }
        // The server's answer to a client that has given up may come after the run has ended.
        let is_lost = |passage: &Arc<Passage<'_>>| {
            sent_at.elapsed() >= LEAST_PATIENCE || passage.exchange.receipt().delivery() == Delivery::Lost
        };
        latest.upgrade().filter(is_lost).inspect(|passage| passage.abandon());
        Ok(())
    }

    /// Fails only if the client takes no more.
    async fn responses(
        &self,
        stream: &mut Stream<impl AsyncRead + Unpin, impl AsyncWrite + Unpin>,
        mut awaited: mpsc::Receiver<Arc<Passage<'a>>>,
    ) -> io::Result<()> {
        loop {
            let next = async {
                match awaited.recv().await {
                    Some(passage) => passage,
                    None => pending().await,
                }
            };
            let goes_on = tokio::select! {
                biased;
                passage = next => self.respond(stream, &passage).await?,
                // What no request asked for: another protocol, or a 408 before the close.
                has_bytes = stream.has_bytes() => {
                    if has_bytes {
                        self.link.server_sends();
                    }
                    stream.send_all().await?;
                    has_bytes
                }
            };
            if !goes_on {
                awaited.close();
                std::iter::from_fn(|| awaited.try_recv().ok()).for_each(|passage| passage.settle(false));
                return Ok(());
            }
        }
    }

    /// Says whether the connection goes on.
    async fn respond(
        &self,
        stream: &mut Stream<impl AsyncRead + Unpin, impl AsyncWrite + Unpin>,
        passage: &Passage<'_>,
    ) -> io::Result<bool> {
        let Passage { head: request, exchange, canned, .. } = passage;
        if let Some(response) = canned {
            exchange.begin_response();
            stream.to.write_all(response.as_bytes()).await?;
            return stream.to.flush().await.map(|()| !request.is_last);
        }
        let (head, mut length) = loop {
            match stream.head(|bytes| message::response(bytes, &request.method)).await {
                Parsed::Whole(head, length) if head.status < 200 && !head.switches => {
                    stream.send(length).await?
                }
                Parsed::Whole(head, length) => break (head, length),
                Parsed::Partial => {
                    // With no word from the server, this may be an idle close that crossed the request.
                    passage.settle(!stream.unsent.is_empty());
                    return stream.send_all().await.map(|()| false);
                }
                // What HTTP/0.9 makes of it.
                Parsed::NotHttp => {
                    break (
                        message::ResponseHead { status: 200, switches: false, body: Body::UntilClose },
                        0,
                    );
                }
            }
        };
        passage.settle(head.status < 400);
        self.is_http.fetch_and(!head.switches, Relaxed);
        if head.switches {
            self.link.turn_opaque();
        }
        let mut body = head.body;
        let has_known_end = !body.has_ended() && body != Body::UntilClose;
        let is_short =
            exchange.protocol_fault(|fault| has_known_end && *fault == Protocol::ShortBody).is_some();
        if is_short {
            body = if let Body::Bytes(promised) = body { Body::Bytes(promised / 2) } else { Body::Bytes(0) };
        }
        exchange.begin_response();
        loop {
            length += body.advance(&stream.unsent[length..], |_| {});
            if body.has_ended() || body == Body::UntilClose {
                exchange.finish_response();
            }
            stream.send(length).await?;
            length = 0;
            if body.has_ended() {
                return Ok(!is_short);
            }
            if !stream.read().await {
                return stream.send_all().await.map(|()| false);
            }
        }
    }
}

fn canned_response(fault: &Protocol, request: &RequestHead) -> Option<String> {
    let &Protocol::Status { code, retry_after } = fault else { return None };
    let reason =
        StatusCode::from_u16(code).ok().and_then(|status| status.canonical_reason()).unwrap_or_default();
    // A client that is not told to go on may or may not send its body, and the next request could not be found.
    let interim = if request.expects_continue { "HTTP/1.1 100 Continue\r\n\r\n" } else { "" };
    let wait = retry_after.map(|wait| format!("retry-after: {}\r\n", wait.as_secs())).unwrap_or_default();
    let close = if request.is_last { "connection: close\r\n" } else { "" };
    Some(format!("{interim}HTTP/1.1 {code} {reason}\r\ncontent-length: 0\r\n{wait}{close}\r\n"))
}
