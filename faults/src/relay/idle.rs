//! Carries out `idle` rules.
//!
//! Any packet refreshes a NAT's timer, but the kernel answers keepalive probes without telling us. The client's
//! socket remembers when it got the last answer, so the timer sleeps until it would run out and then asks. Without
//! socket diagnostics it has to watch our own socket's count of segments instead.

use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::Instant;

use super::ending::Ending;
use super::peer::Peer;
use super::{DOWN, Framing, Relay, Wake};
use crate::engine::RuleId;
use crate::kinds::Expiry;
use crate::sys::{diag, tcp};

/// Packets that follow this closely, such as a delayed ACK, belong to the activity before them.
const SAME_ACTIVITY: Duration = Duration::from_millis(50);
const SAMPLE_EVERY: Duration = Duration::from_millis(40);

pub(super) struct IdleTimer {
    rule: RuleId,
    then: Expiry,
    after: Duration,
    active_at: Instant,
    /// When the count of segments was last read, and what it was.
    sample: Option<(Instant, u32)>,
}

impl IdleTimer {
    /// The timer goes on from an `earlier` one of its kind: a request that is still on the wire has not refreshed a
    /// server's, and a change of rules has not refreshed a NAT's.
    pub fn new(rule: RuleId, after: Duration, then: Expiry, earlier: Option<&Self>) -> Self {
        let is_server = |then: Expiry| matches!(then, Expiry::Close | Expiry::Reset);
        let is_alike = |other: Expiry| is_server(then) && is_server(other) || then.is_nat() && other.is_nat();
        let goes_on = earlier.filter(|earlier| is_alike(earlier.then) && earlier.after == after);
        let (active_at, sample) =
            goes_on.map_or((Instant::now(), None), |earlier| (earlier.active_at, earlier.sample));
        Self { rule, then, after, active_at, sample }
    }

    fn refresh(&mut self, now: Instant) {
        self.active_at = now;
    }

    pub fn deadline(&self) -> Instant {
        self.active_at + self.after
    }

    /// When to look again, or nothing if the timer has run out.
    fn next_look(&mut self, client: &Peer, now: Instant) -> Option<Instant> {
        let mut next_sample = None;
        if let Some(client) = client.tcp().filter(|_| self.then.is_nat()) {
            if !diag::is_available().unwrap_or(false) {
                next_sample = Some(self.take_sample(client, now));
            } else if now >= self.deadline()
                && let Some(packet_at) = silence(client).and_then(|silence| now.checked_sub(silence))
            {
                self.note_packet(packet_at);
            }
        }
        let deadline = self.deadline();
        (now < deadline).then(|| next_sample.map_or(deadline, |due| due.min(deadline)))
    }

    fn note_packet(&mut self, at: Instant) {
        if at > self.active_at + SAME_ACTIVITY.min(self.after / 2) {
            self.active_at = at;
        }
    }

    /// Says when the next is due.
    fn take_sample(&mut self, client: &TcpStream, now: Instant) -> Instant {
        let due = self.sample.map_or(now, |(at, _)| at + SAMPLE_EVERY);
        if now < due.min(self.deadline()) {
            return due;
        }
        let segments = tcp::info(client).map_or(0, |info| info.segments_in);
        if let Some((earlier, _)) =
            self.sample.replace((now, segments)).filter(|&(_, count)| count != segments)
        {
            self.note_packet(earlier + (now - earlier) / 2);
        }
        now + SAMPLE_EVERY
    }
}

impl Relay {
    pub(super) fn note_activity(&mut self, server_owes: Option<bool>) {
        self.server_owes = server_owes.unwrap_or(self.server_owes);
        if let Some(idle) = self.idle.as_mut().filter(|idle| server_owes.is_some() || idle.then.is_nat()) {
            idle.refresh(Instant::now());
        }
    }

    pub(super) fn server_is_working(&self) -> bool {
        match self.framing {
            Framing::Turns | Framing::Detected => self.server_owes,
            Framing::Announced => self.mailbox.is_busy(),
        }
    }

    fn server_is_idle(&self) -> bool {
        !self.server_is_working() && self.flows[DOWN].is_empty() && self.flows[DOWN].end.is_none()
    }

    pub(super) fn expire_at_server(&mut self) -> Result<(), Ending> {
        let Some(idle) = self.idle.as_ref().filter(|idle| matches!(idle.then, Expiry::Close | Expiry::Reset))
        else {
            return Ok(());
        };
        if !self.server_is_idle() || Instant::now() < idle.deadline() {
            return Ok(());
        }
        self.fire(idle.rule);
        let arrives = Some(idle.deadline() + self.flows[DOWN].transit());
        Err(if idle.then == Expiry::Close { Ending::Close(arrives) } else { Ending::Reset(arrives) })
    }

    pub(super) fn time_idleness(&mut self, wake: &mut Wake) -> Result<(), Ending> {
        let server_is_idle = self.idle.is_some() && self.server_is_idle();
        let Some(idle) = &mut self.idle else { return Ok(()) };
        match idle.then {
            Expiry::Close | Expiry::Reset if server_is_idle => wake.by(idle.deadline()),
            Expiry::Close | Expiry::Reset | Expiry::Race => {}
            Expiry::Forget | Expiry::Vanish => match idle.next_look(&self.client, Instant::now()) {
                Some(due) => wake.by(due),
                None => {
                    self.host.fire_for(idle.rule, self.mailbox.audience());
                    return Err(if idle.then == Expiry::Forget {
                        Ending::Forget(idle.rule)
                    } else {
                        Ending::Vanish(idle.rule)
                    });
                }
            },
        }
        Ok(())
    }

    /// The server's FIN and the client's next request cross on the wire.
    pub(super) fn lose_race(&mut self) -> Result<(), Ending> {
        let Some(idle) = self.idle.as_ref().filter(|idle| idle.then == Expiry::Race) else { return Ok(()) };
        let has_served = match self.framing {
            Framing::Turns | Framing::Detected => self.turns.was_answered,
            Framing::Announced => self.mailbox.has_served(),
        };
        // Only a request can lose the race. Bytes between operations, such as a TLS goodbye, are none.
        if has_served
            && self.server_is_idle()
            && Instant::now() >= idle.deadline()
            && self.host.expects_requests()
        {
            self.fire(idle.rule);
            return Err(Ending::Close(Some(Instant::now() + self.flows[DOWN].transit())));
        }
        Ok(())
    }
}

/// How long ago the last packet passed, to a tick of the kernel's clock.
fn silence(client: &TcpStream) -> Option<Duration> {
    let ours = tcp::info(client).ok()?;
    let theirs = diag::acknowledged_ago(client.peer_addr().ok()?, client.local_addr().ok()?).ok().flatten();
    [ours.data_ago, ours.acknowledged_ago].into_iter().chain(theirs).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[tokio::test]
    async fn a_nats_timer_sleeps_until_its_deadline_and_ends_there() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let _client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let ours = Peer::Tcp(listener.accept().await.unwrap().0);
        let mut idle = IdleTimer::new(0, MS * 200, Expiry::Forget, None);
        let deadline = idle.deadline();
        if diag::is_available().unwrap() {
            assert_eq!(idle.next_look(&ours, deadline - MS * 200), Some(deadline));
        }
        tokio::time::sleep_until(deadline).await;
        assert_eq!(idle.next_look(&ours, Instant::now()), None);
    }
}
