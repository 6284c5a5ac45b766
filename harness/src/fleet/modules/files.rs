//! The files of one simulated host, in memory. Nothing here touches this machine's disk.
//!
//! A path is a key with `/` between its parts; each platform brings its own spellings to that form. A host that is
//! full forgets what is oldest, so that what faults leave behind never fails a later operation.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};

/// The content that one host keeps, in bytes. Beyond it, a file has only its size and checksum.
pub const MOST_BYTES: usize = 16 << 20;
const MOST_ENTRIES: usize = 4096;
/// Linux's `PATH_MAX`.
pub const LONGEST_PATH: usize = 4096;

#[derive(Default)]
pub struct Files {
    /// Each with the count of writes at which it was last written.
    entries: BTreeMap<String, (u64, Entry)>,
    writes: u64,
    kept: usize,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub kind: Kind,
    /// The permission bits.
    pub mode: u32,
    /// In seconds since 1970.
    pub modified: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    File(Content),
    Folder,
    /// A symbolic link, with its target.
    Link(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Content {
    pub size: u64,
    /// SHA-1 in hexadecimal, which is Ansible's checksum.
    pub checksum: String,
    /// Unset if the host had no room for them.
    pub bytes: Option<Bytes>,
}

/// Content that arrives in pieces, of any length.
#[derive(Clone)]
pub struct Upload {
    size: u64,
    /// Of the bytes that are not kept.
    hash: Context,
    bytes: Option<Vec<u8>>,
}

impl Default for Upload {
    fn default() -> Self {
        Self { size: 0, hash: Context::new(&SHA1_FOR_LEGACY_USE_ONLY), bytes: Some(Vec::new()) }
    }
}

impl Upload {
    pub fn push(&mut self, piece: &[u8]) {
        self.size += piece.len() as u64;
        if let Some(bytes) = self.bytes.take_if(|_| self.size > MOST_BYTES as u64) {
            self.hash.update(&bytes);
        }
        match &mut self.bytes {
            Some(bytes) => bytes.extend_from_slice(piece),
            None => self.hash.update(piece),
        }
    }

    /// Fails for content that is too long to keep, unless the piece comes at its end.
    pub fn write_at(&mut self, offset: u64, piece: &[u8]) -> Option<()> {
        let end = offset.checked_add(piece.len() as u64)?;
        if end < self.size {
            self.bytes.as_mut()?[offset as usize..end as usize].copy_from_slice(piece);
        } else {
            self.resize(offset)?;
            self.push(piece);
        }
        Some(())
    }

    /// Fails for content that is too long to keep, unless it has that size already.
    pub fn resize(&mut self, size: u64) -> Option<()> {
        if size != self.size {
            self.bytes.as_mut().filter(|_| size <= MOST_BYTES as u64)?.resize(size as usize, 0);
            self.size = size;
        }
        Some(())
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        self.bytes.as_deref()
    }

    pub fn finish(mut self) -> Content {
        self.hash.update(self.bytes.as_deref().unwrap_or_default());
        let checksum = self.hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        Content { size: self.size, checksum, bytes: self.bytes.map(|bytes| bytes.into_boxed_slice().into()) }
    }
}

impl Content {
    pub fn of(bytes: &[u8]) -> Self {
        let mut upload = Upload::default();
        upload.push(bytes);
        upload.finish()
    }
}

impl Entry {
    pub fn new(kind: Kind) -> Self {
        let mode = match kind {
            Kind::File(_) => 0o644,
            Kind::Folder => 0o755,
            Kind::Link(_) => 0o777,
        };
        let modified = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        Self { kind, mode, modified }
    }

    pub fn content(&self) -> Option<&Content> {
        match &self.kind {
            Kind::File(content) => Some(content),
            Kind::Folder | Kind::Link(_) => None,
        }
    }

    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    pub fn size(&self) -> u64 {
        match &self.kind {
            Kind::File(content) => content.size,
            Kind::Folder => 4096,
            Kind::Link(target) => target.len() as u64,
        }
    }

    fn kept(&self) -> usize {
        self.content().and_then(|content| content.bytes.as_ref()).map_or(0, Bytes::len)
    }
}

impl Files {
    /// Writes a file, which keeps its mode if it was there.
    pub fn put(&mut self, path: &str, content: Content) {
        let mut entry = Entry::new(Kind::File(content));
        entry.mode = self.stat(path).filter(|old| old.content().is_some()).map_or(entry.mode, |old| old.mode);
        self.insert(path, entry);
    }

    pub fn make_folder(&mut self, path: &str) {
        if !self.stat(path).is_some_and(Entry::is_folder) {
            self.insert(path, Entry::new(Kind::Folder));
        }
    }

    /// Makes the folders above it too, since the real host may have had them. A path beyond [`LONGEST_PATH`] is
    /// not kept.
    pub fn insert(&mut self, path: &str, entry: Entry) {
        if path.len() > LONGEST_PATH {
            return;
        }
        self.writes += 1;
        for (end, _) in path.match_indices('/').filter(|(end, _)| *end > 0) {
            let above = self.entries.entry(path[..end].to_owned());
            above.or_insert_with(|| (0, Entry::new(Kind::Folder))).0 = self.writes;
        }
        self.kept += entry.kept();
        let old = self.entries.insert(path.to_owned(), (self.writes, entry));
        self.kept -= old.map_or(0, |(_, old)| old.kept());
        self.make_room();
    }

    /// A file's bytes, if the host has them.
    pub fn get(&self, path: &str) -> Option<Bytes> {
        self.stat(path)?.content()?.bytes.clone()
    }

    pub fn stat(&self, path: &str) -> Option<&Entry> {
        self.entries.get(path).map(|(_, entry)| entry)
    }

    /// Everything below a folder, at any depth, each with its path from there.
    pub fn below(&self, path: &str) -> impl Iterator<Item = (&str, &Entry)> {
        let prefix = format!("{}/", path.trim_end_matches('/'));
        self.entries
            .range(prefix.clone()..)
            .map_while(move |(path, (_, entry))| Some((path.strip_prefix(&prefix)?, entry)))
            .filter(|(name, _)| !name.is_empty())
    }

    /// What a folder itself holds.
    pub fn inside(&self, path: &str) -> impl Iterator<Item = (&str, &Entry)> {
        self.below(path).filter(|(name, _)| !name.contains('/'))
    }

    /// Removes a path with all that is below it. False if it was not there.
    pub fn remove(&mut self, path: &str) -> bool {
        let folder = path.trim_end_matches('/');
        let below: Vec<_> = self.below(path).map(|(name, _)| format!("{folder}/{name}")).collect();
        for path in below {
            self.forget(&path);
        }
        self.forget(path)
    }

    fn forget(&mut self, path: &str) -> bool {
        self.entries.remove(path).map(|(_, entry)| self.kept -= entry.kept()).is_some()
    }

    fn make_room(&mut self) {
        while self.entries.len() > MOST_ENTRIES {
            // A folder is as new as anything in it and comes before it, so the last of the oldest holds nothing.
            let oldest = self.entries.iter().rev().min_by_key(|(_, (written, _))| *written);
            let Some(path) = oldest.map(|(path, _)| path.clone()) else { break };
            self.forget(&path);
        }
        while self.kept > MOST_BYTES {
            let holders = self.entries.values_mut().filter(|(_, entry)| entry.kept() > 0);
            let Some((_, oldest)) = holders.min_by_key(|(written, _)| *written) else { break };
            self.kept -= oldest.kept();
            if let Kind::File(content) = &mut oldest.kind {
                content.bytes = None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_goes_with_what_is_in_it_and_nothing_else() {
        let mut files = Files::default();
        for path in ["/a/b/c", "/a/b.txt", "/a/bb"] {
            files.put(path, Content::of(b"abc"));
        }
        assert!(files.stat("/a/b").unwrap().is_folder());
        assert!(files.remove("/a/b") && !files.remove("/a/b"));
        assert_eq!(files.below("/").map(|(name, _)| name).collect::<Vec<_>>(), ["a", "a/b.txt", "a/bb"]);
        assert_eq!(files.kept, 6);
        let content = files.stat("/a/bb").unwrap().content().unwrap();
        assert_eq!(content.checksum, "a9993e364706816aba3e25717850c26c9cd0d89d");
    }

    #[test]
    fn a_full_host_forgets_the_oldest_bytes_but_not_their_size() {
        let (mut files, half) = (Files::default(), Content::of(&vec![7; MOST_BYTES / 2 + 1]));
        files.put("/old", half.clone());
        files.put("/new", half.clone());
        assert_eq!(files.stat("/old").unwrap().content(), Some(&Content { bytes: None, ..half.clone() }));
        assert_eq!(files.get("/new"), half.bytes);
        let mut pieces = Upload::default();
        pieces.push(b"\x07");
        pieces.write_at(0, &vec![7; MOST_BYTES + 1]).unwrap();
        pieces.push(b"\x07");
        assert_eq!(pieces.finish(), Content { bytes: None, ..Content::of(&vec![7; MOST_BYTES + 2]) });
    }

    #[test]
    fn a_full_host_forgets_the_oldest_paths_but_not_their_folder() {
        let mut files = Files::default();
        for number in 0..MOST_ENTRIES + 1 {
            files.put(&format!("/tmp/{number}"), Content::of(b""));
        }
        assert_eq!(files.entries.len(), MOST_ENTRIES);
        assert_eq!(["/tmp", "/tmp/1", "/tmp/2"].map(|path| files.stat(path).is_some()), [true, false, true]);
    }
}
