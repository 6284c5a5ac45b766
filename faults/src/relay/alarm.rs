//! Wakes tasks to a tenth of a millisecond. The runtime's own timers are up to two milliseconds late, which would be
//! added to every injected latency.
//!
//! An alarm only hastens a wake-up: whoever sets one also keeps a timer of the runtime's. So nothing breaks when
//! descriptors are short, time is virtual, or the task that rings has gone with its runtime.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};

use crate::sys::ready;

/// The least time between two rings, so that a busy proxy rings for several connections at once.
const GRAIN: Duration = Duration::from_micros(100);
/// A longer wait needs no such precision. A clock that nobody has set for this long is given up.
const HORIZON: Duration = Duration::from_secs(2);

thread_local! {
    static CLOCK: RefCell<Weak<Clock>> = const { RefCell::new(Weak::new()) };
}

struct Clock {
    timer: Arc<OwnedFd>,
    alarms: Mutex<Alarms>,
}

#[derive(Default)]
struct Alarms {
    /// By when each is due, and then by how many were set before it.
    waiting: BTreeMap<(Instant, u64), Waker>,
    set: u64,
}

pub(super) fn set(due: tokio::time::Instant, waker: &Waker) {
    let wait = due - tokio::time::Instant::now();
    let Some(clock) = (wait < HORIZON).then(Clock::of_this_thread).flatten() else { return };
    let alarms = &mut *clock.alarms.lock();
    let key = (Instant::now() + wait, alarms.set);
    alarms.set += 1;
    if alarms.waiting.first_key_value().is_none_or(|(first, _)| key < *first) {
        clock.wind(wait);
    }
    alarms.waiting.insert(key, waker.clone());
}

impl Clock {
    fn of_this_thread() -> Option<Arc<Self>> {
        CLOCK.with_borrow_mut(|own| {
            own.upgrade().or_else(|| {
                let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC).ok()?;
                let clock = Arc::new(Self { timer: Arc::new(timer), alarms: Mutex::default() });
                *own = Arc::downgrade(&clock);
                tokio::spawn(Arc::clone(&clock).ring());
                Some(clock)
            })
        })
    }

    fn wind(&self, wait: Duration) {
        let it_value = wait.max(GRAIN).try_into().unwrap_or_default();
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        let _ = timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once);
    }

    async fn ring(self: Arc<Self>) -> io::Result<()> {
        let timer = ready::watch(Arc::clone(&self.timer))?;
        loop {
            // Winding the timer resets it, so it need not be read.
            timer.readable().await?.clear_ready();
            let (waiting, now) = (&mut self.alarms.lock().waiting, Instant::now());
            if waiting.is_empty() {
                return Ok(());
            }
            while let Some(alarm) = waiting.first_entry().filter(|alarm| alarm.key().0 <= now) {
                alarm.remove().wake();
            }
            self.wind(waiting.first_key_value().map_or(HORIZON, |(&(due, _), _)| due - now));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::task::Poll;

    use super::*;

    #[tokio::test]
    async fn each_alarm_rings_with_no_other_timer_and_none_early() {
        let (start, rung) = (tokio::time::Instant::now(), Arc::new(Mutex::new(Vec::new())));
        let sleeper = |ms: u64| {
            let (due, rung, mut is_set) = (start + Duration::from_millis(ms), Arc::clone(&rung), false);
            tokio::spawn(poll_fn(move |cx| {
                if !std::mem::replace(&mut is_set, true) {
                    set(due, cx.waker());
                    return Poll::Pending;
                }
                rung.lock().push((ms, due <= tokio::time::Instant::now()));
                Poll::Ready(())
            }))
        };
        let all = futures_util::future::join_all([30, 10, 20].map(sleeper));
        tokio::time::timeout(Duration::from_secs(100), all).await.unwrap();
        rung.lock().sort();
        assert_eq!(*rung.lock(), [(10, true), (20, true), (30, true)]);
    }
}
