//! Runs one trial of a study that grades, for no longer than its grade needs.

use anyhow::Result;
use flakeline_reports::history::Event;
use flakeline_scenarios::document::{Scenario, Variant};

use crate::controller::{Interrupt, Recording, Run, RunResult};

/// Runs `variant` in place of those of `run`, to its end or until `is_enough`, which sees each event.
pub async fn until(
    run: &Run,
    variant: &Variant,
    recording: Recording<'_>,
    interrupt: &Interrupt,
    mut is_enough: impl FnMut(&Event<'_>) -> bool,
) -> Result<RunResult> {
    let scenario = Scenario { variants: vec![variant.clone()], ..run.scenario.clone() };
    let (run, stop) = (Run::new(&run.testbed, scenario, run.seeds), Interrupt::default());
    let watch = |event: &Event<'_>| {
        if is_enough(event) {
            stop.raise();
        }
    };
    let pass_on = async {
        interrupt.comes().await;
        stop.raise();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        never = pass_on => never,
        outcome = run.execute(recording, &stop, watch) => outcome,
    }
}
