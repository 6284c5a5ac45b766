//! The tables of results by endpoint, for every format.

use crate::history::{Dialled, DialledServer};
use crate::report::VariantReport;
use crate::tally::ranked;
use crate::text::{count, percent};

const ROWS_SHOWN: usize = 10;

pub(super) struct Table {
    pub title: &'static str,
    /// One that begins with `>` stands over numbers.
    pub headings: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// As they begin a sentence.
    pub fn capitalized(&self) -> Vec<String> {
        let capitalize = |heading: &&str| {
            let (start, rest) = heading.split_at(1 + usize::from(heading.starts_with('>')));
            start.to_uppercase() + rest
        };
        self.headings.iter().map(capitalize).collect()
    }
}

fn dialled_row(destination: &Dialled) -> Vec<String> {
    let Dialled { host, addresses, server, connections, refused, http, opaque } = destination;
    let server = match server {
        DialledServer::Own => "the command's",
        DialledServer::Outside => "outside",
        DialledServer::None => "none",
    };
    let protocols = [(http, "HTTP/1"), (opaque, "opaque")].into_iter().filter(|(times, _)| **times > 0);
    let protocols: Vec<_> = protocols.map(|(_, name)| name).collect();
    let at = addresses[..addresses.len().min(2)].join(", ") + if addresses.len() > 2 { ", …" } else { "" };
    vec![host.clone(), at, server.to_owned(), protocols.join(", "), count(*connections), count(*refused)]
}

/// Only those that say more than the totals do. In a large fleet of like hosts, a row for each would not.
pub(super) fn tables(variant: &VariantReport) -> Vec<Table> {
    let has_backend = variant.endpoints.iter().any(|host| host.operations == 0);
    let are_few = (2..=ROWS_SHOWN as u64).contains(&variant.hosts) && variant.failures > 0;
    let hosts = variant.endpoints.iter().filter(|_| has_backend || are_few).map(|host| {
        let classes =
            ranked(&host.classes).into_iter().map(|(class, times)| format!("{class} {}", count(times)));
        let numbers = [host.fired, host.failed, host.duplicates].map(count);
        [vec![host.host.clone()], numbers.into(), vec![classes.collect::<Vec<_>>().join(", ")]].concat()
    });
    let differ = variant.requests.len() > 1 && variant.requests.iter().any(|row| row.lost > 0);
    let requests = variant.requests.iter().filter(|_| differ).map(|row| {
        let share = percent(row.lost as f64 / row.count.max(1) as f64);
        vec![row.endpoint.clone(), row.request.clone(), count(row.count), count(row.lost), share]
    });
    let tables = [
        Table {
            title: "Dialled",
            headings: &["dialled", "at", "server", "protocol", ">connections", ">found closed"],
            rows: variant.dialled.iter().take(2 * ROWS_SHOWN).map(dialled_row).collect(),
        },
        Table {
            title: "Endpoints",
            headings: &["endpoint", ">faults", ">failed", ">ran twice", "as"],
            rows: hosts.take(ROWS_SHOWN).collect(),
        },
        Table {
            title: "Requests",
            headings: &["endpoint", "request", ">sent", ">lost", ">rate"],
            rows: requests.take(ROWS_SHOWN).collect(),
        },
    ];
    tables.into_iter().filter(|table| !table.rows.is_empty()).collect()
}
