//! Warnings for what is valid, and probably not what its writer meant.

use flakeline_faults::rule::{Hosts, Rule};
use flakeline_faults::symptom::Symptom;
use flakeline_reports::class::Class;
use flakeline_reports::gate::{Limit, Witness};

use super::Plan;
use super::hosts::{Group, Server};
use crate::syntax::diagnostic::{Diagnostic, Origin, nearest};
use crate::syntax::tree::{Node, Value};
use crate::syntax::{lookalike, read};
use crate::template;

/// `root` is the tree that `plan` was read from.
pub(crate) fn find(plan: &Plan, root: &Node, params: &[&str]) -> Vec<Diagnostic> {
    let mut warnings = misspelt_placeholders(plan, params);
    warnings
        .extend(root.get("faults").into_iter().flat_map(read::items).flat_map(|rule| plain_ones(plan, rule)));
    warnings.extend(plan.gate.limits.iter().filter_map(|limit| untested(plan, limit)));
    if plan.gate.limits.is_empty()
        && root.get("gate").is_some_and(|gate| gate.value != Value::Table(Vec::new()))
    {
        let problem = plan.gate.origin.problem("[gate] has no limit, so it cannot fail");
        warnings.push(problem.help("add one, such as max_failure_rate = \"0.1%\""));
    }
    warnings.extend(plan.rules.iter().filter_map(|rule| blind_pattern(plan, rule)));
    warnings.extend(pasted_words(plan));
    thousands(root, &mut warnings);
    warnings
}

/// A plain 1 is the only whole number that passes for a share, so it alone is taken silently for a count or a percentage.
fn plain_ones(plan: &Plan, rule: &Node) -> Vec<Diagnostic> {
    let one = |key| {
        let node = rule.get(key).filter(|node| !matches!(node.value, Value::Float(_)))?;
        (node.scalar()?.trim() == "1").then_some(&node.origin)
    };
    let hosts = one("hosts").zip(plan.hosts().next()).filter(|_| plan.hosts().nth(1).is_some());
    let hosts = hosts.map(|(origin, (first, _))| {
        origin
            .problem("`hosts = 1` is a share, and means every host")
            .help(format!("write \"{first}\" for one host, \"1%\" for one in a hundred, or \"100%\" for all"))
    });
    let chances = ["probability", "share"].into_iter().filter_map(|key| {
        let problem = one(key)?.problem(format!("`{key} = 1` means 100%"));
        Some(problem.help("write \"1%\" for one in a hundred, or \"100%\" if that is meant"))
    });
    let agents = one("from").filter(|_| plan.agent_count() > 1).map(|origin| {
        let problem = origin.problem("`from = 1` is a share, and means every agent");
        problem.help("write an agent's name for one, \"1%\" for one in a hundred, or \"100%\" for all")
    });
    hosts.into_iter().chain(agents).chain(chances).collect()
}

/// Only the port tells beforehand that a real server encrypts. During a run, the relay sees it.
fn blind_pattern(plan: &Plan, rule: &Rule) -> Option<Diagnostic> {
    let trigger = Some(&rule.trigger).filter(|trigger| trigger.pattern.is_some())?;
    let is_covered = |group: &&Group| {
        trigger.port.is_none_or(|port| port == group.port)
            && (!matches!(trigger.hosts, Hosts::Globs(_)) || trigger.names_any(&group.names))
    };
    let encrypts = |group: &&Group| {
        !group.server.is_simulated() && !group.server.is_tls() && [22, 443, 5986, 8443].contains(&group.port)
    };
    let port = plan.groups.iter().filter(is_covered).find(encrypts)?.port;
    let problem = format!("a real server on port {port} probably encrypts, and `match` cannot see into that");
    Some(plan.rule_origin(rule).problem(problem).help(
        "use a simulated host, or a plain server with tls = true, so that Flakeline ends the encryption",
    ))
}

/// For a limit on something that the scenario does not bring about.
fn untested(plan: &Plan, limit: &Limit) -> Option<Diagnostic> {
    let any_server = |has: fn(&Server) -> bool| plan.groups.iter().any(|group| has(&group.server));
    let (why, help) = match (limit.witness(), limit.class()) {
        (Witness::Warnings, _) if plan.client.warnings.is_empty() && !plan.client.is_long_lived() => (
            "the client has no `warnings` to look for",
            "add one to [client], such as warnings.retried = \"Will retry\"",
        ),
        (Witness::SimulatedHost, _) if !any_server(Server::is_simulated) => {
            ("only simulated hosts know of orphans", "use hosts with `serve`, or remove the limit")
        }
        (_, Some(class)) => {
            // A variant with no fault is a control, and a real server may fail in any way by itself.
            let is_open = plan.rules.is_empty()
                || any_server(|server| !server.is_simulated())
                || plan.client.classes.iter().any(|(own, _)| own == class.name());
            let faults = || plan.rules.iter().map(|rule| rule.fault.properties());
            let has_dns_fault = faults().any(|fault| fault.point.is_dns());
            let shows = |symptom| faults().any(|fault| fault.symptom == Some(symptom));
            match class {
                _ if is_open => return None,
                Class::Dns if !has_dns_fault && plan.network.origin().is_none() => {
                    ("no fault makes a look-up fail", "add a fault of kind `dns`, or limit another class")
                }
                Class::Refused if !shows(Symptom::Refused) && !has_dns_fault => (
                    "no fault refuses a connection",
                    "add a fault of kind `refuse` or `down`, or limit another class",
                ),
                Class::Unreachable if !shows(Symptom::Unreachable) && plan.network.origin().is_none() => (
                    "no fault makes a host unreachable",
                    "add a fault of kind `unreachable`, or limit another class",
                ),
                Class::Tls if !any_server(|server| server.is_tls() || server.is_winrm()) => {
                    ("no host speaks TLS", "give the hosts serve = \"https\", or limit another class")
                }
                Class::Crashed if plan.client.is_built_in() => {
                    ("a built-in client has no process that could crash", "limit another class")
                }
                _ => return None,
            }
        }
        _ => return None,
    };
    Some(
        plan.gate
            .origin_of(limit)
            .problem(format!("nothing here can make {} fail: {why}", limit.key()))
            .help(help),
    )
}

/// Commands are passed on as they are, so the program would be the first to stumble.
fn pasted_words(plan: &Plan) -> impl Iterator<Item = Diagnostic> {
    plan.commands().flat_map(|command| {
        command.words.iter().filter_map(|word| {
            let (_, found) = lookalike::find(word).find(|(at, found)| {
                matches!(found.stands_for, None | Some(' ')) || (*at, found.stands_for) == (0, Some('-'))
            })?;
            Some(command.origin.problem(format!("the word `{word}` holds {found}")).help(found.remedy()))
        })
    })
}

/// `5.000` is five to TOML, and five thousand in much of the world.
fn thousands(node: &Node, warnings: &mut Vec<Diagnostic>) {
    match (&node.value, &node.origin) {
        (Value::Table(entries), _) => entries.iter().for_each(|entry| thousands(&entry.node, warnings)),
        (Value::Array(items), _) => items.iter().for_each(|item| thousands(item, warnings)),
        (Value::Float(number @ 1.0..1000.0), Origin::Text(span))
            if number.fract() == 0.0 && span.len() == format!("{number:.3}").len() =>
        {
            let problem = node.origin.problem(format!("`{number:.3}` is read as {number}"));
            warnings.push(
                problem.help(format!("write {number}000 if the point marks thousands, or else {number}")),
            );
        }
        _ => {}
    }
}

/// `params` are the names of the scenario's params.
fn misspelt_placeholders(plan: &Plan, params: &[&str]) -> Vec<Diagnostic> {
    let known = [params, &template::RUN_TIME].concat();
    let mut warnings = Vec::new();
    for command in plan.commands() {
        for name in command
            .words
            .iter()
            .flat_map(|word| template::names(word))
            .filter(|name| name.len() > 2 && !name.starts_with("port_") && !known.contains(name))
        {
            warnings.extend(nearest(name, &known).map(|meant| {
                command
                    .origin
                    .problem(format!("`{{{name}}}` is no placeholder, so it stays as it is"))
                    .help(format!("did you mean `{{{meant}}}`?"))
            }));
        }
    }
    warnings
}
