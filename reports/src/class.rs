//! The kinds of failure that a report tells apart.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Class {
    Refused,
    Reset,
    Closed,
    Timeout,
    Unreachable,
    Dns,
    Tls,
    /// It gave no result in time, and was killed.
    Hung,
    Crashed,
    WrongResponse,
    Other,
    /// Named by the scenario or by the client.
    Own(String),
}

impl Class {
    pub const BUILT_IN: [Self; 11] = [
        Self::Refused,
        Self::Reset,
        Self::Closed,
        Self::Timeout,
        Self::Unreachable,
        Self::Dns,
        Self::Tls,
        Self::Hung,
        Self::Crashed,
        Self::WrongResponse,
        Self::Other,
    ];

    pub fn name(&self) -> &str {
        match self {
            Self::Refused => "refused",
            Self::Reset => "reset",
            Self::Closed => "closed",
            Self::Timeout => "timeout",
            Self::Unreachable => "unreachable",
            Self::Dns => "dns",
            Self::Tls => "tls",
            Self::Hung => "hung",
            Self::Crashed => "crashed",
            Self::WrongResponse => "wrong_response",
            Self::Other => "other",
            Self::Own(name) => name,
        }
    }
}

impl From<String> for Class {
    fn from(name: String) -> Self {
        Self::BUILT_IN.into_iter().find(|class| class.name() == name).unwrap_or(Self::Own(name))
    }
}

impl From<&str> for Class {
    fn from(name: &str) -> Self {
        name.to_owned().into()
    }
}

impl From<Class> for String {
    fn from(class: Class) -> Self {
        class.name().to_owned()
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
