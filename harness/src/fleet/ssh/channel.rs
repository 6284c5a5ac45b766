//! What runs in one session channel: a command, or a transfer of files.

use std::sync::Arc;

use flakeline_faults::relay::{Exchange, Link};
use flakeline_reports::text::one_line;
use russh::server::{Handle, Msg};
use russh::{Channel, ChannelId, ChannelMsg};
use tokio::io::BufReader;
use tokio::sync::oneshot;

use super::scp::Scp;
use super::{SshHost, sftp};
use crate::fleet::modules::files::{Content, Upload};
use crate::fleet::modules::posix::{Account, Line, Step, TEMPORARY};
use crate::fleet::work::Work;
use crate::record::ledger::{digest, number_in};

pub(super) enum Request {
    Command(String),
    Sftp,
}

impl Request {
    pub fn command(bytes: &[u8]) -> Self {
        Self::Command(String::from_utf8_lossy(bytes).into_owned())
    }
}

pub(super) struct Execution {
    pub host: Arc<SshHost>,
    pub link: Link,
    pub account: Account,
    pub handle: Handle,
    pub id: ChannelId,
    pub has_terminal: bool,
}

enum Transfer {
    Scp(Scp),
    /// The two directions of Ansible's `piped` method, which runs `dd`.
    Store(String),
    Load(bytes::Bytes),
}

impl Transfer {
    fn read(command: &str, account: &Account) -> Option<Self> {
        let words = shlex::split(command)?;
        match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["dd", file, "bs=65536"] | ["dd", file, "bs=65536", "count=0"] => match file.split_once('=')? {
                ("of", path) if path.contains(TEMPORARY) => Some(Self::Store(account.path(path))),
                ("if", path) => {
                    let path = account.target(path);
                    account.files().get(&path).map(Self::Load)
                }
                _ => None,
            },
            _ => Scp::read(&words).map(Self::Scp),
        }
    }
}

/// All that the client sends, unless it goes away before the end.
async fn input(mut channel: Channel<Msg>) -> Option<Content> {
    let mut upload = Upload::default();
    loop {
        match channel.wait().await? {
            ChannelMsg::Data { data } => upload.push(&data),
            ChannelMsg::Eof => return Some(upload.finish()),
            _ => {}
        }
    }
}

impl Execution {
    /// Gives up at the first sign that the client has gone. A login shell has no `channel`, since its input is the
    /// command.
    pub async fn perform(
        self,
        request: Request,
        channel: Option<Channel<Msg>>,
        mut interruption: oneshot::Receiver<()>,
    ) -> Option<()> {
        let exit = match request {
            Request::Sftp => tokio::select! {
                biased;
                exit = self.sftp(channel?) => exit,
                _ = &mut interruption => 128 + libc::SIGTERM as u32,
            },
            Request::Command(command) => match Transfer::read(&command, &self.account) {
                Some(transfer) if channel.is_some() => tokio::select! {
                    biased;
                    exit = self.transfer(&command, transfer, channel?) => exit?,
                    _ = &mut interruption => 128 + libc::SIGTERM as u32,
                },
                _ => self.command(&command, channel, &mut interruption).await?,
            },
        };
        self.handle.exit_status_request(self.id, exit).await.ok()?;
        self.handle.eof(self.id).await.ok()?;
        drop(interruption);
        self.handle.close(self.id).await.ok()
    }

    async fn announce(&self, command: &str) -> Option<Exchange> {
        let link = self.link.for_request();
        link.read(command.as_bytes());
        // A command's first words tell its kind. The rest, and a module's arguments, are its data.
        let opening = command.split_whitespace().take_while(|word| !word.starts_with('{')).take(4);
        let link = link.name_step(|| ["exec"].into_iter().chain(opening).collect::<Vec<_>>().join(" "));
        self.host.ledger.request(&link, "exec", digest(command), number_in(command)).await
    }

    async fn sftp(&self, mut channel: Channel<Msg>) -> u32 {
        let writer = channel.make_writer();
        let stream = std::pin::pin!(tokio::io::join(channel.make_reader(), writer));
        sftp::serve(&self.account, &self.host.ledger, &self.link, stream).await.is_err().into()
    }

    async fn transfer(&self, command: &str, transfer: Transfer, mut channel: Channel<Msg>) -> Option<u32> {
        let exchange = self.announce(command.trim()).await?;
        match transfer {
            Transfer::Store(path) => {
                let content = input(channel).await?;
                self.account.files().put(&path, content);
                exchange.respond();
                Some(0)
            }
            Transfer::Load(bytes) => {
                exchange.respond();
                channel.data_bytes(bytes).await.ok().map(|()| 0)
            }
            Transfer::Scp(scp) => {
                // The response is what a download sends, and the end of an upload.
                let mut exchange = Some(exchange);
                if let Some(exchange) = exchange.take_if(|_| !scp.is_upload) {
                    exchange.respond();
                }
                let writer = channel.make_writer();
                let stream = BufReader::new(tokio::io::join(channel.make_reader(), writer));
                let is_whole = scp.serve(&self.account, std::pin::pin!(stream)).await.is_ok();
                if let Some(exchange) = exchange {
                    exchange.respond();
                }
                Some((!is_whole).into())
            }
        }
    }

    async fn command(
        &self,
        command: &str,
        channel: Option<Channel<Msg>>,
        interruption: &mut oneshot::Receiver<()>,
    ) -> Option<u32> {
        let (line, ledger) = (Line::read(command), &self.host.ledger);
        // russh holds up the whole connection for a channel whose input nobody reads, so such a one must go first.
        let channel = channel.filter(|_| line.reads_program() && !self.has_terminal);
        if let Some(marker) = &line.marker {
            self.print(format!("{marker}\n"), String::new()).await?;
        }
        let program = match channel {
            Some(channel) => input(channel).await?.bytes.unwrap_or_default(),
            None => Default::default(),
        };
        let account = self.account.running(&line);
        let step = account.step(&line, &program);
        drop(program);
        let exchange = self.announce(&step.text()).await?;
        let work = self.start(step, account, &exchange);
        let item = ledger.open(
            self.link.host(),
            format!("`{}` still running", one_line(&work.command, 80)),
            work.ends,
        );
        let exit = tokio::select! {
            biased;
            () = work.finish() => work.exit,
            interrupted = interruption => match interrupted.inspect(|()| exchange.spoil()) {
                Ok(()) => 128 + libc::SIGTERM as u32,
                // As under sshd, a command is hung up only if it has a terminal. Otherwise it runs on.
                Err(_) if self.has_terminal => 128 + libc::SIGHUP as u32,
                Err(_) => return None,
            },
        };
        ledger.close(self.link.host(), item);
        exchange.respond();
        self.print(work.stdout, work.stderr).await.map(|()| exit)
    }

    fn start(&self, step: Step, mut account: Account, exchange: &Exchange) -> Work {
        let (ledger, script) = (&self.host.ledger, &self.host.settings.script);
        match step {
            Step::Command(command) => Work::start(ledger, script, exchange, &command),
            Step::Reboot(command) => Work::command(ledger, script, exchange, &command, || account.reboot()),
            Step::Module(call, order) => {
                let work = Work::module(ledger, script, exchange, &call, &mut account);
                match order {
                    Some(order) => {
                        Work::plumbing(&work.command, account.start_job(order, &work.stdout, work.ends))
                    }
                    // A module that fails exits with 1, whatever its `rc`. Ansible takes 255 for a failure of ssh.
                    None => Work { exit: work.exit.min(1), ..work },
                }
            }
            Step::Plumbing(command, chore) => Work::plumbing(&command, account.attend_to(chore)),
        }
    }

    async fn print(&self, stdout: String, stderr: String) -> Option<()> {
        let (stdout, stderr) = match self.has_terminal {
            true => ((stdout + &stderr).replace('\n', "\r\n"), String::new()),
            false => (stdout, stderr),
        };
        if !stdout.is_empty() {
            self.handle.data(self.id, stdout).await.ok()?;
        }
        if !stderr.is_empty() {
            self.handle.extended_data(self.id, 1, stderr).await.ok()?;
        }
        Some(())
    }
}
