//! The `flakeline` command, as a library for its own tests. It is not a public API.
//!
//! `docs/architecture.md` shows how the parts fit together.

#[cfg(not(target_os = "linux"))]
compile_error!("Flakeline runs on Linux. Elsewhere, run it in a Linux container or virtual machine.");

mod body;
mod cell;

mod clients;
mod commands;
mod controller;
mod exit;
mod fleet;
mod job;
#[cfg(test)]
mod layers;
mod network;
mod os;
mod record;
mod studies;
mod toxiproxy;

/// The parsers that the fuzz targets feed.
#[doc(hidden)]
pub mod parsers {
    pub use crate::clients::lines;
    pub use crate::fleet::winrm::{psrp, soap};
}

use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::commands::cli::{Cli, Command};
use crate::controller::mode::StartAgain;
use crate::exit::Exit;
use crate::os::machine;

#[doc(hidden)]
pub fn main() -> ExitCode {
    let parse = || Cli::parse_from(commands::serve::with_long_flags(std::env::args_os().collect()));
    let cli = parse();
    if let Some(filter) = std::env::var("FLAKELINE_LOG").ok().and_then(|text| text.parse::<Targets>().ok()) {
        let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        tracing_subscriber::registry().with(log).with(filter).init();
    }
    // A release build does not unwind, and would end with SIGABRT instead of an exit code.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::exit(Exit::Broke as i32);
    }));
    let result = match cli.command {
        // A cell forks, so it must not start a runtime first.
        Command::Cell => cell::main(),
        command => machine::runtime().map_err(Into::into).and_then(|runtime| {
            match runtime.block_on(commands::dispatch(command)) {
                Err(error) if error.is::<StartAgain>() => {
                    runtime.block_on(commands::dispatch(parse().command))
                }
                result => result,
            }
        }),
    };
    result.unwrap_or_else(|error| exit::report(&error)).into()
}
