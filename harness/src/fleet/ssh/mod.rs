//! The `ssh` host. The only module that knows russh.

mod channel;
mod scp;
mod sftp;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use flakeline_faults::draw::Key;
use flakeline_faults::relay::Link;
use flakeline_faults::symptom::Symptom;
use flakeline_scenarios::plan::hosts::{LOGIN, MaxStartups, Ssh};
use futures_util::FutureExt;
use parking_lot::Mutex;
use russh::keys::PrivateKey;
use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::server::{
    Auth, ChannelOpenHandle, Config, Handler, Msg, PublicKeyOffer, Session, VerifiedPublicKey,
};
use russh::{Channel, ChannelId, MethodKind, Pty, Sig, SshId};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::oneshot;

use self::channel::{Execution, Request};
use super::modules::posix::{Account, Machine};
use super::service::{PerHost, Simulated};
use crate::record::ledger::Ledger;

const LONGEST_INPUT: usize = 1 << 20;

/// The keys of one run.
pub struct Keys {
    host: PrivateKey,
    user: PrivateKey,
}

pub(super) struct SshHost {
    settings: Ssh,
    ledger: Arc<Ledger>,
    keys: Arc<Keys>,
    config: Arc<Config>,
    seed: u64,
    startups: PerHost<Startups>,
    machines: PerHost<Mutex<Machine>>,
}

#[derive(Default)]
struct Startups {
    /// Connections that have not logged in.
    waiting: AtomicU64,
    arrivals: AtomicU64,
}

/// A key in OpenSSH's formats.
pub struct KeyText {
    pub private: String,
    pub public: String,
}

fn new_key() -> Result<PrivateKey> {
    let mut seed = [0; 32];
    rustix::rand::getrandom(&mut seed, rustix::rand::GetRandomFlags::empty())?;
    Ok(Ed25519Keypair::from_seed(&seed).into())
}

impl SshHost {
    pub fn new(settings: Ssh, ledger: Arc<Ledger>, keys: Option<Arc<Keys>>, seed: u64) -> Result<Self> {
        let keys = keys.context("no SSH keys")?;
        let config = Config {
            server_id: SshId::Standard("SSH-2.0-Flakeline".into()),
            methods: [MethodKind::PublicKey, MethodKind::Password][..].into(),
            auth_rejection_time: Duration::ZERO,
            inactivity_timeout: None,
            keys: vec![keys.host.clone()],
            ..Config::default()
        };
        Ok(Self {
            settings,
            ledger,
            keys,
            config: Arc::new(config),
            seed,
            startups: PerHost::default(),
            machines: PerHost::default(),
        })
    }
}

impl Keys {
    pub(super) fn new() -> Result<Self> {
        Ok(Self { host: new_key()?, user: new_key()? })
    }

    /// The hosts' key and the user's.
    pub fn texts(&self) -> Result<[KeyText; 2]> {
        let text = |key: &PrivateKey| {
            anyhow::Ok(KeyText {
                private: key.to_openssh(LineEnding::LF)?.to_string(),
                public: key.public_key().to_openssh()?,
            })
        };
        Ok([text(&self.host)?, text(&self.user)?])
    }
}

impl Simulated for SshHost {
    async fn serve(self: Arc<Self>, link: Link, mut stream: DuplexStream) -> Result<()> {
        let startups = self.startups.of(link.host());
        let key = Key::new(self.seed).named("\0max_startups").named(&link.host().spec().name);
        let (draw, waiting) =
            (key.at(startups.arrivals.fetch_add(1, Relaxed)).unit(), startups.waiting.load(Relaxed));
        if self.settings.max_startups.is_some_and(|limit| draw < drop_chance(limit, waiting)) {
            link.host().hit_limit("max_startups", Symptom::Closed);
            return Ok(stream.write_all(b"Exceeded MaxStartups\r\n").await?);
        }
        startups.waiting.fetch_add(1, Relaxed);
        let config = Arc::clone(&self.config);
        let account = Account {
            machine: self.machines.of(link.host()),
            host: link.host().spec().name.clone(),
            user: LOGIN.to_owned(),
        };
        let connection =
            Connection { host: self, link, account, starting: Some(startups), channels: HashMap::new() };
        if let Some(banner) = &connection.host.settings.banner {
            let lines: String = banner.lines().flat_map(|line| [line, "\r\n"]).collect();
            connection.link.begin_banner(lines.len() as u64);
            stream.write_all(lines.as_bytes()).await?;
        }
        Ok(russh::server::start_stream(config, stream, connection).await?.1.await?)
    }
}

fn drop_chance(MaxStartups { start, percent, full }: MaxStartups, waiting: u64) -> f64 {
    let least = percent as f64 / 100.0;
    match waiting {
        _ if waiting < start => 0.0,
        _ if waiting >= full => 1.0,
        _ => least + (1.0 - least) * (waiting - start) as f64 / (full - start) as f64,
    }
}

struct Connection {
    host: Arc<SshHost>,
    link: Link,
    account: Account,
    /// Set until the client has logged in.
    starting: Option<Arc<Startups>>,
    channels: HashMap<ChannelId, SessionChannel>,
}

/// One session channel.
#[derive(Default)]
struct SessionChannel {
    /// Its input and output, until something runs in it.
    stream: Option<Channel<Msg>>,
    has_terminal: bool,
    /// What a login shell has been sent so far. It runs as one command when the input ends.
    typed: Option<Vec<u8>>,
    /// Sending signals the command. Dropping it is the channel closing.
    command: Option<oneshot::Sender<()>>,
}

impl Connection {
    fn leave_startup(&mut self) {
        self.starting.take().map(|startups| startups.waiting.fetch_sub(1, Relaxed));
    }

    fn admit(&mut self, user: &str, is_right: bool) -> Auth {
        user.clone_into(&mut self.account.user);
        let Ssh { user: wanted, admits_anyone, .. } = &self.host.settings;
        if *admits_anyone || (is_right && wanted.as_ref().is_none_or(|wanted| wanted == user)) {
            Auth::Accept
        } else {
            Auth::reject()
        }
    }

    fn admit_key(&mut self, user: &str, key: &russh::keys::PublicKey) -> Auth {
        self.admit(user, self.host.keys.user.public_key().key_data() == key.key_data())
    }

    /// russh queues each message for the channel too, and holds up the connection once that queue is full.
    fn discard_early(&mut self, id: ChannelId) {
        if let Some(stream) = self.channels.get_mut(&id).and_then(|line| line.stream.as_mut()) {
            while stream.wait().now_or_never().flatten().is_some() {}
        }
    }

    /// False if the channel has its command already.
    fn start(&mut self, id: ChannelId, request: Request, session: &Session) -> bool {
        let Some(line) = self.channels.get_mut(&id).filter(|line| line.command.is_none()) else {
            return false;
        };
        let (sender, interruption) = oneshot::channel();
        line.command = Some(sender);
        let run = Execution {
            host: Arc::clone(&self.host),
            link: self.link.clone(),
            account: self.account.clone(),
            handle: session.handle(),
            id,
            has_terminal: line.has_terminal,
        };
        tokio::spawn(run.perform(request, line.stream.take(), interruption));
        true
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.leave_startup();
    }
}

type Handled<T = ()> = Result<T, russh::Error>;

fn answer(session: &mut Session, id: ChannelId, is_granted: bool) -> Handled {
    if is_granted { session.channel_success(id) } else { session.channel_failure(id) }
}

impl Handler for Connection {
    type Error = russh::Error;

    async fn auth_none(&mut self, user: &str) -> Handled<Auth> {
        Ok(self.admit(user, false))
    }

    async fn auth_password(&mut self, user: &str, password: &str) -> Handled<Auth> {
        Ok(self.admit(user, password == self.host.settings.password))
    }

    async fn auth_publickey_offered(&mut self, user: &str, offer: PublicKeyOffer<'_>) -> Handled<Auth> {
        Ok(self.admit_key(user, offer.public_key))
    }

    async fn auth_publickey(&mut self, user: &str, key: VerifiedPublicKey<'_>) -> Handled<Auth> {
        Ok(self.admit_key(user, key.public_key))
    }

    async fn auth_succeeded(&mut self, _: &mut Session) -> Handled {
        self.leave_startup();
        Ok(())
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Handled {
        // A channel that we closed may never be reported closed.
        self.channels.retain(|_, line| line.command.as_ref().is_none_or(|command| !command.is_closed()));
        if (self.channels.len() as u64) < self.host.settings.max_sessions {
            self.channels
                .insert(channel.id(), SessionChannel { stream: Some(channel), ..SessionChannel::default() });
            reply.accept().await;
        } else {
            self.link.host().hit_limit("max_sessions", Symptom::Rejected);
        }
        Ok(())
    }

    async fn pty_request(
        &mut self,
        id: ChannelId,
        _: &str,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: &[(Pty, u32)],
        session: &mut Session,
    ) -> Handled {
        answer(session, id, self.channels.get_mut(&id).map(|line| line.has_terminal = true).is_some())
    }

    async fn env_request(&mut self, id: ChannelId, _: &str, _: &str, session: &mut Session) -> Handled {
        self.discard_early(id);
        answer(session, id, self.channels.contains_key(&id))
    }

    async fn exec_request(&mut self, id: ChannelId, command: &[u8], session: &mut Session) -> Handled {
        let has_started = self.start(id, Request::command(command), session);
        answer(session, id, has_started)
    }

    async fn shell_request(&mut self, id: ChannelId, session: &mut Session) -> Handled {
        let line = self.channels.get_mut(&id);
        answer(session, id, line.map(|line| (line.typed, line.stream) = (Some(Vec::new()), None)).is_some())
    }

    async fn subsystem_request(&mut self, id: ChannelId, name: &str, session: &mut Session) -> Handled {
        let has_started = name == "sftp" && self.start(id, Request::Sftp, session);
        answer(session, id, has_started)
    }

    async fn data(&mut self, id: ChannelId, data: &[u8], _: &mut Session) -> Handled {
        self.discard_early(id);
        if let Some(typed) = self
            .channels
            .get_mut(&id)
            .and_then(|line| line.typed.as_mut())
            .filter(|typed| typed.len() < LONGEST_INPUT)
        {
            typed.extend_from_slice(data);
        }
        Ok(())
    }

    async fn channel_eof(&mut self, id: ChannelId, session: &mut Session) -> Handled {
        if let Some(typed) = self.channels.get_mut(&id).and_then(|line| line.typed.take()) {
            self.start(id, Request::command(&typed), session);
        }
        Ok(())
    }

    async fn signal(&mut self, id: ChannelId, _: Sig, _: &mut Session) -> Handled {
        self.channels.remove(&id).and_then(|line| line.command).map(|command| command.send(()));
        Ok(())
    }

    async fn channel_close(&mut self, id: ChannelId, _: &mut Session) -> Handled {
        self.channels.remove(&id);
        Ok(())
    }
}
