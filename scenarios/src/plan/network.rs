//! `[resolver]` and `[kernel]`: the settings of the sandbox itself.

use std::time::Duration;

use flakeline_faults::address::RESOLVER;
use serde_json::Map;

use crate::keys::form::{self, Form, Shape};
use crate::keys::{Keys, Slot};
use crate::syntax::diagnostic::{Origin, Result};
use crate::syntax::read::{self, Table};
use crate::syntax::tree::{Entry, Node, Value};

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
    resolver: Option<Resolver>,
    kernel: Option<Vec<Sysctl>>,
    origin: Origin,
}

#[derive(Clone, Debug, Default)]
struct Resolver {
    timeout: Option<Duration>,
    attempts: Option<u64>,
    ndots: Option<u64>,
    search: Vec<String>,
    flags: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Sysctl {
    /// Under `/proc/sys`.
    pub path: String,
    pub value: String,
    pub origin: Origin,
}

impl Network {
    pub(super) fn keys(&mut self, keys: &mut Keys<'_>) {
        let resolver = form::table("resolver", "[resolver]", Resolver::default(), Resolver::keys);
        keys.key("resolver", "The sandbox's resolv.conf.", resolver, Slot::Optional(&mut self.resolver));
        let about = "The sandbox's net.* sysctls. A short name is under net.ipv4.";
        keys.key("kernel", about, sysctls(), Slot::Optional(&mut self.kernel));
        keys.locate(if self.resolver.is_some() { "resolver" } else { "kernel" }, &mut self.origin);
    }

    /// Of the first of the two tables, if either is present.
    pub fn origin(&self) -> Option<&Origin> {
        (self.resolver.is_some() || self.kernel.is_some()).then_some(&self.origin)
    }

    /// Of the first setting in `[kernel]`.
    pub fn kernel_origin(&self) -> Option<&Origin> {
        self.sysctls().first().map(|sysctl| &sysctl.origin)
    }

    /// The text that a client's resolver reads.
    pub fn resolv_conf(&self) -> String {
        let line = |key: &str, words: &[String]| {
            if words.is_empty() { String::new() } else { format!("{key} {}\n", words.join(" ")) }
        };
        format!(
            "nameserver {RESOLVER}\n{}{}",
            line("search", self.search()),
            line("options", &self.options())
        )
    }

    pub fn search(&self) -> &[String] {
        self.resolver.as_ref().map_or(&[], |resolver| &resolver.search)
    }

    /// The words of the `options` line in `resolv.conf`.
    pub fn options(&self) -> Vec<String> {
        self.resolver.as_ref().map(Resolver::options).unwrap_or_default()
    }

    pub fn sysctls(&self) -> &[Sysctl] {
        self.kernel.as_deref().unwrap_or_default()
    }
}

impl Resolver {
    fn keys(&mut self, keys: &mut Keys<'_>) {
        let about = "How long the resolver waits for a reply, in whole seconds.";
        keys.key(
            "timeout",
            about,
            form::duration().checked(whole_seconds),
            Slot::Optional(&mut self.timeout),
        );
        keys.key("attempts", "How often it asks.", form::count(1..=5), Slot::Optional(&mut self.attempts));
        let about = "A name with fewer dots is tried under the search domains first.";
        keys.key("ndots", about, form::count(0..=15), Slot::Optional(&mut self.ndots));
        let domains = form::list(Form::new(Shape::Text, domain, String::clone));
        keys.key("search", "The search domains.", domains, Slot::Or(&mut self.search, Vec::new()));
        let flags = form::list(form::word(&RESOLVER_OPTIONS));
        keys.key("options", "More options, as in resolv.conf.", flags, Slot::Or(&mut self.flags, Vec::new()));
    }

    fn options(&self) -> Vec<String> {
        let seconds = self.timeout.map(|timeout| timeout.as_secs());
        let numbers = [("timeout", seconds), ("attempts", self.attempts), ("ndots", self.ndots)];
        let numbers = numbers.into_iter().filter_map(|(name, value)| Some(format!("{name}:{}", value?)));
        numbers.chain(self.flags.iter().cloned()).collect()
    }
}

fn whole_seconds(timeout: &Duration, node: &Node) -> Result<()> {
    match (timeout.as_secs(), timeout.subsec_nanos()) {
        (1..=30, 0) => Ok(()),
        _ => Err(node.origin.problem("a resolver's time-out is a whole number of seconds, from 1 to 30")),
    }
}

fn domain(node: &Node) -> Result<String> {
    let domain = read::text(node)?.trim_matches('.').to_lowercase();
    let is_plain =
        !domain.is_empty() && domain.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c));
    is_plain.then_some(domain).ok_or_else(|| {
        node.origin.problem("this is not a domain").help("write a list: [\"fleet.test\", \"corp.test\"]")
    })
}

fn sysctls() -> Form<'static, Vec<Sysctl>> {
    let read = |node: &Node| {
        let mut sysctls = Vec::new();
        read_sysctls(Table::open(node, "[kernel]")?.entries, "", &mut sysctls).map(|()| sysctls)
    };
    Form::new(Shape::AnyTable, read, |sysctls| {
        let each = sysctls.iter().map(|sysctl| (sysctl.path.replace('/', "."), sysctl.value.as_str().into()));
        each.collect::<Map<_, _>>()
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
            _ => form::list(form::text()).read(node)?.join(" ").replace("..", " "),
        };
        sysctls.push(Sysctl { path: name.replace('.', "/"), value, origin: origin.clone() });
    }
    Ok(())
}
