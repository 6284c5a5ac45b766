//! The stream under an HTTP server. It gives back the bytes that were read ahead, tells when the server waits for a
//! request, leaves closing to its owner, and can slip a frame of our own in between those of HTTP/2.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

const FRAME_HEADER: usize = 9;

pub(super) struct Wire<'a, S> {
    stream: &'a mut S,
    ahead: Bytes,
    /// Since it was last cleared, a read has had to wait, and no write has come after it.
    is_listening: Arc<AtomicBool>,
    frames: Option<Frames>,
}

/// What is injected goes out just before the server's next frame.
#[derive(Clone, Default)]
pub(super) struct Injector(Arc<Mutex<Vec<u8>>>);

impl Injector {
    pub fn inject(&self, frame: Vec<u8>) {
        self.0.lock().extend(frame);
    }
}

#[derive(Default)]
struct Frames {
    injector: Injector,
    header: Vec<u8>,
    payload_left: usize,
}

impl Frames {
    fn is_between(&self) -> bool {
        self.header.is_empty() && self.payload_left == 0
    }

    fn pass(&mut self, mut written: &[u8]) {
        while let Some((&byte, rest)) = written.split_first() {
            if self.payload_left > 0 {
                let skipped = self.payload_left.min(written.len());
                self.payload_left -= skipped;
                written = &written[skipped..];
                continue;
            }
            self.header.push(byte);
            written = rest;
            if self.header.len() == FRAME_HEADER {
                self.payload_left =
                    self.header.drain(..).take(3).fold(0, |length, byte| length << 8 | usize::from(byte));
            }
        }
    }
}

impl<'a, S> Wire<'a, S> {
    pub fn new(stream: &'a mut S, ahead: &[u8]) -> Self {
        Self { stream, ahead: Bytes::copy_from_slice(ahead), is_listening: Arc::default(), frames: None }
    }

    pub fn listening(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.is_listening)
    }

    /// Waits for a byte more than the `unread` ones. False at the end of the stream.
    pub async fn wait(&mut self, unread: Bytes) -> io::Result<bool>
    where
        S: AsyncRead + Unpin,
    {
        // A copy, since even an empty slice keeps its whole buffer.
        let (mut ahead, mut next) = (Vec::from(&*unread), [0]);
        drop(unread);
        let has_more = self.stream.read(&mut next).await? > 0;
        ahead.extend(next);
        self.ahead = ahead.into();
        Ok(has_more)
    }

    pub fn follow_frames(&mut self) -> Injector {
        self.frames.get_or_insert_default().injector.clone()
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Wire<'_, S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let given = self.ahead.len().min(buffer.remaining());
        buffer.put_slice(&self.ahead.split_to(given));
        let read = if self.ahead.is_empty() {
            Pin::new(&mut *self.stream).poll_read(cx, buffer)
        } else {
            Poll::Pending
        };
        let read = if given > 0 && read.is_pending() { Poll::Ready(Ok(())) } else { read };
        self.is_listening.store(read.is_pending(), Relaxed);
        read
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Wire<'_, S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.is_listening.store(false, Relaxed);
        let Self { stream, frames, .. } = &mut *self;
        if let Some(frames) = frames.as_ref().filter(|frames| frames.is_between()) {
            let mut injected = frames.injector.0.lock();
            while !injected.is_empty() {
                let written = ready!(Pin::new(&mut **stream).poll_write(cx, &injected))?;
                injected.drain(..written);
            }
        }
        let written = ready!(Pin::new(&mut **stream).poll_write(cx, bytes))?;
        frames.iter_mut().for_each(|frames| frames.pass(&bytes[..written]));
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut *self.stream).poll_flush(cx);
        self.is_listening.fetch_and(flushed.is_ready(), Relaxed);
        flushed
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
