//! A process that stays in the machine's network and sees its files, so that it resolves names as the machine does.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use parking_lot::Mutex;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::addresses_of;
use crate::os::sys;

const LONGEST_MESSAGE: usize = 16 << 10;

pub(super) struct Lookups(Mutex<OwnedFd>);

fn receive(line: &OwnedFd) -> io::Result<String> {
    let mut message = [0; LONGEST_MESSAGE];
    match rustix::io::retry_on_intr(|| net::recv(line, &mut message[..], RecvFlags::empty()))? {
        (0, _) => Err(io::ErrorKind::UnexpectedEof.into()),
        (length, _) => Ok(String::from_utf8_lossy(&message[..length]).into_owned()),
    }
}

/// The line feed keeps a message from being empty, which would read as the end.
fn send(line: &OwnedFd, text: &str) -> io::Result<()> {
    Ok(net::send(line, format!("{text}\n").as_bytes(), SendFlags::NOSIGNAL).map(drop)?)
}

impl Lookups {
    /// For the init process, before its own look-ups are diverted. The new process ends with it.
    pub fn start() -> io::Result<Self> {
        let (desk, line) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        if sys::fork()?.is_some() {
            return Ok(Self(Mutex::new(line)));
        }
        drop(line);
        while let Ok(name) = receive(&desk) {
            let addresses: Vec<_> = addresses_of(name.trim_end()).iter().map(IpAddr::to_string).collect();
            let _ = send(&desk, &addresses.join(" "));
        }
        std::process::exit(0)
    }

    pub fn ask(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let line = self.0.lock();
        send(&line, name)?;
        Ok(receive(&line)?.split_whitespace().filter_map(|address| address.parse().ok()).collect())
    }
}
