//! Keeps what hosts have said from `answers` out of the history. It is a real run's output, so any of it may be a
//! secret, and a client repeats it in its errors and its later commands.

use std::collections::HashSet;

use parking_lot::Mutex;
use serde_json::Value;

const MARK: &str = "[from answers]";
const SHORTEST_LINE: usize = 4;
const SHORTEST_WORD: usize = 6;

#[derive(Default)]
pub struct Withheld(Mutex<HashSet<String>>);

fn ends_word(c: char) -> bool {
    c.is_whitespace() || "=:,;\"'`\\()[]{}<>".contains(c)
}

impl Withheld {
    /// Adds the lines and the words of each string in `value`.
    pub fn add(&self, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.add(field)),
            Value::String(text) => {
                let lines = text.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE);
                let words = text.split(ends_word).filter(|word| word.len() >= SHORTEST_WORD);
                self.0.lock().extend(lines.chain(words).map(|text| text.trim_end_matches('.').to_owned()));
            }
            _ => {}
        }
    }

    /// Replaces only whole lines, which leaves the words of a connection's error as they are.
    pub fn without_lines(&self, text: &str) -> String {
        self.replace(text, |c| c == '\n')
    }

    pub fn without_words(&self, text: &str) -> String {
        self.replace(&self.without_lines(text), ends_word)
    }

    fn replace(&self, text: &str, ends: fn(char) -> bool) -> String {
        let withheld = self.0.lock();
        let pieces = text.split_inclusive(ends).map(|piece| {
            let core = piece.trim_end_matches(ends).trim().trim_end_matches('.');
            if withheld.contains(core) { piece.replacen(core, MARK, 1) } else { piece.to_owned() }
        });
        pieces.collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn lines_and_words_of_an_answer_are_replaced() {
        let withheld = Withheld::default();
        withheld.add(&json!({"stderr": "pin 1234\r\n", "out": [{"a": "Connection token=hunter2"}], "rc": 1}));
        assert_eq!(
            withheld.without_words("pin 1234\nno login with 'hunter2', hunter2.\nrc=1"),
            "[from answers]\nno login with '[from answers]', [from answers].\nrc=1"
        );
        assert_eq!(withheld.without_lines("pin 1234\nConnection reset"), "[from answers]\nConnection reset");
    }
}
