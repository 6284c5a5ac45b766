//! From a user's Ansible logs to failure rates, and to the faults that give them.

mod count;
mod entry;
mod failure;
mod notes;
mod periods;
pub mod scenario;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use flakeline_reports::class::Class;
use flakeline_reports::stats::REPORT_TAIL;
use flakeline_reports::stats::rate::{Cluster, clopper_pearson, clustered};
use flakeline_reports::stats::spread::{is_convincing, ln_evidence};
use flakeline_reports::text::percent;
use serde::Serialize;

pub use self::count::Counter;
use self::count::Counts;
use self::failure::{Blame, Hint};
use self::scenario::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Connection {
    Ssh,
    Winrm,
    Psrp,
}

#[derive(Serialize)]
pub struct Fit {
    version: u32,
    pub hosts: u64,
    pub operations: u64,
    /// Those of a connection.
    pub failures: u64,
    pub classes: BTreeMap<Class, u64>,
    pub rate: Rate,
    pub class_rates: BTreeMap<Class, Rate>,
    pub other_failures: u64,
    pub connection: Connection,
    pub faults: Vec<Fault>,
    /// The hosts with a failure, the worst first.
    pub by_host: Vec<HostRow>,
    pub clustering: Clustering,
    /// Connection failures that no fault stands for.
    pub unclassified: Vec<Example>,
    /// Other failures that name a network error.
    pub doubtful: Vec<Example>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Rate {
    pub estimate: f64,
    pub lower: f64,
    pub upper: f64,
}

#[derive(Serialize)]
pub struct HostRow {
    pub host: String,
    pub operations: u64,
    pub failures: u64,
    pub classes: BTreeMap<Class, u64>,
}

/// Unset where the logs cannot tell.
#[derive(Serialize)]
pub struct Clustering {
    pub hosts: Option<bool>,
    pub time: Option<bool>,
    pub streaks: Option<bool>,
    pub findings: Vec<String>,
}

#[derive(Serialize)]
pub struct Example {
    pub count: u64,
    pub first_at: String,
    pub message: String,
}

/// By how much clustering shrinks the sample, for the lower limit and for the upper.
#[derive(Clone, Copy)]
struct Design(f64, f64);

impl Design {
    fn of<'a>(groupings: impl Iterator<Item = &'a [Cluster]>) -> Self {
        let found = groupings.filter_map(|groups| clustered(groups, REPORT_TAIL));
        found.fold(Self(1.0, 1.0), |most, it| {
            Self(most.0.max(it.design_effect), most.1.max(it.upper_design_effect))
        })
    }

    fn rate(self, failures: u64, operations: u64) -> Rate {
        let (k, n) = (failures as f64, operations as f64);
        // No cluster of a class is larger than the class.
        let interval = |effect: f64| {
            let effect = effect.min(k.max(1.0));
            clopper_pearson(k / effect, n / effect, REPORT_TAIL)
        };
        Rate { estimate: k / n, lower: interval(self.0).lower, upper: interval(self.1).upper }
    }
}

impl Rate {
    pub fn interval(&self) -> String {
        format!("{} to {}", percent(self.lower), percent(self.upper))
    }
}

impl Connection {
    /// The plugin that the logs show most, if they show any.
    fn shown(counts: &Counts) -> Option<Self> {
        let [ssh, winrm, psrp, either] = [Hint::Ssh, Hint::Winrm, Hint::Psrp, Hint::Windows]
            .map(|hint| counts.hints.get(&hint).unwrap_or(&0));
        let windows = if psrp > winrm { Self::Psrp } else { Self::Winrm };
        (!counts.hints.is_empty()).then_some(if *ssh >= winrm + psrp + either { Self::Ssh } else { windows })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ssh => "ssh",
            Self::Winrm => "winrm",
            Self::Psrp => "psrp",
        }
    }
}

impl Fit {
    /// Nothing if no task ran on a remote host.
    pub fn new(counter: Counter, chosen: Option<Connection>) -> Option<Self> {
        let mut counts = counter.finish();
        counts.hosts.retain(|host| host.counts.operations > 0);
        let hosts: Vec<_> = counts.hosts.iter().map(|host| host.counts).collect();
        let operations =
            Some(hosts.iter().map(|host| host.operations).sum::<u64>()).filter(|&sum| sum > 0)?;
        let failures: u64 = counts.symptoms.values().sum();
        let mut classes = BTreeMap::new();
        for (symptom, count) in &counts.symptoms {
            *classes.entry(symptom.class()).or_default() += count;
        }

        // A recap does not say when its successes were.
        let has_order = failures > 1 && counts.gaps.successes_from_recaps == 0;
        let bursts = has_order.then(|| counts.periods.bursts());
        let differ = |groups: &[Cluster]| is_convincing(ln_evidence(groups), 1);
        let (before, after) = (counts.after_success, counts.after_failure);
        let is_worse_after = after.failures as f64 * before.operations as f64
            > before.failures as f64 * after.operations as f64;
        let mut clustering = Clustering {
            hosts: (failures > 1 && hosts.len() > 1).then(|| differ(&hosts)),
            time: bursts.as_ref().map(Option::is_some),
            streaks: (has_order && after.operations > 0).then(|| is_worse_after && differ(&[before, after])),
            findings: Vec::new(),
        };
        let bursts = bursts.flatten();
        let is_by_host = clustering.hosts == Some(true) || clustering.streaks == Some(true);
        let groupings = is_by_host.then_some(&hosts[..]).into_iter();
        let design = Design::of(groupings.chain(bursts.as_ref().map(|bursts| &bursts.periods[..])));
        counts.hosts.sort_by_key(|host| (Reverse(host.counts.failures), host.counts.operations));
        clustering.findings = notes::on_clustering(&clustering, &counts, bursts.as_ref());

        let connection = chosen.or(Connection::shown(&counts)).unwrap_or(Connection::Ssh);
        let failing = counts.hosts.iter().take_while(|host| host.counts.failures > 0);
        let row = |host: &count::Host| HostRow {
            host: host.name.clone(),
            operations: host.counts.operations,
            failures: host.counts.failures,
            classes: host.classes.clone(),
        };
        Some(Self {
            version: 1,
            hosts: hosts.len() as u64,
            operations,
            failures,
            rate: design.rate(failures, operations),
            class_rates: classes
                .iter()
                .map(|(class, &k)| (class.clone(), design.rate(k, operations)))
                .collect(),
            classes,
            other_failures: counts.others.values().sum(),
            connection,
            faults: scenario::faults(&counts.symptoms, operations, connection, design),
            by_host: failing.map(row).collect(),
            clustering,
            unclassified: examples(&counts, |blame| matches!(blame, Blame::Connection(_))),
            doubtful: examples(&counts, |blame| *blame == Blame::TasksNetwork),
            notes: notes::on_limits(&counts, chosen.is_none().then_some(connection)),
        })
    }

    /// The connection failures that the scenario leaves out.
    pub fn without_fault(&self) -> u64 {
        self.failures - self.faults.iter().map(|fault| fault.failures).sum::<u64>()
    }
}

fn examples(counts: &Counts, is_wanted: impl Fn(&Blame) -> bool) -> Vec<Example> {
    let wanted = counts.messages.iter().filter(|((blame, _), _)| is_wanted(blame));
    let mut examples: Vec<_> = wanted
        .map(|(_, it)| Example { count: it.count, first_at: it.first_at.clone(), message: it.text.clone() })
        .collect();
    examples.sort_by_key(|example| Reverse(example.count));
    examples
}
