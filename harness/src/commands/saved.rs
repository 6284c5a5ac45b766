//! What the commands that work on saved runs share.

use anyhow::Result;
use flakeline_reports::history::{Header, VariantHeader};
use flakeline_scenarios::diagnostic::Origin;
use flakeline_scenarios::document::{Document, Overrides};
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::source::Source;

use crate::exit::Located;

pub fn choose_variant(header: &Header, name: &str) -> Result<usize> {
    let names = || header.variants.iter().map(|variant| &variant.name);
    let unknown = || Origin::Nowhere.problem(format!("the run has no variant `{name}`")).suggest(name, names());
    names().position(|other| other == name).ok_or_else(unknown).within(&Source::default())
}

pub fn plan_of(variant: &VariantHeader) -> Result<Plan> {
    let source = Source { name: "the scenario in the saved run".to_owned(), ..Source::default() };
    Ok(Document::from_json(&variant.scenario).resolve(&Overrides::default()).within(&source)?.variants.remove(0).plan)
}
