//! The threads that relay connections. Each has a runtime of its own, and a connection stays on one for life, so its
//! bytes never cross a core.

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::runtime::Handle;

/// The first is the one that accepts. With none, every connection stays where it was accepted.
#[derive(Clone, Default)]
pub struct Threads(Arc<[Arc<Handle>]>);

/// A connection's place on a thread. The thread counts as busier for as long as this lives.
pub struct Seat(Arc<Handle>);

impl Threads {
    pub fn new(runtimes: impl IntoIterator<Item = Handle>) -> Self {
        Self(runtimes.into_iter().map(Arc::new).collect())
    }

    pub fn runtimes(&self) -> impl Iterator<Item = &Handle> {
        self.0.iter().map(|runtime| &**runtime)
    }

    /// Moves a connection to the thread that has the fewest.
    pub fn spread(&self, stream: TcpStream) -> io::Result<(Seat, TcpStream)> {
        self.seat((0..self.0.len()).min_by_key(|&nth| Arc::strong_count(&self.0[nth])).unwrap_or(0), stream)
    }

    /// Moves it to the thread of all the connections with that key, which then keep their order among themselves.
    pub fn gather(&self, key: usize, stream: TcpStream) -> io::Result<(Seat, TcpStream)> {
        self.seat(key.checked_rem(self.0.len()).unwrap_or(0), stream)
    }

    fn seat(&self, nth: usize, stream: TcpStream) -> io::Result<(Seat, TcpStream)> {
        let seat = Seat(self.0.get(nth).map_or_else(|| Handle::current().into(), Arc::clone));
        if nth == 0 {
            return Ok((seat, stream));
        }
        let stream = {
            let _there = seat.0.enter();
            TcpStream::from_std(stream.into_std()?)?
        };
        Ok((seat, stream))
    }
}

impl Seat {
    pub fn runtime(&self) -> &Handle {
        &self.0
    }
}
