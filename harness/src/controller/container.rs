//! The process that owns one container. The only module that knows testcontainers.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use flakeline_scenarios::plan::hosts::Ready;
use parking_lot::Mutex;
use regex::Regex;
use testcontainers::bollard::models::PortBinding;
use testcontainers::core::IntoContainerPort;
use testcontainers::core::logs::LogFrame;
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::outside::{ContainerJob, ContainerNews};
use crate::exit::{Exit, say};
use crate::os::log_file::LogFile;
use crate::os::output::Output;
use crate::os::readiness::{last_words, wait_until_ready};

/// Marks our containers, for `docker ps --filter label=flakeline`.
const LABEL: &str = "flakeline";

fn tell(news: &ContainerNews) {
    say(serde_json::to_string(news).unwrap_or_default() + "\n");
}

pub async fn main() -> Result<Exit> {
    let mut lines = std::io::stdin().lines();
    let job: ContainerJob = serde_json::from_str(&lines.next().context("no job")??)?;
    drop(lines);
    let (release, mut released) = oneshot::channel::<()>();
    std::thread::spawn(move || (std::io::stdin().lines().count(), drop(release)));

    let log = job.log.as_ref().map(|(folder, host, port)| LogFile::create(folder.as_ref(), host, *port));
    let output = Arc::new(Mutex::new(Output::saved_in(log.transpose()?)));
    // Never cancelled, or a container could be left half made.
    let container = match start(&job, &output).await {
        Ok(container) => container,
        Err(error) => {
            tell(&Err(format!("{error:#}")));
            return Ok(Exit::Broke);
        }
    };
    let what = format!("the container of {}", job.image);
    let watch = async {
        let ready =
            Ready { timeout: job.ready_timeout, log: job.ready_log.as_deref().map(Regex::new).transpose()? };
        let address = SocketAddr::from((
            Ipv4Addr::LOCALHOST,
            container.get_host_port_ipv4(job.port.tcp()).await.unwrap_or(0),
        ));
        tokio::select! {
            waited = wait_until_ready(&what, address, &ready, &output) => waited?,
            () = has_ended(&container) => return Err(anyhow!("{what} ended before it was ready{}", last_words(&output))),
        }
        tell(&Ok(address));
        has_ended(&container).await;
        Err::<(), _>(anyhow!("{what} ended during the run{}", last_words(&output)))
    };
    tokio::select! {
        Err(error) = watch => tell(&Err(format!("{error:#}"))),
        _ = &mut released => {}
    }
    container.rm().await.with_context(|| format!("cannot remove {what}"))?;
    Ok(Exit::Pass)
}

async fn start(job: &ContainerJob, output: &Arc<Mutex<Output>>) -> Result<ContainerAsync<GenericImage>> {
    let (name, tag) =
        job.image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((&job.image, "latest"));
    let (output, port) = (Arc::clone(output), job.port);
    let mut request = GenericImage::new(name, tag)
        .with_exposed_port(port.tcp())
        .with_label(LABEL, std::process::id().to_string())
        .with_log_consumer(move |frame: &LogFrame| output.lock().add(frame.bytes()))
        // By default the port would be open to the whole network.
        .with_host_config_modifier(move |config| {
            let binding = PortBinding { host_ip: Some(Ipv4Addr::LOCALHOST.to_string()), host_port: None };
            config.publish_all_ports = Some(false);
            config.port_bindings = Some([(format!("{port}/tcp"), Some(vec![binding]))].into());
        });
    if !job.command.is_empty() {
        request = request.with_cmd(job.command.clone());
    }
    let request = job.env.iter().fold(request, |request, (name, value)| request.with_env_var(name, value));
    request.start().await.map_err(|error| {
        let text = error.to_string();
        let remedy = match text.contains("pull") {
            true => format!(
                "the image is not on this machine; check its name, or run `docker pull {}`",
                job.image
            ),
            false => "check that a Docker engine runs and that `docker info` works for this user".to_owned(),
        };
        anyhow!("cannot start a container of {}: {text}; {remedy}", job.image)
    })
}

async fn has_ended(container: &ContainerAsync<GenericImage>) {
    while container.is_running().await.unwrap_or(false) {
        sleep(Duration::from_millis(250)).await;
    }
    // Its last lines are still on their way.
    sleep(Duration::from_millis(200)).await;
}
