//! The SFTP subsystem, version 3, over a host's files. russh-sftp reads and writes the packets.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use bytes::Bytes;
use flakeline_faults::relay::{Exchange, Link};
use russh_sftp::protocol::{
    Attrs, Data, File, FileAttributes, Handle, Name, Open, OpenFlags, Packet, StatusCode, Version,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::fleet::modules::files::{Content, Entry, Kind, LONGEST_PATH, MOST_BYTES, Upload};
use crate::fleet::modules::posix::Account;
use crate::record::ledger::{Ledger, digest};

/// The limits of OpenSSH's server.
const LONGEST_PACKET: usize = 256 << 10;
const LONGEST_READ: usize = LONGEST_PACKET - 1024;
const MOST_OPEN: usize = 64;
/// So many of the longest names, each sent twice, fit in a packet.
const NAMES_AT_ONCE: usize = 24;
const POSIX_RENAME: &str = "posix-rename@openssh.com";

/// Serves one session until the client's input ends. Each file that it opens is a request, whose response is the
/// content of a download or the end of an upload.
pub(super) async fn serve(
    account: &Account,
    ledger: &Ledger,
    link: &Link,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
) -> Result<()> {
    let mut session = Session::new(account);
    let mut uploads = HashMap::<String, Exchange>::new();
    while let Ok(length) = stream.read_u32().await {
        ensure!(length as usize <= LONGEST_PACKET, "an SFTP packet is too long");
        let mut bytes = vec![0; length as usize];
        stream.read_exact(&mut bytes).await?;
        let request = Packet::try_from(&mut Bytes::from(bytes))?;
        let (mut exchange, writes) = match &request {
            Packet::Open(open) => {
                let link = link.for_request();
                link.read(open.filename.as_bytes());
                let exchange = ledger.request(&link, "sftp", digest(&open.filename), None).await;
                ensure!(exchange.is_some(), "a fault cut the request");
                (exchange, open.pflags.contains(OpenFlags::WRITE))
            }
            Packet::Close(close) => (uploads.remove(&close.handle), false),
            _ => (None, false),
        };
        let reply = session.reply(request);
        if let Packet::Handle(Handle { handle, .. }) = &reply {
            uploads.extend(exchange.take_if(|_| writes).map(|exchange| (handle.clone(), exchange)));
        }
        if let Some(exchange) = exchange {
            exchange.respond();
        }
        stream.write_all(&Bytes::try_from(reply)?).await?;
    }
    Ok(())
}

struct Session<'a> {
    account: &'a Account,
    handles: HashMap<String, Opened>,
    opened: u64,
}

struct Opened {
    path: String,
    /// Set if it is open for writing. The host has the content once it is closed.
    upload: Option<Upload>,
    appends: bool,
    /// Of a folder's names.
    listed: usize,
}

struct Refusal(StatusCode, String);

const NO_SUCH_FILE: StatusCode = StatusCode::NoSuchFile;

impl From<StatusCode> for Refusal {
    fn from(code: StatusCode) -> Self {
        Self(code, code.to_string())
    }
}

fn require(holds: bool, otherwise: &str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal(StatusCode::Failure, otherwise.to_owned())) }
}

fn no_room() -> Refusal {
    let room = MOST_BYTES >> 20;
    Refusal(
        StatusCode::Failure,
        format!("A simulated host keeps {room} MiB of content, and had no room for this"),
    )
}

fn attributes(entry: &Entry) -> FileAttributes {
    let kind = match entry.kind {
        Kind::File(_) => libc::S_IFREG,
        Kind::Folder => libc::S_IFDIR,
        Kind::Link(_) => libc::S_IFLNK,
    };
    let (size, permissions, time) =
        (Some(entry.size()), Some(kind | entry.mode), Some(entry.modified as u32));
    FileAttributes {
        size,
        permissions,
        uid: Some(0),
        gid: Some(0),
        atime: time,
        mtime: time,
        ..Default::default()
    }
}

impl<'a> Session<'a> {
    fn new(account: &'a Account) -> Self {
        Self { account, handles: HashMap::new(), opened: 0 }
    }

    fn reply(&mut self, request: Packet) -> Packet {
        let id = request.get_request_id();
        self.answer(id, request)
            .unwrap_or_else(|Refusal(code, message)| Packet::status(id, code, &message, "en-US"))
    }

    fn answer(&mut self, id: u32, request: Packet) -> Result<Packet, Refusal> {
        let account = self.account;
        let name = |path: String| Ok(Name { id, files: vec![File::dummy(path)] }.into());
        let stat = |entry: Entry| Ok(Attrs { id, attrs: attributes(&entry) }.into());
        match request {
            Packet::Init(_) => {
                return Ok(Version {
                    extensions: HashMap::from([(POSIX_RENAME.to_owned(), "1".to_owned())]),
                    ..Version::new()
                }
                .into());
            }
            Packet::RealPath(request) => return name(account.target(&request.path)),
            Packet::ReadLink(request) => match self.entry(&account.path(&request.path))?.kind {
                Kind::Link(target) => return name(target),
                _ => require(false, "Not a link")?,
            },
            Packet::Stat(request) => return stat(self.entry(&account.target(&request.path))?),
            Packet::Lstat(request) => return stat(self.entry(&account.path(&request.path))?),
            Packet::Fstat(request) => {
                let opened = self.opened(&request.handle)?;
                let (path, size) = (opened.path.clone(), opened.upload.as_ref().map(Upload::size));
                let attrs = attributes(&self.entry(&path)?);
                return Ok(Attrs { id, attrs: FileAttributes { size: size.or(attrs.size), ..attrs } }.into());
            }
            Packet::Open(request) => return self.open(request),
            Packet::OpenDir(request) => {
                let path = account.target(&request.path);
                require(self.entry(&path)?.is_folder(), "Not a directory")?;
                return self.keep(id, Opened { path, upload: None, appends: false, listed: 0 });
            }
            Packet::ReadDir(request) => {
                let (opened, all) = (self.opened(&request.handle)?, account.files());
                let next = all.inside(&opened.path).skip(opened.listed).take(NAMES_AT_ONCE);
                let files: Vec<_> = next.map(|(name, entry)| File::new(name, attributes(entry))).collect();
                opened.listed += files.len();
                return if files.is_empty() {
                    Err(StatusCode::Eof.into())
                } else {
                    Ok(Name { id, files }.into())
                };
            }
            Packet::Read(request) => {
                let opened = self.opened(&request.handle)?;
                let stored = account.files().get(&opened.path);
                let bytes =
                    opened.upload.as_ref().map_or(stored.as_deref(), Upload::bytes).ok_or_else(no_room)?;
                let rest = usize::try_from(request.offset).ok().and_then(|offset| bytes.get(offset..));
                let rest = rest.filter(|rest| !rest.is_empty()).ok_or(StatusCode::Eof)?;
                let length = rest.len().min(request.len as usize).min(LONGEST_READ);
                return Ok(Data { id, data: rest[..length].to_vec() }.into());
            }
            Packet::Write(request) => {
                let Opened { upload, appends, .. } = self.opened(&request.handle)?;
                let upload = upload.as_mut().ok_or(StatusCode::PermissionDenied)?;
                let offset = if *appends { upload.size() } else { request.offset };
                upload.write_at(offset, &request.data).ok_or_else(no_room)?;
            }
            Packet::Close(request) => {
                let opened = self.handles.remove(&request.handle).ok_or(StatusCode::Failure)?;
                opened.save(account);
            }
            Packet::SetStat(request) => self.change(&account.target(&request.path), &request.attrs)?,
            Packet::FSetStat(mut request) => {
                let Opened { path, upload, .. } = self.opened(&request.handle)?;
                if let Some(upload) = upload
                    && let Some(size) = request.attrs.size.take()
                {
                    upload.resize(size).ok_or_else(no_room)?;
                }
                let path = path.clone();
                self.change(&path, &request.attrs)?;
            }
            Packet::MkDir(request) => {
                self.create(&account.path(&request.path), Kind::Folder, &request.attrs)?
            }
            // OpenSSH swapped the two paths by mistake, and other clients follow it.
            Packet::Symlink(request) => {
                self.create(
                    &account.path(&request.targetpath),
                    Kind::Link(request.linkpath),
                    &Default::default(),
                )?;
            }
            Packet::Remove(request) => self.remove(&account.path(&request.filename), false)?,
            Packet::RmDir(request) => self.remove(&account.path(&request.path), true)?,
            Packet::Rename(request) => self.rename(&request.oldpath, &request.newpath, false)?,
            Packet::Extended(request) if request.request == POSIX_RENAME => {
                let (from, to): (String, String) = russh_sftp::de::from_bytes(&mut request.data.into())
                    .map_err(|_| StatusCode::BadMessage)?;
                self.rename(&from, &to, true)?;
            }
            _ => return Err(StatusCode::OpUnsupported.into()),
        }
        Ok(Packet::status(id, StatusCode::Ok, "Success", "en-US"))
    }

    fn entry(&self, path: &str) -> Result<Entry, Refusal> {
        Ok(self.account.files().stat(path).cloned().ok_or(NO_SUCH_FILE)?)
    }

    fn opened(&mut self, handle: &str) -> Result<&mut Opened, Refusal> {
        Ok(self.handles.get_mut(handle).ok_or(StatusCode::Failure)?)
    }

    fn keep(&mut self, id: u32, opened: Opened) -> Result<Packet, Refusal> {
        require(self.handles.len() < MOST_OPEN, "Too many open files")?;
        self.opened += 1;
        self.handles.insert(self.opened.to_string(), opened);
        Ok(Handle { id, handle: self.opened.to_string() }.into())
    }

    fn open(&mut self, Open { id, filename, pflags, attrs }: Open) -> Result<Packet, Refusal> {
        let path = self.account.target(&filename);
        if pflags.contains(OpenFlags::CREATE)
            && (pflags.contains(OpenFlags::EXCLUDE) || self.entry(&path).is_err())
        {
            self.create(&path, Kind::File(Content::of(b"")), &attrs)?;
        }
        let entry = self.entry(&path)?;
        require(entry.content().is_some(), "Not a regular file")?;
        let upload = pflags.contains(OpenFlags::WRITE).then(|| match pflags.contains(OpenFlags::TRUNCATE) {
            true => Upload::default(),
            false => self.rewrite(&path),
        });
        self.keep(id, Opened { path, upload, appends: pflags.contains(OpenFlags::APPEND), listed: 0 })
    }

    /// Starts from the bytes that the host has of a file.
    fn rewrite(&self, path: &str) -> Upload {
        let mut upload = Upload::default();
        upload.push(&self.account.files().get(path).unwrap_or_default());
        upload
    }

    fn create(&self, path: &str, kind: Kind, attrs: &FileAttributes) -> Result<(), Refusal> {
        require(self.entry(path).is_err(), "File exists")?;
        let mut entry = Entry::new(kind);
        require(path.len() <= LONGEST_PATH && entry.size() <= LONGEST_PATH as u64, "File name too long")?;
        // The usual umask.
        entry.mode = attrs.permissions.map_or(entry.mode, |mode| mode & 0o7755);
        self.account.files().insert(path, entry);
        Ok(())
    }

    fn change(&self, path: &str, attrs: &FileAttributes) -> Result<(), Refusal> {
        let mut entry = self.entry(path)?;
        if let Some(size) = attrs.size.filter(|size| entry.content().is_some_and(|old| old.size != *size)) {
            let mut upload = self.rewrite(path);
            upload.resize(size).ok_or_else(no_room)?;
            entry.kind = Kind::File(upload.finish());
        }
        entry.mode = attrs.permissions.map_or(entry.mode, |mode| mode & 0o7777);
        entry.modified = attrs.mtime.map_or(entry.modified, u64::from);
        self.account.files().insert(path, entry);
        Ok(())
    }

    fn remove(&self, path: &str, is_folder: bool) -> Result<(), Refusal> {
        require(
            self.entry(path)?.is_folder() == is_folder,
            if is_folder { "Not a directory" } else { "Is a directory" },
        )?;
        let mut files = self.account.files();
        require(files.below(path).next().is_none(), "Directory not empty")?;
        files.remove(path);
        Ok(())
    }

    fn rename(&self, from: &str, to: &str, replaces: bool) -> Result<(), Refusal> {
        let (from, to) = (self.account.path(from), self.account.path(to));
        let entry = self.entry(&from)?;
        require(self.entry(&to).map_or(true, |old| replaces && !old.is_folder()), "File exists")?;
        require(!to.starts_with(&format!("{from}/")) && to.len() <= LONGEST_PATH, "Invalid argument")?;
        let mut files = self.account.files();
        let below: Vec<_> =
            files.below(&from).map(|(name, entry)| (format!("{to}/{name}"), entry.clone())).collect();
        files.remove(&from);
        for (path, entry) in [(to, entry)].into_iter().chain(below) {
            files.insert(&path, entry);
        }
        Ok(())
    }
}

impl Opened {
    fn save(self, account: &Account) {
        if let Some(upload) = self.upload {
            account.files().put(&self.path, upload.finish());
        }
    }
}

/// As on a real host, an upload that is cut leaves the part that arrived.
impl Drop for Session<'_> {
    fn drop(&mut self) {
        for (_, opened) in self.handles.drain() {
            opened.save(self.account);
        }
    }
}

#[cfg(test)]
mod tests {
    use russh_sftp::protocol::{Read, Write};

    use super::*;

    #[test]
    fn writes_land_in_any_order_and_no_offset_takes_the_hosts_memory() {
        let account = Account { machine: Default::default(), host: "one".into(), user: "me".into() };
        let mut session = Session::new(&account);
        let pflags = OpenFlags::WRITE | OpenFlags::CREATE;
        let open = Open { id: 1, filename: "x".into(), pflags, attrs: Default::default() };
        let Packet::Handle(Handle { handle, .. }) = session.reply(open.into()) else { panic!() };
        let mut status = |request: Packet| match session.reply(request) {
            Packet::Status(status) => status.status_code,
            other => panic!("{other:?}"),
        };
        for (offset, code) in [(3, StatusCode::Ok), (0, StatusCode::Ok), (u64::MAX, StatusCode::Failure)] {
            assert_eq!(
                status(Write { id: 2, handle: handle.clone(), offset, data: b"ab".into() }.into()),
                code
            );
        }
        assert_eq!(status(Read { id: 3, handle, offset: u64::MAX, len: u32::MAX }.into()), StatusCode::Eof);
        drop(session);
        assert_eq!(account.files().stat("/home/me/x").unwrap().content(), Some(&Content::of(b"ab\0ab")));
    }
}
