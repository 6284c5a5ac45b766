//! The `ansible` stack: the user's own `ansible-playbook`, with our inventory and callback plugin.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use flakeline_scenarios::plan::stacks::{Adapter, Stack};
use serde_json::{Value, json};

use crate::clients::{Setup, inventory};
use crate::job::Target;
use crate::network::sandbox::SSH_CONFIG;
use crate::os::process::find_program;

/// Needs no module and no collection.
const PLAYBOOK: &str = "- hosts: all\n  gather_facts: false\n  tasks:\n    - ansible.builtin.raw: hostname\n";

/// The user's settings as Ansible resolves them, from `ansible.cfg` and the environment.
struct Config(Vec<Value>);

impl Config {
    async fn read(setup: &Setup<'_>, playbook: &Path, env: &[(String, String)]) -> Result<Self> {
        let program = playbook.with_file_name("ansible-config");
        let line = super::words([&program.to_string_lossy(), "dump", "--format", "json"]);
        let dumped = setup.launcher.command(&line, env, &[]).stdin(Stdio::null()).output().await;
        let dumped = dumped.with_context(|| format!("cannot start `{}`", program.display()))?;
        ensure!(
            dumped.status.success(),
            "`ansible-config dump --format json` failed; it needs ansible-core 2.14 and a valid configuration:\n{}",
            String::from_utf8_lossy(&dumped.stderr).trim()
        );
        Ok(Self(serde_json::from_slice(&dumped.stdout).context("cannot read what `ansible-config` printed")?))
    }

    fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        let setting = self.0.iter().find(|setting| setting["name"] == name);
        setting
            .and_then(|setting| setting["value"].as_array())
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
    }

    /// The `group_vars` folders of the inventories that ours stands in for.
    fn group_vars(&self) -> impl Iterator<Item = PathBuf> {
        let beside =
            |source: &Path| Some(if source.is_dir() { source } else { source.parent()? }.join("group_vars"));
        let sources = self.list("DEFAULT_HOST_LIST").map(Path::new).filter(|source| source.exists());
        sources.filter_map(beside).filter(|folder| folder.is_dir())
    }
}

pub(super) async fn words(
    setup: &Setup<'_>,
    stack: &Stack,
    callback: Adapter,
    env: &mut Vec<(String, String)>,
) -> Result<Vec<String>> {
    let (plan, scratch) = (setup.plan, &setup.launcher.scratch);
    let write = |name: &str, text: &str| {
        anyhow::Ok(setup.launcher.scratch.write(name, text)?.to_string_lossy().into_owned())
    };
    // A master connection that another run has left would lead past this run's faults.
    let private = [("LOCAL_TEMP", "{dir}/tmp"), ("SSH_CONTROL_PATH_DIR", "{dir}/cp"), ("NOCOLOR", "1")];
    env.extend(private.map(|(name, value)| (format!("ANSIBLE_{name}"), value.to_owned())));
    let mut settings = json!({"connection": stack.text("connection")});
    if setup.fleet.ssh_keys.is_some() {
        settings["ssh_config"] = scratch.path(SSH_CONFIG).to_string_lossy().into();
        settings["login"] = inventory::ssh_login(&setup.launcher.scratch).into();
    }
    env.push(("FLAKELINE_ANSIBLE".to_owned(), write("ansible/settings.json", &settings.to_string())?));

    let program = find_program("ansible-playbook", &plan.client.env, Path::new("."))
        .context("cannot find `ansible-playbook`")?;
    let config =
        Config::read(setup, &program.canonicalize()?, &[&env[..], &plan.client.env].concat()).await?;
    let callback = write(&format!("adapters/callbacks/{}", callback.name), callback.text)?;
    let callbacks =
        config.list("DEFAULT_CALLBACK_PLUGIN_PATH").chain(callback.rsplit_once('/').map(|path| path.0));
    let parsers = config.list("INVENTORY_ENABLED").chain(["ini"]);
    // These extend the user's values, so they must outrank even the scenario's `env`.
    let mut line = super::words([
        "/usr/bin/env",
        &format!("ANSIBLE_CALLBACK_PLUGINS={}", callbacks.collect::<Vec<_>>().join(":")),
        &format!("ANSIBLE_INVENTORY_ENABLED={}", parsers.collect::<Vec<_>>().join(",")),
        &program.to_string_lossy(),
    ]);

    // The flag is a default that a play can overrule. Only a mixed fleet needs a variable on each host.
    let is_winrm = |target: &Target| setup.fleet.hosts.group(target.host).server.is_winrm();
    let default =
        stack.text("connection").or(setup.fleet.hosts.targets.iter().all(is_winrm).then_some("winrm"));
    line.extend(default.map(|connection| format!("--connection={connection}")));
    let names: String = setup
        .fleet
        .hosts
        .targets
        .iter()
        .map(|target| format!("{}\n", setup.fleet.hosts.name(target.host)))
        .collect();
    let groups: String = stack.words("groups").map(|group| format!("[{group}]\n{names}")).collect();
    let hosts =
        write("ansible/hosts", &(inventory::lines(plan, &setup.fleet.hosts, default.is_none()) + &groups))?;
    line.push(format!("--inventory={hosts}"));
    for (number, folder) in config.group_vars().enumerate() {
        let empty = write(&format!("ansible/{number}/hosts"), "[ungrouped]\n")?;
        std::os::unix::fs::symlink(folder, Path::new(&empty).with_file_name("group_vars"))?;
        line.push(format!("--inventory={empty}"));
    }

    if let Some(vars) = stack.options.get("vars") {
        let vars = write("ansible/vars.json", &setup.launcher.fill(&vars.to_string(), &[]))?;
        line.push(format!("--extra-vars=@{vars}"));
    }
    line.extend(stack.count("forks").map(|forks| format!("--forks={forks}")));
    line.extend(stack.words("args").map(str::to_owned));
    line.push(
        stack
            .text("playbook")
            .map_or_else(|| write("ansible/site.yml", PLAYBOOK), |playbook| Ok(playbook.to_owned()))?,
    );
    Ok(line)
}
