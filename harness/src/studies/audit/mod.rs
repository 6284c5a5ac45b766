//! A standard battery of faults, and a report card. Of the modules here, only `examiner` runs anything.

mod battery;
mod examiner;
mod remedy;
mod turns;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use flakeline_reports::card::{Card, Row};
use flakeline_reports::history::{Mode, millis};
use flakeline_reports::report::VERSION;
use flakeline_scenarios::diagnostic;
use flakeline_scenarios::document::{Document, Overrides, Scenario};
use flakeline_scenarios::source::Source;
use futures_util::future::join_all;

use self::battery::CASES;
use self::examiner::{Aims, Examiner, observe};
use crate::controller::out::OutDir;
use crate::controller::{Interrupt, Run, Seeds, Testbed};
use crate::exit::{Located, bad_input, log};
use crate::studies::waits::{RESOLVER, Timers, Waits, words};

pub struct Request<'a> {
    /// One host, the client, and no fault.
    pub document: Document,
    /// What the card calls the client.
    pub client: String,
    /// Whether the document's `client.timeout` is the user's own.
    pub sets_timeout: bool,
    pub idle_timeout: Option<Duration>,
    pub recovery: Option<Duration>,
    /// The operation's own turn with a real server, counted from 1.
    pub turn: Option<usize>,
    pub baseline: Option<Card>,
    pub mode: Option<Mode>,
    /// For the scenario of each row.
    pub out: Option<&'a OutDir>,
}

pub enum Audit {
    Graded(Card),
    /// Why the client does not work even with no fault.
    Unworkable(String),
    /// Before any row was tried.
    Interrupted,
}

/// The run with no fault, and how long the trials wait.
fn control(request: &Request<'_>) -> diagnostic::Result<(Scenario, Timers, Waits)> {
    let mut scenario = request.document.resolve(&Overrides::default())?;
    let client = &scenario.variants[0].plan.client;
    let timers = client.stack().map(Timers::of).unwrap_or_default();
    let patience = request.sets_timeout.then_some(client.timeout());
    let waits = Waits::new(&timers, patience, request.idle_timeout, request.recovery);
    scenario.variants[0] = scenario.variants[0].edited(|plan| {
        plan.client.timeout = Some(battery::rounded(waits.patience));
        plan.load.total = plan.operations().map(|_| 2);
        plan.rules = vec![battery::counter()];
    })?;
    Ok((scenario, timers, waits))
}

pub fn read_baseline(path: &Path) -> Result<Card> {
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

pub async fn audit(request: Request<'_>) -> Result<Audit> {
    let source = Source::default();
    let (scenario, timers, waits) = control(&request).within(&source)?;
    let run = Run::new(&Testbed::prepare(&scenario, &source, request.mode).await?, scenario, Seeds::one(1));
    let interrupt = Interrupt::listen()?;
    let (control, report) = observe(&run, &run.scenario.variants[0], &interrupt, |_| false).await?;
    if interrupt.has_come() {
        return Ok(Audit::Interrupted);
    }
    let failure = report.messages.first().map(|message| &message.error);
    if let Some(why) = failure.or(control.lost_worker.as_ref()).or(report.doubts.first()) {
        return Ok(Audit::Unworkable(why.clone()));
    }
    log(format_args!("The client works with no fault. Trying {} faults side by side.", CASES.len()));
    let examiner =
        Examiner { run: &run, control: &control, timers, waits, out: request.out, interrupt: &interrupt };
    let aims = examiner.aims(request.turn).await?;
    request.out.map(OutDir::create).transpose()?;
    let rows = join_all(CASES.iter().map(|case| examiner.examine(case, &aims))).await;
    let rows = rows.into_iter().collect::<Result<Vec<_>>>()?;

    let mut card = Card {
        version: VERSION,
        client: request.client,
        versions: report.client_versions,
        mode: run.testbed.mode,
        patience_ms: millis(waits.patience),
        assumptions: assumptions(&examiner, &aims, &rows),
        complete: !interrupt.has_come(),
        rows,
    };
    request.baseline.iter().for_each(|baseline| card.hold_to(baseline));
    Ok(Audit::Graded(card))
}
