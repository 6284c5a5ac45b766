//! `flakeline init`.

use std::path::PathBuf;

use anyhow::Result;
use flakeline_scenarios::catalogue;
use flakeline_scenarios::diagnostic::Origin;
use flakeline_scenarios::source::Source;

use crate::controller::out::create_new;
use crate::exit::{Exit, Located, say};
use crate::os::shell::quoted;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  flakeline init\n  flakeline init --from quickstart mine.toml")]
pub struct Args {
    /// The file to write, which must not exist [default: scenario.toml, or NAME.toml]
    file: Option<PathBuf>,
    /// Copy this scenario from the catalogue
    #[arg(long, value_name = "NAME")]
    from: Option<String>,
}

pub fn main(args: &Args) -> Result<Exit> {
    let text = match &args.from {
        None => catalogue::STARTER.to_owned(),
        Some(name) => {
            let unknown = Origin::Nowhere.problem(format!("the catalogue has no `{name}`"));
            let found = catalogue::find(name)
                .ok_or_else(|| unknown.suggest(name, catalogue::ENTRIES.iter().map(|(name, _)| name)));
            found.within(&Source::default())?.text
        }
    };
    let path = args
        .file
        .clone()
        .unwrap_or_else(|| format!("{}.toml", args.from.as_deref().unwrap_or("scenario")).into());
    create_new(&path, &text)?;
    say(format_args!("Wrote {0}. Run it with:\n  flakeline run {0}\n", quoted(&path.to_string_lossy())));
    Ok(Exit::Pass)
}
