//! The binary, driven as a user would drive it, with real clients.

mod support;

mod agents;
mod ansible;
mod audit;
mod boost;
mod catalogue;
mod causes;
mod certificates;
mod clients;
mod connecting;
mod content;
mod default_container;
mod dns;
mod explore;
mod fit;
mod http;
mod http2;
mod input;
mod intercept;
mod inventory;
mod lifetime;
mod linux;
mod logins;
mod modes;
mod mtu;
mod names;
mod narrowing;
mod pages;
mod proxy;
mod rates;
mod reports;
mod reproducing;
mod serve;
mod servers;
mod services;
mod shipping;
mod shortages;
mod ssh;
mod stacks;
mod streams;
mod studies;
mod suites;
mod templates;
mod timed;
mod windows;
mod winrm;
mod wrap;

fn main() {
    let tests = [
        agents::tests(),
        ansible::tests(),
        audit::tests(),
        boost::tests(),
        catalogue::tests(),
        catalogue::from_the_field(),
        causes::tests(),
        certificates::tests(),
        clients::tests(),
        connecting::tests(),
        content::tests(),
        default_container::tests(),
        dns::tests(),
        fit::tests(),
        explore::tests(),
        http::tests(),
        http2::tests(),
        input::tests(),
        intercept::tests(),
        inventory::tests(),
        lifetime::tests(),
        linux::tests(),
        logins::tests(),
        modes::tests(),
        mtu::tests(),
        names::tests(),
        proxy::tests(),
        narrowing::tests(),
        pages::tests(),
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
        timed::tests(),
        ssh::tests(),
        stacks::tests(),
        streams::tests(),
        windows::tests(),
        winrm::tests(),
        wrap::tests(),
    ];
    support::schedule::run(tests.into_iter().flatten().collect());
}
