//! Reads a history line by line, in constant memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Event, FILE, Header, VERSION};

const LONGEST_LINE: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {source}; give the folder that a run's --out wrote", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{} has format version {found}, and this Flakeline reads up to version {VERSION}; upgrade Flakeline", path.display())]
    Newer { path: PathBuf, found: u64 },
    #[error("{} does not begin with a whole `run` line, so it is no Flakeline history ({why})", path.display())]
    NoHeader { path: PathBuf, why: String },
    #[error("{}:{line} is damaged: {why}; restore the file, or cut it off before that line for a partial report", path.display())]
    Damaged { path: PathBuf, line: u64, why: String },
}

impl<'a> Event<'a> {
    pub fn parse(line: &'a [u8]) -> serde_json::Result<Self> {
        // Nearly every line is an operation, and going through the tag would buffer it first.
        if line.starts_with(br#"{"event":"operation","#) {
            return serde_json::from_slice(line).map(Self::Operation);
        }
        serde_json::from_slice(line)
    }
}

pub struct Reader {
    path: PathBuf,
    input: BufReader<File>,
    line: Vec<u8>,
    number: u64,
    is_cut_off: bool,
}

impl Reader {
    /// `place` is a run's folder, or the history itself.
    pub fn open(place: &Path) -> Result<(Header, Self), Error> {
        let path = if place.is_file() { place.to_owned() } else { place.join(FILE) };
        let file = File::open(&path).map_err(|source| Error::Unreadable { path: path.clone(), source })?;
        let mut reader = Self {
            path,
            input: BufReader::with_capacity(1 << 16, file),
            line: Vec::new(),
            number: 0,
            is_cut_off: false,
        };
        reader.read_line()?;

        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let no_header = |why: String| Error::NoHeader { path: reader.path.clone(), why };
        let found = serde_json::from_slice::<Versioned>(&reader.line)
            .map_err(|error| no_header(error.to_string()))?
            .version;
        if found > VERSION.into() {
            return Err(Error::Newer { path: reader.path, found });
        }
        match Event::parse(&reader.line).map_err(|error| no_header(error.to_string()))? {
            Event::Run(header) => Ok((*header, reader)),
            _ => Err(no_header("it begins with another event".to_owned())),
        }
    }

    fn read_line(&mut self) -> Result<bool, Error> {
        self.line.clear();
        self.number += 1;
        let read = (&mut self.input).take(LONGEST_LINE).read_until(b'\n', &mut self.line);
        match read.map_err(|source| Error::Unreadable { path: self.path.clone(), source })? as u64 {
            LONGEST_LINE => Err(self.damaged("the line is longer than 64 MiB")),
            length => Ok(length > 0),
        }
    }

    /// Hands each event after the header to `visit`, with its line. An error from `visit` marks the line as damaged.
    pub fn for_each(
        &mut self,
        mut visit: impl FnMut(&Event<'_>, &[u8]) -> Result<(), String>,
    ) -> Result<(), Error> {
        while self.read_line()? {
            let visited = match Event::parse(&self.line) {
                Ok(event) => visit(&event, self.line.trim_ascii_end()),
                Err(_) if self.line.trim_ascii().is_empty() => Ok(()),
                Err(_) if !self.line.ends_with(b"\n") => {
                    self.is_cut_off = true;
                    Ok(())
                }
                Err(error) => Err(error.to_string().replace("at line 1 column", "at column")),
            };
            visited.map_err(|why| self.damaged(&why))?;
        }
        Ok(())
    }

    /// Whether the last line stops in the middle, as after a crash or a full disk.
    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }

    fn damaged(&self, why: &str) -> Error {
        Error::Damaged { path: self.path.clone(), line: self.number, why: why.to_owned() }
    }
}
