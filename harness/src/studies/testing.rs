//! What the studies' tests share.

use anyhow::Result;
use flakeline_scenarios::document::{Document, Overrides, Variant};
use flakeline_scenarios::source::Source;
use futures_util::FutureExt;

/// The first variant of a scenario that has three HTTP hosts and `keys`.
pub fn variant(keys: &str) -> Variant {
    let source =
        Source { text: format!("hosts = [{{ count = 3, serve = 'http' }}]\n{keys}"), ..Source::default() };
    Document::parse(&source).unwrap().resolve(&Overrides::default()).unwrap().variants.remove(0)
}

/// The result of a search whose trials are fakes that never wait.
pub fn at_once<T>(search: impl Future<Output = Result<T>>) -> T {
    search.now_or_never().unwrap().unwrap()
}
