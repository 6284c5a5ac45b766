//! DNS over UDP and TCP.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::{Instant, sleep, sleep_until};

use super::Server;
use crate::engine::Event;
use crate::listen;
use crate::sys::overflow::Overflows;

impl Server {
    pub async fn serve_udp(self: Arc<Self>, socket: UdpSocket) {
        // A full buffer would lose queries that no rule chose. The kernel caps the size without an error.
        let _ = socket2::SockRef::from(&socket).set_recv_buffer_size(8 << 20);
        let socket = Arc::new(socket);
        let (mut buffer, mut overflows) = (vec![0; 4096], Overflows::default());
        loop {
            let (length, client) = match socket.recv_from(&mut buffer).await {
                Ok(received) => received,
                Err(error) => {
                    let what = format!("the DNS server cannot read queries: {error}");
                    return self.engine.report(Event::Trouble { what: &what });
                }
            };
            if overflows.have_grown(&socket) {
                self.engine.report(Event::Overflow { of: "DNS queries" });
            }
            self.prepare(&buffer[..length]).await;
            let Some(response) = self.respond(&buffer[..length], client, false) else { continue };
            // A failed send means that the client has gone.
            if response.delay.is_zero() {
                let _ = socket.send_to(&response.bytes, client).await;
            } else {
                let socket = Arc::clone(&socket);
                tokio::spawn(async move {
                    sleep(response.delay).await;
                    let _ = socket.send_to(&response.bytes, client).await;
                });
            }
        }
    }

    pub async fn serve_tcp(self: Arc<Self>, listener: TcpListener) {
        loop {
            let stream = listen::accept(&listener, &self.engine).await;
            tokio::spawn(Arc::clone(&self).converse(stream));
        }
    }

    async fn converse(self: Arc<Self>, mut stream: TcpStream) -> io::Result<()> {
        let client = stream.peer_addr()?;
        // Queries that were sent together are delayed together, though they are read one after the other.
        let mut arrived = Instant::now();
        loop {
            let was_waiting =
                socket2::SockRef::from(&stream).peek(&mut [std::mem::MaybeUninit::uninit()]).is_ok();
            let mut query = vec![0; stream.read_u16().await?.into()];
            stream.read_exact(&mut query).await?;
            if !was_waiting {
                arrived = Instant::now();
            }
            self.prepare(&query).await;
            let Some(response) = self.respond(&query, client, true) else { continue };
            if !response.delay.is_zero() {
                sleep_until(arrived + response.delay).await;
            }
            stream
                .write_all(&[&(response.bytes.len() as u16).to_be_bytes()[..], &response.bytes].concat())
                .await?;
        }
    }
}
