//! Drives the user's client, and turns what it says into outcomes.

mod batch;
mod built_in;
mod exec;
mod interpreter;
mod inventory;
mod kerberos;
mod launcher;
pub mod lines;
pub mod listing;
pub mod pacing;
pub mod stacks;
mod suite;
mod trust;
mod worker;

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, bail};
use flakeline_faults::engine::Engine;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::client::Kind;
use flakeline_scenarios::plan::stacks::Style;
use tokio::time::Instant;

use self::batch::Batch;
use self::built_in::BuiltIn;
use self::exec::Exec;
pub use self::launcher::Launcher;
use self::launcher::Program;
use self::suite::Suite;
use self::worker::Workers;
use crate::fleet::Fleet;
use crate::network::Network;
use crate::record::operations::OperationLog;
use crate::record::outcome::Outcome;
use crate::record::recorder::Recorder;

/// One operation and where it goes.
#[derive(Clone, Copy)]
pub struct Assignment {
    pub op: u64,
    pub host: usize,
    /// The worker that the host stays with.
    pub group: usize,
}

/// What a client is started from. It is lent, so each client keeps only what it needs.
pub struct Setup<'a> {
    pub plan: &'a Plan,
    pub fleet: &'a Fleet,
    pub launcher: &'a Rc<Launcher>,
    pub recorder: &'a Arc<Recorder>,
}

pub enum Client {
    Batch(Rc<Batch>),
    Suite(Box<Suite>),
    Exec(Box<Exec>),
    Workers(Workers),
    BuiltIn(Box<BuiltIn>),
}

impl Client {
    pub async fn start(
        setup: &Setup<'_>,
        network: &Arc<dyn Network>,
        engine: &Arc<Engine>,
        log: &Rc<OperationLog>,
        seed: u64,
    ) -> Result<Self> {
        let client = &setup.plan.client;
        if setup.plan.inventories().next().is_some() {
            setup.recorder.hide(&[]);
        }
        let (style, (words, mut env)) = match &client.kind {
            Kind::Exec(command) => (Style::Exec, (command.words.clone(), Vec::new())),
            Kind::Worker(command) => (Style::Worker, (command.words.clone(), Vec::new())),
            Kind::Batch(command) => (Style::Batch, (command.words.clone(), Vec::new())),
            Kind::Stack(stack) if stack.info.launch.style() == Style::BuiltIn => {
                return Ok(Self::BuiltIn(BuiltIn::new(setup, stack, network, engine)?.into()));
            }
            Kind::Stack(stack) => (stack.info.launch.style(), stacks::launch(setup, stack).await?),
        };
        env.extend_from_slice(&client.env);
        let program =
            Program { launcher: Rc::clone(setup.launcher), words, env, is_bundled: client.stack().is_some() };
        Ok(match style {
            Style::Worker => Self::Workers(Workers::start(setup, program).await?),
            Style::Batch if client.is_suite() => Self::Suite(Suite::new(setup, program, Rc::clone(log))),
            Style::Batch => Self::Batch(Batch::new(setup, program, Rc::clone(log), seed)),
            Style::Exec | Style::BuiltIn => Self::Exec(Box::new(Exec::new(setup, program))),
        })
    }

    /// How many groups the hosts are split into, each with its own share of the concurrency.
    pub fn groups(&self) -> usize {
        match self {
            Self::Workers(workers) => workers.count(),
            _ => 1,
        }
    }

    /// Does what must not count as the operation's time.
    pub async fn make_ready(&self, target: Assignment) -> Result<()> {
        match self {
            Self::Workers(workers) => workers.ready(target.group).await.map(drop),
            _ => Ok(()),
        }
    }

    /// An error is the harness's trouble, never the client's failure.
    pub async fn perform(&self, target: Assignment, deadline: Instant) -> Result<Outcome> {
        match self {
            Self::Exec(exec) => Box::pin(exec.perform(target, deadline)).await,
            Self::Workers(workers) => Box::pin(workers.perform(target, deadline)).await,
            Self::BuiltIn(built_in) => Ok(built_in.perform(target, deadline).await),
            Self::Batch(_) | Self::Suite(_) => bail!("a batch client starts its own operations"),
        }
    }

    /// A batch chooses its own hosts, and its operations need not name them, so the history must say which it left out.
    pub fn record_reach(&self) {
        if let Self::Batch(batch) = self {
            batch.record_reach();
        }
    }

    /// Lets long-lived processes end in their own way.
    pub async fn finish(&self) {
        if let Self::Workers(workers) = self {
            workers.finish().await;
        }
    }
}
