//! `flakeline schema`.

use anyhow::Result;

use crate::exit::{Exit, say};

pub const AFTER: &str = "\
Editors that use Taplo or Tombi find it through a first line `#:schema ./scenario.schema.json` in the scenario.

Example:
  flakeline schema > scenario.schema.json";

pub fn main() -> Result<Exit> {
    say(format_args!("{:#}\n", flakeline_scenarios::schema::schema()));
    Ok(Exit::Pass)
}
