//! What an HTTP request asks for, as the ledger tells one piece of work from another.

use flakeline_faults::relay::{Exchange, Link};
use flakeline_reports::text::one_line;
use hyper::Method;

use crate::record::ledger::{Ledger, digest};

#[derive(Clone, Copy)]
pub struct Intent<'a> {
    pub method: &'a Method,
    pub path: &'a str,
    pub query: Option<&'a str>,
    pub body_digest: u64,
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
        let exchange = ledger.request(link, method, self.identity(), self.op()).await;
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
        // With no number, only the same request with the same body counts as the same work.
        if op.is_some() || !method.is_idempotent() {
            ledger.execute(exchange, self.identity(), op, Some(method.as_str()), || match op {
                Some(op) => format!("operation {op} ({method})"),
                None => format!("`{}`", one_line(&format!("{method} {path} (body {body_digest:08x})"), 80)),
            });
        }
    }
}
