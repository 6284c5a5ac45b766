//! A progress bar on standard error, if that is a terminal.

use std::time::Duration;

use flakeline_reports::tally::VariantTally;
use flakeline_reports::text::{counted, one_line};
use flakeline_scenarios::document::Variant;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::run::Seeds;

const BAR: &str = "{prefix:.bold} [{bar:30}] {human_pos}/{human_len}  {msg}  {eta} left";
const SPINNER: &str = "{prefix:.bold} {spinner} {human_pos} operations  {msg}  {elapsed}";

pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(is_shown: bool, variant: &Variant, seeds: Seeds) -> Self {
        let is_shown = is_shown && !variant.plan.client.shows_output();
        let bar = if is_shown { ProgressBar::no_length() } else { ProgressBar::hidden() };
        if bar.is_hidden() {
            return Self(bar);
        }
        let total = variant
            .plan
            .operations()
            .map(|operations| operations * seeds.count / seeds.shard.map_or(1, |shard| shard.of));
        total.inspect(|&total| bar.set_length(total));
        let style = ProgressStyle::with_template(if total.is_some() { BAR } else { SPINNER })
            .expect("the templates are constants");
        bar.set_style(style.progress_chars("=> "));
        bar.set_prefix(one_line(&variant.name, 30));
        bar.set_message("starting");
        bar.enable_steady_tick(Duration::from_millis(100));
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub fn say(&self, text: &str) {
        self.0.set_message(one_line(text, 50));
    }

    pub fn show(&self, tally: &VariantTally) {
        // A boosted variant may take more seeds than were planned.
        self.0
            .length()
            .filter(|&length| length < tally.counts.operations)
            .inspect(|&length| self.0.inc_length(length));
        self.0.set_position(tally.counts.operations);
        self.0.set_message(counted(tally.counts.classes.total, "failure"));
    }
}
