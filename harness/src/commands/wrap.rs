//! `flakeline wrap`: a scenario whose hosts are whatever its command dials.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use flakeline_scenarios::diagnostic::{self, Origin};
use flakeline_scenarios::document::{Document, Overrides, Scenario};
use flakeline_scenarios::inline::{self, Inline};
use flakeline_scenarios::source::Source;
use flakeline_scenarios::template;
use flakeline_scenarios::tree::Node;

use super::exec::set_flag;
use super::run;
use crate::exit::{Exit, Located, bad_input, say};
use crate::os::shell::quoted;
use crate::studies::saved::as_file;

const AFTER: &str = "\
The command runs once for each seed, as it is written. Its connections to this machine's loopback, and to servers that it \
starts itself, are relayed with faults. Other destinations are turned away unless --allow names them.
Under pytest, or with --junit, each test is an operation. Otherwise the whole command is one, and its exit code decides.

Examples:
  flakeline wrap -- ./deploy.sh
  flakeline wrap --fault reset:1% --repeat 20 --out run -- pytest tests/integration
  flakeline wrap --fault refuse:10%,port=5432 --max-failures 0 --junit target/surefire-reports -- mvn --offline test
  flakeline wrap --allow '*.staging.test:443' --fault latency,delay=200ms --save slow.toml -- ./smoke-test";

/// A whole suite may be the one operation.
const USUAL_TIMEOUT: &str = "10m";
/// They start the program that follows `run` in the project's environment, and keep `PYTHONPATH`.
const PYTHON_RUNNERS: [&str; 5] = ["uv", "poetry", "pipenv", "pdm", "hatch"];

#[derive(clap::Args)]
#[command(after_help = AFTER)]
pub struct Args {
    /// A fault and how often it fires, with any other keys of a scenario's [[faults]]; may be repeated
    #[arg(long, value_name = "KIND[:PROBABILITY][,KEY=VALUE]...")]
    fault: Vec<String>,
    #[command(flatten)]
    wrapping: Wrapping,
    /// When to kill the command, or one test of pytest, and class it as hung [default: 10m]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    /// Fail if the failure rate is shown to be above this, such as 0.1%
    #[arg(long, value_name = "RATE")]
    max_failure_rate: Option<String>,
    /// Fail if more operations than this fail
    #[arg(long, value_name = "N")]
    max_failures: Option<String>,
    /// Fail if more HTTP requests than this are executed twice
    #[arg(long, value_name = "N")]
    max_duplicates: Option<String>,
    /// Also write the equivalent scenario to this file, which must not exist
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Do not pass on what the command prints
    #[arg(long)]
    quiet: bool,
    /// Pass on what the command prints even with --repeat
    #[arg(long, conflicts_with = "quiet")]
    show_output: bool,
    #[command(flatten)]
    options: run::Options,
    /// A program and its arguments
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<String>,
}

/// What makes a scenario of a command.
#[derive(clap::Args, Default)]
pub struct Wrapping {
    /// Also relay to this name (with * as a wildcard), address or CIDR block, with an optional :PORT; may be repeated
    #[arg(long, value_name = "PATTERN")]
    pub allow: Vec<String>,
    /// Take each test's result from the JUnit XML that the command writes to this file, folder or pattern; may be repeated
    #[arg(long, value_name = "PATH")]
    pub junit: Vec<String>,
}

/// How many of `words` it takes to start pytest, if that is what they do.
fn pytest_start(words: &[String]) -> Option<usize> {
    let names: Vec<&str> = words.iter().map(|word| word.rsplit('/').next().unwrap_or(word)).collect();
    let is_python = |name: &str| ["python", "pypy"].iter().any(|start| name.starts_with(start));
    let rest = match &names[..] {
        [runner, "run", rest @ ..] if PYTHON_RUNNERS.contains(runner) => rest,
        all => all,
    };
    let rest = match rest {
        ["pytest" | "py.test" | "pytest-3", rest @ ..] | ["coverage", "run", "-m", "pytest", rest @ ..] => {
            rest
        }
        [python, "-m", "pytest", rest @ ..] if is_python(python) => rest,
        _ => return None,
    };
    Some(words.len() - rest.len())
}

impl Wrapping {
    /// A scenario with no faults and no gate.
    pub fn tree(&self, command: &[String]) -> diagnostic::Result<Inline> {
        let (mut tree, mut group) = (Inline::default(), Inline::default());
        tree.set("name", "wrap", "wrap")?;
        group.set("dialled", true, "wrap")?;
        let allowance =
            |text: &String| Node::from_json(&text.as_str().into(), &Origin::flag(format!("--allow {text}")));
        group.set_list("allow", self.allow.iter().map(allowance).collect());
        tree.set_list("hosts", vec![group.0]);

        let flag = format!("-- {}", command.join(" "));
        let escaped = |words: &[String]| words.iter().map(|word| template::escape(word)).collect::<Vec<_>>();
        if !self.junit.is_empty() {
            tree.set("client.batch", escaped(command), &flag)?;
            tree.set(
                "client.junit",
                escaped(&self.junit),
                &format!("--junit {}", self.junit.join(" --junit ")),
            )?;
        } else if let Some(length) = pytest_start(command) {
            tree.set("client.stack", "pytest", &flag)?;
            tree.set("client.options.command", escaped(&command[..length]), &flag)?;
            tree.set("client.options.args", escaped(&command[length..]), &flag)?;
        } else {
            tree.set("client.exec", escaped(command), &flag)?;
            tree.set("load.operations", 1, &flag)?;
        }
        tree.set("client.timeout", USUAL_TIMEOUT, "--timeout")?;
        Ok(tree)
    }
}

fn scenario(args: &Args) -> diagnostic::Result<Scenario> {
    let mut tree = args.wrapping.tree(&args.command)?;
    tree.set_list("faults", inline::faults(&args.fault)?);
    let shows_output = args.show_output || (!args.quiet && args.options.repeat == 1);
    tree.set("client.show_output", shows_output, "--show-output")?;
    for (path, flag, value) in [
        ("client.timeout", "timeout", &args.timeout),
        ("gate.max_failure_rate", "max-failure-rate", &args.max_failure_rate),
        ("gate.max_failures", "max-failures", &args.max_failures),
        ("gate.max_duplicates", "max-duplicates", &args.max_duplicates),
    ] {
        set_flag(&mut tree, path, flag, value.as_ref())?;
    }
    Document::new(tree.0).resolve(&Overrides::default())
}

fn save(scenario: &Scenario, path: &Path) -> Result<()> {
    let text = as_file(&scenario.name, "", &scenario.variants[0].plan, &std::env::current_dir()?, path)?;
    let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| {
        bad_input(format!("cannot write {}: {error}; give --save a new file", path.display()))
    })
}

pub async fn main(args: Args) -> Result<Exit> {
    let source = Source::default();
    let scenario = scenario(&args).within(&source)?;
    let Some(path) = &args.save else { return run::execute(scenario, &source, args.options).await };
    save(&scenario, path)?;
    let ran = run::execute(scenario, &source, args.options).await;
    match ran {
        Ok(_) => say(format_args!("Scenario: flakeline run {}\n", quoted(&path.to_string_lossy()))),
        // It would stand in the way of the corrected command.
        Err(_) => drop(fs::remove_file(path)),
    }
    ran
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pytest_is_known_by_how_it_is_started() {
        for (line, length) in [
            ("pytest -x tests", Some(1)),
            (".venv/bin/pytest", Some(1)),
            ("/usr/bin/python3.12 -m pytest -k pytest", Some(3)),
            ("uv run pytest tests", Some(3)),
            ("poetry run python -m pytest", Some(5)),
            ("coverage run -m pytest", Some(4)),
            ("pip install pytest", None),
            ("docker run pytest", None),
            ("python3 run.py -m pytest", None),
            ("sh -c pytest", None),
        ] {
            assert_eq!(pytest_start(&shlex::split(line).unwrap()), length, "{line}");
        }
    }
}
