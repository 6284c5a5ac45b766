//! Delta debugging, and its allowance for failures that do not come every time. The caller runs the trials.

use anyhow::Result;

use super::candidate::Candidate;

/// Trials that decide whether the failure is deterministic.
const CALIBRATIONS: u32 = 3;
pub const MOST_TRIES: u32 = 30;

/// Finds how often a candidate must be tried before it counts as not failing, or nothing if this one never failed.
/// `fails` gives nothing when there is no time for a trial.
pub async fn calibrate(mut fails: impl AsyncFnMut() -> Result<Option<bool>>) -> Result<Option<u32>> {
    let (mut hits, mut trials) = (0, 0);
    while (trials < CALIBRATIONS || (hits < trials && hits < 3 && trials < MOST_TRIES))
        && let Some(failed) = fails().await?
    {
        (hits, trials) = (hits + u32::from(failed), trials + 1);
    }
    // Enough tries that a candidate which fails as often as this one is missed one time in twenty.
    let tries = (0.05f64.ln() / (-f64::from(hits) / f64::from(trials)).ln_1p()).ceil();
    Ok((hits > 0).then(|| (tries as u32).clamp(1, MOST_TRIES)))
}

/// Removes operations and firings until every one that is left is needed. `alone` gives the last operation without
/// the others.
pub async fn minimize(
    mut best: Candidate,
    alone: impl Fn(&Candidate) -> Candidate,
    fails: impl AsyncFn(Candidate) -> Result<bool>,
) -> Result<Candidate> {
    loop {
        let before = best.clone();
        if best.rounds.len() > 1 {
            let (alone, earlier) = (alone(&best), (0..best.rounds.len() - 1).collect());
            best = match fails(alone.clone()).await? {
                true => alone,
                false => {
                    best.with_rounds(&least(earlier, async |kept| fails(best.with_rounds(kept)).await).await?)
                }
            };
        }
        best = best
            .with_firings(&least(best.firings(), async |kept| fails(best.with_firings(kept)).await).await?);
        if best == before {
            return Ok(best);
        }
    }
}

/// Removes ever shorter stretches of `parts` while the rest still fails.
pub async fn least<T: Clone>(mut parts: Vec<T>, fails: impl AsyncFn(&[T]) -> Result<bool>) -> Result<Vec<T>> {
    let mut size = parts.len();
    while size > 0 {
        let mut start = 0;
        while start < parts.len() {
            let rest = [&parts[..start], &parts[(start + size).min(parts.len())..]].concat();
            if fails(&rest).await? { parts = rest } else { start += size }
        }
        size = if size == 1 { 0 } else { size.div_ceil(2).min(parts.len()) };
    }
    Ok(parts)
}

#[cfg(test)]
mod tests {

    use std::cell::Cell;

    use flakeline_reports::history::Operation;

    use super::*;
    use crate::studies::testing::at_once;

    /// Each operation is a word, and each of its letters the rule of a firing.
    fn candidate(words: &[&str]) -> Candidate {
        let operation = |word: &&str| Operation {
            draws: word.chars().map(|rule| (rule.to_string(), 0)).collect(),
            ..Operation::default()
        };
        Candidate::of(&words.iter().map(operation).collect::<Vec<_>>(), 0.0)
    }

    fn meets(tried: &Candidate, round: usize, rule: &str) -> bool {
        tried.rounds[round].contains(&candidate(&[rule]).rounds[0][0])
    }

    fn last_alone(tried: &Candidate) -> Candidate {
        tried.with_rounds(&[])
    }

    #[test]
    fn exactly_the_needed_parts_are_left() {
        for set in 0..1 << 9 {
            let needed: Vec<u32> = (0..9).filter(|part| set >> part & 1 == 1).collect();
            let fails = async |kept: &[u32]| Ok(needed.iter().all(|part| kept.contains(part)));
            assert_eq!(at_once(least((0..9).collect(), fails)), needed);
        }
    }

    #[test]
    fn two_parts_in_a_thousand_take_few_trials() {
        let trials = Cell::new(0);
        let fails = async |kept: &[u32]| {
            trials.set(trials.get() + 1);
            Ok(kept.contains(&123) && kept.contains(&877))
        };
        assert_eq!(at_once(least((0..1000).collect(), fails)), [123, 877]);
        assert!(trials.get() <= 50, "{trials:?}");
    }

    #[test]
    fn an_earlier_operation_stays_only_if_the_failure_needs_it() {
        let whole = || candidate(&["x", "xa", "", "bxc"]);
        let own = async |tried: Candidate| Ok(meets(&tried, tried.rounds.len() - 1, "b"));
        assert_eq!(at_once(minimize(whole(), last_alone, own)), candidate(&["b"]));
        let after_a = async |tried: Candidate| {
            let last = tried.rounds.len() - 1;
            Ok(meets(&tried, last, "c") && (0..last).any(|round| meets(&tried, round, "a")))
        };
        assert_eq!(at_once(minimize(whole(), last_alone, after_a)), candidate(&["a", "c"]));
    }

    #[test]
    fn an_operation_that_only_a_needless_firing_called_for_goes_too() {
        let fails = async |tried: Candidate| {
            let last = tried.rounds.len() - 1;
            Ok(meets(&tried, last, "b") && (last > 0 || !meets(&tried, last, "x")))
        };
        assert_eq!(at_once(minimize(candidate(&["", "xb"]), last_alone, fails)), candidate(&["b"]));
    }

    #[test]
    fn a_rarer_failure_gets_more_tries() {
        // It fails one time in `every`, and there is time for `time` trials.
        for (every, time, expected) in [
            (1, 99, (Some(1), 3)),
            (2, 99, (Some(5), 6)),
            (5, 99, (Some(14), 15)),
            (20, 99, (Some(30), 30)),
            (99, 99, (None, 30)),
            (1, 0, (None, 0)),
            (2, 2, (Some(5), 2)),
        ] {
            let mut trials = 0;
            let tries = at_once(calibrate(async || {
                Ok((trials < time).then(|| {
                    trials += 1;
                    trials % every == 0
                }))
            }));
            assert_eq!((tries, trials), expected, "one in {every}");
        }
    }
}
