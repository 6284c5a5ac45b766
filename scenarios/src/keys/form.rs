//! The forms that a key's value can take.

use std::ops::RangeInclusive;
use std::time::Duration;

use regex::Regex;
use serde_json::{Map, Value as Json};

use super::{Key, Keys, Text};
use crate::syntax::diagnostic::Result;
use crate::syntax::read::{self, Table};
use crate::syntax::tree::Node;
use crate::units;

/// A form, as far as a JSON Schema can tell.
#[derive(Clone)]
pub enum Shape {
    Text,
    Flag,
    Count,
    Size,
    Probability,
    Rate,
    Duration,
    Durations,
    Pause,
    Command,
    Choice(Vec<Text>),
    /// Or one item alone.
    List(Box<Shape>),
    Map(Box<Shape>),
    /// With its name among the schema's definitions.
    Table(Text, Vec<Key>),
    AnyTable,
}

type Reader<'a, T> = Box<dyn Fn(&Node) -> Result<T> + 'a>;

/// How a value is read, written and described. Reading what it wrote gives the same value, and a key whose value it
/// writes as null is left out.
pub struct Form<'a, T> {
    shape: Shape,
    read: Reader<'a, T>,
    write: Box<dyn Fn(&T) -> Json + 'a>,
}

impl<T> Form<'_, T> {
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

impl<'a, T: 'a> Form<'a, T> {
    pub fn new<J: Into<Json>>(
        shape: Shape,
        read: impl Fn(&Node) -> Result<T> + 'a,
        write: impl Fn(&T) -> J + 'a,
    ) -> Self {
        Self { shape, read: Box::new(read), write: Box::new(move |value| write(value).into()) }
    }

    /// Looks at the node before it is read.
    pub fn guarded(self, guard: impl Fn(&Node) -> Result<()> + 'a) -> Self {
        let Self { shape, read, write } = self;
        Self { shape, write, read: Box::new(move |node| guard(node).and_then(|()| read(node))) }
    }

    /// Looks at the value once it is read.
    pub fn checked(self, check: impl Fn(&T, &Node) -> Result<()> + 'a) -> Self {
        let Self { shape, read, write } = self;
        let read = move |node: &Node| read(node).and_then(|value| check(&value, node).map(|()| value));
        Self { shape, write, read: Box::new(read) }
    }

    /// The form of another type. `back` gives nothing for a value that this form does not express.
    pub fn convert<U: 'a>(
        self,
        into: impl Fn(T) -> U + 'a,
        back: impl Fn(&U) -> Option<T> + 'a,
    ) -> Form<'a, U> {
        let Self { shape, read, write } = self;
        Form::new(
            shape,
            move |node| read(node).map(&into),
            move |value| back(value).map(|value| write(&value)),
        )
    }
}

/// The form of an enum's variant, from the form of what it holds.
macro_rules! variant {
    ($form:expr, $variant:path) => {
        $form.convert($variant, |value| if let $variant(inner) = value { Some(inner.clone()) } else { None })
    };
}
pub(crate) use variant;

pub fn text<'a>() -> Form<'a, String> {
    Form::new(Shape::Text, read::text, String::clone)
}

/// The name of a scenario or a rule.
pub fn label<'a>() -> Form<'a, String> {
    text().checked(|name, node| read::label(name, &node.origin))
}

/// One of `names`, or its position there.
pub(crate) fn code<'a>(names: &'static [Text]) -> Form<'a, u32> {
    let by_name = move || choice(names.iter().copied().zip(0..));
    let read = move |node: &Node| match node.scalar().is_some_and(|text| text.trim().parse::<u64>().is_ok()) {
        true => read::count(0..=names.len() as u64 - 1)(node).map(|code| code as u32),
        false => by_name().read(node),
    };
    Form::new(Shape::Text, read, move |code| by_name().write(code))
}

pub fn flag<'a>() -> Form<'a, bool> {
    Form::new(Shape::Flag, read::choice(&[("true", true), ("false", false)]), |&flag| flag)
}

pub fn count<'a>(range: RangeInclusive<u64>) -> Form<'a, u64> {
    Form::new(Shape::Count, read::count(range), |&count| count)
}

pub fn port<'a>() -> Form<'a, u16> {
    count(1..=65_535).convert(|port| port as u16, |&port| Some(port.into()))
}

pub fn number<'a>() -> Form<'a, f64> {
    Form::new(Shape::Text, read::unit(units::number), |&number| write_number(number))
}

pub fn write_number(number: f64) -> Json {
    if number == number as i64 as f64 { (number as i64).into() } else { number.into() }
}

pub fn size<'a>() -> Form<'a, u64> {
    Form::new(Shape::Size, read::unit(units::size), |&size| {
        units::write_size(size).map_or(write_number(size as f64), Json::from)
    })
}

pub fn bandwidth<'a>() -> Form<'a, f64> {
    Form::new(Shape::Text, read::unit(units::bandwidth), |&rate| units::write_bandwidth(rate))
}

pub fn probability<'a>() -> Form<'a, f64> {
    Form::new(Shape::Probability, read::unit(units::probability), |&share| units::write_probability(share))
}

pub fn duration<'a>() -> Form<'a, Duration> {
    Form::new(Shape::Duration, read::unit(units::duration), |&duration| units::write_duration(duration))
}

pub fn positive_duration<'a>() -> Form<'a, Duration> {
    duration().checked(|&duration, node| match duration >= Duration::from_millis(1) {
        true => Ok(()),
        false => Err(node.origin.problem("this duration must be at least 1 ms")),
    })
}

pub fn durations<'a>() -> Form<'a, RangeInclusive<Duration>> {
    Form::new(Shape::Durations, read::unit(units::durations), units::write_durations)
}

/// A duration, or nothing for "forever".
pub fn pause<'a>() -> Form<'a, Option<Duration>> {
    let read = |node: &Node| match read::text(node)?.eq_ignore_ascii_case("forever") {
        true => Ok(None),
        false => duration().read(node).map(Some),
    };
    Form::new(Shape::Pause, read, |pause| pause.map_or("forever".to_owned(), units::write_duration))
}

pub fn pattern<'a>() -> Form<'a, Regex> {
    let read = |node: &Node| {
        Regex::new(&read::text(node)?).map_err(|error| {
            let error = error.to_string();
            let why = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            node.origin
                .problem(format!("this is not a regular expression: {why}"))
                .help("put a backslash before a literal ( [ * or +")
        })
    };
    Form::new(Shape::Text, read, Regex::to_string)
}

/// One of several words, in any letter case.
pub fn choice<'a, T: Clone + PartialEq + 'a>(choices: impl IntoIterator<Item = (Text, T)>) -> Form<'a, T> {
    let choices: Vec<_> = choices.into_iter().collect();
    let (words, known) = (choices.iter().map(|(word, _)| *word).collect(), choices.clone());
    let write = move |value: &T| known.iter().find(|(_, choice)| choice == value).map(|(word, _)| *word);
    Form::new(Shape::Choice(words), move |node| read::choice(&choices)(node), write)
}

/// A choice whose value is the word itself.
pub fn word<'a>(words: &[Text]) -> Form<'a, String> {
    choice(words.iter().map(|&word| (word, word.to_owned())).collect::<Vec<_>>())
}

/// A list, or one value that stands for a list of one.
pub fn list<'a, T: 'a>(item: Form<'a, T>) -> Form<'a, Vec<T>> {
    let Form { shape, read, write } = item;
    Form::new(
        Shape::List(Box::new(shape)),
        move |node| read::items(node).iter().map(&read).collect(),
        move |items: &Vec<T>| items.iter().map(&write).collect::<Json>(),
    )
}

/// A table with any keys, in the order written. Messages call it `title`.
pub fn map<'a, T: 'a>(title: Text, item: Form<'a, T>) -> Form<'a, Vec<(String, T)>> {
    let Form { shape, read, write } = item;
    Form::new(
        Shape::Map(Box::new(shape)),
        move |node| {
            let entries = Table::open(node, title)?.entries.iter();
            entries.map(|entry| Ok((entry.key.clone(), read(&entry.node)?))).collect()
        },
        move |items: &Vec<(String, T)>| {
            items.iter().map(|(key, value)| (key.clone(), write(value))).collect::<Map<_, _>>()
        },
    )
}

pub fn environment<'a>() -> Form<'a, Vec<(String, String)>> {
    map("`env`", text()).guarded(|node| {
        let entries = Table::open(node, "`env`")?.entries;
        match entries.iter().find(|entry| entry.key.is_empty() || entry.key.contains(['=', '\0'])) {
            Some(entry) => Err(entry.origin.problem("the name of a variable cannot be empty or hold `=`")),
            None => Ok(()),
        }
    })
}

/// A table that is kept as it was written.
pub fn any_table<'a>(title: Text) -> Form<'a, Json> {
    Form::new(Shape::AnyTable, move |node| Table::open(node, title).map(|_| node.to_json()), Json::clone)
}

/// A table with the keys that `declare` lists, and no others. The schema calls it `name`, and messages call it
/// `title`. Reading starts from `blank`.
pub fn table<'a, T: Clone + 'a>(
    name: Text,
    title: &'a str,
    blank: T,
    declare: impl Fn(&mut T, &mut Keys<'_>) + Copy + 'a,
) -> Form<'a, T> {
    let described = super::describe(|keys| declare(&mut blank.clone(), keys));
    let names = super::names_of(&described);
    let read = move |node: &Node| {
        let mut value = blank.clone();
        super::read(&Table::with_keys(node, title, &names)?, |keys| declare(&mut value, keys))?;
        Ok(value)
    };
    let write = move |value: &T| super::write(|keys| declare(&mut value.clone(), keys));
    Form::new(Shape::Table(name, described), read, write)
}
