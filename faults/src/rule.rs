//! A rule is a fault and the conditions under which it fires.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use crate::address::{Family, Via};
use crate::kinds::Fault;
use crate::pattern::Pattern;

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// Keys the rule's draws, so renaming a rule moves them and reordering rules does not.
    pub name: String,
    pub fault: Fault,
    pub trigger: Trigger,
}

impl Rule {
    /// A rule that always fires, named after its kind.
    pub fn new(fault: Fault) -> Self {
        Self { name: fault.kind().to_owned(), fault, trigger: Trigger::default() }
    }
}

/// `hosts`, `from`, `family`, `address`, `port`, `action`, `pattern`, `path` and `window` say what counts as an
/// opportunity. The rest say which opportunities fire.
#[derive(Clone, Debug, PartialEq)]
pub struct Trigger {
    pub hosts: Hosts,
    /// The agents whose traffic it applies to. [`Hosts::All`] includes clients that are no agents.
    pub from: Hosts,
    pub family: Option<Family>,
    pub address: Option<Address>,
    pub port: Option<u16>,
    /// What the request asks for, in the host's protocol.
    pub action: Option<String>,
    /// What the request's bytes hold.
    pub pattern: Option<Pattern>,
    /// For [`path_matches`].
    pub path: Option<String>,
    /// A pattern for the request, as [`crate::step`] describes it.
    pub step: Option<String>,
    pub window: Option<Window>,
    pub probability: f64,
    pub first: Option<u64>,
    /// Every Nth opportunity on a host.
    pub every: Option<u64>,
    /// Among a host's opportunities of the whole run, counted from 1.
    pub nth: Option<RangeInclusive<u64>>,
    pub burst: Option<Burst>,
    pub open_over: Option<u64>,
    pub rate_over: Option<Rate>,
    /// Whether `open_over` and `rate_over` measure the fleet rather than the host.
    pub fleet_wide: bool,
    pub follows: Option<Follows>,
    /// How long each host takes to boot, counted from when it is first contacted. The rule fires only until then.
    pub booting: Option<RangeInclusive<Duration>>,
    /// The only operations, each with one of its opportunities, at which the rule fires. Both count from 0.
    pub pinned: Option<Vec<(u64, u64)>>,
}

impl Default for Trigger {
    fn default() -> Self {
        Self {
            hosts: Hosts::All,
            from: Hosts::All,
            family: None,
            address: None,
            port: None,
            action: None,
            pattern: None,
            path: None,
            step: None,
            window: None,
            probability: 1.0,
            first: None,
            every: None,
            nth: None,
            burst: None,
            open_over: None,
            rate_over: None,
            fleet_wide: false,
            follows: None,
            booting: None,
            pinned: None,
        }
    }
}

impl Trigger {
    /// Whether only the clock decides, so that the rule is a state of the host and needs no opportunity.
    pub fn is_certain(&self) -> bool {
        self.probability >= 1.0
            && self.first.is_none()
            && self.every.is_none()
            && self.nth.is_none()
            && self.booting.is_none()
            && self.pinned.is_none()
            && !self.watches_load()
            && !matches!(self.burst, Some(Burst::Operations { .. }))
    }

    /// Whether it depends on what a request holds.
    pub fn reads_content(&self) -> bool {
        self.pattern.is_some() || self.path.is_some()
    }

    pub fn watches_load(&self) -> bool {
        self.open_over.is_some() || self.rate_over.is_some()
    }

    /// Whether what it decides for one operation depends on the host's earlier ones.
    pub fn remembers(&self) -> bool {
        self.every.is_some()
            || self.nth.is_some()
            || self.follows.is_some()
            || self.booting.is_some()
            || self.rate_over.is_some()
    }

    /// Whether `hosts` is a list of patterns that matches any of `names`.
    pub fn names_any(&self, names: &[String]) -> bool {
        matches!(&self.hosts, Hosts::Globs(globs) if names.iter().any(|name| globs.iter().any(|glob| glob_matches(glob, name))))
    }

    pub fn is_timed(&self) -> bool {
        self.window.is_some()
            || self.follows.is_some()
            || self.booting.is_some()
            || matches!(self.burst, Some(Burst::Time { .. }))
    }

    pub(crate) fn covers(&self, via: Via, ports: &[u16]) -> bool {
        self.family.is_none_or(|family| family == via.family)
            && self.port.is_none_or(|port| port == ports[usize::from(via.service)])
            && self.address.is_none_or(|address| match address {
                Address::Nth(n) => !via.moved && via.slot + 1 == n,
                Address::Old => !via.moved,
                Address::New => via.moved,
            })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Hosts {
    All,
    Globs(Vec<String>),
    /// That share of the fleet, rounded but at least one host, chosen by the seed.
    Share(f64),
}

/// Whether `name` matches a pattern with `*` and `?`.
pub fn glob_matches(pattern: &str, name: &str) -> bool {
    wildmatch::WildMatch::new(pattern).matches(name)
}

/// Whether an HTTP request's target matches a glob. One with a `?` also covers the query.
pub fn path_matches(glob: &str, path: &str, query: Option<&str>) -> bool {
    match (glob.split_once('?'), query) {
        (None, _) => glob_matches(glob, path),
        (Some(own), Some(query)) => glob_matches(own.0, path) && glob_matches(own.1, query),
        (Some(_), None) => false,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    /// Counted from 1 in the host's list.
    Nth(u8),
    /// Before the record moved.
    Old,
    New,
}

/// A span of time from the start of the load, repeated every `period` if there is one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    /// Ends at `Duration::MAX` if it never closes.
    pub span: Range<Duration>,
    pub period: Option<Duration>,
}

impl Window {
    /// The time since the window last opened, if it ever has.
    fn phase(&self, now: Duration) -> Option<Duration> {
        let since = now.checked_sub(self.span.start)?;
        Some(match self.period {
            Some(period) => Duration::from_nanos((since.as_nanos() % period.as_nanos().max(1)) as u64),
            None => since,
        })
    }

    /// When it last opened, if it ever has.
    pub fn opened_at(&self, now: Duration) -> Option<Duration> {
        self.phase(now).map(|phase| now - phase)
    }

    pub(crate) fn contains(&self, now: Duration) -> bool {
        self.phase(now).is_some_and(|phase| phase < self.span.end - self.span.start)
    }

    /// When the window next opens or closes.
    pub(crate) fn next_edge(&self, now: Duration) -> Duration {
        let Some(phase) = self.phase(now) else { return self.span.start };
        let length = self.span.end - self.span.start;
        let ahead = if phase < length { length } else { self.period.unwrap_or(Duration::MAX) };
        (now - phase).saturating_add(ahead)
    }
}

/// The mean stay of each host in its good and its bad state. The rule fires only in the bad one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Burst {
    Operations { good: f64, bad: f64 },
    Time { good: Duration, bad: Duration },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub count: u64,
    pub per: Duration,
}

/// Active on a host for `within` after the named rule fired there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Follows {
    pub rule: String,
    pub within: Duration,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeating_window_opens_and_closes_at_its_edges() {
        let s = Duration::from_secs;
        let window = Window { span: s(12)..s(15), period: Some(s(10)) };
        let open: Vec<u64> = (0..30).filter(|&t| window.contains(s(t))).collect();
        assert_eq!(open, [12, 13, 14, 22, 23, 24]);
        assert_eq!([0, 12, 15, 23].map(|t| window.next_edge(s(t))), [s(12), s(15), s(22), s(25)]);
    }

    #[test]
    fn an_open_ended_window_has_no_last_edge() {
        let window = Window { span: Duration::from_secs(1)..Duration::MAX, period: None };
        assert!(window.contains(Duration::from_secs(1 << 40)));
        assert_eq!(window.next_edge(Duration::from_secs(2)), Duration::MAX);
    }
}
