//! A request in a few words, such as `POST /orders`, by which `explore` lists it and a rule's `step` finds it again.

use crate::rule::glob_matches;

/// What parts one word from the next.
pub const SEPARATORS: [char; 2] = [' ', '/'];
/// The turns of a connection after these are not told apart.
const NUMBERED_TURNS: u8 = 8;
/// How much of a turn is searched for its verb.
const OPENING: usize = 48;

/// Whether `pattern` describes `step`. A `*` or `?` stays within one word, so that `GET /users/*` is not also
/// `GET /users/7/orders`.
pub fn matches(pattern: &str, step: &str) -> bool {
    let mut words = step.split(SEPARATORS);
    let fits =
        |wanted: &str, word| wanted == word || wanted.contains(['*', '?']) && glob_matches(wanted, word);
    pattern.split(SEPARATORS).all(|wanted| words.next().is_some_and(|word| fits(wanted, word)))
        && words.next().is_none()
}

/// Of a turn in a protocol that Flakeline does not know, from its first bytes. `nth` counts a connection's turns from 1.
pub(crate) fn of_turn(bytes: &[u8], nth: u8) -> String {
    match request_line(bytes).or_else(|| verb(bytes).map(str::to_owned)) {
        Some(words) => words,
        None if nth <= NUMBERED_TURNS => format!("(turn {nth})"),
        None => "(later turn)".to_owned(),
    }
}

fn request_line(bytes: &[u8]) -> Option<String> {
    let line = std::str::from_utf8(bytes.split(|&byte| byte == b'\r').next()?).ok()?;
    let (request, _) = line.rsplit_once(" HTTP/1.")?;
    request.split('?').next().map(str::to_owned)
}

/// The first word of a text protocol, such as `SET` or `SELECT`. What follows may be a secret, and is left alone.
fn verb(bytes: &[u8]) -> Option<&str> {
    // The last byte of a length, which follows PostgreSQL's tag, may happen to be a letter.
    let message = if let [_, 0, 0, _, _, rest @ ..] = bytes { rest } else { bytes };
    let opening = &message[..message.len().min(OPENING)];
    let is_tls = matches!(bytes, [20..=23, 3, ..]);
    if is_tls || opening.iter().filter(|byte| !byte.is_ascii()).count() > opening.len() / 16 {
        return None;
    }
    let pieces = opening.split_inclusive(|byte| !byte.is_ascii_alphanumeric());
    let (end, word) = pieces.filter_map(<[u8]>::split_last).find(|(_, word)| word.len() >= 3)?;
    // A password that is a whole message ends in a NUL or a line break too, but is seldom in capitals.
    let is_verb = word.iter().all(u8::is_ascii_uppercase)
        || word.iter().all(u8::is_ascii_alphabetic) && (*end == b' ' || bytes.starts_with(b"*"));
    std::str::from_utf8(word).ok().filter(|_| is_verb)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stays_within_its_word() {
        assert!(matches("GET /users/*", "GET /users/7"));
        assert!(matches("* /a", "PUT /a"));
        assert!(!matches("GET /users/*", "GET /users/7/orders"));
        assert!(!matches("GET /users/*", "GET /users"));
    }

    #[test]
    fn a_turn_is_named_by_its_verb_or_else_by_its_place() {
        for (bytes, nth, expected) in [
            (&b"POST /orders?token=1 HTTP/1.1\r\nHost: a\r\n"[..], 1, "POST /orders"),
            (b"*3\r\n$3\r\nSET\r\n$1\r\na\r\n", 1, "SET"),
            (b"*2\r\n$4\r\nauth\r\n$6\r\nsecret\r\n", 1, "auth"),
            (b"Q\0\0\0ASELECT 1\0", 1, "SELECT"),
            (b"Q\0\0\0\x0bCOMMIT\0", 1, "COMMIT"),
            (b"\x09\0\0\0\x03select 1", 1, "select"),
            (b"p\0\0\0\x0bsecret\0", 2, "(turn 2)"),
            (b"\x16\x03\x01\x02\0ABC DEF", 1, "(turn 1)"),
            (b"\x91\xf3GET \xe0\x88\x01\xff", 9, "(later turn)"),
        ] {
            assert_eq!(of_turn(bytes, nth), expected);
        }
    }
}
