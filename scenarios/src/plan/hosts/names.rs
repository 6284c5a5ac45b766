//! The names of a group's hosts.

use std::ops::Deref;
use std::sync::Arc;

use flakeline_faults::address::MAX_HOSTS;

use crate::keys::{Keys, Slot, form};
use crate::syntax::diagnostic::{Origin, Result};
use crate::template;

/// A pattern, and the names that it gives.
#[derive(Clone, Debug, Default)]
pub struct Names {
    pattern: String,
    names: Arc<[String]>,
}

impl Deref for Names {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.names
    }
}

impl Names {
    /// `{n}` in `pattern` counts from 1.
    pub fn new(pattern: &str, count: u64) -> Self {
        Self { pattern: pattern.to_owned(), names: (1..=count).map(|n| nth(pattern, n)).collect() }
    }

    pub(super) fn keys(&mut self, keys: &mut Keys<'_>) {
        let mut count = self.len() as u64;
        let pattern = Slot::Or(&mut self.pattern, "host-{n}.fleet.test".to_owned());
        keys.key("name", "The hosts' name, with {n} counting from 1.", form::text(), pattern);
        keys.key(
            "count",
            "How many hosts the group has.",
            form::count(1..=MAX_HOSTS as u64),
            Slot::Or(&mut count, 1),
        );
        keys.on_read(|table| {
            let pattern = self.pattern.to_lowercase();
            check(&pattern, count, table.origin_of("name")).map(|()| *self = Self::new(&pattern, count))
        });
    }
}

fn nth(pattern: &str, n: u64) -> String {
    template::fill(pattern.trim_end_matches('.'), |name| (name == "n").then(|| n.to_string()))
}

fn check(pattern: &str, count: u64, origin: &Origin) -> Result<()> {
    if count > 1 && !pattern.contains("{n}") {
        return Err(origin
            .problem(format!("{count} hosts cannot share one name"))
            .help("put {n} in it: \"web-{n}.fleet.test\""));
    }
    let longest = nth(pattern, count);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
    };
    let last = longest.rsplit('.').next().unwrap_or_default();
    if longest.len() > 253 || !longest.split('.').all(is_label) || last.bytes().all(|c| c.is_ascii_digit()) {
        return Err(origin
            .problem(format!("`{longest}` is not a host name"))
            .help("use letters, digits, `-` and dots: \"web-{n}.fleet.test\""));
    }
    if ["localhost", "onion", "invalid"].contains(&last) {
        return Err(origin
            .problem(format!("clients do not ask DNS about `{last}` names"))
            .help("end the name in `.test`"));
    }
    Ok(())
}
