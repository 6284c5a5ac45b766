//! The text of `--match`.

use anyhow::Result;
use flakeline_reports::text::one_line;
use regex::Regex;

use super::menu::Line;
use super::steps::Step;
use super::survey::Survey;
use crate::exit::bad_input;

const LONGEST: usize = 2000;

pub struct Wanted {
    pub text: String,
    /// Clients wrap their lines and users retype them, so it ignores case and the kind of white space.
    pub pattern: Regex,
}

impl Wanted {
    pub fn new(text: &str) -> Result<Self> {
        let words: Vec<_> = text.split_whitespace().map(regex::escape).collect();
        if words.is_empty() || text.len() > LONGEST {
            return Err(bad_input(format!(
                "--match takes 1 to {LONGEST} bytes of text; give the part of the message that is the same every time"
            )));
        }
        Ok(Self {
            text: text.trim().to_owned(),
            pattern: Regex::new(&format!("(?i){}", words.join(r"\s+")))?,
        })
    }

    /// The lines in which the client said it.
    pub fn find(&self, run: &Survey) -> Option<String> {
        let errors = run.evidence.operations.iter().filter_map(|operation| operation.error.as_deref());
        errors.chain([run.output.as_str()]).find_map(|said| {
            let found = self.pattern.find(said)?;
            let start = said[..found.start()].rfind('\n').map_or(0, |end| end + 1);
            let end = said[found.end()..].find('\n').map_or(said.len(), |rest| found.end() + rest);
            Some(one_line(&said[start..end], found.len() + 400))
        })
    }

    /// How many of the step and the fault the text seems to speak of.
    pub fn clues(&self, step: &Step, fault: &Line) -> usize {
        let text = self.text.to_lowercase();
        let words = |text: &str| -> Vec<String> {
            text.split(|c: char| !c.is_alphabetic())
                .filter(|word| word.len() > 2)
                .map(str::to_lowercase)
                .collect()
        };
        let names_step =
            words(step.pattern().unwrap_or_default()).iter().any(|word| words(&text).contains(word));
        usize::from(names_step) + usize::from(fault.hints.split('|').any(|hint| text.contains(hint)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_found_though_the_client_wraps_it() {
        let mut run = Survey::default();
        run.output = "ok\n[WARNING]: Error during (send)\n  input. Bye\nend".to_owned();
        let find = |text| Wanted::new(text).unwrap().find(&run);
        assert_eq!(
            find("ERROR DURING (SEND) INPUT").as_deref(),
            Some("[WARNING]: Error during (send) input. Bye")
        );
        assert_eq!(find("error.during"), None);
        assert!(Wanted::new(" \n").is_err());
    }
}
