//! A test of "rate <= limit" that may look after every trial.
//!
//! Each likelihood ratio is a martingale at the limit, so by Ville's inequality a false pass and a false fail
//! each have a chance of at most alpha, however long the test runs.

use crate::gate::Verdict;

#[derive(Clone, Debug)]
pub struct Sequential {
    limit: f64,
    threshold: f64,
    pub failures: u64,
    pub trials: u64,
    /// The first verdict is final.
    pub verdict: Option<Verdict>,
}

impl Sequential {
    /// `limit` lies strictly between 0 and 1/2.
    pub fn new(limit: f64, alpha: f64) -> Self {
        Self { limit, threshold: -alpha.ln(), failures: 0, trials: 0, verdict: None }
    }

    pub fn add(&mut self, failed: bool) {
        self.add_all(failed.into(), 1);
    }

    /// Looks only after the last of them, so their order does not matter.
    pub fn add_all(&mut self, failures: u64, trials: u64) {
        if self.verdict.is_none() {
            self.failures += failures;
            self.trials += trials;
            self.verdict = self.judge(self.failures, self.trials);
        }
    }

    pub fn judge(&self, failures: u64, trials: u64) -> Option<Verdict> {
        let evidence = self.evidence(failures as f64, trials as f64);
        [Verdict::Pass, Verdict::Fail]
            .into_iter()
            .zip(evidence)
            .find(|&(_, log)| log >= self.threshold)
            .map(|(verdict, _)| verdict)
    }

    /// The log-likelihood ratios for half and for twice the limit.
    pub fn evidence(&self, failures: f64, trials: f64) -> [f64; 2] {
        [0.5f64, 2.0].map(|factor| {
            failures * factor.ln()
                + (trials - failures) * ((-self.limit * factor).ln_1p() - (-self.limit).ln_1p())
        })
    }

    /// How many more trials a verdict would take if they failed at the rate seen so far.
    pub fn trials_to_go(&self) -> Option<u64> {
        let rate = self.failures as f64 / self.trials.max(1) as f64;
        let (so_far, each) =
            (self.evidence(self.failures as f64, self.trials as f64), self.evidence(rate, 1.0));
        let needs = so_far.into_iter().zip(each).filter(|&(_, each)| each > 0.0);
        needs.map(|(so_far, each)| ((self.threshold - so_far) / each).ceil() as u64).min()
    }
}
