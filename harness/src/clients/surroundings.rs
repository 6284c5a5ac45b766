//! What every kind of client shares: its environment, its files and its placeholders.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result};
use flakeline_scenarios::template;
use tokio::process::Command;

use super::inventory;
use super::outcome::Judge;
use super::shortage::Shortages;
use super::trust::Trust;
use crate::cell::Setting;
use crate::fleet::Fleet;
use crate::os::machine;
use crate::os::process::find_program;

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
    /// Set if any host speaks TLS.
    trust: Option<Trust>,
    pub(super) judge: Judge,
    pub(super) shortages: Shortages,
    pub(super) taken: super::record::Taken,
    pub(super) rescued: super::record::Rescued,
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
            trust: None,
            judge: Judge::new(&setting.plan),
            taken: Default::default(),
            rescued: Default::default(),
            shortages: Shortages::new(&setting.plan, &setting.job.scenario),
            run_tag: machine::random_number(),
            processes: Cell::new(0),
        };
        for (name, folder) in [("dir", "client"), ("files", "files")] {
            fs::create_dir(setting.scratch.join(folder))?;
            this.define(name, &setting.scratch.join(folder));
        }
        if let Some(authority) = &this.fleet.authority {
            let path = this.write("ca.pem", &authority.pem())?;
            this.define("ca", &path);
        }
        for (name, path) in inventory::write(&this)? {
            this.define(name, &path);
            this.env
                .push((format!("FLAKELINE_{}", name.to_uppercase()), path.to_string_lossy().into_owned()));
        }
        for (name, text) in &setting.plan.files {
            this.write(&format!("files/{name}"), &this.fill(text, &[]))?;
        }
        this.trust =
            this.fleet.authority.as_ref().map(|authority| Trust::new(&this, authority)).transpose()?;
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
        let trust = self.trust.iter().flat_map(|trust| trust.variables(&env));
        command.envs(self.env.iter().chain(&env).cloned().chain(trust));
        command
    }

    /// A mark for a new process, which no process of another run has.
    pub fn new_tag(&self) -> String {
        format!("{}-{}", self.run_tag, self.processes.replace(self.processes.get() + 1))
    }
}
