//! The proxies, and what Toxiproxy's calls do to them.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use flakeline_faults::engine::Event;
use flakeline_faults::forward::{self, Forwarder};
use flakeline_faults::listen::widened;
use flakeline_faults::relay::Totals;
use flakeline_faults::threads::Threads;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::lenient::{Fields, bad_body, first_value};
use super::response::Problem;
use super::rules::{self, Rules};
use super::toxics::Toxic;

pub struct Proxies {
    seed: u64,
    threads: Threads,
    pub(super) all: BTreeMap<String, Proxy>,
}

pub(super) struct Proxy {
    pub name: String,
    pub listen: String,
    pub upstream: String,
    pub toxics: Vec<Toxic>,
    pub rules: Rules,
    pub totals: Arc<Mutex<Totals>>,
    seed: u64,
    threads: Threads,
    /// Unset while it is disabled.
    running: Option<Forwarder>,
}

fn resolve(listen: &str) -> Result<SocketAddr, Problem> {
    let failed = |why: String| Problem(500, format!("listen tcp {listen}: {why}"));
    let whole = match listen.rsplit_once(':') {
        None if listen.is_empty() => format!("{}:0", Ipv4Addr::UNSPECIFIED),
        Some(("", port)) => format!("{}:{port}", Ipv4Addr::UNSPECIFIED),
        _ => listen.to_owned(),
    };
    // As in Go, `localhost` means its IPv4 address.
    whole
        .to_socket_addrs()
        .map_err(|error| failed(error.to_string()))?
        .min_by_key(SocketAddr::is_ipv6)
        .map(widened)
        .ok_or_else(|| failed("no such host".to_owned()))
}

impl Proxy {
    /// The proxy, not yet started, and whether it is to be. `place` ends the error for a missing field.
    fn parse(body: &Value, seed: u64, place: &str) -> Result<(Self, bool), Problem> {
        let fields = Fields::of(body)?;
        let (listen, is_enabled) =
            (fields.text("listen")?.unwrap_or_default().to_owned(), fields.flag("enabled")?.unwrap_or(true));
        let required = |key| {
            let given = fields.text(key)?.filter(|text| !text.is_empty()).map(str::to_owned);
            given.ok_or_else(|| Problem(400, format!("missing required field: {key}{place}")))
        };
        let (name, upstream) = (required("name")?, required("upstream")?);
        let proxy = Self {
            name,
            listen,
            upstream,
            toxics: Vec::new(),
            rules: Rules::default(),
            totals: Arc::default(),
            seed,
            threads: Threads::default(),
            running: None,
        };
        Ok((proxy, is_enabled))
    }

    pub fn parse_all(body: &Value, seed: u64) -> Result<Vec<(Self, bool)>, Problem> {
        let entries = body
            .as_array()
            .map(Vec::as_slice)
            .or(body.is_null().then_some(&[]))
            .ok_or_else(|| bad_body("expected an array"))?;
        entries
            .iter()
            .enumerate()
            .map(|(position, entry)| Self::parse(entry, seed, &format!(" at proxy {}", position + 1)))
            .collect()
    }

    /// A forwarder for this proxy, which may take the port of `old`. If there can be none, `old` is as it was.
    fn launch(&self, listen: &str, upstream: &str, old: Option<&Forwarder>) -> Result<Forwarder, Problem> {
        let address = resolve(listen)?;
        let start = || {
            let name = self.name.clone();
            let engine = forward::engine(self.seed, &self.name, move |event| match event {
                Event::Fired { .. } => {}
                event => tracing::warn!(proxy = name, ?event),
            });
            Forwarder::start(address, upstream, engine, Arc::clone(&self.totals), self.threads.clone())
        };
        old.map_or_else(start, |old| old.make_way(address, start))
            .map_err(|error| Problem(500, format!("listen tcp {listen}: bind: {error}")))
    }

    fn run_on(&mut self, forwarder: Forwarder) {
        self.listen = forwarder.address().to_string();
        self.running = Some(forwarder);
        self.apply();
    }

    fn start(&mut self) -> Result<(), Problem> {
        if self.running.is_none() {
            self.run_on(self.launch(&self.listen, &self.upstream, None)?);
        }
        Ok(())
    }

    /// Makes the toxics and the rules take effect.
    pub fn apply(&self) {
        self.running.as_ref().inspect(|running| {
            running.set_rules(
                self.toxics.iter().filter_map(Toxic::rule).chain(self.rules.engine_rules()).collect(),
            )
        });
    }

    /// An error leaves the proxy as it was.
    pub fn update(&mut self, body: &Value) -> Result<(), Problem> {
        let fields = Fields::of(body)?;
        let is_enabled = fields.flag("enabled")?.unwrap_or(self.running.is_some());
        let (listen, upstream) = (
            fields.text("listen")?.unwrap_or(&self.listen).to_owned(),
            fields.text("upstream")?.unwrap_or(&self.upstream).to_owned(),
        );
        if !is_enabled {
            if listen != self.listen {
                resolve(&listen)?;
            }
            (self.running, self.listen) = (None, listen);
        } else if self.running.is_none() || !self.is_at(&listen, &upstream) {
            self.run_on(self.launch(&listen, &upstream, self.running.as_ref())?);
        }
        self.upstream = upstream;
        Ok(())
    }

    /// Port 0 asks for a new port, so it never compares equal.
    fn is_at(&self, listen: &str, upstream: &str) -> bool {
        self.upstream == upstream
            && resolve(listen).is_ok_and(|wanted| {
                wanted.port() != 0 && resolve(&self.listen).is_ok_and(|own| own == wanted)
            })
    }

    pub fn toxics_json(&self) -> Value {
        let of_stream =
            |is_upstream: bool| self.toxics.iter().filter(move |toxic| toxic.is_upstream() == is_upstream);
        of_stream(true).chain(of_stream(false)).map(Toxic::to_json).collect()
    }

    pub fn to_json(&self) -> Value {
        json!({"name": self.name, "listen": self.listen, "upstream": self.upstream, "enabled": self.running.is_some(), "Logger": {}, "toxics": self.toxics_json()})
    }

    pub fn counts(&self) -> Value {
        self.running.as_ref().map_or(json!({}), |running| rules::counts(&running.engine()))
    }
}

impl Proxies {
    pub fn new(seed: u64, threads: Threads) -> Self {
        Self { seed, threads, all: BTreeMap::new() }
    }

    pub(super) fn get(&mut self, name: &str) -> Result<&mut Proxy, Problem> {
        self.all.get_mut(name).ok_or_else(|| Problem(404, "proxy not found".to_owned()))
    }

    /// Adds the proxy, in place of any of the same name. An error leaves that one as it was.
    pub(super) fn put(&mut self, (mut proxy, is_enabled): (Proxy, bool)) -> Result<Value, Problem> {
        proxy.threads = self.threads.clone();
        let old = self.all.get(&proxy.name);
        if is_enabled {
            let running = old.and_then(|old| old.running.as_ref());
            proxy.run_on(proxy.launch(&proxy.listen, &proxy.upstream, running)?);
        } else if old.is_some_and(|old| old.listen != proxy.listen) {
            resolve(&proxy.listen)?;
        }
        let shown = proxy.to_json();
        self.all.insert(proxy.name.clone(), proxy);
        Ok(shown)
    }

    pub(super) fn create(&mut self, body: &Value) -> Result<Value, Problem> {
        let parsed = Proxy::parse(body, self.seed, "")?;
        if self.all.contains_key(&parsed.0.name) {
            return Err(Problem(409, "proxy already exists".to_owned()));
        }
        self.put(parsed)
    }

    /// Adds each proxy to `done`. As in Toxiproxy, the first failure stops it, and what came before stays.
    pub(super) fn populate(&mut self, body: &[u8], done: &mut Vec<Value>) -> Result<(), Problem> {
        for parsed in Proxy::parse_all(&first_value(body)?, self.seed)? {
            done.push(match self.all.get(&parsed.0.name) {
                Some(existing) if existing.is_at(&parsed.0.listen, &parsed.0.upstream) => existing.to_json(),
                _ => self.put(parsed)?,
            });
        }
        Ok(())
    }

    /// One proxy that cannot start does not keep the others from being reset.
    pub(super) fn reset(&mut self) -> Result<(), Problem> {
        let started: Vec<_> = (self.all.values_mut())
            .map(|proxy| {
                (proxy.toxics, proxy.rules) = Default::default();
                proxy.apply();
                proxy.start()
            })
            .collect();
        started.into_iter().collect()
    }
}
