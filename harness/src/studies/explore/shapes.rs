//! Takes the identifiers out of requests, so that like requests are one kind, in this run and the next.

use std::collections::{BTreeSet, HashMap, HashSet};

use flakeline_faults::step::{SEPARATORS, matches};

/// With more different words than this in one place, they are data.
const MOST_SIBLINGS: usize = 12;
/// A shorter word that only one run has is more likely another request than an identifier.
const SHORTEST_ID: usize = 4;
/// A longer identifier may be a token, so it is not shown.
const LONGEST_SHOWN: usize = 8;

/// Patterns for a rule's `step`, the narrowest first.
#[derive(Default)]
pub struct Shapes(Vec<String>);

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(SEPARATORS)
}

/// `is_id` gets each word after the first, and its place.
fn masked(text: &str, is_id: impl Fn(usize, &str) -> bool) -> String {
    // A turn that has only its number for a name.
    if text.starts_with('(') {
        return text.to_owned();
    }
    let mask = |(place, piece): (usize, &str)| {
        let word = piece.trim_end_matches(SEPARATORS);
        if place > 0 && is_id(place, word) { format!("*{}", &piece[word.len()..]) } else { piece.to_owned() }
    };
    text.split_inclusive(SEPARATORS).enumerate().map(mask).collect()
}

/// Braces count too, since a scenario would take them for a placeholder.
fn is_numbered(word: &str) -> bool {
    let is_version = word.strip_prefix('v').is_some_and(|rest| rest.parse::<u8>().is_ok());
    !is_version && word.contains(|c: char| c.is_ascii_digit() || c == '{')
}

impl Shapes {
    /// From the requests of each fault-free run.
    pub fn learn(runs: &[BTreeSet<&str>]) -> Self {
        let vocabularies: Vec<HashSet<&str>> =
            runs.iter().map(|run| run.iter().flat_map(|text| words(text)).collect()).collect();
        let is_fleeting = |word: &str| {
            let seen = vocabularies.iter().filter(|vocabulary| vocabulary.contains(word)).count();
            runs.len() > 1 && seen == 1 && word.len() >= SHORTEST_ID
        };
        let texts = runs.iter().flatten();
        let plain: BTreeSet<String> =
            texts.map(|text| masked(text, |_, word| is_numbered(word) || is_fleeting(word))).collect();
        let without = |text: &str, place| masked(text, |other, _| other == place);
        let mut siblings: HashMap<String, usize> = HashMap::new();
        for text in &plain {
            let families: HashSet<_> = (1..words(text).count()).map(|place| without(text, place)).collect();
            families.into_iter().for_each(|family| *siblings.entry(family).or_default() += 1);
        }
        // The first part of a path names a resource, however many there are.
        let is_crowded =
            |text, place| place > 2 && siblings.get(&without(text, place)) > Some(&MOST_SIBLINGS);
        let shapes: BTreeSet<_> =
            plain.iter().map(|text| masked(text, |place, _| is_crowded(text, place))).collect();
        let mut shapes = Vec::from_iter(shapes);
        shapes.sort_by_key(|shape| shape.matches('*').count());
        Self(shapes)
    }

    pub fn of(&self, text: &str) -> String {
        let known = self.0.iter().find(|shape| matches(shape, text));
        known.cloned().unwrap_or_else(|| masked(text, |_, word| is_numbered(word)))
    }
}

/// What to call the requests of `shape`: their own text, if that is always the same and is safe to show.
pub fn shown<'a>(shape: &'a str, texts: &BTreeSet<&'a str>) -> &'a str {
    let is_harmless = |text: &&str| {
        words(shape).zip(words(text)).all(|(mask, word)| mask == word || word.len() <= LONGEST_SHOWN)
    };
    texts.first().copied().filter(|text| texts.len() == 1 && is_harmless(text)).unwrap_or(shape)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identifiers_are_numbers_or_change_between_runs_or_come_in_crowds() {
        let pages: Vec<_> = ('a'..='z').map(|letter| format!("GET /wiki/{letter}")).collect();
        let run = |token| {
            let own = ["GET /v1/users/7", "GET /v1/users/me", "POST /orders", "(turn 2)", token];
            own.into_iter().chain(pages.iter().map(String::as_str)).collect()
        };
        let shapes = Shapes::learn(&[run("PUT /locks/abcdef"), run("PUT /locks/ghijkl")]);
        for (text, shape) in [
            ("GET /v1/users/8", "GET /v1/users/*"),
            ("GET /v1/users/me", "GET /v1/users/me"),
            ("POST /orders", "POST /orders"),
            ("(turn 2)", "(turn 2)"),
            ("PUT /locks/mnopqr", "PUT /locks/*"),
            ("GET /wiki/q", "GET /wiki/*"),
            ("POST /orders/12/undo", "POST /orders/*/undo"),
        ] {
            assert_eq!(shapes.of(text), shape);
        }
    }

    #[test]
    fn only_a_short_and_constant_identifier_is_shown() {
        assert_eq!(shown("GET /bytes/*", &["GET /bytes/500"].into()), "GET /bytes/500");
        assert_eq!(shown("GET /bytes/*", &["GET /bytes/1", "GET /bytes/2"].into()), "GET /bytes/*");
        assert_eq!(shown("GET /*/me", &["GET /bot12345:secret/me"].into()), "GET /*/me");
    }
}
