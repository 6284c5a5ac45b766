//! The rules that wait for no bytes: those that are drawn for a whole connection, and the cuts at `now`.

use std::time::Duration;

use tokio::time::Instant;

use super::draws::cut_fault;
use super::ending::Ending;
use super::{DOWN, Relay, UP, Wake};
use crate::engine::{Opportunity, RuleId};
use crate::kinds::{Cut, Expiry, Fault, Lifetime, Point};
use crate::rule::Rule;

pub(super) struct Clock {
    /// The engine's time when the windows were last looked at, and when the next of them opens or closes.
    looked_at: Duration,
    next_edge: Option<Instant>,
    /// The rules of [`Point::Connection`] that selected this one, while their windows last.
    in_force: Vec<RuleId>,
    /// When the first of those ends it, and how.
    end: Option<(Instant, RuleId, Expiry)>,
}

impl Relay {
    /// Draws the rules anew, as the connection is accepted or the rules change.
    pub(super) fn start_clock(&mut self) {
        let engine = self.host.engine();
        if self.clock.is_some() || engine.has(Point::Connection) || engine.has(Point::Now) {
            let now = engine.now();
            self.set_clock(now, self.draw_for_connection(Point::Connection, |_| true));
        }
    }

    pub(super) fn keep_time(&mut self, wake: &mut Wake) -> Result<(), Ending> {
        if self.clock.as_ref().and_then(|clock| clock.next_edge).is_some_and(|edge| edge <= Instant::now()) {
            self.pass_edge()?;
        }
        let Some(&Clock { next_edge, end, .. }) = self.clock.as_deref() else { return Ok(()) };
        next_edge.into_iter().for_each(|edge| wake.by(edge));
        let Some((due, rule, then)) = end else { return Ok(()) };
        if Instant::now() < due {
            wake.by(due);
            return Ok(());
        }
        self.fire_unprompted(rule);
        Err(match then {
            Expiry::Close | Expiry::Race => Ending::Close(None),
            Expiry::Reset => Ending::Reset(None),
            Expiry::Forget => Ending::Forget(rule),
            Expiry::Vanish => Ending::Vanish(rule),
        })
    }

    fn pass_edge(&mut self) -> Result<(), Ending> {
        let Some(Clock { looked_at, mut in_force, .. }) = self.clock.take().map(|clock| *clock) else {
            return Ok(());
        };
        let now = self.host.engine().now();
        let has_opened = |rule: &Rule| {
            rule.trigger
                .window
                .as_ref()
                .and_then(|window| window.opened_at(now))
                .is_some_and(|at| at > looked_at)
        };
        in_force.retain(|&rule| {
            let rule = self.host.engine().rule(rule);
            !has_opened(rule) && rule.trigger.window.as_ref().is_none_or(|window| window.contains(now))
        });
        in_force.extend(self.draw_for_connection(Point::Connection, has_opened));
        self.set_clock(now, in_force);
        for rule in self.draw_for_connection(Point::Now, has_opened) {
            let Some(Cut { how, .. }) = cut_fault(self.host.fault(rule)) else { continue };
            self.fire_unprompted(rule);
            self.carry_out(rule, how, &[UP, DOWN])?;
        }
        Ok(())
    }

    fn set_clock(&mut self, now: Duration, in_force: Vec<RuleId>) {
        let (mut ends, mut paths) = (Vec::new(), Vec::new());
        for &rule in &in_force {
            match *self.host.fault(rule) {
                Fault::Lifetime(Lifetime { after, then }) => {
                    ends.extend(self.accepted.checked_add(after).map(|due| (due, rule, then)))
                }
                Fault::Mtu(mtu) => paths.push((rule, mtu)),
                Fault::Connect(_)
                | Fault::Down(_)
                | Fault::Cut(_)
                | Fault::Shaping(_)
                | Fault::Idle(_)
                | Fault::Dns(_)
                | Fault::Protocol(_) => {}
            }
        }
        self.set_path(&paths);
        let edge = self.host.next_window_edge(&[Point::Connection, Point::Now], now);
        self.clock = Some(Box::new(Clock {
            looked_at: now,
            next_edge: Instant::now().checked_add(edge - now),
            in_force,
            end: ends.into_iter().min_by_key(|&(due, rule, _)| (due, rule)),
        }));
    }

    fn draw_for_connection(&self, point: Point, applies: impl Fn(&Rule) -> bool) -> Vec<RuleId> {
        let opportunity = self.opportunity(point);
        self.host.decide(Opportunity { connection: Some(self.turns.number), ..opportunity }, applies)
    }

    fn fire_unprompted(&self, rule: RuleId) {
        let op = self.host.scope();
        match self.server_is_working() || (op.is_some() && op == self.turns.op) {
            true => self.host.fire_in_use(rule, self.mailbox.audience()),
            false => self.fire(rule),
        }
    }
}
