//! HTTP/1.1.

use std::future::poll_fn;
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;

use anyhow::Result;
use flakeline_faults::relay::Link;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use super::content::Content;
use super::wire::Wire;

/// A client that has half-closed still gets its response, and only `idle` rules expire connections.
fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.half_close(true).header_read_timeout(None);
    builder
}

/// An error from `answer` drops the connection with no response.
pub async fn serve<B, F>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request<Incoming>) -> F,
) -> Result<()>
where
    B: Body<Error: Into<Box<dyn std::error::Error + Send + Sync>>> + 'static,
    F: Future<Output = io::Result<Response<B>>>,
{
    Ok(builder().serve_connection(TokioIo::new(stream), service_fn(answer)).await?)
}

/// The same for an `answer` that reads each request whole. Between requests it gives up hyper's 16 KiB of buffers, since a
/// fleet may have very many kept connections.
pub(super) async fn serve_lightly<F>(
    mut wire: Wire<'_, impl AsyncRead + AsyncWrite + Unpin>,
    answer: impl Fn(Request<Incoming>) -> F,
) -> Result<()>
where
    F: Future<Output = io::Result<Response<Content>>>,
{
    let (is_listening, answering) = (wire.listening(), AtomicUsize::new(0));
    let answer = |request| {
        answering.fetch_add(1, Relaxed);
        answer(request).inspect(|_| _ = answering.fetch_sub(1, Relaxed))
    };
    loop {
        let mut connection = Box::new(builder().serve_connection(TokioIo::new(wire), service_fn(&answer)));
        let has_ended = poll_fn(|cx| {
            is_listening.store(false, Relaxed);
            match connection.poll_unpin(cx) {
                // With `half_close`, hyper reads only for a request's body, or once the last response is complete.
                Poll::Pending if is_listening.load(Relaxed) && answering.load(Relaxed) == 0 => {
                    Poll::Ready(Ok(false))
                }
                polled => polled.map_ok(|()| true),
            }
        });
        if has_ended.await? {
            return Ok(());
        }
        let (rest, unread) = {
            let parts = { connection }.into_parts();
            (parts.io, parts.read_buf)
        };
        wire = rest.into_inner();
        if !wire.wait(unread).await? {
            return Ok(());
        }
    }
}

/// Also shows the body to the request's link.
pub(super) async fn digest(mut body: Incoming, link: &Link) -> io::Result<u64> {
    let mut hasher = DefaultHasher::new();
    while let Some(frame) = body.frame().await {
        frame.map_err(io::Error::other)?.data_ref().inspect(|data| {
            hasher.write(data);
            link.read(data);
        });
    }
    Ok(hasher.finish())
}
