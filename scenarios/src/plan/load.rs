//! `[load]`.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::client::Client;
use crate::keys::form::{self, Form, Shape, variant};
use crate::keys::{Keys, Slot};
use crate::syntax::read;
use crate::syntax::variants::PACINGS;
use crate::units;

pub const MOST_OPERATIONS: u64 = 10_000_000_000;
const MOST_IN_FLIGHT: u64 = 100_000;

/// `Plan::operations` and `Plan::concurrency` give the numbers that apply.
#[derive(Clone, Debug)]
pub struct Load {
    /// The key `operations`.
    pub total: Option<u64>,
    pub concurrency: Option<u64>,
    /// How many operations one host may have in flight.
    pub per_host: u64,
    pub pacing: Pacing,
    /// Seconds from a whole second of the boot clock, at which each operation starts. A gap then counts from the
    /// whole second in which the last operation ended, as OpenSSH counts `ControlPersist`.
    pub align: Option<RangeInclusive<f64>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Pacing {
    /// From the end of a host's operation to the start of its next, drawn evenly.
    Gap(RangeInclusive<Duration>),
    /// Operations a second over the whole fleet, whatever became of the earlier ones.
    Rate(f64),
}

impl Pacing {
    pub const NO_GAP: Self = Self::gap(Duration::ZERO);

    pub const fn gap(gap: Duration) -> Self {
        Self::Gap(gap..=gap)
    }
}

impl Default for Load {
    fn default() -> Self {
        Self { total: None, concurrency: None, per_host: 1, pacing: Pacing::NO_GAP, align: None }
    }
}

pub(super) fn form(client: &Client) -> Form<'_, Load> {
    form::table("load", "[load]", Load::default(), move |load, keys| load.keys(client, keys))
}

impl Load {
    fn keys(&mut self, client: &Client, keys: &mut Keys<'_>) {
        keys.on_read(|table| {
            if client.is_batch() {
                let why = "does not apply to a batch client, which decides its own load";
                table.forbid(&["operations", "per_host", "rate"], why)?;
            }
            if client.is_suite() {
                table.forbid(&["gap", "align"], "does not apply to a test suite, which sets its own pace")?;
            }
            table.one_of(&PACINGS)?;
            table.one_of(&["align", "rate"]).map(drop)
        });
        let about = "In total. Operation k goes to host k mod hosts.";
        keys.key("operations", about, form::count(1..=MOST_OPERATIONS), Slot::Optional(&mut self.total));
        let in_flight = || form::count(1..=MOST_IN_FLIGHT);
        keys.key(
            "concurrency",
            "Operations in flight in all.",
            in_flight(),
            Slot::Optional(&mut self.concurrency),
        );
        keys.key(
            "per_host",
            "Operations in flight on one host.",
            in_flight(),
            Slot::Or(&mut self.per_host, 1),
        );
        let about = "From the end of a host's operation to its next.";
        keys.key(
            "gap",
            about,
            variant!(form::durations(), Pacing::Gap),
            Slot::Or(&mut self.pacing, Pacing::NO_GAP),
        );
        let offsets = Form::new(Shape::Text, read::unit(units::offsets), units::write_offsets);
        let about = "An offset from a whole second of the boot clock, at which operations start.";
        keys.key("align", about, offsets, Slot::Optional(&mut self.align));
        let rate =
            Form::new(Shape::Rate, read::unit(units::per_second), |&rate| units::write_per_second(rate));
        let about = "Operations start on this schedule, whatever became of the earlier ones.";
        keys.alternative("rate", about, variant!(rate, Pacing::Rate), &mut self.pacing);
    }

    pub(super) fn usual_concurrency(&self, client: &Client) -> u64 {
        match self.pacing {
            Pacing::Rate(_) if client.is_built_in() => MOST_IN_FLIGHT,
            _ => self.per_host.max(16),
        }
    }
}
