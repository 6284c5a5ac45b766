//! The relay between a client and its server. With no fault it passes on bytes, half-closes, resets and
//! back-pressure unchanged.
//!
//! ```text
//! client -> [ flow UP:   wire, stall, cut, pace ] -> server
//! client <- [ flow DOWN: pace, cut, stall, wire ] <- server
//! ```
//!
//! One task drives both flows and one timer. Small messages pass through a buffer that the thread owns, so an
//! idle connection holds none.

mod alarm;
mod blocked;
mod clock;
mod detect;
mod draws;
mod ending;
mod flow;
mod idle;
mod link;
mod mailbox;
mod overhear;
mod pace;
mod path;
mod peer;
mod pipe;
mod receipt;
mod report;
mod valve;

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use tokio::time::{Instant, Sleep, sleep_until};

use self::clock::Clock;
use self::draws::Turns;
use self::ending::Ending;
use self::flow::{End, Flow, Halt};
use self::idle::IdleTimer;
pub use self::link::{Exchange, Link};
use self::mailbox::{Mailbox, Order};
use self::path::Path;
pub use self::peer::Peer;
use self::pipe::Pipe;
pub use self::receipt::{Delivery, Receipt};
use self::report::Reported;
use crate::address::Via;
use crate::engine::{Event, Host, Lingering};
use crate::kinds::Point;

const UP: usize = 0;
const DOWN: usize = 1;
const BUFFER_SIZE: usize = 64 << 10;

thread_local! {
    static BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; BUFFER_SIZE].into());
}

/// How the relay knows where requests and responses begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// A request begins when the client speaks after the server, or first speaks in an operation.
    Turns,
    /// The host says so through its [`Link`].
    Announced,
    /// The first bytes decide: `Announced` for HTTP/1, and `Turns` for anything else.
    Detected,
}

/// Bytes that came to the relay and that it passed on: upstream, then downstream.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub received: [u64; 2],
    pub sent: [u64; 2],
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        for side in [UP, DOWN] {
            self.received[side] += other.received[side];
            self.sent[side] += other.sent[side];
        }
    }
}

/// Serves one accepted connection to its end. `dial` connects to the server, unless a fault comes first.
///
/// It begins at the task's first turn, so what the client did on its earlier connections comes first in the trace.
pub async fn relay<F>(
    host: Host,
    via: Via,
    client: Peer,
    framing: Framing,
    dial: impl FnOnce(Link) -> F,
) -> Totals
where
    F: Future<Output = io::Result<Peer>>,
{
    relay_from_now(host, via, client, framing, dial).await
}

/// The same, but the connection is numbered and drawn for at the call, so the thread that runs it has no say in that.
pub(crate) fn relay_from_now<F>(
    host: Host,
    via: Via,
    client: Peer,
    framing: Framing,
    dial: impl FnOnce(Link) -> F,
) -> impl Future<Output = Totals>
where
    F: Future<Output = io::Result<Peer>>,
{
    let accepted = Instant::now();
    let mailbox = Arc::new(Mailbox::default());
    let number = host.opened(via, mailbox.clone());
    let mut relay = Relay {
        host,
        via,
        client,
        framing,
        mailbox,
        flows: Default::default(),
        turns: Turns::default(),
        reported: Reported::default(),
        accepted,
        clock: None,
        path: None,
        idle: None,
        stalled_by: None,
        is_new: true,
        server_owes: false,
        lost_peer: false,
        watch_at: None,
        timer: None,
    };
    relay.turns.number = number;
    let admitted = relay.on_accept();
    async move {
        let (ending, server) = match admitted {
            Err(ending) => (ending, None),
            Ok(()) => {
                match dial(Link {
                    host: relay.host.clone(),
                    via,
                    mailbox: Arc::clone(&relay.mailbox),
                    content: None,
                    number,
                    step: None,
                })
                .await
                {
                    Ok(mut server) => (poll_fn(|cx| relay.poll(cx, &mut server)).await, Some(server)),
                    Err(error) => {
                        relay.host.engine().report(Event::ServerUnreachable {
                            host: &relay.host.spec().name,
                            error: &error,
                        });
                        (Ending::Reset(None), None)
                    }
                }
            }
        };
        let totals = Totals {
            received: relay.flows.each_ref().map(|flow| flow.received),
            sent: relay.flows.each_ref().map(|flow| flow.sent),
        };
        let Relay { host, client, mailbox, stalled_by, reported, path, .. } = relay;

        mailbox.receipts.lock().give_up();
        mailbox.was_reset.store(matches!(ending, Ending::Reset(_)), Relaxed);
        drop((stalled_by, reported, path));
        host.latest().closed(&*mailbox);
        if matches!(ending, Ending::Reset(_)) && totals.received[UP] == 0 {
            Box::pin(client.finish_connecting(accepted)).await;
        }
        if !matches!(ending, Ending::Orderly) {
            // Boxed, so that the tasks of open connections do not carry its size.
            Box::pin(ending.carry_out(&host, client, server)).await;
        }
        mailbox.close();
        totals
    }
}

struct Relay {
    host: Host,
    via: Via,
    client: Peer,
    framing: Framing,
    mailbox: Arc<Mailbox>,
    flows: [Flow; 2],
    turns: Turns,
    reported: Reported,
    accepted: Instant,
    clock: Option<Box<Clock>>,
    path: Option<Box<Path>>,
    idle: Option<Box<IdleTimer>>,
    stalled_by: Option<Lingering>,
    is_new: bool,
    /// The last bytes that the server's side saw were the client's.
    server_owes: bool,
    /// A write failed, so the other peer is due a reset once it has what was already sent to it.
    lost_peer: bool,
    watch_at: Option<Instant>,
    timer: Option<Pin<Box<Sleep>>>,
}

/// The earliest time at which the relay has something to do.
#[derive(Default)]
struct Wake(Option<Instant>);

impl Wake {
    fn by(&mut self, due: Instant) {
        self.0 = Some(self.0.map_or(due, |other| other.min(due)));
    }
}

impl Relay {
    fn poll(&mut self, cx: &mut Context<'_>, server: &mut Peer) -> Poll<Ending> {
        self.mailbox.listen(cx.waker());
        loop {
            let due = match self.advance(cx, server) {
                Err(ending) => return Poll::Ready(ending),
                Ok(Wake(None)) => {
                    self.timer = None;
                    return Poll::Pending;
                }
                Ok(Wake(Some(due))) => due,
            };
            let is_new = self.timer.as_ref().is_none_or(|timer| timer.deadline() != due);
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(due)));
            if is_new {
                timer.as_mut().reset(due);
            }
            if is_new && self.flows.iter().any(|flow| flow.arrives_at() == Some(due)) {
                alarm::set(due, cx.waker());
            }
            std::task::ready!(timer.as_mut().poll(cx));
        }
    }

    /// Does all that can be done now.
    fn advance(&mut self, cx: &mut Context<'_>, server: &mut Peer) -> Result<Wake, Ending> {
        if self.host.engine().is_superseded() {
            self.follow_change()?;
        }
        for order in self.mailbox.take() {
            match order {
                Order::Abort => return Err(Ending::Reset(None)),
                Order::CutRequest(rule, how) => self.carry_out(rule, how, &[UP])?,
                Order::CutResponse(rule, generation) if generation == self.host.generation() => {
                    self.arm(rule, DOWN)
                }
                Order::CutBanner { rule, generation, length } if generation == self.host.generation() => {
                    self.flows[DOWN].arm(rule, length)
                }
                Order::CutResponse(..) | Order::CutBanner { .. } => {}
            }
        }
        // First, so that a request which arrives after the server's timer ran out cannot save the connection.
        self.expire_at_server()?;
        let mut wake = Wake::default();
        self.keep_time(&mut wake)?;
        let is_blocked = [self.drive(cx, UP, server, &mut wake)?, self.drive(cx, DOWN, server, &mut wake)?];
        // With no request to carry it, the server would wait for the end of the handshake.
        if std::mem::take(&mut self.is_new) && self.flows[UP].sent == 0 {
            server.acknowledge();
        }
        if self.flows.iter().all(|flow| flow.is_done) {
            return Err(if self.lost_peer { Ending::Reset(None) } else { Ending::Orderly });
        }
        if self.flows.iter().all(|flow| flow.stall.is_none()) {
            self.stalled_by = None;
        }
        self.note_held_request();
        self.watch(is_blocked, server, &mut wake)?;
        self.watch_upstream(&mut wake)?;
        self.time_idleness(&mut wake)?;
        match self.flows.iter().filter_map(|flow| flow.valves.as_ref()?.closes_at()).min() {
            Some(due) if due <= Instant::now() => return Err(Ending::Close(None)),
            due => due.into_iter().for_each(|due| wake.by(due)),
        }
        Ok(wake)
    }

    /// Moves bytes along one flow, and says whether it is blocked.
    fn drive(
        &mut self,
        cx: &mut Context<'_>,
        side: usize,
        server: &mut Peer,
        wake: &mut Wake,
    ) -> Result<bool, Ending> {
        while !self.flows[side].is_done {
            let sent_before = self.flows[side].sent;
            let halt = self.flows[side].send(cx, if side == UP { server } else { &mut self.client });
            if self.flows[side].sent != sent_before {
                self.note_activity((side == UP).then_some(true));
                if side == DOWN {
                    self.saw_delivery();
                }
            }
            match halt {
                Halt::Cut(rule) if self.narrows_downstream(rule) => self.hold_downstream(rule)?,
                Halt::Cut(rule) => self.cut(rule, &[side])?,
                Halt::Ended(End::Reset) => return Err(Ending::Reset(None)),
                Halt::Ended(End::Close) => return Err(Ending::Close(None)),
                Halt::Ended(End::Fin) => self.flows[side].is_done = true,
                Halt::ReceiverGone => {
                    self.flows[side].is_done = true;
                    self.lost_peer = true;
                    // The other flow may have been driven already.
                    cx.waker().wake_by_ref();
                }
                _ if self.flows[side].wants_more() && self.receive(cx, side, server)? => {}
                Halt::Until(due) => {
                    wake.by(due);
                    break;
                }
                Halt::Blocked => return Ok(true),
                Halt::Empty => break,
            }
        }
        Ok(false)
    }

    /// Reads once, and says whether anything came.
    fn receive(&mut self, cx: &mut Context<'_>, side: usize, server: &mut Peer) -> Result<bool, Ending> {
        if self.flows[side].pipe.is_some() && !self.may_splice(server) {
            self.flows[side].pipe.take().into_iter().for_each(Pipe::give_back);
        }
        let was_bulk = self.flows[side].pipe.is_some();
        let from = if side == UP { &self.client } else { &*server };
        let read = match (&mut self.flows[side].pipe, from.tcp()) {
            (Some(pipe), Some(from)) => pipe.poll_fill(cx, from),
            _ => BUFFER.with_borrow_mut(|buffer| self.copy(cx, side, server, buffer))?,
        };
        let read = match read {
            Poll::Ready(Ok(0)) if side == DOWN && self.mailbox.ends_with_reset.load(Relaxed) => {
                Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()))
            }
            read => read,
        };
        match read {
            Poll::Ready(Ok(0) | Err(_)) => self.saw_end(side, matches!(read, Poll::Ready(Err(_)))),
            Poll::Ready(Ok(length)) if was_bulk => self.saw_bytes(side, length),
            _ => {}
        }
        let flow = &mut self.flows[side];
        if let (Poll::Ready(Ok(0)), Some(valves)) = (&read, &flow.valves) {
            match valves.reset_after {
                Some(delay) => return Err(Ending::Reset(Some(Instant::now() + delay))),
                None if valves.discards => return Err(Ending::Close(None)),
                None => {}
            }
        }
        match read {
            Poll::Ready(Ok(length @ 1..)) if was_bulk => flow.received += length as u64,
            Poll::Pending => flow.pipe.take().into_iter().for_each(Pipe::give_back),
            Poll::Ready(Ok(0)) => flow.push_end(if self.lost_peer { End::Reset } else { End::Fin }),
            Poll::Ready(Ok(_)) => {}
            Poll::Ready(Err(_)) => flow.push_end(End::Reset),
        }
        Ok(read.is_ready())
    }

    fn copy(
        &mut self,
        cx: &mut Context<'_>,
        side: usize,
        server: &mut Peer,
        buffer: &mut [u8],
    ) -> Result<Poll<io::Result<usize>>, Ending> {
        let (from, mut waited) =
            (if side == UP { &mut self.client } else { &mut *server }, Default::default());
        let read = self.flows[side].poll_read(cx, from, buffer, &mut waited);
        let Poll::Ready(Ok(length @ 1..)) = read else { return Ok(read) };
        self.detect(side, &buffer[..length]);
        self.saw_bytes(side, length);
        self.name_turn(side, &buffer[..length]);
        self.on_bytes(side)?;
        self.overhear(side, &buffer[..length]);
        if side == DOWN {
            self.measure_downstream(length);
        }
        self.list_answer(side, length);
        self.saw_shaping(side, length);
        let is_bulk = length == BUFFER_SIZE && self.may_splice(server);
        let from = if side == UP { &self.client } else { &*server };
        let fin_follows = length < BUFFER_SIZE && !self.lost_peer && from.has_half_closed();
        // Under Nagle's algorithm the server holds its next small write until this one is acknowledged.
        if side == DOWN && self.flows[DOWN].received == 0 && !fin_follows {
            server.acknowledge();
        }
        let flow = &mut self.flows[side];
        let sent_before = flow.sent;
        if let Some(delay) = flow.valves.as_ref().and_then(|valves| valves.reset_after) {
            return Err(Ending::Reset(Some(Instant::now() + delay)));
        }
        let (admitted, is_last) = flow.valves.as_mut().map_or((length, false), |valves| valves.admit(length));
        if is_last {
            flow.push_end(End::Close);
        }
        flow.push(
            cx,
            &buffer[..admitted],
            waited,
            fin_follows,
            if side == UP { server } else { &mut self.client },
        );
        if is_bulk && flow.is_clear() {
            flow.pipe = Pipe::borrow();
        }
        let has_sent = flow.sent != sent_before;
        if side == DOWN || has_sent {
            self.note_activity(Some(side == UP));
        }
        if side == DOWN && has_sent {
            self.saw_delivery();
        }
        Ok(read)
    }

    /// Spliced bytes are never seen, so no rule may depend on them.
    fn may_splice(&self, server: &Peer) -> bool {
        let points = [Point::Request, Point::Response, Point::Use];
        self.client.tcp().is_some()
            && self.path.is_none()
            && server.tcp().is_some()
            && !points.into_iter().any(|point| self.host.engine().has(point))
    }
}
