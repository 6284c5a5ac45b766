//! `flakeline list`.

use anyhow::Result;
use flakeline_reports::render::terminal::Page;
use flakeline_scenarios::catalogue;
use flakeline_scenarios::document::{Document, Overrides};

use crate::exit::{Exit, Located, say};

pub fn main() -> Result<Exit> {
    let mut rows = Vec::new();
    for source in catalogue::ENTRIES.iter().filter_map(|(name, _)| catalogue::find(name)) {
        let scenario = Document::parse(&source)
            .and_then(|document| document.resolve(&Overrides::default()))
            .within(&source)?;
        rows.push(vec![source.name, scenario.about.lines().next().unwrap_or_default().to_owned()]);
    }
    let mut page = Page::default();
    page.table(&["scenario", "shows"], rows);
    page.line(
        "Run one with `flakeline run NAME`. Copy one out to read or edit with `flakeline init --from NAME`.",
    );
    say(page.0);
    Ok(Exit::Pass)
}
