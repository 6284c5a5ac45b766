//! A Linux host as Ansible and Terraform see it over SSH. It recognises what they send, and interprets no shell.

mod facts;
mod jobs;
mod line;
mod paths;
mod payload;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde_json::{Value, json};

use self::jobs::Jobs;
pub use self::line::Line;
pub use self::steps::{Step, TEMPORARY};
use super::files::{Files, LONGEST_PATH};
use super::{ModuleCall, Output, Platform, failed, unchanged};

const MOST_NOTES: usize = 4096;
const STANDARD_FOLDERS: [&str; 11] = [
    "/",
    "/etc",
    "/mnt",
    "/opt",
    "/root",
    "/srv",
    "/tmp",
    "/usr/local/bin",
    "/var/lib",
    "/var/log",
    "/var/tmp",
];

/// What one host remembers.
#[derive(Default)]
pub struct Machine {
    files: Files,
    notes: BTreeMap<(Note, String), bool>,
    jobs: Jobs,
    reboots: u64,
    temporary_files: u64,
    /// Until it has, a command that anyone might send, such as `test -e`, is not taken for Ansible's plumbing.
    has_met_ansible: bool,
}

/// What a module has made true or false of a service, a package or a path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Note {
    Removed,
    Running,
    Enabled,
    Installed,
}

impl Machine {
    fn noted(&self, note: Note, name: &str) -> Option<bool> {
        self.notes.get(&(note, name.to_owned())).copied()
    }

    fn note(&mut self, note: Note, name: &str, value: bool) {
        if self.notes.len() == MOST_NOTES {
            self.notes.pop_first();
        }
        if name.len() <= LONGEST_PATH {
            self.notes.insert((note, name.to_owned()), value);
        }
    }

    fn all_noted(&self, note: Note) -> impl Iterator<Item = (&str, bool)> {
        self.notes.iter().filter(move |(key, _)| key.0 == note).map(|(key, value)| (key.1.as_str(), *value))
    }
}

/// One user on one host.
#[derive(Clone)]
pub struct Account {
    pub machine: Arc<Mutex<Machine>>,
    pub host: String,
    pub user: String,
}

fn home_of(user: &str) -> String {
    if user == "root" { "/root".to_owned() } else { format!("/home/{user}") }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

impl Account {
    pub fn files(&self) -> MappedMutexGuard<'_, Files> {
        MutexGuard::map(self.lock(), |machine| &mut machine.files)
    }

    /// The absolute path, with no `~`, `.` or `..`.
    pub fn path(&self, path: &str) -> String {
        let (start, rest) =
            match path.strip_prefix('~').map(|rest| rest.split_once('/').unwrap_or((rest, ""))) {
                Some(("", rest)) => (home_of(&self.user), rest),
                Some((user, rest)) => (home_of(user), rest),
                None if path.starts_with('/') => (String::new(), path),
                None => (home_of(&self.user), path),
            };
        let mut parts = Vec::new();
        for part in start.split('/').chain(rest.split('/')) {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()),
                _ => parts.push(part),
            }
        }
        format!("/{}", parts.join("/"))
    }

    /// The same, followed to its end if it is a symbolic link.
    pub fn target(&self, path: &str) -> String {
        paths::follow(self, &self.files(), path)
    }

    fn lock(&self) -> MutexGuard<'_, Machine> {
        let mut machine = self.machine.lock();
        // Each time, because a full host may have forgotten them.
        for folder in STANDARD_FOLDERS.into_iter().chain([self.path("~").as_str()]) {
            if machine.files.stat(folder).is_none() {
                machine.files.make_folder(folder);
            }
        }
        machine
    }
}

impl Platform for Account {
    fn perform(&mut self, call: &ModuleCall, printed: &Output) -> Value {
        let mut run = Run { machine: &mut self.lock(), account: self, call };
        run.result(printed).unwrap_or_else(failed)
    }

    fn skips(&self, call: &ModuleCall) -> bool {
        call.runs_command()
            && Run { machine: &mut self.lock(), account: self, call }.reason_to_skip().is_some()
    }
}

/// One module at work.
struct Run<'a> {
    machine: &'a mut Machine,
    account: &'a Account,
    call: &'a ModuleCall,
}

/// A module's result, or the message with which it fails.
type Outcome = Result<Value, String>;

impl<'a> Run<'a> {
    fn result(&mut self, printed: &Output) -> Outcome {
        match self.call.short_name() {
            "ping" => Ok(json!({"ping": self.call.text(&["data"]).unwrap_or("pong")})),
            "setup" => Ok(json!({"ansible_facts": facts::of(self.account)})),
            "command" | "shell" => Ok(self.command(printed)),
            "stat" => self.stat(),
            "slurp" => self.slurp(),
            "file" => self.file(),
            "copy" => self.copy(),
            "find" => Ok(self.find()),
            "tempfile" => Ok(self.tempfile()),
            "async_status" => Ok(self.machine.jobs.status(self.call, &mut self.machine.files)),
            "service" | "systemd" | "systemd_service" | "sysvinit" => Ok(self.service()),
            "package" | "apt" | "dnf" | "dnf5" | "yum" => Ok(self.package()),
            "service_facts" => Ok(facts::services(self.machine)),
            "package_facts" => Ok(facts::packages(self.machine)),
            _ => Ok(unchanged()),
        }
    }

    fn need(&self, names: &[&str]) -> Result<&'a str, String> {
        self.call.text(names).ok_or_else(|| format!("missing required arguments: {}", names[0]))
    }

    /// An argument that is a list, or text with commas.
    fn list(&self, names: &[&str]) -> Vec<&'a str> {
        match names.iter().find_map(|name| self.call.arguments.get(*name)) {
            Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
            Some(Value::String(text)) => text.split(',').map(str::trim).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether that is a change.
    fn set(&mut self, note: Note, name: &str, value: bool) -> bool {
        let is_change = self.machine.noted(note, name) != Some(value);
        if !self.call.is_check {
            self.machine.note(note, name, value);
        }
        is_change
    }

    fn reason_to_skip(&self) -> Option<String> {
        let path = |key| self.call.text(&[key]).map(|path| (path, self.account.path(path)));
        let made = path("creates").filter(|(_, path)| self.machine.files.stat(path).is_some());
        let gone = path("removes").filter(|(_, path)| self.is_removed(path));
        made.map(|(path, _)| format!("{path} exists"))
            .or(gone.map(|(path, _)| format!("{path} does not exist")))
    }

    fn command(&mut self, printed: &Output) -> Value {
        let call = self.call;
        let words = match call.text(&["_raw_params", "cmd"]) {
            Some(line) if call.flag("_uses_shell") == Some(true) => json!(line),
            Some(line) => json!(shlex::split(line).unwrap_or_else(|| vec![line.to_owned()])),
            None => json!(self.list(&["argv"])),
        };
        let mut result = json!({
            "changed": true, "cmd": words, "rc": 0, "stdout": "", "stderr": "", "msg": "",
            "start": null, "end": null, "delta": null,
        });
        let (creates, removes) = (call.text(&["creates"]), call.text(&["removes"]));
        if let Some(reason) = self.reason_to_skip() {
            result["changed"] = json!(false);
            result["stdout"] = json!(format!("skipped, since {reason}"));
            result["msg"] = json!(format!("Did not run command since {reason}"));
            return result;
        }
        if call.is_check {
            result["msg"] = json!("Command would have run if not in check mode");
            if creates.or(removes).is_none() {
                (result["changed"], result["skipped"]) = (json!(false), json!(true));
            }
            return result;
        }
        let strips = call.flag("strip_empty_ends") != Some(false);
        for (key, text) in [("stdout", &printed.stdout), ("stderr", &printed.stderr)] {
            result[key] = json!(if strips { text.trim_end_matches(['\r', '\n']) } else { text });
        }
        let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let now = now.trim_end_matches('Z').replace('T', " ");
        (result["start"], result["end"], result["delta"]) = (json!(now), json!(now), json!("0:00:00.000000"));
        result["rc"] = json!(printed.exit);
        if printed.exit != 0 {
            (result["failed"], result["msg"]) = (json!(true), json!("non-zero return code"));
            return result;
        }
        if let Some(path) = creates {
            let content = self.stand_in();
            self.machine.files.put(&self.account.path(path), content);
        }
        if let Some(path) = removes {
            self.remove(&self.account.path(path));
        }
        result
    }

    fn service(&mut self) -> Value {
        let Some(name) = self.call.text(&["name", "service", "unit"]) else {
            return json!({"changed": false, "name": null, "status": {}});
        };
        let unit = name.trim_end_matches(".service");
        let was_running = self.machine.noted(Note::Running, unit) != Some(false);
        let was_enabled = self.machine.noted(Note::Enabled, unit) != Some(false);
        // As with systemd, the status is the one from before the change.
        let mut result = json!({"name": name, "status": {
            "Id": format!("{unit}.service"),
            "LoadState": "loaded",
            "ActiveState": if was_running { "active" } else { "inactive" },
            "SubState": if was_running { "running" } else { "dead" },
            "UnitFileState": if was_enabled { "enabled" } else { "disabled" },
        }});
        let mut is_changed = false;
        if let Some(state) = self.call.text(&["state"]) {
            is_changed = self.set(Note::Running, unit, state != "stopped") || state.starts_with("re");
            result["state"] = json!(if state == "stopped" { state } else { "started" });
        }
        if let Some(enabled) = self.call.flag("enabled") {
            is_changed |= self.set(Note::Enabled, unit, enabled);
            result["enabled"] = json!(enabled);
        }
        result["changed"] = json!(is_changed);
        result
    }

    fn package(&mut self) -> Value {
        let is_wanted = !matches!(self.call.text(&["state"]), Some("absent" | "removed"));
        let mut is_changed = false;
        for name in self.list(&["name", "pkg", "package"]) {
            is_changed |= self.set(Note::Installed, name, is_wanted);
        }
        json!({
            "changed": is_changed, "rc": 0, "stdout": "", "stderr": "", "results": [],
            "cache_updated": self.call.flag("update_cache") == Some(true),
        })
    }
}
