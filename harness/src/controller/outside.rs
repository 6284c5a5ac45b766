//! The real servers that live outside the sandbox: upstreams and containers.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::hosts::{Container, Server};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStdout};
use tokio::time::timeout;

use super::cell::helper;
use super::progress::Progress;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// What the process that owns a container is told.
#[derive(Serialize, Deserialize)]
pub struct ContainerJob {
    pub image: String,
    pub port: u16,
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
    pub ready_timeout: Duration,
    pub ready_log: Option<String>,
    /// The folder for its output, and the host and the port that name the file.
    pub log: Option<(OsString, String, u16)>,
}

/// Its first line. A later one is always an error.
pub type ContainerNews = Result<SocketAddr, String>;

#[derive(Default)]
pub(super) struct Outside {
    /// By the position of the hosts' group.
    pub addresses: BTreeMap<usize, SocketAddr>,
    /// Each container belongs to a process that removes it when its input closes, so even `kill -9` leaks none.
    owners: Vec<(Child, Lines<BufReader<ChildStdout>>)>,
}

impl Outside {
    /// `logs` is the folder for the containers' output.
    pub async fn start(&mut self, plan: &Plan, logs: Option<PathBuf>, progress: &Progress) -> Result<()> {
        for (position, group) in plan.groups.iter().enumerate() {
            let address = match &group.server {
                Server::Upstream(upstream) => reach(&upstream.address).await?,
                Server::Container(container) => {
                    progress.say(&format!("starting {}", container.image));
                    let log = logs.clone().map(|logs| (logs.into(), group.names[0].clone(), group.port));
                    self.start_container(container, log).await?
                }
                _ => continue,
            };
            self.addresses.insert(position, address);
        }
        Ok(())
    }

    async fn start_container(
        &mut self,
        container: &Container,
        log: Option<(OsString, String, u16)>,
    ) -> Result<SocketAddr> {
        let job = ContainerJob {
            image: container.image.clone(),
            port: container.port,
            command: container.command.clone(),
            env: container.env.clone(),
            ready_timeout: container.ready.timeout,
            ready_log: container.ready.log.as_ref().map(|log| log.as_str().to_owned()),
            log,
        };
        let mut child = helper("__container")
            .stdin(Stdio::piped())
            .spawn()
            .context("cannot start a process for the container")?;
        let news = BufReader::new(child.stdout.take().context("no output")?).lines();
        let (child, news) = self.owners.push_mut((child, news));
        child
            .stdin
            .as_mut()
            .context("no input")?
            .write_all((serde_json::to_string(&job)? + "\n").as_bytes())
            .await?;
        let line = news.next_line().await?.context("the process that owns the container died")?;
        serde_json::from_str::<ContainerNews>(&line)?.map_err(|why| anyhow!(why))
    }

    /// Fails if a container had ended on its own.
    pub async fn stop(self) -> Result<()> {
        let mut result = Ok(());
        for (mut child, mut news) in self.owners {
            child.wait().await?;
            if let Some(Ok(ContainerNews::Err(why))) =
                news.next_line().await?.map(|line| serde_json::from_str(&line))
            {
                result = Err(anyhow!(why));
            }
        }
        result
    }
}

async fn reach(upstream: &str) -> Result<SocketAddr> {
    match timeout(CONNECT_TIMEOUT, TcpStream::connect(upstream)).await {
        Ok(Ok(stream)) => Ok(stream.peer_addr()?),
        Ok(Err(error)) => {
            bail!("cannot connect to the upstream {upstream}: {error}; start that server first")
        }
        Err(_) => bail!("the upstream {upstream} did not answer within 10 s; start that server first"),
    }
}
