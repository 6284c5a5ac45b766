//! `flakeline serve SCENARIO -- CMD`: the user's own command in place of the load, on the user's own terminal.

use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use flakeline_faults::engine::Engine;
use flakeline_faults::listen;
use flakeline_reports::history::Event;
use flakeline_scenarios::plan::Plan;

use crate::clients::Launcher;
use crate::job::{BAD_CONFIG, Job, Session};
use crate::os::sys;
use crate::record::recorder::Recorder;
use crate::toxiproxy::{self, Api, Config, FleetRules};

/// Call it on the fleet's thread, so that a change of rules never meets a decision half made.
pub(super) fn open_api(job: &Job, plan: &Plan, engine: Arc<Engine>) -> Result<()> {
    let Some(Session { config, port, metrics: [proxy_metrics, runtime_metrics], .. }) = job.session.clone()
    else {
        return Ok(());
    };
    let proxies = Config::parse(config.as_deref().unwrap_or("[]"), job.seed)
        .and_then(|config| config.start(job.seed, Default::default()))
        .map_err(|why| anyhow!("{BAD_CONFIG}{why}"))?;
    let listener = listen::bind((Ipv4Addr::LOCALHOST, port).into())
        .context("cannot listen for the API in the sandbox; choose another --port")?;
    let fleet = Some(FleetRules::new(plan, engine));
    tokio::spawn(toxiproxy::listen(listener, Api { proxies, fleet, proxy_metrics, runtime_metrics }));
    Ok(())
}

/// The user's command, with the controller's standard input and output.
pub(super) struct Shell<'a> {
    session: &'a Session,
    input: OwnedFd,
    output: OwnedFd,
}

impl<'a> Shell<'a> {
    /// Takes the inherited descriptors before any server can inherit them in turn. Call it once.
    pub fn adopt(session: &'a Session) -> Result<Self> {
        Ok(Self {
            session,
            input: sys::adopt(session.descriptors[0])?,
            output: sys::adopt(session.descriptors[1])?,
        })
    }

    pub async fn run(self, launcher: &Launcher, env: &[(String, String)], recorder: &Recorder) -> Result<()> {
        let Session { command: words, directory, port, .. } = self.session;
        let mut command = launcher.bare_command(words, env, &[]);
        command.current_dir(directory).stdin(self.input).stdout(self.output).stderr(Stdio::inherit());
        let status = command.env("TOXIPROXY_URL", format!("http://127.0.0.1:{port}")).status().await;
        let status = status.with_context(|| format!("cannot start `{}`", words[0]))?;
        recorder.record(&Event::Exit {
            code: status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1),
        });
        Ok(())
    }
}
