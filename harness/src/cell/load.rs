//! Decides when each operation starts.
//!
//! Each host has a turn for each operation that it may have in flight. The turns queue, first come first served, for
//! the client's capacity. One that waits is a few words and no task, since a fleet may have very many.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::load::Pacing;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{JoinSet, spawn_local};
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
    queues: Vec<HostQueue>,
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

/// A host's next operation.
struct Turn {
    /// The host's position in the load's `queues`.
    queue: usize,
    op: u64,
    scheduled: Option<Instant>,
    /// Where it waits. The line closes once no turn is left that could join it.
    line: UnboundedSender<Turn>,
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
    let queues = targets.iter().enumerate().map(|(nth, &Target { host, position })| HostQueue {
        host,
        position,
        group: nth % groups as usize,
        next_round: Cell::new(0),
    });
    let load = Rc::new(Load {
        job: Arc::clone(job),
        plan: Arc::clone(plan),
        log: Rc::clone(log),
        client: Rc::clone(client),
        queues: queues.collect(),
        targets: plan.targets().len() as u64,
        operations,
        started: Instant::now(),
    });
    // One for each worker process, or one for all.
    let (lines, waiting): (Vec<_>, Vec<_>) = (0..groups).map(|_| unbounded_channel()).unzip();
    for _ in 0..plan.load.per_host.min(concurrency).min(operations.div_ceil(load.targets)) {
        load.queues
            .iter()
            .enumerate()
            .for_each(|(nth, queue)| load.line_up(nth, lines[queue.group].clone(), None));
    }
    drop(lines);
    let each =
        (0..).zip(waiting).map(|(group, waiting)| Rc::clone(&load).serve(waiting, share(group) as usize));
    try_join_all(each).await.map(drop)
}

impl Load {
    /// Has the host's next operation, if there is one, join the line when it is due. `previous` is when its last ended.
    fn line_up(&self, queue: usize, line: UnboundedSender<Turn>, previous: Option<Instant>) {
        let (HostQueue { position, next_round, .. }, pacing) = (&self.queues[queue], &self.plan.load);
        let (round, focus) = (next_round.replace(next_round.get() + 1), self.job.focus.as_ref());
        let op = focus
            .map_or(Some(round * self.targets + position), |focus| focus.ops.get(round as usize).copied());
        let Some(op) = op.filter(|&op| op < self.operations) else { return };
        let scheduled = match pacing.pacing {
            Pacing::Rate(rate) if focus.is_none() => {
                Some(self.started + Duration::from_secs_f64(op as f64 / rate))
            }
            _ => None,
        };
        let due = match focus.filter(|_| pacing.align.is_none()) {
            Some(focus) => {
                Some(Instant::now() + Duration::from_secs_f64(focus.pauses_ms[round as usize] / 1000.0))
            }
            None => scheduled.or_else(|| pacing::due(pacing, self.job.seed, op, previous)),
        };
        // It fails only once the load has been given up.
        let join = move || drop(line.clone().send(Turn { queue, op, scheduled, line }));
        match due.filter(|&due| due > Instant::now()) {
            Some(due) => drop(spawn_local(sleep_until(due).map(|()| join()))),
            None => join(),
        }
    }

    /// Performs the turns of one line, up to `capacity` at a time.
    async fn serve(self: Rc<Self>, mut waiting: UnboundedReceiver<Turn>, capacity: usize) -> Result<()> {
        let mut in_flight = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                Some(performed) = in_flight.join_next() => performed??,
                Some(turn) = waiting.recv(), if in_flight.len() < capacity => drop(in_flight.spawn_local(Rc::clone(&self).take(turn))),
                else => return Ok(()),
            }
        }
    }

    async fn take(self: Rc<Self>, Turn { queue, op, scheduled, line }: Turn) -> Result<()> {
        let HostQueue { host, group, .. } = self.queues[queue];
        self.perform(Assignment { op, host, group }, op / self.targets, scheduled).await?;
        self.line_up(queue, line, Some(Instant::now()));
        Ok(())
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
