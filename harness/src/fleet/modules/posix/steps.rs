//! What a command line asks of the host: a module, a script, an ordinary command, or the plumbing around those.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::jobs::Order;
use super::{Account, Line, facts, file_name, payload};
use crate::fleet::modules::{ModuleCall, Output};

/// In the path of each of Ansible's temporary folders.
pub const TEMPORARY: &str = "/ansible-tmp-";

#[derive(Debug)]
pub enum Step {
    Command(String),
    Reboot(String),
    Module(ModuleCall, Option<Order>),
    /// With the command that asks for it.
    Plumbing(String, Chore),
}

#[derive(Debug, PartialEq)]
pub enum Chore {
    Say(Output),
    MakeFolder { name: String, path: String },
    Remove(String),
}

impl Step {
    /// The same for two requests that ask for the same thing.
    pub fn text(&self) -> String {
        match self {
            Self::Command(text) | Self::Reboot(text) | Self::Plumbing(text, _) => text.clone(),
            Self::Module(call, _) => call.to_string(),
        }
    }
}

impl Account {
    /// The account under which a line runs.
    pub fn running(&self, line: &Line) -> Self {
        Self { user: line.user.as_ref().unwrap_or(&self.user).clone(), ..self.clone() }
    }

    /// Changes nothing that a client can see. `program` is the input of a line that [reads one](Line::reads_program).
    pub fn step(&self, line: &Line, program: &[u8]) -> Step {
        let step = line.wrapped.as_ref().and_then(|wrapped| {
            let chore = self.chore(wrapped, &line.words, program);
            chore
                .map(|chore| Step::Plumbing(wrapped.clone(), chore))
                .or_else(|| self.task(wrapped, line, program))
        });
        self.machine.lock().has_met_ansible |= step.is_some();
        step.or_else(|| self.terraform(&line.command)).unwrap_or_else(|| Step::Command(line.command.clone()))
    }

    pub fn reboot(&self) -> Output {
        self.lock().reboots += 1;
        Output::default()
    }

    /// Keeps a module's `result` for `async_status`, and gives what Ansible's wrapper prints.
    pub fn start_job(&self, order: Order, result: &str, ends: Option<Instant>) -> Output {
        let machine = &mut *self.lock();
        Output::success(
            machine.jobs.start(order, result, ends, &self.path("~"), &mut machine.files).to_string(),
        )
    }

    pub fn attend_to(&self, chore: Chore) -> Output {
        match chore {
            Chore::Say(output) => output,
            Chore::MakeFolder { name, path } => {
                self.files().make_folder(&path);
                Output::success(format!("{name}={path}\n"))
            }
            Chore::Remove(path) => {
                self.files().remove(&path);
                Output::default()
            }
        }
    }

    fn chore(&self, wrapped: &str, words: &[String], program: &[u8]) -> Option<Chore> {
        let say = |text: &str| Some(Chore::Say(Output::success(format!("{text}\n"))));
        if wrapped.ends_with("; echo ENDFOUND") {
            let platform = if wrapped.starts_with("echo PLATFORM;") { "PLATFORM\nLinux\n" } else { "" };
            return say(&format!("{platform}FOUND\n{}\nENDFOUND", facts::PYTHON));
        }
        if wrapped.starts_with("( umask ") && wrapped.contains(TEMPORARY) {
            let (name, path) = wrapped.rsplit_once(" && echo ")?.1.split_once("=\"` echo ")?;
            let path = self.path(&path.strip_suffix(" `\" )")?.replacen("$HOME", "~", 1));
            return Some(Chore::MakeFolder { name: name.to_owned(), path });
        }
        // The second step of interpreter discovery, before 2.19.
        if program.len() < 8192 && String::from_utf8_lossy(program).contains("def get_platform_info") {
            return say(
                &json!({"platform_dist_result": [], "osrelease_content": facts::OS_RELEASE}).to_string()
            );
        }
        let (has_met_ansible, reboots) = {
            let machine = self.machine.lock();
            (machine.has_met_ansible, machine.reboots)
        };
        match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["echo", home] if home.starts_with('~') => say(&self.path(home)),
            ["chmod" | "chown" | "chgrp" | "setfacl", .., path] if path.contains(TEMPORARY) => {
                Some(Chore::Say(Output::default()))
            }
            ["rm", "-f", "-r", path, ">", ..] | ["rm", "-f", path, ">", ..] if path.contains(TEMPORARY) => {
                Some(Chore::Remove(self.path(path)))
            }
            ["test", "-e", path] if has_met_ansible => {
                let path = self.target(path);
                Some(Chore::Say(Output::failure(self.files().stat(&path).is_none().into(), "")))
            }
            ["cat", "/proc/sys/kernel/random/boot_id"] if has_met_ansible => {
                say(&format!("00000000-0000-4000-8000-{reboots:012x}"))
            }
            ["whoami"] if reboots > 0 => say(&self.user),
            _ => None,
        }
    }

    fn task(&self, wrapped: &str, line: &Line, program: &[u8]) -> Option<Step> {
        if line.reads_program() {
            return payload::in_wrapper(program).map(|call| Step::Module(call, None));
        }
        let Some(first) = line.words.iter().position(|word| word.contains(TEMPORARY)) else {
            let reboots =
                line.words.iter().take(2).any(|word| matches!(file_name(word), "shutdown" | "reboot"));
            return (reboots && self.machine.lock().has_met_ansible)
                .then(|| Step::Reboot(wrapped.to_owned()));
        };
        let words = &line.words[first..];
        let Some(module) =
            words.iter().find(|word| file_name(word).starts_with("AnsiballZ_") && !is_wrapper(word))
        else {
            let words = [file_name(&words[0])].into_iter().chain(words[1..].iter().map(String::as_str));
            let arguments = json!({"_raw_params": words.collect::<Vec<_>>().join(" ")});
            return Some(Step::Command(format!("script {arguments}")));
        };
        let read = |path: &str| self.files().get(&self.path(path));
        let call = read(module).and_then(|wrapper| {
            payload::in_wrapper(&wrapper)
                .or_else(|| payload::in_arguments(&read(&format!("{module}/../args"))?))
        });
        let Some(call) = call else {
            let error = Output::failure(2, format!("can't open file '{module}', or it is no module\n"));
            return Some(Step::Plumbing(wrapped.to_owned(), Chore::Say(error)));
        };
        let order = match words {
            [wrapper, id, limit, rest @ ..] if is_wrapper(wrapper) => {
                let keeps_folder = rest.iter().any(|word| word == "true" || word == "-preserve_tmp");
                Some(Order {
                    id: id.clone(),
                    limit: Duration::from_secs(limit.parse::<u32>().ok()?.into()),
                    folder: (!keeps_folder).then(|| self.path(&format!("{module}/.."))),
                })
            }
            _ => None,
        };
        Some(Step::Module(call, order))
    }

    /// `remote-exec` uploads a script under a random name, makes it executable and runs it. Its text is the command.
    fn terraform(&self, command: &str) -> Option<Step> {
        let path = command.trim_start_matches("chmod 0777 ");
        if !file_name(path).starts_with("terraform_") {
            return None;
        }
        let script = self.files().get(&self.path(path))?;
        Some(match path == command {
            true => Step::Command(
                String::from_utf8_lossy(&script).trim_start_matches("#!/bin/sh\n").trim().into(),
            ),
            false => Step::Plumbing(command.to_owned(), Chore::Say(Output::default())),
        })
    }
}

fn is_wrapper(path: &str) -> bool {
    path.ends_with("async_wrapper.py")
}
