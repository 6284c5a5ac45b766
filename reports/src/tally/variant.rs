//! The counts of one variant, over all its seeds and shards.

use std::collections::{BTreeMap, HashMap};

use super::messages::Messages;
use super::order::InOrder;
use super::weights::Weights;
use super::{Counter, Endpoints, Latencies, Message, OpSet, TestTallies, Timeline};
use crate::class::Class;
use crate::gate::{Count, Limit, Unit, Verdict};
use crate::history::{End, Event, Operation, Shard, Start, StrayKind, Usage, VariantHeader};
use crate::stats::rate::Cluster;
use crate::stats::sequential::Sequential;

#[derive(Default)]
pub struct FaultTally {
    pub opportunities: u64,
    pub fired: u64,
    /// Operations that it touched and that succeeded.
    pub survived: u64,
    /// Operations that it touched and that failed, by class.
    pub classes: BTreeMap<String, u64>,
    /// The opportunities of the segments before the current one.
    earlier: u64,
}

#[derive(Clone, Default)]
pub struct HostTally {
    pub operations: u64,
    pub failures: u64,
    pub classes: BTreeMap<String, u64>,
    pub was_contacted: bool,
    /// It has had no success since a failure that a fault window may have caused.
    pub is_recovering: bool,
    pub first_op: u64,
}

/// One seed.
#[derive(Default)]
pub struct RunTally {
    pub seed: u64,
    pub hosts: HashMap<String, HostTally>,
    pub operations: u64,
    pub failed: OpSet,
    pub failed_by_class: BTreeMap<String, OpSet>,
    /// Each segment's shard, and whether the segment ran to its end.
    pub segments: Vec<(Option<Shard>, bool)>,
    /// How many hosts a batch was given, if the history says so.
    pub batch_hosts: Option<u64>,
    /// Those of them that saw none of its traffic and had no task done on their behalf.
    pub never_contacted: Vec<String>,
}

pub struct VariantTally {
    pub header: VariantHeader,
    pub runs: Vec<RunTally>,
    pub counts: Counts,
    pub faults: Vec<FaultTally>,
    pub latencies: Latencies,
    pub timeline: Timeline,
    pub tests: TestTallies,
    pub endpoints: Endpoints,
    pub weights: Weights,
    messages: Messages,
    in_order: InOrder,
    run: usize,
}

#[derive(Default)]
pub struct Counts {
    pub operations: u64,
    pub classes: Counter,
    pub unexplained: u64,
    pub failed_but_applied: u64,
    /// Successes that a fault touched.
    pub survivals: u64,
    pub bypassed_successes: u64,
    pub executions: u64,
    /// Hosts that had seen no traffic when their operation was cut short.
    pub abandoned_hosts: Counter,
    /// Operations that were left out because they ran out of time while the harness fell behind.
    pub starved: u64,
    pub connections: u64,
    pub lookups: u64,
    pub warnings: Counter,
    pub tasks: Vec<(String, Cluster)>,
    pub stray_lookups: Counter,
    pub stray_connections: Counter,
    pub duplicates: Counter,
    pub orphans: Counter,
    pub notices: Counter,
    pub unanswered: std::collections::BTreeSet<crate::history::Unanswered>,
    pub versions: BTreeMap<String, String>,
    /// From the closing of a fault window to the last failure after it. Unset until an operation ends after one.
    pub recovery_ms: Option<f64>,
    pub ready_ms: f64,
    pub elapsed_ms: f64,
    pub usage: Usage,
}

impl VariantTally {
    pub(super) fn new(header: VariantHeader, seeds: u64) -> Self {
        Self {
            faults: header.faults.iter().map(|_| FaultTally::default()).collect(),
            in_order: InOrder::new(&header, seeds),
            weights: Weights::new(&header),
            header,
            runs: Vec::new(),
            counts: Counts::default(),
            latencies: Latencies::default(),
            timeline: Timeline::default(),
            tests: TestTallies::default(),
            endpoints: Endpoints::default(),
            messages: Messages::default(),
            run: 0,
        }
    }

    pub(super) fn add(&mut self, event: &Event<'_>) -> Result<(), String> {
        self.endpoints.add(event);
        match event {
            Event::Start(start) => return self.start(start),
            Event::Operation(operation) => self.add_operation(operation),
            Event::Fault { rule, at_ms, .. } => {
                self.fault(rule).into_iter().for_each(|fault| fault.fired += 1);
                self.timeline.at(*at_ms).faults += 1;
            }
            Event::Stray { kind: StrayKind::Lookup, target, .. } => self.counts.stray_lookups.add(target),
            Event::Stray { kind: StrayKind::Connection, target, .. } => {
                self.counts.stray_connections.add(target)
            }
            Event::Duplicate { host, work, .. } => self.counts.duplicates.add(&format!("{work} on {host}")),
            Event::Applied { .. } => {
                self.counts.failed_but_applied += 1;
                self.counts.executions += 1;
            }
            Event::Orphan { host, what } => self.counts.orphans.add(&format!("{what} on {host}")),
            Event::Abandoned { op, starved: true, .. } => {
                self.counts.starved += 1;
                self.in_order.skip(*op);
            }
            Event::Abandoned { host, bypassed: true, .. } => self.counts.abandoned_hosts.add(host),
            Event::Abandoned { .. } | Event::Requests { .. } => {}
            Event::Dialled(_) => {}
            Event::Step(_) | Event::Answer { .. } | Event::Output { .. } => {}
            Event::Tally { opportunities } => {
                for (rule, count) in opportunities {
                    self.fault(rule)
                        .into_iter()
                        .for_each(|fault| fault.opportunities = fault.earlier.saturating_add(*count));
                }
            }
            Event::Reach { hosts, never_contacted } => {
                let run = &mut self.runs[self.run];
                run.batch_hosts = Some(run.batch_hosts.unwrap_or(0).saturating_add(*hosts));
                run.never_contacted.extend_from_slice(never_contacted);
            }
            Event::Client { versions } => self.counts.versions.extend(versions.clone()),
            Event::Notice { what, .. } => self.counts.notices.add(what),
            Event::Unanswered(hint) => {
                self.counts.unanswered.insert(hint.clone());
                if self.counts.unanswered.len() > super::KEPT {
                    self.counts.unanswered.pop_last();
                }
            }
            Event::End(end) => self.end(end),
            Event::Exit { .. } | Event::Run(_) | Event::Trouble { .. } | Event::Unknown => {}
        }
        Ok(())
    }

    fn fault(&mut self, name: &str) -> Option<&mut FaultTally> {
        self.faults.get_mut(self.header.faults.iter().position(|fault| fault.name == name)?)
    }

    fn start(&mut self, start: &Start) -> Result<(), String> {
        self.run = self.runs.iter().position(|run| run.seed == start.seed).unwrap_or_else(|| {
            self.runs.push(RunTally { seed: start.seed, ..RunTally::default() });
            self.runs.len() - 1
        });
        let segments = &mut self.runs[self.run].segments;
        if segments.iter().any(|(shard, _)| *shard == start.shard) {
            return Err("this variant, seed and shard have started once already".to_owned());
        }
        segments.push((start.shard, false));
        self.faults.iter_mut().for_each(|fault| fault.earlier = fault.opportunities);
        self.counts.ready_ms = self.counts.ready_ms.max(start.ready_ms);
        self.in_order.restart();
        Ok(())
    }

    fn add_operation(&mut self, operation: &Operation<'_>) {
        let class = (!operation.ok).then(|| operation.class.as_ref().unwrap_or(&Class::Other).name());
        let failed = u64::from(!operation.ok);
        let counts = &mut self.counts;
        counts.operations += 1;
        counts.executions += u64::from(operation.executed);
        counts.survivals += u64::from(operation.ok && !operation.causes.is_empty());
        counts.connections += u64::from(operation.connections);
        counts.lookups += u64::from(operation.lookups);
        // Most tests of a suite need no host.
        counts.bypassed_successes +=
            u64::from(operation.ok && operation.bypassed && operation.test.is_none());
        operation.warning.iter().for_each(|warning| counts.warnings.add(warning));
        if let Some(task) = &operation.task {
            if counts.tasks.len() < super::KEPT && counts.tasks.iter().all(|(other, _)| other != task) {
                counts.tasks.push((task.clone(), Cluster::default()));
            }
            if let Some((_, cluster)) = counts.tasks.iter_mut().find(|(other, _)| other == task) {
                cluster.operations += 1;
                cluster.failures += failed;
            }
        }
        self.weights.add(operation, counts.tasks.len() == 1);
        self.latencies.add(operation.ok, operation.duration_ms);
        let bucket = self.timeline.at(operation.start_ms);
        bucket.operations += 1;
        bucket.failures += failed;
        for cause in &operation.causes {
            match (self.fault(cause), class) {
                (Some(fault), Some(class)) => *fault.classes.entry(class.to_owned()).or_default() += 1,
                (Some(fault), None) => fault.survived += 1,
                (None, _) => {}
            }
        }
        self.in_order.add_operation(operation.op, class);

        let hinders_recovery = self.time_recovery(operation);
        let run = &mut self.runs[self.run];
        run.operations += 1;
        self.tests.add(operation, run.seed);
        let host = match run.hosts.get_mut(&*operation.host) {
            Some(host) => host,
            None => run
                .hosts
                .entry(operation.host.to_string())
                .or_insert(HostTally { first_op: operation.op, ..HostTally::default() }),
        };
        host.operations += 1;
        host.failures += failed;
        host.was_contacted |= !operation.bypassed;
        host.is_recovering = !operation.ok && (host.is_recovering || hinders_recovery);

        let Some(class) = class else { return };
        *host.classes.entry(class.to_owned()).or_default() += 1;
        run.failed.insert(operation.op);
        run.failed_by_class.entry(class.to_owned()).or_default().insert(operation.op);
        self.counts.classes.add(class);
        self.counts.unexplained += u64::from(operation.causes.is_empty());
        self.counts.failed_but_applied += u64::from(operation.executed > 0);
        self.messages.add(operation, class, run.seed);
    }

    /// Says whether the operation is a failure that a fault window may be to blame for.
    fn time_recovery(&mut self, operation: &Operation<'_>) -> bool {
        let ended = operation.start_ms + operation.duration_ms;
        let windows = self.header.faults.iter().filter_map(|fault| fault.window?.latest(ended));
        let Some(closes) = windows.map(|(_, end)| end).filter(|end| end.is_finite()).reduce(f64::max) else {
            return false;
        };
        let has_window = |cause: &String| {
            self.header.faults.iter().any(|fault| fault.name == *cause && fault.window.is_some())
        };
        let hinders =
            !operation.ok && (operation.causes.is_empty() || operation.causes.iter().any(has_window));
        if ended >= closes {
            let recovery = self.counts.recovery_ms.get_or_insert(0.0);
            *recovery = recovery.max(if hinders { ended - closes } else { 0.0 });
        }
        hinders
    }

    fn end(&mut self, end: &End) {
        let run = &mut self.runs[self.run];
        run.segments.last_mut().into_iter().for_each(|(_, finished)| *finished = end.finished);
        self.counts.elapsed_ms += end.elapsed_ms;
        self.weights.end_seed();
        let usage = &mut self.counts.usage;
        usage.harness_cpu_ms += end.usage.harness_cpu_ms;
        usage.harness_peak_bytes = usage.harness_peak_bytes.max(end.usage.harness_peak_bytes);
        usage.machine_busy = usage.machine_busy.max(end.usage.machine_busy);
        usage.harness_busy = usage.harness_busy.max(end.usage.harness_busy);
        usage.worst_lag_ms = usage.worst_lag_ms.max(end.usage.worst_lag_ms);
        if end.finished {
            self.in_order.add_seed(|class| run.trials(self.header.gate.unit, class));
        }
    }

    pub fn count(&self, of: Count) -> u64 {
        let counts = &self.counts;
        match of {
            Count::Failures => counts.classes.total,
            Count::Unexplained => counts.unexplained,
            Count::Duplicates => counts.duplicates.total,
            Count::Orphans => counts.orphans.total,
            Count::Strays => counts.stray_lookups.total + counts.stray_connections.total,
            Count::FailedButApplied => counts.failed_but_applied,
            Count::Survivals => counts.survivals,
            Count::Warnings => counts.warnings.total,
        }
    }

    /// The failures of one class, or all, and the operations.
    pub fn total(&self, class: Option<&str>) -> Cluster {
        let failures = self.runs.iter().map(|run| run.cluster(class).failures).sum();
        Cluster { failures, operations: self.counts.operations }
    }

    /// The same by run or by host. A host under another seed is another cluster.
    pub fn clusters(&self, unit: Unit, class: Option<&str>) -> Vec<Cluster> {
        let mut clusters: Vec<_> = match unit {
            Unit::Run => {
                self.runs.iter().filter(|run| run.operations > 0).map(|run| run.cluster(class)).collect()
            }
            _ => self.hosts().map(|(_, host)| host.cluster(class)).collect(),
        };
        // Sums of floats then come out the same every time.
        clusters.sort_by_key(|cluster| (cluster.failures, cluster.operations));
        clusters
    }

    pub fn hosts(&self) -> impl Iterator<Item = (&String, &HostTally)> {
        self.runs.iter().flat_map(|run| &run.hosts)
    }

    /// Whether any operation's traffic reached its host.
    pub fn made_contact(&self) -> bool {
        self.hosts().any(|(_, host)| host.was_contacted)
    }

    pub fn messages(&self) -> Vec<Message> {
        self.messages.ranked()
    }

    pub fn sequential(&self, class: Option<&str>) -> Option<&Sequential> {
        self.in_order.tests.iter().find(|(other, _)| other.as_deref() == class).map(|(_, test)| test)
    }

    /// Whether `stop_early` is set and no further operation can change the verdict, or `--boost` has its sample.
    pub fn is_decided(&self) -> bool {
        if self.weights.has_sample {
            return true;
        }
        let gate = &self.header.gate;
        let final_verdict = |limit: &Limit| match limit {
            Limit::Rate { class, .. } => self.sequential(class.as_ref().map(Class::name))?.verdict,
            Limit::Count { max, of } => (self.count(*of) > *max).then_some(Verdict::Fail),
            Limit::ClassCount { max, class } => {
                (self.total(Some(class.name())).failures > *max).then_some(Verdict::Fail)
            }
            Limit::Latency { .. } | Limit::Recovery { .. } | Limit::PerOperation { .. } => None,
        };
        gate.stop_early
            && !gate.limits.is_empty()
            && (gate.limits.iter().any(|limit| final_verdict(limit) == Some(Verdict::Fail))
                || gate.limits.iter().all(|limit| final_verdict(limit).is_some()))
    }
}

impl HostTally {
    pub fn cluster(&self, class: Option<&str>) -> Cluster {
        let failures = class.map_or(self.failures, |class| self.classes.get(class).copied().unwrap_or(0));
        Cluster { failures, operations: self.operations }
    }
}

impl RunTally {
    /// How many of `unit` had a failure of the class, or of any, and how many there were.
    fn trials(&self, unit: Unit, class: Option<&str>) -> Cluster {
        let all = self.cluster(class);
        match unit {
            Unit::Operation => all,
            Unit::Host => Cluster {
                failures: self.hosts.values().filter(|host| host.cluster(class).failures > 0).count() as u64,
                operations: self.hosts.len() as u64,
            },
            Unit::Run => Cluster { failures: all.failures.min(1), operations: all.operations.min(1) },
        }
    }

    pub fn failed(&self, class: Option<&str>) -> Option<&OpSet> {
        class.map_or(Some(&self.failed), |class| self.failed_by_class.get(class))
    }

    pub fn cluster(&self, class: Option<&str>) -> Cluster {
        Cluster {
            failures: self.hosts.values().map(|host| host.cluster(class).failures).sum(),
            operations: self.operations,
        }
    }
}
