//! Moves bulk data between two sockets without copying it through this process.

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, ready};

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

const SIZE: usize = 1 << 20;
const SPARES: usize = 8;

thread_local! {
    static EMPTY: RefCell<Vec<Pipe>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Pipe {
    exit: OwnedFd,
    entrance: OwnedFd,
    pub held: usize,
}

impl Pipe {
    /// Nothing if descriptors are short: copying works too.
    pub fn borrow() -> Option<Self> {
        EMPTY.with_borrow_mut(Vec::pop).or_else(|| {
            let (exit, entrance) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // Past the user's quota the pipe keeps its default size.
            let _ = fcntl_setpipe_size(&entrance, SIZE);
            Some(Self { exit, entrance, held: 0 })
        })
    }

    pub fn give_back(self) {
        EMPTY.with_borrow_mut(|spares| {
            if self.held == 0 && spares.len() < SPARES {
                spares.push(self);
            }
        });
    }

    /// The pipe must be empty, so that "would block" can only mean the socket.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>, from: &TcpStream) -> Poll<io::Result<usize>> {
        loop {
            ready!(from.poll_read_ready(cx))?;
            match from.try_io(Interest::READABLE, || {
                Ok(splice(from, None, &self.entrance, None, SIZE, SpliceFlags::NONBLOCK)?)
            }) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                moved => return Poll::Ready(moved.inspect(|&moved| self.held = moved)),
            }
        }
    }

    pub fn poll_drain(&mut self, cx: &mut Context<'_>, to: &TcpStream) -> Poll<io::Result<usize>> {
        loop {
            ready!(to.poll_write_ready(cx))?;
            match to.try_io(Interest::WRITABLE, || {
                Ok(splice(&self.exit, None, to, None, self.held, SpliceFlags::NONBLOCK)?)
            }) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                moved => return Poll::Ready(moved.inspect(|&moved| self.held -= moved)),
            }
        }
    }
}
