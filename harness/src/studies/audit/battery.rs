//! The standard faults, and the scenario that tries each alone.

use std::time::Duration;

use flakeline_faults::address::Family;
use flakeline_faults::kinds::{
    CertificateProblem, Connect, Cut, Direction, Dns, Down, Expiry, Fault, Idle, Interruption, Mtu, Protocol,
    Reply, Shape, Shaping, Stage,
};
use flakeline_faults::rule::{Address, Follows, Rule, Trigger};
use flakeline_reports::history::millis;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::client::Kind;
use flakeline_scenarios::plan::hosts::Server;
use flakeline_scenarios::plan::load::Pacing;

use super::remedy::Symptom;
use super::turns::Aim;
use crate::studies::grade::{FAULT, REQUESTS, Test};
use crate::studies::waits::{RESOLVER, Waits, pause_for};

/// The operation with which a lasting change comes.
const CUE: usize = 1;
const NO_HTTP2: &str = "the client and the host do not speak HTTP/2";
const OUTAGE: Duration = Duration::from_secs(2);
/// As behind a VPN.
const PATH_MTU: u16 = 1400;
/// Less than this may be a few small writes in a row, which pass or not by chance.
const LARGE_MESSAGE: u64 = 3000;
/// Longer than the two seconds that paramiko allows.
const VERSION_DELAY: Duration = Duration::from_secs(3);
/// Limits on slicing, so that it takes no client to its time-out.
const MOST_SLICES: u64 = 100;
const MOST_SLICED_RESPONSES: u64 = 5;

/// What the client is, and what the run with no fault showed.
pub struct Habits {
    pub reuses_connections: bool,
    pub looks_up: bool,
    pub is_batch: bool,
    pub is_long_lived: bool,
    pub speaks_http: bool,
    /// It is a bundled HTTP stack whose method is ours to choose.
    pub takes_method: bool,
    pub host_is_ssh: bool,
    pub host_offers_http2: bool,
    /// With a certificate of the run's CA.
    pub host_speaks_tls: bool,
    /// In bytes, of the first operation: all that the host sent, and the most that either side sent at once.
    pub answered: u64,
    pub largest_message: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Injection {
    /// Of the first attempt.
    Connect(Connect),
    CutRequest(Interruption),
    CutResponse(Interruption),
    ShortBody,
    SplitResponse,
    SmallMtu,
    LateVersion,
    StreamReset,
    BadCertificate,
    Idle(Expiry),
    FailedLookUp,
    LostReply,
    Moved,
    DeadAddress,
    Outage,
}

pub struct Case {
    pub name: &'static str,
    pub when: &'static str,
    pub symptom: Symptom,
    injection: Injection,
}

const fn case(name: &'static str, when: &'static str, symptom: Symptom, injection: Injection) -> Case {
    Case { name, when, symptom, injection }
}

#[rustfmt::skip]
pub const CASES: [Case; 22] = [
    case("refused", "a connection is refused", Symptom::Rejected, Injection::Connect(Connect::Refuse)),
    case("connect-blackhole", "a connection attempt gets no answer", Symptom::SilentConnect, Injection::Connect(Connect::Blackhole)),
    case("reset-before", "a reset before the server acts", Symptom::Broken, Injection::CutRequest(Interruption::Reset)),
    case("reset-after", "a reset after the server has acted", Symptom::Broken, Injection::CutResponse(Interruption::Reset)),
    case("stall", "the response never comes", Symptom::SilentResponse, Injection::CutResponse(Interruption::Stall(None))),
    case("silent-drop", "the connection goes silent", Symptom::SilentResponse, Injection::CutRequest(Interruption::Vanish)),
    case("short-body", "the response is cut short", Symptom::ShortResponse, Injection::ShortBody),
    case("split-response", "the response comes in small pieces", Symptom::Pieces, Injection::SplitResponse),
    case("mtu-blackhole", "the path drops large packets", Symptom::LargePackets, Injection::SmallMtu),
    case("late-banner", "an SSH version comes 3 s after a banner", Symptom::LateVersion, Injection::LateVersion),
    case("stream-reset", "an HTTP/2 stream is reset in mid-response", Symptom::Broken, Injection::StreamReset),
    case("bad-certificate", "the host's certificate has expired", Symptom::BadCertificate, Injection::BadCertificate),
    case("idle-close", "the server closes an idle connection", Symptom::Stale, Injection::Idle(Expiry::Close)),
    case("idle-reset", "the server resets an idle connection", Symptom::Stale, Injection::Idle(Expiry::Reset)),
    case("idle-race", "the server's close crosses the next request", Symptom::Race, Injection::Idle(Expiry::Race)),
    case("idle-forget", "a NAT forgets an idle connection", Symptom::NatReset, Injection::Idle(Expiry::Forget)),
    case("idle-vanish", "a NAT drops an idle connection's packets", Symptom::NatSilence, Injection::Idle(Expiry::Vanish)),
    case("dns-failure", "a look-up fails", Symptom::Rejected, Injection::FailedLookUp),
    case("dns-lost-reply", "a DNS reply is lost", Symptom::SlowLookUp, Injection::LostReply),
    case("dns-moved", "the host moves to a new address", Symptom::Moved, Injection::Moved),
    case("dead-first-address", "the first of two addresses is dead", Symptom::DeadAddress, Injection::DeadAddress),
    case("outage", "the host is down for two seconds", Symptom::Outage, Injection::Outage),
];

pub struct Trial {
    pub test: Test,
    /// The first operation that meets the fault.
    pub op: usize,
    pub plan: Plan,
}

/// Rounded up to a millisecond.
pub fn rounded(wait: Duration) -> Duration {
    Duration::from_millis(wait.as_nanos().div_ceil(1_000_000) as u64)
}

pub fn rule(name: &str, fault: Fault, trigger: Trigger) -> Rule {
    Rule { name: name.to_owned(), fault, trigger }
}

pub fn cut(how: Interruption, at: Stage, after_bytes: u64) -> Fault {
    Fault::Cut(Cut { how, at, after_bytes })
}

pub fn pinned(op: usize, opportunity: usize) -> Trigger {
    Trigger { pinned: Some(vec![(op as u64, opportunity as u64)]), ..Trigger::default() }
}

fn latency(delay: Duration) -> Fault {
    Fault::Shaping(Shaping {
        shape: Shape::Latency { delay, jitter: Duration::ZERO },
        direction: Direction::Both,
    })
}

pub fn counter() -> Rule {
    rule(
        REQUESTS,
        cut(Interruption::Reset, Stage::Request, 0),
        Trigger { probability: 0.0, ..Trigger::default() },
    )
}

/// Makes turns repeatable. With no distance, a server's TLS tickets race the client's request, and may split its turn.
pub fn distance() -> Rule {
    rule("distance", latency(Duration::from_millis(50)), Trigger::default())
}

impl Case {
    /// Whether it must be aimed at the operation's own request or response.
    pub fn is_cut(&self) -> bool {
        matches!(self.injection, Injection::CutRequest(_) | Injection::CutResponse(_) | Injection::ShortBody)
    }

    fn needs_look_up(&self) -> bool {
        matches!(
            self.injection,
            Injection::FailedLookUp | Injection::LostReply | Injection::Moved | Injection::DeadAddress
        )
    }

    /// Why it cannot happen to this client, if the trial gave the fault no opportunity. Only that shows the version of HTTP.
    pub fn why_unmet(&self) -> Option<&'static str> {
        (self.injection == Injection::StreamReset).then_some(NO_HTTP2)
    }

    /// Why it cannot happen to this client, in any mode.
    pub fn why_not(&self, habits: &Habits) -> Option<&'static str> {
        match self.injection {
            Injection::Idle(_) | Injection::Moved | Injection::Outage if habits.is_batch => {
                Some("a batch client decides its own operations")
            }
            Injection::Idle(_) if !habits.reuses_connections => {
                Some("the client keeps no connection between operations")
            }
            Injection::SplitResponse if habits.answered < 2 => {
                Some("the host sends nothing that could be split")
            }
            Injection::SmallMtu if habits.largest_message < LARGE_MESSAGE => {
                Some("the operation has no message of several packets")
            }
            Injection::LateVersion if !habits.host_is_ssh => Some("the host is no simulated SSH server"),
            Injection::StreamReset if !habits.host_offers_http2 => Some(NO_HTTP2),
            Injection::BadCertificate if !habits.host_speaks_tls => {
                Some("the host has no certificate of the run's CA")
            }
            _ if self.needs_look_up() && !habits.looks_up => Some("the client looks up no name"),
            _ => None,
        }
    }

    /// `plan` is that of the run with no fault.
    pub fn trial(&self, mut plan: Plan, habits: &Habits, waits: &Waits, aim: Aim) -> Trial {
        // On a connection that is open already, the first request is the operation's own and no handshake.
        let kept = usize::from(habits.reuses_connections);
        let once = |op, index| match habits.is_batch {
            true => Trigger { first: Some(1), ..Trigger::default() },
            false => pinned(op, index),
        };
        let aimed = once(kept, aim.index);
        // `first` tells portable mode that single attempts are meant.
        let first = Trigger { first: Some(1), ..once(0, 0) };
        let after_cue = |within| Trigger {
            follows: Some(Follows { rule: "cue".to_owned(), within: rounded(within) }),
            ..Trigger::default()
        };
        let returns = |within| Test::Return { within_ms: millis(within) };
        let for_good = Duration::from_secs(86_400) + waits.recovery;
        let failed = Dns { reply: Reply::Servfail, delay: Duration::ZERO, record: None, per_query: false };
        let down = Fault::Down(Down { lasts: None });

        let mut gap = Duration::ZERO;
        let mut others = Vec::from_iter(aim.follows_handshake().then(distance));
        let (test, op, fault, trigger) = match self.injection {
            Injection::Connect(fault) => (Test::Survive, 0, Fault::Connect(fault), first),
            Injection::FailedLookUp => (Test::Survive, 0, Fault::Dns(failed), first),
            Injection::CutRequest(how) => {
                (Test::Survive, kept, cut(how, Stage::Request, aim.request_bytes()), aimed)
            }
            Injection::CutResponse(how) => {
                // A turn that follows a handshake is known by its size, which another method would change.
                if let Kind::Stack(stack) = &mut plan.client.kind
                    && how == Interruption::Reset
                    && habits.takes_method
                    && !aim.follows_handshake()
                {
                    stack.options.insert("method".to_owned(), "POST".into());
                }
                (Test::Survive, kept, cut(how, Stage::Response, 0), aimed)
            }
            Injection::ShortBody => {
                others.push(counter());
                let fault = match habits.speaks_http {
                    true => Fault::Protocol(Protocol::ShortBody),
                    false => cut(Interruption::Close, Stage::Response, aim.response_bytes()),
                };
                (Test::Notice, kept, fault, aimed)
            }
            Injection::SplitResponse => {
                let size = habits.answered.div_ceil(MOST_SLICES) as usize;
                let shape = Shape::Slice {
                    size,
                    variation: 0,
                    delay: Duration::from_millis(1),
                    at: Some(Stage::Response),
                };
                let early = Trigger { first: Some(MOST_SLICED_RESPONSES), ..Trigger::default() };
                (Test::Survive, 0, Fault::Shaping(Shaping { shape, direction: Direction::Both }), early)
            }
            Injection::SmallMtu => (
                Test::Avoid,
                0,
                Fault::Mtu(Mtu { size: PATH_MTU, direction: Direction::Both }),
                Trigger::default(),
            ),
            Injection::LateVersion => {
                for group in &mut plan.groups {
                    if let Server::Ssh(ssh) = &mut group.server {
                        ssh.banner = Some("Authorised use only.".to_owned());
                    }
                }
                (
                    Test::Survive,
                    0,
                    cut(Interruption::Stall(Some(VERSION_DELAY)), Stage::Banner, 0),
                    once(0, 0),
                )
            }
            Injection::StreamReset => {
                let reset = Protocol::StreamReset { code: Protocol::INTERNAL_ERROR, after_acting: true };
                (Test::Survive, kept, Fault::Protocol(reset), aimed)
            }
            // On every handshake, so that only a client which does not check can succeed.
            Injection::BadCertificate => (
                Test::Notice,
                0,
                Fault::Protocol(Protocol::Certificate(CertificateProblem::Expired)),
                Trigger::default(),
            ),
            Injection::Idle(then) => {
                let after = if then.is_nat() { waits.nat_idle } else { waits.server_idle };
                gap = pause_for(after);
                (Test::Avoid, 1, Fault::Idle(Idle { after: rounded(after), then }), Trigger::default())
            }
            Injection::LostReply => {
                // The resolver's wait is not the client's doing.
                plan.client.timeout = Some(rounded(waits.patience + RESOLVER));
                let lost = Dns { reply: Reply::Drop, record: Some(Family::Ipv4), per_query: true, ..failed };
                (Test::Survive, 0, Fault::Dns(lost), first)
            }
            Injection::DeadAddress => {
                plan.groups[0].addresses = vec![Family::Ipv4; 2];
                let trigger = Trigger { address: Some(Address::Nth(1)), ..Trigger::default() };
                (Test::Survive, 0, Fault::Connect(Connect::Blackhole), trigger)
            }
            Injection::Moved => {
                plan.groups[0].ttl = Duration::from_secs(1);
                others.push(rule(
                    "dns",
                    Fault::Dns(Dns { reply: Reply::Moved, ..failed }),
                    after_cue(for_good),
                ));
                (
                    returns(waits.recovery),
                    CUE,
                    down,
                    Trigger { address: Some(Address::Old), ..after_cue(for_good) },
                )
            }
            Injection::Outage => (returns(OUTAGE + waits.recovery), CUE, down, after_cue(OUTAGE)),
        };
        let operations = match test {
            Test::Return { within_ms } => {
                // The change comes with an operation, however long the first took to start.
                others.push(rule("cue", latency(Duration::ZERO), pinned(CUE, 0)));
                gap = Duration::from_secs(1);
                (within_ms / 1000.0).ceil() as usize + CUE + 2
            }
            // One more shows whether a worker outlives the fault, and not only reports it.
            Test::Survive if habits.is_long_lived && self.injection != Injection::DeadAddress => op + 2,
            _ => op + 1,
        };
        if !habits.is_batch {
            plan.load.total = Some(operations as u64);
            plan.load.pacing = Pacing::gap(rounded(gap));
        }
        plan.rules = [rule(FAULT, fault, trigger)].into_iter().chain(others).collect();
        Trial { test, op, plan }
    }
}
