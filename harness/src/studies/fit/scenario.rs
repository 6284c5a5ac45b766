//! The faults that give the fitted rates, and the scenario that holds them.

use std::collections::BTreeMap;
use std::fmt::Write;

use flakeline_reports::class::Class;
use flakeline_reports::render::terminal::Page;
use flakeline_reports::text::{count, counted, percent};
use serde::Serialize;

use super::failure::Symptom;
use super::{Connection, Design, Fit, Rate};

const MOST_HOSTS: u64 = flakeline_faults::address::MAX_HOSTS as u64;
/// The default size aims at so many failures, in a few minutes at most.
const FAILURES_WANTED: u64 = 20;
const TASKS_WANTED: (u64, u64) = (100, 2000);

const PLAYBOOK: &str = r#"
[files]
"site.yml" = '''
- hosts: all
  gather_facts: false
  # A failed host stays in the play, so that every task is measured.
  ignore_errors: true
  ignore_unreachable: true
  tasks:
    # In batches, since Ansible expands a whole loop for every host before it runs the first task.
    - ansible.builtin.include_tasks: batch.yml
      loop: "{{ range(tasks | int) | batch(8) | list }}"
      loop_control: { loop_var: some }
'''
"batch.yml" = '''
- ansible.builtin.include_tasks: task.yml
  loop: "{{ some }}"
'''
"task.yml" = '''
- name: hostname
  ansible.builtin.raw: hostname
'''
"#;

#[derive(Serialize)]
pub struct Fault {
    pub name: String,
    pub class: Class,
    pub failures: u64,
    /// The operations that no earlier fault ended.
    pub opportunities: u64,
    pub probability: Rate,
    #[serde(skip)]
    keys: String,
}

/// The name and the keys of a rule that gives this symptom.
fn rule(symptom: &Symptom, connection: Connection) -> Option<(String, String)> {
    let is_ssh = connection == Connection::Ssh;
    let in_task = ("action", if is_ssh { "exec" } else { "Command" });
    let (name, kind, key) = match symptom {
        Symptom::LookupFailed => ("lookup-fails", "dns", None),
        Symptom::NoSuchName => ("no-such-name", "dns", Some(("reply", "nxdomain"))),
        Symptom::Refused => ("refused", "refuse", None),
        Symptom::NoRoute => ("no-route", "unreachable", None),
        Symptom::ConnectTimeout => ("connect-timeout", "blackhole", None),
        Symptom::ResetAtLogin => ("reset-at-login", "reset", Some(("at", "handshake"))),
        Symptom::ClosedAtLogin => ("closed-at-login", "close", Some(("at", "handshake"))),
        // By default ssh has a time limit only until the server's banner.
        Symptom::ReadTimeout => {
            ("read-timeout", "stall", Some(if is_ssh { ("at", "accept") } else { in_task }))
        }
        Symptom::Reset => ("reset-in-task", "reset", Some(in_task)),
        Symptom::Closed => ("closed-in-task", "close", Some(in_task)),
        Symptom::Status(code) if !is_ssh => {
            return Some((
                format!("status-{code}"),
                format!("kind = \"status\"\ncode = {code}\naction = \"Command\"\n"),
            ));
        }
        Symptom::Status(_) | Symptom::Unknown(_) => return None,
    };
    let key = key.map(|(key, value)| format!("{key} = \"{value}\"\n")).unwrap_or_default();
    Some((name.to_owned(), format!("kind = \"{kind}\"\n{key}")))
}

pub(super) fn faults(
    symptoms: &BTreeMap<Symptom, u64>,
    operations: u64,
    connection: Connection,
    design: Design,
) -> Vec<Fault> {
    let mut in_order: Vec<_> = symptoms.iter().collect();
    // ssh's stall comes before the handshake.
    let is_at_accept = |symptom: &Symptom| connection == Connection::Ssh && *symptom == Symptom::ReadTimeout;
    in_order.sort_by_key(|(symptom, _)| **symptom >= Symptom::ResetAtLogin && !is_at_accept(symptom));
    let (mut faults, mut opportunities) = (Vec::new(), operations);
    for (symptom, &failures) in in_order {
        let Some((name, keys)) = rule(symptom, connection) else { continue };
        let probability = design.rate(failures, opportunities);
        faults.push(Fault { name, class: symptom.class(), failures, opportunities, probability, keys });
        opportunities -= failures;
    }
    faults
}

fn comment(text: &str) -> String {
    let mut page = Page::default();
    page.wrapped("", text);
    page.0.lines().map(|line| format!("# {line}\n")).collect()
}

pub fn write(fit: &Fit) -> String {
    let (hosts, left_out) = (fit.hosts.min(MOST_HOSTS), fit.without_fault());
    let wanted = FAILURES_WANTED.saturating_mul(fit.operations).checked_div(fit.failures - left_out);
    let tasks = wanted.unwrap_or(0).clamp(TASKS_WANTED.0, TASKS_WANTED.1).div_ceil(hosts);
    let mut text = comment(&format!(
        "Fitted to logs of {} on {}, with {}: {} of tasks, with a 95% interval of {}.",
        counted(fit.operations, "task"),
        counted(fit.hosts, "host"),
        counted(fit.failures, "connection failure"),
        percent(fit.rate.estimate),
        fit.rate.interval()
    ));
    if left_out > 0 {
        let rate = percent((fit.failures - left_out) as f64 / fit.operations as f64);
        text += &comment(&format!(
            "The faults below fail {rate} of tasks. They leave out what the logs do not explain."
        ));
    }
    for note in [fit.clustering.findings.join(" ")].iter().chain(&fit.notes).filter(|note| !note.is_empty()) {
        text += &format!("#\n{}", comment(note));
    }
    let (connection, is_ssh) = (fit.connection.name(), fit.connection == Connection::Ssh);
    let _ = write!(
        text,
        r#"
version = 1
name = "fitted"
about = "Ansible under faults at the rates that its logs show."

[params]
hosts = {hosts}
tasks = {tasks}   # on each host

[[hosts]]
name = "host-{{n}}.fleet.test"
count = "{{hosts}}"
serve = "{serve}"

[client]
stack = "ansible"
timeout = "24h"

[client.options]
playbook = "{{files}}/site.yml"
connection = "{connection}"
forks = 10
vars.tasks = "{{tasks}}"
"#,
        serve = if is_ssh { "ssh" } else { "winrm" }
    );
    if is_ssh {
        text += &comment(
            "A task on a shared connection neither looks up nor connects, so it would miss those faults.",
        );
        text += "vars.ansible_ssh_args = \"-o ControlMaster=no -o ControlPath=none\"\n";
    }
    if !fit.faults.is_empty() {
        text += "\n";
        text += &comment(
            "A task has several requests, so `first = 1` draws each fault once for each task. The faults are in the \
             order in which a task meets them, and each probability is over the tasks that got so far.",
        );
    }
    for Fault { name, class, failures, opportunities, probability, keys } in &fit.faults {
        let (rate, interval) = (percent(probability.estimate), probability.interval());
        let _ = write!(
            text,
            "\n# Class {class}: {} of {}, which is {rate}, with a 95% interval of {interval}.\n\
             [[faults]]\nname = \"{name}\"\n{keys}first = 1\nprobability = \"{failures}/{opportunities}\"\n",
            count(*failures),
            counted(*opportunities, "task"),
        );
    }
    if left_out > 0 {
        let opportunities = fit.operations - (fit.failures - left_out);
        text += "\n";
        text += &comment(&format!(
            "No fault stands for {}, whose cause the logs do not name or is not the network. If you know it, choose a kind here.",
            counted(left_out, "connection failure")
        ));
        let _ = writeln!(
            text,
            "# [[faults]]\n# name = \"unclassified\"\n# kind = \"reset\"\n# first = 1\n# probability = \"{left_out}/{opportunities}\""
        );
    }
    text + PLAYBOOK
}
