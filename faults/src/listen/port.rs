//! A listener that a rule can close and open again.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use socket2::Socket;
use tokio::net::TcpStream;
use tokio::sync::Notify;

use super::{BACKLOG, bound, recover};
use crate::engine::{Door, Engine};
use crate::sys::ready;

/// A port that stays ours whether or not it listens. It starts shut, so that connecting is refused.
#[derive(Clone)]
pub struct Port {
    socket: Arc<Socket>,
    reopened: Arc<Notify>,
    address: SocketAddr,
}

impl Port {
    pub fn reserve() -> io::Result<Self> {
        Self::bind((Ipv4Addr::LOCALHOST, 0).into())
    }

    /// `[::]` takes IPv4 too.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        // Linux takes back a port that it chose when its socket stops listening, but not one asked for by number.
        let chooser = bound(address, true)?;
        let address = chooser.local_addr()?.as_socket().unwrap_or(address);
        Ok(Self { socket: Arc::new(bound(address, true)?), reopened: Arc::default(), address })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }

    /// Stops listening while `take` tries for the port, and goes on as before if that fails.
    pub fn give_way<T>(&self, take: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if !self.socket.is_listener()? {
            return take();
        }
        self.set_open(false)?;
        take().or_else(|error| self.set_open(true).and(Err(error)))
    }

    /// Hands each connection to `serve`, for ever.
    pub async fn serve(self, engine: Arc<Engine>, mut serve: impl FnMut(TcpStream)) {
        loop {
            match self.serve_until_shut(&mut serve).await {
                Ok(()) => self.reopened.notified().await,
                Err(error) => recover(error, &engine).await,
            }
        }
    }

    async fn serve_until_shut(&self, serve: &mut impl FnMut(TcpStream)) -> io::Result<()> {
        // Registered anew after each closure, because the runtime remembers a hang-up for good.
        let socket = ready::watch(Arc::clone(&self.socket))?;
        loop {
            let mut guard = socket.readable().await?;
            let was_shut = guard.ready().is_read_closed();
            match self.socket.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) {
                Ok((stream, _)) => serve(TcpStream::from_std(stream.into())?),
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && was_shut => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => guard.clear_ready(),
                Err(error) => return Err(error),
            }
        }
    }
}

impl Door for Port {
    fn set_open(&self, open: bool) -> io::Result<()> {
        if !open {
            return self.socket.shutdown(std::net::Shutdown::Read);
        }
        self.socket.listen(BACKLOG)?;
        self.reopened.notify_one();
        Ok(())
    }
}
