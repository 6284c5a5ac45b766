//! `serve = "http"`, `"https"` and `"grpc"`.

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

pub const GRPC: Protocol = Protocol {
    name: "grpc",
    port: 50051,
    actions: &["POST"],
    blank: || Server::Http(Http { is_grpc: true, offers_http2: true, ..Http::default() }),
};

#[derive(Clone, Debug, Default)]
pub struct Http {
    pub is_tls: bool,
    pub offers_http2: bool,
    /// It echoes gRPC calls, and serves nothing else.
    pub is_grpc: bool,
    /// It retires each connection with that request.
    pub max_requests: Option<u64>,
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
        let about = "How many requests a connection serves before the host retires it.";
        keys.key("max_requests", about, form::count(1..=u64::MAX), Slot::Optional(&mut self.max_requests));
        if self.is_grpc {
            return keys.key(
                "tls",
                "Whether clients connect with TLS.",
                form::flag(),
                Slot::Or(&mut self.is_tls, false),
            );
        }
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
