//! A module or a plain command that a host is asked to run.

use serde_json::{Map, Value};

use super::tasks::Asked;

pub struct Call<'a> {
    /// As the script matches it.
    pub text: &'a str,
    /// Its name without its collection, and its arguments. Unset for a plain command.
    pub module: Option<(&'a str, &'a Map<String, Value>)>,
}

/// A command line, which Ansible gives as text or as a list of words.
pub(super) fn line(command: &Value) -> Option<String> {
    match command {
        Value::String(line) => Some(line.clone()),
        Value::Array(words) => Some(words.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")),
        _ => None,
    }
}

impl Call<'_> {
    /// The same for Linux and Windows, and empty for a plain command.
    pub(super) fn module(&self) -> &str {
        self.module.map_or("", |(name, _)| name.trim_start_matches("win_"))
    }

    pub(super) fn argument(&self, name: &str) -> Option<&Value> {
        self.module?.1.get(name)
    }

    /// `win_copy` first asks what differs, and then copies that.
    pub(super) fn is_copys_query(&self) -> bool {
        self.argument("_copy_mode").is_some_and(|mode| mode == "query")
    }

    /// Each item of a loop makes one call of a kind.
    pub(super) fn kind(&self) -> (&str, bool) {
        (self.module(), self.is_copys_query())
    }

    /// Of a module that runs one.
    pub(super) fn command(&self) -> Option<String> {
        let names =
            ["_raw_params", "cmd", "argv"].iter().filter(|_| matches!(self.module(), "command" | "shell"));
        names.filter_map(|name| self.argument(name)).find_map(line)
    }

    pub(super) fn asked(&self) -> Asked<'_> {
        let named =
            || ["path", "name", "dest", "src", "url"].iter().find_map(|name| line(self.argument(name)?));
        let (subject, stdout) = match (self.module(), self.command()) {
            ("", _) => (Some(self.text.to_owned()), "what it prints"),
            (_, Some(command)) => (Some(command), "what it prints"),
            ("stat", _) => (named(), r#"{"changed": false, "stat": {"exists": true}}"#),
            _ => (named(), r#"{"changed": false}"#),
        };
        Asked { module: self.module.map(|(name, _)| name), subject: subject.unwrap_or_default(), stdout }
    }
}
