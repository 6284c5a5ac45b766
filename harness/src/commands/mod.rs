//! One module for each command. Each parses its arguments, calls a study or the controller, and prints the result.

pub mod audit;
pub mod check;
pub mod cli;
pub mod compare;
pub mod completions;
mod doctor;
#[cfg(test)]
mod examples;
pub mod exec;
pub mod explain;
pub mod explore;
pub mod fit;
pub mod hunt;
pub mod init;
mod list;
pub mod merge;
mod open;
mod pick;
mod print;
pub mod replay;
pub mod report;
pub mod run;
pub mod schema;
pub mod serve;
pub mod shrink;
mod study;
pub mod sweep;
mod values;
pub mod wrap;

use anyhow::Result;
use clap::CommandFactory;

use self::cli::{Cli, Command};
use crate::exit::Exit;

pub async fn dispatch(command: Command) -> Result<Exit> {
    match command {
        Command::Run(args) => run::main(args).await,
        Command::Exec(args) => exec::main(*args).await,
        Command::Wrap(args) => wrap::main(*args).await,
        Command::Report(args) => report::main(&args),
        Command::Compare(args) => compare::main(&args),
        Command::Merge(args) => merge::main(&args),
        Command::Explain(args) => explain::main(&args),
        Command::Replay(args) => replay::main(args).await,
        Command::Shrink(args) => shrink::main(args).await,
        Command::Hunt(args) => hunt::main(args).await,
        Command::Sweep(args) => sweep::main(args).await,
        Command::Audit(args) => audit::main(*args).await,
        Command::Explore(args) => explore::main(*args).await,
        Command::Serve(args) => serve::main(args).await,
        Command::List => list::main(),
        Command::Init(args) => init::main(&args),
        Command::Fit(args) => fit::main(&args),
        Command::Check(args) => check::main(&args),
        Command::Doctor => doctor::main().await,
        Command::Schema => schema::main(),
        Command::Completions { shell } => completions::main(shell, &Cli::command()),
        #[cfg(feature = "containers")]
        Command::Container => crate::controller::container::main().await,
        Command::Cell => unreachable!("main runs it without a runtime"),
    }
}
