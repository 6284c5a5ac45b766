//! Carries out `mtu` rules.
//!
//! A socket filter drops the client's large packets, so its own kernel retransmits, probes and gives up. The server's
//! are never sent at all. If the relay sent them, the kernel that it shares with the client would probe for it too, and
//! the client's `tcp_mtu_probing` would seem to cure downloads.

use std::io;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::Instant;

use super::ending::Ending;
use super::flow::Stall;
use super::{DOWN, Relay, UP, Wake};
use crate::engine::{Event, Lingering, RuleId};
use crate::kinds::{Direction, Interruption, Mtu};
use crate::sys::{diag, overflow, tcp};

const TCP_HEADER: u32 = 20;
const TIMESTAMPS: u32 = 12;
/// A filter does not say when it drops a packet, so its count is read this often.
const LOOK_EVERY: Duration = Duration::from_millis(25);
/// The kernel goes on sending for a client that has closed its socket, and by then it has probed if it is going to.
const LAST_CHANCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Path {
    up: Option<Upstream>,
    /// The rule, and the longest write that makes no packet too large for it.
    down: Option<(RuleId, usize)>,
    /// The stall of the downstream flow is the path's doing.
    holds_downstream: bool,
}

struct Upstream {
    rule: RuleId,
    longest_segment: u32,
    look_at: Instant,
    /// What the socket had dropped, and how many of the client's segments had not arrived, at the last look.
    drops: u32,
    missing: u32,
    stuck: Option<Stuck>,
}

/// The stream waits for a packet that was dropped.
struct Stuck {
    since: Instant,
    position: u64,
    /// Set while the client holds the connection.
    suspect: Option<Lingering>,
}

impl Upstream {
    /// The socket also counts a keepalive probe as dropped, so the client's count of what it has sent must agree.
    fn has_dropped_more(&mut self, client: &TcpStream) -> bool {
        let drops = overflow::drops(client).unwrap_or(self.drops);
        if std::mem::replace(&mut self.drops, drops) == drops {
            return false;
        }
        let count = || {
            let sent = diag::data_segments_out(client.peer_addr().ok()?, client.local_addr().ok()?)?;
            Some(sent.saturating_sub(tcp::info(client).ok()?.data_segments_in))
        };
        count().is_none_or(|missing| std::mem::replace(&mut self.missing, missing) < missing)
    }
}

impl Path {
    pub fn longest_upstream_segment(&self) -> Option<u32> {
        self.up.as_ref().map(|up| up.longest_segment)
    }
}

impl Relay {
    /// Of several rules, the tightest holds in each direction.
    pub(super) fn set_path(&mut self, rules: &[(RuleId, Mtu)]) {
        if self.path.is_none() && !self.host.engine().limits_packets() {
            return;
        }
        let tightest = |other_way: Direction| {
            let acting = rules.iter().filter(|(_, mtu)| mtu.direction != other_way);
            acting.map(|&(rule, mtu)| (mtu.largest_segment(self.via.family), rule)).min()
        };
        let (up, down) = (tightest(Direction::Downstream), tightest(Direction::Upstream));
        let down = down.map_or(Ok(None), |(most, rule)| {
            self.longest_write(most).map(|longest| longest.map(|longest| (rule, longest)))
        });
        let path = self.path.get_or_insert_default();
        if path.up.as_ref().map(|up| (up.longest_segment, up.rule)) != up {
            let look_at = Instant::now() + LOOK_EVERY;
            path.up = up.map(|(longest_segment, rule)| Upstream {
                rule,
                longest_segment,
                look_at,
                drops: 0,
                missing: 0,
                stuck: None,
            });
        }
        path.down = *down.as_ref().unwrap_or(&None);
        if path.down.is_none() && std::mem::take(&mut path.holds_downstream) {
            self.flows[DOWN].stall = None;
        }
        // Also with no rule, since the socket began with its listener's filter.
        if let Err(error) = down.and(self.filter_upstream()) {
            self.host
                .engine()
                .report(Event::Trouble { what: &format!("cannot limit a connection's packets: {error}") });
        }
    }

    /// Nothing if the client's MSS keeps every segment within `most`.
    fn longest_write(&self, most: u32) -> io::Result<Option<usize>> {
        let client = self.client.tcp().ok_or(io::ErrorKind::Unsupported)?;
        let options = if tcp::info(client)?.has_timestamps { TIMESTAMPS } else { 0 };
        let is_too_large = tcp::announced_mss(client)? + TCP_HEADER > most;
        Ok(is_too_large.then(|| most.saturating_sub(TCP_HEADER + options) as usize))
    }

    /// Called before the downstream flow is given `length` bytes that have just arrived.
    pub(super) fn measure_downstream(&mut self, length: usize) {
        if let Some((rule, longest)) = self.path.as_ref().and_then(|path| path.down)
            && length.min(self.flows[DOWN].largest_slice()) > longest
        {
            self.flows[DOWN].arm(rule, 0);
        }
    }

    pub(super) fn narrows_downstream(&self, rule: RuleId) -> bool {
        self.path.as_ref().and_then(|path| path.down).is_some_and(|(own, _)| own == rule)
    }

    /// The flow has come to the first packet that is too large. Nothing behind that can reach the client's program.
    pub(super) fn hold_downstream(&mut self, rule: RuleId) -> Result<(), Ending> {
        self.path.get_or_insert_default().holds_downstream =
            !matches!(self.flows[DOWN].stall, Some(Stall::ForEver));
        self.interrupt(rule, Interruption::Stall(None), &[DOWN])
    }

    /// Fires the rule when the filter begins to drop packets.
    pub(super) fn watch_upstream(&mut self, wake: &mut Wake) -> Result<(), Ending> {
        let up =
            self.path.as_mut().and_then(|path| path.up.as_mut()).filter(|_| self.flows[UP].end.is_none());
        let Some((up, client)) = up.zip(self.client.tcp()) else {
            self.path.iter_mut().flat_map(|path| &mut path.up).for_each(|up| up.stuck = None);
            return Ok(());
        };
        let (now, position) = (Instant::now(), self.flows[UP].received);
        if up.look_at <= now {
            up.look_at = now + LOOK_EVERY;
            let has_dropped = up.has_dropped_more(client);
            match &mut up.stuck {
                Some(stuck) if stuck.position < position => up.stuck = None,
                Some(stuck) if !is_held(client, now - stuck.since) => {
                    stuck.suspect = None;
                    if now >= stuck.since + LAST_CHANCE {
                        return Err(Ending::Reset(None));
                    }
                }
                None if has_dropped => {
                    self.host.fire_for(up.rule, self.mailbox.audience());
                    up.stuck = Some(Stuck { since: now, position, suspect: Some(self.host.linger(up.rule)) });
                }
                Some(_) | None => {}
            }
        }
        wake.by(up.look_at);
        Ok(())
    }
}

fn is_held(client: &TcpStream, age: Duration) -> bool {
    let ends = client.peer_addr().and_then(|theirs| Ok((theirs, client.local_addr()?)));
    ends.is_ok_and(|(theirs, ours)| diag::is_held(theirs, ours, age).unwrap_or(true))
}
