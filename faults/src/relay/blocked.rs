//! Notices that nobody waits for a blocked connection any more.

use std::time::Duration;

use tokio::time::Instant;

use super::ending::Ending;
use super::flow::{End, Stall};
use super::peer::Peer;
use super::{DOWN, Relay, UP, Wake};
use crate::sys::diag;

/// How often a blocked connection checks whether anyone still waits for it.
const WATCH: Duration = Duration::from_millis(100);

impl Relay {
    /// A blocked flow reads no more, so it would never learn that its sender has gone.
    pub(super) fn watch(
        &mut self,
        is_blocked: [bool; 2],
        server: &Peer,
        wake: &mut Wake,
    ) -> Result<(), Ending> {
        if is_blocked == [false; 2] {
            self.watch_at = None;
            return Ok(());
        }
        let now = Instant::now();
        if self.watch_at.take_if(|&mut due| due <= now).is_some() {
            let was_reset = |side: usize, sender: &Peer| {
                matches!(self.flows[side].end, Some((_, End::Reset))) || sender.has_failed()
            };
            let is_stalled = |side: usize| matches!(self.flows[side].stall, Some(Stall::ForEver));
            let server_failed = is_blocked[DOWN] && !is_stalled(DOWN) && was_reset(DOWN, server);
            let client_left = (is_stalled(UP) || is_stalled(DOWN)) && self.client_has_closed();
            if server_failed || client_left || (is_blocked[UP] && was_reset(UP, &self.client)) {
                return Err(Ending::Reset(None));
            }
        }
        wake.by(*self.watch_at.get_or_insert(now + WATCH));
        Ok(())
    }

    /// A FIN alone may be a half-close, after which the client still waits.
    fn client_has_closed(&self) -> bool {
        let has_stopped_sending = !self.flows[UP].wants_more();
        has_stopped_sending
            && self.client.tcp().is_none_or(|client| match (client.peer_addr(), client.local_addr()) {
                (Ok(theirs), Ok(ours)) => matches!(diag::is_held(theirs, ours, WATCH), Ok(false)),
                _ => true,
            })
    }
}
