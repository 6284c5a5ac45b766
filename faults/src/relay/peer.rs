//! One end of a relayed connection.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use rustix::io::Errno;
use rustix::net::{SendFlags, send};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, Interest, ReadBuf};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, timeout_at};

use crate::sys::arrival;

/// How long a silent client is given to return from `connect()`.
const CONNECT_GRACE: Duration = Duration::from_millis(100);

pub enum Peer {
    Tcp(TcpStream),
    /// A simulated host in this process. It cannot tell a reset from a close.
    Memory(DuplexStream),
}

impl Peer {
    /// Connects to a server. Its ACKs, from the handshake's on, wait for a packet to ride on, which saves up to three
    /// of a short connection's nine. The relay ends that wait as soon as it could delay anything.
    pub async fn connect(socket: TcpSocket, server: SocketAddr) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_quickack(false)?;
        socket.connect(server).await.map(Self::Tcp)
    }

    pub(super) fn tcp(&self) -> Option<&TcpStream> {
        match self {
            Self::Tcp(stream) => Some(stream),
            Self::Memory(_) => None,
        }
    }

    pub(super) fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut buffer = ReadBuf::new(buffer);
        let polled = match self {
            Self::Tcp(stream) => Pin::new(stream).poll_read(cx, &mut buffer),
            Self::Memory(stream) => Pin::new(stream).poll_read(cx, &mut buffer),
        };
        polled.map_ok(|()| buffer.filled().len())
    }

    /// The same, and says how long the bytes had waited to be read.
    pub(super) fn poll_read_timed(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
        waited: &mut Duration,
    ) -> Poll<io::Result<usize>> {
        let Self::Tcp(stream) = self else { return self.poll_read(cx, buffer) };
        loop {
            std::task::ready!(stream.poll_read_ready(cx))?;
            let mut length = None;
            let tried = stream.try_io(Interest::READABLE, || {
                let read;
                (read, *waited) = arrival::read(stream, buffer)?;
                length = Some(read);
                // A short read has emptied the socket, and saying so spares a call that would only find that out.
                if (1..buffer.len()).contains(&read) { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
            });
            match (length, tried) {
                (Some(length), _) => return Poll::Ready(Ok(length)),
                (None, Err(error)) if error.kind() != io::ErrorKind::WouldBlock => {
                    return Poll::Ready(Err(error));
                }
                (None, _) => {}
            }
        }
    }

    pub(super) fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match self {
            Self::Tcp(stream) => Pin::new(stream).poll_write(cx, bytes),
            Self::Memory(stream) => Pin::new(stream).poll_write(cx, bytes),
        }
    }

    /// Holds the bytes back for the FIN that must follow at once, so that one packet carries both.
    pub(super) fn poll_write_last(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let flags = SendFlags::MORE | SendFlags::NOSIGNAL;
        match self.tcp().map(|stream| send(stream, bytes, flags)) {
            Some(Err(Errno::AGAIN)) | None => self.poll_write(cx, bytes),
            Some(sent) => Poll::Ready(Ok(sent?)),
        }
    }

    /// Whether the runtime has already seen a FIN, and no reset. It makes no system call.
    pub(super) fn has_half_closed(&self) -> bool {
        let seen =
            |stream: &TcpStream| stream.ready(Interest::READABLE | Interest::WRITABLE).now_or_never()?.ok();
        self.tcp().and_then(seen).is_some_and(|seen| seen.is_read_closed() && !seen.is_write_closed())
    }

    /// Sends any ACK that is waiting, and stops delaying them.
    pub(super) fn acknowledge(&self) {
        let _ = self.tcp().map(|stream| stream.set_quickack(true));
    }

    /// Sends FIN.
    pub(super) fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self {
            Self::Tcp(stream) => Pin::new(stream).poll_shutdown(cx),
            Self::Memory(stream) => Pin::new(stream).poll_shutdown(cx),
        }
    }

    /// Whether a reset has arrived that no read has reported yet.
    pub(super) fn has_failed(&self) -> bool {
        self.tcp().is_some_and(|stream| !matches!(stream.take_error(), Ok(None)))
    }

    /// Over loopback a reset can arrive before the client has seen its `connect()` succeed, which then fails in its
    /// place. A client that has sent bytes or a FIN is past that point.
    pub(super) async fn finish_connecting(&self, accepted: Instant) {
        if let Some(stream) = self.tcp() {
            let _ = timeout_at(accepted + CONNECT_GRACE, stream.peek(&mut [0])).await;
        }
    }

    pub(super) fn reset(self) {
        // It fails only on a socket that is dead already.
        let _ = self.tcp().map(TcpStream::set_zero_linger);
    }
}
