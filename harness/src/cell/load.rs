//! Decides when each operation starts.
//!
//! Each host has a task for each operation that it may have in flight. The tasks queue, first come first served,
//! for the client's capacity.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::load::Pacing;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::clients::{Assignment, Client, pacing};
use crate::job::{Job, Target};
use crate::record::operations::OperationLog;
use crate::record::outcome::Outcome;

struct Load {
    job: Arc<Job>,
    plan: Arc<Plan>,
    log: Rc<OperationLog>,
    client: Rc<Client>,
    /// One for each worker process, or one for all.
    capacities: Vec<Semaphore>,
    targets: u64,
    operations: u64,
    started: Instant,
}

/// One host's share of the load.
struct HostQueue {
    host: usize,
    /// Among the hosts that get operations.
    position: u64,
    /// Which of the capacities, and so which worker, it uses.
    group: usize,
    next_round: Cell<u64>,
}

pub(super) async fn run(
    job: &Arc<Job>,
    plan: &Arc<Plan>,
    targets: &[Target],
    client: &Rc<Client>,
    log: &Rc<OperationLog>,
) -> Result<()> {
    if let Client::Batch(batch) = &**client {
        return batch.run().await;
    }
    if let Client::Suite(suite) = &**client {
        return suite.run().await;
    }
    let operations = plan.operations().unwrap_or(0);
    let groups = client.groups() as u64;
    let concurrency = plan.concurrency();
    let share = |group: u64| (concurrency / groups + u64::from(group < concurrency % groups)).max(1);
    let load = Rc::new(Load {
        job: Arc::clone(job),
        plan: Arc::clone(plan),
        log: Rc::clone(log),
        client: Rc::clone(client),
        capacities: (0..groups).map(|group| Semaphore::new(share(group) as usize)).collect(),
        targets: plan.targets().len() as u64,
        operations,
        started: Instant::now(),
    });
    let queues = targets.iter().enumerate().map(|(nth, &Target { host, position })| {
        Rc::new(HostQueue { host, position, group: nth % groups as usize, next_round: Cell::new(0) })
    });
    let queues: Vec<_> = queues.collect();
    let mut tasks = JoinSet::new();
    for _ in 0..plan.load.per_host.min(concurrency).min(operations.div_ceil(load.targets)) {
        queues.iter().for_each(|queue| drop(tasks.spawn_local(Rc::clone(&load).drive(Rc::clone(queue)))));
    }
    while let Some(driven) = tasks.join_next().await {
        driven??;
    }
    Ok(())
}

impl Load {
    async fn drive(self: Rc<Self>, queue: Rc<HostQueue>) -> Result<()> {
        let (job, plan) = (&self.job, &self.plan);
        let mut previous = None;
        loop {
            let round = queue.next_round.replace(queue.next_round.get() + 1);
            let focus = job.focus.as_ref();
            let op = focus.map_or(Some(round * self.targets + queue.position), |focus| {
                focus.ops.get(round as usize).copied()
            });
            let Some(op) = op.filter(|&op| op < self.operations) else { return Ok(()) };
            let scheduled = match plan.load.pacing {
                Pacing::Rate(rate) if focus.is_none() => {
                    Some(self.started + Duration::from_secs_f64(op as f64 / rate))
                }
                _ => None,
            };
            let due = match focus.filter(|_| plan.load.align.is_none()) {
                Some(focus) => {
                    Some(Instant::now() + Duration::from_secs_f64(focus.pauses_ms[round as usize] / 1000.0))
                }
                None => scheduled.or_else(|| pacing::due(&plan.load, job.seed, op, previous)),
            };
            if let Some(due) = due.filter(|&due| due > Instant::now()) {
                sleep_until(due).await;
            }
            let _capacity = self.capacities[queue.group].acquire().await?;
            // Boxed, so that ten thousand waiting hosts do not each carry a client's state.
            Box::pin(self.perform(
                Assignment { op, host: queue.host, group: queue.group },
                op / self.targets,
                scheduled,
            ))
            .await?;
            previous = Some(Instant::now());
        }
    }

    /// On a fixed schedule, latency and the deadline count from when the operation was due. Otherwise a stall
    /// would hide all the operations that it kept from starting.
    async fn perform(&self, target: Assignment, round: u64, scheduled: Option<Instant>) -> Result<()> {
        self.client.make_ready(target).await?;
        let now = Instant::now();
        let start = scheduled.unwrap_or(now);
        let deadline = start + self.plan.client.timeout();
        self.log.begin(target.host, target.op, round);
        let outcome = match now < deadline {
            true => self.client.perform(target, deadline).await?,
            false => Outcome::failed("timeout", "never sent: the operations before it took up all its time"),
        };
        self.log.end(&[(target.host, target.op)], start.elapsed(), outcome);
        Ok(())
    }
}
