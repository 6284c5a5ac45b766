//! TCP socket options that no safe wrapper offers.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};

const TCP_CLOSE: u8 = 7;

/// The fields of `struct tcp_info` that the relay reads.
pub struct Info {
    /// The connection was reset or timed out.
    pub is_dead: bool,
    /// Segments received, keepalive probes included.
    pub segments_in: u32,
    /// Everything that was written has been acknowledged.
    pub is_flushed: bool,
}

pub fn info(socket: &impl AsFd) -> io::Result<Info> {
    let mut raw = [0u8; 148];
    let mut length = raw.len() as libc::socklen_t;
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the kernel writes at most `length` bytes to `raw`, and both outlive the call.
    let status =
        unsafe { libc::getsockopt(fd, libc::SOL_TCP, libc::TCP_INFO, raw.as_mut_ptr().cast(), &mut length) };
    if status != 0 {
        return Err(io::Error::last_os_error());
    }
    // The offsets are part of the kernel's ABI: tcpi_unacked, tcpi_segs_in and tcpi_notsent_bytes.
    let word = |at: usize| u32::from_ne_bytes([raw[at], raw[at + 1], raw[at + 2], raw[at + 3]]);
    Ok(Info {
        is_dead: raw[0] == TCP_CLOSE,
        segments_in: word(140),
        is_flushed: word(24) == 0 && word(144) == 0,
    })
}

/// Makes closing the socket send nothing at all. Needs `CAP_NET_ADMIN` in its network namespace.
pub fn close_silently(socket: &impl AsFd) -> io::Result<()> {
    let on: libc::c_int = 1;
    let (fd, length) = (socket.as_fd().as_raw_fd(), size_of_val(&on) as libc::socklen_t);
    // SAFETY: the kernel reads `length` bytes from `on`, which outlives the call.
    let status =
        unsafe { libc::setsockopt(fd, libc::SOL_TCP, libc::TCP_REPAIR, (&raw const on).cast(), length) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
