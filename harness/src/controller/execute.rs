//! Performs a run, cell by cell.

use std::path::PathBuf;

use anyhow::{Result, bail};
use flakeline_reports::history::{Event, Operation};
use flakeline_reports::judge::judge;
use flakeline_reports::report::Report;
use flakeline_reports::tally::Tally;
use flakeline_scenarios::document::Variant;

use super::cell::Cell;
use super::header;
use super::interrupt::Interrupt;
use super::mode::StartAgain;
use super::out::{History, OutDir, SERVERS};
use super::outside::Outside;
use super::progress::Progress;
use super::run::Run;
use crate::exit::Exit;
use crate::job::Job;
use crate::network::sandbox::capture;
use crate::os::log_file::file_name;

/// What a run writes and shows. The default is nothing.
#[derive(Clone, Copy, Default)]
pub struct Recording<'a> {
    /// For the history and the reports.
    pub out: Option<&'a OutDir>,
    /// Into `out`.
    pub captures_packets: bool,
    /// Whether every operation keeps its timeline and its draws.
    pub is_traced: bool,
    pub shows_progress: bool,
    /// Whether the observer hears of the client's output, and of each opportunity of a rule that never fires.
    pub lists_steps: bool,
}

pub struct RunResult {
    pub tally: Tally,
    pub report: Report,
    pub was_interrupted: bool,
}

impl RunResult {
    /// For studies, which go on to use the result and so must not take trouble for one.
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
    /// Above the folders for the output of real servers.
    logs: Option<PathBuf>,
    is_traced: bool,
    lists_steps: bool,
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

    fn logs(&self, variant: &Variant, seed: u64) -> Option<PathBuf> {
        Some(self.logs.as_ref()?.join(file_name(&variant.name)).join(format!("seed-{seed}")))
    }

    fn is_troubled(&self) -> bool {
        self.tally.troubles.total > 0
    }
}

impl Run {
    /// `observe` sees each event as it is recorded.
    pub async fn execute(
        &self,
        recording: Recording<'_>,
        interrupt: &Interrupt,
        mut observe: impl FnMut(&Event<'_>),
    ) -> Result<RunResult> {
        let (header, out) = (header::describe(self), recording.out);
        let history = out.map(|out| out.begin(&header)).transpose()?;
        let capture = out
            .filter(|_| recording.captures_packets)
            .map(|out| std::path::absolute(out.0.join(capture::FILE)))
            .transpose()?;
        let mut sink = Sink {
            tally: Tally::new(header),
            history,
            capture,
            logs: out.map(|out| std::path::absolute(out.0.join(SERVERS))).transpose()?,
            is_traced: recording.is_traced,
            lists_steps: recording.lists_steps,
            observe: &mut observe,
        };
        for (index, variant) in self.scenario.variants.iter().enumerate() {
            let progress = Progress::new(recording.shows_progress, variant, self.seeds);
            for nth in 0.. {
                let (seed, so_far) = (self.seeds.first.wrapping_add(nth), &sink.tally.variants[index]);
                let is_due = nth < self.seeds.count || so_far.weights.wants_more(nth);
                if !is_due || interrupt.has_come() || sink.is_troubled() || so_far.is_decided() {
                    break;
                }
                if let Err(error) = self.segment(index, seed, &mut sink, &progress, interrupt).await {
                    sink.trouble(&format!("{error:#}"));
                }
                sink.flush();
            }
        }
        let mut report = judge(&sink.tally);
        if let Some(again) = self.testbed.can_fall_back.then(|| StartAgain::after(&report.troubles)).flatten()
        {
            out.map(OutDir::take_back).transpose()?;
            return Err(again.into());
        }
        if let Some(Err(error)) = out.map(|out| out.write_reports(&report, &sink.tally)) {
            sink.trouble(&format!("{error:#}"));
            report = judge(&sink.tally);
        }
        Ok(RunResult { tally: sink.tally, report, was_interrupted: interrupt.has_come() })
    }

    /// The operations of a small run. Trouble is an error.
    pub async fn collect(
        &self,
        recording: Recording<'_>,
        interrupt: &Interrupt,
    ) -> Result<Vec<Operation<'static>>> {
        let mut operations = Vec::new();
        let keep = |event: &Event<'_>| {
            if let Event::Operation(operation) = event {
                operations.push(operation.clone().into_owned());
            }
        };
        self.execute(recording, interrupt, keep).await?.untroubled()?;
        Ok(operations)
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
                started = outside.start(&variant.plan, sink.logs(variant, seed), progress) => started?,
                () = interrupt.comes() => return Ok(()),
            }
            let mut cell = Cell::start(&self.job(variant, seed, &outside, sink)).await?;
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

    fn job(&self, variant: &Variant, seed: u64, outside: &Outside, sink: &Sink<'_>) -> Job {
        let (boosts, weighing) = self.boosts_of(&variant.name);
        Job {
            scenario: variant.plan.to_json(),
            variant: variant.name.clone(),
            seed,
            mode: self.testbed.mode,
            shard: self.seeds.shard,
            directory: self.testbed.directory.clone().into(),
            outside: outside.addresses.clone(),
            focus: self.focus.clone(),
            is_traced: sink.is_traced,
            lists_steps: sink.lists_steps,
            threads: self.threads,
            boosts,
            weighing,
            capture: sink.capture.clone().map(Into::into),
            logs: sink.logs(variant, seed).map(Into::into),
            session: self.session.clone(),
        }
    }
}
