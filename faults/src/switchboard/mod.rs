//! Decides connection attempts without privilege, for clients that say where they want to go before they dial.
//!
//! Each is sent to a loopback address at which the kernel gives the result that was drawn: the one listener that
//! serves every host, a port on which nothing listens, or a listener of its own that hears nothing.

mod held;
mod routes;

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::timeout;

use self::held::Held;
use self::routes::{Expected, Routes};
use crate::address::Via;
use crate::engine::{Admission, Answer, Engine, Event, Host};
use crate::listen::{self, Port};

/// A client that has not dialled this long after it asked has been killed.
const DIALS_WITHIN: Duration = Duration::from_secs(30);

/// Takes the connection, if it is made.
pub type Serve = Box<dyn FnOnce(TcpStream) + Send>;

/// What a client must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    pub dial: SocketAddr,
    /// Its SYN gets no answer for now, and it must call [`Switchboard::dialled`].
    pub is_held: bool,
    pub answer: Answer,
}

pub struct Switchboard {
    port: u16,
    shut: Port,
    /// Whether any rule is about connecting, or may come to be.
    is_guarded: bool,
    routes: Mutex<Routes>,
    /// By the address that each was told to dial.
    undialled: Mutex<HashMap<SocketAddr, oneshot::Sender<SocketAddr>>>,
}

impl Switchboard {
    /// Spawns its tasks on the current runtime.
    pub fn open(engine: Arc<Engine>, is_guarded: bool) -> io::Result<Arc<Self>> {
        let listener = listen::bind((Ipv4Addr::UNSPECIFIED, 0).into())?;
        // Before Linux 5.7 this needs a privilege. The port is then visible from outside, but no route leads in.
        let _ = SockRef::from(&listener).bind_device(Some(b"lo"));
        let this = Arc::new(Self {
            port: listener.local_addr()?.port(),
            shut: Port::reserve()?,
            is_guarded,
            routes: Mutex::default(),
            undialled: Mutex::default(),
        });
        tokio::spawn(Arc::clone(&this).accept(listener, engine));
        Ok(this)
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, engine: Arc<Engine>) {
        loop {
            let stream = listen::accept(&listener, &engine).await;
            let expected = stream.local_addr().ok().and_then(|at| self.routes.lock().take(at.ip()));
            match expected {
                Some(expected) => (expected.serve)(stream),
                None => drop(stream.set_zero_linger()),
            }
        }
    }

    /// Decides an attempt to reach `host` at `target`.
    pub fn attempt(
        self: &Arc<Self>,
        target: SocketAddr,
        host: Host,
        via: Via,
        serve: Serve,
    ) -> io::Result<Order> {
        let route = self.routes.lock().to(target)?;
        let plain = Admission { delay: Duration::ZERO, answer: Answer::Admit };
        let admission = if self.is_guarded { host.connect(via) } else { plain };
        let answer = admission.answer;
        if admission == plain {
            self.routes.lock().expect(route, Expected::new(self.is_guarded.then_some(host), serve));
            return Ok(Order { dial: (route, self.port).into(), is_held: false, answer });
        }
        if admission.delay.is_zero() && !matches!(answer, Answer::Silence(_)) {
            return Ok(self.failure(answer));
        }
        let (held, (tell, told)) = (Held::new(route, admission)?, oneshot::channel());
        let (this, dial) = (Arc::clone(self), held.address);
        self.undialled.lock().insert(dial, tell);
        tokio::spawn(async move {
            let client = timeout(DIALS_WITHIN, told).await;
            this.undialled.lock().remove(&dial);
            let Ok(Ok(client)) = client else { return };
            match held.answer(client, &host).await {
                Ok(Some(stream)) => serve(stream),
                Ok(None) => {}
                Err(error) => {
                    let what = format!("cannot hold a connection attempt: {error}");
                    host.engine().report(Event::Trouble { what: &what });
                }
            }
        });
        Ok(Order { dial, is_held: true, answer })
    }

    /// For an attempt that fails at once.
    pub fn failure(&self, answer: Answer) -> Order {
        Order { dial: self.shut.address(), is_held: false, answer }
    }

    /// The client of a held attempt has sent its SYN.
    pub fn dialled(&self, from: SocketAddr, to: SocketAddr) {
        self.undialled.lock().remove(&to).map(|tell| tell.send(from));
    }

    /// Where a client that was sent to `dialled` wanted to go.
    pub fn target_of(&self, dialled: SocketAddr) -> Option<SocketAddr> {
        self.routes.lock().target_of(dialled.ip())
    }
}
