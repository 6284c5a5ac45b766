//! Keeps a cut at `now` at the same moment of the failed operation, when the operations before that are removed.

use std::time::Duration;

use flakeline_faults::kinds::Point;
use flakeline_faults::rule::Rule;
use flakeline_reports::history::{Operation, millis};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Openings {
    /// Each rule, with how long after the last operation's start its window opened. It is negative for a cut before.
    offsets_ms: Vec<(String, f64)>,
    /// The mean duration of the earlier operations.
    round_ms: f64,
}

impl Openings {
    pub fn of(operations: &[Operation<'_>], rules: &[Rule]) -> Self {
        let Some((last, earlier)) = operations.split_last() else { return Self::default() };
        let start = Duration::from_secs_f64(last.start_ms.clamp(0.0, 1e12) / 1000.0);
        let offset = |rule: &Rule| {
            let window =
                rule.trigger.window.as_ref().filter(|_| rule.fault.properties().point == Point::Now)?;
            let mut drawn =
                last.draws.iter().map(|draw| &draw.0).chain(last.backend_draws.iter().map(|draw| &draw.0));
            let opened = match (window.opened_at(start), drawn.any(|name| *name == rule.name)) {
                (Some(before), true) => before + window.period.unwrap_or_default(),
                (Some(before), false) if last.causes.contains(&rule.name) => before,
                (None, true) => window.span.start,
                _ => return None,
            };
            Some((rule.name.clone(), millis(opened) - last.start_ms))
        };
        Self {
            offsets_ms: rules.iter().filter_map(offset).collect(),
            round_ms: earlier.iter().map(|operation| operation.duration_ms).sum::<f64>()
                / earlier.len().max(1) as f64,
        }
    }

    pub fn rules(&self) -> impl Iterator<Item = &String> {
        self.offsets_ms.iter().map(|(rule, _)| rule)
    }

    /// For a load in which `earlier` operations come before the last, each with a pause after it.
    pub fn move_windows(&self, rules: &mut [Rule], earlier: usize, pause_ms: f64) {
        for rule in rules {
            let offset = self.offsets_ms.iter().find(|(name, _)| *name == rule.name);
            let Some((window, (_, offset_ms))) = rule.trigger.window.as_mut().zip(offset) else { continue };
            let start = Duration::from_millis(
                (earlier as f64 * (self.round_ms + pause_ms) + offset_ms).max(1.0) as u64,
            );
            let is_endless = window.span.end == Duration::MAX;
            window.span =
                start..if is_endless { Duration::MAX } else { start + (window.span.end - window.span.start) };
        }
    }
}

#[cfg(test)]
mod tests {
    use flakeline_faults::kinds::{Cut, Fault, Interruption, Stage};
    use flakeline_faults::rule::Window;

    use super::*;

    #[test]
    fn a_window_keeps_its_place_beside_the_last_operation() {
        let s = Duration::from_secs;
        let mut rule =
            Rule::new(Fault::Cut(Cut { how: Interruption::Reset, at: Stage::Now, after_bytes: 0 }));
        rule.trigger.window = Some(Window { span: s(20)..s(21), period: Some(s(20)) });
        // The first is cut while it runs. The second inherits a connection that was cut in the pause before it.
        for (start_ms, is_drawn, earlier, expected) in [(58_000.0, true, 0, 2), (61_000.0, false, 1, 7)] {
            let last = Operation {
                start_ms,
                causes: vec!["reset".to_owned()],
                draws: Vec::from_iter(is_drawn.then(|| ("reset".to_owned(), 0))),
                ..Operation::default()
            };
            let operations = [Operation { duration_ms: 3000.0, ..Operation::default() }, last];
            let mut rules = [rule.clone()];
            Openings::of(&operations, &rules).move_windows(&mut rules, earlier, 5000.0);
            assert_eq!(rules[0].trigger.window.clone().unwrap().span, s(expected)..s(expected + 1));
        }
    }
}
