//! Lets the runtime wait on sockets of kinds that it has no type for.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;

use socket2::Socket;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub fn watch(socket: Arc<Socket>) -> io::Result<AsyncFd<Arc<Socket>>> {
    // SAFETY: the `Arc` keeps the descriptor open for as long as it is registered, and nothing in this crate
    // swaps the value inside an `AsyncFd`.
    Ok(unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?)
}
