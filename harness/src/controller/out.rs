//! The files that commands write. None overwrites anything of the user's.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flakeline_reports::history::{self, Event, Header};
use flakeline_reports::render;
use flakeline_reports::report::Report;
use flakeline_reports::tally::Tally;

use crate::exit::bad_input;

/// The folder for the output of real servers.
pub(super) const SERVERS: &str = "servers";

pub struct OutDir(pub PathBuf);

impl OutDir {
    /// Creates nothing yet, so that a run which is refused later leaves nothing behind.
    pub fn check(path: &Path) -> Result<Self> {
        match fs::read_dir(path).map(|mut entries| entries.next().is_none()) {
            Ok(false) => Err(bad_input(format!(
                "--out {} is not empty; name a new or empty folder, so that nothing is overwritten",
                path.display()
            ))),
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(bad_input(format!("--out {} cannot be used as a folder: {error}", path.display())))
            }
            _ => Ok(Self(path.to_owned())),
        }
    }

    pub fn create(&self) -> Result<()> {
        fs::create_dir_all(&self.0)
            .map_err(|error| bad_input(format!("cannot create --out {}: {error}", self.0.display())))
    }

    pub fn begin(&self, header: &Header) -> Result<History> {
        self.create()?;
        let path = self.0.join(history::FILE);
        let mut history = History { file: create(&path)?, path, unwritten: Vec::new() };
        Event::Run(Box::new(header.clone())).write_to(&mut history.unwritten);
        history.flush()?;
        Ok(history)
    }

    /// Removes what a run has written before its reports, so that it can start again.
    pub(super) fn take_back(&self) -> Result<()> {
        let servers = self.0.join(SERVERS);
        let removed = fs::remove_file(self.0.join(history::FILE))
            .and_then(|()| if servers.exists() { fs::remove_dir_all(servers) } else { Ok(()) });
        removed.with_context(|| format!("cannot empty {}", self.0.display()))
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.0.join(name);
        // A full disk then leaves the earlier report whole.
        let partial = self.0.join(format!(".{name}.partial"));
        let written = fs::write(&partial, text).and_then(|()| fs::rename(&partial, &path));
        written
            .inspect_err(|_| drop(fs::remove_file(&partial)))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn write_reports(&self, report: &Report, tally: &Tally) -> Result<()> {
        self.write("report.json", &render::json(report))?;
        self.write("report.html", &render::html::render(report, tally))?;
        self.write("junit.xml", &render::junit::render(report))?;
        self.write("summary.md", &render::markdown::render(report))
    }
}

pub struct History {
    file: File,
    path: PathBuf,
    unwritten: Vec<u8>,
}

impl History {
    pub fn append(&mut self, line: &[u8]) {
        self.unwritten.extend_from_slice(line);
    }

    pub fn flush(&mut self) -> Result<()> {
        let written = self.file.write_all(&self.unwritten);
        self.unwritten.clear();
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Reads a saved run to its end.
pub fn read(dir: &Path) -> Result<Tally> {
    Tally::read(dir).map_err(bad_input)
}

pub fn create(path: &Path) -> Result<File> {
    File::create_new(path).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => bad_input(format!(
            "{} exists already; name another file, so that nothing is overwritten",
            path.display()
        )),
        _ => bad_input(format!("cannot create {}: {error}", path.display())),
    })
}

/// Refuses a file that could not be created later, without creating it.
pub fn check_new(path: &Path) -> Result<()> {
    create(path)?;
    Ok(fs::remove_file(path)?)
}

pub fn create_new(path: &Path, text: &str) -> Result<()> {
    create(path)?.write_all(text.as_bytes()).with_context(|| format!("cannot write {}", path.display()))
}
