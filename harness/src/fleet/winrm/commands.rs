//! Takes a command's input, and answers the command.

use base64::prelude::{BASE64_STANDARD, Engine};
use flakeline_faults::relay::Exchange;
use flakeline_scenarios::plan::hosts::Winrm;
use tokio::time::Instant;

use super::request::{self, Plumbing, Request};
use super::soap::{self, Fault};
use crate::fleet::modules::Output;
use crate::fleet::modules::files::Upload;
use crate::fleet::modules::windows::{Job, Machine, Windows, paths};
use crate::fleet::work::Work;
use crate::record::ledger::Ledger;

const LONGEST_INPUT: usize = 16 << 20;
/// In tenths of a microsecond since 1601.
const FIRST_BOOT: u64 = 134_000_000_000_000_000;

/// A command that has not started yet.
#[derive(Default)]
pub(super) struct Intake {
    pub script: String,
    input: Vec<u8>,
    /// A file passes through `input`, so it may have any size.
    upload: Option<(String, Upload)>,
}

/// The file that a shell has open, and the size of the pieces that it is read in.
pub(super) type Opened = Option<(String, usize)>;

pub(super) struct Runner<'a> {
    pub ledger: &'a Ledger,
    pub winrm: &'a Winrm,
    pub exchange: &'a Exchange,
    pub machine: &'a mut Machine,
    pub opened: &'a mut Opened,
}

impl Intake {
    pub fn push(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.input.extend_from_slice(bytes);
        if self.upload.is_some() || self.input.len() > LONGEST_INPUT {
            self.pass_on()?;
        }
        if self.input.len() > LONGEST_INPUT {
            self.input = Vec::new();
            return Err(Fault::malformed("a command's input is larger than 16 MiB"));
        }
        Ok(())
    }

    /// Moves the whole lines of an upload out of `input`.
    fn pass_on(&mut self) -> Result<(), Fault> {
        if self.upload.is_none()
            && let Some((path, start)) = request::upload(&self.script, &self.input)
        {
            self.input.drain(..start);
            self.upload = Some((path, Upload::default()));
        }
        let Some((_, upload)) = &mut self.upload else { return Ok(()) };
        let whole = self.input.iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
        for line in String::from_utf8_lossy(self.input.drain(..whole).as_slice()).lines() {
            upload.push(&soap::decode(line)?);
        }
        Ok(())
    }
}

impl Runner<'_> {
    pub fn run(mut self, mut intake: Intake) -> Result<Work, Fault> {
        intake.pass_on()?;
        if let Some((path, upload)) = intake.upload {
            let content = upload.finish();
            let reply = serde_json::json!({"sha1": content.checksum}).to_string();
            self.machine.files.put(&paths::key(&path), content);
            return Ok(Work::plumbing("Ansible's upload", Output::success(reply)));
        }
        let (ledger, script, exchange) = (self.ledger, &self.winrm.script, self.exchange);
        let name = &exchange.host().spec().name;
        let mut windows = Windows { machine: &mut *self.machine, name, user: &self.winrm.user };
        Ok(match Request::read(&intake.script, &intake.input) {
            Request::Plain(command) => Work::start(ledger, script, exchange, &command),
            Request::Module(call) => Work::module(ledger, script, exchange, &call, &mut windows),
            Request::Job(call, id, limit) => {
                let work = Work::module(ledger, script, exchange, &call, &mut windows);
                let job = Job { id, result: work.stdout, ends: work.ends, deadline: Instant::now() + limit };
                Work::plumbing(&work.command, Output::success(self.machine.start_job(job).to_string()))
            }
            Request::Plumbing(step) => Work::plumbing("Ansible's housekeeping", self.plumb(step)),
        })
    }

    fn plumb(&mut self, step: Plumbing) -> Output {
        let files = &mut self.machine.files;
        match step {
            Plumbing::MakeFolder(path) => {
                files.make_folder(&paths::key(&path));
                Output::success(paths::expanded(&path) + "\r\n")
            }
            Plumbing::Remove(path) => {
                files.remove(&paths::key(&path));
                Output::default()
            }
            Plumbing::Exists(path) => Output { exit: (!self.machine.has(&path)).into(), ..Output::default() },
            Plumbing::Print(text) => Output::success(text),
            Plumbing::BootTime => Output::success((FIRST_BOOT + self.machine.reboots).to_string()),
            Plumbing::Read { path, offset, size } => self.read(&path, offset, size, Some(1)),
            Plumbing::Stream { path, size } => {
                let pieces = self.read(&path, 0, size, None);
                Output { stdout: format!("[FILE]\n{}", pieces.stdout), ..pieces }
            }
            Plumbing::Open { path, size } => {
                *self.opened = Some((path, size));
                Output::default()
            }
            Plumbing::ReadOpened { offset } => {
                let (path, size) = self.opened.clone().unwrap_or_default();
                self.read(&path, offset, size, Some(1))
            }
        }
    }

    /// A line of base64 for each piece, or for `most` of them.
    fn read(&self, path: &str, offset: usize, size: usize, most: Option<usize>) -> Output {
        let Some(bytes) = self.machine.files.get(&paths::key(path)) else {
            return Output::failure(1, format!("The simulated host does not have the content of {path}"));
        };
        let pieces = bytes.get(offset..).unwrap_or_default().chunks(size.max(1024));
        let lines =
            pieces.take(most.unwrap_or(usize::MAX)).map(|piece| BASE64_STANDARD.encode(piece) + "\r\n");
        Output::success(lines.collect::<String>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_upload_may_outgrow_the_input() {
        let line = "A".repeat(LONGEST_INPUT / 4) + "\r\n";
        let script = "$path = 'a'; [System.IO.File]::Create($path); FromBase64String($input)".to_owned();
        let (mut upload, mut other) = (Intake { script, ..Intake::default() }, Intake::default());
        assert!((0..5).try_for_each(|_| other.push(line.as_bytes())).is_err());
        (0..5).try_for_each(|_| upload.push(line.as_bytes())).unwrap();
        assert_eq!(upload.upload.unwrap().1.size(), 15 << 20);
    }
}
