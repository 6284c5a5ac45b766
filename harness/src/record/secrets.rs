//! Keeps the user's passwords out of what is saved.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

/// A plain word, so that a command line or YAML that holds it is still valid.
const MASK: &str = "HIDDEN";
/// In bytes. Hiding a shorter value would garble ordinary words.
const SHORTEST: usize = 4;
/// How the name of a password ends.
const NAME: &str = r"(?i)(?:passw(?:or)?d|passphrase|(?:\b|_)(?:pass|pwd|secret|token))";
/// Fields of events that reports match on. They hold the scenario's words and ours, never a client's.
const STRUCTURE: [&str; 13] = [
    "event",
    "variant",
    "host",
    "never_contacted",
    "class",
    "causes",
    "warning",
    "rule",
    "rules",
    "kind",
    "draws",
    "backend_draws",
    "versions",
];

static KEY: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!("{NAME}$")).expect("it is a constant"));
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    let quoted = r#""(?:[^"\\]|\\.)*"|'[^']*'"#;
    Regex::new(&format!(r#"({NAME}=)({quoted}|\S+)|({NAME}["']?[ \t]*:[ \t]*)({quoted}|[^\s,}}]+)"#))
        .expect("it is a constant")
});

/// Hides each value that `text` gives to a name such as `ansible_password`, with `=` or as YAML or JSON.
pub fn hide_assigned(text: &str) -> String {
    let hidden = ASSIGNMENT.replace_all(text, |found: &Captures<'_>| {
        let part = |first, second| found.get(first).or(found.get(second)).map_or("", |it| it.as_str());
        let quote = part(2, 4).get(..1).filter(|first| ["\"", "'"].contains(first)).unwrap_or_default();
        format!("{}{quote}{MASK}{quote}", part(1, 3))
    });
    hidden.into_owned()
}

/// The same in every string of `settings`, and for each key with such a name.
pub fn hide_in_settings(settings: &mut Value) {
    match settings {
        Value::String(text) => *text = hide_assigned(text),
        Value::Array(items) => items.iter_mut().for_each(hide_in_settings),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, value)| match value {
            Value::String(_) | Value::Number(_) if KEY.is_match(key) => *value = MASK.into(),
            _ => hide_in_settings(value),
        }),
        _ => {}
    }
}

/// The values that a client has said are secret, the longest first, so that one which holds another is hidden whole.
#[derive(Default)]
pub(super) struct Secrets(BTreeSet<(Reverse<usize>, String)>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        if secret.len() >= SHORTEST {
            self.0.insert((Reverse(secret.len()), secret.to_owned()));
        }
    }

    /// `lines` are whole lines of history.
    pub fn hide_in_lines(&self, lines: &[u8]) -> Vec<u8> {
        let each = |line: &[u8]| {
            let mut event = serde_json::from_slice::<Value>(line).unwrap_or_default();
            if self.hide_in(&mut event) { format!("{event}\n").into_bytes() } else { line.to_vec() }
        };
        lines.split_inclusive(|&byte| byte == b'\n').flat_map(each).collect()
    }

    /// True if it has changed anything.
    fn hide_in(&self, value: &mut Value) -> bool {
        let inner: Vec<&mut Value> = match value {
            Value::String(text) => {
                let hidden = self.hide(text);
                return std::mem::replace(text, hidden) != *text;
            }
            Value::Array(items) => items.iter_mut().collect(),
            Value::Object(fields) => fields
                .iter_mut()
                .filter(|(key, _)| !STRUCTURE.contains(&key.as_str()))
                .map(|it| it.1)
                .collect(),
            _ => Vec::new(),
        };
        inner.into_iter().map(|value| usize::from(self.hide_in(value))).sum::<usize>() > 0
    }

    fn hide(&self, text: &str) -> String {
        let (mut text, is_cut) = (text.to_owned(), text.contains('…'));
        for (_, secret) in &self.0 {
            if text.contains(secret) {
                text = text.replace(secret, MASK);
            }
            // The middle of a long text is left out, and with it maybe one end of a secret.
            for (at, _) in secret.char_indices().filter(|_| is_cut) {
                let (head, tail) = secret.split_at(at);
                if head.len() >= SHORTEST {
                    text = text.replace(&format!("{head}…"), &format!("{MASK}…"));
                }
                if tail.len() >= SHORTEST {
                    text = text.replace(&format!("…{tail}"), &format!("…{MASK}"));
                }
            }
        }
        hide_assigned(&text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn arguments_lose_their_passwords_and_keep_their_syntax() {
        for (given, saved) in [
            ("ansible_password=a,b} user=me", "ansible_password=HIDDEN user=me"),
            ("--extra-vars=ansible_become_pass='a b'", "--extra-vars=ansible_become_pass='HIDDEN'"),
            (r#"{"api_token": "a\"b", "n": 1}"#, r#"{"api_token": "HIDDEN", "n": 1}"#),
            ("{dbPassword: abc, n: 1}", "{dbPassword: HIDDEN, n: 1}"),
            ("--vault-password-file=key bypass=1", "--vault-password-file=key bypass=1"),
        ] {
            assert_eq!(hide_assigned(given), saved);
        }
        let mut settings = json!({"vars": {"ansible_ssh_pass": 1234, "n": 1}, "args": ["-e", "pwd=x"]});
        hide_in_settings(&mut settings);
        assert_eq!(
            settings,
            json!({"vars": {"ansible_ssh_pass": MASK, "n": 1}, "args": ["-e", "pwd=HIDDEN"]})
        );
    }

    #[test]
    fn a_secret_goes_from_free_text_even_in_part_and_the_structure_stays() {
        let mut secrets = Secrets::default();
        for secret in ["reset", "x\"y-long-one", "y-long", "e"] {
            secrets.add(secret);
        }
        let line = |error: &str, what: &str| {
            format!(
                "{}\n",
                json!({"event": "operation", "class": "reset", "error": error, "story": [{"what": what}]})
            )
        };
        let hidden = secrets.hide_in_lines(line("net use x\"y-long-one reset", "`x\"y-…g-one`").as_bytes());
        assert_eq!(String::from_utf8(hidden).unwrap(), line("net use HIDDEN HIDDEN", "`HIDDEN…HIDDEN`"));
    }
}
