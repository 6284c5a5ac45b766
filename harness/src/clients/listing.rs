//! Asks `ansible-inventory` for an inventory's hosts, as the scenario's client will see them.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use flakeline_scenarios::diagnostic::{Diagnostic, Result};
use flakeline_scenarios::plan::inventory::{Lister, Listing, Question, VARIABLES};
use flakeline_scenarios::source::Source;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::stacks::ansible_line::Line;
use crate::os::process::find_program;

/// Before the name of a variable that holds another's rendered value.
const RENDERED: &str = "flakeline_";

/// It asks each question once, however many variants and values of params repeat it.
#[derive(Debug)]
pub struct AnsibleInventory {
    /// The scenario's folder.
    beside: PathBuf,
    known: Mutex<HashMap<String, Arc<Listing>>>,
}

impl AnsibleInventory {
    pub fn beside(source: &Source) -> Arc<dyn Lister> {
        let beside = source.directory.clone().or(std::env::current_dir().ok()).unwrap_or_default();
        Arc::new(Self { beside, known: Mutex::default() })
    }
}

impl Lister for AnsibleInventory {
    fn list(&self, question: &Question<'_>) -> Result<Arc<Listing>> {
        let directory = question.directory.map_or(self.beside.clone(), |own| self.beside.join(own));
        let asking = Asking { question, line: Line::of(question.client), directory };
        let key = format!("{:?}", (asking.arguments(), &asking.line, &question.client.env));
        if let Some(listing) = self.known.lock().get(&key) {
            return Ok(Arc::clone(listing));
        }
        let listing = Arc::new(asking.list()?);
        self.known.lock().insert(key, Arc::clone(&listing));
        Ok(listing)
    }
}

struct Asking<'a> {
    question: &'a Question<'a>,
    line: Line,
    directory: PathBuf,
}

impl Asking<'_> {
    fn problem(&self, message: String) -> Diagnostic {
        self.question.inventory.origin.problem(message)
    }

    /// The folder of the playbook, whose `group_vars` and `host_vars` count too.
    fn playbook_folder(&self) -> PathBuf {
        let mut playbooks = self.line.playbooks().map(|playbook| self.directory.join(playbook));
        let playbook = playbooks.find(|playbook| playbook.is_file());
        playbook.as_deref().and_then(Path::parent).unwrap_or(&self.directory).to_owned()
    }

    fn arguments(&self) -> Vec<String> {
        let inventory = self.question.inventory;
        let mut arguments = vec![
            "--list".to_owned(),
            format!("--inventory={}", inventory.source),
            format!("--playbook-dir={}", self.playbook_folder().display()),
        ];
        let limit = inventory.limit.as_deref().or(self.line.limit());
        arguments.extend(limit.map(|limit| format!("--limit={limit}")));
        arguments.extend(self.line.variable_arguments());
        arguments
    }

    fn start(&self, program: &str, arguments: &[String], env: &[(&str, &str)]) -> Result<Child> {
        let own_env = &self.question.client.env;
        let found = find_program(&self.line.sibling(program), own_env, &self.directory).ok_or_else(|| {
            let problem = self.problem(format!("reading an inventory needs the program `{program}`"));
            problem.help("install it: pip install ansible")
        })?;
        let mut command = Command::new(found);
        command.args(arguments).current_dir(&self.directory).envs(own_env.iter().cloned());
        command.envs([("ANSIBLE_NOCOLOR", "1"), ("ANSIBLE_VERBOSITY", "0")]).envs(env.iter().copied());
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        child.map_err(|error| self.problem(format!("cannot start `{program}`: {error}")))
    }

    fn finish(&self, program: &str, child: Child) -> Result<Value> {
        let source = &self.question.inventory.source;
        let failed = |said: String| {
            self.problem(format!("`{program}` cannot read the inventory `{source}`"))
                .help(format!("correct what it reports:\n{said}"))
        };
        let output = child.wait_with_output().map_err(|error| failed(error.to_string()))?;
        if !output.status.success() {
            return Err(failed(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
        }
        serde_json::from_slice(&output.stdout)
            .map_err(|error| failed(format!("its output is no JSON: {error}")))
    }

    fn ask(&self, arguments: &[String], env: &[(&str, &str)]) -> Result<Value> {
        let strict = [("ANSIBLE_INVENTORY_UNPARSED_FAILED", "1"), ("ANSIBLE_INVENTORY_EXPORT", "0")];
        let program = "ansible-inventory";
        self.finish(program, self.start(program, arguments, &[&strict[..], env].concat())?)
    }

    fn list(&self) -> Result<Listing> {
        let source = &self.question.inventory.source;
        // With a comma, it may be a list of hosts.
        if source.is_empty() || !(source.contains(',') || self.directory.join(source).exists()) {
            let problem = self.problem(format!("there is no inventory `{source}`"));
            let folder = self.directory.display();
            return Err(
                problem.help(format!("name a file or a folder; a relative path starts from {folder}"))
            );
        }
        if let Some(flag) = self.line.prompt() {
            let problem =
                self.question.client.origin.problem(format!("nobody can answer the prompt of `{flag}`"));
            return Err(problem
                .help("remove it: the hosts let any login in, and a vault takes --vault-password-file"));
        }
        let dump = self.start("ansible-config", &["dump", "--format", "json"].map(str::to_owned), &[]);
        let listed = self.ask(&self.arguments(), &[]);
        let config = dump.and_then(|dump| self.finish("ansible-config", dump));
        let (mut listing, config) = (hosts_in(&listed?), config?);
        let setting = |name: &str| Some(&config.as_array()?.iter().find(|it| it["name"] == name)?["value"]);
        let connection = self.line.connection().or_else(|| setting("DEFAULT_TRANSPORT")?.as_str());
        listing.connection = connection.map(str::to_owned);
        listing.ssh_port = setting("DEFAULT_REMOTE_PORT").and_then(|port| port.as_u64()?.try_into().ok());

        let variables = listing.hosts.values().flatten();
        let pending: BTreeSet<_> = variables.filter(|(_, it)| is_pending(it)).map(|(name, _)| name).collect();
        if !pending.is_empty() {
            let plugins = setting("INVENTORY_ENABLED").and_then(Value::as_array).into_iter().flatten();
            let plugins: Vec<_> = plugins.filter_map(Value::as_str).chain(["yaml", "auto"]).collect();
            let rendered = self.render(&pending, &plugins.join(","))?;
            for (host, variables) in &mut listing.hosts {
                for (name, value) in variables.iter_mut().filter(|(_, value)| is_pending(value)) {
                    let found = unwrapped(&rendered["_meta"]["hostvars"][host][format!("{RENDERED}{name}")]);
                    *value = if is_pending(found) { Value::Null } else { found.clone() };
                }
            }
        }
        Ok(listing)
    }

    /// `ansible-inventory` prints templates and vaulted values as they are written, but its plugin `constructed` can
    /// work them out.
    fn render(&self, variables: &BTreeSet<&String>, plugins: &str) -> Result<Value> {
        let compose: Map<_, _> =
            variables.iter().map(|name| (format!("{RENDERED}{name}"), json!(name))).collect();
        let plugin =
            json!({"plugin": "ansible.builtin.constructed", "use_vars_plugins": true, "compose": compose});
        let write = || {
            let folder = tempfile::tempdir()?;
            // The plugin sees only the variables beside the sources before it.
            for name in ["group_vars", "host_vars"] {
                std::os::unix::fs::symlink(self.playbook_folder().join(name), folder.path().join(name))?;
            }
            std::fs::write(folder.path().join("empty.yml"), "all: {hosts: {}}")?;
            std::fs::write(folder.path().join("constructed.yml"), plugin.to_string()).map(|()| folder)
        };
        let folder =
            write().map_err(|error| self.problem(format!("cannot write a temporary file: {error}")))?;
        let source = |name| format!("--inventory={}", folder.path().join(name).display());
        let arguments = [self.arguments(), ["empty.yml", "constructed.yml"].map(source).into()].concat();
        self.ask(
            &arguments,
            &[("ANSIBLE_INVENTORY_ENABLED", plugins), ("ANSIBLE_INVENTORY_USE_EXTRA_VARS", "1")],
        )
    }
}

/// Text from a dynamic inventory is marked as unsafe to render.
fn unwrapped(value: &Value) -> &Value {
    value.get("__ansible_unsafe").unwrap_or(value)
}

fn is_pending(value: &Value) -> bool {
    value.get("__ansible_vault").is_some()
        || value.as_str().is_some_and(|text| text.contains("{{") || text.contains("{%"))
}

/// Keeps only the variables that say where a host is, so no password gets further than this.
fn hosts_in(listed: &Value) -> Listing {
    let groups = listed.as_object().into_iter().flat_map(Map::values);
    let members = groups.filter_map(|group| group["hosts"].as_array()).flatten();
    let names: BTreeSet<&str> = members.filter_map(|name| unwrapped(name).as_str()).collect();
    let host = |name: &str| {
        let all = &listed["_meta"]["hostvars"][name];
        let variable = |key: &&str| {
            let value = all.get(*key).filter(|value| !value.is_null())?;
            Some(((*key).to_owned(), unwrapped(value).clone()))
        };
        (name.to_owned(), VARIABLES.iter().filter_map(variable).collect::<Map<_, _>>())
    };
    Listing { hosts: names.into_iter().map(host).collect(), ..Listing::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_without_variables_are_kept_and_passwords_are_not() {
        let listed = json!({
            "_meta": {"hostvars": {"b": {"ansible_host": {"__ansible_unsafe": "10.0.0.2"}, "ansible_password": "x"}}},
            "all": {"children": ["web"]},
            "web": {"hosts": ["a", {"__ansible_unsafe": "b"}]},
        });
        assert_eq!(json!(hosts_in(&listed).hosts), json!({"a": {}, "b": {"ansible_host": "10.0.0.2"}}));
    }
}
