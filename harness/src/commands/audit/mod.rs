//! `flakeline audit`: a standard battery of faults, and a report card.

mod battery;

use std::path::{Path, PathBuf};

use anyhow::Result;
use flakeline_reports::card::{Card, Grade, Row};
use flakeline_reports::history::{Mode, Operation, millis};
use flakeline_reports::render::{self, study};
use flakeline_reports::report::{VERSION, VariantReport};
use flakeline_reports::text::printable;
use flakeline_scenarios::diagnostic;
use flakeline_scenarios::document::{Document, Overrides, Scenario, Variant};
use flakeline_scenarios::inline::Inline;
use flakeline_scenarios::plan::portable;
use flakeline_scenarios::plan::stacks::STACKS;
use flakeline_scenarios::source::Source;
use flakeline_scenarios::tree::{self, Node};
use futures_util::future::join_all;
use serde_json::json;

use self::battery::{Habits, Kind, Trial};
use super::exec::{ServerArgs, set_flag};
use super::values::assignment;
use crate::controller::mode::ModeChoice;
use crate::controller::out::{OutDir, quoted};
use crate::controller::{Interrupt, Run};
use crate::exit::{Exit, Located, bad_input, log, say};

const AFTER: &str = "\
It exits with 1 if a row is worse than in the baseline, with 3 if the client fails even with no fault, and otherwise 0.

Examples:
  flakeline audit --stack requests
  flakeline audit --stack httpx --option timeout=2s --option retries=1 --out card
  flakeline audit --baseline card -- ./my-tool --server '{host}:{port}'";

#[derive(clap::Args)]
#[command(after_help = AFTER)]
pub struct Args {
    /// A bundled adapter for a library, such as requests, httpx, aiohttp, node, curl, hyper, redis-py or psycopg
    #[arg(long, value_name = "NAME", required_unless_present = "command", conflicts_with_all = ["command", "worker"])]
    stack: Option<String>,
    /// One of the stack's options; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment, requires = "stack")]
    option: Vec<(String, String)>,
    #[command(flatten)]
    server: ServerArgs,
    /// How long an operation may take before it counts as hanging
    #[arg(long, value_name = "DURATION", default_value = "20s")]
    timeout: String,
    /// An earlier audit's folder or audit.json; a row that got worse fails the audit
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
    /// Write audit.json, audit.html and a scenario for each row to this folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    mode: ModeChoice,
    /// The command is a long-lived worker that reads operations from standard input
    #[arg(long)]
    worker: bool,
    /// The client: a program and its arguments, with {host} and {port}
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
}

/// One host, the client, and no fault.
fn control(args: &Args) -> diagnostic::Result<Scenario> {
    let info = STACKS
        .iter()
        .find(|info| args.stack.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(info.name)));
    let own_server = info
        .and_then(|info| info.server)
        .filter(|_| args.server.upstream.is_none() && args.server.serve.is_none());
    let mut tree = Inline::default();
    match own_server {
        Some(text) => {
            let mut scenario = Node::parse(text)?.to_json();
            scenario["hosts"][0]["count"] = 1.into();
            scenario.as_object_mut().into_iter().for_each(|keys| {
                keys.retain(|key, _| ["hosts", "requires", "files"].contains(&key.as_str()))
            });
            tree.0 = Node::from_json(&scenario, &diagnostic::Origin::flag("--stack"));
        }
        None => {
            let mut group = Inline::default();
            args.server.apply(&mut group, info.and_then(|info| info.speaks.first()).unwrap_or(&"http"))?;
            tree.set_list("hosts", vec![group.0]);
        }
    }
    set_flag(&mut tree, "client.stack", "stack", args.stack.as_ref())?;
    for (name, value) in &args.option {
        tree.set(&format!("client.options.{name}"), value.as_str(), &format!("--option {name}={value}"))?;
    }
    if args.stack.is_none() {
        tree.set(
            if args.worker { "client.worker" } else { "client.exec" },
            args.command.clone(),
            &format!("-- {}", args.command.join(" ")),
        )?;
    }
    set_flag(&mut tree, "client.timeout", "timeout", Some(&args.timeout))?;
    let mut scenario = Document::new(tree.0).resolve(&Overrides::default())?;
    let load = if scenario.variants[0].plan.client.is_batch() { json!({}) } else { json!({"operations": 2}) };
    scenario.variants[0] =
        scenario.variants[0].with(&json!({"load": load, "faults": [battery::counter()]}))?;
    Ok(scenario)
}

fn read_baseline(path: &Path) -> Result<Card> {
    let file = if path.is_dir() { path.join("audit.json") } else { path.to_owned() };
    let unusable = |why: String| {
        bad_input(format!(
            "{} is no baseline: {why}; give the folder that an audit's --out wrote",
            file.display()
        ))
    };
    let card: Card =
        serde_json::from_slice(&std::fs::read(&file).map_err(|error| unusable(error.to_string()))?)
            .map_err(|error| unusable(error.to_string()))?;
    match card {
        Card { version: ..=VERSION, complete: true, .. } => Ok(card),
        _ => Err(unusable("it is incomplete, or from a newer Flakeline".to_owned())),
    }
}

async fn perform(run: &Run, interrupt: &Interrupt) -> Result<(VariantReport, Vec<Operation<'static>>)> {
    let (mut report, operations) = run.collect(None, interrupt).await?;
    Ok((report.variants.remove(0), operations))
}

pub async fn main(args: Args) -> Result<Exit> {
    let (out, baseline) = (
        args.out.as_deref().map(OutDir::check).transpose()?,
        args.baseline.as_deref().map(read_baseline).transpose()?,
    );
    let source = Source::default();
    let run = Run {
        shows_progress: false,
        ..Run::prepare(control(&args).within(&source)?, &source, args.mode, Some(1)).await?
    };
    let (interrupt, base) = (Interrupt::listen()?, &run.scenario.variants[0]);
    let (report, operations) = perform(&run, &interrupt).await?;
    if interrupt.has_come() {
        return Ok(Exit::Interrupted);
    }
    if let Some(why) = report.messages.first().map(|message| &message.error).or(report.doubts.first()) {
        say(format_args!(
            "The client does not work even with no fault, so there is nothing to audit:\n{}\n",
            printable(why)
        ));
        return Ok(Exit::Inconclusive);
    }
    let habits = Habits {
        reuses_connections: operations.get(1).is_some_and(|second| second.connections == 0),
        requests_per_operation: report.faults[0].opportunities as f64 / operations.len() as f64,
        repeats_itself: report.duplicates > 0,
        is_batch: base.plan.client.is_batch(),
        speaks_http: base.plan.groups[0].server.kind().starts_with("http"),
    };
    let trials = battery::trials(&habits);
    log(format_args!("The client works with no fault. Trying {} faults side by side.", trials.len()));
    out.as_ref().map(OutDir::create).transpose()?;
    let rows =
        join_all(trials.iter().map(|trial| examine(trial, &habits, &run, out.as_ref(), &interrupt))).await;

    let mut card = Card {
        version: VERSION,
        client: args
            .stack
            .clone()
            .unwrap_or_else(|| args.command.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")),
        versions: report.client_versions,
        mode: run.mode,
        patience_ms: millis(base.plan.client.timeout),
        complete: !interrupt.has_come(),
        rows: rows.into_iter().collect::<Result<_>>()?,
    };
    let is_worse = baseline.is_some_and(|baseline| card.hold_to(&baseline));
    let (terminal, html) = study::card(&card);
    say(terminal);
    if let Some(out) = out {
        out.write("audit.json", &render::json(&card))?;
        out.write("audit.html", &html)?;
        out.announce();
    }
    Ok(match (interrupt.has_come(), is_worse) {
        (true, _) => Exit::Interrupted,
        (_, true) => Exit::Fail,
        _ => Exit::Pass,
    })
}

fn variant_for(trial: &Trial, base: &Variant) -> diagnostic::Result<Variant> {
    let mut patch = trial.patch.clone();
    patch["hosts"] = base.resolved["hosts"].clone();
    for (key, value) in trial.host_keys.as_object().into_iter().flatten() {
        patch["hosts"][0][key] = value.clone();
    }
    let takes_method = |stack: &flakeline_scenarios::plan::stacks::Stack| {
        stack.info.speaks.contains(&"http") && stack.text("method").is_none()
    };
    if trial.kind == Kind::AfterActing && base.plan.client.stack().is_some_and(takes_method) {
        patch["client"] = json!({"options": {"method": "POST"}});
    }
    base.with(&patch)
}

async fn examine(
    trial: &Trial,
    habits: &Habits,
    run: &Run,
    out: Option<&OutDir>,
    interrupt: &Interrupt,
) -> Result<Row> {
    let row = Row {
        name: trial.name.to_owned(),
        fault: trial.fault.to_owned(),
        result: Grade::NotApplicable,
        time_ms: None,
        detail: String::new(),
        remedy: None,
        scenario: None,
        was: None,
    };
    if let Some(why) = trial.why_not(habits) {
        return Ok(Row { detail: why.to_owned(), ..row });
    }
    let variant = variant_for(trial, &run.scenario.variants[0])?;
    if let Some(obstacle) = portable::obstacle(&variant.plan).filter(|_| run.mode == Mode::Portable) {
        return Ok(Row { detail: obstacle.message, ..row });
    }
    let scenario = Scenario { variants: vec![variant.clone()], ..run.scenario.clone() };
    let (report, operations) = perform(&Run { scenario, ..run.clone() }, interrupt).await?;
    if !report.complete {
        return Ok(Row { detail: "the audit was interrupted".to_owned(), ..row });
    }
    let (result, time_ms, detail) = trial.grade(habits, &report, &operations);
    let file =
        out.filter(|_| result != Grade::NotApplicable).map(|out| (out, format!("{}.toml", trial.name)));
    if let Some((out, name)) = &file {
        let about = format!("When {}, the client {}. {}", trial.fault, result.words(), trial.remedy);
        let gate = match result {
            Grade::RunsTwice => json!({"max_duplicates": 0}),
            Grade::Hangs => json!({"max_class_failures": {"hung": 0}}),
            Grade::AcceptsWrongResponse => json!({}),
            _ => {
                json!({"max_failures": if trial.kind == Kind::Lasting { operations.len().saturating_sub(2) } else { 0 }})
            }
        };
        out.write(
            name,
            &tree::to_toml(&super::saved::as_file(
                trial.name,
                &about,
                &variant.with(&json!({"gate": gate}))?.resolved,
                &run.directory,
                &out.0.join(name),
            ))?,
        )?;
    }
    let remedy = (!matches!(result, Grade::Recovers | Grade::NotApplicable)).then(|| trial.remedy.to_owned());
    Ok(Row { result, time_ms, detail, remedy, scenario: file.map(|(_, name)| name), ..row })
}
