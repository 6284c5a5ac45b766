//! The arguments that `sweep` and `hunt` share.

use std::path::PathBuf;

use anyhow::Result;

use super::open::Selection;
use super::values::ModeChoice;
use crate::controller::out::OutDir;
use crate::os::machine;
use crate::studies::params::Request;

#[derive(clap::Args)]
pub struct StudyArgs {
    #[command(flatten)]
    selection: Selection,
    /// Decides which operations meet which faults [default: random]
    #[arg(long, value_name = "N", value_parser = super::values::seed())]
    seed: Option<u64>,
    /// Write the result as JSON and as a page with charts to this folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    mode: ModeChoice,
}

impl StudyArgs {
    pub fn open(&self) -> Result<Request> {
        Ok(Request {
            out: self.out.as_deref().map(OutDir::check).transpose()?,
            scenario: self.selection.open()?,
            seed: self.seed.unwrap_or_else(machine::random_number),
            mode: self.mode.forced(),
        })
    }
}
