//! What the simulated hosts have executed, and what is still open on them. It catches the retry that succeeds by
//! doing the work twice.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use flakeline_faults::engine::{Engine, Host, Step};
use flakeline_faults::relay::{Delivery, Exchange, Link, Receipt};
use flakeline_reports::history::{Event, millis};
use flakeline_reports::text::one_line;
use flakeline_scenarios::plan::Plan;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::duplicates::{Request, is_accident};
use super::endpoints::Requests;
use super::play::Play;
use super::recorder::Recorder;

/// Different pieces of work that one host remembers, and failed operations that may yet be executed.
const MOST_REMEMBERED: usize = 100_000;
const MOST_UNANSWERED: usize = 64;
/// Stands for all the work that carries an operation's number.
const NUMBERED: u64 = 0;

pub struct Ledger {
    pub play: Play,
    pub requests: Requests,
    recorder: Arc<Recorder>,
    /// How many of its latest operations a host remembers, and a back end.
    memory: [usize; 2],
    is_batch: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By host, as far as any has been used.
    books: Vec<Book>,
    /// Failed operations that nothing has executed, each with the number that the history has it under.
    unapplied: BTreeMap<u64, u64>,
    /// Operations that have not ended, each with a back end that has worked for it.
    delegated: BTreeSet<(u64, usize)>,
    /// Digests of the requests that came with an idempotency key: the latest, and those before them.
    keyed: [HashSet<u64>; 2],
}

impl State {
    fn book(&mut self, host: usize) -> &mut Book {
        if self.books.len() <= host {
            self.books.resize_with(host + 1, Book::default);
        }
        &mut self.books[host]
    }
}

#[derive(Default)]
struct Book {
    /// The latest execution of each piece of work, by its operation and a digest of it.
    executions: BTreeMap<(u64, u64), Execution>,
    /// The operations among those, oldest first.
    ops: VecDeque<u64>,
    /// Requests with no answer yet, nor one to a like request, each with its operation if that is known.
    unanswered: Vec<(Option<u64>, Asked)>,
    /// What is open, and when it ends of its own accord.
    open: BTreeMap<u64, (String, Option<Instant>)>,
    opened: u64,
}

#[derive(Clone)]
struct Asked {
    identity: u64,
    receipt: Receipt,
}

struct Execution {
    latest: Asked,
    times: u32,
    is_reported: bool,
}

/// What the ledger knows of one operation.
#[derive(Default)]
pub struct Entry {
    pub executed: u32,
    /// A request with its number was answered, and none of its requests was lost after that.
    pub was_answered: bool,
}

pub fn digest(what: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    what.hash(&mut hasher);
    hasher.finish()
}

/// The N of `op=N` in a command.
pub fn number_in(command: &str) -> Option<u64> {
    let words = command.split(|c: char| !c.is_ascii_alphanumeric() && c != '=');
    words.filter_map(|word| word.strip_prefix("op=")).find_map(|number| number.parse().ok())
}

impl Asked {
    fn state(&self) -> Request {
        Request { identity: self.identity, sent_at: self.receipt.sent_at, delivery: self.receipt.delivery() }
    }
}

impl Book {
    fn unanswered(&self, op: u64) -> impl Iterator<Item = Request> {
        self.unanswered
            .iter()
            .filter(move |(other, _)| other.is_none_or(|other| other == op))
            .map(|(_, asked)| asked.state())
    }

    /// Forgets each request that has been answered, and the like ones before it.
    fn forget_answered(&mut self) {
        let is_answered =
            |(_, asked): &(_, Asked)| matches!(asked.receipt.delivery(), Delivery::Delivered(_));
        while let Some(position) = self.unanswered.iter().position(is_answered) {
            let (_, answered) = self.unanswered.remove(position);
            self.unanswered.retain(|(_, other)| {
                other.identity != answered.identity || other.receipt.sent_at >= answered.receipt.sent_at
            });
        }
    }

    /// Keeps the work of the latest `most` operations.
    fn remember(&mut self, op: u64, most: usize) {
        if self.executions.range((op, 0)..=(op, u64::MAX)).next().is_none() {
            self.ops.push_back(op);
        }
        if let Some(oldest) = (self.ops.len() > most).then(|| self.ops.pop_front()).flatten() {
            self.executions.extract_if((oldest, 0)..=(oldest, u64::MAX), |_, _| true).for_each(drop);
        }
    }
}

impl Ledger {
    pub fn new(plan: &Plan, recorder: Arc<Recorder>) -> Self {
        let is_batch = plan.client.is_batch();
        let memory = [plan.load.per_host, plan.concurrency()]
            .map(|in_flight| if is_batch { 4096 } else { 8 * in_flight as usize });
        Self {
            play: Play::default(),
            requests: Requests::default(),
            recorder,
            memory,
            is_batch,
            state: Mutex::default(),
        }
    }

    /// Announces a request, as [`Link::request`] does. Requests with the same `identity` ask for the same thing, and
    /// `number` is the operation that it names.
    pub async fn request(
        &self,
        link: &Link,
        action: &str,
        identity: u64,
        number: Option<u64>,
    ) -> Option<Exchange> {
        let keep = |receipt: &Receipt| {
            let mut state = self.state.lock();
            let book = state.book(link.host().index());
            book.forget_answered();
            if book.unanswered.len() == MOST_UNANSWERED {
                book.unanswered.remove(0);
            }
            book.unanswered.push((number.or(receipt.op), Asked { identity, receipt: receipt.clone() }));
        };
        link.request(Some(action), keep).await
    }

    /// Notes that the host acts on a request. Work with the same `number` is the same work, and failing that, work with
    /// the same `identity` in one operation. `describe` names it for a report.
    pub fn execute(
        &self,
        exchange: &Exchange,
        identity: u64,
        number: Option<u64>,
        method: Option<&str>,
        describe: impl FnOnce() -> String,
    ) {
        let host = exchange.host();
        exchange.tell(Step::Executed);
        let asked = Asked { identity, receipt: exchange.receipt().clone() };
        let Some(op) = number.or(asked.receipt.op) else { return };
        // The client's answer may come through a server in between, where a fault can lose it.
        let is_relayed_in_vain = host.spec().is_backend && host.has_harmed(op);
        let mut state = self.state.lock();
        if let Some(recorded) = state.unapplied.remove(&op) {
            if self.is_batch {
                state.unapplied.retain(|_, other| *other != recorded);
            }
            let (host, at_ms) = (host.spec().name.as_str().into(), millis(host.engine().now()));
            self.recorder.record(&Event::Applied { op: recorded, host, at_ms });
        }
        if (host.spec().is_backend || host.agent().is_some())
            && state.delegated.insert((op, host.index()))
            && state.delegated.len() > MOST_REMEMBERED
        {
            state.delegated.pop_first();
        }
        let book = state.book(host.index());
        book.remember(op, self.memory[usize::from(host.spec().is_backend)]);
        let keys = [identity].into_iter().chain(number.map(|_| NUMBERED)).map(|key| (op, key));
        let mut earlier = keys.clone().filter_map(|key| book.executions.get(&key)).peekable();
        let is_news = earlier.clone().all(|earlier| !earlier.is_reported);
        let is_duplicate = earlier.peek().is_some_and(|_| is_relayed_in_vain)
            || earlier.any(|earlier| is_accident(earlier.latest.state(), asked.state(), book.unanswered(op)));
        if is_duplicate && is_news {
            self.duplicate(host, &describe(), method);
        }
        for key in keys.take(MOST_REMEMBERED.saturating_sub(book.executions.len())) {
            let first = Execution { latest: asked.clone(), times: 0, is_reported: false };
            let execution = book.executions.entry(key).or_insert(first);
            execution.latest = asked.clone();
            execution.times = execution.times.saturating_add(1);
            execution.is_reported |= is_duplicate;
        }
    }

    /// Whether the host has had this request with this idempotency `key` before, and so only repeats its answer.
    pub fn replays(&self, exchange: &Exchange, key: u64, identity: u64, number: Option<u64>) -> bool {
        let (host, mut state) = (exchange.host().index(), self.state.lock());
        let request = digest((host, key, identity));
        let [latest, earlier] = &mut state.keyed;
        if latest.len() == MOST_REMEMBERED {
            *earlier = std::mem::take(latest);
        }
        if latest.insert(request) && !earlier.contains(&request) {
            return false;
        }
        // Whether a later request is a duplicate depends on this answer now, and not on the one that was lost.
        if let Some(op) = number.or(exchange.receipt().op) {
            for work in [identity, NUMBERED] {
                let execution = state.book(host).executions.entry((op, work));
                execution.and_modify(|execution| execution.latest.receipt = exchange.receipt().clone());
            }
        }
        true
    }

    /// As [`Self::execute`], for a command, which may hold `op=N`.
    pub fn execute_command(&self, exchange: &Exchange, command: &str) {
        let number = number_in(command);
        self.execute(exchange, digest(command), number, None, || match number {
            Some(op) => format!("operation {op} (a command)"),
            None => format!("`{}`", one_line(&self.play.withheld.without_words(command), 80)),
        });
    }

    /// Tells the report of something that a host has noticed.
    pub fn notice(&self, what: &str) {
        self.recorder.notice(what);
    }

    /// Tells the controller that a host cannot do its job.
    pub fn trouble(&self, what: &str) {
        self.recorder.trouble(what);
    }

    pub fn duplicate(&self, host: &Host, work: &str, method: Option<&str>) {
        let at_ms = millis(host.engine().now());
        self.recorder.record(&Event::Duplicate {
            host: host.spec().name.as_str().into(),
            work: self.play.withheld.without_words(work).into(),
            method: method.map(Into::into),
            at_ms,
        });
    }

    /// `open` has each host that the operation spans, with the number that it had there. If it `has_failed` and nothing
    /// has executed it, a later execution is recorded by itself.
    pub fn close_operation(&self, open: &[(usize, u64)], has_failed: bool) -> Entry {
        let (mut state, mut entry) = (self.state.lock(), Entry::default());
        for &(own, op) in open {
            let backends = state.delegated.extract_if((op, 0)..=(op, usize::MAX), |_| true);
            let hosts: Vec<usize> = backends.map(|(_, host)| host).chain([own]).collect();
            for host in hosts {
                let book = state.book(host);
                let times =
                    book.executions.range((op, 0)..=(op, u64::MAX)).map(|(_, execution)| execution.times);
                entry.executed = times.fold(entry.executed, u32::max);
                if let Some(execution) =
                    book.executions.get(&(op, NUMBERED)).filter(|_| has_failed && host == own)
                {
                    let latest = execution.latest.state();
                    let is_lost =
                        |other: Request| other.delivery == Delivery::Lost && other.sent_at >= latest.sent_at;
                    entry.was_answered = matches!(latest.delivery, Delivery::Delivered(_))
                        && !book.unanswered(op).any(is_lost);
                }
            }
        }
        if has_failed && entry.executed == 0 {
            let unapplied = &mut state.unapplied;
            unapplied.extend(open.iter().map(|&(_, op)| (op, open[0].1)));
            while unapplied.len() > MOST_REMEMBERED {
                unapplied.pop_first();
            }
        }
        entry
    }

    /// Notes something that is an orphan unless it is closed, or `ends`, before the run does.
    pub fn open(&self, host: &Host, what: String, ends: Option<Instant>) -> u64 {
        let mut state = self.state.lock();
        let book = state.book(host.index());
        book.opened += 1;
        book.open.insert(book.opened, (what, ends));
        book.opened
    }

    pub fn describe(&self, host: &Host, item: u64, what: String) {
        self.state.lock().book(host.index()).open.entry(item).and_modify(|(old, _)| *old = what);
    }

    pub fn close(&self, host: &Host, item: u64) {
        self.state.lock().book(host.index()).open.remove(&item);
    }

    pub fn record_orphans(&self, engine: &Arc<Engine>) {
        for (host, book) in engine.hosts().zip(&self.state.lock().books) {
            for (what, _) in
                book.open.values().filter(|(_, ends)| ends.is_none_or(|ends| Instant::now() < ends))
            {
                self.recorder.record(&Event::Orphan {
                    host: host.spec().name.as_str().into(),
                    what: self.play.withheld.without_words(what).into(),
                });
            }
        }
    }
}
