//! What the results by endpoint need: where a failure's causes took effect, and how each kind of request fared.

use std::collections::HashMap;

use flakeline_faults::engine::{Cause, Trace};
use flakeline_faults::relay::{Delivery, Receipt};
use flakeline_reports::history::Event;
use flakeline_reports::text::one_line;
use parking_lot::Mutex;

use super::recorder::Recorder;

/// Kinds of request for each endpoint. Further ones count together.
const MOST_KINDS: usize = 50;
const OTHERS: &str = "(others)";
/// A segment of a path that has a digit and is at least this long is taken for an identifier.
const SHORTEST_ID: usize = 8;

/// The hosts on which any of `causes` took effect. `open` has the host of each trace.
pub(super) fn struck(causes: &[Cause], open: &[(usize, u64)], traces: &[Trace]) -> Vec<usize> {
    let mut hosts = Vec::new();
    for (&(own, _), trace) in open.iter().zip(traces) {
        for &cause in causes {
            let backends =
                trace.on_backends.iter().filter(|(other, _)| *other == cause).map(|&(_, host)| host);
            let is_delay = trace.delays.iter().any(|delay| Cause::Rule(delay.rule) == cause);
            let is_own = trace.hits().any(|hit| hit.cause == cause && !hit.place.is_elsewhere())
                || (is_delay && backends.clone().next().is_none());
            hosts.extend(backends.chain(is_own.then_some(own)));
        }
    }
    hosts.sort_unstable();
    hosts.dedup();
    hosts
}

/// The HTTP and Kerberos requests of one segment.
#[derive(Default)]
pub struct Requests(Mutex<State>);

#[derive(Default)]
struct State {
    /// By endpoint, then by method and path.
    rows: HashMap<String, HashMap<String, Row>>,
    /// Kept so that counting allocates nothing.
    kind: String,
}

#[derive(Default)]
struct Row {
    count: u64,
    lost: u64,
    /// Those whose fate was open when last looked at.
    open: Vec<Receipt>,
}

impl Row {
    fn settle(&mut self) {
        self.open.retain(|receipt| {
            let delivery = receipt.delivery();
            self.lost += u64::from(delivery == Delivery::Lost);
            matches!(delivery, Delivery::Pending | Delivery::OnItsWay)
        });
    }
}

fn write_kind(kind: &mut String, method: &str, path: &str) {
    kind.clear();
    kind.extend([method, if path.is_empty() { "" } else { " " }]);
    for segment in path.split_inclusive('/') {
        let name = segment.trim_end_matches('/');
        let digits = name.bytes().filter(u8::is_ascii_digit).count();
        let is_id = digits > 0 && (digits == name.len() || name.len() >= SHORTEST_ID);
        kind.extend([if is_id { "*" } else { name }, &segment[name.len()..]]);
    }
}

impl Requests {
    /// A request has no `receipt` if a fault kept it from arriving.
    pub fn count(&self, endpoint: &str, method: &str, path: &str, receipt: Option<&Receipt>) {
        let State { rows, kind } = &mut *self.0.lock();
        write_kind(kind, method, path);
        let rows = match rows.get_mut(endpoint) {
            Some(rows) => rows,
            None => rows.entry(endpoint.to_owned()).or_default(),
        };
        let is_full = rows.len() >= MOST_KINDS;
        let row = match rows.get_mut(kind.as_str()) {
            Some(row) => row,
            None => rows.entry(if is_full { OTHERS } else { kind.as_str() }.to_owned()).or_default(),
        };
        if row.open.len() == row.open.capacity() {
            row.settle();
            row.open.reserve(row.open.len());
        }
        row.count += 1;
        row.lost += u64::from(receipt.is_none());
        row.open.extend(receipt.cloned());
    }

    /// Call it once, at the end.
    pub fn record(&self, recorder: &Recorder) {
        let mut all = Vec::new();
        for (endpoint, rows) in self.0.lock().rows.drain() {
            for (kind, mut row) in rows {
                row.settle();
                all.push((endpoint.clone(), one_line(&kind, 200), row.count, row.lost));
            }
        }
        all.sort();
        for (endpoint, request, count, lost) in all {
            recorder.record(&Event::Requests {
                endpoint: endpoint.into(),
                request: request.into(),
                count,
                lost,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_that_differ_only_in_an_identifier_count_together() {
        let requests = Requests::default();
        for path in ["/v1/users/7/", "/v1/users/cus_9f8e7d6c/", "/v1/users/me"] {
            requests.count("api.test:443", "GET", path, None);
        }
        (0..100).for_each(|nth| requests.count("other.test:80", "GET", &format!("/a{nth}"), None));
        let rows = &requests.0.lock().rows;
        let counts = ["GET /v1/users/*/", "GET /v1/users/me"].map(|kind| rows["api.test:443"][kind].count);
        assert_eq!((counts, rows["other.test:80"][OTHERS].count), ([2, 1], 50));
    }
}
