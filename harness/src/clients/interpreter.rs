//! Turns a client's exit status, output or result line into an outcome.

use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use flakeline_reports::text::one_line;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::client::Client;

use super::lines::Line;

use crate::record::message::{self, Reading};
use crate::record::outcome::Outcome;

/// Applies a client's own classes and warnings, and then the built-in ones.
pub(super) struct Interpreter {
    client: Client,
    hosts: HashSet<String>,
}

impl Interpreter {
    pub fn new(plan: &Plan) -> Self {
        message::prepare();
        Self { client: plan.client.clone(), hosts: plan.hosts().map(|(name, _)| name.to_owned()).collect() }
    }

    pub fn failure(&self, message: &str) -> Outcome {
        let reading = self.read(message);
        let own = self.own_class(message);
        let class = own.or(reading.class.as_ref().map(|class| class.name())).unwrap_or("other");
        Outcome { is_provisional: own.is_none(), reading: reading.clone(), ..Outcome::failed(class, message) }
    }

    fn read(&self, message: &str) -> Reading {
        message::read(message, |word| self.hosts.contains(word))
    }

    fn own_class(&self, message: &str) -> Option<&str> {
        self.client
            .classes
            .iter()
            .find(|(_, pattern)| pattern.is_match(message))
            .map(|(class, _)| class.as_str())
    }

    pub fn hung(&self, said: &str) -> Outcome {
        let timeout = humantime::format_duration(self.client.timeout());
        Outcome::failed("hung", format!("{said}\nkilled after {timeout} with no result"))
    }

    /// `said` is what the client printed besides its result.
    fn success(&self, said: &str) -> Outcome {
        self.warning_in(said).map(|class| Outcome::warned(class, said)).unwrap_or_default()
    }

    fn warning_in(&self, said: &str) -> Option<&str> {
        self.client
            .warnings
            .iter()
            .find(|(_, pattern)| pattern.is_match(said))
            .map(|(class, _)| class.as_str())
    }

    /// `status` is unset for a process that was killed at its time-out.
    pub fn exit(&self, status: Option<ExitStatus>, output: &str, errors: &str) -> Outcome {
        let said = if errors.is_empty() { output } else { errors };
        let Some(status) = status else { return self.hung(said) };

        if status.success() {
            self.success(errors)
        } else if status.signal().is_some() {
            let message = format!("{said}\nended by {status}");
            Outcome::failed(self.own_class(&message).unwrap_or("crashed"), &message)
        } else if said.is_empty() {
            Outcome { reading: self.read(""), ..self.failure(&format!("no message; {status}")) }
        } else {
            let telling = [said, output]
                .into_iter()
                .find(|text| self.own_class(text).is_some() || self.read(text).class.is_some());
            self.failure(telling.unwrap_or(said))
        }
    }

    pub fn line(&self, line: &Line) -> Outcome {
        let error = line.error.as_deref().unwrap_or("the client gave no reason");
        let outcome = match (line.ok, &line.class, &line.warning) {
            (Some(true), _, None) => {
                line.output.as_deref().map(|said| self.success(said)).unwrap_or_default()
            }
            (Some(true), _, Some(said)) => Outcome::warned(self.warning_in(said).unwrap_or("other"), said),
            (_, Some(class), _) if !class.trim().is_empty() => {
                Outcome { reading: self.read(error), ..Outcome::failed(&one_line(class, 60), error) }
            }
            _ if line.error.is_none() => Outcome { reading: self.read(""), ..self.failure(error) },
            _ => self.failure(error),
        };
        Outcome { executed: line.executed.unwrap_or(0), drops_host: line.fatal, ..outcome }
    }
}
