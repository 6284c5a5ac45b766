//! Chooses a mode, by trying.

use std::fmt;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use flakeline_reports::history::{Event, Mode};
use flakeline_reports::text::printable;
use flakeline_scenarios::diagnostic::Diagnostic;
use flakeline_scenarios::document::Scenario;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::client::Kind;
use flakeline_scenarios::source::Source;
use serde_json::json;

use super::cell::Cell;
use crate::exit::{Exit, log, refuse};
use crate::job::Job;
use crate::network::intercept::bypass::{self, Inspector, Starter};
use crate::network::{self, sandbox};
use crate::os::process::find_program;

/// Why intercept mode turned out to be unfit for this command's client.
static BYPASSED: OnceLock<String> = OnceLock::new();

pub struct Choice {
    pub mode: Mode,
    pub reason: String,
    /// Portable mode may take over if a client goes round the chosen one.
    pub can_fall_back: bool,
}

/// The error of a run that must give way to portable mode. The command then starts again.
#[derive(Debug)]
pub struct StartAgain;

impl fmt::Display for StartAgain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(BYPASSED.get().map_or("", String::as_str))
    }
}

impl std::error::Error for StartAgain {}

impl StartAgain {
    /// If one of a run's troubles is a program that intercept mode could not follow. It is not chosen again.
    pub fn after(troubles: &[String]) -> Option<Self> {
        let trouble = troubles.iter().find(|trouble| trouble.starts_with(bypass::TROUBLE))?;
        BYPASSED.get_or_init(|| trouble.split(", so ").next().unwrap_or_default().to_owned());
        Some(Self)
    }
}

/// The mode that was `asked` for, or else the first of `modes` that works here and can run the scenario.
pub async fn choose(
    asked: Option<Mode>,
    modes: &[Mode],
    scenario: &Scenario,
    source: &Source,
    directory: &Path,
) -> Result<Choice> {
    let plans = || scenario.variants.iter().map(|variant| &variant.plan);
    let obstacle = |mode| plans().find_map(|plan| obstacle(mode, plan, directory));
    let chosen = |mode, reason: &str| Ok(Choice { mode, reason: reason.to_owned(), can_fall_back: false });
    if let Some(mode) = asked {
        if let Some((problem, remedy)) = obstacle(mode) {
            let help = remedy.unwrap_or("change that, or run with --mode sandbox".to_owned());
            return Err(refuse(&problem.help(help), source, Exit::BadInput));
        }
        if mode != Mode::Portable {
            probe(mode).await.map_err(|why| anyhow!(unavailable(mode, &why)))?;
        }
        return chosen(mode, "asked for with --mode");
    }
    let Err(why) = probe(Mode::Sandbox).await else {
        return chosen(Mode::Sandbox, "this machine allows namespaces");
    };

    let has_portable = modes.contains(&Mode::Portable);
    let portable = obstacle(Mode::Portable).filter(|_| has_portable);
    let can_fall_back = has_portable && portable.is_none();
    let intercept = obstacle(Mode::Intercept);
    let against_intercept = match &intercept {
        Some((problem, _)) => Some(problem.message.clone()),
        None if can_fall_back && BYPASSED.get().is_some() => BYPASSED.get().cloned(),
        None if can_fall_back && plans().any(dials_port_alone) => {
            Some("the command has {port} and no {host}".to_owned())
        }
        None => probe(Mode::Intercept).await.err().map(|why| unavailable(Mode::Intercept, &why)),
    };
    let reason = format!("the sandbox is unavailable: {why}");
    let choice = match against_intercept {
        None => Choice { mode: Mode::Intercept, reason, can_fall_back },
        Some(why) if can_fall_back => {
            Choice { mode: Mode::Portable, reason: format!("{reason}; and {why}"), can_fall_back: false }
        }
        Some(against_intercept) => {
            let sandbox = unavailable(Mode::Sandbox, &why);
            let (problem, help) = match (intercept, portable) {
                (Some((problem, remedy)), _) => {
                    (problem, remedy.map(|remedy| remedy + "\n").unwrap_or_default())
                }
                (None, Some((problem, _))) => (problem, against_intercept + "\n"),
                (None, None) => return Err(anyhow!("{against_intercept}\n{sandbox}")),
            };
            return Err(refuse(&problem.help(help + &sandbox), source, Exit::Broke));
        }
    };
    let name = network::capabilities(choice.mode).name;
    log(format_args!(
        "Using {name}, because {}. `flakeline doctor` has the remedy.",
        printable(&choice.reason)
    ));
    Ok(choice)
}

fn unavailable(mode: Mode, why: &str) -> String {
    let remedy = if mode == Mode::Sandbox { format!("\n{}", sandbox::remedy(why)) } else { String::new() };
    format!("{} is unavailable: {why}{remedy}", network::capabilities(mode).name)
}

/// With its remedy, if it has one of its own.
fn obstacle(mode: Mode, plan: &Plan, directory: &Path) -> Option<(Diagnostic, Option<String>)> {
    let capabilities = network::capabilities(mode);
    let bypass = || {
        let command = plan.client.command().filter(|_| capabilities.preloads)?;
        let program = find_program(&command.words[0], &plan.client.env, directory)?;
        let bypass = Inspector::default().inspect(&program, &Starter::with(&plan.client.env))?;
        Some((command.origin.problem(bypass.problem()), Some(bypass.remedy())))
    };
    capabilities.obstacle(plan).map(|problem| (problem, None)).or_else(bypass)
}

/// Such a command, as `redis-cli -p {port}`, counts on the hosts being at 127.0.0.1.
fn dials_port_alone(plan: &Plan) -> bool {
    matches!(&plan.client.kind, Kind::Exec(command)
        if command.mentions("port") && !command.mentions("host") && !command.mentions("address"))
}

/// Runs two operations through the whole set-up, because some systems allow its first steps and deny later ones.
/// Gives the notices of a set-up that works, or what went wrong.
pub async fn probe(mode: Mode) -> Result<Vec<String>, String> {
    let scenario = json!({
        "hosts": [{"serve": "http"}],
        "client": {"stack": "hyper", "options": {"pool": false}, "timeout": "20s"},
        "load": {"operations": 2},
        "faults": [{"kind": "refuse", "every": 2}],
    });
    let job = Job { scenario, variant: "probe".to_owned(), mode, directory: "/".into(), ..Job::default() };
    let tried = async {
        let mut cell = Cell::start(&job).await?;
        let (mut classes, mut notices, mut troubles) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(lines) = cell.read_lines().await? {
            for line in lines.split_inclusive(|&byte| byte == b'\n') {
                match Event::parse(line)? {
                    Event::Operation(operation) => {
                        classes.push(operation.class.map_or("ok".to_owned(), String::from))
                    }
                    Event::Notice { what, .. } => notices.push(what.into_owned()),
                    Event::Trouble { what } => troubles.push(what.into_owned()),
                    _ => {}
                }
            }
        }
        cell.wait().await?;
        anyhow::ensure!(troubles.is_empty(), "{}", troubles[0]);
        anyhow::ensure!(
            classes == ["ok", "refused"],
            "a trial of one admitted and one refused connection gave {classes:?}"
        );
        Ok(notices)
    };
    tried.await.map_err(|error: anyhow::Error| format!("{error:#}"))
}
