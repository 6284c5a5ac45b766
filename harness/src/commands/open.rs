//! Finds the scenario that a command names, and applies the command line to it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use flakeline_scenarios::catalogue;
use flakeline_scenarios::diagnostic::{Origin, nearest};
use flakeline_scenarios::document::{Document, Overrides};
use flakeline_scenarios::source::Source;

use super::values::assignment;
use crate::clients::listing::AnsibleInventory;
use crate::exit::{Located, bad_input};

#[derive(clap::Args, Clone)]
pub struct Selection {
    /// A scenario file, or a name from `flakeline list`
    pub scenario: PathBuf,
    /// Give one of the scenario's params a value
    #[arg(long, value_name = "PARAM=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// Keep only this variant; may be repeated
    #[arg(long, value_name = "NAME")]
    pub variant: Vec<String>,
    /// The number of operations for each variant and seed
    #[arg(long, value_name = "N")]
    pub operations: Option<u64>,
}

impl Selection {
    pub fn open(&self) -> Result<(Source, Document, Overrides)> {
        let source = find(&self.scenario)?;
        let document = Document::parse(&source).within(&source)?;
        let params = self.set.iter().map(|(name, value)| {
            (name.clone(), value.clone(), Origin::flag(format!("--set {name}={value}")))
        });
        let overrides = Overrides {
            params: params.collect(),
            operations: self.operations,
            variants: self.variant.clone(),
            lister: Some(AnsibleInventory::beside(&source)),
        };
        Ok((source, document, overrides))
    }
}

/// A file wins over the catalogue. A folder does not: `--out quickstart` must not hide the scenario.
fn find(path: &Path) -> Result<Source> {
    let name = path.to_string_lossy();
    let error = match Source::read(path) {
        Ok(source) => return Ok(source),
        Err(error) => error,
    };
    if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) {
        return Err(bad_input(format!("cannot read {name}: {error}")));
    }
    catalogue::find(&name).ok_or_else(|| {
        let names: Vec<&str> = catalogue::ENTRIES.iter().map(|(name, _)| *name).collect();
        let with_extension = format!("{name}.toml");
        let help = match nearest(&name, &names) {
            _ if Path::new(&with_extension).is_file() => format!("did you mean `{with_extension}`?"),
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "`flakeline list` shows the catalogue, and `flakeline init` writes a file".to_owned(),
        };
        bad_input(format!("`{name}` is neither a scenario file nor in the catalogue; {help}"))
    })
}
