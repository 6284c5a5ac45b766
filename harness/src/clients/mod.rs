//! Drives the user's client, and turns what it says into outcomes.

mod batch;
mod built_in;

mod exec;
mod inventory;
mod lines;
mod outcome;
mod record;
mod shortage;
pub mod stacks;

mod surroundings;
mod trust;
mod worker;

use std::rc::Rc;

use anyhow::{Result, bail};
use flakeline_scenarios::plan::client::Kind;
use flakeline_scenarios::plan::stacks::Style;
use tokio::process::Command;
use tokio::time::Instant;

use self::batch::Batch;
use self::built_in::BuiltIn;
use self::exec::Exec;
pub use self::outcome::Outcome;
pub use self::surroundings::Surroundings;
use self::worker::Workers;

/// One operation and where it goes.
#[derive(Clone, Copy)]
pub struct Target {
    pub op: u64,
    pub host: usize,
    /// The worker that the host stays with.
    pub group: usize,
}

/// How to start a client's process.
pub struct Launch {
    words: Vec<String>,
    env: Vec<(String, String)>,
    /// One of our adapters, which says when it is ready.
    is_bundled: bool,
}

impl Launch {
    fn command(&self, surroundings: &Surroundings, values: &[(&'static str, String)]) -> Command {
        surroundings.command(
            &self.words,
            &[&self.env[..], &surroundings.setting.plan.client.env].concat(),
            values,
        )
    }
}

pub enum Client {
    Batch(Rc<Batch>),
    Exec(Exec),
    Workers(Workers),
    BuiltIn(Box<BuiltIn>),
}

impl Client {
    pub async fn start(surroundings: &Rc<Surroundings>) -> Result<Self> {
        let surroundings = Rc::clone(surroundings);
        let own = |words: &[String]| Launch { words: words.to_vec(), env: Vec::new(), is_bundled: false };
        let (style, launch) = match &surroundings.setting.plan.client.kind {
            Kind::Exec(command) => (Style::Exec, own(&command.words)),
            Kind::Worker(command) => (Style::Worker, own(&command.words)),
            Kind::Batch(command) => (Style::Batch, own(&command.words)),
            Kind::Stack(stack) if stack.info.style == Style::BuiltIn => {
                return Ok(Self::BuiltIn(BuiltIn::new(surroundings, stack)?.into()));
            }
            Kind::Stack(stack) => (stack.info.style, stacks::launch(&surroundings, stack).await?),
        };
        Ok(match style {
            Style::Worker => Self::Workers(Workers::start(surroundings, launch).await?),
            Style::Batch => Self::Batch(Batch::new(surroundings, launch)),
            Style::Exec | Style::BuiltIn => Self::Exec(Exec { surroundings, launch }),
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
    pub async fn make_ready(&self, target: Target) -> Result<()> {
        match self {
            Self::Workers(workers) => workers.ready(target.group).await.map(drop),
            _ => Ok(()),
        }
    }

    /// An error is the harness's trouble, never the client's failure.
    pub async fn perform(&self, target: Target, deadline: Instant) -> Result<Outcome> {
        match self {
            Self::Exec(exec) => Box::pin(exec.perform(target, deadline)).await,
            Self::Workers(workers) => Box::pin(workers.perform(target, deadline)).await,
            Self::BuiltIn(built_in) => Ok(built_in.perform(target, deadline).await),
            Self::Batch(_) => bail!("a batch client starts its own operations"),
        }
    }

    /// Lets long-lived processes end in their own way.
    pub async fn finish(&self) {
        if let Self::Workers(workers) = self {
            workers.finish().await;
        }
    }
}
