//! How a command ends, and how it speaks.

use std::fmt;
use std::io::Write;
use std::process::ExitCode;

use flakeline_reports::gate::Verdict;
use flakeline_reports::render::terminal::style;
use flakeline_reports::report::Report;
use flakeline_reports::text::printable;
use flakeline_scenarios::diagnostic::{Diagnostic, Severity};
use flakeline_scenarios::source::Source;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Pass = 0,
    Fail = 1,
    BadInput = 2,
    Inconclusive = 3,
    /// The harness could not run, or broke.
    Broke = 4,
    Interrupted = 130,
}

impl Exit {
    pub fn of(report: &Report) -> Self {
        if report.troubles.is_empty() { report.verdict.into() } else { Self::Broke }
    }
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Pass => Self::Pass,
            Verdict::Fail => Self::Fail,
            Verdict::Inconclusive => Self::Inconclusive,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// An error that is ready to print and has its own exit code. Any other error means that the harness broke.
#[derive(Debug)]
pub struct Refusal {
    rendered: String,
    exit: Exit,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.rendered)
    }
}

impl std::error::Error for Refusal {}

pub fn refuse(problem: &Diagnostic, source: &Source, exit: Exit) -> anyhow::Error {
    Refusal { rendered: problem.render(source, Severity::Error), exit }.into()
}

pub fn bad_input(message: impl fmt::Display) -> anyhow::Error {
    Refusal { rendered: error_line(&message.to_string()), exit: Exit::BadInput }.into()
}

/// Turns a scenario's diagnostics into errors that show their place in `source`.
pub trait Located<T> {
    fn within(self, source: &Source) -> anyhow::Result<T>;
}

impl<T> Located<T> for Result<T, Diagnostic> {
    fn within(self, source: &Source) -> anyhow::Result<T> {
        self.map_err(|problem| refuse(&problem, source, Exit::BadInput))
    }
}

fn error_line(message: &str) -> String {
    let red = style(Verdict::Fail);
    format!("{red}error{red:#}: {}", printable(message))
}

pub fn report(error: &anyhow::Error) -> Exit {
    let refusal = error.downcast_ref::<Refusal>();
    log(refusal.map_or_else(|| error_line(&format!("{error:#}")), Refusal::to_string));
    refusal.map_or(Exit::Broke, |refusal| refusal.exit)
}

/// Writes a result to standard output. A reader that has gone away must not change the exit code.
pub fn say(text: impl fmt::Display) {
    let _ = write!(anstream::stdout(), "{text}");
}

/// Writes a line to standard error.
pub fn log(text: impl fmt::Display) {
    let _ = writeln!(anstream::stderr(), "{text}");
}
