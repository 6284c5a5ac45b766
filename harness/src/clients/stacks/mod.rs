//! How each bundled stack is started, and what it needs on this machine.

mod ansible;
pub mod needs;

use anyhow::{Context, Result};
use flakeline_reports::history::Event;
use flakeline_scenarios::plan::stacks::Stack;

use super::{Setup, inventory};

macro_rules! adapters {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../../adapters/", $name)))),*]
    };
}

const ADAPTERS: &[(&str, &str)] = adapters![
    "flakeline_batch.py",
    "flakeline_http.py",
    "flakeline_worker.py",
    "with_aiohttp.py",
    "with_httpx.py",
    "with_node.mjs",
    "with_paramiko.py",
    "with_psycopg.py",
    "with_pypsrp.py",
    "with_pywinrm.py",
    "with_redis_py.py",
    "with_requests.py",
    "with_salt_ssh.py",
];

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).into()
}

/// The stack's command line and variables.
pub(super) async fn launch(setup: &Setup<'_>, stack: &Stack) -> Result<(Vec<String>, Vec<(String, String)>)> {
    for (name, text) in ADAPTERS {
        setup.launcher.scratch.write(&format!("adapters/{name}"), text)?;
    }
    let first = setup.plan.groups.iter().find(|group| group.is_target).context("no host")?;
    let (user, password) = inventory::login(&first.server);
    let options = setup.launcher.fill(&serde_json::to_string(&stack.options)?, &[]);
    let env = [
        ("FLAKELINE_OPTIONS", options),
        ("FLAKELINE_SERVER", first.server.kind().to_owned()),
        ("FLAKELINE_USER", user),
        ("FLAKELINE_PASSWORD", password.to_owned()),
    ];
    let mut env = env.map(|(name, value)| (name.to_owned(), value)).into();
    let line = match stack.info.name {
        "ansible" => ansible::words(setup, stack, &mut env).await?,
        "openssh" => {
            record_version(setup, stack.text("program").unwrap_or("ssh"), "-V").await;
            openssh(setup, stack)
        }
        "curl" => {
            record_version(setup, stack.text("program").unwrap_or("curl"), "--version").await;
            curl(stack, first.server.kind() == "https")
        }
        "node" => words([
            stack.text("program").unwrap_or("node"),
            &setup.launcher.scratch.path("adapters/with_node.mjs").to_string_lossy(),
        ]),
        name => {
            let adapter = setup.launcher.scratch.path(format!("adapters/with_{}.py", name.replace('-', "_")));
            words([stack.text("python").unwrap_or("python3"), &adapter.to_string_lossy(), "{dir}"])
        }
    };
    Ok((line, env))
}

/// curl checks a body against its announced length itself.
fn curl(stack: &Stack, is_tls: bool) -> Vec<String> {
    let mut line = words([
        stack.text("program").unwrap_or("curl"),
        "--disable",
        "-fsS",
        "--globoff",
        "--output",
        "/dev/null",
    ]);
    for (option, flag) in
        [("timeout", "--max-time"), ("connect_timeout", "--connect-timeout"), ("retries", "--retry")]
    {
        line.extend(
            stack.options.get(option).into_iter().flat_map(|value| [flag.to_owned(), value.to_string()]),
        );
    }
    line.extend(
        stack
            .duration("keepalive")
            .into_iter()
            .flat_map(|time| ["--keepalive-time".to_owned(), time.as_secs().max(1).to_string()]),
    );
    line.extend(
        stack
            .text("http")
            .map(|version| if version == "2" { "--http2-prior-knowledge" } else { "--http1.1" }.to_owned()),
    );
    line.extend(match stack.text("method") {
        None | Some("GET") => Vec::new(),
        Some("HEAD") => words(["--head"]),
        Some(method) => words(["--request", method, "--data", "{}"]),
    });
    line.extend(stack.words("args").map(str::to_owned));
    let (scheme, path) = (
        stack.text("scheme").unwrap_or(if is_tls { "https" } else { "http" }),
        stack.text("path").unwrap_or("/"),
    );
    line.push(format!(
        "{scheme}://{{host}}:{{port}}{path}{}op={{op}}",
        if path.contains('?') { '&' } else { '?' }
    ));
    line
}

fn openssh(setup: &Setup<'_>, stack: &Stack) -> Vec<String> {
    let mut line = words([stack.text("program").unwrap_or("ssh"), "-F", "{ssh_config}", "-p", "{port}"]);
    // The first value of an option wins, so the user's come before ours.
    line.extend(stack.words("args").map(str::to_owned));
    line.extend(words(["-o", "BatchMode=yes"]));
    line.extend(inventory::ssh_login(&setup.launcher.scratch));
    if let Some(persist) = stack.duration("control_persist") {
        let persist = format!("ControlPersist={}", persist.as_secs().max(1));
        line.extend(words(["-o", "ControlMaster=auto", "-o", "ControlPath=\"{dir}/%C\"", "-o", &persist]));
    }
    line.extend(words(["{host}", stack.text("command").unwrap_or("hostname")]));
    line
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
