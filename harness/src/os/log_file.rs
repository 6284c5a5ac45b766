//! The file that keeps the output of a real server or an agent.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A file that has grown past this becomes `NAME.1`, in place of the one before, so the latest output is always kept.
const LARGEST: u64 = 32 << 20;

pub struct LogFile {
    pub path: PathBuf,
    file: File,
    size: u64,
}

/// `name` as one part of a path, whatever it holds. Different names stay different.
pub fn file_name(name: &str) -> String {
    let escape = |(at, c): (usize, char)| match c {
        '/' | '%' | '*' | ':' => format!("%{:02X}", c as u32),
        '.' if at == 0 => "%2E".to_owned(),
        _ => c.to_string(),
    };
    let name: String = name.char_indices().map(escape).collect();
    // A file's name has at most 255 bytes.
    name[..name.floor_char_boundary(230)].to_owned()
}

impl LogFile {
    /// For the server behind `host` and `port`.
    pub fn create(folder: &Path, host: &str, port: u16) -> Result<Self> {
        Self::open(folder, &format!("{}-{port}.log", file_name(host)))
    }

    pub fn for_agent(folder: &Path, agent: &str) -> Result<Self> {
        Self::open(folder, &format!("{}.log", file_name(agent)))
    }

    fn open(folder: &Path, name: &str) -> Result<Self> {
        let path = folder.join(name);
        let file =
            fs::create_dir_all(folder).and_then(|()| File::options().create(true).append(true).open(&path));
        let file = file.with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self { path, file, size: 0 })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.size > LARGEST {
            fs::rename(&self.path, self.path.with_extension("log.1"))?;
            (self.file, self.size) = (File::create(&self.path)?, 0);
        }
        self.size += bytes.len() as u64;
        self.file.write_all(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_file_makes_way_and_a_name_stays_in_its_folder() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = LogFile::create(folder.path(), "../*.test", 80).unwrap();
        log.write(b"early").unwrap();
        log.size += LARGEST;
        log.write(b"late").unwrap();
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!(["%2E.%2F%2A.test-80.log.1", "%2E.%2F%2A.test-80.log"].map(read), ["early", "late"]);
    }
}
