//! HTTP/1.1.

use std::hash::{DefaultHasher, Hasher};
use std::io;

use anyhow::Result;
use flakeline_faults::relay::Link;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

/// An error from `answer` drops the connection with no response.
pub async fn serve<B, F>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request<Incoming>) -> F,
) -> Result<()>
where
    B: Body<Error: Into<Box<dyn std::error::Error + Send + Sync>>> + 'static,
    F: Future<Output = io::Result<Response<B>>>,
{
    // A client that has half-closed still gets its response, and only `idle` rules expire connections.
    Ok(Builder::new()
        .half_close(true)
        .header_read_timeout(None)
        .serve_connection(TokioIo::new(stream), service_fn(answer))
        .await?)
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
