//! Joins the histories of a run's shards.

use std::path::PathBuf;

use crate::history::{Header, Shard};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} is not a shard; merge takes runs that were made with --shard", .0.display())]
    Whole(PathBuf),
    #[error("{} and {} are both shard {}/{}; leave one out", first.display(), second.display(), shard.index, shard.of)]
    Duplicate { first: PathBuf, second: PathBuf, shard: Shard },
    #[error("{} and {} are not shards of one run: their {what} differs", first.display(), second.display())]
    Mismatch { first: PathBuf, second: PathBuf, what: &'static str },
    #[error("there is nothing to merge")]
    Nothing,
}

/// The header of the whole run.
pub fn merged_header(shards: &[(PathBuf, Header)]) -> Result<Header, Error> {
    let (first, model) = shards.first().ok_or(Error::Nothing)?;
    for (position, (path, header)) in shards.iter().enumerate() {
        let shard = header.shard.ok_or_else(|| Error::Whole(path.clone()))?;
        let differences = [
            ("number of shards", model.shard.map(|shard| shard.of) != Some(shard.of)),
            ("seed", model.seed != header.seed),
            ("--repeat", model.repeat != header.repeat),
            ("mode", model.mode != header.mode),
            ("scenario", (&model.scenario, &model.variants) != (&header.scenario, &header.variants)),
        ];
        if let Some(&(what, _)) = differences.iter().find(|(_, differs)| *differs) {
            return Err(Error::Mismatch { first: first.clone(), second: path.clone(), what });
        }
        if let Some((earlier, _)) = shards[..position].iter().find(|(_, other)| other.shard == header.shard) {
            return Err(Error::Duplicate { first: earlier.clone(), second: path.clone(), shard });
        }
    }
    let flags = model
        .shard
        .iter()
        .flat_map(|Shard { index, of }| [' ', '='].map(|joint| format!(" --shard{joint}{index}/{of}")));
    let command = flags.fold(model.command.clone(), |command, flag| command.replacen(&flag, "", 1));
    Ok(Header { shard: None, command, ..model.clone() })
}
