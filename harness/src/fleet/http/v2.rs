//! HTTP/2. It uses h2 directly, because a GOAWAY must name a stream and hyper hides their numbers.

use std::future::poll_fn;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use flakeline_faults::relay::Link;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use hyper::{Request, Response};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

use super::content::Content;
use super::grpc::{LARGEST_MESSAGE, Trailers};
use super::wire::{Injector, Wire};
use super::{Connection, Handling, Received};

#[derive(Default)]
struct Progress {
    /// The highest stream that the host has begun to act on.
    last_processed: u32,
    is_going_away: bool,
}

impl Progress {
    fn go_away(&mut self, injector: &Injector) {
        if !std::mem::replace(&mut self.is_going_away, true) {
            // h2's own GOAWAY names the last stream received, so it would leave none in flight.
            injector.inject(
                [&[0, 0, 8, 7, 0, 0, 0, 0, 0][..], &self.last_processed.to_be_bytes(), &[0; 4]].concat(),
            );
        }
    }
}

pub(super) async fn serve(
    shared: &Arc<Connection>,
    mut wire: Wire<'_, impl AsyncRead + AsyncWrite + Unpin>,
) -> Result<()> {
    let injector = wire.follow_frames();
    let progress = Arc::new(Mutex::new(Progress::default()));
    let mut connection = h2::server::Builder::new().max_concurrent_streams(1000).handshake(wire).await?;
    while let Some(stream) = connection.accept().await {
        let (request, sender) = stream?;
        // As nginx does, it names the last request that it allows, and says GOAWAY before it answers that one.
        if !progress.lock().is_going_away && shared.count_request() {
            let mut progress = progress.lock();
            progress.last_processed = sender.stream_id().as_u32();
            progress.go_away(&injector);
        }
        tokio::spawn(serve_stream(
            Arc::clone(shared),
            request,
            sender,
            Arc::clone(&progress),
            injector.clone(),
        ));
    }
    Ok(())
}

async fn serve_stream(
    shared: Arc<Connection>,
    request: Request<RecvStream>,
    mut sender: SendResponse<Bytes>,
    progress: Arc<Mutex<Progress>>,
    injector: Injector,
) -> Result<()> {
    let (request, body) = request.into_parts();
    let link = super::intent::with_head(&shared.link, &request);
    let body = receive(body, &link, shared.host.settings.is_grpc).await?;
    let id = sender.stream_id().as_u32();
    let may_begin = || {
        let mut progress = progress.lock();
        if !progress.is_going_away {
            progress.last_processed = progress.last_processed.max(id);
        }
        id <= progress.last_processed
    };
    let is_too_late = { progress.lock().is_going_away };
    let answer = if is_too_late && !may_begin() {
        Handling::GoAway
    } else {
        shared.answer(&link, &request, body, may_begin).await
    };
    match answer {
        Handling::Cut => {}
        Handling::GoAway => {
            progress.lock().go_away(&injector);
            sender.send_reset(Reason::REFUSED_STREAM);
        }
        Handling::Reset(code, None) => sender.send_reset(code.into()),
        Handling::Reset(code, Some(response)) => {
            let mut stream = send(sender, response, false).await?;
            // A reset discards what is queued, so the connection first gets a turn to send that.
            tokio::task::yield_now().await;
            stream.send_reset(code.into());
        }
        Handling::Response(mut response) => match response.extensions_mut().remove() {
            Some(Trailers(trailers)) => send(sender, response, false).await?.send_trailers(trailers)?,
            None => drop(send(sender, response, true).await?),
        },
    }
    Ok(())
}

async fn receive(mut body: RecvStream, link: &Link, is_message: bool) -> Result<Received> {
    let (mut hasher, mut message) = (DefaultHasher::new(), Vec::new());
    while let Some(data) = body.data().await.transpose()? {
        hasher.write(&data);
        link.read(&data);
        if is_message && message.len() <= LARGEST_MESSAGE {
            message.extend_from_slice(&data);
        }
        body.flow_control().release_capacity(data.len())?;
    }
    Ok(Received { digest: hasher.finish(), message: message.into() })
}

/// The stream stays open unless the response `is_all`.
async fn send(
    mut sender: SendResponse<Bytes>,
    response: Response<Content>,
    is_all: bool,
) -> Result<SendStream<Bytes>> {
    let (head, mut content) = response.into_parts();
    let mut stream = sender.send_response(Response::from_parts(head, ()), is_all && content.length == 0)?;
    if is_all && content.is_spent() && content.length > 0 {
        stream.send_data(Bytes::new(), true)?;
    }
    while !content.is_spent() {
        stream.reserve_capacity(content.length.min(1 << 16) as usize);
        while stream.capacity() == 0 {
            poll_fn(|cx| stream.poll_capacity(cx)).await.context("the stream was reset")??;
        }
        stream.send_data(content.take(stream.capacity()), is_all && content.is_spent())?;
    }
    Ok(stream)
}
