//! What is known of an Ansible play beyond the calls that reach the hosts: its tasks, and its results in a real run.

pub mod answers;
mod call;
pub mod lines;
pub mod log;
pub mod tasks;
mod withheld;

use std::collections::HashMap;
use std::path::Path;
use std::sync::OnceLock;

use flakeline_faults::relay::Exchange;
use flakeline_scenarios::plan::hosts::Script;
use serde_json::Value;

use self::answers::Answers;
pub use self::call::Call;
use self::tasks::Tasks;
use self::withheld::Withheld;
use super::ledger::digest;

#[derive(Default)]
pub struct Play {
    pub tasks: Tasks,
    pub withheld: Withheld,
    /// By the path that the scenario gives.
    answers: OnceLock<HashMap<String, Answers>>,
}

impl Play {
    pub fn read_answers(&self, plan: &flakeline_scenarios::plan::Plan) -> anyhow::Result<()> {
        let all = answers::read_all(plan, Path::new("")).map_err(|problem| anyhow::anyhow!("{problem}"))?;
        self.answers.get_or_init(|| all);
        Ok(())
    }

    /// Notes a call, and gives the result that it had in the real run, unless the script has one.
    pub fn answer(&self, script: &Script, exchange: &Exchange, call: &Call<'_>) -> Option<Value> {
        let (host, op) = (exchange.host(), exchange.receipt().op);
        let is_scripted = script.entry_for(call.text).gives_result();
        if let Some(op) = op.filter(|_| call.module() != "async_status") {
            self.tasks.note(host.index(), op, (!is_scripted).then_some(&call.asked()));
        }
        let answers = self.answers.get()?.get(&script.answers.as_ref()?.path)?;
        let (kind, whole) = (digest(call.kind()), digest(call.text));
        let place = op.and_then(|op| self.tasks.place(host.index(), op, kind, whole));
        let answer = answers.to(call, place.as_ref(), &host.spec().name).filter(|_| !is_scripted)?;
        self.withheld.add(&answer);
        Some(answer)
    }
}
