//! `flakeline serve SCENARIO -- CMD`: the user's own command in place of the load, on the user's own terminal.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use flakeline_faults::listen;
use flakeline_reports::history::Event;
use serde::{Deserialize, Serialize};

use crate::clients::Surroundings;
use crate::fleet::Fleet;
use crate::os::sys;
use crate::toxiproxy::{self, Api, Config, FleetRules};

/// Begins the trouble of a config whose proxies cannot listen, which only the sandbox can find out.
pub const BAD_CONFIG: &str = "--config: ";

#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    pub command: Vec<String>,
    pub directory: OsString,
    /// The controller's standard input and output.
    pub descriptors: [RawFd; 2],
    pub port: u16,
    pub config: Option<String>,
    /// Those of the proxies, and those of the process.
    pub metrics: [bool; 2],
}

impl Session {
    /// Runs on the fleet's thread, so that a change of rules never meets a decision half made.
    pub(super) fn open_api(&self, fleet: &Fleet) -> Result<()> {
        let (job, plan) = (&fleet.setting.job, &fleet.setting.plan);
        let proxies = Config::parse(self.config.as_deref().unwrap_or("[]"), job.seed)
            .and_then(|config| config.start(job.seed))
            .map_err(|why| anyhow!("{BAD_CONFIG}{why}"))?;
        let listener = listen::bind((Ipv4Addr::LOCALHOST, self.port).into())
            .context("cannot listen for the API in the sandbox; choose another --port")?;
        let fleet = Some(FleetRules::new(&job.scenario, plan, Arc::clone(&fleet.engine)));
        tokio::spawn(toxiproxy::listen(
            listener,
            Api { proxies, fleet, proxy_metrics: self.metrics[0], runtime_metrics: self.metrics[1] },
        ));
        Ok(())
    }

    /// Takes the inherited descriptors before any server can inherit them in turn. Call it once.
    pub(super) fn terminal(&self) -> Result<[OwnedFd; 2]> {
        Ok([sys::adopt(self.descriptors[0])?, sys::adopt(self.descriptors[1])?])
    }

    pub(super) async fn run(&self, surroundings: &Surroundings, [input, output]: [OwnedFd; 2]) -> Result<()> {
        let mut command =
            surroundings.bare_command(&self.command, &surroundings.setting.plan.client.env, &[]);
        command.current_dir(&self.directory).stdin(input).stdout(output).stderr(Stdio::inherit());
        let status = command.env("TOXIPROXY_URL", format!("http://127.0.0.1:{}", self.port)).status().await;
        let status = status.with_context(|| format!("cannot start `{}`", self.command[0]))?;
        surroundings.setting.recorder.record(&Event::Exit {
            code: status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1),
        });
        Ok(())
    }
}
