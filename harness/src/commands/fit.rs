//! `flakeline fit`.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use flakeline_reports::class::Class;
use flakeline_reports::render;
use flakeline_reports::render::terminal::{BOLD, Page};
use flakeline_reports::text::{count, counted, one_line, percent};
use flate2::read::MultiGzDecoder;

use crate::controller::out::{check_new, create_new};
use crate::exit::{Exit, bad_input, log, say};
use crate::os::shell::quoted;
use crate::studies::fit::{Connection, Counter, Example, Fit, HostRow, scenario};

const HOSTS_SHOWN: usize = 10;
const MESSAGES_SHOWN: usize = 5;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  flakeline fit ansible-*.log --out field.toml\n  flakeline fit nightly.log.gz --json"
)]
pub struct Args {
    /// What Ansible printed or wrote to its `log_path`, oldest first; `-` is standard input [default: -]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// Write a scenario whose faults give the logs' rates; the file must not exist
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print the counts and rates as JSON
    #[arg(long)]
    json: bool,
    /// The scenario's connection plugin [default: the one that the logs show]
    #[arg(long, value_name = "PLUGIN")]
    connection: Option<Connection>,
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(match path.extension() {
        _ if path == "-" => Box::new(io::stdin().lock()),
        Some(extension) if extension == "gz" => Box::new(MultiGzDecoder::new(File::open(path)?)),
        _ => Box::new(File::open(path)?),
    })
}

pub fn main(args: &Args) -> Result<Exit> {
    if args.logs.is_empty() && io::stdin().is_terminal() {
        return Err(bad_input("name Ansible's logs, as in `flakeline fit ansible.log`, or pipe one in"));
    }
    args.out.as_deref().map(check_new).transpose()?;
    let (mut counter, mut seen, piped) = (Counter::default(), HashSet::new(), [PathBuf::from("-")]);
    let logs = if args.logs.is_empty() { &piped } else { &args.logs[..] };
    // Patterns that overlap must not count a log twice.
    for path in logs.iter().filter(|path| seen.insert(path.canonicalize().unwrap_or(path.to_path_buf()))) {
        let name =
            if path == "-" { "standard input".to_owned() } else { one_line(&path.to_string_lossy(), 200) };
        let is_log = open(path).and_then(|input| counter.read(&name, input));
        if !is_log.map_err(|error| bad_input(format!("cannot read {name}: {error}")))? {
            return Err(bad_input(format!(
                "{name} is not a log of Ansible's: it has no line such as `TASK [name] ***` or `ok: [host]`\n\
                 Give the whole output of the default callback, with JSON or YAML results, or the file at `log_path`."
            )));
        }
    }
    let fit = Fit::new(counter, args.connection)
        .ok_or_else(|| bad_input("the logs show no task on a remote host, so there is no rate to fit"))?;

    if let Some(path) = &args.out {
        create_new(path, &scenario::write(&fit))?;
    }
    say(if args.json { render::json(&fit) } else { summary(&fit) });
    match args.out.as_ref().map(|path| quoted(&path.to_string_lossy()).to_string()) {
        Some(path) if args.json => log(format_args!("Wrote {path}.")),
        Some(path) => say(format_args!("Wrote {path}. Run it with:\n  flakeline run {path}\n")),
        None if args.json => {}
        None => say("To write a scenario with these rates, add --out FILE.\n"),
    }
    Ok(Exit::Pass)
}

fn summary(fit: &Fit) -> String {
    let mut page = Page::default();
    let (tasks, hosts) = (counted(fit.operations, "task"), counted(fit.hosts, "host"));
    page.line(format_args!(
        "{BOLD}{} in {tasks} on {hosts}{BOLD:#}",
        counted(fit.failures, "connection failure")
    ));
    page.field("rate", &format!("{} (95% interval {})", percent(fit.rate.estimate), fit.rate.interval()));
    if fit.other_failures > 0 {
        page.field("other failures", &format!("{}, which are the tasks' own", count(fit.other_failures)));
    }

    let class_row = |(class, failures): (&Class, &u64)| {
        let faults = fit.faults.iter().filter(|fault| fault.class == *class);
        let names = faults.map(|fault| fault.name.as_str()).collect::<Vec<_>>().join(", ");
        let (rate, names) =
            (fit.class_rates[class], if names.is_empty() { "none".to_owned() } else { names });
        vec![class.to_string(), count(*failures), percent(rate.estimate), rate.interval(), names]
    };
    page.table(&["class", ">failures", ">rate", "95% interval", "faults"], fit.classes.iter().map(class_row));
    let listed = |classes: &BTreeMap<Class, u64>| {
        classes
            .iter()
            .map(|(class, number)| format!("{class} {}", count(*number)))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let host_row = |row: &HostRow| {
        vec![row.host.clone(), count(row.operations), count(row.failures), listed(&row.classes)]
    };
    page.table(&["host", ">tasks", ">failures", "as"], fit.by_host.iter().take(HOSTS_SHOWN).map(host_row));
    if fit.by_host.len() > HOSTS_SHOWN {
        page.line(format_args!(
            "  {} had a failure; --json lists them all.",
            counted(fit.by_host.len() as u64, "host")
        ));
    }

    let examples = |all: &[Example]| -> Vec<String> {
        let line = |it: &Example| format!("{} × {} (first at {})", count(it.count), it.message, it.first_at);
        let more = (all.len() > MESSAGES_SHOWN).then(|| "--json lists more.".to_owned());
        all.iter().take(MESSAGES_SHOWN).map(line).chain(more).collect()
    };
    for (heading, items) in [
        ("Clustering", &fit.clustering.findings),
        ("Connection failures that no fault stands for", &examples(&fit.unclassified)),
        ("Network errors that were taken for the task's own", &examples(&fit.doubtful)),
        ("What the logs cannot tell", &fit.notes),
    ] {
        if !items.is_empty() {
            page.blank();
            page.line(format_args!("{BOLD}{heading}{BOLD:#}"));
            items.iter().for_each(|item| page.wrapped("  - ", item));
        }
    }
    page.blank();
    page.0
}
