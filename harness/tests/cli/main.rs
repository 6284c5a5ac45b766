//! The binary, driven as a user would drive it, with real clients.

mod support;

mod clients;
mod connecting;
mod dns;
mod http;
mod input;
mod lifetime;
mod modes;
mod rates;
mod servers;
mod streams;

use libtest_mimic::Arguments;

fn main() {
    let trials = [
        clients::trials(),
        connecting::trials(),
        dns::trials(),
        http::trials(),
        input::trials(),
        lifetime::trials(),
        modes::trials(),
        rates::trials(),
        servers::trials(),
        streams::trials(),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials.into_iter().flatten().collect()).exit();
}
