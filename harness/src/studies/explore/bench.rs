//! Runs side by side as many trials as the machine has room for.
//!
//! A run takes a processor until it only waits, as it does for a time-out. It then keeps just its share of the memory.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use flakeline_faults::rule::Rule;
use flakeline_faults::symptom::Symptom;
use flakeline_reports::history::Event;
use flakeline_scenarios::document::Variant;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::sleep;

use super::menu::Menu;
use super::survey::Survey;
use crate::controller::{Interrupt, Recording, Run};
use crate::os::machine;
use crate::studies::observe::until;

const MOST_FOR_EACH_PROCESSOR: usize = 32;
/// Enough for a cell with Ansible or a JVM.
const MEMORY_FOR_EACH: u64 = 256 << 20;

pub struct Bench {
    pub run: Run,
    processors: Semaphore,
    places: Semaphore,
    all_places: u32,
    /// Each run must have the bench to itself.
    pub is_serial: Cell<bool>,
}

/// The right to start one run.
pub struct Seat<'a> {
    processor: SemaphorePermit<'a>,
    place: SemaphorePermit<'a>,
}

/// A run that is about to start.
pub struct Order<'a> {
    pub variant: &'a Variant,
    pub menu: &'a Menu,
    /// How long the client usually works. Any longer after a fault, and it is taken to be waiting.
    pub usual: Duration,
    pub stop: &'a Interrupt,
    /// Asked after each operation.
    pub is_enough: &'a dyn Fn(&Survey) -> bool,
}

impl Bench {
    /// `jobs` is the user's own limit.
    pub fn new(run: Run, jobs: Option<usize>) -> Self {
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        let fitting = (machine::spare_memory() / MEMORY_FOR_EACH) as usize;
        let places = jobs.unwrap_or(fitting.clamp(1, processors * MOST_FOR_EACH_PROCESSOR));
        Self {
            run,
            processors: Semaphore::new(processors),
            places: Semaphore::new(places),
            all_places: places as u32,
            is_serial: Cell::new(places == 1),
        }
    }

    /// First come, first served.
    pub async fn seat(&self) -> Result<Seat<'_>> {
        let place = self.places.acquire_many(if self.is_serial.get() { self.all_places } else { 1 }).await?;
        Ok(Seat { processor: self.processors.acquire().await?, place })
    }

    pub async fn run(&self, Seat { processor, place }: Seat<'_>, order: Order<'_>) -> Result<Survey> {
        let mut variant = order.variant.clone();
        let is_silent = |rule: &Rule| rule.fault.properties().symptom == Some(Symptom::Silence);
        let busy_for = if variant.plan.rules.iter().any(is_silent) { Duration::ZERO } else { order.usual };
        variant.plan.rules.extend(order.menu.probes());
        let (mut survey, fired, began) = (Survey::default(), Notify::new(), Instant::now());
        let watch = |event: &Event<'_>| {
            survey.add(event, order.menu);
            if let Event::Fault { .. } = event {
                fired.notify_one();
            }
            matches!(event, Event::Operation(_)) && (order.is_enough)(&survey)
        };
        let make_room = async {
            fired.notified().await;
            sleep(busy_for).await;
            drop(processor);
            std::future::pending().await
        };
        let recording = Recording { is_traced: true, lists_steps: true, ..Recording::default() };
        tokio::select! {
            never = make_room => never,
            ran = until(&self.run, &variant, recording, order.stop, watch) => drop(ran?),
        }
        drop(place);
        (survey.took, survey.was_stopped) = (began.elapsed(), order.stop.has_come());
        Ok(survey)
    }
}
