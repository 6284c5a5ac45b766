//! The binary, driven as a user would drive it, with real clients.

mod support;

mod ansible;
mod audit;
mod catalogue;
mod causes;
mod clients;
mod connecting;
mod dns;
mod http;
mod input;
mod lifetime;
mod modes;
mod rates;
mod reports;
mod reproducing;
mod serve;
mod servers;
mod shipping;
mod shortages;
mod ssh;
mod streams;
mod studies;
mod templates;
mod winrm;

use libtest_mimic::Arguments;

fn main() {
    let trials = [
        ansible::trials(),
        audit::trials(),
        catalogue::trials(),
        catalogue::from_the_field(),
        causes::trials(),
        clients::trials(),
        connecting::trials(),
        dns::trials(),
        http::trials(),
        input::trials(),
        lifetime::trials(),
        modes::trials(),
        rates::trials(),
        reports::trials(),
        reproducing::trials(),
        serve::trials(),
        servers::trials(),
        shipping::trials(),
        shortages::trials(),
        studies::trials(),
        templates::trials(),
        ssh::trials(),
        streams::trials(),
        winrm::trials(),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials.into_iter().flatten().collect()).exit();
}
