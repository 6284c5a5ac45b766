//! HTTP/2. It uses h2 directly, because a GOAWAY must name a stream and hyper hides their numbers.

use std::future::poll_fn;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use hyper::Request;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

use super::wire::{Injector, Wire};
use super::{Connection, Handling};

#[derive(Default)]
struct Progress {
    /// The highest stream that the host has begun to act on.
    last_processed: u32,
    is_going_away: bool,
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
    let (request, mut body) = request.into_parts();
    let mut hasher = DefaultHasher::new();
    while let Some(data) = body.data().await.transpose()? {
        hasher.write(&data);
        body.flow_control().release_capacity(data.len())?;
    }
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
        shared.answer(&request, hasher.finish(), may_begin).await
    };
    let (response, mut content) = match answer {
        Handling::Response(response) => response.into_parts(),
        Handling::Cut => return Ok(()),
        Handling::GoAway => {
            let mut progress = progress.lock();
            if !std::mem::replace(&mut progress.is_going_away, true) {
                // h2's own GOAWAY names the last stream received, so it would leave none in flight.
                injector.inject(
                    [&[0, 0, 8, 7, 0, 0, 0, 0, 0][..], &progress.last_processed.to_be_bytes(), &[0; 4]]
                        .concat(),
                );
            }
            sender.send_reset(Reason::REFUSED_STREAM);
            return Ok(());
        }
    };
    let mut stream = sender.send_response(
        hyper::Response::from_parts(response, ()),
        content.is_spent() && content.length == 0,
    )?;
    if content.is_spent() && content.length > 0 {
        stream.send_data(Bytes::new(), true)?;
    }
    while !content.is_spent() {
        stream.reserve_capacity(content.length.min(1 << 16) as usize);
        while stream.capacity() == 0 {
            poll_fn(|cx| stream.poll_capacity(cx)).await.context("the stream was reset")??;
        }
        stream.send_data(content.take(stream.capacity()), content.is_spent())?;
    }
    Ok(())
}
