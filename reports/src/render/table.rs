//! A table for a page. On a narrow screen each row becomes a card, in which each cell has its heading.

use askama::Template;

use crate::card::Grade;
use crate::gate::Verdict;

#[derive(Default, Template)]
#[template(path = "table.html")]
pub(super) struct Table {
    /// One that begins with `>` stands over numbers.
    pub headings: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
    /// The first column holds values, which need their heading on a card too.
    pub is_by_value: bool,
}

#[derive(Clone, Default)]
pub(super) struct Cell {
    pub text: String,
    /// Such as an interval. A terminal has it in brackets, and a page below the text.
    pub aside: Option<String>,
    /// Set to draw the text as a badge.
    pub tone: Option<Tone>,
    /// For a page, below the text: settings as a scenario has them, and a remark.
    pub settings: Vec<String>,
    pub note: String,
}

/// A colour, and a mark that says the same without it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Tone {
    pub class: &'static str,
    pub mark: &'static str,
}

impl From<Verdict> for Tone {
    fn from(verdict: Verdict) -> Self {
        let class = match verdict {
            Verdict::Pass => "pass",
            Verdict::Inconclusive => "inconclusive",
            Verdict::Fail => "fail",
        };
        Self { class, mark: super::mark(verdict) }
    }
}

impl From<Grade> for Tone {
    fn from(grade: Grade) -> Self {
        match grade {
            Grade::Recovers => Verdict::Pass.into(),
            Grade::NotTried => Verdict::Inconclusive.into(),
            Grade::FailsFast => Self { class: "clean", mark: "•" },
            Grade::NotApplicable => Self { class: "absent", mark: "–" },
            Grade::Matches => Self { class: "fail", mark: "★" },
            _ => Verdict::Fail.into(),
        }
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

impl Cell {
    pub fn badge(tone: impl Into<Tone>, text: impl Into<String>) -> Self {
        Self { text: text.into(), tone: Some(tone.into()), ..Self::default() }
    }

    /// For a terminal.
    pub fn plain(&self) -> String {
        let mark = self.tone.map(|tone| format!("{} ", tone.mark)).unwrap_or_default();
        let aside = self.aside.as_ref().map(|aside| format!(" ({aside})")).unwrap_or_default();
        format!("{mark}{}{aside}", self.text)
    }
}

impl Table {
    pub fn new<C: Into<Cell>>(headings: &[&str], rows: impl IntoIterator<Item = Vec<C>>) -> Self {
        Self {
            headings: headings.iter().map(|&heading| heading.to_owned()).collect(),
            rows: rows.into_iter().map(|row| row.into_iter().map(Into::into).collect()).collect(),
            is_by_value: false,
        }
    }

    /// Each column's heading, and its class.
    fn columns(&self) -> impl Iterator<Item = (&str, &'static str)> {
        self.headings
            .iter()
            .map(|heading| heading.strip_prefix('>').map_or((&**heading, "words"), |it| (it, "number")))
    }
}
