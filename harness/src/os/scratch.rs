//! A cell's private folder, which is removed when the cell ends.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

#[derive(Clone)]
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    /// Where to put the file that clients open in place of `target` in intercept mode.
    pub fn cover(&self, target: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.path("covers").join(target.as_ref().strip_prefix("/")?);
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// Writes a file that only this user can read. One that begins with `#!` can be run.
    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.path(name);
        let mode = fs::Permissions::from_mode(if text.starts_with("#!") { 0o700 } else { 0o600 });
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, text));
        written
            .and_then(|()| fs::set_permissions(&path, mode))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}
