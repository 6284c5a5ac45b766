//! Groups failures by what the client said.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use super::KEPT;
use crate::history::Operation;

/// Failures of one class whose messages differ only in their numbers, and the first of them.
#[derive(Clone, Debug, Serialize)]
pub struct Message {
    pub class: String,
    pub count: u64,
    /// No fault explains these failures.
    pub unexplained: bool,
    pub causes: BTreeSet<String>,
    pub error: String,
    pub op: u64,
    pub host: String,
    pub seed: u64,
}

#[derive(Default)]
pub(super) struct Messages(HashMap<(String, bool, String), Message>);

impl Messages {
    pub fn add(&mut self, operation: &Operation<'_>, class: &str, seed: u64) {
        let error = operation.error.as_deref().unwrap_or_default();
        let unexplained = operation.causes.is_empty();
        let mut key = (class.to_owned(), unexplained, outline(&error.replace(&*operation.host, "")));
        // Past the limit, each class gets one group for all the rest.
        if self.0.len() >= KEPT && !self.0.contains_key(&key) {
            key.2.clear();
        }
        let example = || Message {
            class: class.to_owned(),
            count: 0,
            unexplained,
            causes: BTreeSet::new(),
            error: error.to_owned(),
            op: operation.op,
            host: operation.host.to_string(),
            seed,
        };
        let message = self.0.entry(key).or_insert_with(example);
        if message.seed == seed && operation.op < message.op {
            *message =
                Message { count: message.count, causes: std::mem::take(&mut message.causes), ..example() };
        }
        message.count += 1;
        message.causes.extend(operation.causes.iter().cloned());
    }

    /// The unexplained ones first, then the commonest.
    pub fn ranked(&self) -> Vec<Message> {
        let mut messages: Vec<_> = self.0.values().cloned().collect();
        messages.sort_by_key(|message| {
            (!message.unexplained, std::cmp::Reverse(message.count), message.seed, message.op)
        });
        messages
    }
}

/// The text without the words that hold a digit: ports, times, addresses and identifiers.
fn outline(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric());
    let is_identifier = |word: &str| {
        word.contains(|c: char| c.is_ascii_digit()) || word.bytes().all(|c| c.is_ascii_hexdigit())
    };
    words.filter(|word| !is_identifier(word)).collect::<Vec<_>>().join(" ")
}
