//! The fleet's threads. They are apart from the load's, so that starting a process never delays a packet.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use flakeline_faults::threads::Threads;
use flakeline_scenarios::plan::Plan;
use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::time::sleep;

use crate::job::Job;
use crate::network::Network;
use crate::os::lag::LagMonitor;
use crate::os::machine;
use crate::record::recorder;

pub(super) struct FleetThreads {
    /// It also accepts, answers look-ups and filters SYNs.
    pub first: Handle,
    pub all: Threads,
    pub lags: Vec<Arc<LagMonitor>>,
}

/// One for each core but the load's. A host stays on one thread, so more threads than hosts are no use.
fn count(job: &Job, plan: &Plan) -> usize {
    // A close must be counted before the attempt that follows it is decided, and so must a change of rules.
    let needs_order = job.session.is_some() || plan.rules.iter().any(|rule| rule.trigger.watches_load());
    let hosts = plan.groups.iter().map(|group| group.names.len()).sum();
    if needs_order { 1 } else { job.threads.unwrap_or(machine::cores() - 1).min(hosts).max(1) }
}

impl FleetThreads {
    pub async fn start(job: &Job, plan: &Plan, network: &Arc<dyn Network>) -> Result<Self> {
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            recorder::or_trouble(Err(anyhow!("a bug in Flakeline, please report it: {panic}")));
            // This ends the process.
            report_panic(panic);
        }));
        let lags: Vec<Arc<LagMonitor>> = (0..count(job, plan)).map(|_| Arc::default()).collect();
        let start = |lag: &Arc<LagMonitor>| {
            let lag = Arc::clone(lag);
            machine::runtime_thread("fleet", async move { lag.watch().await })
        };
        let runtimes = lags.iter().map(start).collect::<Result<Vec<_>, _>>()?;
        for runtime in &runtimes {
            let network = Arc::clone(network);
            runtime.spawn(async move { network.enter_thread() }).await??;
        }
        Ok(Self { first: runtimes[0].clone(), all: Threads::new(runtimes), lags })
    }

    /// Lets the last packets of the load arrive. It waits on the threads themselves, which then cannot still be behind.
    pub async fn settle(&self) {
        join_all(
            self.all.runtimes().map(|runtime| runtime.spawn(async { sleep(Duration::from_millis(5)).await })),
        )
        .await;
    }
}
