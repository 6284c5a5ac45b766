//! Finds the files that a runner has written, among those that earlier runs have left.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use glob::Pattern;

use super::read::{self, Group};

pub(super) struct Files {
    patterns: Vec<String>,
    /// When each file that was there at the start had been written.
    before: BTreeMap<PathBuf, SystemTime>,
}

impl Files {
    pub fn watch(patterns: Vec<String>) -> Result<Self> {
        Ok(Self { before: find(&patterns)?, patterns })
    }

    /// The tests in the files that have been written since. If the runner `was_killed`, it may have left half a file.
    pub fn read(&self, was_killed: bool) -> Result<Vec<Group>> {
        let mut groups = Vec::new();
        for (path, written_at) in find(&self.patterns)? {
            if self.before.get(&path) == Some(&written_at) {
                continue;
            }
            let read = || read::read(&String::from_utf8_lossy(&fs::read(&path)?), written_at);
            match read() {
                Err(_) if was_killed => {}
                read => groups.extend(read.with_context(|| {
                    format!("cannot read `{}`, which `junit` names, as JUnit XML in UTF-8", path.display())
                })?),
            }
        }
        Ok(groups)
    }
}

/// A folder stands for the XML files in it, at any depth.
fn find(patterns: &[String]) -> Result<BTreeMap<PathBuf, SystemTime>> {
    let matches = |pattern: &str| {
        let paths =
            glob::glob(pattern).with_context(|| format!("`junit` has the bad pattern `{pattern}`"))?;
        anyhow::Ok(paths.flatten().collect::<Vec<_>>())
    };
    let mut found = BTreeMap::new();
    for pattern in patterns {
        for path in if Path::new(pattern).exists() { vec![pattern.into()] } else { matches(pattern)? } {
            let inside = format!("{}/**/*.xml", Pattern::escape(&path.to_string_lossy()));
            for file in if path.is_dir() { matches(&inside)? } else { vec![path] } {
                // By its real path, so that a file which two patterns name counts once.
                let Ok(file) = file.canonicalize() else { continue };
                let written_at = file
                    .metadata()
                    .ok()
                    .filter(|about| about.is_file())
                    .and_then(|about| about.modified().ok());
                found.extend(written_at.map(|written_at| (file, written_at)));
            }
        }
    }
    Ok(found)
}
