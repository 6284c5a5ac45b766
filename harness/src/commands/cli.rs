//! The command line. Each command's own arguments are beside its code.

use clap::{Parser, Subcommand};

use crate::commands::fit;
use crate::commands::{
    audit, check, compare, completions, exec, explain, hunt, init, merge, replay, report, run, schema, serve,
    shrink, sweep, wrap,
};

const AFTER: &str = "\
Examples:
  flakeline run quickstart
  flakeline audit --stack requests
  flakeline exec --hosts 200 --fault refuse:1% --fault reset:1% -- curl -fsS 'http://{host}:{port}/'

Exit codes: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 4 the harness could not run or broke, 130 interrupted.";

/// Measures how often a real client fails when the network misbehaves, and why
#[derive(Parser)]
#[command(name = "flakeline", version, after_help = AFTER, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a scenario file, or a scenario from the catalogue
    Run(run::Args),
    /// Run a command against a faulty fleet, with no scenario file
    Exec(Box<exec::Args>),
    /// Run a command or a test suite against the servers that it already uses, with faults on the way
    Wrap(Box<wrap::Args>),
    /// Put a client through a standard battery of faults, and give it a report card
    Audit(Box<audit::Args>),
    /// Give each step of a client each fault in turn, to find its bugs or the cause of an error message
    Explore(Box<super::explore::Args>),
    /// Rebuild a saved run's reports from its history
    Report(report::Args),
    /// Say whether a candidate fails more often than its baseline
    Compare(compare::Args),
    /// Join the shards of a run
    Merge(merge::Args),
    /// Show one operation's timeline
    Explain(explain::Args),
    /// Repeat a saved run, or one failed operation of it
    Replay(replay::Args),
    /// Reduce one failure to a minimal scenario file
    Shrink(shrink::Args),
    /// Search a timing param for a race window
    Hunt(hunt::Args),
    /// Measure failures, throughput and latency over the values of a param, and find the knee
    Sweep(sweep::Args),
    /// Be a fault proxy with Toxiproxy's API, or run a whole test suite inside the sandbox
    Serve(serve::Args),
    /// Show the catalogue of bundled scenarios
    #[command(after_help = "Example:\n  flakeline list")]
    List,
    /// Write a scenario file to start from
    Init(init::Args),
    /// Count the connection failures in Ansible's logs, and write a scenario with those rates
    Fit(fit::Args),
    /// Check a scenario without running it
    Check(check::Args),
    /// Try the sandbox on this machine, and say how to fix what is missing
    #[command(after_help = "Example:\n  flakeline doctor")]
    Doctor,
    /// Print a JSON Schema of scenario files, for editors
    #[command(after_help = schema::AFTER)]
    Schema,
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = completions::AFTER)]
    Completions { shell: clap_complete::Shell },
    #[command(name = "__cell", hide = true)]
    Cell,
    #[cfg(feature = "containers")]
    #[command(name = "__container", hide = true)]
    Container,
}
