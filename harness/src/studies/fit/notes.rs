//! What `fit` says in words, in the terminal and in the scenario's comments.

use flakeline_reports::stats::rate::Cluster;
use flakeline_reports::text::{count, counted, percent, some_of};

use super::count::{Counts, Host};
use super::failure::{Blame, Hint};
use super::periods::Bursts;
use super::{Clustering, Connection};

/// With fewer, only the starkest clustering would show.
const FEW_FAILURES: u64 = 100;

fn share(group: Cluster) -> String {
    let rate = percent(group.failures as f64 / group.operations.max(1) as f64);
    format!("{} of {} ({rate})", count(group.failures), counted(group.operations, "task"))
}

/// The hosts of `counts` have the worst first.
pub fn on_clustering(found: &Clustering, counts: &Counts, bursts: Option<&Bursts>) -> Vec<String> {
    let failures: u64 = counts.symptoms.values().sum();
    if failures < 2 {
        return Vec::new();
    }
    let mut said = Vec::new();
    said.extend(found.hosts.map(|is_found| match is_found {
        true => format!(
            "Failures cluster on some hosts. The worst is {}, with {}.",
            counts.hosts[0].name,
            share(counts.hosts[0].counts)
        ),
        false => "There is no sign that failures cluster on some hosts.".to_owned(),
    }));
    said.push(match (found.time, bursts) {
        (_, Some(Bursts { worst, place, .. })) => {
            format!("Failures cluster in time. In the worst stretch, from {place}, {} failed.", share(*worst))
        }
        (Some(_), None) if found.streaks == Some(true) => {
            "There is no sign that hosts fail together.".to_owned()
        }
        (Some(_), None) => "There is no sign that failures cluster in time.".to_owned(),
        (None, None) => {
            "Whether failures cluster in time is unknown, since the logs hide successes.".to_owned()
        }
    });
    if found.streaks == Some(true) {
        said.push(format!(
            "Failures come in streaks. After a host's failure {} failed, and after a success {}.",
            share(counts.after_failure),
            share(counts.after_success)
        ));
    }
    let (dead, alive): (Vec<&Host>, Vec<&Host>) =
        counts.hosts.iter().partition(|host| host.counts.failures == host.counts.operations);
    if found.hosts == Some(true) && !dead.is_empty() {
        let operations = alive.iter().map(|host| host.counts.operations).sum();
        let failures = alive.iter().map(|host| host.counts.failures).sum();
        said.push(format!(
            "No task ever reached {}, which may be off or retired. On the other hosts, {} failed.",
            some_of(dead.iter().map(|host| &host.name), 3),
            share(Cluster { failures, operations })
        ));
    }
    if [found.hosts, found.time, found.streaks].contains(&Some(true)) {
        said.push(
            "The intervals are wider for the clustering, but the scenario spreads its faults evenly."
                .to_owned(),
        );
    } else if failures < FEW_FAILURES {
        said.push(format!("With {}, only strong clustering would show.", counted(failures, "failure")));
    }
    said
}

/// `guessed` is the scenario's connection, unless the user chose it.
pub fn on_limits(counts: &Counts, guessed: Option<Connection>) -> Vec<String> {
    let (gaps, mut said) = (&counts.gaps, Vec::new());
    let hidden = counts.others.get(&Blame::Hidden).copied().unwrap_or(0);
    for (number, noun, note) in [
        (
            gaps.runs_without_successes,
            "run",
            "The rates may be far too high: there is neither an `ok` line nor a recap in {}, so successes may be hidden.",
        ),
        (
            gaps.runs_without_recap - gaps.runs_without_successes,
            "run",
            "There is no recap for {}, so Ansible was stopped or the log is cut short. A task that hung is not counted.",
        ),
        (gaps.successes_from_recaps, "task", "The logs hide `ok` results, so {} came from the recaps."),
        (
            gaps.failures_from_recaps,
            "connection failure",
            "Only the recaps show {}. Save Ansible's standard error too.",
        ),
        (
            gaps.missing,
            "task",
            "The recaps count {} that the logs do not show, and the rates do not include.",
        ),
        (
            hidden,
            "failure",
            "`no_log` or a cut hides the reason for {} marked FAILED, which did not count as a connection's.",
        ),
        (gaps.local, "task", "The counts leave out {} on localhost."),
        (gaps.retries, "attempt", "`until` retried {}. Only a task's last attempt counts."),
        (
            gaps.broken_inputs,
            "time",
            "WinRM broke off while sending input {}. That warning names no host, so a failure that began with it has the class of its last error, often `refused`.",
        ),
    ] {
        if number > 0 {
            said.push(note.replace("{}", &counted(number, noun)));
        }
    }
    let is_mixed = counts.hints.contains_key(&Hint::Ssh) && counts.hints.len() > 1;
    if let Some(connection) = guessed.filter(|_| is_mixed || counts.hints.is_empty()) {
        let shown =
            if is_mixed { "have both SSH and Windows hosts" } else { "do not show the connection plugin" };
        said.push(format!(
            "The logs {shown}. The scenario uses {}; `--connection` changes that.",
            connection.name()
        ));
    }
    said.extend([
        "A log does not show which tasks use no connection, such as `set_fact` and `debug`. They count as successes, so the rate for the other tasks is higher.".to_owned(),
        "A log shows neither the faults that a client survived nor how long a fault lasted. Each fitted fault hits one attempt, so a retry may do better in the scenario than in the field.".to_owned(),
    ]);
    said
}
