//! One module for each command.

pub mod check;
mod doctor;
pub mod exec;
pub mod init;
mod list;
mod open;
pub mod run;

use anyhow::Result;

use crate::cli::Command;
use crate::exit::Exit;

pub async fn dispatch(command: Command) -> Result<Exit> {
    match command {
        Command::Run(args) => run::main(args).await,
        Command::Exec(args) => exec::main(*args).await,
        Command::List => list::main(),
        Command::Init(args) => init::main(&args),
        Command::Check(args) => check::main(&args),
        Command::Doctor => doctor::main().await,
        #[cfg(feature = "containers")]
        Command::Container => crate::controller::container::main().await,
        Command::Cell => unreachable!("main runs it without a runtime"),
    }
}
