//! A stub resolver for portable mode, where the C library cannot be pointed at the fleet's DNS server. It keeps to
//! glibc's defaults: two attempts of five seconds, and TCP after a truncated reply.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{Name, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

const ATTEMPTS: u32 = 2;
const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn look_up(name: &str, server: SocketAddr) -> io::Result<IpAddr> {
    let failed = |why: &str| io::Error::other(format!("dns error: {why}"));
    let mut query = Message::query();
    query.add_query(Query::query(Name::from_ascii(name).map_err(io::Error::other)?, RecordType::A));
    let query = query.to_vec().map_err(io::Error::other)?;
    // For port 0, "in use" means that every port is.
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => io::Error::from_raw_os_error(libc::EADDRNOTAVAIL),
        _ => error,
    })?;
    socket.connect(server).await?;
    for _ in 0..ATTEMPTS {
        let Ok(response) = timeout(TIMEOUT, ask(&socket, server, &query)).await else { continue };
        let response = response?;
        match response.metadata.response_code {
            ResponseCode::NXDomain => return Err(failed("Name or service not known")),
            ResponseCode::NoError => {
                return response
                    .answers
                    .iter()
                    .find_map(|record| record.data.ip_addr())
                    .ok_or_else(|| failed("No address associated with hostname"));
            }
            _ => {}
        }
    }
    Err(failed("Temporary failure in name resolution"))
}

async fn ask(socket: &UdpSocket, server: SocketAddr, query: &[u8]) -> io::Result<Message> {
    socket.send(query).await?;
    let mut bytes = Vec::with_capacity(512);
    socket.recv_buf(&mut bytes).await?;
    let response = Message::from_vec(&bytes).map_err(io::Error::other)?;
    if !response.metadata.truncation {
        return Ok(response);
    }
    let mut stream = TcpStream::connect(server).await?;
    stream.write_all(&[&(query.len() as u16).to_be_bytes(), query].concat()).await?;
    bytes.resize(stream.read_u16().await?.into(), 0);
    stream.read_exact(&mut bytes).await?;
    Message::from_vec(&bytes).map_err(io::Error::other)
}
