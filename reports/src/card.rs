//! The report card of `audit`. Serialized, this is `audit.json`, which also serves as a baseline.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::gate::Verdict;
use crate::history::Mode;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub version: u32,
    pub client: String,
    pub versions: BTreeMap<String, String>,
    pub mode: Mode,
    /// How long an operation may take before it counts as hanging.
    pub patience_ms: f64,
    /// The waits and other choices that the grades rest on, each a sentence.
    #[serde(default)]
    pub assumptions: Vec<String>,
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
    /// The client's own error, or why the row does not apply or was not tried.
    pub detail: String,
    pub remedy: Option<String>,
    /// The file that repeats it, beside the card.
    pub scenario: Option<String>,
    /// Set if the baseline did better, or tried a row that this audit did not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub was: Option<Grade>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    /// The fault cannot happen to this client.
    NotApplicable,
    /// It can, but the audit could not show what the client does then.
    NotTried,
    Recovers,
    FailsFast,
    Hangs,
    NeverRecovers,
    RunsTwice,
    AcceptsWrongResponse,
    Crashes,
    /// It tried again and reported a failure, though the host had done the work.
    FailsButApplied,
    /// It gives up on a fault that it gets through at another step.
    FailsOnlyHere,
    /// It printed the text that `explore --match` asks for.
    Matches,
}

impl Grade {
    pub const ALL: [Self; 12] = [
        Self::NotApplicable,
        Self::NotTried,
        Self::Recovers,
        Self::FailsFast,
        Self::Hangs,
        Self::NeverRecovers,
        Self::RunsTwice,
        Self::AcceptsWrongResponse,
        Self::Crashes,
        Self::FailsButApplied,
        Self::FailsOnlyHere,
        Self::Matches,
    ];

    pub fn words(self) -> &'static str {
        match self {
            Self::NotApplicable => "not applicable",
            Self::NotTried => "not tried",
            Self::Recovers => "recovers",
            Self::FailsFast => "fails fast",
            Self::Hangs => "hangs",
            Self::NeverRecovers => "never recovers",
            Self::RunsTwice => "runs twice",
            Self::AcceptsWrongResponse => "accepts a wrong response",
            Self::Crashes => "crashes",
            Self::FailsButApplied => "fails but was applied",
            Self::FailsOnlyHere => "fails on a fault that it survives elsewhere",
            Self::Matches => "matches",
        }
    }

    pub fn was_tried(self) -> bool {
        !matches!(self, Self::NotApplicable | Self::NotTried)
    }

    /// A clean failure is no defect: the caller can deal with it.
    pub fn is_defect(self) -> bool {
        self.was_tried() && !matches!(self, Self::Recovers | Self::FailsFast)
    }

    fn is_worse_than(self, before: Self) -> bool {
        let fails_anew = self == Self::FailsFast && matches!(before, Self::Recovers | Self::NotApplicable);
        self != before && (self.is_defect() || fails_anew)
    }
}

impl Row {
    pub fn is_worse(&self) -> bool {
        self.was.is_some() && self.result.was_tried()
    }

    /// The baseline tried it, and this audit did not.
    pub fn is_lost(&self) -> bool {
        self.was.is_some() && !self.result.was_tried()
    }
}

impl Card {
    /// Marks the rows that got worse or were lost.
    pub fn hold_to(&mut self, baseline: &Self) {
        // Some cards of version 1 call a row that portable mode could not try "not applicable".
        let grade = |row: &Row| match row.result {
            Grade::NotApplicable if row.detail.contains("portable mode") => Grade::NotTried,
            grade => grade,
        };
        for row in &mut self.rows {
            let before = baseline.rows.iter().find(|other| other.name == row.name).map(grade);
            row.was = before.filter(|&before| {
                row.result.is_worse_than(before) || (before.was_tried() && !row.result.was_tried())
            });
        }
    }

    /// Only a baseline makes a defect fail the audit.
    pub fn verdict(&self) -> Verdict {
        if self.rows.iter().any(Row::is_worse) {
            Verdict::Fail
        } else if self.rows.iter().any(|row| row.is_lost() || row.result == Grade::NotTried) {
            Verdict::Inconclusive
        } else {
            Verdict::Pass
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// With only the fields that every card of version 1 has.
    fn card(result: &str, detail: &str) -> Card {
        let row = json!({"name": "stall", "fault": "", "result": result, "time_ms": null, "detail": detail, "remedy": null, "scenario": null});
        let card = json!({"version": 1, "client": "", "versions": {}, "mode": "sandbox", "patience_ms": 1.0, "complete": true, "rows": [row]});
        serde_json::from_value(card).unwrap()
    }

    #[test]
    fn a_card_is_held_to_its_baseline() {
        use Verdict::{Fail, Inconclusive, Pass};
        for (before, why, now, verdict) in [
            ("fails_fast", "", "crashes", Fail),
            ("not_applicable", "", "crashes", Fail),
            ("not_tried", "", "hangs", Fail),
            ("hangs", "", "crashes", Fail),
            ("recovers", "", "fails_fast", Fail),
            ("not_applicable", "the client keeps no connection", "fails_fast", Fail),
            ("not_applicable", "portable mode cannot produce the fault", "fails_fast", Pass),
            ("not_tried", "", "fails_fast", Pass),
            ("crashes", "", "crashes", Pass),
            ("hangs", "", "fails_fast", Pass),
            ("not_applicable", "", "not_applicable", Pass),
            ("recovers", "", "not_applicable", Inconclusive),
            ("hangs", "", "not_tried", Inconclusive),
            ("not_tried", "", "not_tried", Inconclusive),
        ] {
            let mut current = card(now, "");
            current.hold_to(&card(before, why));
            assert_eq!(current.verdict(), verdict, "{before}, then {now}");
        }
    }
}
