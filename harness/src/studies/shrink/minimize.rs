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
/// the others, or nothing if their number is not ours to choose.
pub async fn minimize(
    mut best: Candidate,
    alone: impl Fn(&Candidate) -> Option<Candidate>,
    fails: impl AsyncFn(Candidate) -> Result<bool>,
) -> Result<Candidate> {
    loop {
        let before = best.clone();
        if let Some(alone) = alone(&best).filter(|_| best.rounds.len() > 1) {
            let earlier = (0..best.rounds.len() - 1).collect();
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
async fn least<T: Clone>(mut parts: Vec<T>, fails: impl AsyncFn(&[T]) -> Result<bool>) -> Result<Vec<T>> {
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
