//! `flakeline completions`.

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;

use crate::exit::{Exit, say};

pub const AFTER: &str = "\
Examples:
  flakeline completions bash > ~/.local/share/bash-completion/completions/flakeline
  flakeline completions zsh > ~/.zfunc/_flakeline
  flakeline completions fish > ~/.config/fish/completions/flakeline.fish";

pub fn main(shell: Shell, whole: &Command) -> Result<Exit> {
    // The generators would also offer the commands that are for our own use.
    let shown = whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = Command::new("flakeline").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "flakeline", &mut script);
    say(String::from_utf8(script)?);
    Ok(Exit::Pass)
}
