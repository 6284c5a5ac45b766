//! What the run costs, to tell a slow client from a saturated harness or machine.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use flakeline_reports::history::{Usage, millis};
use rustix::time::{ClockId, clock_gettime};

const PULSE: Duration = Duration::from_millis(20);

fn cpu_time(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// The health of the fleet's thread, in microseconds.
#[derive(Default)]
pub(super) struct Pulse {
    worst_lag: AtomicU64,
    cpu: AtomicU64,
}

impl Pulse {
    pub async fn beat(&self) {
        loop {
            let before = Instant::now();
            tokio::time::sleep(PULSE).await;
            self.worst_lag.fetch_max(before.elapsed().saturating_sub(PULSE).as_micros() as u64, Relaxed);
            self.cpu.store(cpu_time(ClockId::ThreadCPUTime).as_micros() as u64, Relaxed);
        }
    }
}

/// Start and read it on the load's thread.
pub(super) struct Meter {
    started: Instant,
    threads: [Duration; 2],
    machine: (u64, u64),
}

impl Meter {
    pub fn start(pulse: &Pulse) -> Self {
        pulse.worst_lag.store(0, Relaxed);
        Self { started: Instant::now(), threads: thread_times(pulse), machine: machine_ticks() }
    }

    pub fn read(&self, pulse: &Pulse) -> Usage {
        let busiest = thread_times(pulse)
            .into_iter()
            .zip(self.threads)
            .map(|(now, then)| now.saturating_sub(then))
            .max();
        let (busy, all) = machine_ticks();
        let share = |part: f64, whole: f64| {
            if whole > 0.0 { ((part / whole).min(1.0) * 1000.0).round() / 1000.0 } else { 0.0 }
        };
        Usage {
            harness_cpu_ms: millis(cpu_time(ClockId::ProcessCPUTime)),
            harness_peak_bytes: crate::sys::memory("VmHWM"),
            machine_busy: share(
                busy.saturating_sub(self.machine.0) as f64,
                all.saturating_sub(self.machine.1) as f64,
            ),
            harness_busy: share(
                busiest.unwrap_or_default().as_secs_f64(),
                self.started.elapsed().as_secs_f64(),
            ),
            worst_lag_ms: pulse.worst_lag.load(Relaxed) as f64 / 1000.0,
        }
    }
}

fn thread_times(pulse: &Pulse) -> [Duration; 2] {
    [cpu_time(ClockId::ThreadCPUTime), Duration::from_micros(pulse.cpu.load(Relaxed))]
}

/// Busy and total clock ticks of the processors that this process may use.
fn machine_ticks() -> (u64, u64) {
    let allowed = rustix::thread::sched_getaffinity(None).ok();
    let (mut busy, mut all) = (0, 0);
    for line in fs::read_to_string("/proc/stat").unwrap_or_default().lines() {
        let mut words = line.split_whitespace();
        let processor = words.next().and_then(|name| name.strip_prefix("cpu")?.parse().ok());
        if processor.is_some_and(|number| {
            number < rustix::thread::CpuSet::MAX_CPU && allowed.is_none_or(|allowed| allowed.is_set(number))
        }) {
            let ticks: Vec<u64> = words.take(8).filter_map(|word| word.parse().ok()).collect();
            let (total, idle) = (ticks.iter().sum::<u64>(), ticks.iter().skip(3).take(2).sum::<u64>());
            busy += total - idle;
            all += total;
        }
    }
    (busy, all)
}
