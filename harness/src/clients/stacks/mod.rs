//! Starts a bundled stack as its declaration says.

mod ansible;
pub(super) mod ansible_line;
mod build;
pub mod needs;
mod pytest;

use std::path::Path;

use anyhow::{Context, Result, bail};
use flakeline_reports::history::Event;
use flakeline_scenarios::plan::stacks::{Adapter, Launch, PYTHON_LIBRARY, Stack, Target};

use super::{Setup, inventory};

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).into()
}

/// The stack's command line and variables.
pub(super) async fn launch(setup: &Setup<'_>, stack: &Stack) -> Result<(Vec<String>, Vec<(String, String)>)> {
    let install = |adapter: Adapter| {
        let path = setup.launcher.scratch.write(&format!("adapters/{}", adapter.name), adapter.text)?;
        anyhow::Ok(path.to_string_lossy().into_owned())
    };
    for adapter in PYTHON_LIBRARY {
        install(adapter)?;
    }
    let targets = || setup.plan.groups.iter().filter(|group| group.is_target);
    let first = targets().next().context("no host")?;
    let (user, password) = inventory::login(&first.server);
    let options = setup.launcher.fill(&serde_json::to_string(&stack.options)?, &[]);
    let env = [
        ("FLAKELINE_OPTIONS", options),
        ("FLAKELINE_TLS", first.server.is_tls().to_string()),
        ("FLAKELINE_KNOWN_BODIES", targets().all(|group| group.server.has_known_bodies()).to_string()),
        ("FLAKELINE_SIMULATED", targets().all(|group| group.server.is_simulated()).to_string()),
        ("FLAKELINE_AUTH", first.server.winrm().map_or("", |winrm| winrm.usual_auth().word()).to_owned()),
        ("FLAKELINE_USER", user),
        ("FLAKELINE_PASSWORD", password.to_owned()),
    ];
    let mut env = env.map(|(name, value)| (name.to_owned(), value)).into();
    let line = match stack.info.launch {
        Launch::BuiltIn => bail!("the `{}` stack has no process", stack.info.name),
        Launch::PythonWorker(adapter) | Launch::PythonBatch(adapter) => {
            words([stack.text("python").unwrap_or("python3"), &install(adapter)?, "{dir}"])
        }
        Launch::ScriptWorker { program, adapter } => {
            words([stack.text("program").unwrap_or(program), &install(adapter)?])
        }
        Launch::CompiledWorker(how) => build::worker(stack, how, &setup.plan.client.env, Path::new("."))?,
        Launch::Program { program, version_flag, arguments } => {
            let program = stack.text("program").unwrap_or(program);
            record_version(setup, program, version_flag).await;
            let target =
                Target { server: &first.server, ssh_login: &inventory::ssh_login(&setup.launcher.scratch) };
            [words([program]), arguments(stack, &target)].concat()
        }
        Launch::Pytest(plugin) => pytest::words(setup, stack, &install(plugin)?),
        Launch::Ansible(callback) => ansible::words(setup, stack, callback, &mut env).await?,
    };
    Ok((line, env))
}

/// Records the first line that a program prints about itself.
async fn record_version(setup: &Setup<'_>, program: &str, flag: &str) {
    let Ok(output) =
        setup.launcher.command(&words([program, flag]), &setup.plan.client.env, &[]).output().await
    else {
        return;
    };
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let version =
        said.split_whitespace().find(|word| word.contains(|c: char| c.is_ascii_digit())).unwrap_or_default();
    let name = program.rsplit('/').next().unwrap_or(program);
    setup.recorder.record(&Event::Client {
        versions: [(name.to_owned(), version.trim_end_matches(',').to_owned())].into(),
    });
}
