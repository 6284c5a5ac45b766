//! What an HTTP request asks for, as the ledger tells one piece of work from another.

use flakeline_faults::relay::{Exchange, Link};
use flakeline_reports::text::one_line;
use hyper::Method;
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;

use crate::record::ledger::{Ledger, digest};

/// The link for one request, which has been shown its target.
pub fn with_target(link: &Link, path: &str, query: Option<&str>) -> Link {
    let link = link.for_request();
    if link.wants_content() {
        link.read_target(path, query);
        link.read_target(&percent_decode_str(path).decode_utf8_lossy(), query);
    }
    link
}

/// The same, and its head in the form of HTTP/1, so that one pattern serves for both versions. The parser has lost the
/// case of the headers' names, so each header is shown in both of the usual spellings.
pub fn with_head(link: &Link, request: &Parts) -> Link {
    let link = with_target(link, request.uri.path(), request.uri.query());
    if link.wants_content() {
        let target =
            request.uri.path_and_query().map_or_else(|| request.uri.to_string(), ToString::to_string);
        link.read(format!("{} {target} {:?}\r\n", request.method, request.version).as_bytes());
        let authority = request.uri.authority().map(|authority| ("host", authority.as_str().as_bytes()));
        let headers = request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        for (name, value) in authority.into_iter().chain(headers) {
            let words = name.split_inclusive('-').map(|word| word[..1].to_ascii_uppercase() + &word[1..]);
            for name in [&words.collect::<String>(), name] {
                link.read(&[name.as_bytes(), b": ", value, b"\r\n"].concat());
            }
        }
        link.read(b"\r\n");
    }
    link
}

#[derive(Clone, Copy)]
pub struct Intent<'a> {
    pub method: &'a Method,
    pub path: &'a str,
    pub query: Option<&'a str>,
    pub body_digest: u64,
    /// From [`idempotency_key`].
    pub key: Option<u64>,
}

/// A digest of the key by which a server knows a request that it has carried out already.
pub fn idempotency_key<'a>(mut headers: impl Iterator<Item = (&'a str, &'a [u8])>) -> Option<u64> {
    let is_key = |name: &str| {
        ["idempotency-key", "x-idempotency-key"].iter().any(|key| name.eq_ignore_ascii_case(key))
    };
    headers.find(|(name, value)| is_key(name) && !value.is_empty()).map(|(_, value)| digest(value))
}

impl Intent<'_> {
    fn op(&self) -> Option<u64> {
        self.query?.split('&').find_map(|pair| pair.strip_prefix("op=")?.parse().ok())
    }

    fn identity(&self) -> u64 {
        digest((self.method.as_str(), self.path, self.query, self.body_digest))
    }

    /// Nothing comes back if a fault kept the request from arriving. The report counts it for `endpoint`, under the
    /// path of its `route` if it has one.
    pub async fn announce(
        &self,
        ledger: &Ledger,
        link: &Link,
        endpoint: &str,
        route: Option<&str>,
    ) -> Option<Exchange> {
        let method = self.method.as_str();
        let link = link.name_step(|| format!("{method} {}", self.path));
        let exchange = ledger.request(&link, method, self.identity(), self.op()).await;
        ledger.requests.count(
            endpoint,
            method,
            route.unwrap_or(self.path),
            exchange.as_ref().map(Exchange::receipt),
        );
        exchange
    }

    pub fn execute(&self, ledger: &Ledger, exchange: &Exchange) {
        let (Self { method, path, body_digest, .. }, op) = (self, self.op());
        if self.key.is_some_and(|key| ledger.replays(exchange, key, self.identity(), op)) {
            return;
        }
        // With no number, only the same request with the same body counts as the same work.
        if op.is_some() || !method.is_idempotent() {
            ledger.execute(exchange, self.identity(), op, Some(method.as_str()), || match op {
                Some(op) => format!("operation {op} ({method})"),
                None => format!("`{}`", one_line(&format!("{method} {path} (body {body_digest:08x})"), 80)),
            });
        }
    }
}
