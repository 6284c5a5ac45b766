//! Numbers and foreign text as people read them.

mod gist;

use std::borrow::Cow;

pub use self::gist::gist;

/// 1234567 as "1,234,567".
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// "1 host", "2 hosts".
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// To `digits` significant digits, with no exponent and no trailing zeros after the point.
pub fn significant(value: f64, digits: i32) -> String {
    if value == 0.0 || !value.is_finite() {
        return value.to_string();
    }
    let decimals = digits - 1 - value.abs().log10().floor() as i32;
    if decimals <= 0 {
        let step = 10f64.powi(-decimals);
        return count(((value / step).round() * step) as u64);
    }
    let text = format!("{value:.*}", decimals.min(12) as usize);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// A share that is not quite 1 never prints as "100%".
pub fn percent(share: f64) -> String {
    match significant(share * 100.0, 3) {
        text if text == "100" && share < 1.0 => ">99.9%".to_owned(),
        text => text + "%",
    }
}

/// 0.00205 as "1 in 490".
pub fn one_in(share: f64) -> String {
    format!("1 in {}", significant(1.0 / share, 2))
}

pub fn duration(ms: f64) -> String {
    match ms {
        ..1.0 => format!("{} µs", significant(ms * 1000.0, 3)),
        ..1000.0 => format!("{} ms", significant(ms, 3)),
        ..120_000.0 => format!("{} s", significant(ms / 1000.0, 3)),
        _ => format!("{} min", significant(ms / 60_000.0, 3)),
    }
}

/// 0.999 as "p99.9".
pub fn quantile(quantile: f64) -> String {
    format!("p{}", significant(quantile * 100.0, 9))
}

/// Spells out the characters that a terminal or an XML parser would act on. Line breaks and tabs stay.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_active = |c: char| {
        (c.is_control() && c != '\n' && c != '\t')
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(is_active) {
        return text.into();
    }
    text.chars().map(|c| if is_active(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Printable, on one line, and at most `limit` characters: the start and the end of a longer text.
pub fn one_line(text: &str, limit: usize) -> String {
    let joined: Vec<char> =
        printable(&text.split_whitespace().collect::<Vec<_>>().join(" ")).chars().collect();
    if joined.len() <= limit {
        return joined.into_iter().collect();
    }
    let head = limit / 3;
    joined[..head].iter().chain(&['…']).chain(&joined[joined.len() - (limit - head - 1)..]).collect()
}

/// "a, b and 3 more".
pub fn some_of<T: AsRef<str>>(items: impl IntoIterator<Item = T>, shown: usize) -> String {
    let mut items = items.into_iter();
    let mut listed: Vec<String> = items.by_ref().take(shown).map(|item| item.as_ref().to_owned()).collect();
    match items.count() {
        0 => {}
        more => listed.push(format!("{} more", count(more as u64))),
    }
    match listed.pop() {
        Some(last) if !listed.is_empty() => format!("{} and {last}", listed.join(", ")),
        last => last.unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_plainly() {
        assert_eq!([0, 999, 1000, 1_234_567].map(count), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!(
            [0.0, 0.00205, 1e-7, 0.5, 0.99999, 1.0].map(percent),
            ["0%", "0.205%", "0.00001%", "50%", ">99.9%", "100%"]
        );
        assert_eq!([0.00205, 0.4, 1e-6].map(one_in), ["1 in 490", "1 in 2.5", "1 in 1,000,000"]);
        assert_eq!([0.25, 12.345, 1500.0].map(duration), ["250 µs", "12.3 ms", "1.5 s"]);
        assert_eq!([0.5, 0.99, 0.999].map(quantile), ["p50", "p99", "p99.9"]);
    }

    #[test]
    fn foreign_text_cannot_drive_a_terminal() {
        assert_eq!(one_line("a\x1b[2J\r\n\tb\u{202e}\0", 80), r"a\u{1b}[2J b\u{202e}\u{0}");
        assert_eq!(one_line("abcdefghijklmnop", 9), "abc…lmnop");
    }
}
