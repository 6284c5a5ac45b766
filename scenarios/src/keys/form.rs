//! The forms that a key's value can take.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::Value as Json;

use crate::diagnostic::Result;
use crate::tree::Node;
use crate::{read, units};

#[derive(Clone)]
pub enum Shape {
    Text,
    Count,
    Size,
    Probability,
    Duration,
    Pause,
    Choice(Vec<&'static str>),
}

type Reader<'a, T> = Box<dyn Fn(&Node) -> Result<T> + 'a>;

/// How a value is read, written and described. Reading what it wrote gives the same value.
pub struct Form<'a, T> {
    shape: Shape,
    read: Reader<'a, T>,
    write: Box<dyn Fn(&T) -> Json + 'a>,
}

impl<'a, T> Form<'a, T> {
    pub fn new<J: Into<Json>>(
        shape: Shape,
        read: impl Fn(&Node) -> Result<T> + 'a,
        write: impl Fn(&T) -> J + 'a,
    ) -> Self {
        Self { shape, read: Box::new(read), write: Box::new(move |value| write(value).into()) }
    }

    pub fn read(&self, node: &Node) -> Result<T> {
        (self.read)(node)
    }

    pub fn write(&self, value: &T) -> Json {
        (self.write)(value)
    }

    pub fn shape(&self) -> Shape {
        self.shape.clone()
    }
}

pub fn text<'a>() -> Form<'a, String> {
    Form::new(Shape::Text, read::text, String::clone)
}

pub fn count<'a>(range: RangeInclusive<u64>) -> Form<'a, u64> {
    Form::new(Shape::Count, read::count(range), |&count| count)
}

pub fn size<'a>() -> Form<'a, u64> {
    Form::new(Shape::Size, read::unit(units::size), |&size| size)
}

pub fn bandwidth<'a>() -> Form<'a, f64> {
    Form::new(Shape::Text, read::unit(units::bandwidth), |rate| format!("{rate}B/s"))
}

pub fn probability<'a>() -> Form<'a, f64> {
    Form::new(Shape::Probability, read::probability, |&share| share)
}

fn written(duration: &Duration) -> String {
    humantime::format_duration(*duration).to_string()
}

pub fn duration<'a>() -> Form<'a, Duration> {
    Form::new(Shape::Duration, read::duration, written)
}

pub fn positive_duration<'a>() -> Form<'a, Duration> {
    Form::new(Shape::Duration, read::positive_duration, written)
}

/// A duration, or nothing for "forever".
pub fn pause<'a>() -> Form<'a, Option<Duration>> {
    let read = |node: &Node| match read::text(node)?.eq_ignore_ascii_case("forever") {
        true => Ok(None),
        false => read::duration(node).map(Some),
    };
    Form::new(Shape::Pause, read, |pause| pause.as_ref().map_or("forever".to_owned(), written))
}

/// One of several words, in any letter case.
pub fn choice<'a, T: Clone + PartialEq + 'a>(
    choices: impl IntoIterator<Item = (&'static str, T)>,
) -> Form<'a, T> {
    let choices: Vec<_> = choices.into_iter().collect();
    let (words, known) = (choices.iter().map(|(word, _)| *word).collect(), choices.clone());
    let write = move |value: &T| known.iter().find(|(_, choice)| choice == value).map(|(word, _)| *word);
    Form::new(Shape::Choice(words), move |node| read::choice(&choices)(node), write)
}
