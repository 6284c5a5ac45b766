//! Starts clients and servers with the run's environment, files and placeholders.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::rc::Rc;

use anyhow::Result;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::capabilities::Capabilities;
use flakeline_scenarios::template;
use tokio::process::Command;

use super::trust::{Site, Trust};
use super::{inventory, kerberos};
use crate::fleet::{Fleet, Hosts};
use crate::os::machine;
use crate::os::process::{Process, find_program};
use crate::os::scratch::Scratch;
use crate::record::recorder::Recorder;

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

pub struct Launcher {
    pub scratch: Scratch,
    /// They have no back end to dial and no real host to be kept from, so intercept mode need not follow them.
    pub servers_only_listen: bool,
    /// The placeholders that are the same throughout the run.
    values: Vec<(&'static str, String)>,
    env: Vec<(String, String)>,
    removed: Vec<String>,
    /// Set if any host speaks TLS.
    trust: Option<Trust>,
    run_tag: u64,
    processes: Cell<u64>,
}

/// A client's command line.
pub(super) struct Program {
    pub launcher: Rc<Launcher>,
    pub words: Vec<String>,
    pub env: Vec<(String, String)>,
    /// One of our adapters, which says when it is ready.
    pub is_bundled: bool,
}

impl Program {
    pub fn spawn(&self, values: &[(&'static str, String)], input: Stdio) -> Result<Process> {
        self.launcher.spawn(&self.words, &self.env, values, input)
    }
}

fn variable(placeholder: &str) -> String {
    format!("FLAKELINE_{}", placeholder.to_uppercase())
}

/// What sends clients through the fleet's first proxy, unless the scenario names a proxy itself.
fn proxy_variables(plan: &Plan, hosts: &Hosts) -> Vec<(String, String)> {
    let is_own = |name: &str| plan.client.env.iter().any(|(own, _)| own.eq_ignore_ascii_case(name));
    let proxy = plan.servers().enumerate().find(|(_, server)| server.group.server.is_proxy());
    let Some(url) =
        proxy.and_then(|(server, _)| hosts.place_of(server)).map(|place| format!("http://{place}"))
    else {
        return Vec::new();
    };
    let is_chosen = ["http_proxy", "https_proxy", "all_proxy"].into_iter().any(is_own);
    let values = [("no_proxy", "localhost"), ("http_proxy", &url), ("https_proxy", &url)];
    let wanted = values.into_iter().take(if is_chosen { 1 } else { 3 }).filter(|(name, _)| !is_own(name));
    wanted
        .flat_map(|(name, value)| [name.to_owned(), name.to_uppercase()].map(|name| (name, value.to_owned())))
        .collect()
}

impl Launcher {
    pub fn new(
        plan: &Plan,
        fleet: &Fleet,
        mode: &Capabilities,
        scratch: Scratch,
        recorder: &Recorder,
    ) -> Result<Self> {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        // A proxy that the command dials is relayed like any server.
        let is_diverting =
            |name: &String| plan.dialled().is_none() && DIVERTING.contains(&name.to_lowercase().as_str());
        let mut this = Self {
            scratch: scratch.clone(),
            servers_only_listen: !plan.has_backends() && plan.inventories().next().is_none(),
            values: Vec::new(),
            // Classes come from English messages.
            env: vec![("LANGUAGE".to_owned(), "en".to_owned())],
            removed: names.filter(is_diverting).collect(),
            trust: None,
            run_tag: machine::random_number(),
            processes: Cell::new(0),
        };
        for (name, folder) in [("dir", "client"), ("files", "files")] {
            fs::create_dir(scratch.path(folder))?;
            this.define(name, &scratch.path(folder));
        }
        if let Some(authority) = &fleet.authority {
            let path = scratch.write("ca.pem", &authority.pem())?;
            this.define("ca", &path);
        }
        for (name, path) in inventory::write(plan, fleet, &scratch)? {
            this.define(name, &path);
            this.env.push((variable(name), path.to_string_lossy().into_owned()));
        }
        this.env.extend(inventory::variables(plan, &scratch));
        this.env.extend(proxy_variables(plan, &fleet.hosts));
        if plan.dialled().is_some() {
            // `wrap` escapes every placeholder, so each must be known here. An earlier value comes first.
            this.values.extend(template::RUN_TIME.map(|name| (name, format!("{{{name}}}"))));
        }
        this.env.extend(kerberos::configure(plan, mode, &scratch)?);
        for (name, text) in &plan.files {
            scratch.write(&format!("files/{name}"), &this.fill(text, &[]))?;
        }
        let site = Site {
            plan,
            scratch: &scratch,
            can_mount: mode.private_system,
            can_cover: mode.preloads,
            fill: &|text| this.fill(text, &[]),
            recorder,
        };
        this.trust = fleet.authority.as_ref().map(|authority| Trust::new(&site, authority)).transpose()?;
        Ok(this)
    }

    fn define(&mut self, name: &'static str, path: &Path) {
        self.values.push((name, path.to_string_lossy().into_owned()));
    }

    pub fn fill(&self, text: &str, values: &[(&'static str, String)]) -> String {
        template::fill(text, |name| {
            values.iter().chain(&self.values).find(|(other, _)| *other == name).map(|(_, value)| value)
        })
    }

    /// Each of `values` fills its placeholder, and is also in the environment as `FLAKELINE_NAME`.
    pub fn spawn(
        &self,
        words: &[String],
        env: &[(String, String)],
        values: &[(&'static str, String)],
        input: Stdio,
    ) -> Result<Process> {
        let mut command = self.command(words, env, values);
        command.stdin(input).envs(values.iter().map(|(name, value)| (variable(name), value)));
        // A mark that no process of another run has.
        let Self { run_tag, processes, .. } = self;
        Process::spawn(command, format!("{run_tag}-{}", processes.replace(processes.get() + 1)))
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
}
