//! What `sweep` and `hunt` share: one scenario, run many times with different values of its params.

use anyhow::Result;
use flakeline_reports::history::Mode;
use flakeline_scenarios::diagnostic::Origin;
use flakeline_scenarios::document::{Document, Overrides, Scenario};
use flakeline_scenarios::source::Source;

use crate::controller::out::OutDir;
use crate::controller::{Interrupt, Recording, Run, RunResult, Seeds, Testbed};
use crate::exit::{Located, bad_input};

/// Each param's name and value.
pub type Values<'a> = Vec<(&'a str, &'a str)>;

pub struct Request {
    pub scenario: (Source, Document, Overrides),
    pub seed: u64,
    pub mode: Option<Mode>,
    /// It is created before the first run, so that no result is lost for want of it.
    pub out: Option<OutDir>,
}

impl Request {
    pub(super) fn at(&self, values: &[(&str, &str)]) -> Result<Scenario> {
        let (source, document, overrides) = &self.scenario;
        let mut overrides = overrides.clone();
        let param = |&(name, value): &(&str, &str)| {
            (name.to_owned(), value.to_owned(), Origin::flag(format!("--param {name}={value}")))
        };
        overrides.params.extend(values.iter().map(param));
        let mut scenario = document.resolve(&overrides).within(source)?;
        // Every run must have the size that was fixed beforehand.
        scenario.variants.iter_mut().for_each(|variant| variant.plan.gate.stop_early = false);
        Ok(scenario)
    }

    /// Checks the scenario at every one of `points` before any runs.
    pub(super) async fn prepare(&self, points: &[Values<'_>]) -> Result<Runner> {
        let all = points.iter().map(|values| self.at(values)).collect::<Result<Vec<_>>>()?;
        let plain = |scenario: &Scenario| {
            scenario.variants.iter().map(|variant| variant.plan.to_json()).collect::<Vec<_>>()
        };
        if all.len() > 1 && all.iter().all(|other| plain(other) == plain(&all[0])) {
            return Err(bad_input(format!(
                "the param `{0}` changes nothing; the scenario must use it as \"{{{0}}}\"",
                points[0][0].0
            )));
        }
        let together = Scenario {
            variants: all.iter().flat_map(|scenario| scenario.variants.clone()).collect(),
            ..all[0].clone()
        };
        let testbed = Testbed::prepare(&together, &self.scenario.0, self.mode).await?;
        self.out.as_ref().map(OutDir::create).transpose()?;
        Ok(Runner { testbed, interrupt: Interrupt::listen()? })
    }
}

pub(super) struct Runner {
    testbed: Testbed,
    pub interrupt: Interrupt,
}

impl Runner {
    /// Nothing if it was interrupted.
    pub async fn run(
        &self,
        scenario: Scenario,
        seeds: Seeds,
        recording: Recording<'_>,
    ) -> Result<Option<RunResult>> {
        let run = Run::new(&self.testbed, scenario, seeds);
        let result = run.execute(recording, &self.interrupt, |_| {}).await?.untroubled()?;
        Ok((!result.was_interrupted).then_some(result))
    }
}
