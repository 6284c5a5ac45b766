//! Sweeps, hunts, report cards and comparisons, for a terminal and as a page.

mod card;
mod comparison;
mod hunt;
mod plot;
mod sweep;

use askama::Template;

pub use self::card::card;
pub use self::comparison::comparison;
pub use self::hunt::hunt;
pub use self::sweep::sweep;
use super::chart::{Chart, Shape};
use super::html::{finish, prose};
use super::table::{Cell, Table, Tone};
use super::terminal::{BOLD, Page};
use crate::text::one_line;

/// What both formats show.
#[derive(Template)]
#[template(path = "study.html")]
struct Study {
    title: String,
    /// Such as "seed 7, incomplete".
    setting: String,
    /// For the page, the result in a few words.
    badge: Option<(Tone, String)>,
    parts: Vec<Part>,
}

#[derive(Default)]
struct Part {
    heading: String,
    badge: Option<(Tone, String)>,
    /// The client's own words.
    said: Option<String>,
    sentences: Vec<String>,
    table: Table,
    charts: Vec<Chart>,
    /// How to read the charts.
    caption: &'static str,
    /// A plot in characters, for the terminal.
    strip: Vec<String>,
}

impl Part {
    fn has_figures(&self) -> bool {
        !(self.table.rows.is_empty() && self.charts.is_empty())
    }
}

fn incomplete(is_complete: bool) -> &'static str {
    if is_complete { "" } else { ", incomplete" }
}

/// For the terminal, and as HTML.
fn both(study: &Study) -> (String, String) {
    let mut page = Page::default();
    page.line(format_args!(
        "{BOLD}{}{BOLD:#}",
        one_line(&format!("{} ({})", study.title, study.setting), 200)
    ));
    for part in &study.parts {
        page.blank();
        if !part.heading.is_empty() {
            let badge = part.badge.as_ref().map(|(_, words)| format!(": {words}")).unwrap_or_default();
            page.line(format_args!("{BOLD}{}{badge}{BOLD:#}", one_line(&part.heading, 200)));
        }
        let rows = part.table.rows.iter().map(|row| row.iter().map(Cell::plain).collect());
        page.table(&part.table.headings.iter().map(String::as_str).collect::<Vec<_>>(), rows);
        part.strip.iter().for_each(|line| page.line(format_args!("  {line}")));
        if !part.strip.is_empty() {
            page.blank();
        }
        part.said.iter().for_each(|said| page.wrapped("  ", &format!("It said: {said}")));
        part.sentences.iter().for_each(|sentence| page.wrapped("  ", sentence));
    }
    (page.0, finish(study))
}
