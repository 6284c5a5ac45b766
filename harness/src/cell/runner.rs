//! Brings up the fleet, runs the load against it, and records the segment.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use flakeline_reports::history::{End, Event, Start, millis};
use tokio::sync::oneshot;
use tokio::task::LocalSet;
use tokio::time::sleep;

use super::capture::Capture;
use super::usage::Meter;
use super::{Setting, load};
use crate::clients::{Client, Surroundings};
use crate::exit::Exit;
use crate::fleet::Fleet;
use crate::fleet::real::Servers;
use crate::network::sandbox;
use crate::os::machine;

const FLUSH_EVERY: Duration = Duration::from_millis(50);
const FLUSHES_PER_TALLY: u32 = 10;

pub(super) fn main(setting: Setting) -> Result<Exit> {
    let began = Instant::now();
    // Both threads use it until the process ends.
    let setting: &'static Setting = Box::leak(Box::new(setting));
    let runtime = machine::runtime()?;
    let local = LocalSet::new();
    let ran = local.block_on(&runtime, perform(setting, began));
    // Dropping them would wait for look-ups that are stuck; the init ends all that is left.
    std::mem::forget((local, runtime));
    ran.map(|()| Exit::Pass)
}

async fn perform(setting: &'static Setting, began: Instant) -> Result<()> {
    let mut stop = stop_signal();
    let session =
        setting.job.session.as_ref().map(|session| anyhow::Ok((session, session.terminal()?))).transpose()?;
    if setting.is_sandboxed() {
        sandbox::set_up_network(setting).await?;
    }
    let fleet = start_fleet(setting).await?;
    if setting.is_sandboxed() {
        sandbox::prove_resolver()?;
    }
    let surroundings = Rc::new(Surroundings::new(setting, Arc::clone(&fleet))?);
    let start = async {
        anyhow::Ok((Servers::start(&surroundings).await?, Rc::new(Client::start(&surroundings).await?)))
    };
    let (servers, client) = tokio::select! {
        started = start => started?,
        _ = &mut stop => return Ok(()),
    };

    let Setting { job, recorder, .. } = setting;
    recorder.record(&Event::Start(Start {
        variant: job.variant.clone(),
        seed: job.seed,
        shard: job.shard,
        ready_ms: millis(began.elapsed()),
    }));
    let meter = Meter::start(&setting.fleet_lag);
    if let Some(path) = &job.capture {
        let capture = Capture::open(path.as_ref())?;
        let capture = setting.capture.get_or_init(|| capture);
        // On a thread of its own, so that a busy load loses no packet.
        let runtime = machine::runtime()?;
        std::thread::spawn(move || runtime.block_on(capture.follow()));
    }
    let clock = Duration::from_secs_f64(
        job.focus
            .as_ref()
            .filter(|_| !setting.plan.client.is_batch())
            .map_or(0.0, |focus| focus.clock_ms / 1000.0),
    );
    fleet.engine.start_at(clock);
    let work = async {
        match session {
            Some((session, terminal)) => session.run(&surroundings, terminal).await,
            None => load::run(&surroundings, &client).await,
        }
    };
    let finished = tokio::select! {
        ran = work => ran.inspect_err(|error| recorder.trouble(&format!("{error:#}"))).is_ok(),
        () = keep_recording(&fleet) => false,
        () = setting.load_lag.watch() => false,
        _ = &mut stop => false,
    };
    let (elapsed_ms, usage) = (millis(fleet.engine.now() - clock), meter.read());
    if finished {
        client.finish().await;
        tokio::select! { () = fleet.finish_work() => {}, _ = &mut stop => {} }
    }
    fleet.settle().await;
    if finished {
        fleet.ledger.record_orphans()
    } else {
        surroundings.record_abandoned()
    }
    if finished && let Client::Batch(batch) = &*client {
        record_reach(&surroundings, |nth| batch.has_served(nth));
    }
    record_tally(&fleet);
    setting.capture.get().map(Capture::finish).transpose()?;
    recorder.record(&Event::End(End { finished, elapsed_ms, usage }));
    servers.stop().await;
    Ok(())
}

/// Completes when the controller closes our input.
fn stop_signal() -> oneshot::Receiver<()> {
    let (sender, receiver) = oneshot::channel();
    std::thread::spawn(move || (std::io::stdin().lines().take_while(Result::is_ok).count(), drop(sender)));
    receiver
}

/// The fleet has a thread of its own, so that starting a process never delays a packet.
async fn start_fleet(setting: &'static Setting) -> Result<Arc<Fleet>> {
    let (sender, receiver) = oneshot::channel();
    let runtime = machine::runtime()?;
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        crate::record::recorder::or_trouble(Err(anyhow::anyhow!(
            "a bug in Flakeline, please report it: {panic}"
        )));
    }));
    let serve = async move {
        let with_api = |fleet: Arc<Fleet>| {
            setting.job.session.iter().try_for_each(|session| session.open_api(&fleet)).map(|()| fleet)
        };
        let _ = sender.send(Fleet::start(setting).and_then(with_api));
        setting.fleet_lag.watch().await;
    };
    std::thread::Builder::new().name("fleet".to_owned()).spawn(move || runtime.block_on(serve))?;
    receiver.await.context("the fleet's thread died")?
}

async fn keep_recording(fleet: &Fleet) {
    loop {
        for _ in 0..FLUSHES_PER_TALLY {
            fleet.setting.recorder.flush();
            sleep(FLUSH_EVERY).await;
        }
        record_tally(fleet);
    }
}

/// A batch chooses its own hosts, and its operations need not name them. A host whose task was delegated to another
/// has had its turn.
fn record_reach(surroundings: &Surroundings, was_served: impl Fn(usize) -> bool) {
    let Surroundings { fleet, targets, .. } = surroundings;
    let missed = targets
        .iter()
        .enumerate()
        .filter(|&(nth, &(_, host))| !was_served(nth) && !fleet.engine.host(host).was_contacted());
    let never_contacted = missed.map(|(_, &(_, host))| fleet.name(host).to_owned()).collect();
    fleet.setting.recorder.record(&Event::Reach { hosts: targets.len() as u64, never_contacted });
}

fn record_tally(fleet: &Fleet) {
    let opportunities =
        fleet.engine.opportunities().map(|(rule, count)| (rule.name.clone(), count)).collect();
    fleet.setting.recorder.record(&Event::Tally { opportunities });
}
