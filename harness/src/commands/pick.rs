//! The arguments that name a part of a saved run.

use std::path::PathBuf;

use crate::studies::saved::Pick;

#[derive(clap::Args)]
pub struct PickArgs {
    /// The folder that a run's --out wrote
    dir: PathBuf,
    /// Which variant [default: all, or with --op the first in which it failed]
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Which seed, of a run made with --repeat
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl PickArgs {
    pub fn pick(&self) -> Pick<'_> {
        Pick { dir: &self.dir, variant: self.variant.as_deref(), seed: self.seed }
    }
}
