//! Words as a shell reads them.

use flakeline_reports::text::printable;

/// One word for a POSIX shell, with no control character left in it.
pub fn quoted(word: &str) -> String {
    if printable(word) != word {
        let escaped = word.bytes().map(|byte| match byte {
            b' '..=b'~' if !b"'\\".contains(&byte) => char::from(byte).to_string(),
            _ => format!("\\x{byte:02x}"),
        });
        return format!("$'{}'", escaped.collect::<String>());
    }
    let is_plain = !word.is_empty()
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(&byte));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
