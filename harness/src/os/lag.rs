//! Whether an event loop gets its turns.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::time::ClockId;

use crate::os::machine;

const PERIOD: Duration = Duration::from_millis(20);
/// A beat that is later than this is a stall.
const STALL: Duration = Duration::from_millis(100);
const STALLS_KEPT: usize = 1000;

#[derive(Default)]
pub struct LagMonitor(Mutex<State>);

#[derive(Default)]
struct State {
    /// When the next beat should come.
    due: Option<Instant>,
    stalls: VecDeque<(Instant, Instant)>,
    worst_lag: Duration,
    cpu: Duration,
}

impl LagMonitor {
    /// Runs for ever on the loop that it watches.
    pub async fn watch(&self) {
        loop {
            let due = Instant::now() + PERIOD;
            self.0.lock().due = Some(due);
            tokio::time::sleep_until(due.into()).await;
            let (state, now) = (&mut *self.0.lock(), Instant::now());
            state.cpu = machine::cpu_time(ClockId::ThreadCPUTime);
            state.worst_lag = state.worst_lag.max(now - due);
            state.due = None;
            if now - due > STALL {
                state.stalls.truncate(STALLS_KEPT);
                state.stalls.push_front((due, now));
            }
        }
    }

    /// How much of the last `span` the loop was stalled, counting a stall that has not ended.
    pub fn stalled_within(&self, span: Duration) -> Duration {
        let (state, now) = (self.0.lock(), Instant::now());
        let current = state.due.filter(|&due| now - due > STALL).map(|due| (due, now));
        let stalls = state.stalls.iter().copied().chain(current);
        stalls.map(|(start, end)| (now - start).min(span).saturating_sub(now - end)).sum()
    }

    /// The worst lag since the last call.
    pub fn take_worst_lag(&self) -> Duration {
        std::mem::take(&mut self.0.lock().worst_lag)
    }

    /// What its thread has used.
    pub fn cpu(&self) -> Duration {
        self.0.lock().cpu
    }
}
