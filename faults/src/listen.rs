//! Listening sockets.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::engine::{Door, Engine, Event};
use crate::sys::ready;

/// The kernel lowers this to `somaxconn`.
const BACKLOG: i32 = 65_535;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

/// A `dual_stack` socket at `[::]` takes IPv4 too.
fn bound(address: SocketAddr, dual_stack: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit it, which saves a system call on each.
    socket.set_tcp_nodelay(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(!dual_stack)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

/// Reads a wildcard of either family as Go does: `[::]` for both, unless the kernel has no IPv6.
pub fn widened(address: SocketAddr) -> SocketAddr {
    let lacks_ipv6 = || {
        Socket::new(Domain::IPV6, Type::STREAM, None)
            .is_err_and(|error| error.raw_os_error() == Some(libc::EAFNOSUPPORT))
    };
    match address.ip().is_unspecified() {
        true if lacks_ipv6() => (Ipv4Addr::UNSPECIFIED, address.port()).into(),
        true => (Ipv6Addr::UNSPECIFIED, address.port()).into(),
        false => address,
    }
}

/// Listens in the address's own family.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    listening(bound(address, false)?)
}

/// Listens in both families if the address is a wildcard.
pub fn bind_widened(address: SocketAddr) -> io::Result<TcpListener> {
    listening(bound(widened(address), true)?)
}

fn listening(socket: Socket) -> io::Result<TcpListener> {
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// The next connection. Errors, such as running out of descriptors, are reported and do not end the listener.
pub async fn accept(listener: &TcpListener, engine: &Engine) -> TcpStream {
    accept_from(listener, engine).await.0
}

/// The same with the client's address, which a socket that was reset already does not tell.
pub async fn accept_from(listener: &TcpListener, engine: &Engine) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => recover(error, engine).await,
        }
    }
}

async fn recover(error: io::Error, engine: &Engine) {
    if error.kind() != io::ErrorKind::ConnectionAborted {
        engine.report(Event::Trouble { what: &format!("cannot accept a connection: {error}") });
        tokio::time::sleep(PAUSE_AFTER_ERROR).await;
    }
}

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
