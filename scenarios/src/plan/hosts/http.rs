//! `serve = "http"` and `serve = "https"`.

use std::time::Duration;

use super::routes::Route;
use super::server::{Protocol, Server};
use crate::keys::{Keys, Slot, form};

pub const HTTP: Protocol = Protocol {
    name: "http",
    port: 80,
    actions: &["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"],
    blank: || Server::Http(Http::default()),
};
pub const HTTPS: Protocol = Protocol {
    name: "https",
    port: 443,
    blank: || Server::Http(Http { is_tls: true, ..Http::default() }),
    ..HTTP
};

#[derive(Clone, Debug, Default)]
pub struct Http {
    pub is_tls: bool,
    pub offers_http2: bool,
    /// How long the host works on each request.
    pub takes: Duration,
    pub routes: Vec<Route>,
}

impl Http {
    pub(super) fn keys(&mut self, keys: &mut Keys<'_>) {
        keys.key(
            "takes",
            "How long the host works on each request.",
            form::duration(),
            Slot::Or(&mut self.takes, Duration::ZERO),
        );
        keys.key(
            "http2",
            "Whether the host offers HTTP/2.",
            form::flag(),
            Slot::Or(&mut self.offers_http2, true),
        );
        let about = "Canned answers. The first that matches a request answers it.";
        keys.key("routes", about, form::list(Route::form()), Slot::Or(&mut self.routes, Vec::new()));
    }
}
