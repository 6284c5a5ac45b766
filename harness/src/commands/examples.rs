//! Holds the examples in the help to the parser.

use clap::{CommandFactory, Parser};

use super::cli::Cli;

#[test]
fn every_command_has_examples_and_each_parses() {
    let top = Cli::command();
    for command in top.get_subcommands().filter(|command| !command.is_hide_set()).chain([&top]) {
        let (name, help) = (command.get_name(), command.get_after_help().unwrap_or_default().to_string());
        let examples: Vec<_> = (help.lines().filter(|line| line.starts_with("  flakeline ")))
            .map(|line| shlex::split(line).unwrap_or_else(|| panic!("an open quote in `{line}`")))
            .collect();
        assert!(
            examples.iter().any(|words| words[..2].iter().any(|word| word == name)),
            "`{name}` has no example"
        );
        for words in examples {
            if let Err(error) = Cli::try_parse_from(words.iter().take_while(|word| *word != ">")) {
                panic!("`{}` does not parse: {error}", words.join(" "));
            }
        }
    }
}
