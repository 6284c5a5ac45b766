//! Folds a history into counts. Memory grows with hosts and failures, not with operations.

mod by_test;
mod endpoints;
mod latency;
mod messages;
mod order;
mod timeline;
mod variant;
mod weights;

use std::collections::BTreeMap;
use std::path::Path;

pub use self::by_test::{TestTallies, TestTally};
pub use self::endpoints::{EndpointReport, Endpoints, RequestReport};
pub use self::latency::Latencies;
pub use self::messages::Message;
pub use self::timeline::{Bucket, Timeline};
pub use self::variant::{FaultTally, HostTally, RunTally, VariantTally};
pub use self::weights::{Flaw, Weights};
use crate::history::{Error, Event, Header, Reader};

/// How many different texts of one kind are kept. The rest are only counted.
const KEPT: usize = 200;

pub struct Tally {
    pub header: Header,
    pub variants: Vec<VariantTally>,
    pub troubles: Counter,
    pub is_cut_off: bool,
    /// The variant whose segment is being read.
    current: Option<usize>,
}

impl Tally {
    pub fn new(header: Header) -> Self {
        let variants =
            header.variants.iter().map(|variant| VariantTally::new(variant.clone(), header.repeat)).collect();
        Self { header, variants, troubles: Counter::default(), is_cut_off: false, current: None }
    }

    pub fn read(place: &Path) -> Result<Self, Error> {
        let (header, mut reader) = Reader::open(place)?;
        let mut tally = Self::new(header);
        reader.for_each(|event, _| tally.add(event))?;
        tally.is_cut_off = reader.is_cut_off();
        Ok(tally)
    }

    /// Fails if the event cannot stand at this place in a history.
    pub fn add(&mut self, event: &Event<'_>) -> Result<(), String> {
        match event {
            Event::Unknown => return Ok(()),
            Event::Run(_) => {
                return Err("a second `run` line; `flakeline merge` is the way to join runs".to_owned());
            }
            Event::Trouble { what } => {
                self.troubles.add(what);
                return Ok(());
            }
            Event::Start(start) => {
                self.current = self.variants.iter().position(|variant| variant.header.name == start.variant);
            }
            _ => {}
        }
        let current = self.current.ok_or("the event belongs to no variant that the first line names")?;
        if let Event::End(_) = event {
            self.current = None;
        }
        self.variants[current].add(event)
    }
}

/// Counts texts, up to a limited number of different ones.
#[derive(Clone, Debug, Default)]
pub struct Counter {
    pub total: u64,
    pub counts: BTreeMap<String, u64>,
}

impl Counter {
    pub fn add(&mut self, text: &str) {
        self.total += 1;
        if let Some(count) = self.counts.get_mut(text) {
            *count += 1;
        } else if self.counts.len() < KEPT {
            self.counts.insert(text.to_owned(), 1);
        }
    }

    /// Commonest first.
    pub fn ranked(&self) -> Vec<(&str, u64)> {
        ranked(&self.counts)
    }
}

pub fn ranked(counts: &BTreeMap<String, u64>) -> Vec<(&str, u64)> {
    let mut ranked: Vec<_> = counts.iter().map(|(text, &count)| (text.as_str(), count)).collect();
    ranked.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    ranked
}

/// A set of operation numbers, at a few bits each when it is dense.
#[derive(Clone, Debug, Default)]
pub struct OpSet(BTreeMap<u64, u64>);

impl OpSet {
    pub fn insert(&mut self, op: u64) {
        *self.0.entry(op / 64).or_default() |= 1 << (op % 64);
    }

    /// How many of these are not in `other`.
    pub fn count_outside(&self, other: &Self) -> u64 {
        let outside = self.0.iter().map(|(word, bits)| bits & !other.0.get(word).unwrap_or(&0));
        outside.map(|bits| u64::from(bits.count_ones())).sum()
    }

    pub fn len(&self) -> u64 {
        self.count_outside(&Self::default())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
