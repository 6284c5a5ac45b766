//! The crate's public face.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use crate::forward::{self, Forwarder};
use crate::kinds::{Cut, Direction, Down, Expiry, Fault, Idle, Interruption, Point, Shape, Shaping, Stage};
use crate::rule;

/// Longer durations would overflow the clock.
const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

/// A TCP proxy on a loopback port of its own. Dropping it closes the port and its connections.
pub struct Proxy(Forwarder);

impl Proxy {
    /// Starts forwarding to `upstream`, a `HOST:PORT`. The same seed and rules give the same faults.
    ///
    /// # Errors
    ///
    /// Outside a Tokio runtime, if no port is free, and for rules that [`Proxy::set_rules`] refuses.
    pub fn start(
        upstream: impl ToString,
        seed: u64,
        rules: impl IntoIterator<Item = Rule>,
    ) -> io::Result<Self> {
        let engine = forward::engine(seed, "proxy", |event| tracing::debug!(?event));
        let proxy = Self(Forwarder::start(
            (Ipv4Addr::LOCALHOST, 0).into(),
            &upstream.to_string(),
            engine,
            Default::default(),
            Default::default(),
        )?);
        proxy.set_rules(rules)?;
        Ok(proxy)
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.0.address()
    }

    /// Replaces the rules, for open connections too.
    ///
    /// # Errors
    ///
    /// If two rules share a name, a probability is not between 0 and 1, or [`Rule::down`] has one.
    pub fn set_rules(&self, rules: impl IntoIterator<Item = Rule>) -> io::Result<()> {
        let rules: Vec<_> = rules.into_iter().map(|rule| rule.0).collect();
        for (position, rule) in rules.iter().enumerate() {
            let problem = if rules[..position].iter().any(|earlier| earlier.name == rule.name) {
                "shares its name with another; use `named`"
            } else if !(0.0..=1.0).contains(&rule.trigger.probability) {
                "needs a probability between 0 and 1"
            } else if rule.fault.properties().point == Point::Outage && !rule.trigger.is_certain() {
                "closes the port, so it takes no `probability` or `first`"
            } else {
                continue;
            };
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("the rule `{}` {problem}", rule.name),
            ));
        }
        self.0.set_rules(rules);
        Ok(())
    }

    /// How often the current rule of this name has fired.
    pub fn fired(&self, name: &str) -> Option<u64> {
        self.0.engine().fired().find(|(rule, _)| rule.name == name).map(|(_, fired)| fired)
    }
}

/// A fault and when it fires. It is named after its constructor until [`Rule::named`] says otherwise.
///
/// A request begins when the client speaks first, or after the server. Cuts are drawn for each request, and the
/// others for each connection.
#[derive(Clone, Debug)]
#[must_use]
pub struct Rule(rule::Rule);

impl Rule {
    fn cut(how: Interruption) -> Self {
        Self(rule::Rule::new(Fault::Cut(Cut { how, at: Stage::Request, after_bytes: 0 })))
    }

    fn shape(shape: Shape) -> Self {
        Self(rule::Rule::new(Fault::Shaping(Shaping { shape, direction: Direction::Both })))
    }

    /// Resets the connection instead of delivering a request.
    pub fn reset() -> Self {
        Self::cut(Interruption::Reset)
    }

    /// Closes the connection instead of delivering a request.
    pub fn close() -> Self {
        Self::cut(Interruption::Close)
    }

    /// Holds a request back, while the connection stays healthy.
    pub fn stall(duration: Duration) -> Self {
        Self::cut(Interruption::Stall(Some(duration.min(LONGEST))))
    }

    /// Delays data in each direction.
    pub fn latency(delay: Duration) -> Self {
        Self::shape(Shape::Latency { delay: delay.min(LONGEST), jitter: Duration::ZERO })
    }

    /// Limits each direction of each connection.
    pub fn throttle(bytes_per_second: u64) -> Self {
        Self::shape(Shape::Throttle { bytes_per_second: bytes_per_second.max(1) as f64 })
    }

    /// Closes a connection that has been idle for `after` just as its next request arrives.
    pub fn idle(after: Duration) -> Self {
        Self(rule::Rule::new(Fault::Idle(Idle { after: after.min(LONGEST), then: Expiry::Race })))
    }

    /// Resets open connections and refuses new ones.
    pub fn down() -> Self {
        Self(rule::Rule::new(Fault::Down(Down { lasts: None })))
    }

    /// Makes a reset, a close or a stall come after the server has acted, and this many bytes into its response.
    pub fn in_response(mut self, bytes: u64) -> Self {
        if let Fault::Cut(Cut { at, after_bytes, .. }) = &mut self.0.fault {
            (*at, *after_bytes) = (Stage::Response, bytes);
        }
        self
    }

    /// The chance that it fires at each opportunity; 1 by default.
    pub fn probability(mut self, probability: f64) -> Self {
        self.0.trigger.probability = probability;
        self
    }

    /// Limits it to its first `count` opportunities.
    pub fn first(mut self, count: u64) -> Self {
        self.0.trigger.first = Some(count);
        self
    }

    /// The name also keys the rule's draws.
    pub fn named(mut self, name: &str) -> Self {
        name.clone_into(&mut self.0.name);
        self
    }
}
