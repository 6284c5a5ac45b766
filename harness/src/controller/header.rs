//! The first line of a history.

use std::time::{Duration, SystemTime};

use flakeline_faults::kinds::Point;
use flakeline_faults::rule::Rule;
use flakeline_reports::history::{FaultHeader, FaultWindow, Header, VERSION, VariantHeader, millis};
use flakeline_reports::text::one_line;
use flakeline_scenarios::document::Variant;

use super::run::Run;
use crate::os::shell::quoted;
use crate::record::secrets;

pub(super) fn describe(run: &Run) -> Header {
    let has_passwords =
        run.scenario.variants.iter().any(|variant| variant.plan.inventories().next().is_some());
    let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let arguments = arguments.map(|word| if has_passwords { secrets::hide_assigned(&word) } else { word });
    Header {
        version: VERSION,
        flakeline: env!("CARGO_PKG_VERSION").to_owned(),
        scenario: run.scenario.name.clone(),
        about: run.scenario.about.clone(),
        seed: run.seeds.first,
        repeat: run.seeds.count,
        mode: run.testbed.mode,
        mode_reason: run.testbed.mode_reason.clone(),
        command: repeating(arguments, run.seeds.first),
        directory: run.testbed.directory.to_string_lossy().into_owned(),
        started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        shard: run.seeds.shard,
        variants: run.scenario.variants.iter().map(|variant| describe_variant(variant, run)).collect(),
    }
}

fn describe_variant(variant: &Variant, run: &Run) -> VariantHeader {
    let plan = &variant.plan;
    let mut scenario = plan.to_json();
    if plan.inventories().next().is_some() {
        let client = scenario["client"].as_object_mut().into_iter().flatten();
        let is_pattern = |key: &str| ["classes", "warnings", "expect_output"].contains(&key);
        client.filter(|(key, _)| !is_pattern(key)).for_each(|(_, value)| secrets::hide_in_settings(value));
    }
    let (boosts, weighing) = run.boosts_of(&variant.name);
    VariantHeader {
        name: variant.name.clone(),
        expect: variant.expect,
        hosts: if run.focus.is_some() { 1 } else { plan.targets().len() as u64 },
        boosts,
        weighing,
        operations: plan
            .operations()
            .map(|all| run.focus.as_ref().map_or(all, |focus| focus.ops.len() as u64)),
        timeout_ms: Some(millis(plan.client.timeout())),
        gate: plan.gate(),
        faults: plan.rules.iter().map(describe_rule).collect(),
        scenario,
    }
}

fn describe_rule(rule: &Rule) -> FaultHeader {
    FaultHeader {
        name: rule.name.clone(),
        kind: rule.fault.kind().to_owned(),
        window: rule.trigger.window.as_ref().map(|window| FaultWindow {
            start_ms: millis(window.span.start),
            end_ms: (window.span.end != Duration::MAX).then(|| millis(window.span.end)),
            period_ms: window.period.map(millis),
        }),
        forces_race: rule.fault.properties().forces_race,
        if_missed: if_missed(rule),
    }
}

/// The likeliest reason for a rule to have no opportunity, where its keys suggest one.
fn if_missed(rule: &Rule) -> Option<String> {
    let (trigger, point) = (&rule.trigger, rule.fault.properties().point);
    if trigger.reads_content() {
        let pattern = trigger.pattern.as_ref().map(|pattern| format!("matched `{}`", pattern.as_str()));
        let path = trigger.path.as_ref().map(|path| format!("had the path `{path}`"));
        let wanted: Vec<_> = pattern.into_iter().chain(path).collect();
        let when = if trigger.window.is_some() { " in its window" } else { "" };
        return Some(format!(
            "No request{when} {}. Compare that with what the client sends, letter case included.",
            one_line(&wanted.join(" and "), 200)
        ));
    }
    let advice = match trigger.window.as_ref().map(|_| point)? {
        Point::Now | Point::Connection => {
            "No connection that it covers was open at that time. Move the window, or widen the rule."
        }
        Point::Request | Point::Response => {
            "No request or response that it covers began in its window. To cut a connection that is only open, such as a subscription, set at = \"now\"."
        }
        point if point.is_dns() => {
            "The client looked up no host that it covers in its window. It may have kept a connection, or an address."
        }
        point if point.is_per_connection() => {
            "The client opened no connection that it covers in its window. To cut those that are open already, use a cut with at = \"now\"."
        }
        _ => "No traffic that it covers came in its window. Move the window, or widen the rule.",
    };
    Some(advice.to_owned())
}

/// The command line with the seed made explicit, and without `--out` and `--save`, whose places are taken.
fn repeating(mut arguments: impl Iterator<Item = String>, seed: u64) -> String {
    let mut words = vec!["flakeline".to_owned()];
    let mut client = Vec::new();
    while let Some(word) = arguments.next() {
        match word.as_str() {
            "--" => client.extend([word].into_iter().chain(&mut arguments)),
            "--out" | "--seed" | "--save" => drop(arguments.next()),
            _ if ["--out=", "--seed=", "--save="].iter().any(|flag| word.starts_with(flag)) => {}
            _ => words.push(word),
        }
    }
    if words.get(1).is_none_or(|command| command != "replay") {
        words.extend(["--seed".to_owned(), seed.to_string()]);
    }
    words.iter().chain(&client).map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_repeating_command_has_the_seed_and_survives_a_shell() {
        let arguments = [
            "exec",
            "--out",
            "a b",
            "--fault",
            "refuse:1%",
            "--seed=3",
            "--",
            "sh",
            "-c",
            "echo '$x'",
            "--out",
        ];
        let command = repeating(arguments.map(str::to_owned).into_iter(), 3);
        let expected = [
            "flakeline",
            "exec",
            "--fault",
            "refuse:1%",
            "--seed",
            "3",
            "--",
            "sh",
            "-c",
            "echo '$x'",
            "--out",
        ];
        assert_eq!(shlex::split(&command).unwrap(), expected);
    }
}
