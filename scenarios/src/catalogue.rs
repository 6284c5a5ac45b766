//! The scenarios that are built into the binary.

use crate::source::Source;

macro_rules! entries {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../catalogue/", $name, ".toml")))),*]
    };
}

/// Each name with its text, in the order that `list` shows.
pub const ENTRIES: &[(&str, &str)] = entries![
    "quickstart",
    "winrm-fleet",
    "controlpersist-race",
    "runaway-task",
    "wrong-endpoint",
    "cold-boot",
    "deaf-minion",
    "keepalive-race",
    "keepalive-window",
    "balancer-502",
    "nat-forgets-pool",
    "nat-drops-pool",
    "dns-stall",
    "stale-dns",
    "max-startups",
    "port-exhaustion",
    "ipv6-blackhole",
    "tls-handshake-reset",
    "one-stale-certificate",
    "split-connect",
    "goaway-race",
    "h2-stream-reset",
    "h2-retired",
    "dead-h2-pool",
    "dead-grpc-channel",
    "double-increment",
    "lost-commit",
    "deaf-subscriber",
    "mtu-blackhole",
    "late-banner",
    "search-list",
    "cached-failure",
    "no-timeout",
    "sealed-reconnect",
];

/// What `init` writes.
pub const STARTER: &str = include_str!("starter.toml");
/// What `init --inventory` writes, once it has filled in the placeholders.
pub const INVENTORY_STARTER: &str = include_str!("inventory_starter.toml.in");

pub fn find(name: &str) -> Option<Source> {
    let (name, text) = ENTRIES.iter().find(|(other, _)| *other == name)?;
    Some(Source { name: (*name).to_owned(), text: (*text).to_owned(), directory: None })
}
