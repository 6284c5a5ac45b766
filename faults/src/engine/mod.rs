//! Decides which rules fire, and keeps a trace of each operation.

mod admission;
mod agents;
mod backends;
mod content;
mod decide;
mod dialled;
mod event;
mod host;
mod luck;
mod operations;
mod reload;
mod rule_state;
mod setbacks;
mod steps;
mod table;
mod trace;
mod wildcards;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::admission::{Admission, Answer, Door};
pub use self::agents::Role;
use self::backends::Backends;
pub use self::backends::{BackendDraws, BackendPin};
pub(crate) use self::content::Content;
pub(crate) use self::decide::Opportunity;
pub use self::event::Event;
pub(crate) use self::host::Connection;
pub use self::host::Host;
use self::luck::Boosting;
pub use self::luck::Luck;
pub(crate) use self::operations::{Audience, Lingering, Origin};
use self::rule_state::RateLog;
pub use self::steps::Identity;
pub use self::table::HostSpec;
use self::table::HostTable;
pub(crate) use self::trace::Hold;
pub use self::trace::{Cause, Delay, Hit, Place, Standing, Step, Trace};
use crate::draw::Key;
use crate::kinds::{Point, Properties};
use crate::rule::{Hosts, Rule, Trigger};

/// A rule's position in the list that the engine was given.
pub type RuleId = usize;

/// What an opportunity's draw is keyed by, besides the seed, the rule and the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keying {
    /// The operation and the count within it. Needs one operation at a time on each host.
    Operation,
    /// The host's own count.
    Host,
}

type Observer = Arc<dyn Fn(Duration, Event<'_>) + Send + Sync>;

pub struct Engine {
    rules: Vec<ActiveRule>,
    by_point: [Vec<RuleId>; Point::COUNT],
    hosts: HostTable,
    keying: Keying,
    has_actions: bool,
    has_boots: bool,
    has_agents: bool,
    reads_content: bool,
    limits_packets: bool,
    has_steps: bool,
    lists_steps: AtomicBool,
    /// Whether any rule looks at the clock, which is slow to read.
    needs_clock: bool,
    /// When the clock started, and what it showed then.
    epoch: OnceLock<(Instant, Duration)>,
    /// Whether any operation has begun.
    has_operations: AtomicBool,
    backends: Backends,
    has_backends: AtomicBool,
    boosting: OnceLock<Boosting>,
    agenda: Mutex<admission::Agenda>,
    hits: AtomicU64,
    /// Requests that a rule is holding up on their way to a simulated host.
    held_requests: Arc<()>,
    open: AtomicU64,
    observer: Observer,
    seed: u64,
    generation: u64,
    is_superseded: AtomicBool,
    /// Shared by all generations.
    latest: Arc<Mutex<Weak<Self>>>,
}

struct ActiveRule {
    rule: Rule,
    properties: Properties,
    key: Key,
    /// Of the initial hosts its patterns match only back ends, so its pins count their opportunities.
    is_for_backends: bool,
    leader: Option<RuleId>,
    is_followed: bool,
    /// Nothing but its probability narrows it.
    is_plain: bool,
    /// It acted without being drawn, as an outage does on an operation that began before it.
    acted_undrawn: AtomicBool,
    met_encryption: AtomicBool,
    opportunities: AtomicU64,
    fired: AtomicU64,
    fleet_rate: Mutex<RateLog>,
}

impl Engine {
    /// `observer` gets each event with the time since [`Engine::start`].
    pub fn new(
        seed: u64,
        rules: Vec<Rule>,
        hosts: Vec<HostSpec>,
        keying: Keying,
        observer: impl Fn(Duration, Event<'_>) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self::build(seed, rules, hosts, keying, Arc::new(observer)))
    }

    fn build(seed: u64, rules: Vec<Rule>, hosts: Vec<HostSpec>, keying: Keying, observer: Observer) -> Self {
        let mut by_point: [Vec<RuleId>; Point::COUNT] = Default::default();
        let leader_of = |rule: &Rule| {
            let follows = rule.trigger.follows.as_ref()?;
            rules.iter().position(|other| other.name == follows.rule)
        };
        let leaders: Vec<_> = rules.iter().map(leader_of).collect();
        let mut active = Vec::new();
        for (id, rule) in rules.into_iter().enumerate() {
            let properties = rule.fault.properties();
            by_point[properties.point as usize].push(id);
            let key = Key::new(seed).named(&rule.name);
            let is_covered = |host: &&HostSpec| rule.trigger.names_any(std::slice::from_ref(&host.name));
            active.push(ActiveRule {
                is_for_backends: matches!(rule.trigger.hosts, Hosts::Globs(_))
                    && hosts.iter().filter(is_covered).all(|host| host.is_backend),
                is_plain: rule.trigger
                    == Trigger { probability: rule.trigger.probability, ..Trigger::default() },
                key,
                properties,
                rule,
                leader: leaders[id],
                is_followed: leaders.contains(&Some(id)),
                acted_undrawn: AtomicBool::new(false),
                met_encryption: AtomicBool::new(false),
                opportunities: AtomicU64::new(0),
                fired: AtomicU64::new(0),
                fleet_rate: Mutex::default(),
            });
        }
        Self {
            backends: Backends::default(),
            boosting: OnceLock::new(),
            agenda: Mutex::default(),
            has_backends: AtomicBool::new(hosts.iter().any(|host| host.is_backend || host.is_shared)),
            has_agents: hosts.iter().any(|host| host.role == Role::Agent),
            hosts: HostTable::new(hosts, &active),
            has_actions: active.iter().any(|active| active.rule.trigger.action.is_some()),
            has_boots: active.iter().any(|active| active.rule.trigger.booting.is_some()),
            reads_content: active.iter().any(|active| active.rule.trigger.reads_content()),
            limits_packets: active.iter().any(|active| active.properties.largest_packet.is_some()),
            has_steps: active.iter().any(|active| active.rule.trigger.step.is_some()),
            lists_steps: AtomicBool::new(false),
            needs_clock: active
                .iter()
                .any(|active| active.rule.trigger.is_timed() || active.rule.trigger.rate_over.is_some()),
            rules: active,
            by_point,
            keying,
            epoch: OnceLock::new(),
            has_operations: AtomicBool::new(false),
            hits: AtomicU64::new(0),
            held_requests: Arc::default(),
            open: AtomicU64::new(0),
            observer,
            seed,
            generation: 0,
            is_superseded: AtomicBool::new(false),
            latest: Arc::default(),
        }
    }

    /// Starts the clock that windows count from. Until then it stands at zero.
    pub fn start(&self) {
        self.start_at(Duration::ZERO);
    }

    /// For a replay that begins part of the way through.
    pub fn start_at(&self, time: Duration) {
        self.epoch.get_or_init(|| (Instant::now(), time));
    }

    pub fn now(&self) -> Duration {
        self.epoch.get().map_or(Duration::ZERO, |(started, time)| started.elapsed() + *time)
    }

    pub fn rule(&self, id: RuleId) -> &Rule {
        &self.rules[id].rule
    }

    /// How many opportunities each rule has had so far.
    pub fn opportunities(&self) -> impl Iterator<Item = (&Rule, u64)> {
        self.rules.iter().map(|active| {
            (&active.rule, active.opportunities.load(Relaxed).max(active.acted_undrawn.load(Relaxed).into()))
        })
    }

    pub fn fired(&self) -> impl Iterator<Item = (&Rule, u64)> {
        self.rules.iter().map(|active| (&active.rule, active.fired.load(Relaxed)))
    }

    /// Whether any rule acts before a connection is accepted.
    pub fn guards_connects(&self) -> bool {
        self.has(Point::Connect) || self.has(Point::Outage)
    }

    /// Whether any rule drops packets by their size, which it must do from before their connection is accepted.
    pub fn limits_packets(&self) -> bool {
        self.limits_packets
    }

    pub(crate) fn reads_content(&self) -> bool {
        self.reads_content
    }

    pub(crate) fn has_actions(&self) -> bool {
        self.has_actions
    }

    pub(crate) fn has(&self, point: Point) -> bool {
        !self.by_point[point as usize].is_empty()
    }

    /// For a replay: on back ends, the rules that are drawn fire at these opportunities and at no other.
    pub fn pin_backends(&self, pins: Vec<BackendPin>) {
        self.backends.pins.get_or_init(|| pins);
    }

    /// Nothing while no host is one, which spares the operations their bookkeeping.
    fn backends(&self) -> Option<&Backends> {
        self.has_backends.load(Relaxed).then_some(&self.backends)
    }

    fn next_hit(&self) -> u64 {
        self.hits.fetch_add(1, Relaxed)
    }

    /// Counts as a held request for as long as it lives.
    pub(crate) fn hold_request(&self) -> Arc<()> {
        Arc::clone(&self.held_requests)
    }

    /// How many requests a simulated host has yet to get, because a rule is holding them up.
    pub fn held_requests(&self) -> usize {
        Arc::strong_count(&self.held_requests) - 1
    }

    pub fn report(&self, event: Event<'_>) {
        (self.observer)(self.now(), event);
    }
}
