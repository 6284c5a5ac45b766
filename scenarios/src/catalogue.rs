//! The scenarios that are built into the binary.

use crate::source::Source;

macro_rules! entries {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../catalogue/", $name, ".toml")))),*]
    };
}

/// Each name with its text, in the order that `list` shows.
pub const ENTRIES: &[(&str, &str)] = entries![
    "quickstart",
    "winrm-fleet",
    "controlpersist-race",
    "runaway-task",
    "wrong-endpoint",
    "cold-boot"
];

/// What `init` writes.
pub const STARTER: &str = include_str!("starter.toml");

pub fn find(name: &str) -> Option<Source> {
    let (name, text) = ENTRIES.iter().find(|(other, _)| *other == name)?;
    Some(Source { name: (*name).to_owned(), text: (*text).to_owned(), directory: None })
}
