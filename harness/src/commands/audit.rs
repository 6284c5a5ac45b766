//! `flakeline audit`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use flakeline_reports::render::study;
use flakeline_reports::text::printable;
use flakeline_scenarios::diagnostic;
use flakeline_scenarios::document::Document;
use flakeline_scenarios::inline::Inline;
use flakeline_scenarios::plan::stacks::{Launch, STACKS};
use flakeline_scenarios::source::Source;
use flakeline_scenarios::tree::Node;

use super::exec::{ServerArgs, set_flag};
use super::print;
use super::values::{ModeChoice, assignment, duration};
use crate::controller::out::OutDir;
use crate::exit::{Exit, Located, log, say};
use crate::os::shell::quoted;
use crate::studies::audit::{Audit, Request, audit, read_baseline};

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
fn document(args: &Args) -> diagnostic::Result<Document> {
    let info = STACKS
        .iter()
        .find(|info| args.stack.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(info.name)));
    if info.is_some_and(|info| matches!(info.launch, Launch::Pytest(_))) {
        let problem =
            diagnostic::Origin::flag("--stack pytest").problem("an audit repeats one operation, not a suite");
        return Err(problem.help("audit one test as a command: flakeline audit -- pytest FILE::TEST"));
    }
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
            args.server.apply(
                &mut group,
                info.and_then(|info| info.speaks.first()).map_or("http", |usual| usual.name),
            )?;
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
    Ok(Document::new(tree.0))
}

pub async fn main(args: Args) -> Result<Exit> {
    let out = args.out.as_deref().map(OutDir::check).transpose()?;
    let command = || args.command.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
    let request = Request {
        baseline: args.baseline.as_deref().map(read_baseline).transpose()?,
        document: document(&args).within(&Source::default())?,
        client: args.stack.clone().unwrap_or_else(command),
        sets_timeout: args.timeout.is_some(),
        idle_timeout: args.idle_timeout,
        recovery: args.recovery,
        turn: args.turn.map(usize::from),
        mode: args.mode.forced(),
        out: out.as_ref(),
    };
    let card = match audit(request).await? {
        Audit::Graded(card) => card,
        Audit::Interrupted => return Ok(Exit::Interrupted),
        Audit::Unworkable(why) => {
            say(format_args!(
                "The client does not work even with no fault, so there is nothing to audit:\n{}\n",
                printable(&why)
            ));
            return Ok(Exit::Inconclusive);
        }
    };
    let (terminal, html) = study::card(&card);
    say(terminal);
    if !crate::network::capabilities(card.mode).silences {
        log(
            "The rows that portable mode cannot try need the sandbox; `flakeline doctor` says how to allow it.",
        );
    }
    print::save(out.as_ref(), "audit", &card, &html)?;
    Ok(if card.complete { card.verdict().into() } else { Exit::Interrupted })
}
