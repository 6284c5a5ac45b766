//! The controller stays outside the sandbox. It starts a cell for each variant and seed, writes down what the
//! cell reports, and judges it.

pub mod boost;
pub mod cell;
#[cfg(feature = "containers")]
pub mod container;
mod header;
mod interrupt;
pub mod mode;
pub mod out;
mod outside;
pub mod preflight;
mod progress;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use flakeline_reports::history::{Boost, Event, Mode, Operation, Shard};
use flakeline_reports::judge::judge;
use flakeline_reports::report::Report;
use flakeline_reports::tally::Tally;
use flakeline_scenarios::document::{Scenario, Variant};
use flakeline_scenarios::source::Source;

use self::cell::Cell;
pub use self::interrupt::Interrupt;
use self::mode::ModeChoice;
use self::out::{History, OutDir};
use self::outside::Outside;
use self::progress::Progress;
use crate::cell::session::Session;
use crate::cell::{Focus, Job, capture};
use crate::exit::{Exit, bad_input};
use crate::os::machine;

/// A scenario that has passed every check, and how to run it.
#[derive(Clone)]
pub struct Run {
    pub scenario: Scenario,
    pub directory: PathBuf,
    pub mode: Mode,
    pub mode_reason: String,
    pub seed: u64,
    pub repeat: u64,
    pub shard: Option<Shard>,
    pub shows_progress: bool,
    pub captures_packets: bool,
    /// Set to run only a part of one host's operations.
    pub focus: Option<Focus>,
    /// Whether every operation keeps its story and its draws.
    pub is_traced: bool,
    pub session: Option<Session>,
    /// By variant.
    pub boosts: BTreeMap<String, Vec<Boost>>,
}

pub struct Outcome {
    pub tally: Tally,
    pub report: Report,
    pub was_interrupted: bool,
}

impl Outcome {
    /// For commands that go on to use the result, and so must not take trouble for one.
    pub fn untroubled(self) -> Result<Self> {
        match self.report.troubles.first() {
            Some(trouble) => bail!("{trouble}"),
            None => Ok(self),
        }
    }

    pub fn exit(&self) -> Exit {
        if self.was_interrupted { Exit::Interrupted } else { Exit::of(&self.report) }
    }
}

/// Where the events of a run go.
struct Sink<'a> {
    tally: Tally,
    history: Option<History>,
    capture: Option<PathBuf>,
    observe: &'a mut dyn FnMut(&Event<'_>),
}

impl Sink<'_> {
    fn add(&mut self, event: &Event<'_>, line: &[u8]) {
        (self.observe)(event);
        self.history.iter_mut().for_each(|history| history.append(line));
        if let Err(why) = self.tally.add(event) {
            self.trouble(&format!("a cell reported an event out of place: {why}"));
        }
    }

    fn trouble(&mut self, what: &str) {
        let (event, mut line) = (Event::Trouble { what: what.into() }, Vec::new());
        event.write_to(&mut line);
        self.add(&event, &line);
    }

    fn flush(&mut self) {
        if let Some(Err(error)) = self.history.as_mut().map(History::flush) {
            self.history = None;
            self.trouble(&format!("{error:#}"));
        }
    }

    fn is_troubled(&self) -> bool {
        self.tally.troubles.total > 0
    }
}

impl Run {
    /// Refuses whatever can be known to be wrong before anything starts.
    pub async fn prepare(
        scenario: Scenario,
        source: &Source,
        mode: ModeChoice,
        seed: Option<u64>,
    ) -> Result<Self> {
        preflight::check(&scenario, source)?;
        let (mode, mode_reason) = mode::choose(mode, &scenario, source).await?;
        preflight::check_descriptors(&scenario, mode)?;
        Ok(Self {
            directory: preflight::directory(&scenario, source)?,
            scenario,
            mode,
            mode_reason,
            seed: seed.unwrap_or_else(machine::random_number),
            repeat: 1,
            shard: None,
            shows_progress: true,
            captures_packets: false,
            focus: None,
            is_traced: false,
            session: None,
            boosts: BTreeMap::new(),
        })
    }

    pub fn capturing(self, captures_packets: bool) -> Result<Self> {
        if captures_packets && self.mode == Mode::Portable {
            return Err(bad_input("--pcap needs the sandbox; `flakeline doctor` says how to allow it"));
        }
        Ok(Self { captures_packets, ..self })
    }

    /// `observe` sees each event as it is recorded.
    pub async fn execute(
        &self,
        out: Option<&OutDir>,
        interrupt: &Interrupt,
        mut observe: impl FnMut(&Event<'_>),
    ) -> Result<Outcome> {
        let header = header::describe(self);
        let history = out.map(|out| out.begin(&header)).transpose()?;
        let capture = out
            .filter(|_| self.captures_packets)
            .map(|out| std::path::absolute(out.0.join(capture::FILE)))
            .transpose()?;
        let mut sink = Sink { tally: Tally::new(header), history, capture, observe: &mut observe };
        for (index, variant) in self.scenario.variants.iter().enumerate() {
            let progress = Progress::new(self, variant);
            for seed in (0..self.repeat).map(|nth| self.seed.wrapping_add(nth)) {
                if interrupt.has_come() || sink.is_troubled() || sink.tally.variants[index].is_decided() {
                    break;
                }
                if let Err(error) = self.segment(index, seed, &mut sink, &progress, interrupt).await {
                    sink.trouble(&format!("{error:#}"));
                }
                sink.flush();
            }
        }
        let mut report = judge(&sink.tally);
        if let Some(Err(error)) = out.map(|out| out.write_reports(&report, &sink.tally)) {
            sink.trouble(&format!("{error:#}"));
            report = judge(&sink.tally);
        }
        Ok(Outcome { tally: sink.tally, report, was_interrupted: interrupt.has_come() })
    }

    /// The report and the operations of a small run. Trouble is an error.
    pub async fn collect(
        &self,
        out: Option<&OutDir>,
        interrupt: &Interrupt,
    ) -> Result<(Report, Vec<Operation<'static>>)> {
        let mut operations = Vec::new();
        let keep = |event: &Event<'_>| {
            if let Event::Operation(operation) = event {
                operations.push(operation.clone().into_owned());
            }
        };
        Ok((self.execute(out, interrupt, keep).await?.untroubled()?.report, operations))
    }

    async fn segment(
        &self,
        index: usize,
        seed: u64,
        sink: &mut Sink<'_>,
        progress: &Progress,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let variant = &self.scenario.variants[index];
        let mut outside = Outside::default();
        let ran = async {
            tokio::select! {
                started = outside.start(&variant.plan, progress) => started?,
                () = interrupt.comes() => return Ok(()),
            }
            let mut cell = Cell::start(&Job {
                capture: sink.capture.clone().map(Into::into),
                ..self.job(variant, seed, &outside)
            })
            .await?;
            let mut has_ended = false;
            loop {
                let lines = tokio::select! {
                    lines = cell.read_lines() => lines?,
                    () = interrupt.comes(), if !cell.is_stopping() => {
                        cell.stop();
                        continue;
                    }
                };
                let Some(lines) = lines else { break };
                for line in lines.split_inclusive(|&byte| byte == b'\n') {
                    let event = Event::parse(line)?;
                    has_ended |= matches!(event, Event::End(_));
                    sink.add(&event, line);
                }
                sink.flush();
                progress.show(&sink.tally.variants[index]);
                if sink.is_troubled() || sink.tally.variants[index].is_decided() {
                    cell.stop();
                }
            }
            let was_stopped = cell.is_stopping();
            let status = cell.wait().await?;
            anyhow::ensure!(
                has_ended || was_stopped,
                "the process that runs the fleet died ({status}); the machine may be out of memory"
            );
            Ok(())
        };
        let ran = ran.await;
        outside.stop().await.and(ran)
    }

    fn job(&self, variant: &Variant, seed: u64, outside: &Outside) -> Job {
        Job {
            scenario: variant.resolved.clone(),
            variant: variant.name.clone(),
            seed,
            mode: self.mode,
            shard: self.shard,
            directory: self.directory.clone().into(),
            outside: outside.addresses.clone(),
            focus: self.focus.clone(),
            is_traced: self.is_traced,
            boosts: self.boosts.get(&variant.name).cloned().unwrap_or_default(),
            capture: None,
            session: self.session.clone(),
        }
    }
}
