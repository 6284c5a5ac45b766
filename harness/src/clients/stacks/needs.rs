//! Checks that a stack's programs and libraries are installed, and says how to install them.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use flakeline_scenarios::diagnostic::Result;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::stacks::{Launch, Need, Stack};
use flakeline_scenarios::template;

use super::ansible_line::Line;
use super::build;
use crate::os::process::find_program;
use crate::os::shell::quoted;

const FIND_MODULES: &str =
    "import importlib.util as u, sys; print(*[name for name in sys.argv[1:] if not u.find_spec(name)])";

pub fn check(plan: &Plan, stack: &Stack, directory: &Path) -> Result<()> {
    let (name, origin) = (stack.info.name, &plan.client.origin);
    let find = |program: &str, install: &str| {
        let missing = || {
            origin
                .problem(format!("the `{name}` stack needs the program `{program}`"))
                .help(format!("install it: {install}"))
        };
        find_program(program, &plan.client.env, directory).ok_or_else(missing)
    };
    let (mut programs, mut modules, mut how_to_install) = (Vec::new(), Vec::new(), "");
    for need in (stack.info.needs)(stack, &plan.groups) {
        match need {
            Need::Program(program @ "ansible-playbook", install) => {
                programs.push(find(&Line::of(&plan.client).sibling(program), install)?)
            }
            Need::Program(program, install) => {
                how_to_install = install;
                programs.push(find(stack.text("program").unwrap_or(program), install)?)
            }
            Need::File(path, install) if !Path::new(path).exists() => {
                return Err(origin
                    .problem(format!("the `{name}` stack needs {path}"))
                    .help(format!("install it: {install}")));
            }
            Need::File(..) => {}
            Need::Module(module, package) => modules.push((module, package)),
        }
    }
    if let Launch::CompiledWorker(how) = stack.info.launch {
        build::worker(stack, how, &plan.client.env, directory).map_err(|error| {
            let problem = origin.problem(format!("cannot compile the `{name}` stack's adapter: {error:#}"));
            problem.help(format!("if the compiler is missing, install it: {how_to_install}"))
        })?;
    }
    if let Some(program) = stack.words("command").next().filter(|it| template::names(it).next().is_none()) {
        find(program, "").map_err(|problem| problem.help("install it, or give its path"))?;
    }
    let mut python = stack.text("python").unwrap_or("python3").to_owned();
    if let Launch::Ansible(_) = stack.info.launch {
        python = interpreter_of(&programs[0]).map_or(python, |path| path.to_string_lossy().into_owned());
        let is_missing = |playbook: &&str| {
            template::names(playbook).next().is_none() && !directory.join(playbook).is_file()
        };
        if let Some(playbook) = stack.text("playbook").filter(is_missing) {
            return Err(origin
                .problem(format!("there is no playbook `{playbook}`"))
                .help(format!("a relative path starts from {}", directory.display())));
        }
    }
    if modules.is_empty() {
        return Ok(());
    }
    let mut command = Command::new(find(&python, "sudo apt-get install python3")?);
    command
        .args(["-c", FIND_MODULES])
        .args(modules.iter().map(|(module, _)| module))
        .envs(plan.client.env.iter().cloned());
    let missing = command
        .current_dir(directory)
        .stdin(Stdio::null())
        .output()
        .map(|output| output.stdout)
        .unwrap_or_default();
    let missing = String::from_utf8_lossy(&missing);
    match modules.iter().find(|(module, _)| missing.split_whitespace().any(|name| name == *module)) {
        None => Ok(()),
        Some((module, package)) => {
            let problem = origin.problem(format!("the `{name}` stack needs the Python module `{module}`"));
            Err(problem.help(format!("install it: {} -m pip install {}", quoted(&python), quoted(package))))
        }
    }
}

/// The Python that a console script names in its first line.
fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let text = std::fs::read_to_string(script).ok()?;
    let path = PathBuf::from(text.lines().next()?.strip_prefix("#!")?.trim());
    (path.is_file() && path.file_name()?.to_str()?.starts_with("python")).then_some(path)
}
