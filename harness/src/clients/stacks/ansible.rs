//! The `ansible` stack: the user's own `ansible-playbook`, with our callback plugin, and their inventory or ours.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use flakeline_scenarios::plan::stacks::{Adapter, Stack};
use serde_json::{Value, json};

use super::ansible_line::Line;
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

fn write(setup: &Setup<'_>, name: &str, text: &str) -> Result<String> {
    Ok(setup.launcher.scratch.write(name, text)?.to_string_lossy().into_owned())
}

pub(super) async fn words(
    setup: &Setup<'_>,
    stack: &Stack,
    callback: Adapter,
    env: &mut Vec<(String, String)>,
) -> Result<Vec<String>> {
    let (plan, theirs) = (setup.plan, Line::of(&setup.plan.client));
    // A master connection that another run has left would lead past this run's faults.
    let private = [("LOCAL_TEMP", "{dir}/tmp"), ("SSH_CONTROL_PATH_DIR", "{dir}/cp"), ("NOCOLOR", "1")];
    env.extend(private.map(|(name, value)| (format!("ANSIBLE_{name}"), value.to_owned())));
    let settings = write(setup, "ansible/settings.json", &settings(setup, stack).to_string())?;
    env.push(("FLAKELINE_ANSIBLE".to_owned(), settings));

    let program = find_program(&theirs.sibling("ansible-playbook"), &plan.client.env, Path::new("."))
        .context("cannot find `ansible-playbook`")?;
    let config =
        Config::read(setup, &program.canonicalize()?, &[&env[..], &plan.client.env].concat()).await?;
    let callback = write(setup, &format!("adapters/callbacks/{}", callback.name), callback.text)?;
    let callbacks =
        config.list("DEFAULT_CALLBACK_PLUGIN_PATH").chain(callback.rsplit_once('/').map(|path| path.0));
    let (variables, arguments) = match plan.inventories().next() {
        Some(_) => their_inventory(setup, &theirs),
        None => our_inventory(setup, stack, &config)?,
    };

    // These extend the user's values, so they must outrank even the scenario's `env`.
    let mut line = super::words([
        "/usr/bin/env",
        &format!("ANSIBLE_CALLBACK_PLUGINS={}", callbacks.collect::<Vec<_>>().join(":")),
        // Or `ansible` would run one module with no callback of ours.
        "ANSIBLE_LOAD_CALLBACK_PLUGINS=1",
    ]);
    line.extend(variables);
    let mut command = stack.words("command").map(str::to_owned);
    let own_program = command.next();
    let is_whole = own_program.is_some();
    line.push(own_program.unwrap_or_else(|| program.to_string_lossy().into_owned()));
    line.extend(arguments.into_iter().chain(command));
    if let Some(vars) = stack.options.get("vars") {
        let vars = write(setup, "ansible/vars.json", &setup.launcher.fill(&vars.to_string(), &[]))?;
        line.push(format!("--extra-vars=@{vars}"));
    }
    line.extend(stack.count("forks").map(|forks| format!("--forks={forks}")));
    line.extend(stack.words("args").map(str::to_owned));
    match stack.text("playbook") {
        Some(playbook) => line.push(playbook.to_owned()),
        None if is_whole => {}
        None => line.push(write(setup, "ansible/site.yml", PLAYBOOK)?),
    }
    Ok(line)
}

/// What the callback plugin is told.
fn settings(setup: &Setup<'_>, stack: &Stack) -> Value {
    let (plan, hosts, scratch) = (setup.plan, &setup.fleet.hosts, &setup.launcher.scratch);
    let mut settings = json!({"connection": stack.text("connection")});
    if setup.fleet.ssh_keys.is_some() {
        settings["ssh_config"] = scratch.path(SSH_CONFIG).to_string_lossy().into();
        settings["login"] = inventory::ssh_login(scratch).into();
    }
    if plan.inventories().next().is_some() {
        let names: HashSet<&str> = hosts.targets.iter().map(|target| hosts.name(target.host)).collect();
        let aliases = plan.inventories().flat_map(|inventory| &inventory.aliases);
        let aliases =
            aliases.filter(|(_, name)| names.contains(name.as_str())).map(|(alias, _)| alias.as_str());
        let limits: HashSet<_> = plan.inventories().map(|inventory| &inventory.limit).collect();
        let played: Vec<_> = names.iter().copied().chain(aliases).collect();
        let realms: Vec<_> = plan.realms().into_iter().map(|realm| [realm.name, realm.kdc]).collect();
        settings["inventory"] = json!({"hosts": played, "limits": limits, "realms": realms});
    }
    settings
}

/// The variables and the arguments that make Ansible read the user's inventories.
fn their_inventory(setup: &Setup<'_>, theirs: &Line) -> (Vec<String>, Vec<String>) {
    let mut sources: Vec<&str> = Vec::new();
    for inventory in setup.plan.inventories() {
        if !sources.contains(&inventory.source.as_str()) {
            sources.push(&inventory.source);
        }
    }
    // A script may change its folder before it starts Ansible.
    let whole = |source: &&str| match std::path::absolute(source) {
        Ok(path) if path.exists() => path.to_string_lossy().into_owned(),
        _ => (*source).to_owned(),
    };
    let variables = vec![
        format!("ANSIBLE_INVENTORY={}", sources.iter().map(whole).collect::<Vec<_>>().join(",")),
        "ANSIBLE_INVENTORY_UNPARSED_FAILED=1".to_owned(),
    ];
    let flags = sources.iter().filter(|_| theirs.takes_inventory());
    (variables, flags.map(|source| format!("--inventory={source}")).collect())
}

/// The same for an inventory of the fleet, which stands in for the user's.
fn our_inventory(setup: &Setup<'_>, stack: &Stack, config: &Config) -> Result<(Vec<String>, Vec<String>)> {
    let hosts = &setup.fleet.hosts;
    // The flag is a default that a play can overrule. Only a mixed fleet needs a variable on each host.
    let is_winrm = |target: &Target| hosts.group(target.host).server.is_winrm();
    let default = stack.text("connection").or(hosts.targets.iter().all(is_winrm).then_some("winrm"));
    let mut arguments = Vec::from_iter(default.map(|connection| format!("--connection={connection}")));
    let names: String = hosts.targets.iter().map(|target| format!("{}\n", hosts.name(target.host))).collect();
    let groups: String = stack.words("groups").map(|group| format!("[{group}]\n{names}")).collect();
    let lines = inventory::lines(setup.plan, hosts, default.is_none()) + &groups;
    arguments.push(format!("--inventory={}", write(setup, "ansible/hosts", &lines)?));
    for (number, folder) in config.group_vars().enumerate() {
        let empty = write(setup, &format!("ansible/{number}/hosts"), "[ungrouped]\n")?;
        std::os::unix::fs::symlink(folder, Path::new(&empty).with_file_name("group_vars"))?;
        arguments.push(format!("--inventory={empty}"));
    }
    let parsers: Vec<_> = config.list("INVENTORY_ENABLED").chain(["ini"]).collect();
    Ok((vec![format!("ANSIBLE_INVENTORY_ENABLED={}", parsers.join(","))], arguments))
}
