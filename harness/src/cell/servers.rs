//! Starts, watches and stops the real servers that a scenario gives as a `command`.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::hosts::{Process, Server};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use crate::clients::Launcher;
use crate::fleet::Fleet;
use crate::network::intercept::bypass::OFFLINE;
use crate::os::log_file::LogFile;
use crate::os::output::Output;
use crate::os::readiness::{PROBE_EVERY, last_words, wait_until_ready};
use crate::record::recorder::Recorder;

pub(super) const STOP_GRACE: Duration = Duration::from_secs(2);

pub(super) struct Servers(Vec<(oneshot::Sender<()>, JoinHandle<()>)>);

/// The one host that a process serves, in a group with `each`.
struct OwnHost<'a> {
    n: usize,
    name: &'a str,
    address: IpAddr,
}

impl OwnHost<'_> {
    fn values(&self) -> [(&'static str, String); 3] {
        [("n", self.n.to_string()), ("host", self.name.to_owned()), ("address", self.address.to_string())]
    }
}

impl Servers {
    /// A group starts once the one before it is ready. Its own processes start together, since the members of a
    /// cluster may wait for each other.
    pub async fn start(
        plan: &Plan,
        fleet: &Fleet,
        logs: Option<&Path>,
        launcher: &Launcher,
        recorder: &Arc<Recorder>,
    ) -> Result<Self> {
        let mut servers = Vec::new();
        let all: Vec<_> = plan.servers().zip(&fleet.servers).enumerate().collect();
        for together in all.chunk_by(|(_, (one, _)), (_, (next, _))| one.position == next.position) {
            let starts = together.iter().filter_map(|&(number, (server, &address))| {
                let Server::Command(process) = &server.group.server else { return None };
                if server.group.is_other_port {
                    return None;
                }
                // Their groups follow this one, and are as large.
                let others = process.other_ports.iter().zip(1..);
                let others: Vec<_> = others
                    .filter_map(|(&port, nth)| Some((port, fleet.servers[number + nth * together.len()]?)))
                    .collect();
                let host = fleet.hosts.served_by(number).filter(|_| process.is_each).map(|host| OwnHost {
                    n: server.nth + 1,
                    name: fleet.hosts.name(host),
                    address: fleet.hosts.address(host).ip(),
                });
                let (name, address) =
                    (host.as_ref().map_or(server.group.names[0].as_str(), |host| host.name), address?);
                let log = logs.map(|logs| LogFile::create(logs, name, server.group.port)).transpose();
                Some(async move {
                    start(process, host, address, &others, log?, launcher, Arc::clone(recorder)).await
                })
            });
            servers.extend(futures_util::future::try_join_all(starts).await?);
        }
        Ok(Self(servers))
    }

    pub async fn stop(self) {
        let (stops, tasks): (Vec<_>, Vec<_>) = self.0.into_iter().unzip();
        drop(stops);
        futures_util::future::join_all(tasks).await;
    }
}

/// `others` has each of `other_ports`, with where the process must listen for it.
async fn start(
    process: &Process,
    host: Option<OwnHost<'_>>,
    address: SocketAddr,
    others: &[(u16, SocketAddr)],
    log: Option<LogFile>,
    launcher: &Launcher,
    recorder: Arc<Recorder>,
) -> Result<(oneshot::Sender<()>, JoinHandle<()>)> {
    let whose = host.as_ref().map(|host| format!(" of {}", host.name)).unwrap_or_default();
    let what = format!("the server `{}`{whose}", process.command.words[0]);

    let folder = launcher.scratch.path(format!("server-{}", address.port()));
    std::fs::create_dir(&folder)?;
    let mut values =
        vec![("port", address.port().to_string()), ("dir", folder.to_string_lossy().into_owned())];
    values.extend(host.iter().flat_map(OwnHost::values));
    values.extend(others.iter().map(|(port, at)| (&*format!("port_{port}").leak(), at.port().to_string())));
    values.extend(without_penalties(process, address, launcher).await?.map(|path| ("sshd_config", path)));
    let mut command = launcher.command(&process.command.words, &process.env, &values);
    command.envs(launcher.servers_only_listen.then_some((OFFLINE, "*")));
    let mut child = command.stdin(Stdio::null()).spawn().with_context(|| format!("cannot start {what}"))?;
    let group = child.id().and_then(|id| Pid::from_raw(id as i32));
    let output = Arc::new(Mutex::new(Output::saved_in(log)));
    child.stdout.take().map(|pipe| spawn_local(Output::follow(Arc::clone(&output), pipe)));
    child.stderr.take().map(|pipe| spawn_local(Output::follow(Arc::clone(&output), pipe)));

    let addresses = [address].into_iter().chain(others.iter().map(|&(_, address)| address));
    let waits = addresses.map(|address| wait_until_ready(&what, address, &process.ready, &output));
    tokio::select! {
        waited = futures_util::future::try_join_all(waits) => drop(waited?),
        status = child.wait() => {
            sleep(PROBE_EVERY).await;
            bail!("{what} ended before it was ready ({}); it must stay in the foreground and listen on {{port}}{}", status?, last_words(&output));
        }
    }
    let (stop, stopped) = oneshot::channel();
    let watch = async move {
        tokio::select! {
            Ok(status) = child.wait() => {
                sleep(PROBE_EVERY).await;
                recorder.trouble(&format!("{what} ended during the run ({status}){}", last_words(&output)));
            }
            _ = stopped => {
                group.map(|group| kill_process_group(group, Signal::TERM));
                let _ = timeout(STOP_GRACE, child.wait()).await;
            }
        }
    };
    Ok((stop, spawn_local(watch)))
}

/// The run's sshd configuration with `PerSourcePenalties` off, if the command uses it and names an sshd that knows
/// the keyword. Otherwise each injected fault would count against the client, until sshd refused it for minutes.
async fn without_penalties(
    process: &Process,
    address: SocketAddr,
    launcher: &Launcher,
) -> Result<Option<String>> {
    let words = &process.command.words;
    let is_program = |word: &&str| word.rsplit('/').next().is_some_and(|name| name.starts_with("sshd"));
    let in_scripts =
        words.iter().flat_map(|word| word.split([' ', '\t', '\n', ';', '&', '(', ')', '\'', '"']));
    let named = words.iter().take(1).map(String::as_str).chain(in_scripts).find(is_program);
    let Some(sshd) = named.filter(|_| process.command.mentions("sshd_config")) else { return Ok(None) };
    let usual = std::fs::read_to_string(launcher.fill("{sshd_config}", &[]))?;
    let path = launcher
        .scratch
        .write(&format!("ssh/sshd_config-{}", address.port()), &(usual + "PerSourcePenalties no\n"))?;
    let path = path.to_string_lossy().into_owned();
    let check = [sshd, "-t", "-f", &path].map(str::to_owned);
    let checked =
        launcher.command(&check, &process.env, &[]).stdin(Stdio::null()).kill_on_drop(true).output();
    let checked = timeout(process.ready.timeout, checked).await;
    Ok(matches!(checked, Ok(Ok(output)) if output.status.success()).then_some(path))
}
