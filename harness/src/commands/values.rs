//! Parsers for the values of flags that several commands have.

use std::time::Duration;

use flakeline_reports::history::Mode;
use flakeline_scenarios::units;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ModeChoice {
    #[default]
    Auto,
    Sandbox,
    Intercept,
    Portable,
}

impl ModeChoice {
    pub fn forced(self) -> Option<Mode> {
        match self {
            Self::Auto => None,
            Self::Sandbox => Some(Mode::Sandbox),
            Self::Intercept => Some(Mode::Intercept),
            Self::Portable => Some(Mode::Portable),
        }
    }
}

fn with_help((problem, help): units::Error) -> String {
    format!("{problem}; {help}")
}

pub fn assignment(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

pub fn chance(text: &str) -> Result<f64, String> {
    let chance = Some(units::probability(text).map_err(with_help)?);
    chance
        .filter(|&chance| chance > 0.0 && chance < 1.0)
        .ok_or("it must lie strictly between 0 and 100%".to_owned())
}

pub fn duration(text: &str) -> Result<Duration, String> {
    units::duration(text).map_err(with_help)
}

/// Exact in any JSON reader.
pub fn seed() -> clap::builder::RangedU64ValueParser {
    clap::value_parser!(u64).range(..1 << 53)
}

pub fn threads() -> clap::builder::RangedU64ValueParser<usize> {
    (1..=256).into()
}
