//! Turns the traffic of a connection into opportunities, and selected rules into settings of its flows.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use socket2::SockRef;
use tokio::time::Instant;

use super::ending::Ending;
use super::flow::Stall;
use super::idle::IdleTimer;
use super::{DOWN, Framing, Relay, UP};
use crate::engine::{Event, Identity, Opportunity, RuleId};
use crate::kinds::{Cut, Direction, Fault, Idle, Interruption, Point, Shape, Shaping};
use crate::rule::Rule;
use crate::sys::{diag, filter};

/// What the relay has seen of the conversation.
#[derive(Default)]
pub(super) struct Turns {
    /// The host's serial number and operation when the client last spoke.
    serial: u64,
    pub op: Option<u64>,
    /// When the clock alone makes the shaping rules due to be drawn again.
    edge: Duration,
    client_spoke: bool,
    client_spoke_last: bool,
    pub was_answered: bool,
    /// A rule that slices the handshake, whose reply is still to come.
    slices_reply: Option<RuleId>,
    /// Loss in force, by flow.
    loss: [f64; 2],
    /// The connection's number among its host's.
    pub number: u64,
    /// The client's latest turn in words, if anything reads those, and how many it has had.
    step: Option<Box<str>>,
    count: u8,
    /// The shaping rules in force.
    pub shaped_by: Vec<(RuleId, Shaping)>,
}

pub(super) fn cut_fault(fault: &Fault) -> Option<Cut> {
    match *fault {
        Fault::Cut(cut) => Some(cut),
        Fault::Connect(_)
        | Fault::Down(_)
        | Fault::Shaping(_)
        | Fault::Idle(_)
        | Fault::Lifetime(_)
        | Fault::Mtu(_)
        | Fault::Dns(_)
        | Fault::Protocol(_) => None,
    }
}

impl Relay {
    pub(super) fn opportunity(&self, point: Point) -> Opportunity<'_> {
        let identity = Identity { connection: Some(self.turns.number), step: self.turns.step.as_deref() };
        Opportunity { identity, ..Opportunity::at(point, Some(self.via)) }
    }

    /// Describes the turn that these bytes begin, if they begin one.
    pub(super) fn name_turn(&mut self, side: usize, bytes: &[u8]) {
        if side == UP
            && self.framing == Framing::Turns
            && self.host.engine().names_steps()
            && (!self.turns.client_spoke_last || self.turns.op != self.host.scope())
        {
            self.turns.count = self.turns.count.saturating_add(1);
            self.turns.step = Some(crate::step::of_turn(bytes, self.turns.count).into());
        }
    }

    pub(super) fn list_answer(&self, side: usize, length: usize) {
        if side == DOWN && self.host.engine().lists_steps() {
            let (host, connection) = (&self.host.spec().name, self.turns.number);
            self.host.engine().report(Event::Answer { host, connection, bytes: length as u64 });
        }
    }

    fn decide(&self, point: Point) -> Vec<RuleId> {
        self.host.decide(
            Opportunity {
                connection: (point == Point::Use).then_some(self.turns.number),
                ..self.opportunity(point)
            },
            |_| true,
        )
    }

    /// The rules that act as the connection is accepted.
    pub(super) fn on_accept(&mut self) -> Result<(), Ending> {
        self.turns.op = self.host.scope();
        for rule in self.decide(Point::Accept) {
            self.cut(rule, &[UP, DOWN])?;
        }
        self.draw_shaping(|_| false);
        self.start_clock();
        Ok(())
    }

    /// Takes up the rules of the engine's successor.
    pub(super) fn follow_change(&mut self) -> Result<(), Ending> {
        let latest = self.host.latest();
        let earlier = std::mem::replace(&mut self.host, latest);
        if earlier.generation() == self.host.generation() {
            return Ok(());
        }
        self.turns.slices_reply = None;
        self.start_clock();
        let names: Vec<&str> =
            self.turns.shaped_by.iter().map(|&(rule, _)| earlier.engine().rule(rule).name.as_str()).collect();
        let paces = self.flows.each_mut().map(|flow| flow.pace.take());
        let discarded =
            self.flows.each_ref().map(|flow| flow.valves.as_ref().is_some_and(|valves| valves.discards));
        self.draw_shaping(|rule| names.contains(&rule.name.as_str()));
        for ((flow, pace), discarded) in self.flows.iter_mut().zip(paces).zip(discarded) {
            flow.follow_change(pace.as_deref());
            // Its stream has a hole, so it cannot simply go on.
            if discarded && !flow.valves.as_ref().is_some_and(|valves| valves.discards) {
                return Err(Ending::Close(None));
            }
        }
        Ok(())
    }

    /// Called before the flow is given bytes that have just arrived on `side`.
    pub(super) fn on_bytes(&mut self, side: usize) -> Result<(), Ending> {
        if side == UP {
            self.lose_race()?;
        }
        let is_stale = self.turns.serial != self.host.serial();
        if side == UP && is_stale {
            let op = self.host.scope();
            if std::mem::replace(&mut self.turns.op, op) != op {
                self.turns.client_spoke_last = false;
                self.flows.iter_mut().for_each(|flow| flow.disarm());
            }
        }
        let is_past_edge = self.turns.edge != Duration::MAX && self.host.engine().now() >= self.turns.edge;
        if (side == UP && is_stale) || is_past_edge {
            self.draw_shaping(|_| false);
        }
        if std::mem::replace(&mut self.turns.client_spoke_last, side == UP) == (side == UP) {
            return Ok(());
        }
        self.flows[UP].end_message();
        if side == DOWN {
            self.turns.was_answered = true;
            self.turns.slices_reply.take().into_iter().for_each(|rule| self.slice(rule, DOWN));
            if self.framing == Framing::Turns {
                self.decide(Point::Response).into_iter().for_each(|rule| self.arm(rule, DOWN));
            }
            return Ok(());
        }

        self.flows[DOWN].end_message();
        if !std::mem::replace(&mut self.turns.client_spoke, true) {
            self.decide(Point::Handshake).into_iter().for_each(|rule| self.arm(rule, UP));
        }
        let is_ours = |fault: &Fault| self.framing == Framing::Turns || !fault.properties().knows_action;
        let selected = self.host.decide(self.opportunity(Point::Request), |rule| is_ours(&rule.fault));
        selected.into_iter().for_each(|rule| self.arm(rule, UP));
        Ok(())
    }

    /// Shows the same bytes to the rules that have a pattern.
    pub(super) fn overhear(&mut self, side: usize, bytes: &[u8]) {
        if !self.host.engine().reads_content()
            || self.framing != Framing::Turns
            || self.mailbox.host_overhears.load(Relaxed)
        {
            return;
        }
        let selected = match side {
            UP => self.mailbox.overheard.lock().client_sends(&self.host, self.via, bytes),
            _ => self.mailbox.overheard.lock().server_sends(&self.host, self.via),
        };
        selected.into_iter().for_each(|rule| self.arm(rule, side));
    }

    /// Sets a selected rule on the message that is about to arrive on `side`.
    pub(super) fn arm(&mut self, rule: RuleId, side: usize) {
        if let Some(Cut { after_bytes, .. }) = cut_fault(self.host.fault(rule)) {
            self.flows[side].arm(rule, after_bytes);
        } else if let Fault::Shaping(Shaping { direction, .. }) = *self.host.fault(rule) {
            self.fire(rule);
            if direction != Direction::Downstream {
                self.slice(rule, side);
            }
            if direction != Direction::Upstream && self.host.properties(rule).point == Point::Handshake {
                self.turns.slices_reply = Some(rule);
            }
        }
    }

    fn slice(&mut self, rule: RuleId, side: usize) {
        if let Fault::Shaping(shaping) = *self.host.fault(rule) {
            self.flows[side].slice_message(rule, shaping, self.host.side_key(rule).at(side as u64));
        }
    }

    /// Fires a cut. A stall holds up the flows of `sides`; any other cut ends the connection.
    pub(super) fn cut(&mut self, rule: RuleId, sides: &[usize]) -> Result<(), Ending> {
        let Some(Cut { how, .. }) = cut_fault(self.host.fault(rule)) else { return Ok(()) };
        self.interrupt(rule, how, sides)
    }

    pub(super) fn interrupt(
        &mut self,
        rule: RuleId,
        how: Interruption,
        sides: &[usize],
    ) -> Result<(), Ending> {
        self.fire(rule);
        if sides.contains(&DOWN) {
            self.mailbox.receipts.lock().held_up();
        }
        self.carry_out(rule, how, sides)
    }

    pub(super) fn carry_out(
        &mut self,
        rule: RuleId,
        how: Interruption,
        sides: &[usize],
    ) -> Result<(), Ending> {
        let pause = match how {
            Interruption::Reset => return Err(Ending::Reset(None)),
            Interruption::Close => return Err(Ending::Close(None)),
            Interruption::Vanish => return Err(Ending::Vanish(rule)),
            Interruption::Stall(pause) => pause,
        };
        for &side in sides {
            let stall = &mut self.flows[side].stall;
            *stall = Some(match (*stall, pause) {
                (Some(Stall::ForEver), _) | (_, None) => Stall::ForEver,
                (Some(Stall::Until(until)), Some(pause)) => Stall::Until(until.max(Instant::now()) + pause),
                (None, Some(pause)) => Stall::Until(Instant::now() + pause),
            });
        }
        self.stalled_by = self.flows[UP].end.is_none().then(|| self.host.linger(rule));
        Ok(())
    }

    /// A rule that `was_in_force` goes on without firing again.
    fn draw_shaping(&mut self, was_in_force: impl Fn(&Rule) -> bool) {
        self.turns.serial = self.host.serial();
        self.turns.edge = self.host.next_edge(Point::Use);
        self.flows.iter_mut().for_each(|flow| flow.pace = None);
        let valves = self.flows.each_mut().map(|flow| flow.valves.take());
        self.turns.shaped_by.clear();
        let earlier = self.idle.take();
        let mut loss = [0.0; 2];
        for rule in self.decide(Point::Use) {
            match *self.host.fault(rule) {
                Fault::Idle(Idle { after, then }) => {
                    let idle = IdleTimer::new(rule, after, then, earlier.as_deref());
                    if self.idle.as_ref().is_none_or(|other| idle.deadline() < other.deadline()) {
                        self.idle = Some(Box::new(idle));
                    }
                }
                Fault::Shaping(shaping @ Shaping { shape, direction }) => {
                    self.turns.shaped_by.push((rule, shaping));
                    if !was_in_force(self.host.engine().rule(rule)) {
                        self.fire(rule);
                    }
                    let sides: &[usize] = match direction {
                        Direction::Upstream => &[UP],
                        Direction::Downstream => &[DOWN],
                        Direction::Both => &[UP, DOWN],
                    };
                    for &side in sides {
                        match shape {
                            Shape::Valve(valve) => self.flows[side].valves.get_or_insert_default().add(valve),
                            Shape::Loss { share } => loss[side] += share * (1.0 - loss[side]),
                            Shape::Latency { .. } | Shape::Throttle { .. } | Shape::Slice { .. } => self
                                .flows[side]
                                .pace
                                .get_or_insert_default()
                                .add(shape, self.host.side_key(rule).at(side as u64)),
                        }
                    }
                }
                Fault::Connect(_)
                | Fault::Down(_)
                | Fault::Cut(_)
                | Fault::Lifetime(_)
                | Fault::Mtu(_)
                | Fault::Dns(_)
                | Fault::Protocol(_) => {}
            }
        }
        for side in [UP, DOWN] {
            if let Some((new, old)) = self.flows[side].valves.as_mut().zip(valves[side].as_ref()) {
                new.inherit(old);
            }
            if std::mem::replace(&mut self.turns.loss[side], loss[side]) != loss[side]
                && let Err(error) = self.set_loss(side, loss[side])
            {
                self.host.engine().report(Event::Trouble {
                    what: &format!("cannot make a connection lose packets: {error}"),
                });
            }
        }
    }

    /// A socket has one filter, so this one serves both `loss` and `mtu`.
    pub(super) fn filter_upstream(&self) -> io::Result<()> {
        let client = self.client.tcp().ok_or(io::ErrorKind::Unsupported)?;
        let most = self.path.as_ref().and_then(|path| path.longest_upstream_segment()).unwrap_or(u32::MAX);
        SockRef::from(client).attach_filter(&filter::drop_longer_and_share(most, self.turns.loss[UP]))
    }

    /// A socket filter drops only what arrives, so downstream loss is set on the client's own socket.
    fn set_loss(&self, side: usize, share: f64) -> io::Result<()> {
        if side == UP {
            return self.filter_upstream();
        }
        let client = self.client.tcp().ok_or(io::ErrorKind::Unsupported)?;
        let (Ok(theirs), Ok(ours)) = (client.peer_addr(), client.local_addr()) else { return Ok(()) };
        diag::borrow(theirs, ours)?
            .map_or(Ok(()), |socket| SockRef::from(&socket).attach_filter(&filter::drop_share(share)))
    }
}
