//! The `ansible` stack: the user's own `ansible-playbook`, with our inventory and callback plugin.

use anyhow::Result;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::stacks::Stack;
use serde_json::json;

use crate::clients::Surroundings;

const CALLBACK: &str = include_str!("../../../adapters/flakeline_callback.py");
/// Needs no module and no collection.
const PLAYBOOK: &str = "- hosts: all\n  gather_facts: false\n  tasks:\n    - ansible.builtin.raw: hostname\n";

pub(super) fn connection<'a>(plan: &Plan, stack: &'a Stack) -> &'a str {
    let has_winrm = plan.groups.iter().any(|group| group.server.kind() == "winrm");
    stack.text("connection").unwrap_or(if has_winrm { "winrm" } else { "ssh" })
}

pub(super) fn words(
    surroundings: &Surroundings,
    stack: &Stack,
    env: &mut Vec<(String, String)>,
) -> Result<Vec<String>> {
    let write =
        |name: &str, text: &str| anyhow::Ok(surroundings.write(name, text)?.to_string_lossy().into_owned());
    let callback = write("adapters/callbacks/flakeline_callback.py", CALLBACK)?;
    let ours = callback.rsplit_once('/').unwrap_or_default().0;
    let plugins = std::env::var("ANSIBLE_CALLBACK_PLUGINS")
        .map_or(ours.to_owned(), |theirs| format!("{ours}:{theirs}"));
    let settings = [
        ("CALLBACK_PLUGINS", plugins.as_str()),
        ("LOCAL_TEMP", "{dir}/tmp"),
        ("SSH_CONTROL_PATH_DIR", "{dir}/cp"),
        ("NOCOLOR", "1"),
    ];
    env.extend(settings.map(|(name, value)| (format!("ANSIBLE_{name}"), value.to_owned())));

    let hosts: String = surroundings
        .targets
        .iter()
        .map(|&(_, host)| format!("{}\n", surroundings.fleet.name(host)))
        .collect();
    let groups: String = stack.words("groups").map(|group| format!("[{group}]\n{hosts}")).collect();
    let mut vars = stack.options.get("vars").cloned().unwrap_or(json!({}));
    if let Some(connection) = stack.text("connection") {
        vars["ansible_connection"] = connection.into();
    }
    let vars = format!("@{}", write("vars.json", &surroundings.fill(&vars.to_string(), &[]))?);
    let mut line = super::words(["ansible-playbook", "--inventory", "{inventory}", "--extra-vars", &vars]);
    if !groups.is_empty() {
        line.extend(["--inventory".to_owned(), write("groups", &groups)?]);
    }
    line.extend(stack.count("forks").map(|forks| format!("--forks={forks}")));
    line.extend(stack.words("args").map(str::to_owned));
    line.push(
        stack
            .text("playbook")
            .map_or_else(|| write("site.yml", PLAYBOOK), |playbook| Ok(playbook.to_owned()))?,
    );
    Ok(line)
}
