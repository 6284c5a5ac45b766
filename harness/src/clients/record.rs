//! Opens each operation on its host, and writes it to the history with all that touched it.

use std::time::Duration;

use flakeline_faults::engine::RuleId;
use flakeline_faults::fault::Fault;
use flakeline_reports::history::{Event, Operation, millis};
use flakeline_reports::stats::importance::log_weight;

use super::{Outcome, Surroundings, story};

const SHORTEST_RESOLVER_TIMEOUT: Duration = Duration::from_secs(1);

impl Surroundings {
    pub fn begin(&self, host: usize, op: u64, round: u64) {
        self.fleet.engine.host(host).begin(op, round);
    }

    /// Records one operation. `open` has the host and the number that it began with, or those of every host if it
    /// belongs to the whole fleet.
    pub fn end(&self, open: &[(usize, u64)], duration: Duration, outcome: Outcome) {
        let engine = &self.fleet.engine;
        let Some(&(first, op)) = open.first() else { return };
        let mut operation = Operation {
            variant: self.setting.job.variant.as_str().into(),
            op,
            host: if open.len() == 1 { self.fleet.name(first) } else { "*" }.into(),
            ok: outcome.class.is_none(),
            class: outcome.class,
            error: outcome.message,
            warning: outcome.warning,
            task: outcome.task,
            start_ms: millis(engine.now().saturating_sub(duration)),
            duration_ms: millis(duration),
            executed: outcome.executed,
            bypassed: true,
            ..Operation::default()
        };
        if operation.executed > 1 {
            self.fleet.ledger.duplicate(&engine.host(first), &format!("operation {op}"));
        }
        for &(host, op) in open {
            let (touches, entry) = (engine.host(host).end(op), self.fleet.ledger.close_operation(host, op));
            // A connection that a fault killed earlier explains a failure that nothing else does.
            let rules =
                if operation.ok || !touches.causes.is_empty() { &touches.causes } else { &touches.suspects };
            let limits = entry.limits_hit.into_iter().filter(|_| !operation.ok);
            for cause in rules.iter().map(|&rule| engine.rule(rule).name.as_str()).chain(limits) {
                if operation.causes.iter().all(|other| other != cause) {
                    operation.causes.push(cause.to_owned());
                }
            }
            operation.connections += touches.connections;
            operation.lookups += touches.lookups;
            operation.executed = operation.executed.max(entry.executed);
            operation.bypassed &= !touches.contacted && rules.is_empty();
            operation.reused |= touches.reused;
            let cut_in =
                touches.causes.iter().any(|&rule| !matches!(engine.rule(rule).fault, Fault::Shape { .. }));
            if open.len() == 1 && (self.setting.job.is_traced || cut_in || operation.error.is_some()) {
                operation.story = story::tell(&touches.story, &self.fleet, host);
            }
            if self.setting.job.is_traced {
                operation.draws = touches
                    .draws
                    .iter()
                    .map(|&(rule, opportunity)| (engine.rule(rule).name.clone(), opportunity))
                    .collect();
            }
            if !self.setting.job.boosts.is_empty() {
                operation.weight = Some(self.log_weight(host, &touches.draws).exp());
            }
        }
        self.record(operation, duration);
    }

    /// A failure that is the machine's or the harness's doing counts neither way.
    fn record(&self, operation: Operation<'_>, duration: Duration) {
        let recorder = &self.setting.recorder;
        if let Some((class, error)) = operation.class.as_deref().zip(operation.error.as_deref()) {
            if let Some(what) = self.shortages.behind(class, error).filter(|_| !recorder.is_troubled()) {
                recorder.trouble(&what);
            }
            let starved = self.was_starved(&operation, duration);
            if starved || recorder.is_troubled() {
                let Operation { op, host, .. } = operation;
                return recorder.record(&Event::Abandoned { op, host, bypassed: false, starved });
            }
        }
        recorder.record(&Event::Operation(operation));
    }

    /// Whether the operation ran out of time because the harness fell behind.
    fn was_starved(&self, operation: &Operation<'_>, duration: Duration) -> bool {
        let ran_out_of_time = match operation.class.as_deref() {
            Some("timeout" | "hung") => true,
            Some("dns") => duration >= SHORTEST_RESOLVER_TIMEOUT,
            _ => false,
        };
        let only_slows = |cause: &String| {
            let mut rules = self.setting.plan.rules.iter();
            rules.any(|rule| rule.name == *cause && matches!(rule.fault, Fault::Shape { .. }))
        };
        ran_out_of_time && operation.causes.iter().all(only_slows) && self.setting.was_starved(duration)
    }

    /// Of the host's latest operation, in a boosted run.
    fn log_weight(&self, host: usize, draws: &[(RuleId, u64)]) -> f64 {
        let (rules, host) = (&self.setting.plan.rules, self.fleet.engine.host(host));
        let each = self.setting.job.boosts.iter().filter_map(|boost| {
            let rule = rules.iter().position(|rule| rule.name == boost.rule)?;
            let opportunities =
                host.opportunities_in_operation(rule).min(rules[rule].trigger.first.unwrap_or(u64::MAX));
            Some(log_weight(
                opportunities,
                draws.iter().filter(|draw| draw.0 == rule).count() as u64,
                boost.real,
                boost.boosted,
            ))
        });
        each.sum()
    }

    pub fn record_abandoned(&self) {
        for host in self.fleet.engine.hosts() {
            for (op, touches) in host.in_flight() {
                self.setting.recorder.record(&Event::Abandoned {
                    op,
                    host: host.spec().name.as_str().into(),
                    bypassed: !touches.contacted,
                    starved: false,
                });
            }
        }
    }
}
