//! Notices the traffic that takes no detour: UDP, and Unix sockets.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use flakeline_faults::address::Family;
use flakeline_faults::engine::{Engine, Event};
use flakeline_faults::syn_filter::anywhere::watch_datagrams;

/// Nothing tells of a new connection over a Unix socket, so a shorter one than this may be missed.
const LOOK_EVERY: Duration = Duration::from_millis(50);
const MOST_PATHS: usize = 3;
/// `SS_CONNECTED`, as `/proc/net/unix` writes it.
const CONNECTED: &str = "03";

/// The sockets under `scratch` are Flakeline's own.
pub(super) fn watch(engine: &Arc<Engine>, families: &[Family], scratch: PathBuf) -> io::Result<()> {
    for &family in families {
        let (engine, what) = (Arc::clone(engine), "over UDP, which gets only to its own servers");
        tokio::spawn(watch_datagrams(family, move || engine.report(Event::Unfaulted { what }))?);
    }
    let engine = Arc::clone(engine);
    tokio::spawn(async move {
        let mut seen = BTreeSet::new();
        while seen.len() < MOST_PATHS {
            tokio::time::sleep(LOOK_EVERY).await;
            let table = std::fs::read("/proc/self/net/unix").unwrap_or_default();
            for path in connected(&String::from_utf8_lossy(&table)) {
                if !path.starts_with(&*scratch.to_string_lossy()) && seen.insert(path.to_owned()) {
                    engine.report(Event::Unfaulted { what: &format!("over the Unix socket {path}") });
                }
            }
        }
    });
    Ok(())
}

/// The server's end of a connection has its listener's path, and belongs to the client's namespace.
fn connected(table: &str) -> impl Iterator<Item = &str> {
    let is_connected = |line: &&str| line.split_ascii_whitespace().nth(5) == Some(CONNECTED);
    table.lines().filter(is_connected).filter_map(|line| Some(&line[line.find(" /")? + 1..]))
}
