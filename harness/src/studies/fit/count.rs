//! Follows the runs in a log, and counts each task on each host as one operation.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};

use flakeline_reports::class::Class;
use flakeline_reports::stats::rate::Cluster;
use flakeline_reports::text::{count, one_line};
use memchr::memmem;

use super::entry::{self, Entry, Outcome, Status};
use super::failure::{Blame, Failure, Hint, MESSAGE_HEADING, Reader, Symptom, fingerprint};
use super::periods::{Periods, Step};
use crate::record::play::lines::{self, Line};

const MOST_HOSTS: usize = 200_000;
/// Runs that write to one log at the same time. One that was killed never says so, and is forgotten in the end.
const MOST_RUNS: usize = 256;
const MOST_MESSAGES: usize = 1000;
const LONGEST_RESULT: usize = 1 << 20;

#[derive(Default)]
pub struct Counts {
    pub hosts: Vec<Host>,
    pub symptoms: BTreeMap<Symptom, u64>,
    /// The failures that are not a connection's.
    pub others: BTreeMap<Blame, u64>,
    /// Those of the failures that a reader may want to judge for themselves.
    pub messages: BTreeMap<(Blame, u64), Message>,
    /// Without the operations that follow a failure on their host, or a dead host would mark the start of each run.
    pub periods: Periods,
    pub after_success: Cluster,
    pub after_failure: Cluster,
    pub hints: BTreeMap<Hint, u64>,
    pub gaps: Gaps,
}

/// What the operations leave out, or were made up from.
#[derive(Default)]
pub struct Gaps {
    pub local: u64,
    pub retries: u64,
    pub broken_inputs: u64,
    pub successes_from_recaps: u64,
    pub failures_from_recaps: u64,
    /// Tasks that a recap counts, and that could not be made up from it.
    pub missing: u64,
    pub runs_without_recap: u64,
    /// Those of them that show no `ok` either.
    pub runs_without_successes: u64,
}

#[derive(Default)]
pub struct Host {
    pub name: String,
    pub counts: Cluster,
    pub classes: BTreeMap<Class, u64>,
    is_local: bool,
    /// Whether its latest operation met a failed connection.
    has_just_failed: Option<bool>,
    /// Its first operation, which joins the periods unless the host turns out to be dead.
    first: (Step, Cluster),
}

pub struct Message {
    pub text: String,
    pub first_at: String,
    pub count: u64,
}

/// One `ansible-playbook`.
#[derive(Default)]
struct Run {
    writer: u64,
    step: Step,
    banners: u64,
    task: u64,
    /// The log has it from its first banner on.
    is_whole: bool,
    shows_ok: bool,
    has_recap: bool,
    hosts: HashMap<usize, Progress>,
}

#[derive(Default)]
struct Progress {
    /// As the recap counts them.
    tasks: u64,
    broken: u64,
    latest: Option<Operation>,
}

struct Operation {
    target: usize,
    step: Step,
    follows_failure: Option<bool>,
    blame: Option<Blame>,
    /// Set while more of its items may follow.
    looping: Option<Loop>,
}

#[derive(Clone, Copy)]
struct Loop {
    task: u64,
    banner: u64,
    first_item: u64,
}

impl Loop {
    /// The `free` strategy repeats a task's banner after another's, in the middle of its loop. A loop that starts again
    /// has its first item again.
    fn takes(&self, outcome: &Outcome<'_>, task: u64, banner: u64) -> bool {
        self.banner == banner
            || self.task == task && banner > self.banner + 1 && fingerprint(outcome.item()) != self.first_item
    }
}

/// A failure whose result may go on in the next lines. It is the latest operation of `host` in the current run.
struct Unread {
    host: usize,
    line: u64,
    printed: Vec<u8>,
}

#[derive(Default)]
pub struct Counter {
    counts: Counts,
    numbers: HashMap<Box<[u8]>, usize>,
    reader: Reader,
    file: String,
    /// The current one is last.
    runs: Vec<Run>,
    unread: Option<Unread>,
    exception: Vec<u8>,
    /// The file has more of Ansible's than failures, which are all that a search of a log leaves.
    is_log: bool,
}

impl Counter {
    /// Whether it is a log of Ansible's.
    pub fn read(&mut self, file: &str, input: impl Read) -> io::Result<bool> {
        (self.file, self.is_log) = (file.to_owned(), false);
        lines::each(input, |line| self.take(line))?;
        self.settle_failure();
        self.runs.drain(..).for_each(|run| self.counts.gaps.end(&run));
        Ok(self.is_log)
    }

    pub fn finish(mut self) -> Counts {
        for Host { counts, first: (step, first), .. } in &self.counts.hosts {
            if first.operations > 0 && (counts.operations == 1 || counts.failures < counts.operations) {
                let period = self.counts.periods.at(*step);
                period.operations += first.operations;
                period.failures += first.failures;
            }
        }
        self.counts
    }

    fn take(&mut self, line: &Line<'_>) -> io::Result<()> {
        if let Some(Unread { printed, .. }) = &mut self.unread {
            let heading = MESSAGE_HEADING.as_bytes();
            let follows_heading = || printed.strip_suffix(b"\n").is_some_and(|text| text.ends_with(heading));
            if matches!(line.text, [] | [b' ' | b'}', ..]) || line.text == heading || follows_heading() {
                if printed.len() + line.text.len() < LONGEST_RESULT {
                    printed.push(b'\n');
                    printed.extend_from_slice(line.text);
                }
                return Ok(());
            }
            self.settle_failure();
        }
        match entry::read(line.text) {
            None => {}
            Some(Entry::Outcome(outcome)) => self.outcome(line, &outcome)?,
            Some(Entry::Play) => {
                let run = self.run(line, false);
                run.is_whole |= run.banners == 0 && run.hosts.is_empty();
                self.is_log = true;
            }
            Some(Entry::Task(name)) => self.banner(line, name),
            Some(Entry::Skipped(host)) => {
                let host = self.number(host)?;
                self.run(line, false).hosts.entry(host).or_default().latest = None;
            }
            Some(Entry::Included(hosts)) => {
                for host in hosts.split(|&byte| byte == b',').map(<[u8]>::trim_ascii) {
                    let host = self.number(&host[..host.len().min(1000)])?;
                    let progress = self.run(line, false).hosts.entry(host).or_default();
                    (progress.tasks, progress.latest) = (progress.tasks + 1, None);
                }
            }
            Some(Entry::Totals { host, tasks, unreachable }) => self.recap(line, host, tasks, unreachable)?,
            Some(Entry::Exception(text)) => {
                text[..text.len().min(LONGEST_RESULT)].clone_into(&mut self.exception)
            }
            Some(Entry::Connecting(hint)) => *self.counts.hints.entry(hint).or_default() += 1,
            Some(Entry::Retry) => self.counts.gaps.retries += 1,
            Some(Entry::BrokenInput) => self.counts.gaps.broken_inputs += 1,
        }
        Ok(())
    }

    fn number(&mut self, name: &[u8]) -> io::Result<usize> {
        if let Some(&number) = self.numbers.get(name) {
            return Ok(number);
        }
        let number = self.numbers.len();
        if number == MOST_HOSTS {
            let most = count(MOST_HOSTS as u64);
            return Err(io::Error::other(format!(
                "the logs name more than {most} hosts; fit fewer logs at a time"
            )));
        }
        self.numbers.insert(name.into(), number);
        let is_local = matches!(name, b"localhost" | b"127.0.0.1" | b"::1");
        self.counts.hosts.push(Host {
            name: String::from_utf8_lossy(name).into_owned(),
            is_local,
            ..Host::default()
        });
        Ok(number)
    }

    /// Makes the run that wrote `line` the current one.
    fn run(&mut self, line: &Line<'_>, is_recap: bool) -> &mut Run {
        let found = self.runs.iter().rposition(|run| run.writer == line.writer);
        match found.filter(|&at| is_recap || !self.runs[at].has_recap) {
            Some(at) => self.runs[at..].rotate_left(1),
            None => {
                self.runs
                    .retain(|run| !(run.has_recap && (run.writer == line.writer || run.hosts.is_empty())));
                if self.runs.len() == MOST_RUNS {
                    self.counts.gaps.end(&self.runs.remove(0));
                }
                let step = self.counts.periods.begin(|| place(&self.file, line, b""));
                self.runs.push(Run { writer: line.writer, step, ..Run::default() });
            }
        }
        self.runs.last_mut().expect("it was found or added")
    }

    fn banner(&mut self, line: &Line<'_>, name: &[u8]) {
        self.run(line, false);
        let step = self.counts.periods.begin(|| place(&self.file, line, name));
        let run = self.run(line, false);
        (run.step, run.banners, run.task) = (step, run.banners + 1, fingerprint(name));
        if self.counts.hints.is_empty() && memmem::find(name, b"win_").is_some() {
            self.counts.hints.insert(Hint::Windows, 1);
        }
        self.is_log = true;
    }

    fn outcome(&mut self, line: &Line<'_>, outcome: &Outcome<'_>) -> io::Result<()> {
        let host = self.number(outcome.host)?;
        let target = if outcome.target == outcome.host { host } else { self.number(outcome.target)? };
        self.run(line, false);
        let run = self.runs.last_mut().expect("there is a current run");
        run.shows_ok |= outcome.status == Status::Ok;
        let (task, banner, progress) = (run.task, run.banners, run.hosts.entry(host).or_default());

        let looping = progress.latest.as_ref().and_then(|latest| latest.looping);
        let looping = looping.filter(|looping| looping.takes(outcome, task, banner));
        progress.tasks += u64::from(looping.is_none());
        // A loop may end with a line for the whole of it. An item that is delegated elsewhere is an operation there.
        let goes_on =
            |latest: &Operation| looping.is_some() && (latest.target == target || !outcome.is_item());
        let latest = progress.latest.take().filter(goes_on);
        let latest = progress.latest.insert(latest.unwrap_or_else(|| self.counts.begin(target, run.step)));
        latest.looping = outcome.is_item().then(|| {
            let first_item =
                looping.map_or_else(|| fingerprint(outcome.item()), |looping| looping.first_item);
            Loop { task, banner, first_item }
        });

        if outcome.status == Status::Failed {
            let printed = outcome.rest[..outcome.rest.len().min(LONGEST_RESULT)].to_vec();
            self.unread = Some(Unread { host, line: line.number, printed });
        } else {
            self.exception.clear();
            self.is_log = true;
        }
        Ok(())
    }

    fn settle_failure(&mut self) {
        let Some(Unread { host, line, printed }) = self.unread.take() else { return };
        let Some(progress) = self.runs.last_mut().and_then(|run| run.hosts.get_mut(&host)) else { return };
        let Some(operation) = &mut progress.latest else { return };
        let target = &self.counts.hosts[operation.target];
        let failure = self.reader.read(&printed, &self.exception, &target.name);
        self.exception.clear();
        // Of a loop's failures, the first of a connection counts.
        if operation
            .blame
            .as_ref()
            .is_some_and(|old| matches!(old, Blame::Connection(_)) || *old >= failure.blame)
        {
            return;
        }
        progress.broken += u64::from(matches!(failure.blame, Blame::Connection(_)));
        if !target.is_local {
            self.counts.fail(operation, &failure, || format!("{}:{line}", self.file));
        }
        operation.blame = Some(failure.blame.clone());
    }

    /// Makes up what the run did not print, as under `display_ok_hosts = false` or `display_failed_stderr = true`.
    fn recap(&mut self, line: &Line<'_>, host: &[u8], tasks: u64, unreachable: u64) -> io::Result<()> {
        let host = self.number(host)?;
        let run = self.run(line, true);
        run.has_recap = true;
        let (seen, is_whole, shows_ok) =
            (run.hosts.remove(&host).unwrap_or_default(), run.is_whole, run.shows_ok);
        let Counts { hosts, gaps, symptoms, .. } = &mut self.counts;
        let host = &mut hosts[host];
        if host.is_local {
            return Ok(());
        }
        let missing = tasks.saturating_sub(seen.tasks);
        let failures = if is_whole { unreachable.saturating_sub(seen.broken).min(missing) } else { 0 };
        let successes = if is_whole && !shows_ok { missing - failures } else { 0 };
        host.counts.operations += successes + failures;
        gaps.successes_from_recaps += successes;
        gaps.missing += missing - failures - successes;
        if failures > 0 {
            gaps.failures_from_recaps += failures;
            host.counts.failures += failures;
            *host.classes.entry(Class::Other).or_default() += failures;
            *symptoms.entry(Symptom::Unknown(Class::Other)).or_default() += failures;
        }
        Ok(())
    }
}

fn place(file: &str, line: &Line<'_>, task: &[u8]) -> String {
    let details =
        [line.time, &task[..task.len().min(200)]].map(|text| one_line(&String::from_utf8_lossy(text), 60));
    let details: Vec<_> = details.into_iter().filter(|detail| !detail.is_empty()).collect();
    let place = format!("{file}:{}", line.number);
    if details.is_empty() { place } else { format!("{place} ({})", details.join(", ")) }
}

impl Gaps {
    fn end(&mut self, run: &Run) {
        if !run.has_recap && run.banners > 0 {
            self.runs_without_recap += 1;
            self.runs_without_successes += u64::from(!run.shows_ok);
        }
    }
}

impl Counts {
    /// Counts an operation as a success, until a line says otherwise.
    fn begin(&mut self, target: usize, step: Step) -> Operation {
        let follows_failure = self.hosts[target].has_just_failed.replace(false);
        let operation = Operation { target, step, follows_failure, blame: None, looping: None };
        if self.hosts[target].is_local {
            self.gaps.local += 1;
        } else {
            self.in_each_group(&operation, |group| group.operations += 1);
        }
        operation
    }

    fn in_each_group(&mut self, operation: &Operation, add: impl Fn(&mut Cluster)) {
        add(&mut self.hosts[operation.target].counts);
        match operation.follows_failure {
            None => {
                let (step, first) = &mut self.hosts[operation.target].first;
                *step = operation.step;
                add(first);
            }
            Some(true) => add(&mut self.after_failure),
            Some(false) => {
                add(&mut self.after_success);
                add(self.periods.at(operation.step));
            }
        }
    }

    fn fail(&mut self, operation: &Operation, failure: &Failure, place: impl FnOnce() -> String) {
        if let Some(count) = operation.blame.as_ref().and_then(|old| self.others.get_mut(old)) {
            *count -= 1;
        }
        if let Blame::Connection(symptom) = &failure.blame {
            self.in_each_group(operation, |group| group.failures += 1);
            let host = &mut self.hosts[operation.target];
            host.has_just_failed = Some(true);
            *host.classes.entry(symptom.class()).or_default() += 1;
            *self.symptoms.entry(symptom.clone()).or_default() += 1;
        } else {
            *self.others.entry(failure.blame.clone()).or_default() += 1;
        }
        if let Some(hint) = failure.hint {
            *self.hints.entry(hint).or_default() += 1;
        }
        if matches!(failure.blame, Blame::TasksNetwork | Blame::Connection(Symptom::Unknown(_))) {
            let key = (failure.blame.clone(), failure.outline);
            if self.messages.len() < MOST_MESSAGES || self.messages.contains_key(&key) {
                let first = || Message { text: failure.message.clone(), first_at: place(), count: 0 };
                self.messages.entry(key).or_insert_with(first).count += 1;
            }
        }
    }
}
