//! One direction of a connection: the bytes on their way, and what holds them up.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::time::Instant;

use super::pace::Pace;
use super::peer::Peer;
use super::pipe::Pipe;
use super::valve::Valves;
use crate::draw::Key;
use crate::engine::RuleId;
use crate::kinds::Shaping;
use crate::sys::arrival;

/// The flow stops reading when it holds this much, so back-pressure reaches the sender.
const CAPACITY: usize = 64 << 10;
/// A slow wire holds more, or latency would also act as a tight throttle.
const CAPACITY_WITH_LATENCY: usize = 1 << 20;
/// Charged for each chunk besides its bytes, so that tiny chunks cannot outgrow the capacity.
const CHUNK_COST: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Fin,
    Reset,
    /// The whole connection closes once this flow is empty.
    Close,
}

#[derive(Clone, Copy)]
pub(super) enum Stall {
    Until(Instant),
    ForEver,
}

/// Why a flow stopped sending.
pub(super) enum Halt {
    /// There is nothing to send.
    Empty,
    Until(Instant),
    /// The receiver takes nothing, or the flow is stalled for ever.
    Blocked,
    /// The next byte is where this rule cuts.
    Cut(RuleId),
    Ended(End),
    ReceiverGone,
}

/// A `slice` that is confined to one message.
struct Sliced {
    rule: (RuleId, Shaping),
    /// Stream positions. It has no end while the message goes on.
    span: Range<u64>,
    pace: Pace,
}

#[derive(Default)]
pub(super) struct Flow {
    /// Each chunk with the time when it has crossed the wire.
    queue: VecDeque<(Instant, Bytes)>,
    held: usize,
    pub received: u64,
    pub sent: u64,
    /// Stream positions and the rules that cut there, nearest first.
    cuts: Vec<(u64, RuleId)>,
    pub stall: Option<Stall>,
    pub pace: Option<Box<Pace>>,
    sliced: Option<Box<Sliced>>,
    pub valves: Option<Box<Valves>>,
    /// Set while the stream is bulk, in place of the queue.
    pub pipe: Option<Pipe>,
    /// How the sender ended the stream, and when that has crossed the wire.
    pub end: Option<(Instant, End)>,
    pub is_done: bool,
    /// The kernel notes when the sender's bytes arrive.
    is_stamped: bool,
}

impl Flow {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.pipe.as_ref().is_none_or(|pipe| pipe.held == 0)
    }

    pub fn wants_more(&self) -> bool {
        let has_latency = self.pace.as_ref().is_some_and(|pace| pace.has_latency());
        let capacity = if has_latency { CAPACITY_WITH_LATENCY } else { CAPACITY };
        !self.is_done
            && self.end.is_none()
            && self.held < capacity
            && (self.pipe.is_none() || self.is_empty())
    }

    /// Whether new bytes may go straight to the receiver.
    pub fn is_clear(&self) -> bool {
        self.queue.is_empty()
            && self.cuts.is_empty()
            && self.stall.is_none()
            && self.pace.is_none()
            && self.valves.is_none()
            && self.sliced_by().is_none()
    }

    /// Slices the bytes that arrive from now until [`Flow::end_message`].
    pub fn slice_message(&mut self, rule: RuleId, shaping: Shaping, key: Key) {
        let unsent = self.sliced.take().filter(|earlier| self.sent < earlier.span.end);
        let span = unsent.map_or(self.received, |earlier| earlier.span.start)..u64::MAX;
        let mut pace = Pace::default();
        pace.add(shaping.shape, key);
        self.sliced = Some(Box::new(Sliced { rule: (rule, shaping), span, pace }));
    }

    pub fn end_message(&mut self) {
        self.sliced.iter_mut().for_each(|sliced| sliced.span.end = sliced.span.end.min(self.received));
    }

    /// The rule that slices the message which is arriving.
    pub fn sliced_by(&self) -> Option<(RuleId, Shaping)> {
        self.sliced.as_ref().filter(|sliced| self.received < sliced.span.end).map(|sliced| sliced.rule)
    }

    /// The most of the next bytes to arrive that one write passes on.
    pub fn largest_slice(&self) -> usize {
        let sliced = self.sliced_by().and(self.sliced.as_ref()).map(|sliced| &sliced.pace);
        sliced
            .into_iter()
            .chain(self.pace.as_deref())
            .filter_map(Pace::largest_slice)
            .min()
            .unwrap_or(usize::MAX)
    }

    /// When the next bytes have crossed the wire.
    pub fn arrives_at(&self) -> Option<Instant> {
        self.queue.front().map(|&(due, _)| due)
    }

    pub fn transit(&mut self) -> Duration {
        self.pace.as_mut().map_or(Duration::ZERO, |pace| pace.transit())
    }

    /// Makes `rule` cut the stream after `after_bytes` more have arrived, unless it is armed already.
    pub fn arm(&mut self, rule: RuleId, after_bytes: u64) {
        if self.cuts.iter().all(|&(_, armed)| armed != rule) {
            self.cuts.push((self.received.saturating_add(after_bytes), rule));
            self.cuts.sort_unstable();
        }
    }

    /// Forgets the cuts that the bytes received so far do not reach.
    pub fn disarm(&mut self) {
        self.cuts.retain(|&(position, _)| position < self.received);
    }

    /// The rules have changed, so no cut is armed any more. What a latency held goes on at once if that changed too.
    pub fn follow_change(&mut self, earlier: Option<&Pace>) {
        self.cuts.clear();
        self.end_message();
        if !earlier.into_iter().flat_map(Pace::latencies).eq(self
            .pace
            .as_deref()
            .into_iter()
            .flat_map(Pace::latencies))
        {
            let now = Instant::now();
            self.queue.iter_mut().for_each(|(due, _)| *due = now);
            self.end.iter_mut().for_each(|(due, _)| *due = now);
        }
    }

    /// Reads from the sender. Under a latency it sets how long the bytes had `waited`, which counts towards that.
    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut Peer,
        buffer: &mut [u8],
        waited: &mut Duration,
    ) -> Poll<io::Result<usize>> {
        if !self.pace.as_ref().is_some_and(|pace| pace.has_latency()) {
            return from.poll_read(cx, buffer);
        }
        if !std::mem::replace(&mut self.is_stamped, true) {
            // Without stamps, the latency counts from the read.
            let _ = from.tcp().map(arrival::stamp);
        }
        from.poll_read_timed(cx, buffer, waited)
    }

    pub fn push(
        &mut self,
        cx: &mut Context<'_>,
        mut bytes: &[u8],
        waited: Duration,
        fin_follows: bool,
        to: &mut Peer,
    ) {
        self.received += bytes.len() as u64;
        // An error shows itself again when the queue is sent.
        if self.is_clear()
            && let Poll::Ready(Ok(written)) =
                if fin_follows { to.poll_write_last(cx, bytes) } else { to.poll_write(cx, bytes) }
        {
            self.sent += written as u64;
            bytes = &bytes[written..];
        }
        if !bytes.is_empty() {
            self.held += bytes.len() + CHUNK_COST;
            let due = Instant::now() + self.transit().saturating_sub(waited);
            self.queue.push_back((due, Bytes::copy_from_slice(bytes)));
        }
    }

    pub fn push_end(&mut self, end: End) {
        self.end = Some((
            Instant::now()
                + self.transit()
                + self.valves.as_ref().map_or(Duration::ZERO, |valves| valves.close_delay),
            end,
        ));
    }

    /// Sends all that may go now.
    pub fn send(&mut self, cx: &mut Context<'_>, to: &mut Peer) -> Halt {
        if let (Some(pipe), Some(to)) = (&mut self.pipe, to.tcp()) {
            while pipe.held > 0 {
                match pipe.poll_drain(cx, to) {
                    Poll::Ready(Ok(moved)) => self.sent += moved as u64,
                    Poll::Ready(Err(_)) => return Halt::ReceiverGone,
                    Poll::Pending => return Halt::Blocked,
                }
            }
        }
        if self.queue.is_empty() && self.end.is_none() && self.stall.is_none() {
            return Halt::Empty;
        }
        let now = Instant::now();
        match self.stall {
            Some(Stall::ForEver) => return Halt::Blocked,
            Some(Stall::Until(until)) if now < until => return Halt::Until(until),
            _ => self.stall = None,
        }
        while !self.queue.is_empty() {
            if self.valves.as_ref().is_some_and(|valves| valves.is_held) {
                return Halt::Blocked;
            }
            if let Err(halt) = self.send_some(cx, to, now) {
                return halt;
            }
        }
        // An idle connection owns no buffer.
        self.queue = VecDeque::new();
        match self.end {
            None => Halt::Empty,
            Some((due, _)) if now < due => Halt::Until(due),
            Some((_, end @ (End::Reset | End::Close))) => Halt::Ended(end),
            Some((_, End::Fin)) => match to.poll_shutdown(cx) {
                Poll::Ready(Ok(())) => Halt::Ended(End::Fin),
                Poll::Ready(Err(_)) => Halt::ReceiverGone,
                Poll::Pending => Halt::Blocked,
            },
        }
    }

    fn send_some(&mut self, cx: &mut Context<'_>, to: &mut Peer, now: Instant) -> Result<(), Halt> {
        let (due, bytes) = self.queue.front_mut().ok_or(Halt::Empty)?;
        if now < *due {
            return Err(Halt::Until(*due));
        }
        let mut length = bytes.len();
        match self.cuts.first() {
            Some(&(position, _)) if position <= self.sent => return Err(Halt::Cut(self.cuts.remove(0).1)),
            Some(&(position, _)) => length = (position - self.sent).min(length as u64) as usize,
            None => {}
        }
        let sliced = self.sliced.as_mut().filter(|sliced| sliced.span.contains(&self.sent));
        let mut paces = [sliced.map(|sliced| &mut sliced.pace), self.pace.as_deref_mut()];
        for pace in paces.iter_mut().flatten() {
            length = pace.allowance(length, *due, now).map_err(Halt::Until)?;
        }
        let Poll::Ready(written) = to.poll_write(cx, &bytes[..length]) else { return Err(Halt::Blocked) };
        let written = written.map_err(|_| Halt::ReceiverGone)?;
        bytes.advance(written);
        self.sent += written as u64;
        self.held -= written;
        paces.into_iter().flatten().for_each(|pace| pace.spend(written));
        if bytes.is_empty() {
            self.queue.pop_front();
            self.held -= CHUNK_COST;
        }
        Ok(())
    }
}
