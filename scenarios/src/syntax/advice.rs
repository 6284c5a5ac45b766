//! Says what to do about text that is not TOML. The parser knows only what it expected.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use toml::de::DeValue;

use super::diagnostic::{Diagnostic, Origin};
use super::lookalike;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are constants")
}

/// A string or a comment, in which any character may stand.
static FREE_TEXT: LazyLock<Regex> = LazyLock::new(|| pattern(r#""(?:[^"\\]|\\.)*"|'[^']*'|#.*"#));
/// A value whose digits are split by something that TOML does not allow there, and its unit.
static SPLIT_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"= *([0-9]+(?:[,'’\s][0-9]+)+(?:\.[0-9]+)?|[0-9]+(?:\.[0-9]{3}){2,}) *([%a-zA-Zµ/]*)\s*(?:$|[,}])",
    )
});
static THOUSANDS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[1-9][0-9]{0,2}(?:[^0-9][0-9]{3})+(?:\.[0-9]+)?$"));
static BARE_VALUE: LazyLock<Regex> = LazyLock::new(|| pattern(r"= *\[? *([\p{Alphabetic}0-9][^,}\]]*)"));
static COLON: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\s*([\w.-]+) *:"));

/// `span` is where the parser stopped with `message`.
pub(crate) fn explain(text: &str, span: Range<usize>, message: &str) -> Diagnostic {
    let problem = Origin::Text(span.clone()).problem(format!("this is not valid TOML: {message}"));
    let Some(before) = text.get(..span.start) else { return problem };
    let start = before.rfind('\n').map_or(0, |at| at + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    if line.contains('\r') {
        return problem
            .help("a line ends in a lone carriage return; save the file with Unix or Windows line endings");
    }
    if line.trim_start().starts_with("```") {
        return problem.help("this line is a fence from Markdown; remove it");
    }
    // Blanked byte for byte, so that offsets hold.
    let code = FREE_TEXT.replace_all(line, |free: &Captures<'_>| {
        if free[0].starts_with('#') { String::new() } else { "\"".repeat(free[0].len()) }
    });

    // An apostrophe in a number opens no string.
    let uncommented = line.split('#').next().filter(|line| !line.contains('"')).unwrap_or(&code);
    if let Some(number) = SPLIT_NUMBER.captures(uncommented) {
        return problem.help(rewritten(&number[1], &number[2]));
    }
    if let Some((at, found)) = lookalike::find(&code).next() {
        let origin = Origin::Text(start + at..start + at + found.character.len_utf8());
        return origin.problem(format!("this is not valid TOML: it has {found} here")).help(found.remedy());
    }
    if code.trim_end().ends_with('=') {
        return problem.help("give the key a value on the same line, or remove it");
    }
    if let Some(key) = COLON.captures(&code) {
        return problem.help(format!("a key and its value are joined by `=`: {} = …", &key[1]));
    }
    if BARE_VALUE.captures_iter(&code).any(|value| DeValue::parse(value[1].trim()).is_err()) {
        return problem.help("words, and numbers with a unit, go in quotes: \"refuse\", \"10s\", \"1%\"");
    }
    if line.contains('\\') && (message.contains("escape") || message.contains("unicode")) {
        return problem.help("in single quotes a backslash stands for itself: 'C:\\temp', '\\d+'");
    }
    problem
}

fn rewritten(number: &str, unit: &str) -> String {
    let written = |number: &str| {
        if unit.is_empty() { number.to_owned() } else { format!("\"{number}{unit}\", in quotes") }
    };
    let (marks, decimal) = (number.matches(|c: char| !c.is_ascii_digit()).count(), number.replace(',', "."));
    let has_one_comma = marks == 1 && number.contains(',');
    let has_decimals = number.matches('.').count() == 1;
    let joined: String =
        number.chars().filter(|&c| c.is_ascii_digit() || (c == '.' && has_decimals)).collect();
    match (THOUSANDS.is_match(number), has_one_comma) {
        (true, true) => format!(
            "write thousands with nothing between: {}; a decimal takes a point: {decimal}",
            written(&joined)
        ),
        (true, false) => format!("write thousands with nothing between: {}", written(&joined)),
        (false, true) => format!("write decimals with a point: {}", written(&decimal)),
        (false, false) => {
            "write one number with nothing between its digits, or a list in brackets: [1, 2]".to_owned()
        }
    }
}
