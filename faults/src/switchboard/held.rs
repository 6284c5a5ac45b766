//! A connection attempt that gets no answer for a while, or ever. The client's kernel retransmits and times out as it
//! would over a network.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, sleep_until, timeout};

use crate::engine::{Admission, Answer, Host, RuleId};
use crate::sys::{diag, tcp};

/// How often a silence is compared with its rule. The kernel repeats a SYN once a second at most.
const TICK: Duration = Duration::from_millis(50);
const TICKS_PER_LOOK: u32 = 20;
/// For a handshake on loopback with a socket that is waiting for it.
const HANDSHAKE: Duration = Duration::from_secs(5);

pub(super) struct Held {
    pub address: SocketAddr,
    /// It is deaf. Without it the kernel would refuse the SYN.
    listener: TcpListener,
    answer: Answer,
    due: Instant,
}

impl Held {
    pub fn new(route: Ipv4Addr, Admission { delay, answer }: Admission) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((route, 0).into())?;
        // Only now, or the kernel might have picked a port that another attempt has.
        socket.set_reuseport(true)?;
        socket.set_nodelay(true)?;
        tcp::set_deaf(&socket, true)?;
        let (address, due) = (socket.local_addr()?, Instant::now() + delay);
        Ok(Self { address, listener: socket.listen(1)?, answer, due })
    }

    /// The connection, if one comes of it.
    pub async fn answer(self, client: SocketAddr, host: &Host) -> io::Result<Option<TcpStream>> {
        sleep_until(self.due).await;
        match self.answer {
            Answer::Admit => self.call(client).await,
            // The client takes our first SYN, whose socket we drop. It challenges the second, and our kernel answers
            // that with the RST that ends its attempt (RFC 9293, section 3.10.7).
            Answer::Refuse | Answer::Unreachable => {
                let deaf = self.socket()?;
                tcp::set_deaf(&deaf, true)?;
                let _ = timeout(Duration::ZERO, deaf.connect(client)).await;
                self.call(client).await.map(|_| None)
            }
            Answer::Silence(rule) => self.keep_silent(client, host, rule).await,
        }
    }

    fn socket(&self) -> io::Result<TcpSocket> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseport(true)?;
        socket.set_nodelay(true)?;
        socket.bind(self.address).map(|()| socket)
    }

    /// A simultaneous open (RFC 9293, section 3.5) connects the client now, and not at its next retransmission. It
    /// fails if the client has given up.
    async fn call(&self, client: SocketAddr) -> io::Result<Option<TcpStream>> {
        Ok(timeout(HANDSHAKE, self.socket()?.connect(client)).await.ok().and_then(Result::ok))
    }

    /// Lets in the first retransmission that comes while the rule does not hold.
    async fn keep_silent(
        self,
        client: SocketAddr,
        host: &Host,
        rule: RuleId,
    ) -> io::Result<Option<TcpStream>> {
        let began = Instant::now();
        while diag::is_held(client, self.address, began.elapsed())? {
            for _ in 0..TICKS_PER_LOOK {
                tcp::set_deaf(&self.listener, host.latest().still_holds(rule))?;
                if let Ok(accepted) = timeout(TICK, self.listener.accept()).await {
                    let (stream, _) = accepted?;
                    return tcp::set_deaf(&stream, false).map(|()| Some(stream));
                }
            }
        }
        Ok(None)
    }
}
