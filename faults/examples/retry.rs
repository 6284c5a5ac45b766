//! Measures how much one retry helps a client when a tenth of its requests are reset.

use std::io;
use std::net::SocketAddr;

use flakeline_faults::{Proxy, Rule};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

async fn ask(address: SocketAddr) -> io::Result<u8> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_u8(1).await?;
    stream.read_u8().await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let server = TcpListener::bind("127.0.0.1:0").await?;
    let proxy = Proxy::start(server.local_addr()?, 7, [Rule::reset().probability(0.1)])?;
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = server.accept().await {
            if let Ok(byte) = stream.read_u8().await {
                let _ = stream.write_u8(byte).await;
            }
        }
    });

    let (mut first_tries, mut retries) = (0, 0);
    for _ in 0..1000 {
        if ask(proxy.address()).await.is_err() {
            first_tries += 1;
            retries += u32::from(ask(proxy.address()).await.is_err());
        }
    }
    println!("of 1000 requests, {first_tries} failed at first and {retries} on a retry too");
    Ok(())
}
