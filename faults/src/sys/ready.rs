//! Lets the runtime wait on descriptors of kinds that it has no type for.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub fn watch<T: AsFd + AsRawFd>(socket: Arc<T>) -> io::Result<AsyncFd<Arc<T>>> {
    // SAFETY: the `Arc` keeps the descriptor open for as long as it is registered, and nothing in this crate
    // swaps the value inside an `AsyncFd`.
    Ok(unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?)
}
