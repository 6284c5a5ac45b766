//! The proxies, and what Toxiproxy's calls do to them.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use flakeline_faults::engine::Event;
use flakeline_faults::forward::{self, Forwarder};
use flakeline_faults::relay::Totals;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Problem;
use super::lenient::{Fields, bad_body, first_value};
use super::rules::{self, Rules};
use super::toxics::Toxic;

pub struct Proxies {
    seed: u64,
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
        .ok_or_else(|| failed("no such host".to_owned()))
}

impl Proxy {
    pub fn start(&mut self) -> Result<(), Problem> {
        if self.running.is_some() {
            return Ok(());
        }
        let name = self.name.clone();
        let engine = forward::engine(self.seed, &self.name, move |event| match event {
            Event::Fired { .. } => {}
            event => tracing::warn!(proxy = name, ?event),
        });
        let forwarder =
            Forwarder::start(resolve(&self.listen)?, &self.upstream, engine, Arc::clone(&self.totals));
        let forwarder = self.running.insert(
            forwarder.map_err(|error| Problem(500, format!("listen tcp {}: bind: {error}", self.listen)))?,
        );
        self.listen = forwarder.address().to_string();
        self.apply();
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

    pub fn update(&mut self, body: &Value) -> Result<(), Problem> {
        let fields = Fields::of(body)?;
        let is_enabled = fields.flag("enabled")?.unwrap_or(self.running.is_some());
        let (listen, upstream) = (
            fields.text("listen")?.unwrap_or(&self.listen).to_owned(),
            fields.text("upstream")?.unwrap_or(&self.upstream).to_owned(),
        );
        if !is_enabled || !self.is_at(&listen, &upstream) {
            self.running = None;
            (self.listen, self.upstream) = (listen, upstream);
        }
        if is_enabled { self.start() } else { Ok(()) }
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
    pub fn new(seed: u64) -> Self {
        Self { seed, all: BTreeMap::new() }
    }

    pub(super) fn get(&mut self, name: &str) -> Result<&mut Proxy, Problem> {
        self.all.get_mut(name).ok_or_else(|| Problem(404, "proxy not found".to_owned()))
    }

    /// The proxy, not yet started, and whether it is to be. `place` ends the error for a missing field.
    fn parse(&self, body: &Value, place: &str) -> Result<(Proxy, bool), Problem> {
        let fields = Fields::of(body)?;
        let (listen, is_enabled) =
            (fields.text("listen")?.unwrap_or_default().to_owned(), fields.flag("enabled")?.unwrap_or(true));
        let required = |key| {
            let given = fields.text(key)?.filter(|text| !text.is_empty()).map(str::to_owned);
            given.ok_or_else(|| Problem(400, format!("missing required field: {key}{place}")))
        };
        let (name, upstream) = (required("name")?, required("upstream")?);
        let proxy = Proxy {
            name,
            listen,
            upstream,
            toxics: Vec::new(),
            rules: Rules::default(),
            totals: Arc::default(),
            seed: self.seed,
            running: None,
        };
        Ok((proxy, is_enabled))
    }

    fn insert(&mut self, (mut proxy, is_enabled): (Proxy, bool)) -> Result<Value, Problem> {
        if is_enabled {
            proxy.start()?;
        }
        Ok(self.all.entry(proxy.name.clone()).or_insert(proxy).to_json())
    }

    pub(super) fn create(&mut self, body: &Value) -> Result<Value, Problem> {
        let parsed = self.parse(body, "")?;
        if self.all.contains_key(&parsed.0.name) {
            return Err(Problem(409, "proxy already exists".to_owned()));
        }
        self.insert(parsed)
    }

    fn parse_all(&self, body: &Value) -> Result<Vec<(Proxy, bool)>, Problem> {
        let entries = body
            .as_array()
            .map(Vec::as_slice)
            .or(body.is_null().then_some(&[]))
            .ok_or_else(|| bad_body("expected an array"))?;
        entries
            .iter()
            .enumerate()
            .map(|(position, entry)| self.parse(entry, &format!(" at proxy {}", position + 1)))
            .collect()
    }

    /// Adds each proxy to `done`. The first failure stops it, and what came before stays.
    pub(super) fn populate(&mut self, body: &[u8], done: &mut Vec<Value>) -> Result<(), Problem> {
        for parsed in self.parse_all(&first_value(body)?)? {
            done.push(match self.all.get(&parsed.0.name) {
                Some(existing) if existing.is_at(&parsed.0.listen, &parsed.0.upstream) => existing.to_json(),
                _ => {
                    self.all.remove(&parsed.0.name);
                    self.insert(parsed)?
                }
            });
        }
        Ok(())
    }

    /// The same array as for `/populate`, whose entries may also have `toxics` and `faults`.
    pub fn load_config(&mut self, text: &str) -> Result<(), String> {
        let body = first_value(text.trim_start_matches('\u{feff}').as_bytes())
            .map_err(|problem| problem.1.replace("bad request body: ", ""))?;
        for (mut parsed, entry) in self
            .parse_all(&body)
            .map_err(|problem| problem.1)?
            .into_iter()
            .zip(body.as_array().into_iter().flatten())
        {
            let name = parsed.0.name.clone();
            let load = || {
                let list = |key| {
                    Fields::of(entry)?
                        .read(key, "an array", Value::as_array)
                        .map(|list| list.cloned().unwrap_or_default())
                };
                for toxic in list("toxics")? {
                    parsed.0.toxics.push(Toxic::parse(&toxic, &parsed.0.toxics)?);
                }
                parsed.0.rules = Rules::for_proxy(list("faults")?)?;
                self.all.remove(&name);
                self.insert(parsed)
            };
            load().map_err(|problem| format!("proxy `{name}`: {problem}"))?;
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
