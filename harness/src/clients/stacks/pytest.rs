//! The `pytest` stack: the user's own pytest and configuration, with our plugin added.

use flakeline_scenarios::plan::stacks::Stack;

use crate::clients::Setup;

/// `plugin` is the path of the plugin's file.
pub(super) fn words(setup: &Setup<'_>, stack: &Stack, plugin: &str) -> Vec<String> {
    let (folder, file) = plugin.rsplit_once('/').unwrap_or_default();
    let own =
        setup.plan.client.env.iter().rfind(|(name, _)| name == "PYTHONPATH").map(|(_, path)| path.clone());
    let path = match own.or_else(|| std::env::var("PYTHONPATH").ok()).filter(|path| !path.is_empty()) {
        Some(path) => format!("PYTHONPATH={path}:{folder}"),
        None => format!("PYTHONPATH={folder}"),
    };
    // It extends the user's value, so it must outrank even the scenario's `env`.
    let mut line = super::words(["/usr/bin/env", &path]);
    line.extend(match stack.text("python") {
        _ if stack.words("command").next().is_some() => stack.words("command").map(str::to_owned).collect(),
        Some(python) => super::words([python, "-m", "pytest"]),
        None => super::words(["pytest"]),
    });
    line.extend(super::words(["-p", file.trim_end_matches(".py")]));
    line.extend(stack.words("args").map(str::to_owned));
    line
}
