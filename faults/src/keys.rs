//! How a kind of fault declares its keys in a scenario.
//!
//! A kind lists each key once, with its description and the field that holds its value. The scenario's reader, its
//! writer and its JSON Schema each walk that list.
//!
//! ```
//! # use std::time::Duration;
//! use flakeline_faults::keys::{Keys, Slot};
//!
//! struct Slice { size: u64, delay: Duration }
//!
//! impl Slice {
//!     fn keys(&mut self, keys: &mut dyn Keys) {
//!         keys.size("size", "The size of each slice.", Slot::Required(&mut self.size, "16"));
//!         if self.size == 0 {
//!             keys.reject("size", "a slice holds at least one byte");
//!         }
//!         keys.duration("delay", "The pause after each.", Slot::Or(&mut self.delay, Duration::from_millis(1)));
//!     }
//! }
//! ```

use std::ops::RangeInclusive;
use std::time::Duration;

type Text = &'static str;

/// Where a key's value is kept, and what leaving the key out means.
pub enum Slot<'a, T> {
    /// With an example, as TOML, for the error that asks for the key.
    Required(&'a mut T, Text),
    Optional(&'a mut Option<T>),
    /// With the default, which may depend on earlier keys.
    Or(&'a mut T, T),
}

impl<T> Slot<'_, T> {
    /// Lends the slot to `visit` as one of another type.
    pub fn convert<U>(self, into: impl Fn(&T) -> U, back: impl Fn(U) -> T, visit: impl FnOnce(Slot<'_, U>)) {
        match self {
            Self::Required(value, example) => {
                let mut lent = into(value);
                visit(Slot::Required(&mut lent, example));
                *value = back(lent);
            }
            Self::Optional(value) => {
                let mut lent = value.as_ref().map(into);
                visit(Slot::Optional(&mut lent));
                *value = lent.map(back);
            }
            Self::Or(value, default) => {
                let mut lent = into(value);
                visit(Slot::Or(&mut lent, into(&default)));
                *value = back(lent);
            }
        }
    }
}

/// Each method declares one key, by its name and what an editor says about it. A kind declares the same keys
/// whatever its values are. Only the first error counts, so a declaration need not stop at one.
pub trait Keys {
    fn duration(&mut self, name: Text, about: Text, slot: Slot<'_, Duration>);
    /// At least a millisecond.
    fn positive_duration(&mut self, name: Text, about: Text, slot: Slot<'_, Duration>);
    /// A duration, or `None` for "forever".
    fn pause(&mut self, name: Text, about: Text, slot: Slot<'_, Option<Duration>>);
    /// In bytes.
    fn size(&mut self, name: Text, about: Text, slot: Slot<'_, u64>);
    /// In bytes per second.
    fn bandwidth(&mut self, name: Text, about: Text, slot: Slot<'_, f64>);
    fn probability(&mut self, name: Text, about: Text, slot: Slot<'_, f64>);
    fn text(&mut self, name: Text, about: Text, slot: Slot<'_, String>);
    /// `count` does the same for any type of integer.
    fn whole(&mut self, name: Text, about: Text, range: RangeInclusive<u64>, slot: Slot<'_, u64>);
    /// A position in `words`. `choice` does the same for any type of value.
    fn word(&mut self, name: Text, about: Text, words: &[Text], slot: Slot<'_, usize>);
    /// The same, for a code that people know both by its name and by its number.
    fn code(&mut self, name: Text, about: Text, names: &'static [Text], slot: Slot<'_, u32>);

    /// Makes it an error, at the key's value, that the values are as they are.
    fn reject(&mut self, name: Text, message: &str);
    /// Makes it an error to give the key at all. `why` follows the key's name in the message.
    fn forbid(&mut self, name: Text, why: &str);
}

impl dyn Keys + '_ {
    /// A whole number in `range`.
    pub fn count<T>(&mut self, name: Text, about: Text, range: RangeInclusive<T>, slot: Slot<'_, T>)
    where
        T: Copy + Into<u64> + TryFrom<u64>,
    {
        let (least, most) = range.into_inner();
        slot.convert(
            |&count| count.into(),
            |count| T::try_from(count).unwrap_or(most),
            |slot| self.whole(name, about, least.into()..=most.into(), slot),
        );
    }

    /// One of several words. `choices` must have a word for every value that the slot can hold.
    pub fn choice<T>(&mut self, name: Text, about: Text, choices: &[(Text, T)], slot: Slot<'_, T>)
    where
        T: Clone + PartialEq,
    {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        slot.convert(
            |value| choices.iter().position(|(_, choice)| choice == value).expect("every value has a word"),
            |position| choices[position].1.clone(),
            |slot| self.word(name, about, &words, slot),
        );
    }
}
