//! One host's shells and their commands. They outlive connections, which is how orphans come about.

use std::collections::HashMap;

use flakeline_faults::relay::{Exchange, Link};
use flakeline_faults::symptom::Symptom;
use flakeline_reports::text::one_line;
use flakeline_scenarios::plan::hosts::Winrm;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::commands::{Intake, Opened, Runner};
use super::psrp::{Assembler, Pipeline, Request, Sender};
use super::request::readable;
use super::soap::{self, Envelope, Fault};
use crate::fleet::modules::Output;
use crate::fleet::modules::windows::Machine;
use crate::fleet::work::Work;
use crate::record::ledger::Ledger;

const OPEN_SHELL: &str = "an open shell";
/// STATUS_CONTROL_C_EXIT.
const INTERRUPTED: u32 = 0xC000_013A;

#[derive(Default)]
pub struct Shells {
    state: Mutex<State>,
    changed: Notify,
    machine: Mutex<Machine>,
}

#[derive(Default)]
struct State {
    shells: HashMap<String, Shell>,
    identifiers: u64,
}

#[derive(Default)]
struct Shell {
    in_ledger: u64,
    commands: HashMap<String, Command>,
    /// Set for a PowerShell runspace pool.
    sender: Option<Sender>,
    /// What the pool itself has yet to say.
    news: Vec<Vec<u8>>,
    opened: Opened,
}

#[derive(Default)]
struct Command {
    intake: Intake,
    /// Unset until the command has all its input.
    work: Option<Work>,
    assembler: Assembler,
    pipeline: Pipeline,
}

/// One request to a host.
pub(super) struct Visit<'a> {
    pub ledger: &'a Ledger,
    pub shells: &'a Shells,
    pub winrm: &'a Winrm,
    pub link: &'a Link,
    pub exchange: &'a Exchange,
    pub envelope: &'a Envelope,
}

fn not_found() -> Fault {
    Fault::new(
        Fault::NO_SUCH_SHELL,
        "The request failed because the shell or the command was not found on the server.",
    )
}

impl State {
    fn new_identifier(&mut self) -> String {
        self.identifiers += 1;
        format!("F1A4E11E-0000-4000-8000-{:012X}", self.identifiers)
    }

    fn shell(&mut self, envelope: &Envelope) -> Result<&mut Shell, Fault> {
        self.shells.get_mut(&envelope.shell_id.to_uppercase()).ok_or_else(not_found)
    }
}

impl Visit<'_> {
    fn command_key(&self) -> Option<String> {
        self.envelope.command_id.as_ref().map(|id| id.to_uppercase())
    }

    /// The body of the reply.
    pub async fn act(&self) -> Result<String, Fault> {
        if self.envelope.action == "Receive" {
            return self.receive().await;
        }
        let state = &mut *self.shells.state.lock();
        self.shells.changed.notify_waiters();
        let (ledger, host) = (self.ledger, self.link.host());
        match self.envelope.action.as_str() {
            "Create" => self.create(state),
            "Command" => self.command(state),
            "Send" => {
                let shell = state.shell(self.envelope)?;
                if let Some(key) = self.command_key() {
                    self.feed(shell, &key, &self.envelope.input)?;
                }
                Ok("<rsp:SendResponse/>".to_owned())
            }
            "Signal" => self.signal(state.shell(self.envelope)?),
            "Get" => soap::configuration(self.envelope, self.winrm),
            "Delete" => {
                ledger.close(
                    host,
                    state
                        .shells
                        .remove(&self.envelope.shell_id.to_uppercase())
                        .ok_or_else(not_found)?
                        .in_ledger,
                );
                Ok(String::new())
            }
            other => {
                Err(Fault::malformed(format!("this host does not know the action {}", one_line(other, 60))))
            }
        }
    }

    fn create(&self, state: &mut State) -> Result<String, Fault> {
        let limit = self.winrm.max_shells;
        if state.shells.len() as u64 >= limit {
            self.link.host().hit_limit("max_shells", Symptom::Rejected);
            return Err(Fault::new(
                Fault::TOO_MANY_SHELLS,
                format!(
                    "This user is allowed a maximum number of {limit} concurrent shells, which has been exceeded."
                ),
            ));
        }
        let id = Some(self.envelope.shell_id.to_uppercase())
            .filter(|id| !id.is_empty())
            .unwrap_or_else(|| state.new_identifier());
        if state.shells.contains_key(&id) {
            return Err(Fault::malformed("a shell with this identifier exists already"));
        }
        let mut shell = Shell::default();
        if self.envelope.is_psrp() {
            let opening = Assembler::default().feed(&self.envelope.input)?;
            let (address, _) =
                opening.first().ok_or_else(|| Fault::malformed("creationXml holds no PSRP message"))?;
            shell.news = shell.sender.insert(Sender::default()).pool_opened(address);
        }
        shell.in_ledger = self.ledger.open(self.link.host(), OPEN_SHELL.to_owned(), None);
        let reply = soap::created(self.envelope, &id);
        state.shells.insert(id, shell);
        Ok(reply)
    }

    fn command(&self, state: &mut State) -> Result<String, Fault> {
        let id = self.envelope.command_id.clone().unwrap_or_else(|| state.new_identifier());
        let (shell, key, limit) = (state.shell(self.envelope)?, id.to_uppercase(), self.winrm.max_operations);
        if shell.commands.len() as u64 >= limit {
            self.link.host().hit_limit("max_operations", Symptom::Rejected);
            return Err(Fault::new(
                Fault::TOO_MANY_OPERATIONS,
                format!(
                    "This user is allowed a maximum number of {limit} concurrent operations, which has been exceeded."
                ),
            ));
        }
        if shell.sender.is_some() {
            let fragments = soap::decode(&self.envelope.command.concat())?;
            shell.commands.insert(key.clone(), Command::default());
            self.feed(shell, &key, &fragments).inspect_err(|_| drop(shell.commands.remove(&key)))?;
        } else {
            let mut command = Command::default();
            command.intake.script = readable(&self.envelope.command.join(" "));
            // PowerShell waits for the end of its input only if the script reads it.
            if !command.intake.script.to_lowercase().contains("$input") {
                self.run(&mut command, shell.in_ledger, &mut shell.opened)?;
            }
            shell.commands.insert(key, command);
        }
        Ok(soap::commanded(&id))
    }

    /// An interrupted command ends, and keeps its result for the client to collect. Any other signal discards it.
    fn signal(&self, shell: &mut Shell) -> Result<String, Fault> {
        let keys =
            self.command_key().map_or_else(|| shell.commands.keys().cloned().collect(), |key| vec![key]);
        for key in keys {
            let mut command = shell.commands.remove(&key).ok_or_else(not_found)?;
            if self.envelope.is_interrupt && shell.sender.is_none() {
                if command.work.as_ref().is_none_or(Work::is_running) {
                    command.work = Some(Work::plumbing("Ctrl-C", Output::failure(INTERRUPTED, "")));
                }
                shell.commands.insert(key, command);
            }
        }
        self.ledger.describe(self.link.host(), shell.in_ledger, OPEN_SHELL.to_owned());
        Ok("<rsp:SignalResponse/>".to_owned())
    }

    fn feed(&self, shell: &mut Shell, key: &str, bytes: &[u8]) -> Result<(), Fault> {
        let command = shell.commands.get_mut(key).ok_or_else(not_found)?;
        let (mut is_ready, mut input) = (false, Vec::new());
        if shell.sender.is_none() {
            input.extend_from_slice(bytes);
            is_ready = self.envelope.is_end_of_input;
        } else {
            for (address, request) in command.assembler.feed(bytes)? {
                match request {
                    Request::Create { script, reads_input, exits } => {
                        (command.intake.script, is_ready) = (script, !reads_input);
                        command.pipeline = Pipeline { address, exits };
                    }
                    Request::Input(line) => input.extend(line.into_iter().chain(*b"\n")),
                    Request::EndOfInput => is_ready = true,
                    Request::Other => {}
                }
            }
        }
        if command.work.is_none() {
            command.intake.push(&input)?;
            if is_ready {
                self.run(command, shell.in_ledger, &mut shell.opened)?;
            }
        }
        Ok(())
    }

    fn run(&self, command: &mut Command, in_ledger: u64, opened: &mut Opened) -> Result<(), Fault> {
        let Self { ledger, winrm, exchange, .. } = *self;
        let machine = &mut *self.shells.machine.lock();
        let work =
            Runner { ledger, winrm, exchange, machine, opened }.run(std::mem::take(&mut command.intake))?;
        ledger.describe(
            self.link.host(),
            in_ledger,
            format!("a shell with `{}`", one_line(&work.command, 80)),
        );
        command.work = Some(work);
        Ok(())
    }

    /// Holds the request until there is something to say or its time is up, as WinRM does.
    async fn receive(&self) -> Result<String, Fault> {
        let deadline = Instant::now() + self.envelope.timeout;
        loop {
            let changed = self.shells.changed.notified();
            let ends = match self.collect()? {
                Ok(reply) => return Ok(reply),
                Err(ends) => ends,
            };
            if Instant::now() >= deadline {
                let message = "The WS-Management service cannot complete the operation within the time specified in OperationTimeout.";
                return Err(Fault::new(Fault::TIMED_OUT, message));
            }
            tokio::select! {
                () = changed => {}
                () = sleep_until(ends.map_or(deadline, |ends| ends.min(deadline))) => {}
            }
        }
    }

    /// The reply, or else when the command will end, if that is known.
    fn collect(&self) -> Result<Result<String, Option<Instant>>, Fault> {
        let mut state = self.shells.state.lock();
        let shell = state.shell(self.envelope)?;
        let Some((id, key)) = self.envelope.command_id.as_ref().zip(self.command_key()) else {
            return Ok(if shell.news.is_empty() {
                Err(None)
            } else {
                Ok(soap::received_fragments(&std::mem::take(&mut shell.news), None))
            });
        };
        let command = shell.commands.get(&key).ok_or_else(not_found)?;
        Ok(match (&command.work, &mut shell.sender) {
            (None, _) => Err(None),
            (Some(work), _) if work.is_running() => Err(work.ends),
            (Some(work), Some(sender)) => {
                let messages =
                    sender.pipeline_ended(&command.pipeline, &work.stdout, &work.stderr, work.exit);
                Ok(soap::received_fragments(&messages, Some(id)))
            }
            (Some(work), None) => Ok(soap::received_output(id, &work.stdout, &work.stderr, work.exit)),
        })
    }
}
