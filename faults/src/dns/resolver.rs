//! What the clients' resolvers are told to do, which says what their queries mean.

use std::time::Duration;

/// The settings of `resolv.conf(5)`.
#[derive(Clone, Debug)]
pub struct Resolver {
    search: Vec<String>,
    ndots: usize,
    pub(super) attempts: u32,
    pub(super) timeout: Duration,
    /// Whether glibc asks for each record type from a socket of its own.
    pub(super) reopens: bool,
}

impl Default for Resolver {
    fn default() -> Self {
        Self::new(Vec::new(), &[])
    }
}

impl Resolver {
    /// The words of the `search` and `options` lines.
    pub fn new(search: Vec<String>, options: &[String]) -> Self {
        let number = |name: &str, default: u32| {
            options.iter().rev().find_map(|option| option.strip_prefix(name)?.parse().ok()).unwrap_or(default)
        };
        Self {
            search,
            ndots: number("ndots:", 1) as usize,
            attempts: number("attempts:", 2),
            timeout: Duration::from_secs(number("timeout:", 5).into()),
            reopens: options.iter().any(|option| option == "single-request-reopen"),
        }
    }

    /// What a client may have asked for, if its resolver sends a query for `name`.
    fn stems<'a>(&self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.search
            .iter()
            .filter_map(move |domain| name.strip_suffix(domain)?.strip_suffix('.'))
            .chain([name])
    }

    /// Nothing if no look-up tries both names, and otherwise whether `next` is the try straight after `last`.
    pub(super) fn follows(&self, last: &str, next: &str) -> Option<bool> {
        let place = |stem: &str, name: &str| match name.strip_prefix(stem)? {
            "" => Some(if self.searches_first(stem) { self.search.len() + 1 } else { 0 }),
            rest => Some(1 + self.search.iter().position(|domain| rest.strip_prefix('.') == Some(domain))?),
        };
        self.stems(last).filter_map(|stem| Some(place(stem, last)? + 1 == place(stem, next)?)).max()
    }

    /// What a resolver that tries `name` is on its way to: the first of its other tries that `find` knows.
    pub(super) fn goal<T>(&self, name: &str, find: impl Fn(&str) -> Option<T>) -> Option<T> {
        self.stems(name).find_map(|stem| {
            let searched = || self.search.iter().find_map(|domain| find(&format!("{stem}.{domain}")));
            if self.searches_first(stem) {
                searched().or_else(|| find(stem))
            } else {
                find(stem).or_else(searched)
            }
        })
    }

    /// The full name that a client asked for, if `name` is its resolver's first try.
    pub(super) fn wanted<'a>(&self, name: &'a str) -> &'a str {
        let stem = self.search.first().and_then(|domain| name.strip_suffix(domain)?.strip_suffix('.'));
        stem.filter(|stem| stem.contains('.') && self.searches_first(stem)).unwrap_or(name)
    }

    fn searches_first(&self, stem: &str) -> bool {
        stem.matches('.').count() < self.ndots
    }
}
