//! What can be known to be wrong with a scenario on this machine before anything starts.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flakeline_reports::gate::Limit;
use flakeline_reports::history::{Mode, Shard, millis};
use flakeline_reports::judge::{budget_warning, leniences};
use flakeline_scenarios::diagnostic::{self, Diagnostic, Severity};
use flakeline_scenarios::document::Scenario;
use flakeline_scenarios::plan::hosts::Server;
use flakeline_scenarios::plan::{Command, Plan};
use flakeline_scenarios::source::Source;
use flakeline_scenarios::template;

use crate::clients::stacks;
use crate::exit::{Located, bad_input, log};
use crate::fleet::kdc;
use crate::os::machine;
use crate::os::process::find_program;

pub fn directory(scenario: &Scenario, source: &Source) -> Result<PathBuf> {
    let beside = source
        .directory
        .clone()
        .map_or_else(std::env::current_dir, Ok)
        .context("cannot find the current directory")?;
    match scenario.directory.as_ref().map(|own| beside.join(own)) {
        Some(own) if !own.is_dir() => Err(bad_input(format!(
            "the scenario's `directory`, {}, is no folder here; change or remove that key",
            own.display()
        ))),
        own => Ok(own.unwrap_or(beside)),
    }
}

pub fn check(scenario: &Scenario, source: &Source) -> Result<()> {
    let directory = directory(scenario, source)?;
    scenario.variants.iter().try_for_each(|variant| check_plan(&variant.plan, &directory)).within(source)
}

fn check_plan(plan: &Plan, directory: &Path) -> diagnostic::Result<()> {
    plan.client.command().map_or(Ok(()), |command| check_program(command, &plan.client.env, directory))?;
    if let Some(lacking) = plan
        .requires
        .iter()
        .find(|required| find_program(&required.program, &plan.client.env, directory).is_none())
    {
        let problem = lacking.origin.problem(format!("the scenario needs the program `{}`", lacking.program));
        return Err(problem.help(format!("install it: {}", lacking.install)));
    }
    plan.client.stack().map_or(Ok(()), |stack| stacks::needs::check(plan, stack, directory))?;
    if let Some((origin, program)) = plan.kerberos_wanted_by().zip(kdc::missing_program()) {
        let problem = origin.problem(format!("Kerberos needs the program `{program}` of MIT's KDC"));
        return Err(problem.help(kdc::REMEDY));
    }
    crate::record::play::answers::read_all(plan, directory)?;
    for group in &plan.groups {
        match &group.server {
            Server::Command(server) => check_program(&server.command, &server.env, directory)?,
            Server::Container(_) if !cfg!(feature = "containers") => {
                return Err(group
                    .origin
                    .problem("this Flakeline was built without containers")
                    .help("install it with its default features"));
            }
            _ => {}
        }
    }
    match plan.network.sysctls().iter().find(|sysctl| !Path::new("/proc/sys").join(&sysctl.path).is_file()) {
        None => Ok(()),
        Some(sysctl) => {
            let (folder, name) = sysctl.path.rsplit_once('/').unwrap_or_default();
            let known =
                std::fs::read_dir(Path::new("/proc/sys").join(folder)).into_iter().flatten().flatten();
            let known: Vec<_> = known.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
            let problem = sysctl
                .origin
                .problem(format!("this kernel has no setting `{}`", sysctl.path.replace('/', ".")));
            Err(problem.help(
                diagnostic::nearest(name, &known)
                    .map_or("`sysctl net` lists them".to_owned(), |meant| format!("did you mean `{meant}`?")),
            ))
        }
    }
}

fn check_program(command: &Command, env: &[(String, String)], directory: &Path) -> diagnostic::Result<()> {
    let program = &command.words[0];
    if template::names(program).any(|name| template::RUN_TIME.contains(&name))
        || find_program(program, env, directory).is_some()
    {
        return Ok(());
    }
    let help = match (program.contains('/'), directory.join(program).is_file()) {
        (true, true) => format!(
            "make it executable: chmod +x {}",
            crate::os::shell::quoted(&directory.join(program).to_string_lossy())
        ),
        (false, true) => format!("a program in that folder is written `./{program}`"),
        _ if program.contains(' ') => {
            "give the program and each argument as words of their own; no shell splits them".to_owned()
        }
        (true, false) => format!("a relative path starts from {}", directory.display()),
        (false, false) => "install it, or give its path".to_owned(),
    };
    Err(command.origin.problem(format!("cannot find the program `{program}`")).help(help))
}

pub fn check_shard(scenario: &Scenario, shard: Shard) -> diagnostic::Result<()> {
    for plan in scenario.variants.iter().map(|variant| &variant.plan) {
        if plan.client.is_suite() {
            let problem =
                plan.client.origin.problem("shards divide the hosts, and each test may need them all");
            return Err(problem.help("run without --shard, and give each machine its own --seed"));
        }
        let hosts = (plan.targets().len() as u64).min(plan.operations().unwrap_or(u64::MAX));
        if hosts < shard.of {
            let flag = diagnostic::Origin::flag(format!("--shard {}/{}", shard.index, shard.of));
            return Err(flag
                .problem(format!("only {hosts} hosts get operations, so some shards would be empty"))
                .help("use fewer shards"));
        }
        if let Some(rule) = plan.rules.iter().find(|rule| rule.trigger.fleet_wide) {
            return Err(plan
                .rule_origin(rule)
                .problem("a shard sees only its own part of the fleet's load")
                .help("use across = \"host\", or run without --shard"));
        }
        if plan.gate.stop_early {
            return Err(plan
                .gate
                .origin
                .problem("shards cannot agree on when to stop")
                .help("remove `stop_early`, or run without --shard"));
        }
    }
    Ok(())
}

/// Sizes are checked if the number of seeds is given.
pub fn warn(scenario: &Scenario, source: &Source, repeat: Option<u64>) {
    let gates = scenario.variants.iter().flat_map(|variant| gate_warnings(&variant.plan, repeat));
    let mut said = HashSet::new();
    for warning in scenario.warnings.iter().cloned().chain(gates) {
        let rendered = warning.render(source, Severity::Warning);
        if said.insert(rendered.clone()) {
            log(rendered);
        }
    }
}

/// For a gate that cannot fail, cannot pass, or cannot stop.
fn gate_warnings(plan: &Plan, repeat: Option<u64>) -> Vec<Diagnostic> {
    let operations = plan.operations().zip(repeat).map(|(each, repeat)| each.saturating_mul(repeat));
    let mut warnings: Vec<_> = leniences(&plan.gate(), operations, Some(millis(plan.client.timeout())))
        .into_iter()
        .map(|found| {
            plan.gate.origin_of(&plan.gate.limits[found.limit]).problem(found.problem).help(found.remedy)
        })
        .collect();
    let budget = repeat.and_then(|repeat| {
        budget_warning(&plan.gate(), operations, plan.targets().len() as u64 * repeat, repeat)
    });
    warnings.extend(budget.map(|budget| plan.gate.origin.problem(budget)));
    let has_only_rates = plan.gate.limits.iter().all(|limit| matches!(limit, Limit::Rate { .. }));
    if plan.gate.stop_early && has_only_rates && plan.client.is_batch() && repeat == Some(1) {
        let problem = plan
            .gate
            .origin
            .problem("a batch's rate is judged at its end, so `stop_early` stops only between seeds");
        warnings.push(problem.help("run a smaller batch with --repeat, or add a count such as max_failures"));
    }
    warnings
}

pub fn check_descriptors(scenario: &Scenario, mode: Mode) -> Result<()> {
    let limit = machine::raise_descriptor_limit();
    for plan in scenario.variants.iter().map(|variant| &variant.plan) {
        let listeners =
            if crate::network::capabilities(mode).own_addresses { 0 } else { plan.hosts().count() as u64 };
        let (in_flight, pooled) = (plan.concurrency(), plan.targets().len() as u64 * plan.load.per_host);
        let keeps_pool = plan.client.stack().is_some_and(|stack| stack.flag("pool") != Some(false));
        let connections =
            if keeps_pool { pooled.min(plan.operations().unwrap_or(in_flight)) } else { in_flight };
        let ends = 1
            + u64::from(plan.client.is_built_in())
            + u64::from(plan.groups.iter().any(|group| !group.server.is_simulated()));
        let pipes = if plan.client.is_built_in() { 0 } else { 4 * in_flight };
        let needed = 64 + listeners + connections * ends + pipes + 12 * plan.agent_count() as u64;
        ensure!(
            needed <= limit,
            "this run needs about {needed} descriptors and the limit is {limit}; raise it (`ulimit -Hn`, or `docker run --ulimit nofile={needed}`), \
             or use fewer hosts or less concurrency"
        );
    }
    Ok(())
}
