//! What the run costs, to tell a slow client from a saturated harness or machine.

use std::sync::Arc;
use std::time::{Duration, Instant};

use flakeline_reports::history::{Usage, millis};
use rustix::time::ClockId;

use crate::os::lag::LagMonitor;
use crate::os::machine::{self, cpu_time};

/// Start and read it on the load's thread.
pub(super) struct Meter<'a> {
    fleet: &'a [Arc<LagMonitor>],
    started: Instant,
    threads: Vec<Duration>,
    ticks: (u64, u64),
}

impl<'a> Meter<'a> {
    pub fn start(fleet: &'a [Arc<LagMonitor>]) -> Self {
        take_worst_lag(fleet);
        Self { fleet, started: Instant::now(), threads: thread_times(fleet), ticks: machine::ticks() }
    }

    pub fn read(self) -> Usage {
        let used = thread_times(self.fleet).into_iter().zip(self.threads);
        let busiest = used.map(|(now, then)| now.saturating_sub(then)).max().unwrap_or_default();
        let (busy, all) = machine::ticks();
        Usage {
            harness_cpu_ms: millis(cpu_time(ClockId::ProcessCPUTime)),
            harness_peak_bytes: machine::memory("VmHWM"),
            machine_busy: share(
                busy.saturating_sub(self.ticks.0) as f64,
                all.saturating_sub(self.ticks.1) as f64,
            ),
            harness_busy: share(busiest.as_secs_f64(), self.started.elapsed().as_secs_f64()),
            worst_lag_ms: millis(take_worst_lag(self.fleet)),
        }
    }
}

fn thread_times(fleet: &[Arc<LagMonitor>]) -> Vec<Duration> {
    fleet.iter().map(|thread| thread.cpu()).chain([cpu_time(ClockId::ThreadCPUTime)]).collect()
}

fn take_worst_lag(fleet: &[Arc<LagMonitor>]) -> Duration {
    fleet.iter().map(|thread| thread.take_worst_lag()).max().unwrap_or_default()
}

fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { ((part / whole).min(1.0) * 1000.0).round() / 1000.0 } else { 0.0 }
}
