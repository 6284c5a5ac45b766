//! TCP socket options that no safe wrapper offers.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use libc::c_int;
use socket2::{Domain, SockRef};

const TCP_CLOSE: u8 = 7;
const TCPI_OPT_TIMESTAMPS: u8 = 1;
const TCP_REPAIR_ON: libc::c_int = 1;
/// Leaves repair mode without the usual window probe.
const TCP_REPAIR_OFF_NO_WP: libc::c_int = -1;

/// The fields of `struct tcp_info` that the relay reads.
pub struct Info {
    /// The connection was reset or timed out.
    pub is_dead: bool,
    /// Segments received, keepalive probes included.
    pub segments_in: u32,
    /// Segments with data, retransmissions included.
    pub data_segments_in: u32,
    pub data_segments_out: u32,
    /// Each segment carries that option.
    pub has_timestamps: bool,
    /// Everything that was written has been acknowledged.
    pub is_flushed: bool,
    /// Since the last data came.
    pub data_ago: Duration,
    /// Since the last acknowledgement came. A keepalive probe is none, but its answer is.
    pub acknowledged_ago: Duration,
}

impl Info {
    pub(super) fn parse(raw: &[u8]) -> Option<Self> {
        // The offsets are part of the kernel's ABI: tcpi_unacked (24), tcpi_last_data_recv (52),
        // tcpi_last_ack_recv (56), tcpi_segs_in (140), tcpi_notsent_bytes (144), tcpi_data_segs_in (152),
        // tcpi_data_segs_out (156) and tcpi_options (5).
        let word = |at: usize| Some(u32::from_ne_bytes(*raw.get(at..)?.first_chunk()?));
        Some(Self {
            is_dead: *raw.first()? == TCP_CLOSE,
            segments_in: word(140)?,
            data_segments_in: word(152)?,
            data_segments_out: word(156)?,
            has_timestamps: raw.get(5)? & TCPI_OPT_TIMESTAMPS != 0,
            is_flushed: word(24)? == 0 && word(144)? == 0,
            data_ago: Duration::from_millis(word(52)?.into()),
            acknowledged_ago: Duration::from_millis(word(56)?.into()),
        })
    }
}

pub fn info(socket: &impl AsFd) -> io::Result<Info> {
    let mut raw = [0u8; 160];
    let mut length = raw.len() as libc::socklen_t;
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the kernel writes at most `length` bytes to `raw`, and both outlive the call.
    let status =
        unsafe { libc::getsockopt(fd, libc::SOL_TCP, libc::TCP_INFO, raw.as_mut_ptr().cast(), &mut length) };
    if status != 0 {
        return Err(io::Error::last_os_error());
    }
    Info::parse(&raw).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// Makes closing the socket go unheard.
pub fn close_silently(socket: &impl AsFd) -> io::Result<()> {
    match set_repair(socket, TCP_REPAIR_ON) {
        // That needs `CAP_NET_ADMIN`. In intercept mode, a client's socket ignores a packet with this time to live.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            SockRef::from(socket).set_ttl_v4(1)?;
            SockRef::from(socket).set_linger(Some(Duration::ZERO))
        }
        result => result,
    }
}

/// The MSS in the peer's SYN. The socket tells it only in repair mode, and otherwise gives its own current one, which
/// MTU probing lowers. Needs `CAP_NET_ADMIN`.
pub fn announced_mss(socket: &impl AsFd) -> io::Result<u32> {
    set_repair(socket, TCP_REPAIR_ON)?;
    let mss = SockRef::from(socket).tcp_mss();
    set_repair(socket, TCP_REPAIR_OFF_NO_WP).and(mss)
}

fn set_repair(socket: &impl AsFd, mode: c_int) -> io::Result<()> {
    set_option(socket, libc::SOL_TCP, libc::TCP_REPAIR, mode)
}

/// Makes the socket drop every packet that arrives, or hear them again.
///
/// It demands a time to live that no sender gives. A socket filter would need `CAP_NET_ADMIN` on recent kernels.
pub fn set_deaf(socket: &impl AsFd, is_deaf: bool) -> io::Result<()> {
    let least = if is_deaf { 255 } else { 0 };
    if SockRef::from(socket).domain()? == Domain::IPV6 {
        set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_MINHOPCOUNT, least)?;
    }
    set_option(socket, libc::IPPROTO_IP, libc::IP_MINTTL, least)
}

fn set_option(socket: &impl AsFd, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    let (fd, length) = (socket.as_fd().as_raw_fd(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the kernel reads `length` bytes from `value`, which outlives the call.
    let status = unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), length) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
