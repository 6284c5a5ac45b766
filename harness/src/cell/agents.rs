//! Starts, watches and stops the agents.
//!
//! An agent is under test, so its end is a result. It is the harness's trouble only if it comes before the load and
//! no fault accounts for it, since the scenario is then at fault.

use std::net::IpAddr;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flakeline_faults::engine::{Engine, Host};
use flakeline_scenarios::plan::hosts::{self, Server};
use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use super::servers::STOP_GRACE;
use crate::clients::{Launcher, Setup};
use crate::network::sandbox::machines::{Machine, Switch};
use crate::os::log_file::LogFile;
use crate::os::output::Output;
use crate::os::process::Process;
use crate::os::readiness::{PROBE_EVERY, last_words};
use crate::record::operations::OperationLog;
use crate::record::recorder::Recorder;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    Load,
    Over,
}

pub(super) struct Agents {
    phase: watch::Sender<Phase>,
    tasks: Vec<JoinHandle<()>>,
}

struct Agent {
    host: Host,
    process: hosts::Process,
    settings: hosts::Agents,
    machine: Machine,
    values: [(&'static str, String); 4],
    output: Arc<Mutex<Output>>,
    launcher: Rc<Launcher>,
    recorder: Arc<Recorder>,
    log: Rc<OperationLog>,
}

impl Agents {
    /// A group starts once the one before it is ready.
    pub async fn start(
        setup: &Setup<'_>,
        engine: &Arc<Engine>,
        log: &Rc<OperationLog>,
        logs: Option<&Path>,
    ) -> Result<Self> {
        let mut this = Self { phase: watch::Sender::new(Phase::Starting), tasks: Vec::new() };
        if setup.plan.agent_count() == 0 {
            return Ok(this);
        }
        let mut switch = Switch::new().await.context("cannot set up the agents' network")?;
        for group in &setup.plan.groups {
            let (Server::Command(process), Some(settings)) = (&group.server, &group.agents) else { continue };
            let mut agents = Vec::new();
            for (nth, name) in group.names.iter().enumerate() {
                let (Some(host), Some(IpAddr::V4(address))) =
                    (engine.host_named(name), group.agent_address(nth))
                else {
                    bail!("the agent {name} has no address");
                };
                let machine = switch.add(setup.plan, name, address).await;
                let machine = machine.with_context(|| format!("cannot give the agent {name} a network"))?;
                // It is short, since the path of a Unix socket in it may have only 107 bytes.
                let folder = format!("agent-{}", host.index());
                let dir = setup.launcher.scratch.path(&folder);
                std::fs::create_dir(&dir)?;
                let values = [
                    ("n", (nth + 1).to_string()),
                    ("host", name.clone()),
                    ("address", address.to_string()),
                    ("dir", dir.to_string_lossy().into_owned()),
                ];
                for (file, text) in &settings.files {
                    setup
                        .launcher
                        .scratch
                        .write(&format!("{folder}/{file}"), &setup.launcher.fill(text, &values))?;
                }
                let file = logs.map(|logs| LogFile::for_agent(logs, name)).transpose()?;
                agents.push(Agent {
                    host,
                    process: process.clone(),
                    settings: settings.clone(),
                    machine,
                    values,
                    output: Arc::new(Mutex::new(Output::saved_in(file))),
                    launcher: Rc::clone(setup.launcher),
                    recorder: Arc::clone(setup.recorder),
                    log: Rc::clone(log),
                });
            }
            let starts = agents.into_iter().map(|agent| agent.start(this.phase.subscribe()));
            let tasks = try_join_all(starts).await?;
            this.tasks.extend(tasks);
        }
        Ok(this)
    }

    /// Starts those that the load does not wait for.
    pub fn begin_load(&self) {
        self.phase.send_replace(Phase::Load);
    }

    pub async fn stop(self) {
        self.phase.send_replace(Phase::Over);
        join_all(self.tasks).await;
    }
}

impl Agent {
    fn name(&self) -> &str {
        &self.host.spec().name
    }

    async fn start(self, phase: watch::Receiver<Phase>) -> Result<JoinHandle<()>> {
        let mut process = None;
        if self.settings.is_awaited {
            self.wait_until_ready(process.insert(self.spawn()?)).await?;
        }
        Ok(spawn_local(async move {
            if let Err(error) = self.keep(process, phase).await {
                self.recorder.trouble(&format!("{error:#}"));
            }
        }))
    }

    fn spawn(&self) -> Result<Process> {
        let hosts::Process { command, env, .. } = &self.process;
        let spawned =
            self.machine.within(|| self.launcher.spawn(&command.words, env, &self.values, Stdio::null()));
        let mut process = spawned.flatten().with_context(|| format!("the agent {}", self.name()))?;
        let (output, errors) = process.take_output()?;
        spawn_local(Output::follow(Arc::clone(&self.output), output));
        spawn_local(Output::follow(Arc::clone(&self.output), errors));
        Ok(process)
    }

    async fn wait_until_ready(&self, process: &mut Process) -> Result<()> {
        let (ready, name, began) = (&self.process.ready, self.name(), Instant::now());
        let is_ready = || match &ready.log {
            Some(log) => log.is_match(&self.output.lock().text()),
            None => self.host.has_connected(),
        };
        let problem = loop {
            let status = process.child.try_wait()?;
            // Also lets the last output of one that has ended arrive.
            sleep(PROBE_EVERY).await;
            match status {
                // Its watcher tells of it.
                Some(_) if self.host.is_set_back() => return Ok(()),
                Some(status) => {
                    break format!("ended before the load began ({status}); it must stay in the foreground");
                }
                None if is_ready() => return Ok(()),
                None if began.elapsed() < ready.timeout => {}
                None => {
                    let lack = match ready.log {
                        Some(_) => "its output does not match `ready_log`",
                        None => "it has connected to no host",
                    };
                    let waited = humantime::format_duration(ready.timeout);
                    break format!("was not ready after {waited} (`ready_timeout`): {lack}");
                }
            }
        };
        if !self.host.is_set_back() {
            bail!("the agent {name} {problem}{}", last_words(&self.output));
        }
        self.recorder
            .notice(&format!("The agent {name} met a fault and {problem}. The load began without it."));
        Ok(())
    }

    /// Watches the agent until the run is over.
    async fn keep(&self, first: Option<Process>, mut phase: watch::Receiver<Phase>) -> Result<()> {
        let mut reach = async |wanted: fn(Phase) -> bool| drop(phase.wait_for(|&phase| wanted(phase)).await);
        let mut process = match first {
            Some(process) => process,
            None => {
                reach(|phase| phase != Phase::Starting).await;
                self.spawn()?
            }
        };
        loop {
            let status = tokio::select! {
                status = process.child.wait() => status?,
                () = reach(|phase| phase == Phase::Over) => break,
            };
            // Its last output may still be in the pipes.
            sleep(Duration::from_millis(1)).await;
            self.note_end(status);
            process.kill_all();
            let Some(pause) = self.settings.restart else { return Ok(()) };
            if timeout(pause, reach(|phase| phase == Phase::Over)).await.is_ok() {
                return Ok(());
            }
            process = self.spawn()?;
        }
        let group = process.child.id().and_then(|id| Pid::from_raw(id as i32));
        group.map(|group| kill_process_group(group, Signal::TERM));
        let _ = timeout(STOP_GRACE, process.child.wait()).await;
        Ok(())
    }

    fn note_end(&self, status: ExitStatus) {
        let name = self.name();
        if self.settings.restart.is_some() {
            return self
                .recorder
                .notice(&format!("The agent {name} ended ({status}) and was started again."));
        }
        self.recorder
            .notice(&format!("The agent {name} ended ({status}), so its later operations count as crashed."));
        let message = format!("the agent {name} has ended ({status}){}", last_words(&self.output));
        self.log.lose_agent(self.host.index(), message);
    }
}
