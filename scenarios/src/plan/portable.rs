//! What a plan cannot have without the sandbox. A fault that cannot be produced truly is refused, not imitated.

use flakeline_faults::address::Family;
use flakeline_faults::engine::Keying;
use flakeline_faults::kinds::Needs;
use flakeline_faults::rule::Rule;
use flakeline_reports::gate::{Count, Limit, Traffic};

use super::Plan;
use super::client::Kind;
use crate::diagnostic::Diagnostic;

/// The first thing that needs the sandbox.
pub fn obstacle(plan: &Plan) -> Option<Diagnostic> {
    let rules = plan.rules.iter().zip(&plan.rule_origins).find_map(|(rule, origin)| {
        let named =
            if rule.name == rule.fault.kind() { String::new() } else { format!(" ({})", rule.fault.kind()) };
        Some(origin.problem(format!(
            "portable mode cannot produce the fault `{}`{named}: {}",
            rule.name,
            why_not(rule, plan)?
        )))
    });
    let addresses = || {
        let group = plan.groups.iter().find(|group| group.addresses != [Family::Ipv4])?;
        Some(
            group
                .origin
                .problem("in portable mode every host is at 127.0.0.1, so it cannot have `addresses`"),
        )
    };
    let network = || {
        Some(
            plan.network
                .origin
                .as_ref()?
                .problem("portable mode cannot change the machine's resolver or kernel settings"),
        )
    };
    let backends =
        || {
            let group = plan.groups.iter().find(|group| !group.is_target)?;
            Some(group.origin.problem(
                "in portable mode names do not resolve, so another server could not find these hosts",
            ))
        };
    let port = || {
        match &plan.client.kind {
        Kind::Exec(command) if command.mentions("host") && !command.mentions("port") => {
            Some(command.origin.problem("in portable mode hosts differ only by port, and the command has no {port}; write {host}:{port}"))
        }
        _ => None,
    }
    };
    let blind_gate = || {
        let limit = plan.gate.limits.iter().find(|limit| match limit {
            Limit::Count { of: Count::Strays, .. } | Limit::PerOperation { of: Traffic::Lookups, .. } => {
                !plan.client.is_built_in()
            }
            _ => false,
        })?;
        Some(plan.gate_origin.problem(format!(
            "portable mode cannot see this client's look-ups and strays, so it cannot judge {}",
            limit.key()
        )))
    };
    rules.or_else(blind_gate).or_else(addresses).or_else(network).or_else(backends).or_else(port)
}

fn why_not(rule: &Rule, plan: &Plan) -> Option<&'static str> {
    let trigger = &rule.trigger;
    match rule.fault.properties().needs {
        Needs::Packets => Some("it works on packets"),
        needs if needs == Needs::SecondAddress || trigger.address.is_some() => {
            Some("a host has only one address there")
        }
        // The built-in client tells the harness of each look-up and connection attempt.
        _ if plan.client.is_built_in() => None,
        Needs::Resolver | Needs::SecondAddress => {
            Some("only the built-in client asks the fleet's DNS server there")
        }
        Needs::Refusal if trigger.first.is_some() || trigger.watches_load() => {
            Some("a refusal closes the host's listener there, so single attempts cannot be told apart")
        }
        Needs::Refusal if !trigger.is_certain() && plan.keying() == Keying::Host => Some(
            "a refusal closes the host's listener there for one operation, and this client's operations cannot be told apart",
        ),
        Needs::Refusal | Needs::Host(_) | Needs::Nothing => None,
    }
}
