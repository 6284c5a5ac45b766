//! How far the search has come: a bar on a terminal, and a line now and then elsewhere.

use std::cell::Cell;
use std::time::{Duration, Instant};

use flakeline_reports::card::Grade;
use flakeline_reports::text::{counted, printable};
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use crate::exit::log;

const BAR: &str = "[{bar:30}] {human_pos}/{human_len} trials  {msg}";
const FEWEST_FOR_A_FORECAST: u64 = 4;
const LINE_EVERY: Duration = Duration::from_secs(15);

pub struct Progress {
    bar: ProgressBar,
    /// When the current round of trials began, and how many were done before it.
    round: Cell<(Instant, u64)>,
    spoke_at: Cell<Instant>,
    has_found: Cell<bool>,
}

impl Progress {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template(BAR).expect("the template is a constant").progress_chars("=> ");
        let bar = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
        let now = Instant::now();
        Self { bar, round: Cell::new((now, 0)), spoke_at: Cell::new(now), has_found: Cell::new(false) }
    }

    pub fn say(&self, text: &str) {
        self.spoke_at.set(Instant::now());
        self.bar.suspend(|| log(printable(text)));
    }

    pub fn expect(&self, trials: usize, faults: usize) {
        self.bar.inc_length(trials as u64);
        self.round.set((Instant::now(), self.bar.position()));
        if trials > 0 {
            self.say(&format!(
                "{} with {} each.",
                counted(trials as u64, "trial"),
                counted(faults as u64, "fault")
            ));
        }
    }

    pub fn advance(&self) {
        self.bar.inc(1);
    }

    pub fn found(&self, grade: Grade, step: &str) {
        self.has_found.set(true);
        self.say(&format!("Found at {step}: {}.", grade.words()));
    }

    pub fn has_found(&self) -> bool {
        self.has_found.get()
    }

    pub fn left(&self) -> u64 {
        self.bar.length().unwrap_or(0) - self.bar.position()
    }

    /// `budget` is what remains of it.
    pub fn tick(&self, budget: Option<Duration>) {
        let ((began, before), done) = (self.round.get(), self.bar.position());
        if done < before + FEWEST_FOR_A_FORECAST || self.left() == 0 {
            return;
        }
        let needed = began.elapsed().mul_f64(self.left() as f64 / (done - before) as f64);
        let left = format!(
            "about {} left",
            HumanDuration(needed.min(budget.unwrap_or(needed)).max(Duration::from_secs(1)))
        );
        if self.bar.is_hidden() && self.spoke_at.get().elapsed() >= LINE_EVERY {
            self.say(&format!("{done} of {} trials done, {left}.", done + self.left()));
        }
        self.bar.set_message(left);
    }
}
