//! What the library asks, and what it is told. It opens a connection for each question, and reads one answer.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use flakeline_faults::engine::Answer;
use flakeline_faults::switchboard::Order;
use flakeline_scenarios::plan::Plan;

use super::covers::machine_name;

/// An IPv6 or mapped address, and a port in network order.
const ENDPOINT: usize = 18;

/// For a question that needs no other.
pub(super) const NOTED: [u8; 1] = [0];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Question {
    Connect(SocketAddr),
    /// It has dialled as it was told for a held attempt.
    Held {
        to: SocketAddr,
        from: SocketAddr,
    },
    /// An attempt that was let pass found nothing listening.
    Refused(SocketAddr),
    Listen(SocketAddr),
    /// What it had asked for when it was sent here.
    Peer(SocketAddr),
    /// A wrapped command uses a Unix socket, or else UDP.
    Unfaulted {
        socket: Option<String>,
    },
    Exec {
        program: PathBuf,
        can_read_library: bool,
        offline: String,
    },
}

impl Question {
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let (kind, rest) = bytes.split_first()?;
        Some(match kind {
            b'C' => Self::Connect(read_endpoint(rest)?),
            b'H' => Self::Held { to: read_endpoint(rest)?, from: read_endpoint(rest.get(ENDPOINT..)?)? },
            b'R' => Self::Refused(read_endpoint(rest)?),
            b'L' => Self::Listen(read_endpoint(rest)?),
            b'P' => Self::Peer(read_endpoint(rest)?),
            b'U' => Self::Unfaulted {
                socket: (!rest.is_empty()).then(|| String::from_utf8_lossy(rest).into_owned()),
            },
            b'X' => {
                let (&can_read_library, texts) = rest.split_first()?;
                let mut texts = texts.split(|&byte| byte == 0).map(OsStr::from_bytes);
                let (offline, folder, path) = (texts.next()?, texts.next()?, texts.next()?);
                // Joining nothing leaves a slash at the end, which the components drop.
                let program = Path::new(folder).join(path).components().collect();
                let offline = offline.to_string_lossy().into_owned();
                Self::Exec { program, can_read_library: can_read_library != 0, offline }
            }
            _ => return None,
        })
    }
}

fn read_endpoint(bytes: &[u8]) -> Option<SocketAddr> {
    let (ip, rest) = bytes.split_first_chunk::<16>()?;
    Some((Ipv6Addr::from(*ip).to_canonical(), u16::from_be_bytes(*rest.first_chunk()?)).into())
}

pub(super) fn endpoint(address: SocketAddr) -> Vec<u8> {
    let ip = match address.ip() {
        IpAddr::V4(v4) => v4.to_ipv6_mapped(),
        IpAddr::V6(v6) => v6,
    };
    [&ip.octets()[..], &address.port().to_be_bytes()].concat()
}

/// With no order, the client dials what it asked for.
pub(super) fn order(order: Option<Order>) -> Vec<u8> {
    let Some(Order { dial, is_held, answer }) = order else { return vec![b'P'; 2 + ENDPOINT] };
    let error = match answer {
        Answer::Refuse => libc::ECONNREFUSED,
        Answer::Unreachable => libc::EHOSTUNREACH,
        Answer::Admit | Answer::Silence(_) => 0,
    };
    [vec![if is_held { b'H' } else { b'D' }, error as u8], endpoint(dial)].concat()
}

/// What each process would otherwise ask first. `port` is the DNS server's.
pub(super) fn settings(port: u16, plan: &Plan) -> Vec<u8> {
    let texts = format!(" {} \0{}\0", plan.network.options().join(" "), plan.network.search().join("\0"));
    let is_wrapped = plan.dialled().is_some();
    let listed = || std::fs::read_to_string("/etc/hosts").unwrap_or_default();
    let lists_machine = is_wrapped && listed().split_whitespace().any(|name| name == machine_name());
    [&port.to_be_bytes(), &[is_wrapped.into(), lists_machine.into()], texts.as_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_is_read_whole_or_not_at_all() {
        let [to, from] = ["127.240.0.1:40000", "[fd00::1]:22"].map(|text| text.parse().unwrap());
        let bytes = [vec![b'H'], endpoint(to), endpoint(from)].concat();
        assert_eq!(Question::read(&bytes), Some(Question::Held { to, from }));
        assert!((0..bytes.len()).all(|length| Question::read(&bytes[..length]).is_none()));
    }

    #[test]
    fn a_program_is_found_from_its_folder_or_its_descriptor() {
        for bytes in [&b"X\x01uv\0/opt\0./get"[..], b"X\x01uv\0\0/opt/get", b"X\x01uv\0/opt/get\0"] {
            let Some(Question::Exec { program, offline, .. }) = Question::read(bytes) else { panic!() };
            assert_eq!((program.to_str(), offline.as_str()), (Some("/opt/get"), "uv"));
        }
    }
}
