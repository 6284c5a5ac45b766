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
mod inventory;
mod lifetime;
mod linux;
mod modes;
mod names;
mod rates;
mod reports;
mod reproducing;
mod serve;
mod servers;
mod services;
mod shipping;
mod shortages;
mod ssh;
mod streams;
mod studies;
mod suites;
mod templates;
mod windows;
mod winrm;

fn main() {
    let tests = [
        ansible::tests(),
        audit::tests(),
        catalogue::tests(),
        catalogue::from_the_field(),
        causes::tests(),
        clients::tests(),
        connecting::tests(),
        dns::tests(),
        http::tests(),
        input::tests(),
        inventory::tests(),
        lifetime::tests(),
        linux::tests(),
        modes::tests(),
        names::tests(),
        rates::tests(),
        reports::tests(),
        reproducing::tests(),
        serve::tests(),
        servers::tests(),
        services::tests(),
        shipping::tests(),
        shortages::tests(),
        studies::tests(),
        suites::tests(),
        templates::tests(),
        ssh::tests(),
        streams::tests(),
        windows::tests(),
        winrm::tests(),
    ];
    support::schedule::run(tests.into_iter().flatten().collect());
}
