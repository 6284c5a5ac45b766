//! Regular expressions that are searched for in a stream, piece by piece, without keeping any of it.

use std::error::Error;
use std::sync::Arc;

use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};

/// In bytes. It keeps any one state of a search far smaller than half of [`MOST_MEMORY`].
const LARGEST_PROGRAM: usize = 128 << 10;
/// For the states that one search has met. Most patterns need a few kilobytes.
const MOST_MEMORY: usize = 512 << 10;

/// It is about bytes, so `.` is any one of them and `\xff` is that byte.
#[derive(Clone)]
pub struct Pattern(Arc<(String, DFA)>);

impl Pattern {
    /// The error says what is wrong, in a few words.
    pub fn new(text: &str) -> Result<Self, String> {
        let built = DFA::builder()
            .syntax(syntax::Config::new().unicode(false).utf8(false).dot_matches_new_line(true))
            .thompson(thompson::Config::new().utf8(false).nfa_size_limit(Some(LARGEST_PROGRAM)))
            .configure(DFA::config().cache_capacity(MOST_MEMORY))
            .build(text);
        built.map(|dfa| Self(Arc::new((text.to_owned(), dfa)))).map_err(|error| {
            let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
            let why = causes.last().map(ToString::to_string).unwrap_or_default();
            why.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
        })
    }

    pub fn as_str(&self) -> &str {
        &self.0.0
    }

    fn dfa(&self) -> &DFA {
        &self.0.1
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl std::fmt::Debug for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.as_str().fmt(f)
    }
}

/// One search in one stream.
pub(crate) struct Search {
    pub pattern: Pattern,
    /// Unset once no further byte can change the result.
    progress: Option<(Cache, LazyStateID)>,
    is_found: bool,
}

impl Search {
    pub fn new(pattern: Pattern) -> Self {
        let mut cache = pattern.dfa().create_cache();
        let start = pattern.dfa().start_state(&mut cache, &start::Config::new()).ok();
        Self { progress: start.map(|state| (cache, state)), pattern, is_found: false }
    }

    /// Whether the bytes so far would match if the stream ended with them.
    pub fn is_found(&self) -> bool {
        self.is_found
    }

    pub fn read(&mut self, bytes: &[u8]) {
        let (dfa, Some((mut cache, mut state))) = (self.pattern.dfa(), self.progress.take()) else { return };
        for &byte in bytes {
            // A step fails only with a quit byte or a limit on clearing the cache, and neither is set.
            let Ok(next) = dfa.next_state(&mut cache, state, byte) else { return };
            state = next;
            if state.is_tagged() && (state.is_match() || state.is_dead()) {
                self.is_found = state.is_match();
                return;
            }
        }
        // A match shows one byte late, so this supposes an end. That step must not clear the cache that `state` is in.
        let mut copy = (cache.memory_usage() > MOST_MEMORY / 2).then(|| cache.clone());
        let end = dfa.next_eoi_state(copy.as_mut().unwrap_or(&mut cache), state);
        self.is_found = end.is_ok_and(|end| end.is_match());
        self.progress = Some((cache, state));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::draw::Key;

    #[test]
    fn the_result_does_not_depend_on_how_the_bytes_are_divided() {
        for (text, bytes, expected) in [
            ("COMMIT", &b"Q\0\0\0\x0bCOMMIT\0"[..], true),
            ("COMMIT", b"COMMIT", true),
            ("COMMIT", b"COMMI T commit", false),
            ("(?i)commit", b"\xff\xfeCoMmIt", true),
            (r"^BEGIN", b"x BEGIN", false),
            (r"\bCOMMIT\b", b"READ COMMITTED", false),
            (r"INSERT.*orders", b"INSERT\n\xff INTO orders", true),
            (r"\x00\xff", b"a\0\xff", true),
            ("caf\u{e9}", "un caf\u{e9}".as_bytes(), true),
        ] {
            let pattern = Pattern::new(text).unwrap();
            for size in 1..=bytes.len() {
                let mut search = Search::new(pattern.clone());
                bytes.chunks(size).for_each(|piece| search.read(piece));
                assert_eq!(search.is_found(), expected, "{text} in pieces of {size}");
            }
        }
    }

    #[test]
    fn a_pattern_with_millions_of_states_stays_within_its_memory() {
        let mut search = Search::new(Pattern::new("a[ab]{22}c").unwrap());
        let noise: Vec<u8> = (0..12_000).map(|at| b'a' + u8::from(Key::new(1).at(at).unit() < 0.5)).collect();
        for piece in noise.chunks(500) {
            search.read(piece);
            assert!(
                !search.is_found()
                    && search.progress.as_ref().unwrap().0.memory_usage() <= MOST_MEMORY + 4096
            );
        }
        assert!(search.progress.as_ref().unwrap().0.clear_count() > 0);
        search.read(&[&b"a"[..], &[b'b'; 22], b"c"].concat());
        assert!(search.is_found());
    }

    #[test]
    fn a_wrong_pattern_is_told_why() {
        assert_eq!(Pattern::new("COMMIT(").unwrap_err(), "unclosed group");
        assert!(Pattern::new("(x{1000}){1000}").unwrap_err().contains("limit"));
    }
}
