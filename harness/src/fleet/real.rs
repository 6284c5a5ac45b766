//! Real servers behind the fleet's names.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use flakeline_faults::relay::Peer;
use flakeline_scenarios::plan::hosts::{Group, Process, Ready, Server};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use super::Fleet;
use crate::cell::Setting;
use crate::clients::Surroundings;
use crate::os::output::Output;

/// In the sandbox, below the ephemeral range.
const FIRST_PORT: u16 = 20_001;
/// Above the blocks that the hosts' own addresses take.
const FIRST_SSH_SOURCE: Ipv4Addr = Ipv4Addr::new(127, 200, 0, 1);
const PROBE_EVERY: Duration = Duration::from_millis(20);
/// A container's port forwarder accepts connections even when nothing is behind it, and then drops them.
const STAYS_OPEN: Duration = Duration::from_millis(50);
const STOP_GRACE: Duration = Duration::from_secs(2);

/// Where each group's real server listens, or will.
pub(super) fn addresses(setting: &Setting) -> Result<Vec<Option<SocketAddr>>> {
    let groups = &setting.plan.groups;
    let mut free = (FIRST_PORT..=u16::MAX).filter(|port| groups.iter().all(|group| group.port != *port));
    let mut address = |(position, server): (usize, &Server)| match server {
        Server::Command(_) if setting.is_sandboxed() => {
            Ok(free.next().map(|port| (Ipv4Addr::LOCALHOST, port).into()))
        }
        Server::Command(_) => Ok(Some(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)),
        _ => Ok(setting.job.outside.get(&position).copied()),
    };
    groups.iter().map(|group| &group.server).enumerate().map(&mut address).collect()
}

/// Whether a group's real server is an SSH server, as far as its scenario shows.
fn is_sshd(group: &Group) -> bool {
    group.port == 22
        || matches!(&group.server, Server::Command(process) if process.command.words.iter().any(|word| word.contains("sshd")))
}

pub(super) async fn dial(fleet: &Fleet, host: usize) -> io::Result<Peer> {
    let group = fleet.group(host);
    let address = fleet.backends[group].ok_or(io::ErrorKind::NotFound)?;
    let socket =
        match fleet.setting.broker.as_ref().filter(|_| fleet.setting.job.outside.contains_key(&group)) {
            Some(broker) => broker.socket_for(address)?,
            None if address.is_ipv4() => TcpSocket::new_v4()?,
            None => TcpSocket::new_v6()?,
        };
    // From OpenSSH 9.8 on, sshd turns away an address whose logins broke off. Each host's share of the server keeps
    // its own count, as its own server would.
    if address.ip() == Ipv4Addr::LOCALHOST && is_sshd(&fleet.setting.plan.groups[group]) {
        socket.bind((Ipv4Addr::from_bits(FIRST_SSH_SOURCE.to_bits() + host as u32), 0).into())?;
    }
    Peer::connect(socket, address).await
}

/// The `command` servers.
pub struct Servers(Vec<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Servers {
    pub async fn start(surroundings: &Surroundings) -> Result<Self> {
        let mut servers = Vec::new();
        for (position, group) in surroundings.setting.plan.groups.iter().enumerate() {
            if let (Server::Command(process), Some(address)) =
                (&group.server, surroundings.fleet.backends[position])
            {
                servers.push(start(surroundings, process, address).await?);
            }
        }
        Ok(Self(servers))
    }

    pub async fn stop(self) {
        let (stops, tasks): (Vec<_>, Vec<_>) = self.0.into_iter().unzip();
        drop(stops);
        futures_util::future::join_all(tasks).await;
    }
}

async fn start(
    surroundings: &Surroundings,
    process: &Process,
    address: SocketAddr,
) -> Result<(oneshot::Sender<()>, JoinHandle<()>)> {
    let what = format!("the server `{}`", process.command.words[0]);
    let setting = surroundings.setting;
    let folder = setting.scratch.join(format!("server-{}", address.port()));
    std::fs::create_dir(&folder)?;
    let mut values =
        vec![("port", address.port().to_string()), ("dir", folder.to_string_lossy().into_owned())];
    values.extend(without_penalties(surroundings, process, address).await?.map(|path| ("sshd_config", path)));
    let mut command = surroundings.command(&process.command.words, &process.env, &values);
    let mut child = command.stdin(Stdio::null()).spawn().with_context(|| format!("cannot start {what}"))?;
    let group = child.id().and_then(|id| Pid::from_raw(id as i32));
    let output = Arc::new(Mutex::new(Output::default()));
    child.stdout.take().map(|pipe| spawn_local(Output::follow(Arc::clone(&output), pipe)));
    child.stderr.take().map(|pipe| spawn_local(Output::follow(Arc::clone(&output), pipe)));

    tokio::select! {
        waited = wait_until_ready(&what, address, &process.ready, &output) => waited?,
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
                setting.recorder.trouble(&format!("{what} ended during the run ({status}){}", last_words(&output)));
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
    surroundings: &Surroundings,
    process: &Process,
    address: SocketAddr,
) -> Result<Option<String>> {
    let words = &process.command.words;
    let is_program = |word: &&str| word.rsplit('/').next().is_some_and(|name| name.starts_with("sshd"));
    let in_scripts =
        words.iter().flat_map(|word| word.split([' ', '\t', '\n', ';', '&', '(', ')', '\'', '"']));
    let named = words.iter().take(1).map(String::as_str).chain(in_scripts).find(is_program);
    let Some(sshd) = named.filter(|_| process.command.mentions("sshd_config")) else { return Ok(None) };
    let usual = std::fs::read_to_string(surroundings.fill("{sshd_config}", &[]))?;
    let path = surroundings
        .write(&format!("ssh/sshd_config-{}", address.port()), &(usual + "PerSourcePenalties no\n"))?;
    let path = path.to_string_lossy().into_owned();
    let check = [sshd, "-t", "-f", &path].map(str::to_owned);
    let checked =
        surroundings.command(&check, &process.env, &[]).stdin(Stdio::null()).kill_on_drop(true).output();
    let checked = timeout(process.ready.timeout, checked).await;
    Ok(matches!(checked, Ok(Ok(output)) if output.status.success()).then_some(path))
}

pub async fn wait_until_ready(
    what: &str,
    address: SocketAddr,
    ready: &Ready,
    output: &Mutex<Output>,
) -> Result<()> {
    let has_logged = || ready.log.as_ref().is_none_or(|log| log.is_match(&output.lock().text()));
    let wait = async {
        while !has_logged() {
            sleep(PROBE_EVERY).await;
        }
        while !is_listening(address).await {
            sleep(PROBE_EVERY).await;
        }
    };
    timeout(ready.timeout, wait).await.map_err(|_| {
        let lack = if has_logged() {
            "it takes no connection on its port"
        } else {
            "its output does not match `ready_log`"
        };
        anyhow!(
            "{what} was not ready after {} (`ready_timeout`): {lack}{}",
            humantime::format_duration(ready.timeout),
            last_words(output)
        )
    })
}

async fn is_listening(address: SocketAddr) -> bool {
    let Ok(stream) = TcpStream::connect(address).await else { return false };
    // A socket can connect to itself, if the kernel happens to pick the very port that nothing listens on yet.
    stream.local_addr().ok() != Some(address)
        && matches!(timeout(STAYS_OPEN, stream.peek(&mut [0])).await, Err(_) | Ok(Ok(1..)))
}

/// To end an error message with.
pub fn last_words(output: &Mutex<Output>) -> String {
    let text = output.lock().text();
    let lines: Vec<&str> = text.lines().collect();
    match lines.len() {
        0 => ". It printed nothing".to_owned(),
        count => format!(". Its last output:\n{}", lines[count.saturating_sub(15)..].join("\n")),
    }
}
