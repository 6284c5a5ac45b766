//! Notices when the kernel drops packets because a socket's buffer is full. Without root it cannot be made larger
//! than `net.core.rmem_max`.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};

/// A full buffer holds far more packets than this, so looking this often misses no overflow.
const READS_PER_LOOK: u32 = 32;

#[derive(Default)]
pub struct Overflows {
    reads: u32,
    drops: u32,
}

impl Overflows {
    /// Call it after each read. Says whether more packets have been dropped.
    pub fn have_grown(&mut self, socket: &impl AsFd) -> bool {
        self.reads = (self.reads + 1) % READS_PER_LOOK;
        self.reads == 0
            && drops(socket).is_some_and(|drops| std::mem::replace(&mut self.drops, drops) != drops)
    }
}

/// All that the socket has dropped, for any reason.
pub fn drops(socket: &impl AsFd) -> Option<u32> {
    let mut figures = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let (fd, mut length) = (socket.as_fd().as_raw_fd(), size_of_val(&figures) as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes to `figures`, and both outlive the call.
    let status = unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_MEMINFO, figures.as_mut_ptr().cast(), &mut length)
    };
    figures.last().copied().filter(|_| status == 0)
}
