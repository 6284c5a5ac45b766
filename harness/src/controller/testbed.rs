//! What is settled once, however many runs follow.

use std::path::PathBuf;

use anyhow::Result;
use flakeline_reports::history::Mode;
use flakeline_scenarios::document::Scenario;
use flakeline_scenarios::source::Source;

use super::{mode, preflight};
use crate::exit::bad_input;

/// Where and in which mode a scenario, and others derived from it, can run on this machine.
#[derive(Clone)]
pub struct Testbed {
    /// Where the scenario's relative paths start.
    pub directory: PathBuf,
    pub mode: Mode,
    pub mode_reason: String,
    /// Portable mode may take over if a client goes round the chosen one.
    pub(super) can_fall_back: bool,
    /// The user's real passwords may cross the wire unencrypted.
    pub bares_passwords: bool,
}

impl Testbed {
    /// Refuses whatever can be known to be wrong before anything starts. With no `mode`, it takes the best that works.
    pub async fn prepare(scenario: &Scenario, source: &Source, mode: Option<Mode>) -> Result<Self> {
        Self::prepare_among(&Mode::ALL, scenario, source, mode).await
    }

    /// The same, where only some modes will do.
    pub async fn prepare_among(
        modes: &[Mode],
        scenario: &Scenario,
        source: &Source,
        mode: Option<Mode>,
    ) -> Result<Self> {
        preflight::check(scenario, source)?;
        let directory = preflight::directory(scenario, source)?;
        let mode::Choice { mode, reason: mode_reason, can_fall_back } =
            mode::choose(mode, modes, scenario, source, &directory).await?;
        preflight::check_descriptors(scenario, mode)?;
        let mut groups = scenario.variants.iter().flat_map(|variant| &variant.plan.groups);
        let bares_passwords = groups.any(|group| group.inventory.is_some() && group.server.is_winrm());
        Ok(Self { directory, mode, mode_reason, can_fall_back, bares_passwords })
    }

    pub fn check_capture(&self, captures_packets: bool) -> Result<()> {
        if captures_packets && !crate::network::capabilities(self.mode).packets {
            return Err(bad_input("--pcap needs the sandbox; `flakeline doctor` says how to allow it"));
        }
        if captures_packets && self.bares_passwords {
            return Err(bad_input(
                "--pcap would save the passwords that a play sends to an inventory's WinRM hosts; \
                 remove it, or keep only SSH hosts with a limit",
            ));
        }
        Ok(())
    }
}
