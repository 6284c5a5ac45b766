//! The report card of `audit`. Serialized, this is `audit.json`, which also serves as a baseline.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::history::Mode;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub version: u32,
    pub client: String,
    pub versions: BTreeMap<String, String>,
    pub mode: Mode,
    /// How long an operation may take before it counts as hanging.
    pub patience_ms: f64,
    pub complete: bool,
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub fault: String,
    pub result: Grade,
    /// How long the operation took, or for a lasting change how long the client took to recover.
    pub time_ms: Option<f64>,
    /// The client's own error, or why the row does not apply.
    pub detail: String,
    pub remedy: Option<String>,
    /// The file that repeats it, beside the card.
    pub scenario: Option<String>,
    /// Set if the baseline did better.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub was: Option<Grade>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    NotApplicable,
    Recovers,
    FailsFast,
    Hangs,
    NeverRecovers,
    RunsTwice,
    AcceptsWrongResponse,
}

impl Grade {
    pub fn words(self) -> &'static str {
        match self {
            Self::NotApplicable => "not applicable",
            Self::Recovers => "recovers",
            Self::FailsFast => "fails fast",
            Self::Hangs => "hangs",
            Self::NeverRecovers => "never recovers",
            Self::RunsTwice => "runs twice",
            Self::AcceptsWrongResponse => "accepts a wrong response",
        }
    }

    /// A clean failure is no defect: the caller can deal with it.
    pub fn is_defect(self) -> bool {
        !matches!(self, Self::NotApplicable | Self::Recovers | Self::FailsFast)
    }

    fn is_worse_than(self, before: Self) -> bool {
        self != before && (self.is_defect() || (self == Self::FailsFast && !before.is_defect()))
    }
}

impl Card {
    /// Marks the rows that got worse, and says whether any did.
    pub fn hold_to(&mut self, baseline: &Self) -> bool {
        for row in &mut self.rows {
            let before = baseline.rows.iter().find(|other| other.name == row.name).map(|other| other.result);
            row.was = before.filter(|&before| row.result.is_worse_than(before));
        }
        self.rows.iter().any(|row| row.was.is_some())
    }
}
