//! `[resolver]` and `[kernel]`: the settings of the sandbox itself.

use crate::diagnostic::{Origin, Result};
use crate::read::{self, Table};
use crate::tree::{Entry, Node, Value};

const RESOLVER_KEYS: [&str; 5] = ["timeout", "attempts", "ndots", "search", "options"];
/// What glibc and musl understand.
const RESOLVER_OPTIONS: [&str; 9] = [
    "use-vc",
    "single-request",
    "single-request-reopen",
    "rotate",
    "edns0",
    "no-aaaa",
    "no-tld-query",
    "no-check-names",
    "trust-ad",
];

#[derive(Clone, Debug, Default)]
pub struct Network {
    pub search: Vec<String>,
    /// The words of the `options` line in `resolv.conf`.
    pub options: Vec<String>,
    pub sysctls: Vec<Sysctl>,
    /// Of the first of the two tables that is present.
    pub origin: Option<Origin>,
}

#[derive(Clone, Debug)]
pub struct Sysctl {
    /// Under `/proc/sys`.
    pub path: String,
    pub value: String,
    pub origin: Origin,
}

pub(super) fn read(resolver: Option<&Node>, kernel: Option<&Node>) -> Result<Network> {
    let mut network =
        Network { origin: resolver.or(kernel).map(|node| node.origin.clone()), ..Network::default() };
    if let Some(node) = resolver {
        let table = Table::with_keys(node, "[resolver]", &RESOLVER_KEYS)?;
        let numbers = [
            ("timeout", table.get("timeout", whole_seconds)?),
            ("attempts", table.get("attempts", read::count(1..=5))?),
            ("ndots", table.get("ndots", read::count(0..=15))?),
        ];
        network
            .options
            .extend(numbers.into_iter().filter_map(|(name, value)| Some(format!("{name}:{}", value?))));
        let options = RESOLVER_OPTIONS.map(|name| (name, name.to_owned()));
        network.options.extend(table.get("options", read::list(read::choice(&options)))?.unwrap_or_default());
        network.search = table.get("search", read::list(domain))?.unwrap_or_default();
    }
    if let Some(node) = kernel {
        read_sysctls(Table::open(node, "[kernel]")?.entries, "", &mut network.sysctls)?;
    }
    Ok(network)
}

fn whole_seconds(node: &Node) -> Result<u64> {
    let timeout = read::duration(node)?;
    let seconds =
        Some(timeout.as_secs()).filter(|seconds| (1..=30).contains(seconds) && timeout.subsec_nanos() == 0);
    seconds.ok_or_else(|| {
        node.origin.problem("a resolver's time-out is a whole number of seconds, from 1 to 30")
    })
}

fn domain(node: &Node) -> Result<String> {
    let domain = read::text(node)?.trim_matches('.').to_lowercase();
    let is_plain =
        !domain.is_empty() && domain.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c));
    is_plain.then_some(domain).ok_or_else(|| {
        node.origin.problem("this is not a domain").help("write a list: [\"fleet.test\", \"corp.test\"]")
    })
}

/// A short name stands for the setting under `net.ipv4`, or for `net.core.somaxconn`.
fn read_sysctls(entries: &[Entry], prefix: &str, sysctls: &mut Vec<Sysctl>) -> Result<()> {
    for Entry { key, origin, node } in entries {
        let name = format!("{prefix}{key}");
        if let Value::Table(inner) = &node.value {
            read_sysctls(inner, &format!("{name}."), sysctls)?;
            continue;
        }
        let name = match name.as_str() {
            "somaxconn" => "net.core.somaxconn".to_owned(),
            short if !short.contains('.') => format!("net.ipv4.{short}"),
            _ => name,
        };
        let is_plain = name
            .split('.')
            .all(|part| !part.is_empty() && part.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_'));
        if !is_plain || !name.starts_with("net.") {
            return Err(origin
                .problem("only the sandbox's own `net.*` settings can be changed")
                .help("for example: tcp_syn_retries = 2"));
        }
        let value = match node.value {
            Value::Bool(on) => u8::from(on).to_string(),
            _ => read::list(read::text)(node)?.join(" ").replace("..", " "),
        };
        sysctls.push(Sysctl { path: name.replace('.', "/"), value, origin: origin.clone() });
    }
    Ok(())
}
