//! Ansible's modules on simulated hosts: what a call is, and where its result comes from.

pub(super) mod files;
pub(super) mod posix;
pub(super) mod windows;

use std::fmt;

use serde_json::{Map, Value, json};

/// One run of a module, decoded from what Ansible sent.
#[derive(Clone, Debug)]
pub(super) struct ModuleCall {
    /// As the script sees it, perhaps with its collection in front.
    pub name: String,
    /// Without Ansible's own, whose names start with `_ansible_`.
    pub arguments: Map<String, Value>,
    /// Under `--check`, a module says what it would change and changes nothing.
    pub is_check: bool,
    /// The task has `no_log`.
    pub is_secret: bool,
}

/// What a command printed, and how it ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Output {
    pub stdout: String,
    pub stderr: String,
    pub exit: u32,
}

/// The modules of one operating system, on one host.
pub(super) trait Platform {
    /// Does to the host what the module would, and gives its result. If the module
    /// [runs a command](ModuleCall::runs_command), `printed` is that command's output.
    fn perform(&mut self, call: &ModuleCall, printed: &Output) -> Value;

    /// Whether the module would find that it has nothing to do, as a command does whose `creates` exists.
    fn skips(&self, _call: &ModuleCall) -> bool {
        false
    }
}

impl ModuleCall {
    /// From the arguments as Ansible sends them, which name the module.
    pub fn new(mut arguments: Map<String, Value>) -> Option<Self> {
        let name = arguments.get("_ansible_module_name")?.as_str()?.to_owned();
        let is_set = |key| arguments.get(key).is_some_and(|value| *value == true || *value == "True");
        let (is_check, is_secret) = (is_set("_ansible_check_mode"), is_set("_ansible_no_log"));
        arguments.retain(|key, _| !key.starts_with("_ansible_"));
        Some(Self { name, arguments, is_check, is_secret })
    }

    /// As a saved run names it: without the arguments of a `no_log` task, or any that may be a credential.
    pub fn label(&self) -> String {
        let is_credential = |key: &str| ["pass", "secret", "token"].iter().any(|word| key.contains(word));
        let mut shown = self.clone();
        shown.arguments.retain(|key, _| !self.is_secret && !is_credential(key));
        shown.to_string()
    }

    /// The name without its collection.
    pub fn short_name(&self) -> &str {
        self.name.rsplit('.').next().unwrap_or_default()
    }

    /// The first of these arguments that is given as text. The later names are aliases.
    pub fn text(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.arguments.get(*name)?.as_str())
    }

    /// A boolean argument, in any of the ways in which Ansible lets one be written.
    pub fn flag(&self, name: &str) -> Option<bool> {
        match self.arguments.get(name)? {
            Value::Bool(flag) => Some(*flag),
            Value::Number(number) => Some(number.as_f64() != Some(0.0)),
            Value::String(text) => {
                Some(matches!(text.to_ascii_lowercase().as_str(), "y" | "yes" | "on" | "1" | "t" | "true"))
            }
            _ => None,
        }
    }

    /// Whether a script entry gives the output of the module's command, rather than the module's whole result.
    pub fn runs_command(&self) -> bool {
        matches!(self.short_name(), "command" | "shell" | "win_command" | "win_shell")
    }

    /// Whether it only looks at the host, as `copy` has `stat` do first. That is no work for the ledger.
    pub fn only_looks(&self) -> bool {
        let name = self.short_name().trim_start_matches("win_");
        self.is_check
            || self.text(&["_copy_mode"]) == Some("query")
            || self.text(&["_operation"]).is_some_and(|step| name == "updates" && step != "start")
            || self.arguments.contains_key("_diff_peek")
            || matches!(name, "setup" | "stat" | "slurp" | "find" | "async_status")
            || name.ends_with("_facts")
            || name.ends_with("_info")
    }
}

/// As the script matches it.
impl fmt::Display for ModuleCall {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.name, serde_json::to_string(&self.arguments).map_err(|_| fmt::Error)?)
    }
}

impl Output {
    /// From the result of a task that ran a command.
    pub fn of(result: &Value) -> Self {
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|key| result[key].as_str().unwrap_or_default().to_owned());
        Self { stdout, stderr, exit: result["rc"].as_i64().unwrap_or_default() as u32 }
    }

    pub fn success(stdout: impl Into<String>) -> Self {
        Self { stdout: stdout.into(), ..Self::default() }
    }

    pub fn failure(exit: u32, stderr: impl Into<String>) -> Self {
        Self { stdout: String::new(), stderr: stderr.into(), exit }
    }
}

/// The result of a module that fails.
pub(super) fn failed(message: impl fmt::Display) -> Value {
    json!({"failed": true, "msg": message.to_string()})
}

/// The result of a module that no platform knows.
pub(super) fn unchanged() -> Value {
    json!({"changed": false, "rc": 0})
}
