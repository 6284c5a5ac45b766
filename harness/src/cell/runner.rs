//! Brings up the fleet, runs the load against it, and records the segment.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use flakeline_faults::engine::{self, BackendPin, Engine};
use flakeline_reports::history::{End, Event, Start, millis};
use flakeline_scenarios::plan::Plan;
use tokio::sync::oneshot;
use tokio::task::LocalSet;
use tokio::time::sleep;

use super::agents::Agents;
use super::servers::Servers;
use super::threads::FleetThreads;
use super::usage::Meter;
use super::{load, session};
use crate::clients::{Client, Launcher, Setup};
use crate::exit::Exit;
use crate::fleet::{Fleet, kdc};
use crate::job::Job;
use crate::network::sandbox::capture::Capture;
use crate::network::{Network, dialled};
use crate::os::lag::LagMonitor;
use crate::os::machine;
use crate::os::scratch::Scratch;
use crate::record::ledger::Ledger;
use crate::record::operations::OperationLog;
use crate::record::recorder::Recorder;

const FLUSH_EVERY: Duration = Duration::from_millis(50);
const FLUSHES_PER_TALLY: u32 = 10;
/// How long the end of a run waits for requests that a fault is holding up.
const LONGEST_SETTLING: Duration = Duration::from_secs(30);

pub(super) fn main(job: Job, plan: Plan, network: Arc<dyn Network>, scratch: Scratch) -> Result<Exit> {
    let (runtime, local) = (machine::runtime()?, LocalSet::new());
    let ran = local.block_on(&runtime, perform(Arc::new(job), Arc::new(plan), network, scratch));
    // Dropping them would wait for look-ups that are stuck; the init process ends all that is left.
    std::mem::forget((local, runtime));
    ran.map(|()| Exit::Pass)
}

async fn perform(job: Arc<Job>, plan: Arc<Plan>, network: Arc<dyn Network>, scratch: Scratch) -> Result<()> {
    let (began, mut stop) = (Instant::now(), stop_signal());
    let session = job.session.as_ref().map(session::Shell::adopt).transpose()?;
    let (recorder, capture) = (Arc::<Recorder>::default(), Arc::<OnceLock<Capture>>::default());
    let engine = new_engine(&job, &plan, Arc::clone(&recorder), Arc::clone(&capture));
    if job.lists_steps {
        engine.list_steps();
        recorder.keep_output();
    }
    let ledger = Arc::new(Ledger::new(&plan, Arc::clone(&recorder)));
    ledger.play.read_answers(&plan)?;
    let (threads, load_lag) =
        (FleetThreads::start(&job, &plan, &network).await?, Arc::<LagMonitor>::default());
    let parts =
        (Arc::clone(&job), Arc::clone(&plan), Arc::clone(&network), Arc::clone(&engine), Arc::clone(&ledger));
    let (folder, relays) = (scratch.clone(), threads.all.clone());
    let start_fleet = async move {
        let (job, plan, network, engine, ledger) = parts;
        let fleet = Fleet::start(&job, &plan, &network, &engine, &ledger, folder, relays)?;
        session::open_api(&job, &plan, engine).map(|()| fleet)
    };
    let fleet = threads.first.spawn(start_fleet).await.context("the fleet's thread died")??;
    fleet.remarks.iter().for_each(|remark| recorder.notice(remark));
    network.verify()?;

    let hosts = Arc::clone(&fleet.hosts);
    let place = Box::new(move |host, via| hosts.address_via(host, via));
    let lags = threads.lags.iter().chain([&load_lag]).cloned().collect();
    let log = Rc::new(OperationLog::new(&job, &plan, &engine, &ledger, &recorder, place, lags));
    let launcher = Rc::new(Launcher::new(&plan, &fleet, network.capabilities(), scratch, &recorder)?);
    let setup = Setup { plan: &plan, fleet: &fleet, launcher: &launcher, recorder: &recorder };
    let start = async {
        let logs = job.logs.as_ref().map(AsRef::as_ref);
        let servers = Servers::start(&plan, &fleet, logs, &launcher, &recorder).await?;
        let agents = Agents::start(&setup, &engine, &log, logs).await?;
        anyhow::Ok((
            servers,
            agents,
            Rc::new(Client::start(&setup, &network, &engine, &log, job.seed).await?),
        ))
    };
    let (servers, agents, client) = tokio::select! {
        started = start => started?,
        _ = &mut stop => return Ok(()),
    };

    let ready_ms = millis(began.elapsed());
    recorder.record(&Event::Start(Start {
        variant: job.variant.clone(),
        seed: job.seed,
        shard: job.shard,
        ready_ms,
    }));
    let meter = Meter::start(&threads.lags);
    if let Some(path) = &job.capture {
        let (opened, capture) = (Capture::open(path.as_ref())?, Arc::clone(&capture));
        capture.get_or_init(|| opened);
        // On a thread of its own, so that a busy load loses no packet.
        let runtime = machine::runtime()?;
        std::thread::spawn(move || capture.get().map(|capture| runtime.block_on(capture.follow())));
    }
    let focus = job.focus.as_ref().filter(|_| !plan.client.is_batch());
    let clock = Duration::from_secs_f64(focus.map_or(0.0, |focus| focus.clock_ms / 1000.0));
    engine.start_at(clock);
    agents.begin_load();
    let work = async {
        match session {
            Some(shell) => shell.run(&launcher, &plan.client.env, &recorder).await,
            None => load::run(&job, &plan, &fleet.hosts.targets, &client, &log).await,
        }
    };
    let finished = tokio::select! {
        ran = work => ran.inspect_err(|error| recorder.trouble(&format!("{error:#}"))).is_ok(),
        () = keep_recording(&engine, &recorder) => false,
        () = load_lag.watch() => false,
        _ = &mut stop => false,
    };

    let (elapsed_ms, usage) = (millis(engine.now() - clock), meter.read());
    if finished {
        client.finish().await;
        tokio::select! { () = finish_work(&engine, &threads, &recorder) => {}, _ = &mut stop => {} }
        ledger.record_orphans(&engine);
        client.record_reach();
    } else {
        threads.settle().await;
        log.record_abandoned();
    }
    ledger.requests.record(&recorder);
    recorder.record_dialled();
    record_tally(&engine, &recorder);
    capture.get().map(Capture::finish).transpose()?;
    if let Some(lost) = capture.get().map(Capture::lost).filter(|&lost| lost > 0) {
        let lost = flakeline_reports::text::counted(lost, "packet");
        recorder.notice(&format!("The capture lacks {lost} that came faster than they were written. Raise net.core.rmem_max, or use less load."));
    }
    recorder.record(&Event::End(End { finished, elapsed_ms, usage }));
    agents.stop().await;
    servers.stop().await;
    Ok(())
}

fn new_engine(
    job: &Job,
    plan: &Plan,
    recorder: Arc<Recorder>,
    capture: Arc<OnceLock<Capture>>,
) -> Arc<Engine> {
    let specs = plan.specs();
    let fixed: Vec<_> = specs.iter().map(|spec| spec.fixed).collect();
    let engine = Engine::new(job.seed, plan.rules.clone(), specs, plan.keying(), move |at, event| {
        if let (Some(capture), &engine::Event::Fired { rule, host, host_index, op }) = (capture.get(), &event)
        {
            let during = op.map(|op| format!(", operation {op}")).unwrap_or_default();
            let fixed = fixed.get(host_index).copied().flatten();
            capture.comment(host_index, host, fixed, format!("flakeline: fault `{rule}` on {host}{during}"));
        }
        recorder.observe(at, event);
    });
    kdc::reserve(plan, &engine);
    if let Some(focus) = &job.focus {
        let pin = |(rule, host, opportunity): &(String, String, u64)| {
            let rule = plan.rules.iter().position(|other| other.name == *rule)?;
            let dialled = || plan.dialled().and_then(|_| engine.add_host(dialled::host_spec(host)));
            Some(BackendPin {
                host: engine.resolve(host).or_else(dialled)?.index(),
                rule,
                op: *focus.ops.last()?,
                opportunity: *opportunity,
            })
        };
        engine.pin_backends(focus.on_backends.iter().filter_map(pin).collect());
    }
    engine
}

/// Completes when the controller closes our input.
fn stop_signal() -> oneshot::Receiver<()> {
    let (sender, receiver) = oneshot::channel();
    std::thread::spawn(move || (std::io::stdin().lines().take_while(Result::is_ok).count(), drop(sender)));
    receiver
}

/// Waits for the requests that are still on their way, since a host executes them though their client has gone.
async fn finish_work(engine: &Engine, threads: &FleetThreads, recorder: &Recorder) {
    let started = Instant::now();
    threads.settle().await;
    while engine.held_requests() > 0 {
        if started.elapsed() > LONGEST_SETTLING {
            return recorder.notice(
                "Some requests were still held up 30 s after the load had ended, so the ledger lacks their execution.",
            );
        }
        sleep(FLUSH_EVERY).await;
    }
    threads.settle().await;
}

async fn keep_recording(engine: &Engine, recorder: &Recorder) {
    loop {
        for _ in 0..FLUSHES_PER_TALLY {
            recorder.flush();
            sleep(FLUSH_EVERY).await;
        }
        record_tally(engine, recorder);
    }
}

fn record_tally(engine: &Engine, recorder: &Recorder) {
    let opportunities = engine.opportunities().map(|(rule, count)| (rule.name.clone(), count)).collect();
    recorder.record(&Event::Tally { opportunities });
}
