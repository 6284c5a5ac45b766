//! What every kind of client shares: its environment, its placeholders, and the record of its operations.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use flakeline_faults::engine::RuleId;
use flakeline_faults::fault::Fault;
use flakeline_reports::history::{Event, Operation, millis};
use flakeline_reports::stats::importance::log_weight;
use flakeline_scenarios::template;
use tokio::process::Command;

use super::classify::classify;
use super::process::find_program;
use super::{Outcome, inventory, story};
use crate::cell::Setting;
use crate::fleet::{Fleet, tls};
use crate::sys;

/// They would send the traffic, or the look-ups, somewhere else.
const DIVERTING: [&str; 9] = [
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "ftp_proxy",
    "socks_proxy",
    "grpc_proxy",
    "res_options",
    "localdomain",
    "hostaliases",
];

pub struct Surroundings {
    pub setting: &'static Setting,
    pub fleet: Arc<Fleet>,
    /// The hosts that this cell gives operations, each after its position among all that get any.
    pub targets: Vec<(u64, usize)>,
    /// The placeholders that are the same throughout the run.
    values: Vec<(&'static str, String)>,
    env: Vec<(String, String)>,
    removed: Vec<String>,
    run_tag: u64,
    processes: Cell<u64>,
}

impl Surroundings {
    pub fn new(setting: &'static Setting, fleet: Arc<Fleet>) -> Result<Self> {
        let targets = setting.plan.targets();
        let focused =
            setting.job.focus.as_ref().and_then(|focus| Some(focus.ops.first()? % targets.len() as u64));
        let is_ours = |position: u64| {
            focused.is_none_or(|only| position == only)
                && setting.job.shard.is_none_or(|shard| position % shard.of + 1 == shard.index)
        };
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let mut this = Self {
            setting,
            fleet,
            targets: (0..).zip(targets).filter(|&(position, _)| is_ours(position)).collect(),
            values: Vec::new(),
            // Classes come from English messages.
            env: vec![("LANGUAGE".to_owned(), "en".to_owned())],
            removed: names.filter(|name| DIVERTING.contains(&name.to_lowercase().as_str())).collect(),
            run_tag: sys::random_number(),
            processes: Cell::new(0),
        };
        for (name, folder) in [("dir", "client"), ("files", "files")] {
            fs::create_dir(setting.scratch.join(folder))?;
            this.define(name, &setting.scratch.join(folder));
        }
        if let Some(authority) = &this.fleet.authority {
            let path = this.write("ca.pem", &authority.pem())?;
            this.define("ca", &path);
            this.env
                .extend(tls::VARIABLES.map(|name| (name.to_owned(), path.to_string_lossy().into_owned())));
        }
        for (name, path) in inventory::write(&this)? {
            this.define(name, &path);
            this.env
                .push((format!("FLAKELINE_{}", name.to_uppercase()), path.to_string_lossy().into_owned()));
        }
        for (name, text) in &setting.plan.files {
            this.write(&format!("files/{name}"), &this.fill(text, &[]))?;
        }
        Ok(this)
    }

    fn define(&mut self, name: &'static str, path: &Path) {
        self.values.push((name, path.to_string_lossy().into_owned()));
    }

    /// Writes a file that only this user can read into the scratch folder. One that begins with `#!` can be run.
    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.setting.scratch.join(name);
        let mode = fs::Permissions::from_mode(if text.starts_with("#!") { 0o700 } else { 0o600 });
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, text));
        written
            .and_then(|()| fs::set_permissions(&path, mode))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    pub fn fill(&self, text: &str, values: &[(&'static str, String)]) -> String {
        template::fill(text, |name| {
            values.iter().chain(&self.values).find(|(other, _)| *other == name).map(|(_, value)| value)
        })
    }

    /// A command in a process group of its own, with its output piped.
    pub fn command(
        &self,
        words: &[String],
        env: &[(String, String)],
        values: &[(&'static str, String)],
    ) -> Command {
        let mut command = self.bare_command(words, env, values);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        command
    }

    pub fn bare_command(
        &self,
        words: &[String],
        env: &[(String, String)],
        values: &[(&'static str, String)],
    ) -> Command {
        let program = self.fill(&words[0], values);
        let env: Vec<_> = env.iter().map(|(name, value)| (name.clone(), self.fill(value, values))).collect();
        let mut command =
            Command::new(find_program(&program, &env, Path::new(".")).unwrap_or(program.into()));
        command.args(words[1..].iter().map(|word| self.fill(word, values)));
        self.removed.iter().for_each(|name| _ = command.env_remove(name));
        command.envs(self.env.iter().cloned()).envs(env);
        command
    }

    /// A mark for a new process, which no process of another run has.
    pub fn new_tag(&self) -> String {
        format!("{}-{}", self.run_tag, self.processes.replace(self.processes.get() + 1))
    }

    pub fn failure(&self, message: &str) -> Outcome {
        Outcome::failed(classify(message, &self.setting.plan.client.classes), message)
    }

    /// `said` is what the client printed besides its result.
    pub fn success(&self, said: &str) -> Outcome {
        let warning = self.setting.plan.client.warnings.iter().find(|(_, pattern)| pattern.is_match(said));
        let message = warning.map(|_| super::capture::shortened(said));
        Outcome { warning: warning.map(|(class, _)| class.clone()), message, ..Outcome::default() }
    }

    pub fn begin(&self, host: usize, op: u64, round: u64) {
        self.fleet.engine.host(host).begin(op, round);
    }

    /// Records one operation. `open` has the host and the number that it began with, or those of every host if it
    /// belongs to the whole fleet.
    pub fn end(&self, open: &[(usize, u64)], duration: Duration, outcome: Outcome) {
        let engine = &self.fleet.engine;
        let Some(&(first, op)) = open.first() else { return };
        let mut operation = Operation {
            variant: self.setting.job.variant.as_str().into(),
            op,
            host: if open.len() == 1 { self.fleet.name(first) } else { "*" }.into(),
            ok: outcome.class.is_none(),
            class: outcome.class,
            error: outcome.message,
            warning: outcome.warning,
            task: outcome.task,
            start_ms: millis(engine.now().saturating_sub(duration)),
            duration_ms: millis(duration),
            executed: outcome.executed,
            bypassed: true,
            ..Operation::default()
        };
        if operation.executed > 1 {
            self.fleet.ledger.duplicate(&engine.host(first), &format!("operation {op}"));
        }
        for &(host, op) in open {
            let (touches, entry) = (engine.host(host).end(op), self.fleet.ledger.close_operation(host, op));
            // A connection that a fault killed earlier explains a failure that nothing else does.
            let rules =
                if operation.ok || !touches.causes.is_empty() { &touches.causes } else { &touches.suspects };
            let limits = entry.limits_hit.into_iter().filter(|_| !operation.ok);
            for cause in rules.iter().map(|&rule| engine.rule(rule).name.as_str()).chain(limits) {
                if operation.causes.iter().all(|other| other != cause) {
                    operation.causes.push(cause.to_owned());
                }
            }
            operation.connections += touches.connections;
            operation.lookups += touches.lookups;
            operation.executed = operation.executed.max(entry.executed);
            operation.bypassed &= !touches.contacted && rules.is_empty();
            operation.reused |= touches.reused;
            let cut_in =
                touches.causes.iter().any(|&rule| !matches!(engine.rule(rule).fault, Fault::Shape { .. }));
            if open.len() == 1 && (self.setting.job.is_traced || cut_in || operation.error.is_some()) {
                operation.story = story::tell(&touches.story, &self.fleet, host);
            }
            if self.setting.job.is_traced {
                operation.draws = touches
                    .draws
                    .iter()
                    .map(|&(rule, opportunity)| (engine.rule(rule).name.clone(), opportunity))
                    .collect();
            }
            if !self.setting.job.boosts.is_empty() {
                operation.weight = Some(self.log_weight(host, &touches.draws).exp());
            }
        }
        self.setting.recorder.record(&Event::Operation(operation));
    }

    /// Of the host's latest operation, in a boosted run.
    fn log_weight(&self, host: usize, draws: &[(RuleId, u64)]) -> f64 {
        let (rules, host) = (&self.setting.plan.rules, self.fleet.engine.host(host));
        let each = self.setting.job.boosts.iter().filter_map(|boost| {
            let rule = rules.iter().position(|rule| rule.name == boost.rule)?;
            let opportunities =
                host.opportunities_in_operation(rule).min(rules[rule].trigger.first.unwrap_or(u64::MAX));
            Some(log_weight(
                opportunities,
                draws.iter().filter(|draw| draw.0 == rule).count() as u64,
                boost.real,
                boost.boosted,
            ))
        });
        each.sum()
    }

    pub fn record_abandoned(&self) {
        for host in self.fleet.engine.hosts() {
            for (op, touches) in host.in_flight() {
                self.setting.recorder.record(&Event::Abandoned {
                    op,
                    host: host.spec().name.as_str().into(),
                    bypassed: !touches.contacted,
                });
            }
        }
    }
}
