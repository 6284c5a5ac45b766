//! Joins what a batch client says of its tasks to the calls that the hosts see, which name no task.

use std::collections::HashMap;

use parking_lot::Mutex;

/// Different calls that are told apart in one task.
const MOST_CALLS: usize = 10_000;
const MOST_WORDS_IN_PATTERN: usize = 8;

#[derive(Default)]
pub struct Tasks(Mutex<HashMap<usize, HostTasks>>);

#[derive(Default)]
struct HostTasks {
    /// By operation.
    running: HashMap<u64, Running>,
    /// How often each task has started, by its origin and name.
    starts: HashMap<(String, String), usize>,
    /// For the host's latest call, unless the script has answered that.
    hint: Option<Hint>,
}

struct Running {
    task: Task,
    occurrence: usize,
    /// Digests of the kind and of the whole of each call.
    calls: Vec<(u64, u64)>,
}

#[derive(Clone, Debug, Default)]
pub struct Task {
    pub name: String,
    /// The inventory's name for the host that it is done for.
    pub origin: String,
    /// Its arguments as the playbook has them, before any variable is filled in.
    pub source: Option<String>,
}

/// Where a call stands in the play.
#[derive(Clone, Debug, Default)]
pub struct Place {
    pub task: String,
    pub origin: String,
    /// How many tasks of this name came before.
    pub occurrence: usize,
    /// How many different calls of its kind came before it in the task: a loop's item.
    pub item: usize,
}

/// What a `script` entry for a call is made from.
pub struct Asked<'a> {
    /// Unset for a plain command.
    pub module: Option<&'a str>,
    /// The command line, or what the module acts on.
    pub subject: String,
    /// A stand-in for the entry's `stdout`.
    pub stdout: &'a str,
}

/// The `script` entry that would answer a task.
#[derive(Clone, Debug, PartialEq)]
pub struct Hint {
    pub task: String,
    pub entry: String,
}

impl Tasks {
    pub fn start(&self, host: usize, op: u64, task: Task) {
        let mut hosts = self.0.lock();
        let host = hosts.entry(host).or_default();
        let starts = host.starts.entry((task.origin.clone(), task.name.clone())).or_default();
        host.running.insert(op, Running { task, occurrence: *starts, calls: Vec::new() });
        *starts += 1;
    }

    /// A call that is sent again keeps its place.
    pub fn place(&self, host: usize, op: u64, kind: u64, call: u64) -> Option<Place> {
        let mut hosts = self.0.lock();
        let Running { task, occurrence, calls } = hosts.get_mut(&host)?.running.get_mut(&op)?;
        if !calls.contains(&(kind, call)) && calls.len() < MOST_CALLS {
            calls.push((kind, call));
        }
        let item = calls.iter().filter(|other| other.0 == kind).take_while(|other| other.1 != call).count();
        Some(Place { task: task.name.clone(), origin: task.origin.clone(), occurrence: *occurrence, item })
    }

    /// `asked` is unset if the script has answered the call.
    pub fn note(&self, host: usize, op: u64, asked: Option<&Asked<'_>>) {
        if let Some(host) = self.0.lock().get_mut(&host) {
            host.hint = host.running.get(&op).zip(asked).and_then(|(Running { task, .. }, asked)| {
                Some(Hint { task: task.name.clone(), entry: asked.entry(task.source.as_deref()?)? })
            });
        }
    }

    /// Gives the hint for the host's latest call. That is an earlier task's if this one made none, as `assert` does.
    pub fn end(&self, host: usize, op: u64) -> Option<Hint> {
        let mut hosts = self.0.lock();
        let host = hosts.get_mut(&host)?;
        host.running.remove(&op);
        host.hint.clone()
    }
}

impl Asked<'_> {
    /// The pattern has only words that the playbook spells out. What a variable gave may be a secret, and may differ
    /// from host to host.
    fn entry(&self, source: &str) -> Option<String> {
        let mut pattern = self.module.map(|module| format!("{} ", regex::escape(module))).unwrap_or_default();
        let (mut follows_word, mut rest) = (false, self.subject.as_str());
        for word in self.subject.split_whitespace().take(MOST_WORDS_IN_PATTERN) {
            let (gap, after) = rest.split_once(word)?;
            rest = after;
            if source.contains(word) {
                pattern += match gap {
                    " " if follows_word => " ",
                    _ if pattern.is_empty() => "",
                    _ if self.module.is_some() => ".*",
                    _ => "(?s:.*)",
                };
                // A module's arguments are matched as JSON.
                let quoted = serde_json::Value::from(word).to_string();
                let written = if self.module.is_some() { &quoted[1..quoted.len() - 1] } else { word };
                pattern += &regex::escape(written).replace(r"\-", "-");
            }
            follows_word = source.contains(word);
        }
        (!pattern.is_empty())
            .then(|| format!("{{ match = {}, stdout = {} }}", toml(&pattern), toml(self.stdout)))
    }
}

/// A JSON string is a TOML string too, but it doubles each backslash.
fn toml(text: &str) -> String {
    match text.contains(|c: char| c == '\'' || c.is_control()) {
        true => serde_json::Value::from(text).to_string(),
        false => format!("'{text}'"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(name: &str, source: &str) -> Task {
        Task { name: name.to_owned(), origin: "a".to_owned(), source: Some(source.to_owned()) }
    }

    #[test]
    fn an_entry_has_only_the_words_of_the_playbook() {
        let entry = |module, subject: &str, source| {
            Asked { module, subject: subject.into(), stdout: "x" }.entry(source)
        };
        assert_eq!(
            entry(Some("win_shell"), r"C:\a.exe --key hunter2 -v", r"C:\a.exe --key {{ key }} -v").unwrap(),
            r"{ match = 'win_shell .*C:\\\\a\.exe --key.*-v', stdout = 'x' }"
        );
        assert_eq!(
            entry(None, "echo 'a.b'\nid", "echo 'a.b'\nid").unwrap(),
            r#"{ match = "echo 'a\\.b'(?s:.*)id", stdout = 'x' }"#
        );
        assert_eq!(entry(Some("command"), "hunter2", "").unwrap(), "{ match = 'command ', stdout = 'x' }");
        assert_eq!(entry(None, "hunter2", "{{ all }}"), None);
    }

    #[test]
    fn a_task_without_a_call_gets_the_hint_of_the_one_before() {
        let tasks = Tasks::default();
        tasks.start(0, 0, task("Ask", "id"));
        tasks.note(0, 0, Some(&Asked { module: None, subject: "id".into(), stdout: "x" }));
        assert_eq!(tasks.end(0, 0).unwrap().task, "Ask");
        assert_eq!(tasks.end(0, 1).unwrap().task, "Ask");
        tasks.start(0, 2, task("Scripted", "id"));
        tasks.note(0, 2, None);
        assert_eq!(tasks.end(0, 2), None);
    }

    #[test]
    fn items_count_by_kind_and_a_retry_is_no_item() {
        let tasks = Tasks::default();
        tasks.start(0, 0, task("Loop", ""));
        tasks.start(0, 1, task("Loop", ""));
        let places =
            [(1, 7), (2, 8), (1, 9), (1, 7)].map(|(kind, call)| tasks.place(0, 1, kind, call).unwrap());
        assert_eq!(places.map(|place| (place.occurrence, place.item)), [(1, 0), (1, 0), (1, 1), (1, 0)]);
    }
}
