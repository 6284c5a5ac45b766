//! `[load]`.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::client::Client;
use super::hosts::Group;
use crate::diagnostic::Result;
use crate::read::{self, Table};
use crate::tree::Node;
use crate::units;

const KEYS: [&str; 6] = ["operations", "concurrency", "per_host", "gap", "align", "rate"];
pub const MOST_OPERATIONS: u64 = 10_000_000_000;
const MOST_IN_FLIGHT: u64 = 100_000;

#[derive(Clone, Debug)]
pub struct Load {
    /// In total. A batch client decides for itself.
    pub operations: Option<u64>,
    pub concurrency: u64,
    /// How many operations one host may have in flight.
    pub per_host: u64,
    pub pacing: Pacing,
    /// Seconds from a whole second of the boot clock, at which each operation starts. A gap then counts from the
    /// whole second in which the last operation ended, as OpenSSH counts `ControlPersist`.
    pub align: Option<RangeInclusive<f64>>,
}

#[derive(Clone, Debug)]
pub enum Pacing {
    /// From the end of a host's operation to the start of its next, drawn evenly.
    Gap(RangeInclusive<Duration>),
    /// Operations a second over the whole fleet, whatever became of the earlier ones.
    Rate(f64),
}

pub(super) fn read(node: &Node, groups: &[Group], client: &Client) -> Result<Load> {
    let table = Table::with_keys(node, "[load]", &KEYS)?;
    if client.is_batch() {
        table.forbid(
            &["operations", "per_host", "rate"],
            "does not apply to a batch client, which decides its own load",
        )?;
    }
    table.one_of(&["gap", "rate"])?;
    table.one_of(&["align", "rate"])?;
    let hosts: u64 =
        groups.iter().filter(|group| group.is_target).map(|group| group.names.len() as u64).sum();
    let operations = table.get("operations", read::count(1..=MOST_OPERATIONS))?.unwrap_or(hosts.max(1000));
    let per_host = table.get("per_host", read::count(1..=MOST_IN_FLIGHT))?.unwrap_or(1);
    let pacing = match table.get("rate", read::unit(units::per_second))? {
        Some(rate) => Pacing::Rate(rate),
        None => Pacing::Gap(
            table.get("gap", read::unit(units::durations))?.unwrap_or(Duration::ZERO..=Duration::ZERO),
        ),
    };
    let usual = match pacing {
        Pacing::Rate(_) if client.is_built_in() => MOST_IN_FLIGHT,
        _ => per_host.max(16),
    };
    let concurrency = table.get("concurrency", read::count(1..=MOST_IN_FLIGHT))?.unwrap_or(usual);
    Ok(Load {
        operations: (!client.is_batch()).then_some(operations),
        concurrency: concurrency.min(hosts * per_host),
        per_host,
        pacing,
        align: table.get("align", read::unit(units::offsets))?,
    })
}
