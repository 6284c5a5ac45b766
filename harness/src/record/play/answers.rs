//! `answers`: finds the result that a call had in the output of a real run.

use std::collections::HashMap;
use std::path::Path;

use flakeline_scenarios::diagnostic;
use flakeline_scenarios::plan::Plan;
use serde_json::{Map, Value, json};

use super::call::{Call, line};
use super::log::{self, Logged};
use super::tasks::Place;

pub struct Answers {
    logged: Vec<Logged>,
    /// Positions in `logged`, in order.
    by_task: HashMap<String, Vec<usize>>,
    by_command: HashMap<String, Vec<usize>>,
    with_arguments: Vec<usize>,
}

/// Each file that the plan's hosts name, by that name.
pub fn read_all(plan: &Plan, directory: &Path) -> diagnostic::Result<HashMap<String, Answers>> {
    let mut all = HashMap::new();
    for file in plan.groups.iter().filter_map(|group| group.server.script()?.answers.as_ref()) {
        if all.contains_key(&file.path) {
            continue;
        }
        let (path, how) = (directory.join(&file.path), "ansible-playbook -v site.yml > last-night.log");
        let bytes = std::fs::read(&path).map_err(|error| {
            let problem = file.origin.problem(format!("cannot read `answers`, {}: {error}", path.display()));
            problem.help(format!("correct the path, or save a real run's output there: {how}"))
        })?;
        let answers = Answers::new(log::read(&bytes));
        if answers.logged.is_empty() {
            let problem =
                file.origin.problem(format!("`answers`, {}, holds no module's result", path.display()));
            return Err(problem.help(format!("Ansible prints them with -v and its default callback: {how}")));
        }
        all.insert(file.path.clone(), answers);
    }
    Ok(all)
}

/// `command` splits its line into words, so a log has it without the quotes.
fn unquoted(command: &str) -> String {
    command.replace(['"', '\''], "").split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Whether a banner could be that of a task whose name has variables in it.
fn fills(template: &str, banner: &str) -> bool {
    let Some((head, tail)) = template.split_once("{{") else { return template == banner };
    let parts = tail.split("{{").map(|part| part.split_once("}}").map_or("", |(_, literal)| literal));
    let mut literals: Vec<_> = parts.collect();
    let last = literals.pop().unwrap_or_default();
    let middle = banner.strip_prefix(head).and_then(|rest| rest.strip_suffix(last));
    middle
        .and_then(|middle| {
            literals.into_iter().try_fold(middle, |rest, literal| Some(rest.split_once(literal)?.1))
        })
        .is_some()
}

/// A task may call other modules on the way to its own, as `copy` calls `stat`, and the log has only the last result.
fn fits(call: &Call<'_>, result: &Map<String, Value>) -> bool {
    let has = |key| result.contains_key(key);
    match call.module() {
        "" => has("rc") && has("stdout") && !has("cmd"),
        "command" | "shell" => has("rc") && has("cmd"),
        "setup" => result.get("ansible_facts").is_some_and(|facts| facts.get("module_setup").is_some()),
        "stat" => has("stat"),
        "slurp" => has("content"),
        "find" => has("files"),
        "ping" => has("ping"),
        "async_status" | "updates" => false,
        _ => true,
    }
}

impl Answers {
    fn new(logged: Vec<Logged>) -> Self {
        let (mut by_task, mut by_command) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (position, one) in logged.iter().enumerate() {
            by_task.entry(one.task.clone()).or_default().push(position);
            if let Some(command) = one.result.get("cmd").and_then(line) {
                by_command.entry(unquoted(&command)).or_default().push(position);
            }
        }
        let with_arguments =
            (0..logged.len()).filter(|&position| logged[position].arguments.is_some()).collect();
        Self { logged, by_task, by_command, with_arguments }
    }

    /// `place` is known if the client tells of its tasks.
    pub(super) fn to(&self, call: &Call<'_>, place: Option<&Place>, host: &str) -> Option<Value> {
        let result = &self.find(call, place, host)?.result;
        match call.is_copys_query() && !result.contains_key("failed") {
            true if result.get("changed") == Some(&Value::Bool(true)) => None,
            true => Some(json!({"changed": false, "files": [], "directories": [], "symlinks": []})),
            false => Some(result.clone().into()),
        }
    }

    /// The host's own results come first. One that the log lacks takes another's, unless that is a failure.
    fn find(&self, call: &Call<'_>, place: Option<&Place>, host: &str) -> Option<&Logged> {
        let (alike, in_task) =
            (self.alike(call), place.map(|place| self.in_task(&place.task)).unwrap_or_default());
        let both: Vec<_> = alike.iter().copied().filter(|it| in_task.binary_search(it).is_ok()).collect();
        let (origin, occurrence, item) =
            place.map_or((host, 0, 0), |it| (&it.origin, it.occurrence, it.item));
        let among = |is_wanted: &dyn Fn(&Logged) -> bool| {
            [(&both, 0), (&alike, 0), (&in_task, item)].into_iter().find_map(|(positions, item)| {
                let all = positions.iter().map(|&position| &self.logged[position]);
                let mut found: Vec<_> = all.filter(|one| is_wanted(one) && fits(call, &one.result)).collect();
                let host = &found.first().copied()?.host;
                found.retain(|one| one.host == *host);
                let items = found.chunk_by(|a, b| a.banner == b.banner).take(occurrence + 1).last()?;
                items.get(item).or(items.last()).copied()
            })
        };
        among(&|one| one.host.eq_ignore_ascii_case(origin)).or_else(|| among(&|one| !one.has_failed))
    }

    /// The results of the same command, or of a module that had these arguments.
    fn alike(&self, call: &Call<'_>) -> Vec<usize> {
        if let Some(command) = call.command() {
            return self.by_command.get(&unquoted(&command)).cloned().unwrap_or_default();
        }
        let Some((_, given)) = call.module.filter(|(_, given)| !given.is_empty()) else { return Vec::new() };
        let had = |logged: &Map<_, _>| given.iter().all(|(name, value)| logged.get(name) == Some(value));
        self.with_arguments
            .iter()
            .copied()
            .filter(|&it| self.logged[it].arguments.as_ref().is_some_and(had))
            .collect()
    }

    fn in_task(&self, name: &str) -> Vec<usize> {
        let banners = self.by_task.iter().filter(|(banner, _)| fills(name, banner));
        let mut positions: Vec<_> = banners.flat_map(|(_, positions)| positions).copied().collect();
        positions.sort_unstable();
        positions
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &str = r#"
TASK [Version] ***
changed: [a] => {"changed": true, "cmd": ["app", "-c", "x y"], "rc": 0, "stdout": "a1"}
fatal: [b]: FAILED! => {"changed": true, "cmd": ["app", "-c", "x y"], "rc": 1, "stdout": "b1"}
TASK [Look in /opt now] ***
ok: [a] => (item=1) => {"changed": false, "stat": {}, "stdout": "first"}
ok: [b] => (item=1) => {"changed": false, "stat": {}, "stdout": "b's"}
ok: [a] => (item=2) => {"changed": false, "stat": {}, "stdout": "second"}
TASK [Version] ***
changed: [a] => {"changed": true, "cmd": ["app", "-c", "x y"], "rc": 0, "stdout": "a2"}
TASK [Copy] ***
ok: [a] => {"changed": false, "stdout": "same", "invocation": {"module_args": {"dest": "/d", "mode": null}}}
changed: [b] => {"changed": true}
"#;

    /// `place` has the task, its occurrence and the item.
    fn ask(module: &str, arguments: Value, host: &str, place: Option<(&str, usize, usize)>) -> Value {
        let call = Call { text: "", module: Some((module, arguments.as_object().unwrap())) };
        let place = place.map(|(task, occurrence, item)| Place {
            task: task.into(),
            origin: host.into(),
            occurrence,
            item,
        });
        Answers::new(log::read(LOG.as_bytes())).to(&call, place.as_ref(), host).into()
    }

    #[test]
    fn a_command_is_found_by_its_line_or_else_by_its_task() {
        let run =
            |line, host, place| ask("command", json!({"_raw_params": line}), host, place)["stdout"].take();
        assert_eq!(["a", "b", "new"].map(|host| run("app -c 'x y'", host, None)), ["a1", "b1", "a1"]);
        assert_eq!(
            [0, 1, 2].map(|nth| run("app -c 'x y'", "a", Some(("Version", nth, 0)))),
            ["a1", "a2", "a2"]
        );
        assert_eq!(run("app --today", "a", Some(("Version", 0, 0))), "a1");
        assert_eq!(run("app --today", "a", Some(("Other", 0, 0))), Value::Null);
    }

    #[test]
    fn a_loops_items_are_answered_in_turn() {
        let look = |host, item| {
            ask("win_stat", json!({}), host, Some(("Look in {{ a }} now", 0, item)))["stdout"].take()
        };
        assert_eq!(
            [look("a", 0), look("a", 1), look("b", 0), look("new", 1)],
            ["first", "second", "b's", "second"]
        );
    }

    #[test]
    fn a_module_on_the_way_does_not_get_the_tasks_result() {
        let (place, query) = (Some(("Copy", 0, 0)), json!({"_copy_mode": "query"}));
        assert_eq!(ask("stat", json!({"dest": "/d"}), "a", place), Value::Null);
        assert_eq!(ask("copy", json!({"dest": "/d"}), "a", None)["stdout"], "same");
        assert_eq!(ask("win_copy", query.clone(), "a", place)["files"], json!([]));
        assert_eq!(ask("win_copy", query, "b", place), Value::Null);
    }
}
