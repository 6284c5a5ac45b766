//! How long `audit` and `explore` wait. A wait that is shorter than one of the client's own timers would show a defect that is
//! not there, so each comes from a flag or from the stack's options where it can, and the result states it.

use std::time::Duration;

use flakeline_reports::history::millis;
use flakeline_reports::text;
use flakeline_scenarios::plan::stacks::Stack;

const PATIENCE: Duration = Duration::from_secs(20);
const IDLE: Duration = Duration::from_secs(3);
/// Outlasts the usual DNS caches: aiohttp's 10 s, a JVM's 30 s and libcurl's 60 s.
const RECOVERY: Duration = Duration::from_secs(65);
/// On top of a timer of the client's.
const MARGIN: Duration = Duration::from_secs(5);
/// Real NATs forget this soon, so a slower timer of the client's is a true defect and is not waited for.
const SLOWEST_TIMER: Duration = Duration::from_secs(240);
/// How long glibc's resolver and Go's wait before they ask again.
pub const RESOLVER: Duration = Duration::from_secs(5);

/// What is known of the client's own timers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timers {
    /// For one attempt.
    pub timeout: Option<Duration>,
    pub connect_timeout: Option<Duration>,
    pub retries: u32,
    pub backoff: Duration,
    /// The longest that it leaves a kept connection silent, before it probes or drops it.
    pub silence: Option<Duration>,
    pub dns_cache: Option<Duration>,
}

impl Timers {
    pub fn of(stack: &Stack) -> Self {
        Self {
            timeout: stack.duration("timeout"),
            connect_timeout: stack.duration("connect_timeout"),
            retries: stack.count("retries").unwrap_or(0) as u32,
            backoff: stack.duration("backoff").unwrap_or_default(),
            silence: ["keepalive", "ping", "pool_idle"].iter().filter_map(|name| stack.duration(name)).min(),
            dns_cache: stack.duration("dns_cache"),
        }
    }

    /// When it has given up at the latest, if every attempt runs into a time-out.
    pub fn gives_up(&self) -> Option<Duration> {
        let attempt = self.timeout.max(self.connect_timeout)?;
        Some(attempt.saturating_add(self.backoff).saturating_mul(self.retries + 1))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Waits {
    /// After this an operation hangs.
    pub patience: Duration,
    /// When a server ends an idle connection.
    pub server_idle: Duration,
    /// When a NAT forgets one.
    pub nat_idle: Duration,
    /// How long the client may take to find a host again.
    pub recovery: Duration,
}

pub fn words(wait: Duration) -> String {
    text::duration(millis(wait))
}

/// The pause in which an idle `timer` runs out. It is no whole number of seconds after the usual one, or it would
/// tie with a pool's lifetime, such as the 4 s of Node's `fetch`, and the grade would be chance.
pub fn pause_for(timer: Duration) -> Duration {
    timer + (timer / 5).max(Duration::from_millis(600))
}

/// Safely longer than `timer`.
fn beyond(timer: Duration) -> Duration {
    timer + (timer / 4).max(Duration::from_secs(1))
}

impl Waits {
    /// The arguments are the flags, which come first.
    pub fn new(
        timers: &Timers,
        patience: Option<Duration>,
        idle: Option<Duration>,
        recovery: Option<Duration>,
    ) -> Self {
        let outlast = |timer: Option<Duration>, usual: Duration, add: fn(Duration) -> Duration| {
            timer.filter(|&timer| timer <= SLOWEST_TIMER).map_or(usual, |timer| add(timer).max(usual))
        };
        Self {
            patience: patience.unwrap_or(outlast(timers.gives_up(), PATIENCE, |timer| timer + MARGIN)),
            server_idle: idle.unwrap_or(IDLE),
            nat_idle: idle.unwrap_or(outlast(timers.silence, IDLE, beyond)),
            recovery: recovery.unwrap_or(outlast(timers.dns_cache, RECOVERY, |timer| timer + MARGIN)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_outlast_the_clients_own_timers_unless_a_flag_sets_them() {
        let (seconds, none) = (|count| Some(Duration::from_secs(count)), Timers::default());
        for (timers, flag, expected) in [
            (none, None, [20, 3, 3, 65]),
            (
                Timers { timeout: seconds(2), silence: seconds(1), dns_cache: seconds(10), ..none },
                None,
                [20, 3, 3, 65],
            ),
            (Timers { timeout: seconds(10), retries: 2, ..none }, None, [35, 3, 3, 65]),
            (Timers { connect_timeout: seconds(30), ..none }, None, [35, 3, 3, 65]),
            (Timers { silence: seconds(8), dns_cache: seconds(120), ..none }, None, [20, 3, 10, 125]),
            (Timers { timeout: seconds(3600), silence: seconds(7200), ..none }, None, [20, 3, 3, 65]),
            (Timers { timeout: seconds(30), silence: seconds(8), ..none }, seconds(4), [4, 4, 4, 4]),
        ] {
            let waits = Waits::new(&timers, flag, flag, flag);
            let found = [waits.patience, waits.server_idle, waits.nat_idle, waits.recovery];
            assert_eq!(found.map(|wait| wait.as_secs()), expected, "{timers:?}");
        }
    }
}
