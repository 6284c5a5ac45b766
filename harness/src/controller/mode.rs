//! Chooses between the sandbox and portable mode, by trying.

use anyhow::{Result, anyhow};
use flakeline_reports::history::{Event, Mode};
use flakeline_reports::text::printable;
use flakeline_scenarios::document::Scenario;
use flakeline_scenarios::source::Source;
use serde_json::json;

use super::cell::Cell;
use crate::exit::{Exit, log, refuse};
use crate::job::Job;
use crate::network::{self, sandbox};

/// The mode and the reason for it.
pub async fn choose(choice: Option<Mode>, scenario: &Scenario, source: &Source) -> Result<(Mode, String)> {
    let obstacle = scenario
        .variants
        .iter()
        .find_map(|variant| network::capabilities(Mode::Portable).obstacle(&variant.plan));
    if choice == Some(Mode::Portable) {
        return match obstacle {
            Some(problem) => {
                Err(refuse(&problem.help("change that, or run with --mode sandbox"), source, Exit::BadInput))
            }
            None => Ok((Mode::Portable, "asked for with --mode".to_owned())),
        };
    }
    match (probe(Mode::Sandbox).await, obstacle) {
        (Ok(_), _) if choice == Some(Mode::Sandbox) => {
            Ok((Mode::Sandbox, "asked for with --mode".to_owned()))
        }
        (Ok(_), _) => Ok((Mode::Sandbox, "this machine allows namespaces".to_owned())),
        (Err(why), _) if choice == Some(Mode::Sandbox) => {
            Err(anyhow!("the sandbox is unavailable: {why}\n{}", sandbox::remedy(&why)))
        }
        (Err(why), Some(problem)) => Err(refuse(
            &problem.help(format!("the sandbox is unavailable: {why}\n{}", sandbox::remedy(&why))),
            source,
            Exit::Broke,
        )),
        (Err(why), None) => {
            log(format_args!(
                "Using portable mode, because the sandbox is unavailable: {}. `flakeline doctor` has the remedy.",
                printable(&why)
            ));
            Ok((Mode::Portable, format!("the sandbox is unavailable: {why}")))
        }
    }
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
