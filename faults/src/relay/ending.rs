//! The ways in which a connection ends.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::peer::Peer;
use crate::engine::{Event, Host, RuleId};
use crate::sys::{diag, tcp};

const FIRST_LOOK: Duration = Duration::from_millis(2);
const SLOWEST_LOOK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Ending {
    /// Both sides closed.
    Orderly,
    /// The server has gone, and its RST reaches the client at the given time, or now.
    Reset(Option<Instant>),
    /// The same with a FIN.
    Close(Option<Instant>),
    Vanish(RuleId),
    Forget(RuleId),
}

impl Ending {
    pub async fn carry_out(self, host: &Host, client: Peer, server: Option<Peer>) {
        let result = match self {
            Self::Orderly => Ok(()),
            Self::Reset(due) => {
                server.into_iter().for_each(Peer::reset);
                wait_for(due).await;
                client.reset();
                Ok(())
            }
            Self::Close(due) => {
                drop(server);
                wait_for(due).await;
                close(client).await;
                Ok(())
            }
            // The server hears nothing either, for as long as the client holds on.
            Self::Vanish(rule) | Self::Forget(rule) => {
                let _suspect = host.linger(rule);
                match client {
                    Peer::Tcp(client) => go_silent(client, matches!(self, Self::Forget(_))).await,
                    Peer::Memory(_) => Err(io::ErrorKind::Unsupported.into()),
                }
            }
        };
        if let Err(error) = result {
            host.engine().report(Event::Trouble { what: &format!("cannot silence a connection: {error}") });
        }
    }
}

async fn wait_for(due: Option<Instant>) {
    if let Some(due) = due.filter(|&due| due > Instant::now()) {
        sleep_until(due).await;
    }
}

fn looks() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(FIRST_LOOK), |pause| Some((*pause * 2).min(SLOWEST_LOOK)))
}

fn is_flushed(stream: &TcpStream) -> bool {
    tcp::info(stream).map_or(true, |info| info.is_flushed || info.is_dead)
}

/// Closing a socket with unread bytes sends RST and drops what is unsent, so this reads until the FIN is through.
async fn close(mut client: Peer) {
    if poll_fn(|cx| client.poll_shutdown(cx)).await.is_err() {
        return;
    }
    let mut sink = vec![0; 16 << 10];
    for pause in looks() {
        let drain =
            async { while poll_fn(|cx| client.poll_read(cx, &mut sink)).await.is_ok_and(|read| read > 0) {} };
        if timeout(pause, drain).await.is_ok() || client.tcp().is_none_or(is_flushed) {
            return;
        }
    }
}

async fn go_silent(client: TcpStream, answers_with_reset: bool) -> io::Result<()> {
    let (Ok(theirs), Ok(ours)) = (client.peer_addr(), client.local_addr()) else { return Ok(()) };
    // Bytes without an acknowledgement would be sent again and again, which is no silence.
    for pause in looks().take_while(|_| !is_flushed(&client)) {
        sleep(pause).await;
    }
    if answers_with_reset {
        tcp::close_silently(&client)?;
        drop(client);
        outlast(theirs, ours).await
    } else {
        tcp::set_deaf(&client, true)?;
        outlast(theirs, ours).await?;
        client.set_zero_linger()
    }
}

/// Waits until the client has given up its socket.
async fn outlast(theirs: SocketAddr, ours: SocketAddr) -> io::Result<()> {
    let silenced_at = Instant::now();
    for pause in looks() {
        sleep(pause).await;
        if !diag::is_held(theirs, ours, silenced_at.elapsed())? {
            break;
        }
    }
    Ok(())
}
