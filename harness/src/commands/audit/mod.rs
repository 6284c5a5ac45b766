//! `flakeline audit`: a standard battery of faults, and a report card. Only `examiner` runs anything; the other
//! modules are pure.

mod battery;
mod examiner;
mod grade;
mod remedy;
mod turns;
mod waits;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use flakeline_reports::card::{Card, Row};
use flakeline_reports::history::{Mode, millis};
use flakeline_reports::render::{self, study};
use flakeline_reports::report::VERSION;
use flakeline_reports::text::printable;
use flakeline_scenarios::diagnostic;
use flakeline_scenarios::document::{Document, Overrides, Scenario};
use flakeline_scenarios::inline::Inline;
use flakeline_scenarios::plan::stacks::STACKS;
use flakeline_scenarios::source::Source;
use flakeline_scenarios::tree::Node;
use futures_util::future::join_all;
use serde_json::json;

use self::battery::CASES;
use self::examiner::{Aims, Examiner, observe};
use self::waits::{RESOLVER, Timers, Waits, words};
use super::exec::{ServerArgs, set_flag};
use super::values::{assignment, duration};
use crate::controller::mode::ModeChoice;
use crate::controller::out::OutDir;
use crate::controller::{Interrupt, Run};
use crate::exit::{Exit, Located, bad_input, log, say};
use crate::os::shell::quoted;

const AFTER: &str = "\
It exits with 1 if a row is worse than in the baseline, and otherwise with 0, or with 3 if a row could not be tried or the
client fails even with no fault.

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
    /// How long an operation may take before it counts as hanging [default: 20s, or more than the stack's time-outs]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    /// When servers and NATs drop an idle connection [default: 3s, or for a NAT more than the stack's keepalive]
    #[arg(long, value_name = "DURATION", value_parser = wait)]
    idle_timeout: Option<Duration>,
    /// How long the client may take to recover from a move or an outage [default: 65s, or more than the stack's dns_cache]
    #[arg(long, value_name = "DURATION", value_parser = wait)]
    recovery: Option<Duration>,
    /// Which of an operation's turns with the real server is its own request, counted from 1 [default: found by trial]
    #[arg(long, value_name = "N", requires = "upstream", value_parser = clap::value_parser!(u16).range(1..))]
    turn: Option<u16>,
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

fn wait(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|wait| (Duration::from_secs(1)..=Duration::from_secs(3600)).contains(wait))
        .ok_or("it must lie between 1s and 1h".to_owned())
}

/// One host, the client, and no fault.
fn control(args: &Args) -> diagnostic::Result<(Scenario, Timers, Waits)> {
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
    set_flag(&mut tree, "client.timeout", "timeout", args.timeout.as_ref())?;
    let mut scenario = Document::new(tree.0).resolve(&Overrides::default())?;
    let client = &scenario.variants[0].plan.client;
    let timers = client.stack().map(Timers::of).unwrap_or_default();
    let patience = args.timeout.is_some().then_some(client.timeout);
    let waits = Waits::new(&timers, patience, args.idle_timeout, args.recovery);
    scenario.variants[0] = scenario.variants[0].with(&json!({
        "client": {"timeout": battery::written(waits.patience)},
        "load": if client.is_batch() { json!({}) } else { json!({"operations": 2}) },
        "faults": [battery::counter()],
    }))?;
    Ok((scenario, timers, waits))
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

/// What the grades of the rows that were tried rest on.
fn assumptions(examiner: &Examiner<'_>, aims: &Aims, rows: &[Row]) -> Vec<String> {
    let Waits { patience, server_idle, nat_idle, recovery } = examiner.waits;
    let tried = |start: &str| rows.iter().any(|row| row.name.starts_with(start) && row.result.was_tried());
    let cuts = aims.as_ref().ok().filter(|_| !examiner.knows_requests()).map(|aims| {
        let turns: Vec<_> = aims.iter().map(|aim| (aim.index + 1).to_string()).collect();
        format!(
            "The cuts fell in turn {} of an operation on a {} connection, which was taken for its own request (--turn).",
            turns.join(" and in turn "),
            if examiner.habits().reuses_connections { "kept" } else { "new" }
        )
    });
    let has_ledger = examiner.control.operations.iter().any(|operation| operation.executed > 0);
    let sentences = [
        Some(format!(
            "An operation hangs if it has no result after {} (--timeout); a longer time-out of the client's own would not show.",
            words(patience)
        )),
        tried("dns-lost-reply")
            .then(|| format!("After a lost DNS reply it gets {} more, which is the resolver's wait.", words(RESOLVER))),
        tried("idle-").then(|| {
            format!(
                "A server ends an idle connection after {}, and a NAT forgets it after {} (--idle-timeout). Most real ones wait longer, so slower keepalives or pool lifetimes of the client's own would not show.",
                words(server_idle),
                words(nat_idle)
            )
        }),
        (tried("dns-moved") || tried("outage")).then(|| {
            format!(
                "The client has {} to recover from a move or an outage (--recovery); a DNS cache or a back-off that lasts longer would not show.",
                words(recovery)
            )
        }),
        cuts,
        (!has_ledger && !examiner.knows_requests())
            .then(|| "This server keeps no ledger, so work that ran twice would not show.".to_owned()),
    ];
    sentences.into_iter().flatten().collect()
}

pub async fn main(args: Args) -> Result<Exit> {
    let (out, baseline) = (
        args.out.as_deref().map(OutDir::check).transpose()?,
        args.baseline.as_deref().map(read_baseline).transpose()?,
    );
    let source = Source::default();
    let (scenario, timers, waits) = control(&args).within(&source)?;
    let run = Run::prepare(scenario, &source, args.mode, Some(1)).await?;
    let interrupt = Interrupt::listen()?;
    let (control, report) = observe(&run, &run.scenario.variants[0], &interrupt, |_| false).await?;
    if interrupt.has_come() {
        return Ok(Exit::Interrupted);
    }
    let failure = report.messages.first().map(|message| &message.error);
    if let Some(why) = failure.or(control.lost_worker.as_ref()).or(report.doubts.first()) {
        say(format_args!(
            "The client does not work even with no fault, so there is nothing to audit:\n{}\n",
            printable(why)
        ));
        return Ok(Exit::Inconclusive);
    }
    log(format_args!("The client works with no fault. Trying {} faults side by side.", CASES.len()));
    let examiner =
        Examiner { run: &run, control: &control, timers, waits, out: out.as_ref(), interrupt: &interrupt };
    let aims = examiner.aims(args.turn.map(usize::from)).await?;
    out.as_ref().map(OutDir::create).transpose()?;
    let rows = join_all(CASES.iter().map(|case| examiner.examine(case, &aims))).await;
    let rows = rows.into_iter().collect::<Result<Vec<_>>>()?;

    let mut card = Card {
        version: VERSION,
        client: args
            .stack
            .clone()
            .unwrap_or_else(|| args.command.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")),
        versions: report.client_versions,
        mode: run.mode,
        patience_ms: millis(waits.patience),
        assumptions: assumptions(&examiner, &aims, &rows),
        complete: !interrupt.has_come(),
        rows,
    };
    baseline.iter().for_each(|baseline| card.hold_to(baseline));
    let (terminal, html) = study::card(&card);
    say(terminal);
    if run.mode == Mode::Portable {
        log(
            "The rows that portable mode cannot try need the sandbox; `flakeline doctor` says how to allow it.",
        );
    }
    if let Some(out) = out {
        out.write("audit.json", &render::json(&card))?;
        out.write("audit.html", &html)?;
        out.announce();
    }
    Ok(if interrupt.has_come() { Exit::Interrupted } else { card.verdict().into() })
}
