//! The far end of scp's own protocol, which `scp -O` and Terraform speak. It has no specification but OpenSSH's
//! `scp.c`: each record is a line, and is answered with a NUL, or with 1 or 2 and a message.

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::fleet::modules::files::{Entry, Kind, LONGEST_PATH, Upload};
use crate::fleet::modules::posix::{Account, file_name};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Scp {
    pub is_upload: bool,
    is_recursive: bool,
    /// The target of an upload is a folder, whether or not the host knows it.
    into_folder: bool,
    sends_times: bool,
    paths: Vec<String>,
}

impl Scp {
    /// From the words of `scp -t PATH` or `scp -f PATH...`.
    pub fn read(words: &[String]) -> Option<Self> {
        let (_, rest) = words.split_first().filter(|(program, _)| file_name(program) == "scp")?;
        let (flags, paths) = rest.split_at(rest.iter().position(|word| !word.starts_with('-'))?);
        let has = |flag| flags.iter().any(|word| word.contains(flag));
        let is_remote_end =
            has('t') != has('f') && flags.concat().chars().all(|flag| "-tfrdpvq".contains(flag));
        is_remote_end.then(|| Self {
            is_upload: has('t'),
            is_recursive: has('r'),
            into_folder: has('d'),
            sends_times: has('p'),
            paths: paths.to_vec(),
        })
    }

    /// The client is told of any error.
    pub async fn serve(
        &self,
        account: &Account,
        mut stream: impl AsyncBufRead + AsyncWrite + Unpin,
    ) -> Result<()> {
        let served = match self.is_upload {
            true => self.receive(account, &mut stream).await,
            false => self.send(account, &mut stream).await,
        };
        if let Err(error) = &served {
            stream.write_all(format!("\x02scp: {error}\n").as_bytes()).await?;
        }
        served
    }

    async fn receive(
        &self,
        account: &Account,
        stream: &mut (impl AsyncBufRead + AsyncWrite + Unpin),
    ) -> Result<()> {
        let target = account.target(&self.paths[0]);
        let is_folder = self.into_folder
            || self.paths[0].ends_with('/')
            || account.files().stat(&target).is_some_and(Entry::is_folder);
        let mut folders = Vec::<String>::new();
        loop {
            stream.write_all(&[0]).await?;
            let mut record = Vec::new();
            if (&mut *stream).take(LONGEST_PATH as u64).read_until(b'\n', &mut record).await? == 0 {
                return Ok(());
            }
            let record =
                String::from_utf8_lossy(record.strip_suffix(b"\n").context("protocol error: no line")?);
            let (kind, fields) = record.split_at_checked(1).context("protocol error: unknown record")?;
            match kind {
                "T" => {}
                "E" => drop(folders.pop()),
                "C" | "D" => {
                    let (mode, size, name) = header(fields).context("protocol error: bad header")?;
                    let path = match folders.last().or(is_folder.then_some(&target)) {
                        Some(folder) => account.path(&format!("{folder}/{name}")),
                        None => target.clone(),
                    };
                    ensure!(path.len() <= LONGEST_PATH && folders.len() < LONGEST_PATH, "File name too long");
                    if kind == "D" {
                        account.files().make_folder(&path);
                        folders.push(path);
                        continue;
                    }
                    stream.write_all(&[0]).await?;
                    let mut upload = Upload::default();
                    while upload.size() < size {
                        let piece = stream.fill_buf().await?;
                        ensure!(!piece.is_empty(), "lost connection");
                        let length = (piece.len() as u64).min(size - upload.size()) as usize;
                        upload.push(&piece[..length]);
                        stream.consume(length);
                    }
                    acknowledged(stream).await?;
                    account.files().insert(&path, Entry { mode, ..Entry::new(Kind::File(upload.finish())) });
                }
                _ => bail!("protocol error: unknown record"),
            }
        }
    }

    async fn send(
        &self,
        account: &Account,
        stream: &mut (impl AsyncBufRead + AsyncWrite + Unpin),
    ) -> Result<()> {
        acknowledged(stream).await?;
        // What is still to send, last first: a path, or the end of a folder.
        let mut pending: Vec<_> = self.paths.iter().rev().map(|path| Some(account.path(path))).collect();
        while let Some(next) = pending.pop() {
            let Some(path) = next else {
                record(stream, b"E\n").await?;
                continue;
            };
            let target = account.target(&path);
            let entry = account.files().stat(&target).cloned();
            let entry = entry.with_context(|| format!("{path}: No such file or directory"))?;
            if self.sends_times {
                record(stream, format!("T{0} 0 {0} 0\n", entry.modified).as_bytes()).await?;
            }
            let (mode, name) = (entry.mode, file_name(&path));
            if let Some(content) = entry.content() {
                let bytes =
                    content.bytes.as_ref().with_context(|| format!("{path}: the host had no room for it"))?;
                record(stream, format!("C{mode:04o} {} {name}\n", bytes.len()).as_bytes()).await?;
                stream.write_all(bytes).await?;
                record(stream, &[0]).await?;
                continue;
            }
            ensure!(self.is_recursive && entry.is_folder(), "{path}: not a regular file");
            record(stream, format!("D{mode:04o} 0 {name}\n").as_bytes()).await?;
            pending.push(None);
            // Links are left out, since one may lead back here.
            let files = account.files();
            let inside = files.inside(&target).filter(|(_, entry)| !matches!(entry.kind, Kind::Link(_)));
            pending.extend(inside.map(|(name, _)| Some(account.path(&format!("{target}/{name}")))));
        }
        Ok(())
    }
}

fn header(fields: &str) -> Option<(u32, u64, &str)> {
    let (mode, rest) = fields.split_once(' ')?;
    let (size, name) = rest.split_once(' ')?;
    let is_name = !name.is_empty() && !name.contains('/') && name != "..";
    is_name.then_some((u32::from_str_radix(mode, 8).ok()? & 0o7777, size.parse().ok()?, name))
}

async fn record(stream: &mut (impl AsyncBufRead + AsyncWrite + Unpin), bytes: &[u8]) -> Result<()> {
    stream.write_all(bytes).await?;
    acknowledged(stream).await
}

async fn acknowledged(stream: &mut (impl AsyncBufRead + Unpin)) -> Result<()> {
    ensure!(stream.read_u8().await? == 0, "the client reported an error");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the host answers, and whether it ends well.
    async fn talk(account: &Account, command: &str, sent: &str) -> (String, bool) {
        let (scp, mut answered) = (Scp::read(&shlex::split(command).unwrap()).unwrap(), Vec::new());
        let stream = tokio::io::BufReader::new(tokio::io::join(sent.as_bytes(), &mut answered));
        let is_whole = scp.serve(account, stream).await.is_ok();
        (String::from_utf8(answered).unwrap(), is_whole)
    }

    fn account() -> Account {
        Account { machine: Default::default(), host: "one".into(), user: "me".into() }
    }

    #[tokio::test]
    async fn a_folder_comes_back_as_it_was_sent() {
        let (account, records) = (account(), "D0755 0 a b\nC0600 3 x\nabc\0E\n");
        assert_eq!(talk(&account, "'scp' -rvt /tmp", records).await, ("\0".repeat(5), true));
        assert_eq!(talk(&account, "scp -r -f -- '/tmp/a b'", &"\0".repeat(5)).await, (records.into(), true));
    }

    #[tokio::test]
    async fn a_broken_upload_leaves_no_file_and_a_missing_file_is_named() {
        let account = account();
        for records in ["C0644 9 x\nabc", "C0644 1 ../x\na\0", "C0644 -1 x\n", "é\n", "\n", "C0644 1 x"] {
            assert!(!talk(&account, "scp -t /tmp", records).await.1, "{records}");
        }
        assert_eq!(account.files().below("/tmp").count(), 0);
        let missing = "\x02scp: /home/me/x: No such file or directory\n";
        assert_eq!(talk(&account, "scp -f x", "\0").await, (missing.into(), false));
    }

    #[test]
    fn a_copy_that_the_host_is_asked_to_start_is_an_ordinary_command() {
        for command in ["scp a other:b", "scp -oStrictHostKeyChecking=no a other:b", "scp -t"] {
            assert_eq!(Scp::read(&shlex::split(command).unwrap()), None);
        }
    }
}
