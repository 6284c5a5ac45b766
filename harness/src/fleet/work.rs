//! Commands on `ssh` and `winrm` hosts. Nothing is executed: the host's script, or a fault, gives the result.

use std::time::Duration;

use flakeline_faults::kinds::Protocol;
use flakeline_faults::relay::Exchange;
use flakeline_reports::text::one_line;
use flakeline_scenarios::plan::hosts::{Script, ScriptEntry};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::modules::{ModuleCall, Output, Platform};
use crate::record::ledger::{Ledger, digest, number_in};
use crate::record::play::Call;

pub(super) struct Work {
    /// As the ledger names it.
    pub command: String,
    pub stdout: String,
    pub stderr: String,
    pub exit: u32,
    /// Unset if it never ends.
    pub ends: Option<Instant>,
}

impl Work {
    /// A plain command, which prints the host's name unless the script says otherwise.
    pub fn start(ledger: &Ledger, script: &Script, exchange: &Exchange, command: &str) -> Self {
        let answer = ledger.play.answer(script, exchange, &Call { text: command.trim(), module: None });
        Self::command(ledger, script, exchange, command, || match answer {
            Some(answer) => Output::of(&answer),
            None => Output::success(format!("{}\n", exchange.host().spec().name)),
        })
    }

    /// A command whose effect and usual output come from `perform`, which is called only if the host acts.
    pub fn command(
        ledger: &Ledger,
        script: &Script,
        exchange: &Exchange,
        command: &str,
        perform: impl FnOnce() -> Output,
    ) -> Self {
        let command = command.trim().to_owned();
        let course = Course::of(script, exchange, &command);
        if course.is_work() {
            ledger.execute_command(exchange, &command);
        }
        let entry = course.entry;
        let usual = if course.acts && entry.exit == 0 { perform() } else { Output::failure(entry.exit, "") };
        let output = course.error.unwrap_or_else(|| match &entry.stdout {
            Some(stdout) => Output { stdout: stdout.clone(), stderr: entry.stderr.clone(), exit: entry.exit },
            None => Output { stderr: usual.stderr + &entry.stderr, ..usual },
        });
        Self::new(ledger.play.withheld.without_words(&command), output, course.takes)
    }

    /// A module, whose result is on `stdout`. It comes from a fault, or else from the script, or else from
    /// `answers`, or else from what the platform performs.
    pub fn module(
        ledger: &Ledger,
        script: &Script,
        exchange: &Exchange,
        call: &ModuleCall,
        platform: &mut dyn Platform,
    ) -> Self {
        let command = call.to_string();
        let course = Course::of(script, exchange, &command);
        let (label, number) = (ledger.play.withheld.without_words(&call.label()), number_in(&command));
        if course.is_work() && !call.only_looks() && !platform.skips(call) {
            ledger.execute(exchange, digest(&command), number, None, || match number {
                Some(op) => format!("operation {op} (a command)"),
                None => format!("`{}`", one_line(&label, 80)),
            });
        }
        let output = course.module_output(call, platform, &exchange.host().spec().name);
        let seen = Call { text: &command, module: Some((call.short_name(), &call.arguments)) };
        let answer = ledger.play.answer(script, exchange, &seen).filter(|_| course.error.is_none());
        let output = answer.map_or(output, |answer| Output::success(answer.to_string()));
        Self::new(label, output, course.takes)
    }

    /// What a client does around its work, such as making a temporary folder. It ends at once, and the script, the
    /// ledger and the faults of commands pass it by.
    pub fn plumbing(command: &str, output: Output) -> Self {
        Self::new(command.trim().to_owned(), output, Some(Duration::ZERO))
    }

    fn new(command: String, Output { stdout, stderr, exit }: Output, takes: Option<Duration>) -> Self {
        Self { command, stdout, stderr, exit, ends: takes.map(|takes| Instant::now() + takes) }
    }

    pub fn is_running(&self) -> bool {
        self.ends.is_none_or(|ends| Instant::now() < ends)
    }

    pub async fn finish(&self) {
        match self.ends {
            None => std::future::pending().await,
            Some(ends) if self.is_running() => tokio::time::sleep_until(ends).await,
            Some(_) => {}
        }
    }
}

/// What the script and the faults make of one command.
struct Course<'a> {
    entry: &'a ScriptEntry,
    /// From an `error` fault.
    error: Option<Output>,
    acts: bool,
    takes: Option<Duration>,
}

impl<'a> Course<'a> {
    fn of(script: &'a Script, exchange: &Exchange, command: &str) -> Self {
        let fault = exchange.protocol_fault(|fault| match fault {
            Protocol::Endless | Protocol::Error { .. } => true,
            Protocol::Status { .. }
            | Protocol::GoAway
            | Protocol::StreamReset { .. }
            | Protocol::Certificate(_)
            | Protocol::ShortBody
            | Protocol::NoCloseNotify
            | Protocol::WsmanFault { .. } => false,
        });
        let entry = script.entry_for(command);
        let usual = Self { entry, error: None, acts: true, takes: entry.takes };
        match fault {
            Some(Protocol::Endless) => Self { takes: None, ..usual },
            Some(Protocol::Error { exit, message, after_acting }) => Self {
                entry,
                error: Some(Output::failure(exit, message)),
                acts: after_acting,
                takes: if after_acting { entry.takes } else { Some(Duration::ZERO) },
            },
            _ => usual,
        }
    }

    fn is_work(&self) -> bool {
        self.acts && !self.entry.is_idempotent
    }

    fn module_output(&self, call: &ModuleCall, platform: &mut dyn Platform, host: &str) -> Output {
        let ScriptEntry { stdout, stderr, exit, .. } = self.entry;
        let usual = || if *exit == 0 { format!("{host}\n") } else { String::new() };
        let printed =
            Output { stdout: stdout.clone().unwrap_or_else(usual), stderr: stderr.clone(), exit: *exit };
        let performed =
            (self.acts && (*exit == 0 || call.runs_command())).then(|| platform.perform(call, &printed));
        let failure = |Output { stderr, exit, .. }: &Output| {
            let mut result = json!({"failed": true, "msg": stderr, "rc": exit});
            if call.runs_command() {
                (result["stdout"], result["stderr"]) = (json!(""), json!(stderr));
            }
            Output { stdout: result.to_string(), stderr: String::new(), exit: *exit }
        };
        match (&self.error, performed) {
            (Some(error), _) => failure(error),
            _ if stdout.as_ref().is_some_and(|stdout| is_whole_result(call, stdout)) => printed,
            (None, None) => failure(&printed),
            (None, Some(result)) => Output::success(result.to_string()),
        }
    }
}

/// Whether a script entry's `stdout` stands for all that the module returns. For a module that runs a command, it
/// does so only if it is an object with `rc` and with `stdout` or `changed`.
fn is_whole_result(call: &ModuleCall, stdout: &str) -> bool {
    let has = |result: &Value, key| result.get(key).is_some();
    !call.runs_command()
        || serde_json::from_str(stdout)
            .is_ok_and(|result| has(&result, "rc") && (has(&result, "stdout") || has(&result, "changed")))
}
