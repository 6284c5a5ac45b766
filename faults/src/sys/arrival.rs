//! When the bytes of a read reached the socket, by the kernel's own stamp.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, SystemTime};

/// The control message of `SO_TIMESTAMPNS`, which is the only one that a TCP socket gives here.
#[repr(C)]
struct Stamp {
    header: libc::cmsghdr,
    time: libc::timespec,
}

/// Has the kernel stamp what arrives from now on.
pub fn stamp(socket: &impl AsFd) -> io::Result<()> {
    let (fd, on) = (socket.as_fd().as_raw_fd(), 1 as libc::c_int);
    // SAFETY: the kernel reads that many bytes from `on`, which outlives the call.
    let status = unsafe {
        libc::setsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_TIMESTAMPNS,
            (&raw const on).cast(),
            size_of_val(&on) as _,
        )
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Reads, and gives the length and how long the last of the bytes had waited. That is no time if they have no stamp.
pub fn read(socket: &impl AsFd, buffer: &mut [u8]) -> io::Result<(usize, Duration)> {
    // SAFETY: both are plain C structures, of which all zeros is a value.
    let (mut message, mut stamp): (libc::msghdr, Stamp) = unsafe { std::mem::zeroed() };
    let mut part = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
    (message.msg_control, message.msg_controllen) = ((&raw mut stamp).cast(), size_of::<Stamp>() as _);
    // SAFETY: the kernel writes within the lengths given to `buffer` and `stamp`, which outlive the call.
    let length = unsafe { libc::recvmsg(socket.as_fd().as_raw_fd(), &raw mut message, 0) };
    let length = usize::try_from(length).map_err(|_| io::Error::last_os_error())?;
    let arrived = SystemTime::UNIX_EPOCH + Duration::new(stamp.time.tv_sec as u64, stamp.time.tv_nsec as u32);
    let waited = (stamp.header.cmsg_type == libc::SCM_TIMESTAMPNS).then(|| arrived.elapsed().ok());
    Ok((length, waited.flatten().unwrap_or_default()))
}
