//! Listening sockets.

mod port;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};

pub use self::port::Port;
use crate::engine::{Engine, Event};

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

/// The same behind the SYN filter, from before the first SYN can arrive.
pub fn bind_guarded(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = bound(address, false)?;
    socket.attach_filter(&crate::sys::filter::ONLY_MARKED_SYNS)?;
    listening(socket)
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
