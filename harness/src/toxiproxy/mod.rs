//! Toxiproxy's HTTP API, and ours beside it under `/flakeline/`. No request can start a process.

mod config;
mod lenient;
mod proxies;
mod response;
mod routes;
mod rules;
mod server;
mod toxics;

pub use self::config::Config;
pub use self::routes::{Api, TOXIPROXY_VERSION};
pub use self::rules::FleetRules;
pub use self::server::{bind, listen};
