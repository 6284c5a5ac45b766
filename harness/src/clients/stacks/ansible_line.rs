//! What the user's own Ansible command line says about the inventory.

use std::path::Path;

use flakeline_scenarios::plan::client::Client;
use flakeline_scenarios::plan::stacks::Launch;
use flakeline_scenarios::template;

/// The flags of `ansible-playbook` that matter here and take a value, each with its long form first.
const EXTRA_VARS: &[&str] = &["--extra-vars", "-e"];
const VAULT_ID: &[&str] = &["--vault-id"];
const VAULT_FILE: &[&str] = &["--vault-password-file", "--vault-pass-file"];
const LIMIT: &[&str] = &["--limit", "-l"];
const CONNECTION: &[&str] = &["--connection", "-c"];
const INVENTORY: &[&str] = &["--inventory", "--inventory-file", "-i"];
const WITH_VALUE: [&[&str]; 6] = [EXTRA_VARS, VAULT_ID, VAULT_FILE, LIMIT, CONNECTION, INVENTORY];
const PROMPTS: [&str; 8] = [
    "-k",
    "--ask-pass",
    "-K",
    "--ask-become-pass",
    "-J",
    "--ask-vault-pass",
    "--ask-vault-password",
    "--step",
];

#[derive(Debug, Default)]
pub struct Line {
    /// Unset if the command is a script of the user's, whose arguments mean nothing here.
    program: Option<String>,
    /// Each flag's long form, and its value.
    flags: Vec<(&'static str, String)>,
    others: Vec<String>,
}

impl Line {
    /// Empty for any client but the `ansible` stack.
    pub fn of(client: &Client) -> Self {
        let Some(stack) = client.stack().filter(|stack| matches!(stack.info.launch, Launch::Ansible(_)))
        else {
            return Self::default();
        };
        let vars = stack.options.get("vars").map(|vars| format!("--extra-vars={vars}"));
        let mut command = stack.words("command");
        let program = command.next().unwrap_or("ansible-playbook");
        let arguments =
            command.chain(vars.as_deref()).chain(stack.words("args")).chain(stack.text("playbook"));
        Self::parse(program, arguments)
    }

    fn parse<'a>(program: &str, mut arguments: impl Iterator<Item = &'a str>) -> Self {
        if !Path::new(program).file_name().is_some_and(|name| name == "ansible-playbook" || name == "ansible")
        {
            return Self::default();
        }
        let mut line = Self { program: Some(program.to_owned()), ..Self::default() };
        while let Some(word) = arguments.next() {
            let (flag, attached) = match word.split_once('=') {
                Some((flag, value)) if word.starts_with("--") => (flag, Some(value)),
                _ if word.starts_with("--") => (word, None),
                _ => match word.split_at_checked(2) {
                    Some((flag, value)) if !value.is_empty() => (flag, Some(value.trim_start_matches('='))),
                    _ => (word, None),
                },
            };
            match WITH_VALUE.iter().find(|forms| forms.contains(&flag)) {
                Some(forms) => {
                    let value = attached.or_else(|| arguments.next());
                    line.flags.extend(value.map(|value| (forms[0], value.to_owned())));
                }
                None => line.others.push(word.to_owned()),
            }
        }
        line
    }

    fn last(&self, forms: &[&str]) -> Option<&str> {
        self.flags.iter().rfind(|(flag, _)| *flag == forms[0]).map(|(_, value)| value.as_str())
    }

    pub fn limit(&self) -> Option<&str> {
        self.last(LIMIT)
    }

    pub fn connection(&self) -> Option<&str> {
        self.last(CONNECTION)
    }

    /// Whether the command is Ansible itself, and names no inventory.
    pub fn takes_inventory(&self) -> bool {
        self.program.is_some() && self.last(INVENTORY).is_none()
    }

    /// A flag that makes Ansible wait for a person.
    pub fn prompt(&self) -> Option<&str> {
        self.others.iter().map(String::as_str).find(|word| PROMPTS.contains(word))
    }

    pub fn playbooks(&self) -> impl Iterator<Item = &str> {
        self.others
            .iter()
            .map(String::as_str)
            .filter(|word| word.ends_with(".yml") || word.ends_with(".yaml"))
    }

    /// The arguments that give variables or unlock them, but for those that need the run's own files.
    pub fn variable_arguments(&self) -> impl Iterator<Item = String> {
        let is_late = |value: &str| {
            value.starts_with(['@', '{'])
                && template::names(value.split('/').next().unwrap_or_default())
                    .any(|name| template::RUN_TIME.contains(&name))
        };
        let wanted = [EXTRA_VARS[0], VAULT_ID[0], VAULT_FILE[0]];
        let flags = self.flags.iter().filter(move |(flag, value)| wanted.contains(flag) && !is_late(value));
        flags.map(|(flag, value)| format!("{flag}={value}"))
    }

    /// Another program of the same Ansible, to be looked up as the command's own is.
    pub fn sibling(&self, name: &str) -> String {
        let program = Path::new(self.program.as_deref().unwrap_or(name));
        program.with_file_name(name).to_string_lossy().into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_found_in_each_of_their_forms() {
        let words = "-ea=1 -e @x.yml -vv plays/site.yml --limit=web -l db -cwinrm --vault-pass-file key -e @{files}/v -K";
        let line = Line::parse("venv/bin/ansible-playbook", words.split(' '));
        assert_eq!(
            line.variable_arguments().collect::<Vec<_>>(),
            ["--extra-vars=a=1", "--extra-vars=@x.yml", "--vault-password-file=key"]
        );
        assert_eq!([line.limit(), line.connection(), line.prompt()], ["db", "winrm", "-K"].map(Some));
        assert_eq!(line.playbooks().collect::<Vec<_>>(), ["plays/site.yml"]);
        assert_eq!(line.sibling("ansible-inventory"), "venv/bin/ansible-inventory");
        assert!(line.takes_inventory() && !Line::parse("ansible", ["-i", "x"].into_iter()).takes_inventory());
    }

    #[test]
    fn a_scripts_arguments_are_its_own() {
        let line = Line::parse("./deploy.sh", ["-l", "web"].into_iter());
        assert_eq!((line.limit(), line.takes_inventory()), (None, false));
        assert_eq!(line.sibling("ansible-inventory"), "ansible-inventory");
    }
}
