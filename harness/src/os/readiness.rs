//! Waits for a real server to take connections.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use flakeline_scenarios::plan::hosts::Ready;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::output::Output;

pub const PROBE_EVERY: Duration = Duration::from_millis(20);
/// A container's port forwarder accepts connections even when nothing is behind it, and then drops them.
const STAYS_OPEN: Duration = Duration::from_millis(50);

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
    let output = output.lock();
    let text = output.text();
    let saved = output
        .log
        .as_ref()
        .map(|log| format!(" (all of it is in {})", log.path.display()))
        .unwrap_or_default();
    let lines: Vec<&str> = text.lines().collect();
    match lines.len() {
        0 => ". It printed nothing".to_owned(),
        count => format!(". Its last output{saved}:\n{}", lines[count.saturating_sub(15)..].join("\n")),
    }
}
