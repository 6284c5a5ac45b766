//! What `sweep` and `hunt` share: one scenario, run many times with different params.

use std::path::PathBuf;

use anyhow::Result;
use flakeline_reports::render;
use flakeline_scenarios::diagnostic::Origin;
use flakeline_scenarios::document::{Document, Overrides, Scenario};
use flakeline_scenarios::source::Source;
use serde::Serialize;

use super::open::Selection;
use crate::controller::mode::ModeChoice;
use crate::controller::out::OutDir;
use crate::controller::{Interrupt, Outcome, Run};
use crate::exit::{Exit, Located, bad_input, say};

#[derive(clap::Args)]
pub struct StudyArgs {
    #[command(flatten)]
    selection: Selection,
    /// Decides which operations meet which faults [default: random]
    #[arg(long, value_name = "N", value_parser = super::values::seed())]
    seed: Option<u64>,
    /// Write the result as JSON and as a page with charts to this folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    mode: ModeChoice,
}

/// Each param's name and value.
type Setting<'a> = [(&'a str, &'a str)];

pub struct Study {
    /// At the first of the settings that it was opened with.
    pub run: Run,
    pub interrupt: Interrupt,
    scenario: (Source, Document, Overrides),
    out: Option<OutDir>,
}

fn resolve(
    (source, document, overrides): &(Source, Document, Overrides),
    setting: &Setting<'_>,
) -> Result<Scenario> {
    let mut overrides = overrides.clone();
    let param = |&(name, value): &(&str, &str)| {
        (name.to_owned(), value.to_owned(), Origin::flag(format!("--param {name}={value}")))
    };
    overrides.params.extend(setting.iter().map(param));
    let mut scenario = document.resolve(&overrides).within(source)?;
    // Every run must have the size that was fixed beforehand.
    scenario.variants.iter_mut().for_each(|variant| variant.plan.gate.stop_early = false);
    Ok(scenario)
}

impl Study {
    /// Checks every one of `settings` before any runs.
    pub async fn open(args: &StudyArgs, settings: &[Vec<(&str, &str)>]) -> Result<Self> {
        let out = args.out.as_deref().map(OutDir::check).transpose()?;
        let scenario = args.selection.open()?;
        let all = settings.iter().map(|setting| resolve(&scenario, setting)).collect::<Result<Vec<_>>>()?;
        let plain = |scenario: &Scenario| {
            scenario.variants.iter().map(|variant| variant.resolved.clone()).collect::<Vec<_>>()
        };
        if all.len() > 1 && all.iter().all(|other| plain(other) == plain(&all[0])) {
            return Err(bad_input(format!(
                "the param `{0}` changes nothing; the scenario must use it as \"{{{0}}}\"",
                settings[0][0].0
            )));
        }
        let largest = Scenario {
            variants: all.iter().flat_map(|scenario| scenario.variants.clone()).collect(),
            ..all[0].clone()
        };
        let run = Run {
            scenario: all[0].clone(),
            shows_progress: false,
            ..Run::prepare(largest, &scenario.0, args.mode, args.seed).await?
        };
        out.as_ref().map(OutDir::create).transpose()?;
        Ok(Self { run, interrupt: Interrupt::listen()?, scenario, out })
    }

    pub fn at(&self, setting: &Setting<'_>) -> Result<Run> {
        Ok(Run { scenario: resolve(&self.scenario, setting)?, ..self.run.clone() })
    }

    /// Nothing if it was interrupted.
    pub async fn perform(&self, run: Run) -> Result<Option<Outcome>> {
        let outcome = run.execute(None, &self.interrupt, |_| {}).await?.untroubled()?;
        Ok((!outcome.was_interrupted).then_some(outcome))
    }

    pub fn finish(
        &self,
        name: &str,
        result: &impl Serialize,
        (terminal, html): (String, String),
        exit: Exit,
    ) -> Result<Exit> {
        say(terminal);
        if let Some(out) = &self.out {
            out.write(&format!("{name}.json"), &render::json(result))?;
            out.write(&format!("{name}.html"), &html)?;
            out.announce();
        }
        Ok(if self.interrupt.has_come() { Exit::Interrupted } else { exit })
    }
}
