//! What the hosts that take commands share. They execute nothing; a script gives each command its result.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use crate::keys::{Keys, Slot, form};
use crate::syntax::diagnostic::Origin;

/// The user and the password that the generated inventory and the bundled stacks log in with.
pub const LOGIN: &str = "flakeline";

#[derive(Clone, Debug, Default)]
pub struct Script {
    steps: Vec<Step>,
    otherwise: ScriptEntry,
    pub answers: Option<AnswersFile>,
}

/// What `ansible-playbook -v` printed in one real run. Only its path is ever saved.
#[derive(Clone, Debug)]
pub struct AnswersFile {
    pub path: String,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
struct Step {
    pattern: Regex,
    entry: ScriptEntry,
}

#[derive(Clone, Debug, Default)]
pub struct ScriptEntry {
    /// Unset for the usual answer.
    pub stdout: Option<String>,
    pub stderr: String,
    pub exit: u32,
    /// Unset if it never ends.
    pub takes: Option<Duration>,
    /// Running it again does no harm, so the ledger ignores it.
    pub is_idempotent: bool,
}

impl ScriptEntry {
    /// Whether it says what a command gives, and not just how long that takes or how it counts.
    pub fn gives_result(&self) -> bool {
        self.stdout.is_some() || !self.stderr.is_empty() || self.exit != 0
    }
}

impl Script {
    pub fn entry_for(&self, command: &str) -> &ScriptEntry {
        self.steps
            .iter()
            .find(|step| step.pattern.is_match(command))
            .map_or(&self.otherwise, |step| &step.entry)
    }

    pub(super) fn keys(&mut self, keys: &mut Keys<'_>) {
        let takes = Slot::Or(&mut self.otherwise.takes, Some(Duration::ZERO));
        keys.key("takes", "How long the host works on each request.", form::pause(), takes);
        let takes = self.otherwise.takes;
        let blank = Step { pattern: ANYTHING.clone(), entry: ScriptEntry::default() };
        let step = form::table("step", "a step of `script`", blank, move |step, keys| step.keys(takes, keys));
        keys.key(
            "script",
            "The results of commands.",
            form::list(step),
            Slot::Or(&mut self.steps, Vec::new()),
        );
        let file = form::Form::new(
            form::Shape::Text,
            |node| Ok(AnswersFile { path: form::text().read(node)?, origin: node.origin.clone() }),
            |file: &AnswersFile| file.path.clone(),
        );
        let about = "The `-v` output of a real Ansible run, whose results the modules give.";
        keys.key("answers", about, file, Slot::Optional(&mut self.answers));
    }
}

static ANYTHING: LazyLock<Regex> = LazyLock::new(|| Regex::new("").expect("the pattern is a constant"));

impl Step {
    fn keys(&mut self, usual: Option<Duration>, keys: &mut Keys<'_>) {
        let Self { pattern, entry } = self;
        keys.key(
            "match",
            "A pattern for the command.",
            form::pattern(),
            Slot::Required(pattern, "\"^apt-get\""),
        );
        keys.key("stdout", "Its standard output.", form::text(), Slot::Optional(&mut entry.stdout));
        keys.key("stderr", "Its standard error.", form::text(), Slot::Or(&mut entry.stderr, String::new()));
        let status = form::count(0..=255).convert(|exit| exit as u32, |&exit| Some(exit.into()));
        keys.key("exit", "Its exit status.", status, Slot::Or(&mut entry.exit, 0));
        keys.key("takes", "How long it runs.", form::pause(), Slot::Or(&mut entry.takes, usual));
        keys.key(
            "idempotent",
            "Running it twice is no duplicate.",
            form::flag(),
            Slot::Or(&mut entry.is_idempotent, false),
        );
    }
}
