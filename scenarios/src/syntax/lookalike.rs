//! Characters that come with text pasted from a web page, a chat or a word processor, and that nobody sees.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

static SUSPECT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x)
        (?<space>[\s--\p{ASCII}])
        | (?<invisible>[\p{Default_Ignorable_Code_Point}\p{Cc}--\t\n\r])
        | (?<single>[‘’‚‛′´])
        | (?<double>[\p{Quotation_Mark}″--\p{ASCII}])
        | (?<dash>[\p{Dash}--\p{ASCII}])
        | (?<wide>[！-～])
        | [a-zA-Z](?<after>[\p{Cyrillic}\p{Greek}--μ]) | (?<before>[\p{Cyrillic}\p{Greek}--μ])[a-zA-Z]";
    Regex::new(pattern).expect("the pattern is a constant")
});
/// From a full-width form down to its ASCII character.
const WIDE_OFFSET: u32 = 0xfee0;

#[derive(Clone, Copy)]
pub(crate) struct Lookalike {
    pub character: char,
    what: &'static str,
    /// Unset if it is invisible.
    pub stands_for: Option<char>,
}

/// Each one in `text`, with its byte offset.
pub(crate) fn find(text: &str) -> impl Iterator<Item = (usize, Lookalike)> {
    SUSPECT.captures_iter(text).filter_map(|captures| {
        let (group, found) =
            SUSPECT.capture_names().flatten().find_map(|name| Some((name, captures.name(name)?)))?;
        let character = found.as_str().chars().next()?;
        let (what, stands_for) = match group {
            "space" if matches!(character, '\u{a0}' | '\u{2007}' | '\u{202f}') => {
                ("a no-break space", Some(' '))
            }
            "space" => ("a special space", Some(' ')),
            "invisible" => ("an invisible character", None),
            "single" => ("a typographic quote", Some('\'')),
            "double" => ("a typographic quote", Some('"')),
            "dash" => ("a typographic dash", Some('-')),
            "wide" => ("a full-width character", char::from_u32(u32::from(character) - WIDE_OFFSET)),
            _ => ("a Cyrillic or Greek letter among Latin ones", Some(character)),
        };
        Some((found.start(), Lookalike { character, what, stands_for }))
    })
}

impl Lookalike {
    pub fn remedy(self) -> String {
        match self.stands_for {
            None => "delete it, or type the line again".to_owned(),
            Some(' ') => "replace it with an ordinary space".to_owned(),
            Some(quote @ ('"' | '\'')) => format!("use straight quotes: {quote}"),
            Some(plain) if plain.is_ascii() => format!("replace it with a plain `{plain}`"),
            Some(_) => "type the word again".to_owned(),
        }
    }
}

impl fmt::Display for Lookalike {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (U+{:04X})", self.what, u32::from(self.character))
    }
}
