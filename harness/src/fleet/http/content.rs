//! The bodies that an HTTP host sends, which a client can check: `/bytes/N` gives N bytes, byte i being
//! i mod 251, and any other path gives "ok" and a line feed.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame};

const OK: &[u8] = b"ok\n";
/// A prime, so that a lost or repeated block of any usual size shows.
const PERIOD: usize = 251;
static PATTERN: [u8; PERIOD * 256] = {
    let (mut pattern, mut at) = ([0; PERIOD * 256], 0);
    while at < pattern.len() {
        pattern[at] = (at % PERIOD) as u8;
        at += 1;
    }
    pattern
};

pub struct Content {
    /// Repeated as often as needed.
    source: Bytes,
    /// As promised.
    pub length: u64,
    stops_at: u64,
    position: u64,
    has_paused: bool,
}

impl Content {
    fn new(source: Bytes, length: u64) -> Self {
        Self { source, length, stops_at: length, position: 0, has_paused: false }
    }

    pub(super) fn of(body: Bytes) -> Self {
        let length = body.len() as u64;
        Self::new(body, length)
    }

    pub fn for_path(path: &str) -> Self {
        match path.strip_prefix("/bytes/").and_then(|length| length.parse().ok()) {
            Some(length) => Self::new(Bytes::from_static(&PATTERN), length),
            None => Self::of(Bytes::from_static(OK)),
        }
    }

    pub fn empty() -> Self {
        Self::of(Bytes::new())
    }

    pub(super) fn kind(&self) -> &'static str {
        if self.source.as_ptr() == PATTERN.as_ptr() { "application/octet-stream" } else { "text/plain" }
    }

    pub(super) fn cut_short(&mut self) {
        self.stops_at = self.length / 2;
    }

    /// The next bytes, up to `limit`. Empty at the end.
    pub fn take(&mut self, limit: usize) -> Bytes {
        let start = self.position.checked_rem(self.source.len() as u64).unwrap_or(0) as usize;
        let length = (self.stops_at - self.position).min((self.source.len() - start).min(limit) as u64);
        self.position += length;
        self.source.slice(start..start + length as usize)
    }

    /// Whether `received` is what comes next.
    pub fn matches(&mut self, mut received: &[u8]) -> bool {
        while !received.is_empty() {
            match self.take(received.len()) {
                expected if !expected.is_empty() && received.starts_with(&expected) => {
                    received = &received[expected.len()..]
                }
                _ => return false,
            }
        }
        true
    }

    pub fn is_spent(&self) -> bool {
        self.position == self.stops_at
    }
}

impl Body for Content {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let bytes = self.take(usize::MAX);
        match bytes[..] {
            [] if self.position == self.length => Poll::Ready(None),
            [] if self.has_paused => Poll::Ready(Some(Err(io::ErrorKind::UnexpectedEof.into()))),
            // An error makes hyper drop what it has buffered, so it first gets a turn to send that.
            [] => {
                self.has_paused = true;
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            _ => Poll::Ready(Some(Ok(Frame::data(bytes)))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.position == self.length
    }
}
