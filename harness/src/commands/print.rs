//! What several commands print and save at their end.

use anyhow::Result;
use flakeline_reports::render;
use flakeline_reports::text::printable;
use serde::Serialize;

use crate::controller::out::OutDir;
use crate::exit::say;

pub fn saved_to(out: &OutDir) {
    say(format_args!("Saved:   {}\n", printable(&out.0.to_string_lossy())));
}

/// Writes a study's result as NAME.json and NAME.html, if there is a folder for them.
pub fn save(out: Option<&OutDir>, name: &str, result: &impl Serialize, html: &str) -> Result<()> {
    let Some(out) = out else { return Ok(()) };
    out.write(&format!("{name}.json"), &render::json(result))?;
    out.write(&format!("{name}.html"), html)?;
    saved_to(out);
    Ok(())
}
